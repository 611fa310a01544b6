//! Several ranks under `gputrail watch`.

use super::{first_incident, own_group, status};
use crate::support::host::{Host, INJECTION_VARIABLES, Running, Vendor, compile};
use crate::support::incidents::{self, Run};
use crate::support::trace::Trace;
use crate::support::{built, gputrail, succeed, text, wait_until};

/// A busy machine adds real stalls, and a cool-down after one would hide the planned one.
const NO_COOLDOWN: [&str; 2] = ["--cooldown", "0"];

#[test]
fn the_default_trigger_saves_a_stall_and_the_report_names_its_rank() {
    for (vendor, more) in [
        ("cuda", "--stall=5:2s:2s:host --seed=2 --no-ranges"),
        ("cuda", "--stall=0:2s:2s:gpu"),
        ("hip", "--stall=7:2s:2s:host"),
        ("hip", "--stall=2:2s:2s:gpu --no-ranges"),
    ] {
        let run = Run::with(format!("--vendor={vendor} --seconds=4 {more}"), &NO_COOLDOWN);
        assert!(run.is_explained(), "{}: {:?} {:?}", run.options, run.journal, run.reports);
    }
}

#[test]
fn with_whole_graphs_a_stall_is_put_down_to_its_rank_and_to_no_kernel() {
    for stall in ["5:2s:2s:host", "3:2s:2s:gpu"] {
        // A prefill is no graph, and a stall in one would be put down to its kernel.
        let options = format!("--vendor=cuda --seconds=4 --no-prefills --stall={stall}");
        let run = Run::with(options, &["--cooldown=0", "--graphs=whole"]);
        let is_on_gpu = stall.ends_with("gpu");
        let tells = |report: &serde_json::Value| {
            let sentence = report["stalls"][0]["sentence"].as_str().unwrap_or_default();
            report["graphs"] != 0 && sentence.contains("--graphs nodes") == is_on_gpu
        };
        assert!(run.reports.iter().any(tells), "{stall}: {:?}", run.reports);
        assert!(is_on_gpu || run.is_explained(), "{stall}: {:?}", run.reports);
    }
}

#[test]
fn a_hang_is_put_down_to_the_rank_that_is_not_waiting() {
    for vendor in ["cuda", "hip"] {
        let options = format!("--vendor={vendor} --seconds=5 --hang=6:500ms");
        let run = Run::with(options, &["--trigger=hang>1s", "--after=0"]);
        let (report, stall) = (&run.reports[0], &run.reports[0]["stalls"][0]);
        assert_eq!(
            (&stall["rank"], &stall["ended"], &report["unfinished"]),
            (&6.into(), &false.into(), &8.into()),
            "{stall}"
        );
    }
}

/// The shell command, in which `$0` is the script program.
pub fn watching(command: &str, group: &str) -> Host {
    let host = Host::new(Vendor::Hip, built("gputrail")).without(&INJECTION_VARIABLES).dormant();
    let options = ["watch", "-o", "saved", "--trigger", "api:*Malloc>0ns", "sh", "-c", command];
    host.env("GPUTRAIL_AFTER", "0")
        .env("GPUTRAIL_GROUP", group)
        .args(options)
        .args([compile("script.c", &[])])
}

#[test]
fn a_stopped_rank_holds_up_no_other() {
    let group = own_group();
    let others = r#"printf 'open\nlaunch 100\nraise 19\n' | RANK=1 "$0" >/dev/null & stopped=$!
        printf 'open\nlaunch 20\nsleep 600000\n' | RANK=2 "$0" >/dev/null & idle=$!
        RANK=0 "$0"; kill -9 $stopped $idle; exit 7"#;
    let mut watch = watching(others, &group).start();
    watch.step("open; launch 3");
    wait_until("the ranks are as planned", || {
        let rows = status(&group);
        rows[1]["state"] == "unresponsive" && rows[1]["rank"] == 1 && rows[2]["work"] == 20
    });
    watch.step("call Malloc 0");
    let saved = first_incident(&watch.directory.path().join("saved"));
    assert_eq!(saved.reported(["kernels", "lost"]), [23, 0]);
    saved.counts();
    let run = watch.finish();
    assert!(run.status.code() == Some(7) && run.stderr.contains("lacks process"), "{}", run.stderr);
    let left = run.directory.path().join("saved").read_dir().unwrap().flatten();
    assert_eq!(left.filter(|entry| entry.file_name() != "stalls.jsonl").count(), 1);
}

/// Serves with two ranks until rank 1 has made steps, and gives that rank's pid.
fn serving(group: &str) -> (Running, i32) {
    let host = Host::new(Vendor::Hip, built("gputrail")).without(&INJECTION_VARIABLES).dormant();
    let options = ["watch", "-o", "saved", "--trigger=hang>1s", "--after=0", "--"];
    let watch = host
        .env("GPUTRAIL_GROUP", group)
        .args(options)
        .args([built("gputrail-sim")])
        .args(["serve", "--vendor=hip", "--ranks=2", "--seconds=60"])
        .start();
    wait_until("rank 1 has steps", || status(group)[1]["step_ns"].is_u64());
    let rows = status(group);
    let row = rows.as_array().unwrap().iter().find(|row| row["rank"] == 1).unwrap();
    (watch, row["pid"].as_i64().unwrap() as i32)
}

#[test]
fn a_rank_that_is_stopped_or_killed_is_blamed_and_recorded_without_its_window() {
    for (signal, event, words) in [
        (libc::SIGSTOP, "Process stopped", "its process was stopped"),
        (libc::SIGKILL, "Process ended", "its process ended"),
    ] {
        let group = own_group();
        let (watch, pid) = serving(&group);
        // SAFETY: the call takes plain numbers, and the process is a rank of this test's server.
        let send = |signal| unsafe { libc::kill(pid, signal) };
        send(signal);
        watch.wait_to_say(words);
        let mut traces = vec![first_incident(&watch.directory.path().join("saved"))];
        if signal == libc::SIGSTOP {
            let mut snapshot = gputrail();
            succeed(
                snapshot
                    .arg("snapshot")
                    .env("GPUTRAIL_GROUP", &group)
                    .current_dir(&watch.directory),
            );
            traces.push(Trace(watch.directory.path().join("gputrail.pftrace")));
            send(libc::SIGCONT);
            watch.wait_to_say("rank 1 ended after");
        }
        for trace in traces {
            trace.counts();
            trace.expect(
                "select slice.name, pid, dur >= 2e8 from slice join process_track on track_id = process_track.id
                    join process using (upid) where slice.name glob 'Process *'",
                &format!("{event}|{pid}|1"),
            );
            let report = trace.report();
            let (fired, stall) = (&report["triggers"][0], &report["stalls"][0]);
            assert!(
                stall["rank"] == 1 && stall["sentence"].as_str().unwrap().contains(words),
                "{stall}"
            );
            assert_eq!((&fired["trigger"], &fired["rank"]), (&"hang".into(), &1.into()));
        }
        assert_eq!(watch.stderr().matches(words).count(), 1);
        for row in status(&group).as_array().unwrap() {
            // SAFETY: as above.
            unsafe { libc::kill(row["pid"].as_i64().unwrap() as i32, libc::SIGKILL) };
        }
    }
}

#[test]
fn a_rank_that_is_killed_after_the_trigger_is_still_in_the_file() {
    let host = watching(r#"exec "$0""#, &own_group()).env("INJECTION_VERBOSE", "1");
    let mut watch = host.env("GPUTRAIL_AFTER", "1m").start();
    watch.step("open; launch 3; call Malloc 0");
    let saved = watch.directory.path().join("saved");
    watch.wait_to_say("a client has had the window");
    watch.send("raise 9");
    let run = watch.finish();
    assert!(run.stderr.contains("ended or stopped after the trigger"), "{}", run.stderr);
    assert_eq!(first_incident(&saved).reported(["kernels"]), [3]);
}

#[test]
fn a_limit_that_names_the_slow_call_gets_one_line() {
    let run = watching(r#"exec "$0""#, &own_group()).run_alone("open; launch 3; call Malloc 0");
    run.said(&["saved", "Malloc took"]);
}

#[test]
fn ranks_save_by_themselves_once_the_watch_is_killed() {
    let mut watch = watching(r#"exec "$0""#, &own_group()).start();
    watch.step("open; launch 3");
    watch.child.signal(libc::SIGKILL);
    wait_until("the watch is gone", || {
        std::fs::read_to_string(format!("/proc/{}/stat", watch.child.0.id()))
            .is_ok_and(|stat| stat.contains(") Z "))
    });
    watch.step("call Malloc 0");
    assert_eq!(first_incident(&watch.directory.path().join("saved")).reported(["kernels"]), [3]);
}

#[test]
fn a_calm_run_leaves_nothing_and_wrong_options_are_refused() {
    let run =
        watching(r#"exec "$0""#, &own_group()).run_alone("open; launch 3").said(&["no incident"]);
    assert!(incidents::files(&run.directory.path().join("saved")).is_empty());
    let watch = |options: &[&str]| {
        let mut command = gputrail();
        command.arg("watch").args(options).args(["--", "true"]).current_dir(&run.directory);
        command
    };
    assert!(text(&succeed(&mut watch(&[])).stderr).contains("no process loaded the library"));
    for (options, reason) in [
        (["--trigger", "range:step"], "range:GLOB>50ms"),
        (["--lookback", "soon"], "such as 30s"),
        (["-o", "stderr"], "it is a file"),
    ] {
        let output = watch(&options).output().unwrap();
        assert!(!output.status.success() && text(&output.stderr).contains(reason), "{options:?}");
    }
}
