//! The tests that must sit through a real timeout of half a minute or more.
//!
//! Tests start in order of their names. This module's comes first, so the rest run while these wait.

use crate::support::daemon::{Daemon, LARGE_BUFFER, everything};
use crate::support::host::{Host, Vendor};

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
        for _ in 0..120 {
            host.step("launch 1000; sleep 500");
        }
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
        for vendor in [Vendor::Cuda, Vendor::Hip] {
            scope.spawn(move || freeze(vendor));
        }
    });
}

#[test]
fn a_session_that_never_comes_is_waited_for_once() {
    let host =
        Host::script(Vendor::Cuda).env("__TRACE_STARTUP", "gpu.renderstages.nv, gpu.track_event");
    host.run("open; steps 1").said(&["__TRACE_STARTUP", "going on"]).trace().expect_launches(1);
}
