//! One process's window, saved by hand and by its own triggers.

use super::{first_incident, looking_back, own_group, snapshot, status};

use crate::support::host::{Host, Vendor};

use crate::support::{built, incidents, last_json_line, oracles, wait_until};
use std::os::unix::fs::PermissionsExt;

on_both_vendors!(
    a_snapshot_holds_what_a_file_would,
    the_window_is_bounded_by_bytes,
    each_limit_fires_and_is_marked,
    a_hang_shows_what_is_running,
    a_trigger_just_before_exit_is_saved,
);

const EVENTS: &str = "select name, category, extract_arg(arg_set_id, 'range'), extract_arg(arg_set_id, 'stream'),
    extract_arg(arg_set_id, 'size_bytes'), extract_arg(arg_set_id, 'graph_node_id'), extract_arg(arg_set_id, 'debug.result'),
    extract_arg(arg_set_id, 'grid_size'), ts, dur, (select count(*) from flow where slice_in = slice.id)
    from slice where category is null or category != 'gputrail' order by ts, name";

fn a_snapshot_holds_what_a_file_would(vendor: Vendor) {
    let mut host = looking_back(vendor, "none").env("INJECTION_VERBOSE", "1").start();
    host.step("open");
    let (mut capture, captured) = super::fetching("capture", &host, "captured");
    let mut capture = crate::support::Owned(capture.args(["-d", "1h"]).spawn().unwrap());
    host.wait_for_sessions(2);
    host.step("push open; start across 1; steps 3000; stream 5; graph 40; transfer MemcpyAsync 1 4096; call Malloc 2; mark here; end 1");
    let first = snapshot(&host, "first");
    capture.signal(libc::SIGINT);
    assert!(capture.wait().success());
    assert_eq!(first.reported(["kernels", "copies", "lost", "unfinished"]), [3040, 1, 0, 0]);
    assert_eq!(first.report()["triggers"][0]["trigger"], "snapshot");
    assert!(
        first.counts().is_none_or(|counts| counts.unfinished == 1 && counts.kernel_arrows == 3040)
    );
    assert!(first.table(EVENTS) == captured.table(EVENTS));

    host.step("launch 5");
    assert_eq!(snapshot(&host, "second").reported(["kernels", "lost"]), [3045, 0]);
    assert!(incidents::files(host.finish().directory.path()).is_empty());
}

fn the_window_is_bounded_by_bytes(vendor: Vendor) {
    let group = own_group();
    let host = looking_back(vendor, "none").env("GPUTRAIL_LOOKBACK_MEMORY", "2MiB");
    let mut host = host.env("GPUTRAIL_GROUP", &group).start();
    host.step("open; push old");
    for load in ["launch 20000", "new-names 2048"] {
        for _ in 0..10 {
            host.step(load);
        }
        assert!(status(&group)[0]["window_bytes"].as_u64().unwrap() <= 2 << 20);
    }
    host.step("kernel newest; launch 1");
    let saved = snapshot(&host, "saved");
    assert!((500..20_000).contains(&saved.reported(["kernels"])[0]));
    saved.counts();
    saved.expect(
        "select name, dur = -1 from slice where name in ('old', 'newest') order by ts",
        "old|1\nnewest|0",
    );
}

#[test]
fn the_window_is_bounded_by_time() {
    let mut host = looking_back(Vendor::Hip, "none").env("GPUTRAIL_LOOKBACK", "500ms").start();
    host.step("open; launch 7");
    wait_until("the launches have left the window", || {
        snapshot(&host, "saved").reported(["kernels"]) == [0]
    });
}

fn each_limit_fires_and_is_marked(vendor: Vendor) {
    for (trigger, commands, reason) in [
        ("range:Sl?w>100ms", "push quick; pop; push slow; sleep 150; pop", "slow took"),
        ("range:stuck>100ms", "push stuck", "stuck has not ended"),
        (
            "kernel:*gemm*>20ms",
            "duration 30000000; launch 1; kernel _Z5hgemmi; launch 1",
            "hgemm took 30.0 ms",
        ),
        ("api:*Malloc>0ns", "call Malloc 0", "Malloc took"),
    ] {
        let mut host = looking_back(vendor, &format!("api:never>1ms;{trigger}")).start();
        // With control held still, no look at what is running falls among the commands.
        host.step(&format!("open; launch 3; sync; freeze gputrail-ctl; {commands}; sync; freeze"));
        let saved = first_incident(host.directory.path());
        let fired = &saved.report()["triggers"][0];
        assert!(fired["reason"].as_str().unwrap().contains(reason), "{fired}");
        assert_eq!(fired["trigger"].as_str().unwrap().split('>').next(), trigger.split('>').next());
        assert!(saved.counts().is_none_or(|counts| counts.kernels >= 3));
        assert_eq!(saved.0.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        host.finish().said(&["saved", reason]);
    }
}

fn a_hang_shows_what_is_running(vendor: Vendor) {
    let mut host = looking_back(vendor, "hang>300ms").start();
    host.step("open; launch 4");
    host.send("kernel stuck; push forward; hang; kernel queued; hang");
    let saved = first_incident(host.directory.path());
    let report = saved.report();
    assert_eq!(
        (&report["triggers"][0]["trigger"], &report["stalls"][0]["cause"]),
        (&"hang".into(), &"stuck".into())
    );
    saved.expect(
        "select name, dur >= 300e6, extract_arg(arg_set_id, 'range') from kernel where extract_arg(arg_set_id, 'unfinished')",
        "stuck|1|forward",
    );
    // CUPTI never tells of the queued kernel again.
    assert_eq!(saved.reported(["kernels", "unfinished", "lost"]), [5, 1, vendor.pick(1, 0)]);
}

#[test]
fn a_save_that_waits_behind_other_markers_shows_what_is_running() {
    let mut host = looking_back(Vendor::Hip, "none").start();
    host.step("open; launch 4");
    host.send("hang; freeze gputrail-ingest; sleep 800; say behind; sleep 800; freeze");
    assert_eq!(host.line(), "behind");
    assert_eq!(snapshot(&host, "saved").reported(["kernels", "unfinished"]), [5, 1]);
}

#[test]
fn a_forced_buffer_that_comes_late_still_shows_the_hang() {
    let mut host = looking_back(Vendor::Cuda, "hang>100ms").start();
    host.send("open; freeze sim-cupti; launch 4; hang; sleep 1300; freeze");
    assert_eq!(first_incident(host.directory.path()).reported(["kernels", "unfinished"]), [5, 1]);
}

#[test]
fn a_kernel_that_is_never_reported_is_no_hang_once_its_queue_has_gone_on() {
    let mut host = looking_back(Vendor::Hip, "none").start();
    host.step("open; hang; launch 300");
    assert_eq!(snapshot(&host, "saved").reported(["kernels", "unfinished"]), [300, 0]);
}

fn a_trigger_just_before_exit_is_saved(vendor: Vendor) {
    let host = looking_back(vendor, "api:*Malloc>0ns").env("GPUTRAIL_AFTER", "1m");
    let run = host.run("open; launch 3; call Malloc 0; launch 2").said(&["saved"]);
    assert_eq!(first_incident(run.directory.path()).reported(["kernels", "lost"]), [5, 0]);
}

#[test]
fn a_storm_is_bounded_by_the_cool_down() {
    let mut host =
        looking_back(Vendor::Hip, "api:*Malloc>0ns").env("GPUTRAIL_COOLDOWN", "1h").start();
    host.step("open; call Malloc 0");
    first_incident(host.directory.path());
    host.step(&["call Malloc 0; sleep 300"; 4].join(";"));
    assert_eq!(incidents::files(host.finish().said(&["saved"]).directory.path()).len(), 1);
}

#[test]
fn a_hang_in_the_cool_down_after_something_else_is_saved() {
    let host = looking_back(Vendor::Hip, "api:*Malloc>0ns;hang>200ms");
    let mut host = host.env("GPUTRAIL_COOLDOWN", "1h").start();
    host.step("open; call Malloc 0");
    first_incident(host.directory.path());
    host.send("hang");
    wait_until("the hang is saved", || incidents::files(host.directory.path()).len() == 2);
}

#[test]
fn a_snapshot_is_whole_when_the_vendors_times_run_ahead() {
    let Some(profile) = oracles::data("workloads/pair-rank0.json.gz") else { return };
    let host = Host::new(Vendor::Cuda, built("gputrail-sim")).env("GPUTRAIL_LOOKBACK", "60s");
    let mut host =
        host.args(["replay", "--wait", "--speed=max", "--loops=20"]).args([profile]).start();
    host.line();
    host.send("go");
    let kernels = last_json_line(&host.line())["kernels"].as_u64().unwrap();
    assert_eq!(snapshot(&host, "saved").reported(["kernels", "lost"]), [kernels, 0]);
}

#[test]
fn the_quota_removes_our_oldest_files_and_no_others() {
    let host = looking_back(Vendor::Hip, "api:*Malloc>0ns").env("GPUTRAIL_COOLDOWN", "0");
    let mut host = host.env("GPUTRAIL_QUOTA", "1KiB").start();
    host.step("open; launch 2000; call Malloc 0");
    let directory = host.directory.path().to_owned();
    let oldest = first_incident(&directory).0;
    let others = [
        "incident-20200101-000000.000-1.pftrace",
        "incident-20200101-000000.000-1-kept.pftrace",
        "copy.pftrace",
        "incident-20200101-000000.000-2.pftrace",
    ];
    let others = others.map(|name| directory.join(name));
    std::fs::write(&others[0], [b'x'; 5000]).unwrap();
    for copy in &others[1..3] {
        std::fs::copy(&oldest, copy).unwrap();
    }
    std::os::unix::fs::symlink(&others[2], &others[3]).unwrap();
    wait_until("the oldest file is removed", || {
        host.step("call Malloc 0; sleep 100");
        !oldest.exists()
    });
    let run = host.finish();
    assert!(run.stderr.contains("over the quota") && others.iter().all(|path| path.exists()));
    assert_eq!(incidents::files(&directory).len(), 4);
}

#[test]
fn a_trigger_that_can_save_nothing_costs_one_line() {
    let host = looking_back(Vendor::Cuda, "api:*Malloc>0ns");
    std::os::unix::fs::symlink("gone", host.directory.path().join("dangling")).unwrap();
    host.env("GPUTRAIL_OUTPUT", "dangling")
        .run("open; call Malloc 0")
        .said(&["cannot save", "dangling"]);
    looking_back(Vendor::Cuda, "api:*Malloc>0ns")
        .env("GPUTRAIL_OUTPUT", "/dev/null/incidents")
        .run("open")
        .said(&["incidents cannot be saved in /dev/null/incidents", "Not a directory"]);
    looking_back(Vendor::Cuda, "api:*Malloc>0ns")
        .dormant()
        .run("open; call Malloc 0")
        .said(&["GPUTRAIL_OUTPUT"]);
    looking_back(Vendor::Cuda, "range:step")
        .run("open; launch 1")
        .said(&["GPUTRAIL_TRIGGER", "range:GLOB>50ms"]);
    let blind = looking_back(Vendor::Cuda, "range:step>1s").env("GPUTRAIL_CATEGORIES", "-tx");
    blind.run("open").said(&["range:step>1s cannot fire"]);
}
