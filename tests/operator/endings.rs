//! Jobs that end badly: killed in a hang, killed just after a trigger, or left by a rank that dies.

use super::{journal, metrics_address, watched_server};
use crate::recorder::{own_group, status};
use crate::support::host::{Finished, Host, INJECTION_VARIABLES, Running, Vendor, compile};
use crate::support::trace::Trace;
use crate::support::{built, gputrail, http, incidents, succeed, wait_until};
use gputrail_model::time::SECOND;
use gputrail_model::units::time;
use serde_json::Value;
use std::time::Duration;

/// The simulated server under a watch, until its ranks are killed.
struct Job {
    watch: Running,
    group: String,
}

impl Job {
    fn start(options: &[&str], vendor: &str, mishap: &str) -> Self {
        let group = own_group();
        let host = watched_server(options, &format!("--vendor={vendor} --seconds=100 {mishap}"));
        let watch = host.env("GPUTRAIL_GROUP", &group).env("INJECTION_VERBOSE", "1").start();
        Self { watch, group }
    }

    fn journal(&self) -> Vec<Value> {
        journal(self.watch.directory.path())
    }

    fn snapshot(&self) -> Trace {
        let path = self.watch.directory.path().join("now.pftrace");
        succeed(gputrail().args(["snapshot", "-o"]).arg(&path).env("GPUTRAIL_GROUP", &self.group));
        Trace(path)
    }

    fn kill(self) -> Finished {
        for row in status(&self.group).as_array().unwrap() {
            // SAFETY: the call takes plain numbers, and the process is a rank of this job.
            unsafe { libc::kill(row["pid"].as_i64().unwrap() as i32, libc::SIGKILL) };
        }
        self.watch.finish()
    }
}

fn ongoing(stalls: &[Value]) -> Vec<&Value> {
    stalls.iter().filter(|stall| stall["ended"] == false).collect()
}

#[test]
fn a_hang_that_ends_in_a_kill_is_counted_for_as_long_as_it_lasted() {
    for vendor in ["cuda", "hip"] {
        let options = ["--metrics=0", "--trigger=hang>1s", "--after=0"];
        let job = Job::start(&options, vendor, "--hang=1:500ms");
        let address = metrics_address(&job.watch);
        let metric = |name: &str| http::sum(&http::get(&address, "/metrics").unwrap(), name);
        let has_grown = |hang: &&Value| hang["duration_ns"].as_u64() > Some(4 * SECOND);
        wait_until("the hang has grown", || ongoing(&job.journal()).iter().any(has_grown));
        assert!(metric(r#"gputrail_stall_seconds_total{rank="1""#) > 4.0);
        assert_eq!(metric(r#"gputrail_stalled{rank="1""#), 1.0);
        assert!(metric(r#"gputrail_gpu_busy_ratio{rank="1""#) > 0.6, "{vendor}");
        assert!(metric(r#"gputrail_collective_seconds_total{rank="0""#) > 3.0, "{vendor}");
        let drawn = &job.snapshot().report()["stalls"][0];
        assert!(drawn["rank"] == 1 && has_grown(&drawn), "{vendor}: {drawn}");

        let stalls = journal(job.kill().directory.path());
        let [hang] = ongoing(&stalls)[..] else { panic!("not one hang: {stalls:?}") };
        let length = time(hang["duration_ns"].as_u64().unwrap());
        let sentence = hang["sentence"].as_str().unwrap();
        assert!(sentence.starts_with(&format!("Rank 1 stalled for {length} on the GPU")), "{hang}");
    }
}

#[test]
fn a_job_that_is_killed_just_after_a_trigger_shows_that_stall_and_no_other() {
    for vendor in ["cuda", "hip"] {
        for (trigger, mishap, hangs) in [
            ("step", "--stall=1:1s:1s:host", &[][..]),
            ("hang>1s", "--hang=1:1s", &[(1, "gpu")]),
            ("hang>1s", "--stall=1:1s:90s:host", &[(1, "host")]),
        ] {
            let job = Job::start(&["--trigger", trigger, "--after=60s"], vendor, mishap);
            wait_until("both ranks have given their early windows", || {
                job.watch.stderr().matches("a client has had the window").count() == 2
            });
            // The file lacks this time, and a hang grows in it.
            std::thread::sleep(Duration::from_secs(3));
            let run = job.kill();
            let stalls = journal(run.directory.path());
            let has_grown = |hang: &&Value| hang["duration_ns"].as_u64() > Some(2 * SECOND);
            assert_eq!(ongoing(&stalls).into_iter().filter(has_grown).count(), hangs.len());

            let saved = &incidents::files(&run.directory.path().join("saved"))[0];
            saved.expect("select count(*) from slice where name = 'Not recorded'", "2");
            let report = saved.report();
            let found = ongoing(report["stalls"].as_array().unwrap());
            let found =
                found.iter().map(|it| (it["rank"].as_u64().unwrap(), it["side"].as_str().unwrap()));
            assert_eq!(found.collect::<Vec<_>>(), hangs, "{vendor} {mishap}: {}", report["stalls"]);
        }
    }
}

#[test]
fn a_rank_that_dies_is_blamed_without_waiting_for_the_limit_on_a_hang() {
    for vendor in ["cuda", "hip"] {
        let job = Job::start(&["--trigger=hang>1h", "--after=0"], vendor, "--kill=1:1s");
        let has_ended = |stall: &Value| stall["rank"] == 1 && stall["reason"] == "ended";
        wait_until("the rank is blamed", || job.journal().iter().any(has_ended));
        assert_eq!(incidents::files(&job.kill().directory.path().join("saved")).len(), 1);
    }
}

#[test]
fn a_rank_that_ends_costs_one_that_it_never_met_no_records() {
    let ranks = r#"{ printf 'open\nlaunch 3\nsync\n'; until [ -e end ]; do sleep 0.05; done; } |
        RANK=1 "$0" >/dev/null & RANK=0 "$0""#;
    let group = own_group();
    let host = Host::new(Vendor::Cuda, built("gputrail")).without(&INJECTION_VARIABLES).dormant();
    let host = host.env("GPUTRAIL_GROUP", &group).args(["watch", "-o", "saved", "sh", "-c", ranks]);
    let mut watch = host.args([compile("script.c", &[])]).start();
    watch.step("open; launch 3; sync");
    let watched = || {
        let has_worked = |row: &&Value| row["gpus"].as_array().is_some_and(|gpus| !gpus.is_empty());
        status(&group).as_array().unwrap().iter().filter(has_worked).count()
    };
    wait_until("both ranks have worked", || watched() == 2);
    watch.step("duration 1000000000; launch 3");
    std::fs::write(watch.directory.path().join("end"), "").unwrap();
    wait_until("the other rank has ended", || watched() == 1);
    watch.step("sync");
    let job = Job { watch, group };
    assert_eq!(job.snapshot().reported(["kernels", "lost"]), [6, 0]);
}
