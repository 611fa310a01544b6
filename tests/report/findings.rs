//! Programs with one bottleneck each, and the findings that name it.

use super::profiler::{ALL_REDUCE, Profiler, job_of, run_of, save, two_gpus_meet};
use super::{report, report_on, rows, text_report};
use crate::support::{gputrail, succeed};
use serde_json::{Value, json};

fn findings(step: impl FnMut(&mut Profiler, u32)) -> Value {
    report(run_of(20, step).json().as_bytes())["findings"].clone()
}

#[track_caller]
fn expect_only(findings: &Value, kind: &str, time_us: u64, words: &str) {
    assert_eq!(
        rows(findings, &["kind", "time_ns"]),
        format!("{kind}|{}", time_us * 1000),
        "{findings:#}"
    );
    assert!(findings[0]["sentence"].as_str().unwrap().contains(words), "{findings:#}");
}

#[test]
fn a_host_that_keeps_ahead_is_healthy_however_small_the_kernels() {
    let healthy = run_of(20, |program, _| {
        program.kernel_beside(ALL_REDUCE, 2000.0);
        program.copy("Memcpy HtoD (Pinned -> Device)", 100.0);
        program.kernel("gemm", 2000.0);
        for _ in 0..100 {
            program.kernel("add", 2.0);
            // The GPU's own turnaround is not the host's fault.
            program.streams[0] += 2.0;
        }
        program.synchronize();
    });
    let json = healthy.json();
    assert_eq!(report(json.as_bytes())["findings"], json!([]));
    assert!(text_report(json.as_bytes()).contains("No bottleneck was found: the GPU was busy 91."));
}

#[test]
fn a_host_that_launches_too_slowly() {
    let found = findings(|program, _| {
        program.range("decode", |program| {
            for _ in 0..50 {
                program.kernel("add", 3.0);
                program.now += 6.0;
            }
        });
    });
    // The first gap has no other before it, and so is in no stretch.
    expect_only(
        &found,
        "launch_bound",
        998 * 7,
        "gaps of 7.00 us on average between kernels of 3.00 us, mostly in \"decode\"",
    );
}

#[test]
fn waits_that_drain_the_queue() {
    let found = findings(|program, _| {
        program.kernel("gemm", 1000.0);
        program.synchronize();
        program.range("sample", |program| program.now += 292.0);
    });
    expect_only(
        &found,
        "drained_queue",
        19 * 300,
        "19 waits drained its queue, chiefly in cudaStreamSynchronize, with the host then in \"sample\"",
    );
}

#[test]
fn copies_of_pageable_memory() {
    let found = findings(|program, _| {
        program.copy("Memcpy HtoD (Pageable -> Device)", 200.0);
        program.kernel("gemm", 1000.0);
        program.synchronize();
    });
    // The GPU also waits 8 us for each copy but the first.
    expect_only(&found, "pageable_copies", 20 * 200 + 19 * 8, "20 copies of pageable memory");
}

#[test]
fn an_allocation_and_a_loader_in_every_step_are_ranked_by_their_cost() {
    let found = findings(|program, _| {
        program.range("load batch", |program| program.now += 25_000.0);
        program.kernel("embed", 2.0);
        program.call("cudaMalloc", 9000.0);
        program.kernel("gemm", 60_000.0);
        program.synchronize();
    });
    assert_eq!(rows(&found, &["kind"]), "host_bound\nslow_calls", "{found:#}");
    let sentences = rows(&found, &["sentence"]);
    assert!(
        sentences.contains("mostly in \"load batch\"") && sentences.contains("chiefly cudaMalloc"),
        "{sentences}"
    );
}

#[test]
fn a_lone_rank_has_its_communication_counted_for_the_run_and_for_each_step() {
    let program = run_of(6, |program, _| {
        program.kernel("gemm", 1000.0);
        program.kernel_beside(ALL_REDUCE, 1596.0);
        program.synchronize();
    });
    let found = report(program.json().as_bytes());
    expect_only(
        &found["findings"],
        "exposed_communication",
        6 * 600,
        "ncclDevKernel_AllReduce_Sum_bf16_RING_LL;",
    );
    let keys = ["compute_ns", "communication_ns", "overlap_ns", "copy_ns", "idle_ns"];
    assert_eq!(rows(&json!([found["breakdown"]]), &keys), "6000000|9576000|5976000|0|40000");
    assert_eq!(found["ranks"][0]["breakdown"], found["breakdown"]);
    let steps = rows(&found["step_breakdown"], &keys);
    assert_eq!(steps.lines().count(), 6);
    assert_eq!(steps.lines().nth(2), Some("1000000|1596000|996000|0|8000"));
}

#[test]
fn a_rank_that_is_always_last_is_named_and_ranks_that_take_turns_are_not() {
    let directory = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut findings = |name: &str, extra: f64| {
        let ranks = job_of(40, |rank| {
            rank.kernel(
                "gemm",
                3000.0 + 150.0 * random.f64() + if rank.rank == 2 { extra } else { 0.0 },
            );
        });
        report_on(&save(&ranks, directory.path(), name))["findings"].clone()
    };
    assert_eq!(findings("even", 0.0), json!([]));
    let found = findings("uneven", 1000.0);
    assert_eq!(rows(&found, &["kind", "rank"]), "slow_rank|2");
    assert!(rows(&found, &["sentence"]).contains("last at 40 of 40 collectives"), "{found:#}");
}

#[test]
fn a_stall_that_recurs_is_one_finding_and_its_time_is_in_no_other() {
    let program = run_of(200, |program, index| {
        if index % 40 == 30 {
            program.call("cudaMalloc", 200_000.0);
        }
        program.kernel("gemm", 3000.0);
        program.kernel("norm", 1000.0);
        program.synchronize();
    });
    let found = report(program.json().as_bytes())["findings"].clone();
    assert_eq!(rows(&found, &["kind"]), "recurring_stall", "{found:#}");
    assert!(
        found[0]["time_ns"].as_u64().unwrap().abs_diff(1_000_000_000) < 30_000_000,
        "{found:#}"
    );
    assert!(rows(&found, &["sentence"]).contains("cudaMalloc"), "{found:#}");
}

#[test]
fn a_stall_on_the_gpu_side_is_in_no_other_finding_either() {
    let events: [fn(&mut Profiler); 2] = [
        |program| program.copy("Memcpy HtoD (Pageable -> Device)", 200_000.0),
        |program| program.streams[0] += 200_000.0,
    ];
    for event in events {
        let program = run_of(200, |program, index| {
            program.kernel("gemm", 3000.0);
            if index % 40 == 30 {
                event(program);
            }
            program.kernel("norm", 1000.0);
            program.synchronize();
        });
        let found = report(program.json().as_bytes())["findings"].clone();
        assert_eq!(rows(&found, &["kind"]), "recurring_stall", "{found:#}");
    }
}

#[test]
fn a_stall_that_was_no_wait_takes_nothing_from_communication() {
    let found = findings(|program, index| {
        if index == 12 {
            program.call("cudaMalloc", 100_000.0);
        }
        program.kernel("gemm", 3000.0);
        program.kernel(ALL_REDUCE, 2000.0);
        program.synchronize();
    });
    expect_only(&found, "exposed_communication", 20 * 2000, "overlapped, chiefly in");
}

#[test]
fn a_selection_neither_turns_a_wait_into_communication_nor_keeps_the_whole_runs_skew() {
    let directory = tempfile::tempdir().unwrap();
    let ranks = job_of(40, |rank| {
        let length = if rank.rank == 2 { 5000.0 } else { 3000.0 };
        rank.range("forward", |rank| rank.kernel("gemm", length));
    });
    let path = save(&ranks, directory.path(), "late");
    let selected = |option: &str| -> Value {
        let output = succeed(gputrail().args(["report", "--json", option]).arg(&path));
        serde_json::from_slice(&output.stdout).unwrap()
    };
    assert_eq!(selected("--rank=0,1")["findings"], json!([]));
    assert_eq!(rows(&selected("--rank=2")["findings"], &["kind"]), "slow_rank");
    assert_eq!(rows(&selected("--range=forward")["ranks"], &["late_ns"]), "0\n0\n0\n0");
}

#[test]
fn the_slower_of_a_processs_gpus_is_named() {
    let meeting = findings(|program, _| two_gpus_meet(program, [3000.0, 5000.0]));
    expect_only(&meeting, "slow_rank", 20 * 2004, "Rank 0 (GPU 1) was last at 20 of 20");

    // With no collective, the host waits for the slower one, and has launched nothing for the other.
    let apart = findings(|program, _| {
        program.has_two_gpus = true;
        program.kernel("gemm", 3000.0);
        program.kernel_beside("gemm", 5000.0);
        program.synchronize();
    });
    assert_eq!(rows(&apart, &["kind"]), "drained_queue", "{apart:#}");
}
