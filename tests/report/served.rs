//! Reports on real recordings: the simulated server, and workloads from real GPUs.

use super::rows;
use crate::support::trace::Trace;
use crate::support::{built, gputrail, last_json_line, oracles, succeed, text};
use serde_json::Value;
use std::process::Command;

/// The report, and what the command printed last.
fn recorded(complete: impl FnOnce(&mut Command) -> &mut Command) -> (Value, Value) {
    let directory = tempfile::tempdir().unwrap();
    let (trace, mut record) = (Trace(directory.path().join("trace.pftrace")), gputrail());
    let printed = text(&succeed(complete(record.args(["record", "-o"]).arg(&trace.0))).stdout);
    assert!(
        text(&succeed(gputrail().args(["report", "--html"]).arg(&trace.0)).stdout)
            .contains("<table>")
    );
    (trace.report(), last_json_line(&printed))
}

#[test]
fn the_simulated_servers_stall_is_found_among_bursts_with_and_without_ranges() {
    for (options, expected) in [
        ("--vendor=cuda --seed=2 --no-ranges --stall=5:1s:1500ms:host", "5|host|null"),
        ("--vendor=hip --seed=3 --stall=6:1s:1500ms:host", "6|host|hipMalloc"),
        ("--vendor=hip --seed=4 --no-ranges --hang=2:1s", "2|gpu|gemm_bf16_128x128x64"),
    ] {
        let (found, done) = recorded(|record| {
            record
                .arg(built("gputrail-sim"))
                .args(["serve", "--ranks=8", "--seconds=3", "--bursts"])
                .args(options.split(' '))
        });
        let (stall, made) = (&found["stalls"][0], &done["stalls"][0]);
        assert_eq!(
            rows(&[stall.clone()].into(), &["rank", "side", "cause"]),
            expected,
            "{options}"
        );
        assert!(stall["duration_ns"].as_u64() >= made["duration_ns"].as_u64(), "{stall} {made}");
        let source = if options.contains("--no-ranges") { "graph_launches" } else { "ranges" };
        assert_eq!(found["steps"]["source"], source);
        assert!(done["idle_spells"].as_u64() > Some(0), "{options}");
    }
}

#[test]
fn no_real_workload_has_a_stall() {
    for name in [
        "a100-train-nccl-graphs",
        "b200-vllm-prefill-eager",
        "mi300x-sglang-decode-graph",
        "mi300x-diffusion-triton",
        "pair-rank0",
        "pair-rank1",
    ] {
        let Some(path) = oracles::data(&format!("workloads/{name}.json.gz")) else { return };
        let (found, _) = recorded(|record| {
            record.arg(built("gputrail-sim")).args(["replay", "--speed=max"]).arg(path)
        });
        assert_eq!(rows(&found["stalls"], &["sentence"]), "", "{name}");
    }
}

#[test]
fn the_two_real_ranks_have_a_skew_for_each_collective() {
    let files = [0, 1].map(|rank| oracles::data(&format!("workloads/pair-rank{rank}.json.gz")));
    let [Some(first), Some(second)] = files else { return };
    // Side by side, the replays would start a random time apart, and some ends could meet by chance.
    let both = r#""$0" replay "$1"; "$0" replay "$2""#;
    let (found, _) = recorded(|record| {
        record.args(["sh", "-c", both]).args([built("gputrail-sim"), first, second])
    });
    assert_eq!(found["collectives"]["matched_by"], "order");
    let listed = found["collectives"]["largest"].as_array().unwrap();
    assert!(
        listed.len() == 10
            && listed.iter().all(|row| row["ranks"] == 2 && row["skew_ns"].as_u64() > Some(0))
    );
    assert_eq!(rows(&found["stalls"], &["sentence"]), "");
}
