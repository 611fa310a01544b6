//! What is particular to CUDA: its entry points, its releases, and how its libraries are found.

use crate::behaviour::{ARROWS, args_of};
use crate::support::built;
use crate::support::host::{Capture, Host, Vendor};
use std::path::{Path, PathBuf};

fn host(quirks: &str) -> Host {
    Host::script(Vendor::Cuda).env("GPUTRAIL_SIM", quirks)
}

/// A copy of the simulated CUPTI with each `from` in its string tables replaced by `to`.
pub fn patched_cupti(path: &Path, changes: &[(&str, &str)]) -> PathBuf {
    let mut bytes = std::fs::read(built("libgputrail_sim_cupti.so")).unwrap();
    for (from, to) in changes {
        let from = format!("\0{from}\0");
        let at = bytes.windows(from.len()).position(|window| window == from.as_bytes()).unwrap();
        bytes[at + 1..][..to.len()].copy_from_slice(to.as_bytes());
    }
    std::fs::write(path, bytes).unwrap();
    path.to_owned()
}

#[test]
fn every_launch_entry_point_is_linked() {
    let entries = [
        "cudaLaunchKernel_ptsz",
        "cudaLaunchKernelExC",
        "__cudaLaunchKernel",
        "cuLaunchKernel",
        "cuLaunchKernel_ptsz",
        "cuLaunchKernelEx",
        "cuLaunchCooperativeKernel",
        "cuLaunchGrid",
        "cuGraphLaunch",
    ];
    let script = entries.map(|entry| format!("through {entry}")).join("; ");
    let expected =
        entries.map(|entry| format!("{}|kernel|1\n", entry.trim_end_matches("_ptsz"))).concat();
    let run = host("").run(format!("open; {script}; transfer cuMemcpyHtoDAsync 1 8")).quiet();
    run.trace().expect(ARROWS, &format!("{expected}cuMemcpyHtoDAsync|Memcpy HtoD|1"));
}

#[test]
fn graph_nodes_have_their_ids() {
    let run = host("").run("open; launch 1; graph 2").quiet();
    run.trace().expect(
        &args_of("kernel", &["graph_id", "graph_node_id"]),
        "kernel|-|-\nkernel|3|12884901888\nkernel|3|12884901889",
    );
}

#[test]
fn a_driver_call_inside_a_runtime_call_is_hidden() {
    let run = host("nested")
        .env("GPUTRAIL_CATEGORIES", "cuda")
        .run("open; launch 3000; call cuMemCreate; call cuCtxGetCurrent")
        .quiet();
    let expected = "cuCtxGetCurrent|cuda_driver.debug|1\ncuMemCreate|cuda_driver|1\ncudaLaunchKernel|cuda_runtime|3000";
    run.trace()
        .expect("select name, category, count(*) from call group by name order by name", expected);
}

#[test]
fn occupancy_is_on_the_kernel() {
    let run =
        host("").run("open; shape 1320 1 1 256 1 1; resources 64 1024 40000; launch 1").quiet();
    let keys = [
        "occupancy_limit_blocks",
        "occupancy_limit_registers",
        "occupancy_limit_shared_mem",
        "occupancy_limit_warps",
        "sm__maximum_warps_avg_per_active_cycle",
        "sm__maximum_warps_per_active_cycle_pct",
        "waves_per_multiprocessor",
        "shared_mem_driver",
        "shared_mem_config_size",
        "func_cache_config",
        "stream",
    ];
    run.trace().expect(
        &args_of("kernel", &keys),
        "kernel|32|4|5|8|32|50.000000|2.500000|1024|65536|CachePreferNone|7",
    );
}

#[test]
fn every_release_from_12_0_is_read() {
    for version in [18, 20, 23, 26, 28, 130_001, 130_300, 130_576] {
        let script = "open; call GetDevice; launch 2000; transfer MemcpyAsync 1 8; transfer MemcpyPeerAsync 5 8; transfer MemsetAsync 6 8";
        let run = host(&format!("version={version}")).run(script).quiet();
        let counts = run.trace().reported([
            "kernels",
            "copies",
            "memsets",
            "api_calls",
            "kernel_time_ns",
            "lost",
        ]);
        assert_eq!(counts, [2000, 2, 1, 2003, 40_000, 0], "version {version}");
    }
}

#[test]
fn a_mapped_copy_is_preferred_and_else_one_is_found() {
    let directory = tempfile::tempdir().unwrap();
    let twelve =
        patched_cupti(&directory.path().join("mapped"), &[("libcupti.so.13", "libcupti.so.12")]);
    // Using this one would show, since nothing can subscribe to it.
    patched_cupti(&directory.path().join("libcupti.so.13"), &[("cuptiSubscribe", "X")]);
    let run = host(&format!("cupti={}", twelve.display()))
        .env("LD_LIBRARY_PATH", directory.path())
        .run("open; launch 2");
    run.quiet().trace().expect_launches(2);

    std::fs::create_dir(directory.path().join("lib64")).unwrap();
    std::fs::rename(twelve, directory.path().join("lib64/libcupti.so.12")).unwrap();
    host("cupti=,version=28")
        .env("CUDA_HOME", directory.path())
        .run("open; launch 2")
        .quiet()
        .trace()
        .expect_launches(2);
}

#[test]
fn a_missing_function_takes_away_only_what_depends_on_it() {
    let directory = tempfile::tempdir().unwrap();
    let optional = [
        "cuptiActivityEnableRuntimeApi",
        "cuptiActivityEnableDriverApi",
        "cuptiActivityRegisterTimestampCallback",
        "cuptiActivitySetAttribute",
        "cuptiActivityGetNumDroppedRecords",
        "cuptiEnableCallback",
        "cuptiGetResultString",
    ];
    let cupti =
        patched_cupti(&directory.path().join("few"), &optional.map(|function| (function, "X")));
    let run = host(&format!("cupti={}", cupti.display()))
        .run("open; call GetDevice; push r; sleep 20; launch 3; sleep 20; pop")
        .quiet();
    run.trace().expect_launches(3);
    // CUPTI's own clock was brought onto ours, or the calls would not lie inside the range.
    run.trace().expect("select count(*) from call where depth = 1", "3");

    let cupti = patched_cupti(&directory.path().join("nameless"), &[("cuptiGetCallbackName", "X")]);
    host(&format!("cupti={}", cupti.display()))
        .run("open; launch 1")
        .quiet()
        .trace()
        .expect(ARROWS, "(CUDA runtime call)|kernel|1");
}

#[test]
fn a_missing_kind_takes_away_only_itself() {
    let run = host("refuse-kind=22")
        .run("open; launch 1; transfer MemcpyAsync 1 8; transfer MemcpyPeerAsync 5 8");
    assert_eq!(
        run.said(&["peer copies are not traced"]).trace().reported([
            "kernels",
            "copies",
            "api_calls"
        ]),
        [1, 1, 3]
    );
}

#[test]
fn without_nvml_the_gpu_id_follows_the_visible_list() {
    for quirks in ["no-nvml", "fail=nvmlInit_v2"] {
        let report = host(quirks)
            .env("CUDA_VISIBLE_DEVICES", "6")
            .run("open; launch 1")
            .quiet()
            .trace()
            .report();
        assert_eq!(
            (&report["gpus"][0]["gpu_id"], &report["gpus"][0]["model"]),
            (&6.into(), &"NVIDIA H100 (simulated)".into())
        );
    }
}

#[test]
fn graphs_get_no_arrow_rather_than_a_wrong_one() {
    for (version, later_arrows) in [(130_001, 0), (130_101, 3)] {
        let mut running = host(&format!("version={version}")).dormant().start();
        running.step("open");
        for (name, arrows) in [("first", 3), ("later", later_arrows)] {
            let capture = Capture::of(&running, name);
            running.step("kernel before; launch 1; kernel node; graph 3; kernel after; launch 1");
            let nodes = "cudaGraphLaunch|node\n".repeat(arrows);
            capture.stop().expect(
                "select call.name, kernel.name from flow join call on call.id = slice_out
                    join kernel on kernel.id = slice_in order by kernel.ts",
                &format!("cudaLaunchKernel|before\n{nodes}cudaLaunchKernel|after"),
            );
        }
    }
}

#[test]
fn a_batch_counts_as_its_copies() {
    let run = host("").run("open; batch 5; transfer MemcpyAsync 1 8").quiet();
    assert_eq!(run.trace().reported(["copies", "lost"]), [6, 0]);
    run.trace().expect(
        &args_of("work", &["copy_count", "size_bytes"]),
        "Memcpy HtoD|5|40\nMemcpy HtoD|-|8",
    );
    run.trace().counts();
    assert_eq!(host("untimed=1").run("open; batch 5").trace().reported(["copies", "lost"]), [0, 5]);
}

#[test]
fn a_green_contexts_waves_use_its_own_multiprocessors() {
    let script = "shape 1056 1 1 256 1 1; launch 2000; stream 100; launch 2000";
    let waves = "select extract_arg(arg_set_id, 'waves_per_multiprocessor') as waves, count(*) from kernel group by waves";
    let mut running = host("green=33").dormant().start();
    running.step("open");
    let capture = Capture::of(&running, "late");
    running.step(script);
    let from_load = host("green=33").run(format!("open; {script}")).quiet();
    for trace in [capture.stop(), from_load.trace()] {
        trace.expect(waves, "1.000000|2000\n4.000000|2000");
    }
}

#[test]
fn kernels_keep_their_range_however_long_their_calls_buffer_is_held() {
    // The graph's nodes fill buffers that come back, and its call lands in one that a long kernel holds.
    let script = "open; push decode; graph 40; stream 2; duration 1500000000; launch 1; pop";
    for categories in ["*", "tx"] {
        let run = host("").env("GPUTRAIL_CATEGORIES", categories).run(script).quiet();
        let report = run.trace().report();
        assert_eq!((&report["ranges"][0]["count"], &report["kernels"]), (&41.into(), &41.into()));
    }
}
