//! NVIDIA's real NVTX clients, with no CUDA present.

use crate::support::daemon::{Daemon, LARGE_BUFFER, source};
use crate::support::host::{Host, Vendor, compile};
use crate::support::trace::Trace;
use crate::support::{ROOT, oracles};

const SLICES: &str = "select tx.name, track.name, depth, sign(dur) from tx join track on track.id = track_id order by ts";
const DEPTHS: &str = "0 1 2 0 2 1 0 -1 0 0 0\n";

fn client(release: &str) -> Option<Host> {
    let includes = oracles::cuda_includes(release)?;
    Some(Host::new(
        Vendor::Cuda,
        compile("nvtx.c", &includes.iter().map(String::as_str).collect::<Vec<_>>()),
    ))
}

fn expect_every_form(trace: &Trace) {
    let expected = "a|-|0|1\nw é|-|1|1\nex 宽|-|2|1\nkept|one|0|1\nkept ü|twö|0|1
        mark a|-|0|0\nmark w|-|0|0\nex|-|0|0\nkept|one|0|0
        start a|Ranges|0|1\nstart w|Ranges|0|1\nex|Ranges|0|1\nkept ü|twö|0|1\n(unnamed)|-|0|1";
    trace.expect(SLICES, expected);
    trace.expect("select name from thread where tid > 0", "wörker");
    trace.counts();
}

#[test]
fn every_form_of_the_c_headers_arrives() {
    for host in ["12.9", "13.5"].into_iter().filter_map(client) {
        let run = host.run_alone("").quiet();
        assert_eq!(run.stdout, format!("registered\n{DEPTHS}"));
        expect_every_form(&run.trace());
    }
}

#[test]
fn what_was_registered_before_a_session_is_known_in_it() {
    let (Some(host), Some(mut daemon)) = (client("13.5"), Daemon::started()) else { return };
    let mut host = daemon.serve(host.dormant()).start();
    assert_eq!(host.line(), "registered");
    let session = daemon.record(&format!("{LARGE_BUFFER} {}", source("gpu.track_event", "")));
    host.wait_for_sessions(1);
    assert_eq!(host.finish().stdout, DEPTHS);
    expect_every_form(&session.stop());
}

#[test]
fn each_thread_has_ranges_of_its_own() {
    let Some(includes) = oracles::cuda_includes("13.5") else { return };
    let program = compile("threads.c", &includes.iter().map(String::as_str).collect::<Vec<_>>());
    let expected = "0 wrong, and the child gave 0\n";
    let dormant = Host::new(Vendor::Cuda, &program).dormant().run_alone("").quiet();
    assert_eq!(dormant.stdout, expected);
    let recorded = Host::new(Vendor::Cuda, &program).run_alone("").quiet();
    assert_eq!(recorded.stdout, expected);
    recorded.trace().expect(
        "select name, count(distinct track_id), count(*), min(sign(dur)) from tx
         where name in ('middle', 'inner') group by name order by name",
        "inner|600|600|1\nmiddle|600|600|1",
    );
}

#[test]
fn the_python_package_is_understood() {
    let Some(python) = oracles::python() else { return };
    let Some(package) = oracles::vendor("python") else { return };
    let run = Host::new(Vendor::Cuda, &python)
        .args([format!("{ROOT}/tests/hosts/annotated.py")])
        .env("PYTHONPATH", package)
        .run("")
        .quiet();
    run.trace().expect(
        SLICES,
        &("step|engine|0|1\ndecorated|-|0|1\ninside|-|1|0\n".repeat(3) + "request|Ranges|0|1"),
    );
}

#[test]
fn the_payload_extension_closes_plain_ranges_and_names_its_own() {
    for release in ["13.1", "13.5"] {
        let Some(includes) = oracles::cuda_includes(release) else { continue };
        let program =
            compile("payload.c", &includes.iter().map(String::as_str).collect::<Vec<_>>());
        let run = Host::new(Vendor::Cuda, program).run("").quiet();
        run.trace().expect_launches(2);
        run.trace().expect(
            "select name, count(*), min(sign(dur)) from tx group by name order by min(ts)",
            "ncclCommSplit|101|1\npointed|1|1\nembedded|1|1\nregistered|1|0\nschema|1|0\n(unnamed)|1|0\nstep|1|1",
        );
        run.trace().expect(
            "select extract_arg(arg_set_id, 'range') from kernel order by ts",
            "pointed\nstep",
        );
    }
}
