//! What programs do to themselves: fork, exit, signals, threads and unloading.

use crate::support::daemon::{Daemon, LARGE_BUFFER, everything};
use crate::support::host::{Host, Vendor, compile, compile_library};
use crate::support::{ROOT, built, oracles, wait_until};

on_both_vendors!(
    children_that_exit_or_exec_leave_the_parents_trace_alone,
    children_that_use_the_gpu_get_their_own_trace,
    forking_does_not_disturb_a_daemon_session,
    python_workers_are_traced_in_every_start_method,
    exit_under_load_leaves_a_whole_trace,
    a_sudden_end_loses_at_most_two_seconds,
    a_host_that_uses_sigwait_gets_its_signal,
    large_thread_local_variables_leave_our_threads_their_stacks,
    our_threads_do_not_share_the_pin_or_priority_of_the_one_that_loads_us,
    entry_points_may_be_called_again_and_at_once,
    destructors_may_make_events,
    the_library_may_start_under_the_loaders_lock,
    short_lived_threads_leave_nothing_behind,
    a_panic_in_any_thread_turns_tracing_off,
    a_dormant_library_is_small_and_wakes_only_to_look_for_a_daemon,
);

const PARENT_LAUNCHES: u64 = 10_000;

fn forking(vendor: Vendor, arguments: &[&str]) -> Host {
    Host::new(vendor, compile("fork.c", &[])).args(arguments)
}

fn children_that_exit_or_exec_leave_the_parents_trace_alone(vendor: Vendor) {
    for what in ["exit", "exec"] {
        let run = forking(vendor, &[what]).run("").quiet();
        run.trace().expect_launches(PARENT_LAUNCHES);
        assert!(run.other_traces().is_empty());
    }
}

fn children_that_use_the_gpu_get_their_own_trace(vendor: Vendor) {
    // CUDA itself refuses a child that was forked after it started.
    for (arguments, in_parent, traced_children) in
        [(&["gpu", "early"][..], 0, 20), (&["gpu"], PARENT_LAUNCHES, vendor.pick(0, 20))]
    {
        let run = forking(vendor, arguments).run("").quiet();
        run.trace().expect_launches(in_parent);
        let children = run.other_traces();
        assert_eq!(
            children
                .iter()
                .map(|child| child.reported(["kernels", "api_calls"]))
                .collect::<Vec<_>>(),
            vec![[7, 7]; traced_children]
        );
        if let Some(child) = children.first() {
            child.expect_launches(7);
        }
    }
}

fn forking_does_not_disturb_a_daemon_session(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let session = daemon.record(&format!("{LARGE_BUFFER} {}", everything(vendor)));
    let host = daemon
        .serve(forking(vendor, &["gpu"]).dormant())
        .env("__TRACE_STARTUP", "gpu.renderstages,gpu.track_event");
    assert_eq!(
        host.run("").stderr.contains("a forked child cannot join a Perfetto daemon"),
        vendor == Vendor::Hip
    );
    session.stop().expect_launches(PARENT_LAUNCHES);
}

fn python_workers_are_traced_in_every_start_method(vendor: Vendor) {
    let Some(python) = oracles::python() else { return };
    for method in ["fork", "forkserver", "spawn"] {
        let host =
            Host::new(vendor, &python).args([&format!("{ROOT}/tests/hosts/workers.py"), method]);
        let run = host.args([compile_library("steps.c")]).run("").quiet();
        assert_eq!(run.stdout, "[0, 0, 0]\n");
        let kernels: Vec<_> =
            run.other_traces().iter().map(|trace| trace.reported(["kernels", "lost"])).collect();
        assert_eq!(kernels, [[25, 0]; 3], "{method}");
    }
}

fn exit_under_load_leaves_a_whole_trace(vendor: Vendor) {
    for round in 0..10 {
        let run = Host::script(vendor).run(format!(
            "open; kernel before; launch 50; kernel during; background 4; sleep {}; exit 5",
            10 * round
        ));
        assert_eq!((run.status.code(), run.stderr.as_str()), (Some(5), ""));
        let report = run.trace().report();
        assert!(
            report["top_kernels"]
                .as_array()
                .unwrap()
                .iter()
                .any(|row| row["name"] == "before" && row["count"] == 50),
            "{report}"
        );
        if round % 5 == 4 {
            run.trace().counts();
        }
    }
}

fn a_sudden_end_loses_at_most_two_seconds(vendor: Vendor) {
    for end in ["_exit 4", "raise 15", "raise 9"] {
        let run = Host::script(vendor).run(format!("open; push open; kernel before; launch 50; kernel during; background 1; sleep 2000; {end}"));
        assert!(!run.status.success() && run.stderr.is_empty());
        run.trace().expect("select (select count(*) from kernel join flow on slice_in = kernel.id where name = 'before'), (select name from tx)", "50|open");
    }
}

fn a_host_that_uses_sigwait_gets_its_signal(vendor: Vendor) {
    let run = Host::new(vendor, compile("sigwait.c", &[])).run("").quiet();
    assert_eq!(run.stdout, "received 15\n");
    run.trace().expect_launches(10);
}

fn large_thread_local_variables_leave_our_threads_their_stacks(vendor: Vendor) {
    for size in ["-DLOCAL_KIB=1014", "-DLOCAL_KIB=1500"] {
        let host = Host::new(vendor, compile("locals.c", &[size]));
        host.run("").quiet().trace().expect_launches(10);
    }
}

fn our_threads_do_not_share_the_pin_or_priority_of_the_one_that_loads_us(vendor: Vendor) {
    let run = Host::new(vendor, compile("pinned.c", &[])).run_alone("").quiet();
    let threads: Vec<_> = run.stdout.lines().collect();
    assert!(threads.len() > 1 && threads.iter().all(|&ours| ours == threads[0]), "{threads:?}");
}

fn entry_points_may_be_called_again_and_at_once(vendor: Vendor) {
    for _ in 0..5 {
        let host = Host::new(vendor, compile("entries.c", &[]));
        let run = host.env("SIM_CUPTI_LIBRARY", built("libgputrail_sim_cupti.so")).run("").quiet();
        assert_eq!(
            (run.trace().reported(["kernels", "api_calls", "lost"]), run.other_traces().len()),
            ([10, 10, 0], 0)
        );
    }
}

#[test]
fn the_library_survives_dlclose() {
    Host::new(Vendor::Cuda, compile("dlclose.c", &[]))
        .run("")
        .said(&["no libcupti"])
        .trace()
        .expect_launches(0);
}

fn destructors_may_make_events(vendor: Vendor) {
    let steps = compile_library("steps.c");
    let run =
        Host::new(vendor, compile("destructors.cc", &[steps.to_str().unwrap()])).run("").quiet();
    // The static destructor's step comes after the trace is closed.
    run.trace().expect_launches(1 + 50 * 2 + 25);
    run.trace().expect("select count(*) from tx", "126");
}

fn the_library_may_start_under_the_loaders_lock(vendor: Vendor) {
    let Some(python) = oracles::python() else { return };
    let import = "import ctypes, sys, time; library = ctypes.CDLL(sys.argv[1]); time.sleep(0.5); library.work()";
    let host =
        || Host::new(vendor, &python).args(["-c", import]).args([compile_library("at_load.c")]);
    host().run("").quiet().trace().expect_launches(6);

    let Some(mut daemon) = Daemon::started() else { return };
    let session = daemon.record(&format!("{LARGE_BUFFER} {}", everything(vendor)));
    let run = daemon
        .serve(host().dormant())
        .env("__TRACE_STARTUP", "gpu.renderstages,gpu.track_event")
        .run("");
    assert!(!run.stderr.contains("going on"), "{}", run.stderr);
    session.stop().expect_launches(6);
}

fn short_lived_threads_leave_nothing_behind(vendor: Vendor) {
    let mut running = Host::script(vendor).start();
    let warm = running.step("open; churn 50000");
    let later = running.step("churn 50000");
    let run = running.finish().quiet();
    assert_eq!(
        (&later["threads"], &later["descriptors"]),
        (&warm["threads"], &warm["descriptors"])
    );
    assert!(later["peak"].as_u64().unwrap() < 64 << 10, "{later}");
    assert_eq!(run.trace().accounted(), 200_000);
    let report = run.trace().report();
    assert!(report["kernels"].as_u64() > Some(90_000), "{}", report["losses"]);
}

fn a_panic_in_any_thread_turns_tracing_off(vendor: Vendor) {
    for thread in ["ingest", "join", "emit", "ctl"] {
        let mut running = Host::script(vendor).start();
        running.step(&format!("open; steps 10; sleep 1500; background 1; break gputrail-{thread}"));
        wait_until("the vendor is left alone", || running.step("steps 10")["enabled"] == 0);
        running.step("steps 50000");
        let run = running.finish().said(&["tracing is off after an internal error"]);
        assert_eq!(run.stdout, "done\n");
        assert!(run.trace().counts().is_none_or(|counts| counts.kernels >= 10), "{thread}");
    }
}

fn a_dormant_library_is_small_and_wakes_only_to_look_for_a_daemon(vendor: Vendor) {
    let host = Host::script(vendor).dormant();
    let untraced = host.untraced().start().step("open; steps 200000");
    let mut running = host.start();
    running.step("open; steps 200000; sleep 300");
    wait_until("start-up is over", || running.step("")["awake"] == 0);
    let began = std::time::Instant::now();
    let first = running.step("");
    let later = running.step("steps 500000; sleep 1000");
    let number = |status: &serde_json::Value, key: &str| status[key].as_u64().unwrap();
    assert!(number(&later, "looks") - number(&first, "looks") <= began.elapsed().as_secs() + 1);
    assert!(number(&later, "addresses") < number(&untraced, "addresses") + (64 << 10), "{later}");
    assert_eq!(later["descriptors"], untraced["descriptors"]);
    let resident = |status: &serde_json::Value| status["resident"].as_u64().unwrap();
    assert_eq!((&later["sleeps"], &later["enabled"]), (&first["sleeps"], &0.into()));
    assert!(
        resident(&later) <= resident(&untraced) + (8 << 10)
            && resident(&later) <= resident(&first) + 256,
        "{untraced} {first} {later}"
    );
    running.finish().quiet();
}
