//! Outputs that fail, and settings that make no sense.

use crate::support::host::{Host, Vendor};
use crate::support::trace::Trace;
use crate::support::{succeed, wait_until};
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::process::Command;

on_both_vendors!(
    an_output_that_cannot_be_written_turns_tracing_off,
    a_file_size_limit_raises_no_signal,
    a_pipe_whose_reader_left_raises_no_signal,
    a_stalled_pipe_costs_counted_records,
    a_pipe_that_nobody_opens_holds_nothing_up,
    a_descriptor_that_the_program_took_over_is_left_alone,
    a_file_that_is_removed_gets_a_line,
    a_bad_setting_gets_one_line,
    a_closed_stderr_raises_no_signal,
);

fn an_output_that_cannot_be_written_turns_tracing_off(vendor: Vendor) {
    // Even root can make no file under /proc.
    for (path, reason) in [
        ("/nonexistent/trace", "No such file"),
        ("/proc/sys/trace", "os error"),
        ("/dev/full", "No space left"),
    ] {
        let host = || Host::script(vendor).env("GPUTRAIL_OUTPUT", path);
        host().run("open; steps 1000").said(&[path, "GPUTRAIL_OUTPUT", reason]);
        let mut running = host().start();
        wait_until("the vendor is left alone", || running.step("open")["enabled"] == 0);
    }
}

fn a_file_size_limit_raises_no_signal(vendor: Vendor) {
    let run = Host::script(vendor)
        .run("file-size 60000; open; steps 1000; sleep 1500; steps 10000")
        .said(&["File too large"]);
    assert!(run.trace().counts().is_none_or(|counts| counts.kernels >= 1000));
    assert!(run.trace().report()["warnings"][0].as_str().unwrap().contains("ends early"));
}

fn into_a_pipe(vendor: Vendor) -> (Host, PathBuf) {
    let host = Host::script(vendor);
    let pipe = host.directory.path().join("pipe");
    succeed(Command::new("mkfifo").arg(&pipe));
    (host.env("GPUTRAIL_OUTPUT", &pipe), pipe)
}

fn a_pipe_whose_reader_left_raises_no_signal(vendor: Vendor) {
    let (host, pipe) = into_a_pipe(vendor);
    let mut running = host.start();
    running.step("open");
    File::open(pipe).unwrap().read_exact(&mut [0; 8]).unwrap();
    running.step("steps 1000");
    assert_eq!(running.finish().said(&["Broken pipe"]).stdout, "done\n");
}

fn a_stalled_pipe_costs_counted_records(vendor: Vendor) {
    let (host, pipe) = into_a_pipe(vendor);
    let mut running = host.env("GPUTRAIL_MEMORY", "16MiB").start();
    running.step("open");
    let (mut pipe, trace) =
        (File::open(pipe).unwrap(), Trace(running.directory.path().join("copy")));
    running.step(&format!(
        "push long; sleep 1000{}; pop; sleep 500",
        "; steps 500; sleep 5".repeat(100)
    ));
    let mut copy = File::create(&trace.0).unwrap();
    let reader = std::thread::spawn(move || std::io::copy(&mut pipe, &mut copy).unwrap());
    running.step("sleep 1500; kernel afterwards; launch 5");
    let _run = running.finish().quiet();
    reader.join().unwrap();
    assert!(trace.report()["losses"].to_string().contains("slow output"));
    let Some(counts) = trace.counts() else { return };
    assert_eq!(
        (counts.kernels + counts.api_calls + counts.ranges + counts.lost, counts.unfinished),
        (4 * 50_000 + 1 + 10, 0)
    );
    trace.expect("select count(*) from kernel where name = 'afterwards'", "5");
}

fn a_pipe_that_nobody_opens_holds_nothing_up(vendor: Vendor) {
    into_a_pipe(vendor).0.run("open; steps 1000").said(&["within 2 s of exit"]);
}

fn a_descriptor_that_the_program_took_over_is_left_alone(vendor: Vendor) {
    let host = Host::script(vendor);
    let mut running = host.start();
    running.step("open");
    let trace = running.directory.path().join(format!("{}.pftrace", running.child.0.id()));
    wait_until("the file is begun", || trace.metadata().is_ok_and(|found| found.len() > 0));
    running.send("reuse-descriptors; steps 100; sleep 1500");
    let run = running.finish().quiet();
    assert_eq!(run.stdout, "done\n");
    run.trace().expect_launches(100);
}

fn a_file_that_is_removed_gets_a_line(vendor: Vendor) {
    let mut running = Host::script(vendor).start();
    running.step("open");
    let trace = running.directory.path().join(format!("{}.pftrace", running.child.0.id()));
    wait_until("the file is begun", || trace.metadata().is_ok_and(|found| found.len() > 0));
    std::fs::remove_file(trace).unwrap();
    running.send("steps 100");
    running.finish().said(&["has been removed"]);
}

fn a_bad_setting_gets_one_line(vendor: Vendor) {
    for (name, accepted) in [
        ("GPUTRAIL_MEMORY", "64MiB"),
        ("GPUTRAIL_CATEGORIES", "cuda_runtime"),
        ("INJECTION_VERBOSE", "true"),
        ("INJECTION_DATA_SOURCE_NAME_SUFFIX", "ASCII"),
        ("__TRACE_STARTUP", "gpu.track_event"),
    ] {
        let run = Host::script(vendor)
            .env(name, "what\never \x1b[31m")
            .run("open; steps 3")
            .said(&[name, accepted]);
        assert!(!run.stderr.contains('\x1b'));
        assert_eq!(run.trace().reported(["kernels", "api_calls"]), [3, 3]);
    }
}

fn a_closed_stderr_raises_no_signal(vendor: Vendor) {
    let mut host = Host::script(vendor).env("GPUTRAIL_MEMORY", "lots");
    let script = host.directory.path().join("script");
    std::fs::write(&script, "open\nlaunch 1\n").unwrap();
    let (_, unread) = std::io::pipe().unwrap();
    assert_eq!(
        succeed(host.command.stdin(File::open(script).unwrap()).stderr(unread)).stdout,
        b"done\n"
    );
}
