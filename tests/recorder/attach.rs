//! `status` and `capture`, and the socket behind them.

use super::{fetching, own_group, status};
use crate::support::host::{Host, Running, Vendor, compile};
use crate::support::trace::Trace;
use crate::support::{Owned, gputrail, succeed, text, wait_until};
use gputrail_protocol::control::socket::{Address, Connection};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::time::Duration;

on_both_vendors!(a_capture_wakes_all_dormant_processes_and_leaves_them_dormant);

fn dormant(vendor: Vendor, group: &str) -> Host {
    let host = Host::script(vendor).dormant().env("GPUTRAIL_SIM", "off-clock");
    host.env("GPUTRAIL_GROUP", group).env("INJECTION_VERBOSE", "1")
}

fn address(host: &Running) -> Address {
    Address::all().unwrap().into_iter().find(|address| address.pid == host.child.0.id()).unwrap()
}

fn refusal(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    text(&output.stderr)
}

fn a_capture_wakes_all_dormant_processes_and_leaves_them_dormant(vendor: Vendor) {
    let group = own_group();
    let mut hosts = ["0", "1"].map(|rank| dormant(vendor, &group).env("RANK", rank).start());
    let before = hosts.each_mut().map(|host| host.step("open; launch 50")["enabled"].clone());
    let listed = status(&group);
    for (rank, host) in hosts.iter().enumerate() {
        let row = &listed[rank];
        assert_eq!((&row["pid"], &row["rank"]), (&host.child.0.id().into(), &rank.into()));
        assert_eq!(
            (&row["state"], &row["name"], &row["gpus"][0]),
            (&"dormant".into(), &"script".into(), &0.into())
        );
    }
    let directory = hosts[0].directory.path().to_owned();
    for (launches, name) in [(7, "both.pftrace"), (9, "both.2.pftrace")] {
        let trace = Trace(directory.join(name));
        let mut capture = gputrail();
        capture
            .args(["capture", "-d", "1h", "-o"])
            .arg(directory.join("both.pftrace"))
            .env("GPUTRAIL_GROUP", &group);
        let mut capture = Owned(capture.spawn().unwrap());
        for host in &mut hosts {
            host.wait_for_sessions(1);
            host.step(&format!("launch {launches}"));
        }
        assert_eq!(status(&group)[1]["state"], "recording");
        capture.signal(libc::SIGINT);
        assert!(capture.wait().success());
        trace.expect_launches(2 * launches);
        assert!(
            trace.reported(["duration_ns"]) < [gputrail_protocol::host::clock::now()],
            "on one clock"
        );
    }
    Trace(directory.join("both.pftrace")).expect_launches(14);
    assert_eq!(hosts.each_mut().map(|host| host.step("launch 1")["enabled"].clone()), before);
    let row = &status(&group)[0];
    assert_eq!(
        (&row["state"], &row["work"], &row["lost"]),
        (&"dormant".into(), &16.into(), &0.into())
    );
    assert!(
        text(&succeed(gputrail().arg("status").env("GPUTRAIL_GROUP", &group)).stdout)
            .contains("dormant")
    );
}

#[test]
fn a_capture_ends_by_itself_with_its_client_or_with_the_process() {
    let group = own_group();
    let mut host = dormant(Vendor::Hip, &group).start();
    host.send("open; background 1; say busy");
    host.line();
    let (mut capture, trace) = fetching("capture", &host, "timed");
    succeed(capture.args(["-d", "300ms"]));
    assert!(trace.reported(["kernels"]) > [0]);

    let forever = |name| {
        let (mut capture, trace) = fetching("capture", &host, name);
        host.wait_for_sessions(0);
        let capture = Owned(capture.args(["-d", "1h", "--categories", "tx"]).spawn().unwrap());
        host.wait_for_sessions(1);
        (capture, trace)
    };
    let killed = forever("killed");
    wait_until("a rate shows", || status(&group)[0]["work_per_second"].as_u64() > Some(0));
    drop(killed);
    let (mut capture, trace) = forever("cut");
    let run = host.finish();
    assert!(run.status.success() && capture.wait().success());
    assert_eq!(
        (trace.reported(["api_calls"]), &trace.report()["warnings"]),
        ([0], &serde_json::json!([]))
    );
}

#[test]
fn a_second_interrupt_gives_up_on_a_stopped_process_and_keeps_the_others() {
    let group = own_group();
    let mut hosts = [0, 1].map(|_| dormant(Vendor::Hip, &group).start());
    for host in &mut hosts {
        host.step("open");
    }
    let directory = tempfile::tempdir().unwrap();
    let mut capture = gputrail();
    capture.args(["capture", "-d", "1h"]).env("GPUTRAIL_GROUP", &group).current_dir(&directory);
    let mut capture = Owned(capture.spawn().unwrap());
    for host in &hosts {
        host.wait_for_sessions(1);
    }
    hosts[0].step("launch 7");
    hosts[1].child.signal(libc::SIGSTOP);
    capture.signal(libc::SIGINT);
    let address = address(&hosts[0]);
    let footer = gputrail_protocol::trace_file::preamble::end_of_sequence(address.pid);
    let entries =
        |path: &std::path::Path| path.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let parts = entries(directory.path()).next().unwrap();
    wait_until("the running process has sent its trace", || {
        entries(&parts).any(|part| std::fs::read(part).unwrap().ends_with(&footer))
    });
    wait_until("the capture ends", || {
        capture.signal(libc::SIGINT);
        capture.0.try_wait().unwrap().is_some()
    });
    let trace = Trace(directory.path().join("gputrail.pftrace"));
    assert_eq!(trace.reported(["kernels"]), [7]);
    assert_eq!(entries(directory.path()).collect::<Vec<_>>(), [trace.0]);
}

#[test]
fn junk_and_silent_clients_harm_nothing() {
    let group = own_group();
    let mut host = dormant(Vendor::Cuda, &group).start();
    let before = host.step("open");
    let (name, mut random) = (address(&host).name, fastrand::Rng::with_seed(2));
    let target = host.directory.path().join("named");
    let mut junk: Vec<Vec<u8>> =
        (0..50).map(|_| (0..random.usize(..5000)).map(|_| random.u8(..)).collect()).collect();
    junk.extend(
        [format!("snapshot {}\n", target.display()), "capture -1 x\n".into(), "save\n".into()]
            .map(String::into_bytes),
    );
    for bytes in junk {
        let client = Connection::to(&name).unwrap();
        let _ = (&*client.0).write_all(&bytes);
        client.finish_writing();
        assert!(!client.line(Duration::from_secs(60)).is_ok_and(|answer| answer.starts_with("ok")));
    }
    let _silent: Vec<_> = (0..30).map(|_| Connection::to(&name).unwrap()).collect();
    wait_until("it answers again", || status(&group)[0]["state"] == "dormant");
    wait_until("the clients' threads are gone", || {
        let after = host.step("launch 1");
        ["threads", "descriptors", "enabled"].iter().all(|key| after[key] == before[key])
    });
    assert!(!target.exists() && host.finish().status.success());
}

#[test]
fn a_stopped_process_is_listed_as_such_and_a_killed_one_not_at_all() {
    let group = own_group();
    let mut host = dormant(Vendor::Cuda, &group).start();
    host.step("open");
    assert!(refusal(&mut fetching("snapshot", &host, "none").0).contains("keeps no look-back"));
    host.child.signal(libc::SIGSTOP);
    wait_until("it has stopped", || status(&group)[0]["state"] == "unresponsive");
    let mut capture = fetching("capture", &host, "none").0;
    host.child.signal(libc::SIGKILL);
    host.child.wait();
    assert_eq!(status(&group), serde_json::json!([]));
    assert!(refusal(&mut capture).contains("there is no process"));
    let mut all = gputrail();
    assert!(
        refusal(all.arg("capture").env("GPUTRAIL_GROUP", &group).current_dir(&host.directory))
            .contains("no running process")
    );
    assert!(
        refusal(gputrail().args(["snapshot", &std::process::id().to_string()]))
            .contains("has not loaded")
    );
}

#[test]
fn another_user_is_refused() {
    if !crate::support::oracles::is_permitted("setpriv --reuid 65534 true") {
        return;
    }
    let mut host = dormant(Vendor::Cuda, &own_group()).start();
    host.step("open");
    // A copy, since the build's directory may be closed to others.
    let directory = tempfile::tempdir().unwrap();
    let client = directory.path().join("client");
    std::fs::copy(compile("client.c", &[]), &client).unwrap();
    std::fs::set_permissions(&directory, std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    let ask = |user| {
        let mut output = None;
        // Another test's fork can hold the copy open for a moment.
        wait_until("the client runs", || {
            output = std::process::Command::new(&client)
                .arg(address(&host).name)
                .uid(user)
                .output()
                .ok();
            output.is_some()
        });
        text(&output.unwrap().stdout)
    };
    assert!(
        ask(0).starts_with("ok state=dormant") && ask(65_534).starts_with("error it admits only")
    );
}
