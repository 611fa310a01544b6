//! PyTorch's profiles, read directly, merged and replayed.

use super::profiler::{Profiler, job_of, run_of, save};
use super::{report, report_on, rows};
use crate::support::trace::Trace;
use crate::support::{built, gputrail, oracles, succeed, text};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::Command;

fn workload(name: &str) -> Option<PathBuf> {
    oracles::data(&format!("workloads/{name}.json.gz"))
}

fn totals(report: &Value) -> [u64; 5] {
    ["kernels", "copies", "memsets", "api_calls", "kernel_time_ns"]
        .map(|key| report[key].as_u64().unwrap())
}

/// The figures were counted from the files.
#[test]
fn the_real_workloads_give_their_totals_a_row_for_each_kernel_and_their_bottleneck() {
    for (name, expected, kernels, first_finding) in [
        ("a100-train-nccl-graphs", [6080, 1390, 277, 33_924, 401_445_000], 85, "queued_work"),
        ("b200-vllm-prefill-eager", [768, 161, 0, 1372, 10_862_916], 29, "launch_bound"),
        ("mi300x-sglang-decode-graph", [555, 3, 0, 29, 9_765_437], 27, "queued_work"),
        ("mi300x-diffusion-triton", [8042, 23, 1, 30_453, 712_014_250], 126, "launch_bound"),
        ("pair-rank0", [1154, 40, 10, 1204, 606_519_000], 194, "exposed_communication"),
        ("pair-rank1", [1104, 40, 10, 1154, 651_026_000], 183, "host_bound"),
    ] {
        let Some(path) = workload(name) else { return };
        let found = report_on(&path);
        assert_eq!(totals(&found), expected, "{name}");
        assert_eq!(
            (&found["simulated"], &found["warnings"]),
            (&json!(false), &json!([])),
            "{name}"
        );
        let names = rows(&found["top_kernels"], &["name"]);
        assert_eq!(
            names.lines().collect::<std::collections::HashSet<_>>().len(),
            kernels,
            "{name}"
        );
        assert_eq!(found["findings"][0]["kind"], first_finding, "{name}");
    }
}

#[test]
fn two_real_ranks_keep_their_alignment_when_read_together_and_when_merged() {
    let (Some(first), Some(second)) = (workload("pair-rank0"), workload("pair-rank1")) else {
        return;
    };
    let directory = tempfile::tempdir().unwrap();
    let archive = Trace(directory.path().join("pair.tar"));
    succeed(gputrail().args(["merge", "-o"]).args([&archive.0, &second, &first]));
    let printed = succeed(gputrail().args(["report", "--json"]).args([&second, &first])).stdout;
    let direct: Value = serde_json::from_slice(&printed).unwrap();
    assert_eq!(totals(&direct), [2258, 80, 20, 2358, 1_257_545_000]);
    assert_eq!(rows(&direct["gpus"], &["rank", "gpu_id", "pid"]), "0|0|4037\n1|1|4045");
    // This is the start of rank 0's first step.
    assert_eq!(direct["start_ns"], 1_682_725_898_079_292_000u64);
    assert_eq!(direct["start_time"], "2023-04-28T23:51:38.079Z");
    assert_eq!(archive.report(), direct);

    let first_calls = "select max(first) - min(first) from (select min(call.ts) as first from call
        join thread_track on thread_track.id = call.track_id join thread using (utid) group by upid)";
    archive.expect(first_calls, "152000");
    let launched = "select count(*), sum(kernel.dur), count(distinct upid) from kernel join flow on slice_in = kernel.id";
    archive.expect(launched, "2258|1257545000|2");
}

fn annotated() -> Profiler {
    run_of(2, |program, index| {
        program.range("forward", |program| {
            program.kernel("void cutlass::device_kernel<my::Gemm>(my::Gemm::Params)", 300.0);
            program.range("attention", |program| {
                program.kernel("void cutlass::device_kernel<flash::Fwd>(int)", 100.0)
            });
            program.now += 100.0 * f64::from(index);
        });
        program.copy("Memcpy DtoH (Device -> Pageable)", 50.0);
        program.synchronize();
    })
}

#[test]
fn annotations_are_ranges_and_wrappers_show_what_they_wrap() {
    let found = report(annotated().json().as_bytes());
    assert_eq!(
        rows(&found["top_kernels"], &["name", "time_ns"]),
        "device_kernel<Gemm>|600000\ndevice_kernel<Fwd>|200000"
    );
    assert_eq!(
        rows(&found["ranges"], &["name", "count", "time_ns"]),
        "ProfilerStep|6|900000\nProfilerStep > forward|4|800000\nProfilerStep > forward > attention|2|200000"
    );
    assert_eq!(
        rows(&found["range_times"], &["name", "count", "mean_ns", "p50_ns", "max_ns"]),
        "ProfilerStep|2|458000|458000|458000\nforward|2|58000|8000|108000\nattention|2|4000|4000|4000"
    );
}

#[test]
fn a_replay_at_any_speed_plays_the_annotations_at_their_times_and_keeps_pageable_copies() {
    let directory = tempfile::tempdir().unwrap();
    let profile = directory.path().join("profile.json");
    for vendor in ["cuda", "hip"] {
        let json = annotated()
            .json()
            .replace("\"cudaL", &format!("\"{vendor}L"))
            .replace("\"cudaM", &format!("\"{vendor}M"));
        std::fs::write(&profile, json.replace("\"cudaS", &format!("\"{vendor}S"))).unwrap();
        let trace = Trace(directory.path().join(format!("{vendor}.pftrace")));
        let mut record = gputrail();
        record.args(["record", "-o"]).arg(&trace.0).arg("--").arg(built("gputrail-sim"));
        succeed(record.args(["replay", "--speed=max"]).arg(&profile));

        let found = trace.report();
        let ranges = rows(&found["ranges"], &["name", "count"]);
        assert!(
            ranges.contains("ProfilerStep#2 > forward|2")
                && ranges.contains("#1 > forward > attention|1"),
            "{ranges}"
        );
        // An edge that has the same time as a call moves that call by a nanosecond.
        let longest = found["range_times"][1]["max_ns"].as_u64().unwrap();
        assert!(longest.abs_diff(108_000) < 20, "{longest}");
        let pageable = rows(&found["findings"], &["kind"]).contains("pageable_copies");
        assert_eq!(pageable, vendor == "cuda", "only NVIDIA says what memory a copy has");
    }
}

#[test]
fn a_folder_as_a_job_leaves_it_is_one_run() {
    let directory = tempfile::tempdir().unwrap();
    let ranks = job_of(6, |rank| rank.kernel("gemm", 900.0 + 10.0 * f64::from(rank.rank)));
    let folder = save(&ranks, directory.path(), "run");
    let whole = report_on(&folder);
    // All four have one pid, as ranks in containers do.
    assert_eq!(
        rows(&whole["ranks"], &["rank", "arrived_last", "late_ns"]),
        "0|0|0\n1|0|0\n2|0|0\n3|6|180000"
    );

    // Rank 3 counts from a base that is 30 us earlier, and so it is on time.
    let file = |name: &str, content: &str| std::fs::write(folder.join(name), content).unwrap();
    file("rank3.pt.trace.json", &ranks[3].json_from(1_767_189_311_999_970_000));
    file("config.json", r#"{"lr": 0.1}"#);
    file("frontend.pt.trace.json", r#"{"traceEvents": []}"#);
    file("profiler_out_0.txt", "Name  Self CPU");
    let cut = ranks[1].json();
    file("rank1.pt.trace.json", &cut[..cut.find("],\"base").unwrap()]);
    let found = report_on(&folder);
    assert_eq!(totals(&found), totals(&whole));
    assert_eq!(rows(&found["ranks"], &["rank", "arrived_last"]), "0|0\n1|0\n2|6\n3|0");
    let warnings = found["warnings"].to_string();
    let expected = [
        "config.json is left out",
        "frontend.pt.trace.json is left out",
        "rank1.pt.trace.json: The profile is cut off",
    ];
    assert!(expected.iter().all(|part| warnings.contains(part)), "{warnings}");
}

#[test]
fn ranks_whose_profiles_are_empty_or_cut_cost_the_others_nothing_even_in_an_archive() {
    let directory = tempfile::tempdir().unwrap();
    let ranks = job_of(6, |rank| rank.kernel("gemm", 900.0));
    let folder = save(&ranks, directory.path(), "run");
    let duration = report_on(&folder)["duration_ns"].clone();
    let file = |name: &str, content: &str| std::fs::write(folder.join(name), content).unwrap();
    let first = ranks[0].json();
    file("rank0.pt.trace.json", &first[..first.find("],\"base").unwrap()]);
    file("rank1.pt.trace.json", "");
    file("rank2.pt.trace.json", &ranks[2].json()[..60]);
    file("config.json", r#"{"lr": 0.1}"#);
    let archive = directory.path().join("run.tar");
    succeed(
        Command::new("tar")
            .args(["--sort=name", "-cf"])
            .arg(&archive)
            .arg(".")
            .current_dir(&folder),
    );
    for found in [report_on(&folder), report_on(&archive)] {
        assert_eq!(
            (rows(&found["ranks"], &["rank"]), &found["duration_ns"]),
            ("0\n3".into(), &duration)
        );
        assert_eq!(found["warnings"].to_string().matches("is left out").count(), 3);
    }
}

#[test]
fn an_archive_that_was_merged_among_its_profiles_changes_no_report() {
    let directory = tempfile::tempdir().unwrap();
    let folder = save(&job_of(6, |rank| rank.kernel("gemm", 900.0)), directory.path(), "run");
    let run =
        |arguments: &[&str]| text(&succeed(gputrail().args(arguments).current_dir(&folder)).stdout);
    let before = run(&["report", "."]);
    run(&["merge", "."]);
    assert_eq!(run(&["report", "."]), before);
}

#[test]
fn the_steps_of_all_cycles_count_however_their_lengths_differ() {
    let directory = tempfile::tempdir().unwrap();
    for (cycle, steps, length) in [(0, 20, 1000.0), (1, 3, 5000.0), (2, 20, 1000.0)] {
        let profile = run_of(steps, |program, _| {
            program.kernel("gemm", length);
            program.synchronize();
        });
        let json = profile.json_from((1 << 60) + cycle * 9_000_000_000);
        std::fs::write(directory.path().join(format!("{cycle}.json")), json).unwrap();
    }
    let steps = &report_on(directory.path())["steps"];
    assert!(steps["count"] == 43 && steps["max_ns"].as_u64() > Some(5_000_000), "{steps}");
}

#[test]
fn the_time_between_two_cycles_of_a_schedule_is_not_idle() {
    let directory = tempfile::tempdir().unwrap();
    for (name, base_time) in [("a.json", 1 << 60), ("b.json", (1 << 60) + 9_000_000_000)] {
        std::fs::write(directory.path().join(name), annotated().json_from(base_time)).unwrap();
    }
    let found = report_on(directory.path());
    assert_eq!(rows(&found["gpus"], &["busy_ns"]), "1800000");
    assert_eq!((&found["breakdown"]["idle_ns"], &found["stalls"]), (&json!(16_000), &json!([])));
}

#[test]
fn work_with_no_time_is_counted_as_lost() {
    let kernel =
        |start: u64| json!({ "ph": "X", "cat": "kernel", "name": "k", "ts": start, "dur": 5 });
    let figures = |second: u64| {
        let found = report(json!([kernel(0), kernel(second)]).to_string().as_bytes());
        ["kernels", "lost", "duration_ns"].map(|key| found[key].as_u64().unwrap())
    };
    assert_eq!(figures(1_700_000_000_000_000), [1, 1, 5000]);
    assert_eq!(figures(10), [2, 0, 15_000]);
}

#[test]
fn a_report_keeps_to_a_range_a_rank_and_the_top_rows() {
    let directory = tempfile::tempdir().unwrap();
    let ranks = job_of(5, |rank| {
        rank.kernel("embed", 200.0);
        rank.synchronize();
        rank.range("layer 3", |rank| {
            rank.kernel("gemm", 400.0 + 100.0 * f64::from(rank.rank));
            rank.now += 500.0;
            rank.kernel("norm", 10.0);
        });
    });
    let folder = save(&ranks, directory.path(), "run");
    let run = |options: &str| {
        gputrail().arg("report").arg(&folder).args(options.split(' ')).output().unwrap()
    };
    let json = |options: &str| serde_json::from_slice::<Value>(&run(options).stdout).unwrap();

    let found = json("--json --rank 0 --range lay*");
    assert_eq!(rows(&found["top_kernels"], &["name", "time_ns"]), "gemm|2000000\nnorm|50000");
    assert_eq!(rows(&found["api"], &["name", "count"]), "cudaLaunchKernel|10");
    // In each instance the GPU waits 6 us for the first kernel, and 102 us after it until the range ends.
    assert_eq!(rows(&found["ranks"], &["rank"]), "0");
    assert_eq!(
        [&found["breakdown"]["compute_ns"], &found["breakdown"]["idle_ns"]],
        [2_050_000, 540_000]
    );
    assert_eq!(
        rows(&json("--json --rank 1,2-3 --top 1")["top_kernels"], &["name", "count"]),
        "gemm|15"
    );
    assert_eq!(json("--json --range ProfilerStep#2")["kernels"], 16);
    assert!(text(&run("--top 1").stdout).contains("... and 3 more"));
    for (options, reason) in [
        ("--rank 4", "has no rank 4; it has 0, 1, 2, 3"),
        ("--range fwd", "it has \"ProfilerStep\", \"layer\""),
    ] {
        assert!(text(&run(options).stderr).contains(reason), "{options}");
    }
}
