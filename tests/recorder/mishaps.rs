//! What must not cost `gputrail watch` an incident.

use super::watch::watching;
use super::{first_incident, looking_back, own_group, snapshot, status};
use crate::support::host::{Capture, Host, INJECTION_VARIABLES, Running, Vendor, compile};
use crate::support::oracles::is_permitted;
use crate::support::{
    built, gputrail, incidents, isolated, open_to_all, succeed, text, wait_until,
};
use gputrail_protocol::control::socket::{Address, Connection};
use std::time::Duration;

const SCRIPT: &str = r#"exec "$0""#;
const TRIGGER: &str = "open; launch 3; call Malloc 0";

#[track_caller]
fn expect_incident(watch: &Running) {
    assert_eq!(first_incident(&watch.directory.path().join("saved")).reported(["kernels"]), [3]);
}

#[test]
fn a_program_that_closes_every_descriptor() {
    let mut watch = watching(SCRIPT, &own_group()).start();
    watch.step(&format!("open; sleep 200; close 3 1000; {TRIGGER}"));
    expect_incident(&watch);
    assert!(!watch.finish().stderr.contains("cannot"));
}

#[test]
fn a_watch_that_is_killed_before_it_saves() {
    let host = watching(SCRIPT, &own_group()).env("GPUTRAIL_AFTER", "2s");
    let mut watch = host.env("INJECTION_VERBOSE", "1").start();
    watch.step(TRIGGER);
    watch.wait_to_say("a client has had the window");
    watch.child.signal(libc::SIGKILL);
    expect_incident(&watch);
    assert_eq!(watch.directory.path().join("saved").read_dir().unwrap().count(), 1);
}

#[test]
fn a_watch_that_is_slow_to_answer_still_gets_one_file() {
    let ranks = r#"for rank in 1 2 3; do printf 'open\nsay ready\nsleep 1000\nlaunch 1\ncall Malloc 0\nsleep 60000\n' | "$0" & all="$all $!"; done
        read -r line; kill $all"#;
    let mut watch = watching(ranks, &own_group()).start();
    for _ in 0..3 {
        watch.line();
    }
    watch.child.signal(libc::SIGSTOP);
    std::thread::sleep(Duration::from_secs(3));
    watch.child.signal(libc::SIGCONT);
    expect_incident(&watch);
    assert_eq!(incidents::files(&watch.finish().directory.path().join("saved")).len(), 1);
}

#[test]
fn as_many_captures_as_are_let_in() {
    let group = own_group();
    let mut watch = watching(SCRIPT, &group).start();
    watch.step("open");
    let _captures: Vec<_> = (0..8).map(|_| Capture::of_group(&group, &watch)).collect();
    let mut ninth = gputrail();
    ninth.arg("capture").env("GPUTRAIL_GROUP", &group).current_dir(&watch.directory);
    assert!(text(&ninth.output().unwrap().stderr).contains("busy"));
    watch.step(TRIGGER);
    expect_incident(&watch);
}

#[test]
fn a_boot_clock_that_is_not_the_watchs() {
    for offset in ["100000", "-1"] {
        let unshare = format!("unshare -Tf --boottime={offset}");
        if !is_permitted(&format!("{unshare} true")) {
            return;
        }
        let group = own_group();
        let mut watch = watching(&format!(r#"exec {unshare} "$0""#), &group).start();
        watch.step(TRIGGER);
        expect_incident(&watch);
        succeed(
            gputrail().arg("snapshot").env("GPUTRAIL_GROUP", &group).current_dir(&watch.directory),
        );
        let saved = crate::support::trace::Trace(watch.directory.path().join("gputrail.pftrace"));
        assert_eq!(saved.reported(["kernels"]), [3]);
    }
}

#[test]
fn a_disk_that_older_incidents_have_filled() {
    if !is_permitted("unshare -m mount -t tmpfs none /mnt") {
        return;
    }
    let with_watch = format!("'{}' watch -o small --", built("gputrail").display());
    for wrapper in [with_watch.as_str(), ""] {
        let command =
            format!(r#"mkdir small; mount -t tmpfs -o size=256k none small; exec {wrapper} "$0""#);
        let host = Host::new(Vendor::Hip, "unshare").args(["-m", "sh", "-c", &command]);
        let host = host.args([compile("script.c", &[])]).env("GPUTRAIL_OUTPUT", "small");
        let host = host.env("GPUTRAIL_TRIGGER", "api:*Malloc>0ns").env("GPUTRAIL_AFTER", "0");
        let mut host = host.env("GPUTRAIL_COOLDOWN", "0").start();
        host.step("open; launch 4000");
        wait_until("more is saved than fits", || {
            host.step("call Malloc 0; sleep 250");
            host.stderr().matches(": saved").count() >= 6
        });
        assert!(!host.stderr().contains("cannot"), "{}", host.stderr());
    }
}

#[test]
fn a_full_disk_is_named_by_a_snapshot_and_costs_no_earlier_page() {
    if !is_permitted("unshare -m mount -t tmpfs none /mnt") {
        return;
    }
    let group = own_group();
    let mut watch = watching(SCRIPT, &group).start();
    watch.step(TRIGGER);
    let saved = first_incident(&watch.directory.path().join("saved"));
    let script = r#"mount -t tmpfs -o size=4k none /mnt; echo earlier > /mnt/page.html
        "$0" snapshot -o /mnt/now.pftrace; "$0" report --html /mnt/page.html "$1"; cat /mnt/*"#;
    let mut shell = isolated("unshare");
    shell.args(["-m", "sh", "-c", script]).arg(built("gputrail")).arg(&saved.0);
    let output = succeed(shell.env("GPUTRAIL_GROUP", &group));
    let said = text(&output.stderr);
    assert_eq!(text(&output.stdout), "earlier\n");
    assert!(said.lines().count() >= 2, "{said}");
    assert!(said.lines().all(|line| line.contains("cannot write /mnt/")), "{said}");
}

#[test]
fn a_command_that_leaves_its_server_in_the_background_is_told_so() {
    let launcher = r#"printf 'open\nsay ready\nsleep 5000\n' | "$0" 2>&- & read -r line"#;
    let mut watch = watching(launcher, &own_group()).start();
    watch.line();
    watch.send("");
    watch.wait_to_say("outlives the command");
}

#[test]
fn a_save_that_fails_begins_no_cool_down() {
    let mut watch = watching(SCRIPT, &own_group()).env("GPUTRAIL_COOLDOWN", "1h").start();
    watch.step("open");
    let saved = watch.directory.path().join("saved");
    std::fs::remove_dir(&saved).unwrap();
    std::fs::write(&saved, "in the way").unwrap();
    watch.step(TRIGGER);
    watch.wait_to_say("cannot save");
    std::fs::remove_file(&saved).unwrap();
    watch.step("sleep 300; call Malloc 0");
    expect_incident(&watch);
}

#[test]
fn a_server_that_drops_its_privileges_is_traced_and_lets_nobody_else_in() {
    if !is_permitted("setpriv --reuid 54301 true") {
        return;
    }
    let installed = open_to_all();
    let run = |verb: &[&str], group: &str| {
        let host =
            Host::new(Vendor::Hip, installed.path().join("gputrail")).without(&INJECTION_VARIABLES);
        let host = host.dormant().env("GPUTRAIL_GROUP", group).env("GPUTRAIL_AFTER", "0");
        let host = host.env("SIM_LIBRARY", installed.path().join("libgputrail_sim_rocprofiler.so"));
        host.enterable()
            .args(verb)
            .args(["--", "setpriv", "--reuid=54301"])
            .args([installed.path().join("script")])
    };
    let recorded = run(&["record", "-o", "trace"], &own_group()).run_alone("open; launch 3");
    crate::support::trace::Trace(recorded.directory.path().join("trace")).expect_launches(3);

    let group = own_group();
    let mut watch = run(&["watch", "-o", "saved", "--trigger", "api:*Malloc>0ns"], &group).start();
    watch.step("open");
    let rank = Address::all().unwrap().into_iter().find(|address| address.group == group).unwrap();
    for line in ["fired 1 forged".into(), format!("join {} {}", rank.watch, rank.name)] {
        let stranger = Connection::to(&Address::of_watch(&rank.watch)).unwrap();
        stranger.say(&line).unwrap();
        let ending = stranger.line(Duration::from_secs(60)).unwrap_err();
        assert_eq!(ending.kind(), std::io::ErrorKind::UnexpectedEof);
    }
    watch.step(TRIGGER);
    expect_incident(&watch);
    assert!(!watch.finish().stderr.contains("forged"));
}

#[test]
fn a_worker_that_is_killed_was_still_watched() {
    let run = watching(r#""$0"; true"#, &own_group()).run_alone("open; sleep 300; raise 15");
    assert!(
        run.stderr.contains("no incident") && !run.stderr.contains("no process"),
        "{}",
        run.stderr
    );
}

#[test]
fn watch_names_the_release_that_mends_cuptis_faults_once() {
    for (version, lines) in [(28, 1), (130_401, 0)] {
        let host = watching(r#"for rank in 1 2; do echo open | "$0"; done"#, &own_group());
        let host =
            host.env("SIM_LIBRARY", built("libgputrail_sim_cuda.so")).env("SIM_PREFIX", "cuda");
        let run = host.env("GPUTRAIL_SIM", format!("version={version}")).run_alone("");
        assert_eq!(
            run.stderr.matches("mended in CUDA 13.4 Update 1").count(),
            lines,
            "{}",
            run.stderr
        );
    }
}

#[test]
fn tracing_stops_at_the_sdks_budget_and_says_so_everywhere() {
    let group = own_group();
    // The default budget is 256 MiB, at 56 bytes for each id.
    let nearly_spent = format!("first-id={}", (256 << 20) / 56 - 100);
    // With no ROCTx library, a look-back too spends an id on each launch.
    let quirks = format!("{nearly_spent},no-roctx");
    let hosts = [looking_back(Vendor::Hip, "default"), Host::script(Vendor::Hip)];
    let [mut looking, mut recording] =
        hosts.map(|host| host.env("GPUTRAIL_SIM", &quirks).env("GPUTRAIL_GROUP", &group).start());
    for host in [&mut looking, &mut recording] {
        assert_ne!(host.step("open; launch 50; sleep 600")["enabled"], 0);
        host.step("launch 100");
        wait_until("the sdk is left alone", || host.step("")["enabled"] == 0);
        host.step("launch 1000");
    }
    for row in status(&group).as_array().unwrap() {
        assert!(
            row["state"] == "off" && row["reason"].as_str().unwrap().contains("256 MiB"),
            "{row}"
        );
    }
    let saved = snapshot(&looking, "saved");
    let recorded = recording.finish().said(&["tracing is off", "GPUTRAIL_SDK_MEMORY"]);
    for trace in [saved, recorded.trace()] {
        assert_eq!(trace.reported(["kernels", "lost"]), [150, 0]);
        assert!(trace.report()["warnings"][0].as_str().unwrap().contains("reached its budget"));
        trace.expect("select count(*) from slice where name = 'Tracing stopped'", "1");
    }
}
