//! A vendor that is missing, busy or broken.

use crate::support::host::{Host, Vendor};

on_both_vendors!(
    any_one_call_may_fail,
    untimed_work_is_counted_and_not_drawn,
    launches_and_kernels_need_not_pair_up,
    ids_may_pass_32_bits,
    a_kernel_that_never_ends_is_counted,
    a_device_reset_loses_nothing
);

fn with(vendor: Vendor, quirks: &str) -> Host {
    Host::script(vendor).env("GPUTRAIL_SIM", quirks)
}

#[test]
fn without_a_usable_cupti_ranges_are_still_traced() {
    for (quirks, reason) in [
        ("cupti=", "LD_LIBRARY_PATH"),
        ("version=17", "CUDA 12.0 or later"),
        ("held", "another profiler"),
    ] {
        let run = with(Vendor::Cuda, quirks)
            .env("CUDA_HOME", "/nonexistent")
            .run("open; steps 5")
            .said(&["CUDA is not traced", reason]);
        assert!(
            run.trace().counts().is_none_or(|counts| (counts.kernels, counts.ranges) == (0, 10))
        );
    }
}

/// Each case is a function, and how many of the 10 kernels are still traced.
fn any_one_call_may_fail(vendor: Vendor) {
    let cuda = "cuptiSubscribe:0 cuptiGetVersion:0 cuptiActivityRegisterCallbacks:0 cuptiActivityEnable:0 cuptiActivityFlushAll:0
        cuptiActivityDisable:10 cuptiUnsubscribe:10 cuptiEnableCallback:10 cuptiGetCallbackName:10 cuptiGetResultString:10 cuptiSetThreadIdType:10
        cuptiActivityRegisterTimestampCallback:10 cuptiActivitySetAttribute:10 cuptiActivityEnableRuntimeApi:10 cuptiActivityEnableDriverApi:10
        cuptiActivityGetNumDroppedRecords:10 cuDeviceGet:10 cuDeviceGetName:10 cuDeviceGetAttribute:10 cuDeviceGetUuid_v2:10 cuDeviceTotalMem_v2:10";
    let hip = "rocprofiler_query_available_agents:0 rocprofiler_create_context:0 rocprofiler_configure_callback_tracing_service:0
        rocprofiler_start_context:0 rocprofiler_stop_context:10 rocprofiler_configure_external_correlation_id_request_service:10
        rocprofiler_iterate_callback_tracing_kind_operations:10 rocprofiler_query_callback_tracing_kind_operation_name:10";
    for (function, kernels) in
        vendor.pick(cuda, hip).split_whitespace().map(|case| case.split_once(':').unwrap())
    {
        let run = with(vendor, &format!("fail={function}")).run("open; steps 10");
        assert_eq!(
            run.trace().reported(["kernels"]),
            [kernels.parse::<u64>().unwrap()],
            "{function}"
        );
        let lines = run.stderr.lines().count();
        assert!(
            run.status.success() && lines <= 1 && (lines == 1 || kernels == "10"),
            "{function}: {}",
            run.stderr
        );
    }
}

fn untimed_work_is_counted_and_not_drawn(vendor: Vendor) {
    let run = with(vendor, "untimed=4").run("open; launch 100").quiet();
    run.trace().expect("select kind, cause, sum(count), (select count(*) from kernel where ts > 0 and dur = 20) from loss", "kernels|unfinished or untimed|25|75");
}

fn a_kernel_that_never_ends_is_counted(vendor: Vendor) {
    let run = with(vendor, "").run("open; launch 10; hang; stream 3; launch 10").quiet();
    assert_eq!(run.trace().reported(["kernels", "api_calls", "lost"]), [20, 21, 1]);
}

fn launches_and_kernels_need_not_pair_up(vendor: Vendor) {
    let run = with(vendor, "")
        .run(format!("open; push r{}; pop", "; call LaunchKernel; unseen; launch 1".repeat(3000)))
        .quiet();
    assert!(run.trace().counts().is_none_or(|counts| (
        counts.kernels,
        counts.api_calls,
        counts.arrows,
        counts.lost
    ) == (6000, 6000, 3000, 0)));
}

fn ids_may_pass_32_bits(vendor: Vendor) {
    let host =
        with(vendor, &format!("first-id={}", u32::MAX - 1000)).env("GPUTRAIL_SDK_MEMORY", "1TiB");
    host.run("open; launch 2000").quiet().trace().expect_launches(2000);
}

fn a_device_reset_loses_nothing(vendor: Vendor) {
    let run = with(vendor, "").run("open; launch 10; sync; call DeviceReset; launch 5").quiet();
    assert_eq!(run.trace().reported(["kernels", "api_calls", "lost"]), [15, 16, 0]);
}

#[test]
fn what_cupti_drops_or_garbles_is_counted() {
    // One quirk adds a record that nobody can read.
    for (quirks, cause, extra) in [
        ("drop=7", "dropped by the vendor", 0),
        ("cut", "unreadable", 0),
        ("unknown-kind", "unreadable", 1),
    ] {
        let trace = with(Vendor::Cuda, quirks).run("open; launch 3000").quiet();
        let [kernels, calls, lost] = trace.trace().reported(["kernels", "api_calls", "lost"]);
        assert!(
            lost > 0 && kernels + calls + lost == 6000 + extra,
            "{quirks}: {kernels} + {calls} + {lost}"
        );
        trace.trace().expect("select distinct kind, cause from loss", &format!("unknown|{cause}"));
    }
}

#[test]
fn a_cut_is_noticed_in_a_buffer_with_one_whole_record() {
    let report = with(Vendor::Cuda, "cut").run("open; launch 1").quiet().trace().report();
    assert!(
        report["kernels"] == 1
            && report["lost"] == 1
            && report["warnings"].to_string().contains("at least"),
        "{report}"
    );
}

#[test]
fn a_fatal_cupti_error_ends_only_cudas_part() {
    let run = with(Vendor::Cuda, "fatal=150")
        .run("open; steps 100; sleep 1500; steps 100")
        .said(&["fatal error"]);
    assert!(
        run.trace()
            .counts()
            .is_none_or(|counts| counts.kernels == 100 && counts.ranges == 400 && counts.lost > 0)
    );
}

#[test]
fn an_old_cupti_is_never_refused_a_buffer() {
    // Every buffer holds a kernel that never ends, so none comes back.
    let script = format!("open{}", "; hang; launch 20".repeat(1200));
    let host = |version: &str| with(Vendor::Cuda, version).env("GPUTRAIL_MEMORY", "4MiB");
    let [kernels, calls, lost] =
        host("version=28").run(&script).quiet().trace().reported(["kernels", "api_calls", "lost"]);
    assert_eq!(kernels + calls + lost, 2 * 21 * 1200);
    host("version=26")
        .run(script.replace("launch 20", "launch 20; sleep 1"))
        .said(&["tracing is off", "GPUTRAIL_MEMORY"]);
}
