//! Why a host stalled, on real Python programs: the stack, the collector, the GIL and the scheduler.

use crate::support::engine::{Engine, Run, STALLS, fault, has_reason, matching, source};
use crate::support::host::Vendor;
use crate::support::trace::Trace;
use crate::support::{Owned, built, gputrail, oracles, succeed, text, wait_until};
use serde_json::Value;
use std::path::Path;
use std::process::Stdio;

on_both_vendors!(
    each_reason_is_told_live_and_from_the_file_alone,
    an_ordinary_user_gets_each_reason_too,
    a_rank_that_is_killed_has_ended,
    servers_that_only_idle_save_nothing,
    a_gpus_health_is_in_the_file_and_in_the_sentence,
);

/// One file then holds the whole run.
const WATCH_ALL: &str = "watch --after 60s";
const SYSTEM_PYTHON: &str = "/usr/bin/python3";
const SAMPLES: &str = "from slice s join thread_track t on t.id = s.track_id join thread using (utid) \
    where t.name = 'Samples'";

fn engine(vendor: Vendor) -> Option<Engine> {
    Some(Engine::new(vendor, &oracles::python()?))
}

fn engine_of_nobody(vendor: Vendor) -> Option<Engine> {
    let try_it = format!("setpriv --reuid 65534 {SYSTEM_PYTHON} -c pass");
    oracles::is_permitted(&try_it).then(|| Engine::of_nobody(vendor, Path::new(SYSTEM_PYTHON)))
}

fn stalls_in(trace: &Trace) -> Vec<Value> {
    trace.report()["stalls"].as_array().unwrap().clone()
}

#[track_caller]
fn expect_explained(run: &Run, found: &[Value]) {
    let faults: Vec<_> = run.made().iter().filter_map(|made| fault(made, found)).collect();
    assert!(faults.is_empty() && !run.made().is_empty(), "{faults:#?}\n{}", run.said);
}

fn expect_each_reason(engine: Engine) {
    let options = STALLS.map(|(kind, ..)| format!("--stall {kind}:300")).join(" ");
    let run = engine.run(WATCH_ALL, &options);
    let in_file = stalls_in(&run.incidents()[0]);
    for found in [&run.journal(), &in_file] {
        expect_explained(&run, found);
        let of_kind =
            |kind| matching(run.made().iter().find(|it| it["kind"] == kind).unwrap(), found);
        assert_eq!(of_kind("gil").unwrap()["thread"], "detokenizer");
        // A lone rank with no ranges might be waiting for requests in a place that is new.
        let certain = ["gc", "sleep"].map(|kind| of_kind(kind).unwrap()["certain"] == true);
        assert_eq!(certain, [true, false]);
    }
}

fn each_reason_is_told_live_and_from_the_file_alone(vendor: Vendor) {
    if let Some(engine) = engine(vendor) {
        expect_each_reason(engine);
    }
}

fn an_ordinary_user_gets_each_reason_too(vendor: Vendor) {
    if let Some(engine) = engine_of_nobody(vendor) {
        expect_each_reason(engine);
    }
}

fn a_rank_that_is_killed_has_ended(vendor: Vendor) {
    for death in ["ended", "ended_slowly", "ended_stopped"] {
        let Some(engine) = engine(vendor) else { return };
        let options = format!("--ranks 2 --stalled-rank 1 --stall {death}:4000 --steps 200");
        let run = engine.run("watch --trigger hang>1h", &options);
        let is_it = |stall: &Value| stall["rank"] == 1 && stall["reason"] == "ended";
        assert!(run.journal().iter().any(is_it), "{death}: {}", run.said);
        let report = run.incidents().last().unwrap().report();
        assert!(report["stalls"].as_array().unwrap().iter().any(is_it), "{death}: {report:#}");
    }
}

fn servers_that_only_idle_save_nothing(vendor: Vendor) {
    // Its own way of waiting is learnt before the first request, or else named.
    for (idle, first_pause, watch) in [
        ("blocking", 0, "watch"),
        ("polling", 0, "watch"),
        ("queue", 0, "watch"),
        ("own", 1500, "watch"),
        ("own", 0, "watch --idle-in TAK?"),
    ] {
        let Some(engine) = engine(vendor) else { return };
        let run = engine.run(watch, &format!("--idle {idle} --pauses [{first_pause},300,300]"));
        // A busy machine stalls it now and then.
        let mut journal = run.journal();
        let had_stalls =
            journal.iter().any(|stall| stall["duration_ns"].as_u64() < Some(250_000_000));
        journal.retain(|stall| stall["duration_ns"].as_u64() >= Some(250_000_000));
        assert!(
            journal.is_empty() && (had_stalls || run.incidents().is_empty()),
            "{idle}: {}",
            run.said
        );
    }
}

#[test]
fn a_wait_in_a_place_not_seen_before_is_saved_and_uncertain() {
    let Some(engine) = engine(Vendor::Cuda) else { return };
    let run = engine.run(WATCH_ALL, "--idle own --pauses [0,400]");
    let stall = &stalls_in(&run.incidents()[0])[0];
    assert_eq!((&stall["reason"], &stall["certain"]), (&"io".into(), &false.into()), "{stall}");
    assert!(
        run.said.contains("take (engine.py:") && run.said.contains("--idle-in"),
        "{}",
        run.said
    );
}

#[test]
fn every_release_of_python_gives_its_collector_its_gil_and_its_lines() {
    let lines = std::fs::read_to_string(source()).unwrap();
    let lines: Vec<_> = lines.lines().map(str::trim).collect();
    for minor in 10..=15 {
        let Some(python) = oracles::python_release(minor) else { continue };
        let options =
            "--stall collect:250 --stall gil:250 --stall lock:250 --stall sleep:250 --depth 60";
        let run = Engine::new(Vendor::Cuda, &python).run("record --stacks", options);
        let found = stalls_in(&run.recording());
        expect_explained(&run, &found);
        let stack = matching(&run.made()[2], &found).unwrap()["stack"].as_array().unwrap();
        let own = stack.iter().filter(|frame| frame["file"] == source().to_str().unwrap());
        let own: Vec<_> =
            own.map(|frame| lines[frame["line"].as_u64().unwrap() as usize - 1]).collect();
        assert_eq!(own[..2], ["lock.acquire()", "STALLS[kind](milliseconds / 1000)"], "3.{minor}");
        assert_eq!(own.iter().filter(|line| line.starts_with("return descend(")).count(), 61);
        assert_eq!(own.last(), Some(&"run_rank(options, 0)"));
        assert!(stack[0]["file"].as_str().unwrap().ends_with("/threading.py"), "3.{minor}");
    }
}

#[test]
fn the_rank_that_others_wait_for_has_its_stack_in_the_sentence_the_trace_and_the_page() {
    let Some(engine) = engine(Vendor::Hip) else { return };
    let run = engine.run(WATCH_ALL, "--ranks 3 --stalled-rank 1 --stall collect:500 --steps 100");
    let line = run.said.lines().find(|line| line.contains("free_blocks")).unwrap_or(&run.said);
    let wanted = r"^gputrail: Rank 1 stalled for \d+ ms on the host side: Python's garbage collector ran, from free_blocks \(engine.py:\d+\), while 2 other ranks waited in ncclDevKernel_AllReduce";
    assert!(regex::Regex::new(wanted).unwrap().is_match(line), "{line}");

    let trace = &run.incidents()[0];
    // The samples are on the very thread that made the calls, and on the trace's clock.
    let made = &run.made()[0];
    trace.expect(
        &format!(
            "select distinct thread.name, extract_arg(s.arg_set_id, 'debug.state'), s.ts >= {} {SAMPLES} \
             and s.name = 'free_blocks (gc)' and utid in (select utid from slice join thread_track t \
             on t.id = track_id where slice.name = 'hipLaunchKernel')",
            made["start_ns"].as_u64().unwrap() - 5_000_000
        ),
        "MainThread|gc|1",
    );
    trace.expect("select count(*) = count(distinct pid) from process", "1");
    trace.expect(
        "select distinct source_file like '%/engine.py', line_number > 0 from stack_profile_symbol \
         where name = 'free_blocks'",
        "1|1",
    );
    assert!(trace.counts().is_none_or(|counts| counts.kernels > 0));
    let page = run.directory.path().join("page.html");
    succeed(gputrail().arg("report").arg(&trace.0).arg("--html").arg(&page));
    assert!(std::fs::read_to_string(page).unwrap().contains("<li class=\"own\">free_blocks "));
}

#[test]
fn a_scheduler_with_no_gpu_that_idles_its_worker_is_found() {
    let Some(engine) = engine(Vendor::Cuda) else { return };
    let run =
        engine.run(WATCH_ALL, "--scheduler --stall collect:400 --stall sleep:400 --steps 200");
    expect_explained(&run, &run.journal());
    expect_explained(&run, &stalls_in(&run.incidents()[0]));
    assert!(run.said.contains("it waited for process "), "{}", run.said);
}

#[test]
fn a_cgroups_limit_is_named() {
    let name = format!("gputrail-test-{}", std::process::id());
    let is_first_version = Path::new("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists();
    let (parent, limit) = match is_first_version {
        true => ("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us"),
        false => ("/sys/fs/cgroup", "cpu.max"),
    };
    let cgroup = Path::new(parent).join(name);
    let make =
        format!("mkdir {0} && {{ echo 10000 >{0}/{limit} || ! rmdir {0}; }}", cgroup.display());
    let Some(mut engine) = engine(Vendor::Cuda).filter(|_| oracles::is_permitted(&make)) else {
        return;
    };
    engine.command.env("CGROUP", &cgroup);
    let run = engine.run("watch", "--stall throttled:600");
    wait_until("the cgroup is empty", || std::fs::remove_dir(&cgroup).is_ok());
    let journal = run.journal();
    let stall = matching(&run.made()[0], &journal).unwrap();
    assert_eq!(stall["reason"], "cpu_starved");
    assert!(
        stall["sentence"].as_str().unwrap().contains("its cgroup's CPU limit, in build_grammar")
    );
}

#[test]
fn a_snapshot_has_the_stack_of_a_call_that_has_not_returned() {
    let Some(mut engine) = engine(Vendor::Cuda) else { return };
    let group = format!("stacks{}", std::process::id());
    let watch = engine.prepare("watch --trigger none", "--stall api_call:100000");
    let mut watch =
        Owned(watch.env("GPUTRAIL_GROUP", &group).stderr(Stdio::null()).spawn().unwrap());
    let trace = Trace(engine.directory.path().join("now.pftrace"));
    wait_until("a snapshot shows the call", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        let _ = std::fs::remove_file(&trace.0);
        let mut snapshot = gputrail();
        snapshot.env("GPUTRAIL_GROUP", &group).args(["snapshot", "-o"]).arg(&trace.0);
        let hung = format!("select count(*) {SAMPLES} and s.name = 'grow_pool (sleep)'");
        snapshot.output().unwrap().status.success()
            && trace.table(&hung).is_none_or(|count| count == "1")
    });
    watch.signal(libc::SIGTERM);
    watch.wait();
}

#[test]
fn with_no_stacks_the_schedulers_reasons_are_left() {
    let Some(engine) = engine(Vendor::Cuda) else { return };
    let run = engine.run("watch --no-stacks --after 60s", "--stall page_faults:400");
    let trace = &run.incidents()[0];
    let found = stalls_in(trace);
    let stall = matching(&run.made()[0], &found).unwrap();
    assert!(
        has_reason(&run.made()[0], stall, "page_faults") && stall["stack"].is_null(),
        "{stall}"
    );
    trace.expect("select count(*) from stack_profile_frame", "0");
}

#[test]
fn a_process_that_may_not_be_read_costs_one_line_and_its_stack() {
    let Some(engine) = engine_of_nobody(Vendor::Cuda) else { return };
    let run = engine.run("watch", "--undumpable --ranks 2 --stall running:400 --steps 200");
    let complaints: Vec<_> =
        run.said.lines().filter(|line| line.contains("no Python stack")).collect();
    assert!(matches!(complaints[..], [line] if line.contains("CAP_SYS_PTRACE")), "{}", run.said);
    let journal = run.journal();
    let stall = matching(&run.made()[0], &journal).unwrap();
    assert!(has_reason(&run.made()[0], stall, "running") && stall["stack"].is_null(), "{stall}");
}

fn a_gpus_health_is_in_the_file_and_in_the_sentence(vendor: Vendor) {
    let directory = tempfile::tempdir().unwrap();
    let (simulator, soname) =
        vendor.pick(("nvml", "libnvidia-ml.so.1"), ("amdsmi", "libamd_smi.so"));
    let library = built(&format!("libgputrail_sim_{simulator}.so"));
    std::os::unix::fs::symlink(library, directory.path().join(soname)).unwrap();
    let with_library = || {
        let mut command = gputrail();
        command.env("LD_LIBRARY_PATH", directory.path()).current_dir(&directory);
        command
    };
    let mut watch = with_library();
    watch.env("GPUTRAIL_SIM", "hot=1,failing=1").args(["watch", "--after=60s", "-o", ".", "--"]);
    watch.arg(built("gputrail-sim")).args(["serve", "--ranks=2", "--seconds=4", "--vendor"]);
    let said = text(&succeed(watch.args([vendor.prefix(), "--stall=1:2s:1200ms:gpu"])).stderr);
    let trace = &crate::support::incidents::files(directory.path())[0];
    for told in [&*said, stalls_in(trace)[0]["sentence"].as_str().unwrap()] {
        assert!(told.contains(vendor.pick("GPU 1 raised Xid 79 and had ", "GPU 1 had ")), "{told}");
        assert!(
            told.contains("ECC error") && told.contains("throttled to 600 MHz by heat"),
            "{told}"
        );
    }
    let highest = |name| {
        format!(
            "select cast(max(value) as int) from counter join gpu_counter_track t on t.id = track_id \
             where t.name = '{name}' and gpu_id < 2 group by gpu_id order by gpu_id"
        )
    };
    trace.expect(&highest("Clock"), "1980000000\n600000000");
    trace.expect(&highest("Power"), "412\n412");
    trace.expect(&highest("Throttled by heat"), "0\n1");
    trace.expect(&highest("Throttled by power cap"), "0\n0");
    assert!(trace.counts().is_none_or(|counts| counts.kernels > 0));

    let examined = text(&with_library().arg("doctor").output().unwrap().stdout);
    assert!(examined.contains("it was read from 8 GPUs"), "{examined}");
    assert!(oracles::python().is_none() || examined.contains("its stack was read"), "{examined}");
}
