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
