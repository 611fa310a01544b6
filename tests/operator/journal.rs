//! The journal, the metrics, `status` and the digest all tell of the same stalls.

use super::{journal, metrics_address, watched_server};
use crate::recorder::status;
use crate::support::host::{Host, Vendor};
use crate::support::{built, gputrail, http, isolated, last_json_line, succeed, text, wait_until};
use serde_json::Value;

/// A busy machine adds stalls of its own, but none this long.
const PLANNED_NS: u64 = 900_000_000;

fn is_planned(stall: &&Value) -> bool {
    stall["duration_ns"].as_u64().unwrap() > PLANNED_NS
}

#[test]
fn stalls_in_a_cool_down_are_told_once_each_and_a_later_watch_adds_to_them() {
    let stalls = "--seconds=6 --stall=1:1s:1s:host --stall=1:2.5s:1s:host --stall=1:4s:1s:host";
    let first = watched_server(&["--cooldown=1h"], stalls).start().finish();
    let directory = first.directory.path();
    let mut second = gputrail();
    second.args(["watch", "-o", "saved", "--"]).arg(built("gputrail-sim")).current_dir(directory);
    let second =
        succeed(second.args(["serve", "--ranks=2", "--seconds=2.5", "--stall=0:1s:1s:gpu"]));

    let made =
        [&first.stdout, &text(&second.stdout)].map(|out| last_json_line(out)["stalls"].take());
    let made: Vec<&Value> = made.iter().flat_map(|stalls| stalls.as_array().unwrap()).collect();
    let lines = journal(directory);
    let told: Vec<&Value> = lines.iter().filter(is_planned).collect();
    assert_eq!(told.len(), made.len(), "{lines:#?}");
    for (told, made) in told.iter().zip(made) {
        let [found, start] = [*told, made].map(|stall| stall["start_ns"].as_u64().unwrap());
        assert!(
            found.abs_diff(start) < PLANNED_NS / 2 && told["time"].as_str().unwrap().ends_with('Z')
        );
        assert_eq!([&told["rank"], &told["side"]], [&made["rank"], &made["side"]]);
    }
    assert!(told[2]["file"].is_null(), "{told:#?}");

    let digest = succeed(gputrail().args(["report", "saved", "--json"]).current_dir(directory));
    let digest: Value = serde_json::from_slice(&digest.stdout).unwrap();
    assert_eq!(digest["stalls"].as_array().unwrap().iter().filter(is_planned).count(), told.len());
    assert_eq!(digest["simulated"], true);
}

#[test]
fn status_and_the_metrics_have_each_ranks_steps_and_stalls_even_while_it_is_stopped() {
    let group = format!("test-{:x}", gputrail_protocol::host::identity::random());
    let server = watched_server(&["--metrics=0"], "--seconds=600 --stall=1:1s:1s:host");
    let mut watch = server.env("GPUTRAIL_GROUP", &group).start();
    let address = metrics_address(&watch);
    wait_until("the stall is in the journal", || {
        journal(watch.directory.path()).iter().any(|line| is_planned(&line))
    });
    let metrics = http::get(&address, "/metrics").unwrap();
    let stalled = http::sum(&metrics, r#"gputrail_stall_seconds_total{rank="1",side="host""#);
    let late = http::sum(&metrics, r#"gputrail_collective_lateness_ratio{rank="1"}"#);
    assert!(stalled > 0.9 && late > 0.0, "{metrics}");
    assert_eq!(http::sum(&metrics, "gputrail_processes"), 2.0);

    let pid = status(&group)[1]["pid"].as_i64().unwrap() as i32;
    // SAFETY: the pid is that of a rank of our own server, which runs until it is told to end.
    let signal = |signal| unsafe { libc::kill(pid, signal) };
    signal(libc::SIGSTOP);
    let rows = status(&group);
    signal(libc::SIGCONT);
    assert_eq!((&rows[1]["rank"], &rows[1]["state"]), (&1.into(), &"unresponsive".into()));
    assert!(rows[1]["stall_ns"].as_u64() > Some(PLANNED_NS), "{rows}");
    for row in rows.as_array().unwrap() {
        // No step can be shorter than its kernels, which take 9 ms.
        assert!((8_000_000..PLANNED_NS).contains(&row["step_ns"].as_u64().unwrap()), "{row}");
    }
    watch.child.signal(libc::SIGTERM);
    watch.child.wait();
}

#[test]
fn status_has_the_steps_and_stalls_of_a_process_with_no_watch() {
    let group = format!("test-{:x}", gputrail_protocol::host::identity::random());
    let server = Host::new(Vendor::Hip, built("gputrail-sim")).dormant();
    let server = server.args(["serve", "--vendor=hip", "--seconds=600", "--stall=0:1s:1s:gpu"]);
    let _server = server.env("GPUTRAIL_LOOKBACK", "5s").env("GPUTRAIL_GROUP", &group).start();
    wait_until("status has both", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        let row = &status(&group)[0];
        row["stall_ns"].as_u64() > Some(PLANNED_NS) && row["step_ns"].as_u64() > Some(8_000_000)
    });
}

#[test]
fn a_port_that_is_taken_is_an_error_before_the_command_runs() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let run = watched_server(&["--metrics", &port], "--seconds=1").start().finish();
    assert!(!run.status.success() && run.stdout.is_empty());
    assert!(
        run.stderr.contains(&format!("cannot serve metrics at 127.0.0.1:{port}")),
        "{}",
        run.stderr
    );
}

#[test]
fn a_journal_among_incident_files_is_not_taken_for_a_trace() {
    let run = watched_server(&[], "--seconds=2.5 --stall=1:1s:1s:host").start().finish();
    let script = r#"set -e; "$0" merge -o all.tar saved/*; tar cf saved.tar saved
        "$0" diff all.tar saved.tar; ! "$0" merge saved/stalls.jsonl"#;
    let mut shell = isolated("sh");
    shell.args(["-c", script]).arg(built("gputrail")).current_dir(&run.directory);
    let said = text(&succeed(&mut shell).stderr);
    assert!(said.contains("wrote all.tar") && said.contains("a journal holds no trace"), "{said}");
}
