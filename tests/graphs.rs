//! Graphs that are recorded whole.

use crate::recorder::{first_incident, looking_back};
use crate::support::host::Vendor::{Cuda, Hip};
use crate::support::host::{Capture, Host};

const GRAPHS: &str = "GPUTRAIL_GRAPHS";
const SCRIPT: &str = "open; push step; graph 5; pop; graph 5; launch 1";

#[test]
fn a_launch_is_one_slice_with_its_arrow_and_its_range() {
    let run = Host::script(Cuda).env(GRAPHS, "whole").run(SCRIPT).quiet();
    let trace = run.trace();
    trace.expect(
        "select work.name, extract_arg(work.arg_set_id, 'graph_id'), extract_arg(work.arg_set_id, 'range'),
            call.name from work join flow on slice_in = work.id join call on call.id = slice_out order by work.ts",
        "Graph|3|step|cudaGraphLaunch
        Graph|3|-|cudaGraphLaunch
        kernel|-|-|cudaLaunchKernel",
    );
    assert_eq!(trace.reported(["graphs", "kernels", "lost"]), [2, 1, 0]);
    trace.counts();
}

#[test]
fn where_it_cannot_be_had_the_nodes_are_recorded() {
    let graph_trace = gputrail_sys::cupti::CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
    let refusing = Host::script(Cuda).env("GPUTRAIL_SIM", format!("refuse-kind={graph_trace}"));
    for host in [refusing, Host::script(Hip)] {
        let run = host.env(GRAPHS, "whole").run(SCRIPT).said(&["graphs are recorded by node"]);
        assert_eq!(run.trace().reported(["graphs", "kernels"]), [0, 11]);
    }
}

#[test]
fn a_later_session_is_told_that_it_gets_no_nodes() {
    let mut host = Host::script(Cuda).env(GRAPHS, "whole").env("GPUTRAIL_DELAY", "300ms");
    host = host.env("INJECTION_VERBOSE", "1");
    let mut host = host.start();
    host.step("open");
    host.wait_for_sessions(1);
    assert!(!host.stderr().contains("recorded whole"));
    let capture = Capture::of(&host, "captured");
    assert!(capture.said.contains("recorded whole, not by node"), "{}", capture.said);
    host.step("graph 5");
    assert_eq!(capture.stop().reported(["graphs", "kernels"]), [1, 0]);
}

#[test]
fn a_graph_that_hangs_is_shown() {
    let mut host = looking_back(Cuda, "hang>300ms").env(GRAPHS, "whole").start();
    host.send("open; graph 5; hanging-graph 5");
    let saved = first_incident(host.directory.path());
    saved.expect("select name from work where extract_arg(arg_set_id, 'unfinished')", "Graph");
}
