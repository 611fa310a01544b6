//! Collectives, matched across ranks.

use super::profiler::{run_of, two_gpus_meet};
use super::server::{COLLECTIVE, Run, Server};
use super::writer::Writer;
use super::{MS, report, rows};
use serde_json::Value;

/// Checks each listed collective that all ranks have against the server's own account.
#[track_caller]
pub fn expect_arrivals(found: &Value, run: &Run, ranks: u32) {
    let listed = found["collectives"]["largest"].as_array().unwrap();
    let whole: Vec<_> = listed.iter().filter(|row| row["ranks"] == ranks).collect();
    assert!(whole.len() > 200 && found["collectives"]["matched_by"] == "time");
    for row in whole {
        let [start, last, skew] =
            ["start_ns", "last_rank", "skew_ns"].map(|key| row[key].as_u64().unwrap());
        assert!(run.arrivals.contains(&(start, last as u32, skew)), "{row}");
    }
}

#[test]
fn ranks_whose_windows_begin_at_different_steps_are_matched() {
    let run = Server { has_bursts: true, ..Server::default() }.run();
    expect_arrivals(&report(&run.files.concat()), &run, 8);
}

#[test]
fn each_rank_is_charged_with_the_collectives_that_it_was_last_at() {
    let run = Server { ragged_ns: 0, ..Server::default() }.run();
    let expected = (0..8).map(|rank| {
        let skews =
            || run.arrivals.iter().filter(|arrival| arrival.1 == rank).map(|arrival| arrival.2);
        format!("{rank}|{}|{}", skews().count(), skews().sum::<u64>())
    });
    let found = report(&run.files.concat());
    assert_eq!(
        rows(&found["ranks"], &["rank", "arrived_last", "late_ns"]),
        expected.collect::<Vec<_>>().join("\n")
    );
}

#[test]
fn a_late_gpu_of_one_process_is_named_beside_that_processs_rank() {
    let program = run_of(12, |program, _| two_gpus_meet(program, [3000.0, 5000.0]));
    let found = report(program.json().as_bytes());
    let keys = ["first_rank", "first_gpu_id", "last_rank", "last_gpu_id"];
    assert_eq!(rows(&found["collectives"]["largest"], &keys), ["0|0|0|1"; 12].join("\n"));
}

#[test]
fn a_long_trace_is_matched_in_stretches_from_end_to_end() {
    const COUNT: u64 = 300_000;
    let file = |rank: u32| {
        let mut writer = Writer::new(rank, Some(rank));
        for turn in u64::from(rank) * 7..COUNT {
            // Rank 1 is later at each turn.
            writer.kernel(COLLECTIVE, turn * MS + u64::from(rank) * turn, turn * MS + MS / 2, &[]);
        }
        writer.finish()
    };
    let found = &report(&[file(0), file(1)].concat())["collectives"];
    let [matched, median] = ["count", "p50_ns"].map(|key| found["skew"][key].as_u64().unwrap());
    assert_eq!(found["count"], COUNT);
    assert!(
        (COUNT / 8..COUNT / 2).contains(&matched) && median.abs_diff(COUNT / 2) < COUNT / 100,
        "{}",
        found["skew"]
    );
}
