//! A lenient simulator proves nothing, so its strictness is tested too.

use crate::support::host::{Host, Vendor, compile_library};
use crate::support::{built, gputrail, isolated, last_json_line, succeed, text};

#[test]
fn forbidden_calls_fail_the_program() {
    let tool = compile_library("floor.c");
    let run = |vendor: Vendor, forbidden: &str, quirks: &str| {
        let host = Host::script(vendor)
            .env(vendor.pick("CUDA_INJECTION64_PATH", "ROCP_TOOL_LIBRARIES"), &tool);
        host.env("FORBIDDEN", forbidden).env("GPUTRAIL_SIM", quirks).run_alone("open; launch 1")
    };
    for (vendor, forbidden, quirks, reason) in [
        (Vendor::Cuda, "decline", "version=26", "declining a buffer"),
        (Vendor::Cuda, "dirty", "", "promised zeroed"),
        (Vendor::Cuda, "flush in callback", "", "inside a buffer"),
        (Vendor::Cuda, "late clock", "", "changing the clock"),
        (Vendor::Cuda, "serialise", "", "one at a time"),
        (Vendor::Cuda, "", "held", "after a failed cuptiSubscribe"),
        (Vendor::Hip, "late context", "", "outside a tool's initialize"),
        (Vendor::Hip, "flush in callback", "", "callback thread"),
        (Vendor::Hip, "streams", "", "HIP stream service"),
        (Vendor::Hip, "discard", "", "discarding buffer"),
    ] {
        let failed = run(vendor, forbidden, quirks);
        assert!(
            failed.status.code() == Some(70) && failed.stderr.contains(reason),
            "{forbidden}: {}",
            failed.stderr
        );
        run(vendor, "", "").quiet();
    }
}

#[test]
fn serve_does_what_it_says_and_report_finds_its_stall() {
    for (vendor, side) in [("cuda", "gpu"), ("hip", "host")] {
        let directory = tempfile::tempdir().unwrap();
        let trace = crate::support::trace::Trace(directory.path().join("serve.pftrace"));
        let mut record = gputrail();
        record.args(["record", "-o"]).arg(&trace.0).arg(built("gputrail-sim"));
        record.args([
            "serve",
            "--vendor",
            vendor,
            "--ranks=3",
            "--seconds=2.5",
            &format!("--stall=2:0.5s:1500ms:{side}"),
        ]);
        let done = last_json_line(&text(&succeed(&mut record).stdout));
        let keys = ["kernels", "copies", "memsets", "api_calls", "kernel_time_ns"];
        assert_eq!(trace.reported(keys), keys.map(|key| done[key].as_u64().unwrap()));
        assert!(
            trace.counts().is_none_or(
                |counts| counts.arrows == counts.kernels + counts.copies + counts.memsets
            )
        );
        trace.expect(
            "select count(*) from tx where name = 'step'",
            &(3 * done["steps"].as_u64().unwrap()).to_string(),
        );
        let (found, made) = (&trace.report()["stalls"][0], &done["stalls"][0]);
        assert_eq!((&found["rank"], &found["side"]), (&made["rank"], &made["side"]));
        assert!(found["duration_ns"].as_u64() >= made["duration_ns"].as_u64());
    }
}

/// Records four ranks for a moment, and gives what the server says that it did, and the report.
fn served(options: &str) -> (serde_json::Value, serde_json::Value) {
    let directory = tempfile::tempdir().unwrap();
    let trace = crate::support::trace::Trace(directory.path().join("serve.pftrace"));
    let mut record = gputrail();
    record.args(["record", "-o"]).arg(&trace.0).arg(built("gputrail-sim"));
    record.args(["serve", "--ranks=4"]).args(options.split(' '));
    let done = last_json_line(&text(&succeed(&mut record).stdout));
    let report = trace.report();
    for key in ["kernels", "copies", "memsets", "api_calls", "kernel_time_ns"] {
        assert_eq!(report[key], done[key], "{key} with {options}");
    }
    (done, report)
}

#[test]
fn serve_plays_each_shape() {
    // The options, the name of something that they add, and how many ranks meet at a collective.
    for (shape, name, group) in [
        ("--launch=piecewise --overlap --ranges=phases --bursts", "cudaEventSynchronize", 4),
        ("--launch=eager --exchange=experts --ranges=numbered --vendor=hip", "dispatch", 4),
        ("--stages=4 --ranges=launch", "SendRecv", 2),
        ("--replicas=2 --exchange=custom --ranges=request", "cross_device_reduce", 2),
        ("--one-process --resident --no-ranges", "request_queue_poller", 4),
    ] {
        let (_, report) = served(&format!("--seconds=0.3 {shape}"));
        let names = format!("{}{}", report["top_kernels"], report["api"]);
        assert!(names.contains(name), "{shape}: {names}");
        assert_eq!(report["collectives"]["largest"][0]["ranks"], group, "{shape}");
    }
    let (done, report) = served("--seconds=0.1 --restarts=1 --stages=2");
    assert_eq!([&done["pids"], &report["gpus"]].map(|list| list.as_array().unwrap().len()), [8, 8]);
}

#[test]
fn serve_has_peers_wait_for_each_kind_of_stall() {
    for kind in ["calls", "graph", "stop"] {
        let (done, report) = served(&format!("--seconds=0.6 --stall=2:100ms:400ms:{kind}"));
        let rows = report["collectives"]["largest"].as_array().unwrap();
        let is_the_wait = |row: &serde_json::Value| {
            row["last_rank"] == 2 && row["skew_ns"].as_u64() > Some(300_000_000)
        };
        assert!(
            done["stalls"][0]["kind"] == kind && rows.iter().any(is_the_wait),
            "{kind}: {done}"
        );
    }
    let (done, report) =
        served("--seconds=1 --mismatch=1:500ms --stall=all:0s:20ms:host --every=20ms");
    assert!(done["stalls"].as_array().unwrap().len() > 8, "{done}");
    assert!(report["top_kernels"].to_string().contains("AllGather"));
}

#[test]
fn a_replay_loops_and_explains_bad_input() {
    let directory = tempfile::tempdir().unwrap();
    let replay = |content: &str| {
        let path = directory.path().join("profile.json");
        std::fs::write(&path, content).unwrap();
        isolated(built("gputrail-sim"))
            .args(["replay", "--loops=3", "--speed=MAX"])
            .arg(path)
            .output()
            .unwrap()
    };
    let kernel = r#"{"ph":"X","cat":"kernel","name":"k","ts":1,"dur":2.5}"#;
    let played =
        last_json_line(&text(&replay(&format!("\u{feff}{{\"traceEvents\":[{kernel}]}}")).stdout));
    assert_eq!(
        (&played["kernels"], &played["kernel_time_ns"], &played["simulated"]),
        (&3.into(), &7500.into(), &true.into())
    );
    for (content, reason) in [
        ("a,b", "not a PyTorch profiler trace"),
        ("[]", "no GPU work"),
        (&format!("[{}]", kernel.replace("2.5", "-1")), "event 0: its dur is -1"),
    ] {
        let failed = replay(content);
        assert!(
            !failed.status.success() && text(&failed.stderr).contains(reason),
            "{}",
            text(&failed.stderr)
        );
    }
}

#[test]
fn a_correlation_that_is_used_again_links_each_kernel_to_its_own_launch() {
    let event = |category: &str, name: &str, start: u32| serde_json::json!({ "ph": "X", "cat": category, "name": name, "ts": start, "dur": 5, "args": { "correlation": 1 } });
    let events = [
        event("cuda_runtime", "cudaLaunchKernel", 100),
        event("kernel", "a", 110),
        event("cuda_driver", "cuLaunchKernel", 200),
        event("kernel", "b", 210),
    ];
    let host = Host::new(Vendor::Cuda, built("gputrail-sim")).args(["replay", "profile.json"]);
    std::fs::write(
        host.directory.path().join("profile.json"),
        serde_json::json!(events).to_string(),
    )
    .unwrap();
    host.run_alone("")
        .quiet()
        .trace()
        .expect(crate::behaviour::ARROWS, "cudaLaunchKernel|a|1\ncuLaunchKernel|b|1");
}

#[test]
fn an_output_that_cannot_be_written_is_an_error_and_no_panic() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("profile.json");
    std::fs::write(&path, r#"[{"ph":"X","cat":"kernel","name":"k","ts":1,"dur":2}]"#).unwrap();
    let full = std::fs::File::create("/dev/full").unwrap();
    let mut replay = isolated(built("gputrail-sim"));
    let failed = replay.arg("replay").arg(path).stdout(full).output().unwrap();
    assert_eq!(failed.status.code(), Some(1));
    assert!(text(&failed.stderr).contains("cannot write to standard output"));
}
