//! No command destroys a trace that it did not make, and what it says of a file is true.

use crate::support::host::{Host, INJECTION_VARIABLES, Vendor, compile};
use crate::support::trace::Trace;
use crate::support::{built, gputrail, succeed, text, wait_until};
use std::path::Path;

fn record(output: &Path) -> Host {
    let host = Host::new(Vendor::Hip, built("gputrail")).without(&INJECTION_VARIABLES).dormant();
    host.args(["record", "-o"]).args([output, &compile("script.c", &[])])
}

/// A directory with the traces `a`, `b` and `c`.
fn three_traces() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    for name in ["a", "b", "c"] {
        assert!(record(&directory.path().join(name)).run_alone("open; launch 2").status.success());
    }
    directory
}

#[test]
fn records_that_share_a_name_keep_every_trace_but_the_one_from_before() {
    for has_old in [false, true] {
        let directory = tempfile::tempdir().unwrap();
        let output = directory.path().join("t.pftrace");
        if has_old {
            record(&output).run_alone("open; launch 99");
        }
        let mut all = [1, 2, 3].map(|_| record(&output).start());
        for (launches, running) in (1..).zip(&mut all) {
            running.step(&format!("open; launch {launches}"));
        }
        let names = ["t.pftrace", "t.2.pftrace", "t.3.pftrace"];
        for ((launches, running), name) in (1..).zip(all).zip(names) {
            assert!(running.finish().stderr.contains(&format!("{name} (1 process")));
            assert_eq!(Trace(directory.path().join(name)).reported(["kernels"]), [launches]);
        }
    }
}

#[test]
fn no_other_command_replaces_a_trace() {
    let directory = three_traces();
    let run =
        |arguments: &[&str]| gputrail().args(arguments).current_dir(&directory).output().unwrap();
    assert!(run(&["merge", "-o", "archive", "b", "c"]).status.success());
    let whole = std::fs::read(directory.path().join("a")).unwrap();
    std::fs::write(directory.path().join("cut"), &whole[..whole.len() - 9]).unwrap();
    std::fs::write(directory.path().join("profile"), r#"{"traceEvents": []}"#).unwrap();
    for name in ["a", "archive", "cut", "profile"] {
        let before = std::fs::read(directory.path().join(name)).unwrap();
        for arguments in [["merge", "-o", name, "b"], ["report", "b", "--html", name]] {
            let output = run(&arguments);
            assert!(
                !output.status.success() && text(&output.stderr).contains("is a trace"),
                "{arguments:?}"
            );
        }
        assert_eq!(std::fs::read(directory.path().join(name)).unwrap(), before);
    }
    assert!(text(&run(&["demo", "-o", "a"]).stdout).contains("a.2` shows the trace"));
    assert_eq!(std::fs::read(directory.path().join("a")).unwrap(), whole);
}

#[test]
fn no_command_replaces_a_file_of_another_kind() {
    let directory = three_traces();
    let run =
        |arguments: &[&str]| gputrail().args(arguments).current_dir(&directory).output().unwrap();
    let script = directory.path().join("train.py");
    // An empty first line reads as the start of a packet.
    let contents = "\nimport torch".repeat(50);
    std::fs::write(&script, &contents).unwrap();
    for arguments in [
        &["record", "-o", "train.py", "--", "true"][..],
        &["demo", "-o", "train.py"],
        &["merge", "-o", "train.py", "b"],
        &["report", "b", "--html", "train.py"],
    ] {
        let output = run(arguments);
        let is_refused = text(&output.stderr).contains("train.py is another kind of file");
        assert!(!output.status.success() && is_refused, "{output:?}");
        assert_eq!(std::fs::read_to_string(&script).unwrap(), contents);
    }
    for _ in 0..2 {
        assert!(run(&["report", "b", "--html", "page"]).status.success());
    }
}

#[test]
fn record_does_not_point_to_traces_that_are_gone() {
    let directory = tempfile::tempdir().unwrap();
    let mut running = record(&directory.path().join("trace")).start();
    running.step("open; launch 1; sleep 500");
    drop(directory);
    let run = running.finish();
    assert!(
        !run.status.success()
            && run.stderr.contains("has been removed")
            && !run.stderr.contains("kept")
    );
}

#[test]
fn record_does_not_say_of_a_program_that_crashed_that_it_did_no_work() {
    let directory = tempfile::tempdir().unwrap();
    let mut running = record(&directory.path().join("trace")).start();
    running.step("open");
    let has_header = |part: std::fs::DirEntry| part.metadata().unwrap().len() > 0;
    wait_until("the process has begun its trace", || {
        let parts = directory.path().read_dir().unwrap().next().unwrap().unwrap().path();
        parts.read_dir().unwrap().flatten().any(has_header)
    });
    running.child.signal(libc::SIGTERM);
    running.child.wait();
    assert!(running.stderr().contains("has not written its records"), "{}", running.stderr());
}

#[test]
fn a_jobs_processes_may_all_write_to_a_device() {
    let host =
        || Host::new(Vendor::Cuda, compile("script.c", &[])).env("GPUTRAIL_OUTPUT", "/dev/null");
    let mut first = host().env("INJECTION_VERBOSE", "1").start();
    first.step("open");
    first.wait_to_say("recording to /dev/null");
    host().run("open; launch 1").quiet();
}

#[test]
fn merge_takes_more_traces_than_descriptors() {
    let directory = three_traces();
    let copy = "for n in $(seq 100); do cp a $n.copy; done; ulimit -n 32; exec \"$0\" merge *.copy";
    let mut shell = crate::support::isolated("sh");
    succeed(shell.args(["-c", copy]).arg(built("gputrail")).current_dir(&directory));
    assert_eq!(Trace(directory.path().join("merged.tar")).reported(["kernels"]), [200]);
}

#[test]
fn an_archive_that_is_cut_anywhere_gets_a_warning() {
    let directory = three_traces();
    succeed(gputrail().args(["merge", "a", "b", "c"]).current_dir(&directory));
    let whole = std::fs::read(directory.path().join("merged.tar")).unwrap();
    let read = |length: usize| gputrail_cli::report::read_from(&whole[..length]);
    assert!(read(whole.len()).unwrap().warnings.is_empty());
    for length in (0..=whole.len() - 1024).step_by(128) {
        assert!(read(length).ok().is_none_or(|report| !report.warnings.is_empty()), "{length}");
    }
}
