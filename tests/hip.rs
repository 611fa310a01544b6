//! What is particular to HIP: loading, streams, built-in kernels and the lower layers.

use crate::behaviour::{ARROWS, args_of};
use crate::support::daemon::{Daemon, LARGE_BUFFER, source};
use crate::support::host::{Host, Vendor, compile_library};
use crate::support::{built, oracles};

fn host() -> Host {
    Host::script(Vendor::Hip)
}

#[test]
fn it_loads_by_preload_and_by_both_ways_at_once() {
    let preloaded = || host().env("LD_PRELOAD", built("libgputrail.so"));
    for host in [preloaded().without(&["ROCP_TOOL_LIBRARIES"]), preloaded()] {
        host.run("open; launch 3").quiet().trace().expect_launches(3);
    }
}

#[test]
fn arrows_start_at_the_hip_call_beside_a_tool_that_traces_hsa() {
    let tools =
        format!("{}:{}:", compile_library("floor.c").display(), built("libgputrail.so").display());
    host()
        .env("ROCP_TOOL_LIBRARIES", tools)
        .env("FLOOR_TRACES_HSA", "1")
        .run("open; launch 3")
        .quiet()
        .trace()
        .expect_launches(3);
}

#[test]
fn other_major_versions_are_declined() {
    for (version, shown) in [("600", "0.6"), ("20100", "2.1")] {
        let run = host()
            .env("GPUTRAIL_SIM", format!("version={version}"))
            .run("open; launch 1")
            .said(&[shown, "ROCm 7"]);
        assert!(!run.trace().0.exists());
    }
}

#[test]
fn the_legacy_loader_is_told_the_right_variable() {
    let Some(python) = oracles::python() else { return };
    let legacy = "import ctypes, sys; tool = ctypes.CDLL(sys.argv[1]); tool.OnLoadTool(); tool.OnUnloadTool()";
    Host::new(Vendor::Hip, &python)
        .args(["-c", legacy])
        .args([built("libgputrail.so")])
        .run_alone("")
        .said(&["ROCP_TOOL_LIBRARIES"]);
}

#[test]
fn streams_are_hips_and_queues_are_hsas() {
    let script = "open; stream 5; through ModuleLaunchKernel; stream 9; sleep 1; through ExtModuleLaunchKernel; stream 5; sleep 1; graph 1;
        stream 0; sleep 1; launch 1; sleep 1; through LaunchKernel_spt; sleep 1; unseen";
    let run = host().run(script).quiet();
    let sql = "select gpu_track.name, extract_arg(arg_set_id, 'stream') from kernel join gpu_track on gpu_track.id = track_id order by ts";
    run.trace().expect(
        sql,
        "Queue (1)|1\nQueue (1)|2\nQueue (1)|1\nQueue (0)|0\nQueue (0)|3\nQueue (0)|-",
    );
    let calls = "hipModuleLaunchKernel hipExtModuleLaunchKernel hipGraphLaunch hipLaunchKernel hipLaunchKernel -";
    run.trace().expect(
        ARROWS,
        &calls.split(' ').map(|call| format!("{call}|kernel|1\n")).collect::<String>(),
    );
}

#[test]
fn built_in_kernels_have_a_size_only_where_the_call_gives_one() {
    let run = host().run("open; transfer MemsetD32Async 6 400; transfer MemcpyDtoDAsync 3 9; transfer GraphLaunch 3 9; transfer GraphLaunch 6 9");
    run.quiet()
        .trace()
        .expect(&args_of("work", &["size_bytes"]), "Memset|400\nMemcpy DtoD|9\nMemcpy|-\nMemset|-");
}

#[test]
fn kernels_have_amds_resources_as_far_as_the_sdk_has_them() {
    let keys = [
        "registers_per_thread",
        "scalar_registers",
        "scratch_bytes_per_thread",
        "shared_mem_static",
        "waves_per_multiprocessor",
    ];
    for (quirks, expected) in
        [("", "kernel|96|48|0|256|8.000000"), ("short-records", "kernel|-|-|0|256|8.000000")]
    {
        let run = host()
            .env("GPUTRAIL_SIM", quirks)
            .run("open; shape 608 1 1 256 1 1; resources 96 256 0; launch 1")
            .quiet();
        run.trace().expect(&args_of("kernel", &keys), expected);
    }
}

#[test]
fn a_kernel_keeps_its_name_when_its_code_is_unloaded() {
    let run = host()
        .run("open; kernel first; launch 1; sync; unload; kernel second; launch 1; sync; unload")
        .quiet();
    run.trace().expect("select name from kernel order by ts", "first\nsecond");
}

#[test]
fn lower_layers_are_off_until_asked_for() {
    let script = "open; call ncclAllReduce; call SCRATCH_MEMORY_ALLOC; call __hipPushCallConfiguration; call __hipRegisterFunction;
        call hipGetDevicePropertiesR0600; launch 1";
    let sql = "select distinct category, name, extract_arg(arg_set_id, 'debug.uri') glob 'memory://*' from slice where category not null order by 1, 2";
    host().run(script).quiet().trace().expect(sql, "hip_runtime|hipLaunchKernel|-");
    let run = host()
        .env("GPUTRAIL_CATEGORIES", "hip, hsa, rccl, scratch, code_object")
        .run(script)
        .quiet();
    let expected = "code_object|Code object load|1
        code_object|Code object unload|1
        hip_runtime|hipLaunchKernel|-
        hip_runtime.debug|__hipPushCallConfiguration|-
        hip_runtime.debug|hipGetDeviceProperties|-
        hsa|hsa_signal_store_screlease|-
        rccl|ncclAllReduce|-
        scratch|SCRATCH_MEMORY_ALLOC|-";
    run.trace().expect(sql, expected);
    run.trace().expect(ARROWS, "hipLaunchKernel|kernel|1");
}

#[test]
fn the_track_event_source_records_only_when_hip_is_named() {
    let Some(mut daemon) = Daemon::started() else { return };
    let mut host = daemon.serve(host().dormant()).start();
    // Many more names than the queue holds, all told while nothing records.
    host.step("open; new-names 40000; kernel loaded_while_dormant");
    let categories = |list: &str| {
        source("track_event", &format!("track_event_config {{ enabled_categories: \"{list}\" }}"))
    };
    let unrelated = daemon.record(&format!("{LARGE_BUFFER} {}", categories("*")));
    let named = daemon.record(&format!(
        "{LARGE_BUFFER} {} {}",
        categories("hip"),
        source("gpu.renderstages.amd", "")
    ));
    host.wait_for_sessions(2);
    host.step("call GetDevice; launch 1");
    named.stop().expect(
        "select name from slice order by ts",
        "hipGetDevice\nhipLaunchKernel\nloaded_while_dormant",
    );
    assert_eq!(unrelated.stop().reported(["api_calls"]), [0]);
}
