//! Ranks that have one pid, each in a container of its own, on one host.

use super::rows;
use super::writer::{MACHINE, Writer};
use crate::support::host::compile;
use crate::support::oracles::is_permitted;
use crate::support::trace::Trace;
use crate::support::{built, gputrail, incidents, succeed};
use std::path::Path;

/// Rank 0 launches 3 kernels, and rank 1 launches 5 and then allocates. `$0` is the script program.
const RANKS: &str = r#"
    printf 'open\nlaunch 3\nsleep 1500\n' | RANK=0 unshare -Urpf "$0" >/dev/null &
    printf 'open\nlaunch 5\nsleep 1000\ncall Malloc 0\n' | RANK=1 unshare -Urpf "$0" >/dev/null; wait"#;

fn run_ranks(directory: &Path, arguments: &[&str]) {
    let mut command = gputrail();
    command.args(arguments).args(["--", "sh", "-c", RANKS]).arg(compile("script.c", &[]));
    command.env("SIM_LIBRARY", built("libgputrail_sim_cuda.so")).env("SIM_PREFIX", "cuda");
    succeed(command.current_dir(directory));
}

#[track_caller]
fn expect_apart(trace: &Trace, hosts: usize) {
    let found = trace.report();
    assert_eq!(rows(&found["ranks"], &["rank", "pid"]), "0|1\n1|1");
    assert_eq!(found["hosts"].as_array().unwrap().len(), hosts);
    assert_eq!(found["warnings"], serde_json::json!([]));
    trace.expect("select count(*) from kernel group by upid order by 1", "3\n5");
}

fn merged(directory: &Path, name: &str, files: &[&Path]) -> Trace {
    let archive = Trace(directory.join(name));
    succeed(gputrail().args(["merge", "-o"]).arg(&archive.0).args(files));
    archive
}

#[test]
fn watch_merge_and_report_tell_them_apart_and_so_does_perfetto() {
    if !is_permitted("unshare -Urpf true") {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    run_ranks(directory, &["watch", "-o", "saved", "--trigger", "api:*Malloc>0ns", "--after", "0"]);
    let incident = incidents::files(&directory.join("saved")).remove(0);
    expect_apart(&incident, 1);

    // This machine booted first, so the incident's packets are marked a second time.
    let older = directory.join("older.pftrace");
    std::fs::write(&older, Writer::on(MACHINE, 0, None).finish()).unwrap();
    expect_apart(&merged(directory, "hosts.tar", &[&older, &incident.0]), 2);

    let variables = r#"eval "$("$GPUTRAIL" env -o "$PWD/%r.pftrace")";"#;
    let mut shell = crate::support::isolated("sh");
    shell.args(["-c", &format!("{variables}{RANKS}")]).arg(compile("script.c", &[]));
    shell.env("SIM_LIBRARY", built("libgputrail_sim_cuda.so")).env("SIM_PREFIX", "cuda");
    succeed(shell.env("GPUTRAIL", built("gputrail")).current_dir(directory));
    let files = ["0.pftrace", "1.pftrace"].map(|name| directory.join(name));
    expect_apart(&merged(directory, "ranks.tar", &[&files[0], &files[1]]), 1);

    let joined = super::report(&files.map(|file| std::fs::read(file).unwrap()).concat());
    assert_eq!(rows(&joined["ranks"], &["rank", "pid"]), "0|1\n1|1");
}
