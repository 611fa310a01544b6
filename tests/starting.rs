//! What is launched after a session is said to record is in its trace, or is counted as lost.

use crate::support::daemon::{Daemon, LARGE_BUFFER, everything};
use crate::support::host::{Capture, Host, Vendor};
use crate::support::wait_until;

on_both_vendors!(
    a_capture_records_when_it_says_so_however_far_the_gpus_clock_is_behind,
    a_daemon_is_told_of_a_start_only_once_the_session_records,
    a_session_that_stops_beside_another_gets_or_counts_its_running_work,
);

fn a_capture_records_when_it_says_so_however_far_the_gpus_clock_is_behind(vendor: Vendor) {
    for host in [Host::script(vendor).dormant(), Host::script(vendor)] {
        let mut host = host.start();
        host.step("open; launch 9");
        let capture = Capture::of(&host, "captured");
        host.step("behind 2000; behind 20; launch 5");
        assert_eq!(capture.stop().reported(["kernels", "api_calls", "lost"]), [7, 7, 0]);
    }
}

fn a_daemon_is_told_of_a_start_only_once_the_session_records(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let mut host = daemon.serve(Host::script(vendor).dormant()).start();
    // With control slow, a start that is reported early would be reported long before it records.
    host.step("open; freeze gputrail-ctl");
    wait_until("the process has joined", || daemon.query().contains(vendor.work_source()));
    host.send("sleep 500; freeze");
    let session = daemon.record(&format!("{LARGE_BUFFER} {}", everything(vendor)));
    host.step("launch 100");
    session.stop().expect_launches(100);
}

fn a_session_that_stops_beside_another_gets_or_counts_its_running_work(vendor: Vendor) {
    let mut host = Host::script(vendor).start();
    host.step("open");
    let capture = Capture::of(&host, "waited");
    host.send("duration 100000000; launch 1; say launched");
    host.line();
    assert_eq!(capture.stop().reported(["kernels", "lost"]), [1, 0]);
    let capture = Capture::of(&host, "counted");
    host.step("hang");
    assert_eq!(capture.stop().reported(["kernels", "lost"]), [0, 1]);
}

#[test]
fn a_capture_says_what_it_cannot_record() {
    let mut host = Host::script(Vendor::Cuda).dormant().env("GPUTRAIL_SIM", "held").start();
    host.step("open");
    assert!(Capture::of(&host, "ranges").said.contains("CUDA is not traced: another profiler"));
}
