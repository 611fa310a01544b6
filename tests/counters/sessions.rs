//! Counter sessions of a real `traced`, on either vendor.

use super::sampling::{SAMPLES, counter};
use super::{expect_measured, names};
use crate::support::daemon::{Daemon, LARGE_BUFFER, source};
use crate::support::host::{Host, Running, Vendor};
use crate::support::wait_until;

on_both_vendors!(
    sessions_start_late_and_see_only_their_own_counters_and_kernels,
    sampling_gives_way_to_kernels_and_comes_back,
    counters_are_advertised_and_can_be_asked_for_by_id,
);

fn prepared_host(daemon: &Daemon, vendor: Vendor) -> Running {
    let host = Host::script(vendor).dormant().env("GPUTRAIL_PREPARE", "counters,sample");
    let mut host = daemon.serve(host.env("INJECTION_METRICS", names(vendor)[0])).start();
    assert_eq!(host.step("open; launch 1; numbered")["enabled"], 0);
    host
}

fn config(vendor: Vendor, counters: &str) -> String {
    let counters = source(vendor.counter_source(), &format!("gpu_counter_config {{ {counters} }}"));
    format!("{LARGE_BUFFER} {} {counters}", source(vendor.work_source(), ""))
}

fn sessions_start_late_and_see_only_their_own_counters_and_kernels(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let (mut host, [first_name, second_name]) = (prepared_host(&daemon, vendor), names(vendor));
    let first = daemon.record(&config(vendor, "instrumented_sampling: true"));
    host.wait_for_sessions(2);
    host.step("launch 2");
    let filters = r#"instrumented_sampling_config {
        activity_name_filters { name_glob: "norm" name_base: FUNCTION_NAME }
        activity_name_filters { name_glob: "_Z4gem*" }
        activity_name_filters { name_glob: "add(int)" name_base: DEMANGLED_KERNEL_NAME }
        activity_tx_include_globs: "step*" activity_tx_exclude_globs: "warm"
        activity_ranges { skip: 1 count: 2 } activity_ranges { skip: 1 } }"#;
    let second =
        daemon.record(&config(vendor, &format!(r#"counter_names: "{second_name}" {filters}"#)));
    let timeline = daemon.record(&format!("{LARGE_BUFFER} {}", source(vendor.work_source(), "")));
    host.wait_for_sessions(5);
    host.step("push step 1; launch 1; kernel _Z4normi; launch 2; push warm; launch 1; pop; kernel _Z4gemmi; launch 2; kernel _Z3addi; launch 1; pop; launch 1");
    let first = first.stop();
    host.step("push step 2; launch 1; pop");
    let (second, timeline) = (second.stop(), timeline.stop());
    expect_measured(&first, first_name, 1..=10);
    expect_measured(&first, second_name, []);
    expect_measured(&second, second_name, [5, 7, 9, 11]);
    expect_measured(&second, first_name, []);
    for name in &names(vendor) {
        expect_measured(&timeline, name, []);
    }
    for (trace, kernels) in [(first, 10), (second, 9), (timeline, 9)] {
        assert!(trace.counts().is_none_or(|counts| (counts.kernels, counts.lost) == (kernels, 0)));
    }
    host.wait_for_sessions(0);
    assert_eq!(host.step("launch 1")["enabled"], 0, "something is still on, or subscribed");
}

fn sampling_gives_way_to_kernels_and_comes_back(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let (mut host, (name, value)) = (prepared_host(&daemon, vendor), counter(vendor));
    let sampled = daemon
        .record(&config(vendor, &format!(r#"counter_period_ns: 1000000 counter_names: "{name}""#)));
    host.wait_for_sessions(2);
    host.step("sleep 500");
    let measured = daemon.record(&config(vendor, "instrumented_sampling: true"));
    host.wait_for_sessions(4);
    host.step("launch 3");
    expect_measured(&measured.stop(), names(vendor)[0], 1..=3);
    host.wait_to_say("one or the other");
    host.step("sleep 1000");
    let sampled = sampled.stop();
    let sql = format!(
        "{SAMPLES} select distinct ts > (select max(ts) from kernel), cast(value as int) from sample where value != 0 order by 1"
    );
    sampled.expect(&sql, &format!("0|{value}\n1|{value}"));
    assert!(sampled.counts().is_none_or(|counts| counts.lost == 0));
    host.wait_for_sessions(0);
    assert_eq!(host.step("launch 1")["enabled"], 0);
}

fn counters_are_advertised_and_can_be_asked_for_by_id(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let mut host = prepared_host(&daemon, vendor);
    let advertised = vendor.pick(
        ["gpu__time_duration.sum", "Achieved occupancy", "L1TEX"],
        ["SQ_WAVES", "L2 hits", "Derived"],
    );
    wait_until("they are advertised", || {
        advertised.iter().all(|text| daemon.query().contains(text))
    });
    // With no source for kernels in the trace.
    let counters =
        "gpu_counter_config { counter_ids: 1 counter_ids: 999 instrumented_sampling: true }";
    let session =
        daemon.record(&format!("{LARGE_BUFFER} {}", source(vendor.counter_source(), counters)));
    host.wait_for_sessions(1);
    host.step("launch 1");
    let sql = "select name, count(*), (select count(*) from slice) from counter join gpu_counter_track track on track.id = track_id";
    session.stop().expect(sql, &format!("{}|2|0", advertised[0]));
    host.wait_to_say("no counter has the id 999");
}

/// CUDA 12.6 also has a shorter struct for the sampler's config.
#[test]
fn cuda_12_keeps_its_sampler_from_session_to_session() {
    let Some(mut daemon) = Daemon::started() else { return };
    let host = Host::script(Vendor::Cuda).dormant().env("GPUTRAIL_SIM", "version=24");
    let (mut host, (name, value)) = (daemon.serve(host).start(), counter(Vendor::Cuda));
    host.step("open; launch 1");
    let mut record = |counters: &str| {
        let session = daemon.record(&config(Vendor::Cuda, counters));
        host.wait_for_sessions(2);
        host.step("sleep 700; launch 3");
        let trace = session.stop();
        host.wait_for_sessions(0);
        assert_eq!(trace.reported(["kernels", "lost"]), [3, 0]);
        trace
    };
    for period in [1_000_000, 3_000_000] {
        record(&format!(r#"counter_period_ns: {period} counter_names: "{name}""#)).expect(
            &format!("{SAMPLES} select distinct dur, cast(value as int) from sample"),
            &format!("{period}|{value}"),
        );
    }
    record("instrumented_sampling: true");
    host.wait_to_say("before CUDA 13, sampling holds");
    assert!(host.finish().status.success());
}

#[test]
fn a_session_that_amd_was_not_prepared_for_is_told_so() {
    let Some(mut daemon) = Daemon::started() else { return };
    let mut host = crate::daemon::dormant_host(&daemon, Vendor::Hip);
    for (settings, word) in [("instrumented_sampling: true", "counters"), ("", "sample")] {
        let session = daemon.record(&config(Vendor::Hip, settings));
        host.wait_for_sessions(2);
        host.step("launch 3");
        assert_eq!(session.stop().reported(["kernels", "lost"]), [3, 0]);
        let advice = format!("GPUTRAIL_PREPARE={word}");
        assert_eq!(host.wait_to_say(&advice).matches(&advice).count(), 1);
        host.wait_for_sessions(0);
    }
}
