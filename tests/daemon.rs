//! Sessions of a real `traced`, on either vendor.

use crate::support::daemon::{Daemon, LARGE_BUFFER, everything, source};
use crate::support::host::{Host, Running, Vendor};
use crate::support::trace::Trace;
use crate::support::wait_until;

on_both_vendors!(
    sessions_start_late_overlap_stop_and_start_again,
    each_source_gives_only_its_own_records,
    a_flush_brings_all_that_has_finished,
    a_ring_buffer_wraps_and_still_imports,
    a_small_buffer_keeps_its_quiet_source_and_is_reported,
    the_sources_are_advertised_under_the_suffix,
    eight_sessions_record_at_once,
    a_stop_waits_for_running_work_and_counts_what_never_ends,
);

pub fn dormant_host(daemon: &Daemon, vendor: Vendor) -> Running {
    let mut host = daemon.serve(Host::script(vendor).dormant()).start();
    assert_eq!(host.step("open; launch 1")["enabled"], 0);
    host
}

fn sessions_start_late_overlap_stop_and_start_again(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let (mut host, config) =
        (dormant_host(&daemon, vendor), format!("{LARGE_BUFFER} {}", everything(vendor)));
    host.step("push before");
    let first = daemon.record(&config);
    host.wait_for_sessions(2);
    assert_ne!(host.step("pop; launch 10; push spans the next start")["enabled"], 0);
    let second = daemon.record(&config);
    host.wait_for_sessions(4);
    host.step("launch 200; pop");
    first.stop().expect_launches(210);
    host.step("launch 3000; push left open");
    let second = second.stop();
    assert_eq!(second.reported(["kernels", "api_calls", "lost"]), [3200, 3200, 0]);
    assert!(second.counts().is_none_or(|counts| (counts.ranges, counts.unfinished) == (1, 1)));
    host.wait_for_sessions(0);
    assert_eq!(host.step("pop; launch 5")["enabled"], 0, "something is still on, or subscribed");

    let third = daemon.record(&config);
    host.wait_for_sessions(2);
    host.step("launch 2; steps 5");
    assert!(host.finish().status.success());
    let third = third.stop();
    third.expect_launches(7);
    third.expect(
        "select extract_arg(arg_set_id, 'range'), count(*) from kernel group by 1",
        "-|2\nouter > inner|5",
    );
}

fn each_source_gives_only_its_own_records(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let mut host = dormant_host(&daemon, vendor);
    let calls =
        |config: &str| source("gpu.track_event", &format!("track_event_config {{ {config} }}"));
    let cases = [
        (source(vendor.work_source(), ""), "kernel"),
        (calls(r#"enabled_categories: "tx" disabled_categories: "*""#), "m"),
        (
            calls(r#"enabled_categories: "*" enabled_tags: "debug" disabled_categories: "tx""#),
            "@GetDevice\n@LaunchKernel",
        ),
        (calls(r#"enabled_categories: "@_runtime" enabled_categories: "typo""#), "@LaunchKernel"),
    ];
    let sessions = cases.map(|(config, expected)| {
        (daemon.record(&format!("{LARGE_BUFFER} {config}").replace('@', vendor.prefix())), expected)
    });
    host.wait_for_sessions(4);
    host.step("call GetDevice; launch 1; mark m");
    for (session, expected) in sessions {
        session
            .stop()
            .expect("select name from slice order by ts", &expected.replace('@', vendor.prefix()));
    }
    host.wait_to_say("gpu.track_event: no category matches \"typo\"");
}

fn a_flush_brings_all_that_has_finished(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let mut host = dormant_host(&daemon, vendor);
    let session = daemon.record(&format!("buffers {{ size_kb: 16384 }} {} write_into_file: true file_write_period_ms: 100 flush_period_ms: 100", everything(vendor)));
    host.wait_for_sessions(2);
    wait_until("the file is begun", || {
        session.path.metadata().is_ok_and(|found| found.len() > 1000)
    });
    let mut launched = 0;
    for launches in [1, 700, 30] {
        host.step(&format!("steps {launches}"));
        launched += launches;
        wait_until("the launches are in the file", || {
            Trace(session.path.clone()).reported(["kernels", "api_calls"]) == [launched; 2]
        });
    }
    session.stop().expect_launches(launched);
}

fn a_ring_buffer_wraps_and_still_imports(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let mut host = dormant_host(&daemon, vendor);
    let ring =
        format!("buffers {{ size_kb: 2048 fill_policy: RING_BUFFER }} {}", everything(vendor));
    let sessions = ["", "incremental_state_config { clear_period_ms: 100 }"]
        .map(|clearing| daemon.record(&format!("{ring} {clearing}")));
    host.wait_for_sessions(4);
    for _ in 0..20 {
        host.step("steps 2000; sleep 30");
    }
    host.step("kernel last; steps 1");
    for trace in sessions.map(|session| session.stop()) {
        let report = trace.report();
        assert!(
            report["top_kernels"].to_string().contains("last")
                && report["warnings"].to_string().contains("wrapped"),
            "{report}"
        );
        let Some(counts) = trace.raw_counts() else { continue };
        assert!((2000..40_000).contains(&counts.kernels) && counts.api_calls > 2000, "{counts:?}");
        assert_eq!(
            (counts.kernels, counts.nameless, counts.unfinished),
            (report["kernels"].as_u64().unwrap(), 0, 0)
        );
        assert!(
            !counts.complaints.contains("misplaced") && !counts.complaints.contains("error"),
            "{counts:?}"
        );
    }
}

fn a_small_buffer_keeps_its_quiet_source_and_is_reported(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let mut host = dormant_host(&daemon, vendor);
    let config = |policy| {
        format!("buffers {{ size_kb: 1024 fill_policy: {policy} }} {}", everything(vendor))
    };
    let sessions = ["RING_BUFFER", "DISCARD"].map(|policy| daemon.record(&config(policy)));
    host.wait_for_sessions(4);
    host.step(&"graph 30; sleep 3; ".repeat(1200));
    for report in sessions.map(|session| session.stop().report()) {
        assert!(
            report["api_calls"].as_u64() > Some(0)
                && report["warnings"].to_string().contains("overflowed"),
            "{report}"
        );
    }
}

fn the_sources_are_advertised_under_the_suffix(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let session = daemon.record(&format!("{LARGE_BUFFER} {}", source("gpu.renderstages.mine", "")));
    let host = Host::script(vendor)
        .dormant()
        .env("INJECTION_DATA_SOURCE_NAME_SUFFIX", "mine")
        .env("__TRACE_STARTUP", "gpu.renderstages.mine");
    let mut host = daemon.serve(host).start();
    host.step("open; launch 4");
    let advertised = daemon.query();
    assert!(
        ["gpu.renderstages.mine", "gpu.track_event", "cuda_driver.debug", "hip_runtime"]
            .iter()
            .all(|name| advertised.contains(name))
    );
    assert_eq!(session.stop().reported(["kernels"]), [4]);
}

fn eight_sessions_record_at_once(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let mut host = dormant_host(&daemon, vendor);
    // The daemon allows a user five traces, so each has two instances of the source.
    let of = |category: &str| {
        source(
            "gpu.track_event",
            &format!("track_event_config {{ enabled_categories: \"{category}\" }}"),
        )
    };
    let sessions =
        [(); 4].map(|()| daemon.record(&format!("{LARGE_BUFFER} {} {}", of("tx"), of("*"))));
    host.wait_for_sessions(8);
    host.step("steps 100");
    for session in sessions {
        assert!(
            session
                .stop()
                .counts()
                .is_none_or(|counts| (counts.api_calls, counts.ranges) == (100, 200))
        );
    }
}

fn a_stop_waits_for_running_work_and_counts_what_never_ends(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let mut host = dormant_host(&daemon, vendor);
    let session = daemon.record(&format!("{LARGE_BUFFER} {}", everything(vendor)));
    host.wait_for_sessions(2);
    host.send("duration 100000000; launch 3; hang; say launched");
    host.line();
    assert_eq!(session.stop().reported(["kernels", "api_calls", "lost"]), [3, 4, 1]);
}

#[test]
fn a_buffer_that_cupti_holds_past_one_sessions_stop_is_reported_to_it() {
    let Some(mut daemon) = Daemon::started() else { return };
    let mut host = daemon.serve(Host::script(Vendor::Cuda)).start();
    host.step("open");
    let session = daemon.record(&format!("{LARGE_BUFFER} {}", everything(Vendor::Cuda)));
    host.wait_for_sessions(3);
    host.step("hang; stream 3; launch 5");
    session.stop().expect("select distinct cause from loss", "held back by the vendor");
    assert_eq!(host.finish().trace().reported(["kernels", "api_calls", "lost"]), [5, 6, 1]);
}
