//! Options as people type them. The command's own unit tests have more spellings.

use crate::support::built;
use crate::support::host::{Finished, Host, INJECTION_VARIABLES, Vendor, compile};
use crate::support::trace::Trace;

fn command(words: &[&str]) -> Host {
    let host = Host::new(Vendor::Cuda, built("gputrail")).without(&INJECTION_VARIABLES).dormant();
    host.args(words)
}

#[track_caller]
fn refused(words: &[&str], why: &str) {
    let Finished { status, stderr, .. } = command(words).run_alone("");
    assert!(!status.success() && stderr.contains(why), "{words:?}: {stderr}");
}

#[test]
fn sample_leaves_the_program_alone_and_nvtx_is_a_category() {
    let host = command(&["record", "--categories", "nvtx", "--sample", "env"]);
    let run =
        host.args([compile("script.c", &[])]).run_alone("open; push a; launch 3; pop; sleep 300");
    let trace = Trace(run.directory.path().join("gputrail.pftrace"));
    assert_eq!(trace.reported(["kernels", "api_calls"]), [3, 0], "{}", run.stderr);
    let report = trace.report();
    assert!(report["samples"][0].is_object() && report["ranges"][0]["name"] == "a", "{report}");
}

#[test]
fn a_name_that_promises_another_format_is_told_what_it_holds() {
    for (verb, name, holds) in [
        ("record", "a.json", "a.json will hold a Perfetto trace"),
        ("record", "a.JSON.gz", "not a .gz file"),
        ("watch", "a.pftrace", "will be a directory"),
    ] {
        let run = command(&[verb, "-o", name, "true"]).run_alone("");
        assert!(run.status.success() && run.stderr.contains(holds), "{}", run.stderr);
    }
    command(&["env", "-o", "%r.json"]).run_alone("").said(&["not JSON", "report --json"]);
}

#[test]
fn lists_may_be_given_in_parts_and_numbers_in_groups() {
    let words = ["env", "--categories=tx", "--categories", "hip", "--counters", "--skip", "10,000"];
    let printed = command(&words).run_alone("").quiet().stdout;
    assert!(
        printed.contains("CATEGORIES='tx;hip'\n") && printed.contains("SKIP=10000\n"),
        "{printed}"
    );
}

#[test]
fn a_slip_is_named_with_its_mend() {
    refused(&["watch", "--trigger", "range:x>50", "true"], "lacks a unit, as in 50ms");
    refused(&["record", "--counters", "--skip", "1,500", "true"], "write 1500");
    refused(&["record", "--categories", "kernels", "true"], "always recorded");
    refused(&["record", "RANK=0", "true"], "put `env` before it");
    refused(&["record", "sh -c true"], "leave out the quotes");
    refused(&["capture", "python"], "`gputrail status` lists them");
    refused(&["open", "a", "b\u{202e}\u{7}"], r"b\u{202e}\u{7}");
    refused(&["capture", ""], "`gputrail status` lists them");
}
