//! A host that is short of memory, threads or descriptors.

use crate::support::daemon::{Daemon, LARGE_BUFFER, everything};
use crate::support::host::{Finished, Host, INJECTION_VARIABLES, Vendor, compile};
use crate::support::oracles::is_permitted;
use crate::support::{gputrail, open_to_all, text, wait_until};

on_both_vendors!(
    under_any_limit_the_host_lives_and_is_traced_or_told,
    under_any_limit_on_threads_the_host_lives,
    a_host_that_uses_up_its_memory_lives,
    a_daemons_session_needs_none_of_the_hosts_descriptors,
);

const SCRIPT: &str = "open; steps 200";

fn limited(vendor: Vendor, limit: &str) -> Host {
    Host::new(vendor, "prlimit").args([limit]).args([compile("script.c", &[])])
}

/// True if it was traced.
#[track_caller]
fn lived(run: &Finished, limit: &str) -> bool {
    assert!(
        run.status.success() && run.stdout == "done\n",
        "{limit}: {}: {}",
        run.status,
        run.stderr
    );
    let is_traced = run.trace().0.exists() && run.trace().reported(["kernels"]) == [200];
    assert!(is_traced || run.stderr.lines().count() == 1, "{limit}: {}", run.stderr);
    is_traced
}

fn under_any_limit_the_host_lives_and_is_traced_or_told(vendor: Vendor) {
    let mebibytes = |option: &str, all: &[u64]| -> Vec<String> {
        all.iter().map(|size| format!("--{option}={}", size << 20)).collect()
    };
    for limits in [
        mebibytes("as", &[48, 80, 128, 200, 320, 400, 440, 480, 640]),
        mebibytes("data", &[32, 48, 64, 80, 96, 112, 160]),
        (4..8).map(|count| format!("--nofile={count}")).collect(),
    ] {
        let traced: Vec<_> = limits
            .iter()
            .map(|limit| lived(&limited(vendor, limit).run_alone(SCRIPT), limit))
            .collect();
        assert_eq!(traced.last(), Some(&true), "{limits:?}");
    }
}

fn under_any_limit_on_threads_the_host_lives(vendor: Vendor) {
    // A user with no other process.
    let user = format!("--reuid={}", vendor.pick(54_302, 54_303));
    if !is_permitted(&format!("setpriv {user} true")) {
        return;
    }
    let installed = open_to_all();
    let file = |name: &str| installed.path().join(name);
    let traced = (3..18).map(|count| {
        let limit = format!("--nproc={count}");
        let mut host =
            Host::new(vendor, "setpriv").args([&user, "prlimit", &limit]).args([file("script")]);
        for variable in INJECTION_VARIABLES {
            host = host.env(variable, file("libgputrail.so"));
        }
        let library = vendor.pick("libgputrail_sim_cuda.so", "libgputrail_sim_rocprofiler.so");
        let host = host.env("SIM_LIBRARY", file(library)).enterable();
        lived(&host.run_alone(format!("{SCRIPT}; threads 1 0")), &limit)
    });
    let traced: Vec<_> = traced.collect();
    assert_eq!((traced.first(), traced.last()), (Some(&false), Some(&true)));
}

fn a_host_that_uses_up_its_memory_lives(vendor: Vendor) {
    let limit = format!("--data={}", 200 << 20);
    let mut dormant = limited(vendor, &limit).dormant().start();
    dormant.send("open; hoard 1; say full");
    dormant.line();
    let mut capture = gputrail();
    capture.args(["capture", &dormant.child.0.id().to_string()]).current_dir(&dormant.directory);
    assert!(text(&capture.output().unwrap().stderr).contains("memory cannot be had"));
    dormant.send("hoard 0");
    dormant.finish().said(&["memory"]);

    // Ranges need no memory of the simulator's, and each new name needs some of ours.
    let names: String = (0..20_000).map(|number| format!("; mark {number:0200}")).collect();
    // The program's own buffer for a line must have grown before the memory is gone.
    let start = format!("{SCRIPT}; mark {:0300}; sleep 500", 0);
    let run =
        limited(vendor, &limit).run_alone(format!("{start}; hoard 1{names}; sleep 500; hoard 0"));
    run.said(&["tracing is off", "out of memory"]);
}

fn a_daemons_session_needs_none_of_the_hosts_descriptors(vendor: Vendor) {
    let Some(mut daemon) = Daemon::started() else { return };
    let host = daemon.serve(Host::script(vendor).dormant()).without(&["INJECTION_VERBOSE"]);
    let untraced = host.untraced().start().step("open");
    let mut host = host.start();
    host.step("open");
    wait_until("the process has joined", || daemon.query().contains(vendor.work_source()));
    assert_eq!(host.step("")["descriptors"], untraced["descriptors"]);
    host.step("close 3 1000; reuse-descriptors");
    let session = daemon.record(&format!("{LARGE_BUFFER} {}", everything(vendor)));
    host.step("launch 50");
    session.stop().expect_launches(50);
    // The SDK would abort when its next wait fails.
    host.send("descriptor-limit 0; say lowered");
    host.line();
    daemon.process = None;
    host.send("sleep 300");
    assert_eq!(host.finish().quiet().stdout, "done\n");
}
