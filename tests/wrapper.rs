//! `record` and `watch` are as if they were not there.

use crate::support::host::{Host, INJECTION_VARIABLES, Running, Vendor, compile};
use crate::support::oracles::is_permitted;
use crate::support::{Owned, built, incidents, open_to_all, succeed, wait_until};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

const VERBS: [&str; 2] = ["record", "watch"];

/// `before` is a program that goes on to run the rest.
fn wrapped(before: &[&str], verb: &str) -> Host {
    let host = Host::new(Vendor::Hip, "env").without(&INJECTION_VARIABLES).dormant();
    let mut host = host.args(before).args([built("gputrail")]).args([verb, "-o", "output", "--"]);
    host.command.process_group(0);
    host
}

fn kill(target: i32, signal: i32) {
    // SAFETY: the target is a process that this test has started, or its group.
    unsafe { libc::kill(target, signal) };
}

fn children_of(pid: i32) -> Vec<i32> {
    let list = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    list.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

fn is_stopped(pid: i32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ")
}

fn pid(running: &Running) -> i32 {
    running.child.0.id() as i32
}

#[test]
fn the_command_gets_each_signal_once_however_it_is_sent() {
    for verb in VERBS {
        let mut running = wrapped(&[], verb).args([compile("signals.c", &[])]).start();
        let wrapper = pid(&running);
        running.line();
        wait_until("the witness is there", || children_of(wrapper).len() == 2);
        // As a service manager signals a whole unit, though in the order that leaves no race.
        let one_by_one = [children_of(wrapper), vec![wrapper]].concat();
        let signals =
            [libc::SIGTERM, libc::SIGINT, libc::SIGWINCH, libc::SIGPIPE, libc::SIGRTMIN() + 3];
        for targets in [vec![wrapper], vec![-wrapper], one_by_one] {
            for signal in signals {
                for &target in &targets {
                    kill(target, signal);
                }
                assert_eq!(running.line(), signal.to_string());
                // Signals are passed on in order, so a second of the last would come before this one.
                kill(wrapper, libc::SIGRTMAX());
                assert_eq!(
                    running.line(),
                    libc::SIGRTMAX().to_string(),
                    "{verb}: {signal} to {targets:?}"
                );
            }
        }
        kill(wrapper, libc::SIGUSR2);
        let run = running.finish();
        assert!(run.status.success() && run.stdout == "end\n");
    }
}

#[test]
fn the_command_inherits_what_it_would_have() {
    let program = compile("signals.c", &[]);
    let without_input = ["sh", "-c", r#"exec "$@" <&-"#, "sh"];
    for before in
        [&["--ignore-signal=PIPE,CHLD,HUP", "--block-signal=TERM,USR1"][..], &[], &without_input]
    {
        let alone = Host::new(Vendor::Hip, "env").args(before);
        let all = [alone, wrapped(before, "record"), wrapped(before, "watch")];
        let [alone, recorded, watched] = all.map(|host| {
            let mut running = host.args([&program]).start();
            let line = running.line();
            kill(pid(&running), libc::SIGUSR2);
            assert!(running.finish().status.success());
            line.trim_start_matches(char::is_numeric).to_owned()
        });
        assert_eq!((&recorded, &watched), (&alone, &alone));
    }
}

#[test]
fn a_suspended_job_is_suspended_whole_and_a_stopped_command_alone() {
    let mut running = wrapped(&[], "watch").args([compile("script.c", &[])]).start();
    running.step("open");
    let wrapper = pid(&running);
    let command = children_of(wrapper)[0];
    kill(wrapper, libc::SIGTSTP);
    wait_until("both are suspended", || is_stopped(wrapper) && is_stopped(command));
    kill(wrapper, libc::SIGCONT);
    running.step("launch 1");
    kill(command, libc::SIGSTOP);
    wait_until("the command is stopped", || is_stopped(command));
    kill(command, libc::SIGCONT);
    assert!(running.finish().status.success());
}

#[test]
fn as_process_1_they_reap_orphans() {
    if !is_permitted("unshare -pf --mount-proc true") {
        return;
    }
    let count = "for i in $(seq 30); do (true &); done; until [ $(ls -d /proc/[0-9]* | wc -l) -lt 10 ]; do sleep 0.1; done";
    for verb in VERBS {
        let host = wrapped(&["unshare", "-pf", "--mount-proc", "--kill-child"], verb);
        assert!(host.args(["sh", "-c", count]).run_alone("").status.success());
    }
}

#[test]
fn record_ends_when_told_to_though_nobody_reads_its_pipe() {
    for is_told_early in [true, false] {
        let host = wrapped(&[], "record").args([compile("script.c", &[])]);
        succeed(Command::new("mkfifo").arg(host.directory.path().join("output")));
        let temporary = host.directory.path().to_owned();
        let mut running = host.env("TMPDIR", temporary).start();
        running.step("open; launch 3; sleep 1500");
        if !is_told_early {
            running.send("exit 0");
            wait_until("the command has ended", || children_of(pid(&running)).is_empty());
        }
        running.child.signal(libc::SIGTERM);
        let status = running.child.wait();
        assert_eq!(
            (status.signal(), status.code()),
            if is_told_early { (Some(libc::SIGTERM), None) } else { (None, Some(1)) }
        );
        let stderr = running.stderr();
        let kept = stderr.trim_end().rsplit_once("is left in ").unwrap().1;
        let part = std::fs::read_dir(kept).unwrap().next().unwrap().unwrap().path();
        assert_eq!(crate::support::trace::Trace(part).reported(["kernels"]), [3]);
    }
}

#[test]
fn record_that_was_told_to_end_still_feeds_a_pipe_that_is_read_slowly() {
    let host = wrapped(&[], "record").args([compile("script.c", &[])]);
    let pipe = host.directory.path().join("output");
    succeed(Command::new("mkfifo").arg(&pipe));
    let mut running = host.start();
    running.step("open; launch 100000; sync; sleep 1500");
    running.child.signal(libc::SIGTERM);
    let mut pipe = std::fs::File::open(pipe).unwrap();
    // These readings outlast the patience for a blocked pipe.
    for _ in 0..12 {
        pipe.read_exact(&mut [0; 32 << 10]).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    pipe.read_to_end(&mut Vec::new()).unwrap();
    running.child.wait();
    assert!(!running.stderr().contains("is blocked"), "{}", running.stderr());
}

#[test]
fn a_signal_that_says_the_command_is_ready_reaches_the_wrappers_parent() {
    let parent = ["sh", "-c", r#"trap 'echo ready; : >heard' USR1; "$@" & wait; wait $!"#, "sh"];
    let lives_on = "kill -USR1 $PPID; until [ -e heard ]; do sleep 0.05; done";
    for (verb, command) in
        [("record", lives_on), ("watch", lives_on), ("record", "kill -USR1 $PPID")]
    {
        let run = wrapped(&parent, verb).args(["sh", "-c", command]).run_alone("");
        assert!(run.status.success() && run.stdout == "ready\n", "{verb}: {}", run.status);
    }
}

#[test]
fn a_full_stderr_costs_no_incident_and_holds_nothing_up() {
    let (_unread, mut full) = std::io::pipe().unwrap();
    // SAFETY: the descriptor is open.
    let capacity = unsafe { libc::fcntl(full.as_raw_fd(), libc::F_GETPIPE_SZ) };
    full.write_all(&vec![b'x'; capacity as usize]).unwrap();
    let host = wrapped(&[], "watch").env("GPUTRAIL_TRIGGER", "api:*Malloc>0ns");
    let mut host = host
        .env("GPUTRAIL_AFTER", "0")
        .env("GPUTRAIL_COOLDOWN", "0")
        .args([compile("script.c", &[])]);
    let mut watch = Owned(
        host.command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(full).spawn().unwrap(),
    );
    let mut input = watch.0.stdin.take().unwrap();
    for count in 1..=2 {
        input.write_all(b"open\nsleep 300\ncall Malloc 0\n").unwrap();
        wait_until("it is saved", || {
            incidents::files(&host.directory.path().join("output")).len() == count
        });
    }
    drop(input);
    assert!(watch.wait().success());
}

#[test]
fn a_limit_on_threads_costs_no_incident() {
    if !is_permitted("setpriv --reuid=54304 true") {
        return;
    }
    let installed = open_to_all();
    let file = |name: &str| installed.path().join(name);
    let host =
        Host::new(Vendor::Hip, "setpriv").without(&INJECTION_VARIABLES).dormant().enterable();
    let host =
        host.args(["--reuid=54304", "--regid=54304", "--clear-groups"]).args([file("gputrail")]);
    let host = host
        .args(["watch", "-o", "output", "--after=0", "--trigger=api:*Malloc>0ns"])
        .args([file("script")]);
    let mut running = host.env("SIM_LIBRARY", file("libgputrail_sim_rocprofiler.so")).start();
    running.step("open; launch 3");
    for process in [children_of(pid(&running)), vec![pid(&running)]].concat() {
        let mut limit = Command::new("setpriv");
        limit.args(["--reuid=54304", "--regid=54304", "--clear-groups", "prlimit", "--nproc=1"]);
        succeed(limit.arg(format!("--pid={process}")));
    }
    running.step("call Malloc 0");
    let output = running.directory.path().join("output");
    wait_until("it is saved", || !incidents::files(&output).is_empty());
    let run = running.finish();
    assert!(run.status.success() && !run.stderr.contains("lacks"), "{}", run.stderr);
    assert_eq!(incidents::files(&output)[0].reported(["kernels"]), [3]);
}
