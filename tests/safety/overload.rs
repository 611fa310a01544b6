//! More records than the pipeline can take. One of its threads is held still, so the overload is
//! certain, and a launch that waited for it would hang the test.

use crate::support::host::{Host, Vendor};

on_both_vendors!(
    from_one_thread,
    from_64_threads,
    behind_a_stuck_emitter,
    ever_new_names_take_bounded_memory,
    ever_new_names_behind_a_stuck_ingest,
    ranges_that_never_end_take_bounded_memory
);

const CAP_KIB: u64 = 16 << 10;
/// The library's code, and the threads and tables that it has when dormant.
const DORMANT_KIB: u64 = 8 << 10;

/// Runs the commands with and without the tool, and checks what the tool adds to the peak.
fn within_the_cap(vendor: Vendor, commands: &str) -> crate::support::host::Finished {
    let host = Host::script(vendor).env("GPUTRAIL_MEMORY", format!("{CAP_KIB}KiB"));
    let [(untraced, plain), (traced, run)] = [host.untraced(), host].map(|host| {
        let mut running = host.start();
        (running.step(commands)["peak"].as_u64().unwrap(), running.finish().quiet())
    });
    assert_eq!(run.stdout, plain.stdout);
    assert!(traced < untraced + CAP_KIB + DORMANT_KIB, "{traced} KiB against {untraced}");
    run
}

fn overload(vendor: Vendor, frozen: &str, threads: u64) {
    let steps = 320_000;
    let flood = format!(
        "open; steps 10; freeze {frozen}; threads {threads} {}; sync; freeze; sleep 1500",
        steps / threads
    );
    let run = within_the_cap(
        vendor,
        &format!("{flood}; kernel afterwards; push afterwards; steps 100; pop"),
    );
    let (trace, produced) = (run.trace(), steps + 110);
    let [kernels, calls, lost] = trace.reported(["kernels", "api_calls", "lost"]);
    assert!(lost > steps);
    let Some(counts) = trace.counts() else { return };
    assert_eq!(kernels + calls + lost - counts.lost_ranges, 2 * produced);
    assert_eq!((counts.ranges + counts.lost_ranges, counts.unfinished), (2 * produced + 1, 0));
    let sql = "select (select group_concat(kind, ' ') from (select distinct kind from loss where cause = 'overload' order by kind)),
        (select count(*) from kernel join flow on slice_in = kernel.id where name = 'afterwards' and extract_arg(kernel.arg_set_id, 'range') = 'afterwards > outer > inner'),
        (select max(depth) from tx)";
    trace.expect(sql, "api_calls kernels ranges|100|2");
}

fn from_one_thread(vendor: Vendor) {
    overload(vendor, "gputrail-ingest", 1);
}

fn from_64_threads(vendor: Vendor) {
    overload(vendor, "gputrail-ingest", 64);
}

fn behind_a_stuck_emitter(vendor: Vendor) {
    overload(vendor, "gputrail-emit", 2);
}

fn new_names(vendor: Vendor, frozen: &str) {
    let quarter = "; new-names 1024; sleep 10".repeat(50);
    let commands = format!("open{quarter}; freeze {frozen}{quarter}{quarter}; freeze{quarter}");
    assert_eq!(within_the_cap(vendor, &commands).trace().accounted(), 2 * 204_800);
}

fn ever_new_names_take_bounded_memory(vendor: Vendor) {
    new_names(vendor, "");
}

fn ever_new_names_behind_a_stuck_ingest(vendor: Vendor) {
    new_names(vendor, "gputrail-ingest");
}

fn ranges_that_never_end_take_bounded_memory(vendor: Vendor) {
    let starts = format!("{}; sleep 5", "; start request 0".repeat(1000)).repeat(60);
    let run = within_the_cap(vendor, &format!("open{starts}{}", "; push deeper".repeat(100)));
    assert!(run.trace().counts().is_none_or(
        |counts| counts.ranges + counts.lost_ranges == 60_100 && counts.lost_ranges >= 36
    ));
}
