//! Per-kernel counters in a file, on either vendor.

use super::{TAB, expect_measured, measuring, names};
use crate::support::host::{Host, Vendor, compile};
use crate::support::trace::Trace;
use crate::support::{gputrail, succeed};

on_both_vendors!(
    each_kernel_gets_its_own_values,
    threads_that_share_a_gpu_keep_their_values_apart,
    every_filter_picks_the_right_kernels,
    the_defaults_come_with_units_descriptions_and_groups,
    one_bad_name_drops_only_itself,
    gpus_of_different_kinds_count_what_they_have,
    counters_that_cannot_be_had_cost_one_line_and_not_the_timeline,
    record_takes_the_filters_and_report_shows_the_values,
    a_timeline_alone_leaves_kernels_overlapping,
);

fn each_kernel_gets_its_own_values(vendor: Vendor) {
    let run = measuring(vendor).run("open; numbered; duration 300000; launch 300").quiet();
    run.trace().expect_launches(300);
    for name in &names(vendor) {
        expect_measured(&run.trace(), name, 1..=300);
    }
    if vendor == Vendor::Hip {
        let touching = "select count(*) > 100 from kernel a join kernel b on a.ts + a.dur = b.ts";
        run.trace().expect(touching, "1");
    }
}

fn threads_that_share_a_gpu_keep_their_values_apart(vendor: Vendor) {
    let host =
        measuring(vendor).env("GPUTRAIL_SKIP", "0,50,50").env("GPUTRAIL_COUNT", "100,100,100");
    let run = host.run("open; numbered; threads 4 150").quiet();
    run.trace().expect_launches(600);
    let sql = format!(
        "{TAB} select count(*), sum(arg = expected and mean = expected) from tab where arg is not null"
    );
    run.trace().expect(&sql, "600|600");
}

const PROGRAM: &str = "open; numbered; kernel _ZN2ns4gemmIfEEvPT_; launch 2; push step; launch 1; push warm up; launch 1; pop;
    kernel _Z4normi; launch 2; pop; start request 0; launch 1; end 0; kernel ncclDevKernel_AllReduce; launch 1; kernel plain; launch 1";

fn every_filter_picks_the_right_kernels(vendor: Vendor) {
    type Case = (&'static [(&'static str, &'static str)], &'static [u32]);
    let cases: [Case; 10] = [
        (&[], &[1, 2, 3, 4, 5, 6, 7, 9]),
        (&[("KERNEL", "gemm; pl*")], &[1, 2, 3, 4, 9]),
        (&[("KERNEL", "mangled:_Z4*")], &[5, 6, 7]),
        (&[("KERNEL", "demangled:void ns::*<float>(*")], &[1, 2, 3, 4]),
        (&[("KERNEL", "nccl*")], &[8]),
        (&[("IN_RANGE", "st?p; request")], &[3, 4, 5, 6, 7]),
        (&[("IN_RANGE", "step"), ("NOT_IN_RANGE", "warm up"), ("CATEGORIES", "-tx")], &[3, 5, 6]),
        (&[("NOT_IN_RANGE", "*")], &[1, 2, 9]),
        (&[("SKIP", "1, 2"), ("COUNT", "2")], &[2, 3, 6, 7, 9]),
        (&[("KERNEL", "*m*"), ("IN_RANGE", "step"), ("SKIP", "1"), ("COUNT", "2")], &[4, 5]),
    ];
    for (variables, numbers) in cases {
        let host = variables.iter().fold(measuring(vendor), |host, (name, value)| {
            host.env(&format!("GPUTRAIL_{name}"), value)
        });
        let run = host.run_alone(PROGRAM).quiet();
        assert_eq!(run.trace().reported(["kernels", "lost"]), [9, 0]);
        expect_measured(&run.trace(), names(vendor)[0], numbers.iter().copied());
    }
}

fn the_defaults_come_with_units_descriptions_and_groups(vendor: Vendor) {
    let run = Host::script(vendor).env("GPUTRAIL_COUNTERS", "1").run("open; launch 2").quiet();
    let trace = run.trace();
    trace.expect_launches(2);
    let all = "select count(*), sum(description != '') from gpu_counter_track";
    trace.expect(all, vendor.pick("24|24", "15|15"));
    let duration = vendor.pick("gpu__time_duration.sum", "GRBM_TIME_DUR_max");
    trace.expect(&format!("select unit from gpu_counter_track where name = '{duration}'"), "ns");
    trace.expect(
        "select distinct name from gpu_counter_group where name is not null and group_id != 6 order by 1",
        &vendor.pick("DRAM GPC GPU L1TEX LTS SM", "GRBM SQ TA TCC TCP").replace(' ', "\n"),
    );
}

fn one_bad_name_drops_only_itself(vendor: Vendor) {
    let (typo, nearest) =
        vendor.pick(("sm__cylces_elapsed.max", "sm__cycles_elapsed.max"), ("TCC_MIS", "TCC_MISS"));
    let [first, second] = names(vendor);
    let host = Host::script(vendor).env("GPUTRAIL_COUNTERS", "default");
    let host = host.env("INJECTION_METRICS", format!("{first};{typo}, {}", second.to_uppercase()));
    let run = host
        .run("open; numbered; launch 1; device 1; launch 1")
        .said(&[typo, &format!("the nearest is {nearest}")]);
    for name in &[first, second] {
        expect_measured(&run.trace(), name, 1..=2);
    }
}

fn gpus_of_different_kinds_count_what_they_have(vendor: Vendor) {
    let (newer_only, older) = vendor.pick(("ctc__rx_bytes.sum", "GA100"), ("MfmaUtil", "gfx90a"));
    let host =
        Host::script(vendor).env("GPUTRAIL_SIM", vendor.pick("mixed", "mixed,version=10100"));
    let host = host.env("GPUTRAIL_COUNTERS", format!("{newer_only} {}", names(vendor)[0]));
    let run = host
        .run("open; numbered; launch 1; sync; device 1; launch 1; sync; device 2; launch 1")
        .said(&[older, newer_only]);
    expect_measured(&run.trace(), names(vendor)[0], 1..=3);
    run.trace().expect(
        &format!("select gpu_id from gpu_counter_track where name = '{newer_only}' order by 1"),
        "0\n2",
    );
}

fn counters_that_cannot_be_had_cost_one_line_and_not_the_timeline(vendor: Vendor) {
    let failing = vendor.pick(
        "fail=cuptiRangeProfilerDecodeData",
        "fail=rocprofiler_iterate_agent_supported_counters",
    );
    let missing = vendor.pick(
        "fail=cuptiProfilerHostInitialize",
        "fail=rocprofiler_configure_callback_dispatch_counting_service",
    );
    for (quirk, advice) in [
        ("no-privilege", "run as root"),
        ("counters-held", "stop it"),
        (failing, &failing[5..]),
        (missing, &missing[5..]),
    ] {
        let run =
            measuring(vendor).env("GPUTRAIL_SIM", quirk).run("open; launch 5; device 1; launch 5");
        run.said(&[advice]).trace().expect_launches(10);
    }
}

fn record_takes_the_filters_and_report_shows_the_values(vendor: Vendor) {
    let [name, _] = names(vendor);
    let options = format!(
        "record -o t.pftrace --counters {name} --kernel gemm --kernel norm --in-range step --not-in-range warm* --skip 1 --count 1 --"
    );
    let host = Host::new(vendor, crate::support::built("gputrail")).args(options.split(' '));
    let run = host.args([compile("script.c", &[])]).run_alone(PROGRAM).said(&["wrote t.pftrace"]);
    let trace = Trace(run.directory.path().join("t.pftrace"));
    expect_measured(&trace, name, [5]);
    let value = name.trim_end_matches("_min").len() * (5 + 20);
    let text = crate::support::text(&succeed(gputrail().arg("report").arg(&trace.0)).stdout);
    assert!(
        text.lines().any(|line| line.contains(name) && line.contains(&value.to_string())),
        "{text}"
    );
}

fn a_timeline_alone_leaves_kernels_overlapping(vendor: Vendor) {
    let host = Host::script(vendor).env("GPUTRAIL_PREPARE", "counters, sample");
    let run = host.run("open; duration 700000000; launch 1; stream 8; launch 1").quiet();
    run.trace().expect(
        "select max(ts) < min(ts + dur), (select count(*) from counter) from kernel",
        "1|0",
    );
}
