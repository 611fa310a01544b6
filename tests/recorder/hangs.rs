//! Telling a hang from a GPU that is merely never idle, on CUDA, where looking can cost records.

use super::{first_incident, looking_back, snapshot};
use crate::support::host::{Capture, Vendor};
use crate::support::incidents;

#[test]
fn a_gpu_that_is_never_idle_loses_nothing_to_a_look_or_a_save() {
    // A deep queue shows progress only by the times in its buffer.
    for (quirks, launches) in [("", "ahead 40"), ("times-at-return", "ahead 40"), ("", "launch 40")]
    {
        let mut host =
            looking_back(Vendor::Cuda, "hang>1500ms").env("GPUTRAIL_SIM", quirks).start();
        host.step("open");
        let capture = Capture::of(&host, "captured");
        host.send(format!("duration 100000000; say begun; {launches}"));
        host.line();
        assert_eq!(snapshot(&host, "during").reported(["unfinished"]), [0]);
        host.step("");
        for trace in [capture.stop(), snapshot(&host, "after")] {
            assert_eq!(trace.reported(["kernels", "lost"]), [40, 0], "{quirks} {launches}");
        }
        assert!(incidents::files(host.directory.path()).is_empty());
    }
}

#[test]
fn a_kernel_that_stays_on_one_stream_is_shown_and_costs_the_others_nothing() {
    let mut host = looking_back(Vendor::Cuda, "hang>500ms;kernel:stuck>500ms").start();
    host.step("open");
    let capture = Capture::of(&host, "captured");
    host.step("kernel stuck; stream 3; hang; kernel flows; stream 4; duration 10000000; ahead 250");
    let saved = first_incident(host.directory.path());
    saved.expect("select name from kernel where extract_arg(arg_set_id, 'unfinished')", "stuck");
    assert!(
        saved.report()["triggers"][0]["reason"].as_str().unwrap().contains("stuck has not ended")
    );
    // Once nothing else runs the buffer is forced, which costs the hung kernel alone.
    crate::support::wait_until("the buffer is forced", || {
        snapshot(&host, "later").reported(["kernels"]) == [251]
    });
    assert_eq!(capture.stop().reported(["kernels", "lost"]), [250, 1]);
}

on_both_vendors!(a_resident_kernel_is_no_hang_and_hides_no_stall);

fn a_resident_kernel_is_no_hang_and_hides_no_stall(vendor: Vendor) {
    let mut host = looking_back(vendor, "step;hang>1s").start();
    let steps = |count| vec!["launch 1; sync; call StreamSynchronize"; count].join(";");
    host.step("open; kernel resident; stream 3; hang; kernel flows; stream 4; duration 50000000");
    host.step(&steps(80));
    host.step(&format!("duration 600000000; {}; duration 50000000; {}", steps(1), steps(20)));
    first_incident(host.directory.path());
    let said = host.wait_to_say("a stall in flows took 600 ms");
    assert!(!said.contains("resident"), "{said}");
}
