//! A daemon that is absent, late, frozen or killed.

use crate::daemon::dormant_host;
use crate::support::daemon::{Daemon, LARGE_BUFFER, everything};
use crate::support::host::{Host, Vendor};

on_both_vendors!(
    a_late_killed_and_restarted_daemon_is_joined,
    exit_does_not_wait_for_a_frozen_daemon
);

fn a_late_killed_and_restarted_daemon_is_joined(vendor: Vendor) {
    let Some(mut daemon) = Daemon::not_started() else { return };
    let (mut host, config) = (
        daemon.serve(Host::script(vendor)).start(),
        format!("{LARGE_BUFFER} {}", everything(vendor)),
    );
    host.step("open; launch 1");
    daemon.start();
    let killed = daemon.record(&config);
    host.wait_for_sessions(3);
    daemon.signal(libc::SIGSTOP);
    host.step(&"launch 2000; sleep 10; ".repeat(20));
    daemon.process = None;
    host.wait_for_sessions(1);
    drop(killed);
    host.step("launch 20");
    daemon.start();
    let session = daemon.record(&config);
    host.wait_for_sessions(3);
    host.step("launch 300");
    session.stop().expect_launches(300);
    let run = host.finish();
    assert_eq!((run.status.code(), run.stdout.as_str()), (Some(0), "done\n"));
    assert_eq!(run.trace().reported(["kernels", "api_calls", "lost"]), [40_321, 40_321, 0]);
}

fn exit_does_not_wait_for_a_frozen_daemon(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let mut host = daemon.serve(Host::script(vendor)).start();
    host.step("open");
    let _session = daemon.record(&format!("{LARGE_BUFFER} {}", everything(vendor)));
    host.wait_for_sessions(3);
    daemon.signal(libc::SIGSTOP);
    host.step("launch 1000");
    let run = host.finish();
    assert!(run.status.success() && run.stderr.contains("within 2 s of exit"), "{}", run.stderr);
    run.trace().expect_launches(1000);
}

/// Twice as long as the SDK waits before it drops packets, or kills a process that chose otherwise.
#[test]
fn a_daemon_frozen_for_a_minute_costs_only_its_own_counted_records() {
    let freeze = |vendor: Vendor| {
        let Some(mut daemon) = Daemon::started() else { return };
        let mut host = daemon.serve(Host::script(vendor)).start();
        host.step("open");
        let session = daemon.record(&format!("{LARGE_BUFFER} {}", everything(vendor)));
        host.wait_for_sessions(3);
        daemon.signal(libc::SIGSTOP);
        (0..120).for_each(|_| _ = host.step("launch 1000; sleep 500"));
        daemon.signal(libc::SIGCONT);
        host.step("sleep 3000; kernel afterwards; launch 5");
        let (trace, run) = (session.stop(), host.finish());
        assert_eq!((run.status.code(), run.stdout.as_str()), (Some(0), "done\n"));
        assert_eq!(run.trace().reported(["kernels", "api_calls", "lost"]), [120_005, 120_005, 0]);
        let Some(counts) = trace.counts() else { return };
        assert!(
            counts.lost > 0 && counts.kernels + counts.api_calls + counts.lost == 2 * 120_005,
            "{counts:?}"
        );
        trace.expect("select count(*) from kernel join flow on slice_in = kernel.id where name = 'afterwards'", "5");
    };
    std::thread::scope(|scope| {
        [Vendor::Cuda, Vendor::Hip]
            .into_iter()
            .for_each(|vendor| _ = scope.spawn(move || freeze(vendor)))
    });
}

#[test]
fn a_session_that_never_comes_is_waited_for_once() {
    let host =
        Host::script(Vendor::Cuda).env("__TRACE_STARTUP", "gpu.renderstages.nv, gpu.track_event");
    host.run("open; steps 1").said(&["__TRACE_STARTUP", "going on"]).trace().expect_launches(1);
}

#[test]
fn a_cupti_loaded_late_is_not_used_after_its_own_exit_handler() {
    let Some(mut daemon) = Daemon::started() else { return };
    let mut host = dormant_host(&daemon, Vendor::Cuda);
    let session = daemon.record(&format!("{LARGE_BUFFER} {}", everything(Vendor::Cuda)));
    host.wait_for_sessions(2);
    host.send("launch 8");
    assert!(host.finish().status.success());
    session.stop().expect_launches(8);
}
