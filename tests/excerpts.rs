//! `record --delay`, `--duration` and `--capture-range`.

use crate::support::built;
use crate::support::host::{Capture, Host, INJECTION_VARIABLES, Vendor, compile};
use crate::support::trace::Trace;

on_both_vendors!(
    only_the_chosen_time_is_traced_and_it_is_written_while_the_program_runs_on,
    only_what_is_launched_in_the_chosen_ranges_is_kept,
);

const KERNELS: &str = "select name, count(*) from kernel group by name order by name";

fn record(vendor: Vendor, options: &str) -> Host {
    let host = Host::new(vendor, built("gputrail")).without(&INJECTION_VARIABLES).dormant();
    host.args(["record", "-o", "part.pftrace"])
        .args(options.split(' '))
        .args([compile("script.c", &[])])
}

fn trace(directory: &tempfile::TempDir) -> Trace {
    Trace(directory.path().join("part.pftrace"))
}

fn only_the_chosen_time_is_traced_and_it_is_written_while_the_program_runs_on(vendor: Vendor) {
    let mut host = record(vendor, "--delay 4s --duration 4s").env("INJECTION_VERBOSE", "1").start();
    assert_eq!(host.step("open; kernel early; launch 3")["enabled"], 0);
    host.wait_for_sessions(1);
    host.step("kernel chosen; launch 20");
    host.wait_to_say("wrote part.pftrace");
    assert_eq!(host.step("kernel late; launch 5")["enabled"], 0);
    host.send("exit 7");
    let run = host.finish();
    assert_eq!(run.status.code(), Some(7));
    trace(&run.directory).expect_launches(20);
    trace(&run.directory).expect(KERNELS, "chosen|20");
}

#[test]
fn a_trace_that_cannot_be_written_is_told_of_while_the_program_runs_on() {
    let mut host = record(Vendor::Cuda, "--duration 2s").start();
    host.step("open; launch 3");
    for entry in host.directory.path().read_dir().unwrap().flatten() {
        if entry.file_name().to_string_lossy().starts_with("gputrail-parts-") {
            std::fs::remove_dir_all(entry.path()).unwrap();
        }
    }
    host.wait_to_say("part.pftrace is not written");
    assert_eq!(host.finish().status.code(), Some(1));
}

fn only_what_is_launched_in_the_chosen_ranges_is_kept(vendor: Vendor) {
    let script = "open; kernel before; duration 30000000; launch 3; duration 20; push epoch; \
        push Step 1; kernel queued; launch 4; kernel helper; threads 2 5; pop; \
        push other; kernel between; launch 6; pop; \
        start request 1; kernel started; launch 7; end 1; kernel after; launch 8; pop; \
        push step 2; kernel last; launch 9";
    // The calls by which work is matched to a range are traced whatever the categories.
    for (categories, calls, ranges) in [("*", 30, 23), ("none", 0, 0)] {
        let options =
            format!("--capture-range step* --capture-range request --categories {categories}");
        let run = record(vendor, &options).run_alone(script).said(&["wrote"]);
        let trace = trace(&run.directory);
        trace.expect(KERNELS, "helper|10\nlast|9\nqueued|4\nstarted|7");
        assert_eq!(trace.reported(["kernels", "api_calls", "lost"]), [30, calls, 0]);
        assert!(trace.counts().is_none_or(|counts| counts.ranges == ranges));
    }
}

#[test]
fn a_capture_beside_chosen_ranges_gets_everything() {
    let mut host = Host::script(Vendor::Cuda).env("GPUTRAIL_CAPTURE_RANGE", "step").start();
    host.step("open");
    let capture = Capture::of(&host, "whole.pftrace");
    host.step("launch 2; push step; launch 3; pop; launch 4");
    capture.stop().expect_launches(9);
    host.finish().quiet().trace().expect_launches(3);
}

#[test]
fn the_time_between_chosen_ranges_is_neither_idle_nor_a_stall() {
    let steps = "; push step; launch 5; sync; pop".repeat(30);
    let script = format!("open; duration 200000{steps}; push other; sleep 3000; pop{steps}");
    let run = record(Vendor::Cuda, "--capture-range step").run_alone(script);
    let trace = trace(&run.directory);
    trace.expect("select count(*) from slice where name = 'Not recorded' and dur > 2.9e9", "1");
    let report = trace.report();
    let is_long = |row: &serde_json::Value| row["duration_ns"].as_u64() > Some(2_900_000_000);
    for list in ["stalls", "idle_gaps"] {
        assert!(!report[list].as_array().unwrap().iter().any(is_long), "{}", report[list]);
    }
    assert!(report["breakdown"]["idle_ns"].as_u64().unwrap() < 2_900_000_000);
    assert_eq!(report["kernels"], 300);
}

#[test]
fn an_empty_excerpt_says_what_was_missed() {
    for (options, reason) in
        [("--capture-range ste", "matches --capture-range"), ("--delay 1h", "--delay")]
    {
        let run = record(Vendor::Cuda, options).run_alone("open; push step; launch 2; pop");
        assert!(run.status.success() && run.stderr.contains(reason), "{}", run.stderr);
    }
    let run = record(Vendor::Cuda, "--duration 1h /no/program").run_alone("");
    assert_eq!((run.status.code(), run.stderr.lines().count()), (Some(127), 1), "{}", run.stderr);
    assert_eq!(run.directory.path().read_dir().unwrap().count(), 1);
}
