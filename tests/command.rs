//! `gputrail record`, `env` and `demo`, as a user runs them.

use crate::support::host::{Finished, Host, INJECTION_VARIABLES, Vendor, compile};
use crate::support::trace::Trace;
use crate::support::{built, gputrail, succeed, text};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

/// `$0` in the shell command is the scripted GPU program.
fn shell(program: &str, arguments: &[&str], command: &str) -> Host {
    let program = if program == "gputrail" { built(program) } else { program.into() };
    let host = Host::new(Vendor::Cuda, program).without(&INJECTION_VARIABLES).dormant();
    host.args(arguments).args(["sh", "-c", command]).args([compile("script.c", &[])])
}

fn record(command: &str) -> Host {
    shell("gputrail", &["record", "-o", "100%p.pftrace", "--"], command)
}

fn recorded(run: &Finished) -> Trace {
    let mut left: Vec<_> = std::fs::read_dir(run.directory.path())
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    left.sort();
    assert_eq!(left, ["100%p.pftrace", "stderr"]);
    Trace(run.directory.path().join("100%p.pftrace"))
}

#[test]
fn record_joins_all_processes_and_exits_as_the_command_does() {
    let run =
        record(r#"for n in 1 20 300; do printf "open\nlaunch $n\n" | "$0" & done; wait; exit 7"#)
            .run_alone("");
    assert_eq!((run.status.code(), run.stdout.as_str()), (Some(7), "done\ndone\ndone\n"));
    assert!(run.stderr.contains("3 processes"), "{}", run.stderr);
    recorded(&run).expect_launches(321);
    assert_eq!(recorded(&run).0.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn record_passes_signals_on_and_dies_of_them_too() {
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
        let mut running = record(r#"exec "$0""#).start();
        running.step("open; launch 9; sleep 2000");
        running.child.signal(signal);
        assert_eq!(running.child.wait().signal(), Some(signal));
        assert_eq!(recorded(&running.finish()).reported(["kernels"]), [9]);
    }
}

#[test]
fn record_waits_for_a_process_that_outlives_the_command() {
    let command = r#"printf "open\nsleep 1000\nlaunch 4\n" | "$0" >/dev/null & until ls gputrail-parts-*/* >/dev/null 2>&1; do sleep 0.05; done"#;
    assert_eq!(recorded(&record(command).run_alone("")).reported(["kernels"]), [4]);
}

#[test]
fn an_empty_trace_is_explained_and_replaces_nothing() {
    for (command, reason) in
        [("true", "no process loaded the library"), (r#"echo open | "$0""#, "saw no GPU work")]
    {
        let run = record(command).run_alone("");
        assert!(run.status.success() && run.stderr.contains(reason), "{}", run.stderr);
        recorded(&run).expect_launches(0);
    }
    let run = record("echo earlier >100%p.pftrace").run_alone("");
    assert_eq!(std::fs::read_to_string(recorded(&run).0).unwrap(), "earlier\n");
}

#[test]
fn wrong_options_are_refused_before_the_command_runs() {
    for (arguments, status, reason) in [
        (&["-o", "missing/trace"][..], 1, "does not exist"),
        (&["-o", "."], 1, "names a directory"),
        (&["--memory", "lots"], 2, "64MiB"),
        (&["--categories", "cuda_runtme"], 2, "cuda_runtime"),
        (&["no-such-program"], 127, "cannot run no-such-program"),
    ] {
        let run = shell("gputrail", &[&["record"], arguments].concat(), "echo ran").run_alone("");
        assert!(
            run.status.code() == Some(status)
                && run.stderr.contains(reason)
                && run.stdout.is_empty(),
            "{arguments:?}: {}",
            run.stderr
        );
    }
}

#[test]
fn record_tells_of_loss_and_keeps_the_parts_when_it_cannot_join_them() {
    let run = record(r#""$0""#).env("GPUTRAIL_SIM", "untimed=2").run_alone("open; launch 4");
    assert!(
        run.stderr.contains("2 records were lost") && !run.stderr.contains("MEMORY"),
        "{}",
        run.stderr
    );

    let four = r#"for n in 1 2 3 4; do printf "open\nlaunch 1\n" | "$0"; done"#;
    let limited = format!("ulimit -f 4; exec '{}' record -- \"$@\"", built("gputrail").display());
    let run = shell("sh", &["-c", &limited, "sh"], four).run_alone("");
    assert!(
        run.status.code() == Some(1) && run.stderr.contains("is kept in"),
        "{}: {}",
        run.status,
        run.stderr
    );
}

#[test]
fn record_says_when_the_filters_let_no_kernel_through() {
    for (glob, is_said) in [("gem", true), ("*", false)] {
        let run = shell("gputrail", &["record", "--counters", "--kernel", glob, "--"], r#""$0""#)
            .run_alone("open; kernel gemm; launch 2");
        assert_eq!(run.stderr.contains("no kernel was measured"), is_said, "{}", run.stderr);
    }
}

#[test]
fn env_prints_what_a_shell_needs() {
    let command = format!(
        r#"eval "$('{}' env -o "it's here.pftrace" --categories=-tx)"; "$0""#,
        built("gputrail").display()
    );
    let run = shell("env", &[], &command).run_alone("open; steps 2").quiet();
    let trace = Trace(run.directory.path().join("it's here.pftrace"));
    trace.expect_launches(2);
    trace.expect("select count(*) from tx", "0");
}

#[test]
fn env_names_a_mode_that_it_leaves_in_force() {
    let mut env = gputrail();
    env.args(["env", "-o", "new"]).envs([("GPUTRAIL_OUTPUT", "old"), ("GPUTRAIL_LOOKBACK", "5s")]);
    let said = text(&succeed(&mut env).stderr);
    assert_eq!(said, "gputrail: GPUTRAIL_LOOKBACK is set already, and holds until you unset it\n");
}

#[test]
fn the_demo_leaves_a_trace_and_its_report() {
    for (vendor, model) in [("cuda", "NVIDIA"), ("hip", "AMD")] {
        let directory = tempfile::tempdir().unwrap();
        let shown = text(
            &succeed(gputrail().args(["demo", "--vendor", vendor]).current_dir(&directory)).stdout,
        );
        assert!(
            ["SIMULATED", model, "gemm_bf16", "step > decode", "0 records lost", "Rank 3 stalled"]
                .iter()
                .all(|words| shown.contains(words)),
            "{shown}"
        );
        assert!(shown.starts_with(
            &std::fs::read_to_string(directory.path().join("demo.pftrace.txt")).unwrap()
        ));
        assert!(
            Trace(directory.path().join("demo.pftrace"))
                .counts()
                .is_none_or(|counts| counts.kernels > 100)
        );
    }
}

#[test]
fn a_trace_with_no_event_has_no_start() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("empty.pftrace");
    gputrail().args(["record", "-o"]).arg(&path).args(["--", "true"]).output().unwrap();
    let report = Trace(path).report();
    assert!(report["kernels"] == 0 && report["start_time"].is_null(), "{report}");
}
