//! What only the range profiler has to mind.

use super::{expect_measured, measuring, names};
use crate::support::host::{Host, Vendor::Cuda};

#[test]
fn every_entry_point_that_names_its_kernel_is_measured() {
    let entries = "LaunchKernel cudaLaunchKernel_ptsz LaunchCooperativeKernel LaunchKernelExC __cudaLaunchKernel \
        cuLaunchKernel cuLaunchKernel_ptsz cuLaunchKernelEx cuLaunchCooperativeKernel cuLaunchGrid";
    let launches = (1..)
        .zip(entries.split_whitespace())
        .map(|(number, entry)| format!("shape {number} 1 1 32 1 1; through {entry};"));
    let run = measuring(Cuda)
        .run(format!("open; {} shape 99 1 1 32 1 1; graph 3", launches.collect::<String>()))
        .quiet();
    assert_eq!(run.trace().reported(["kernels", "lost"]), [13, 0]);
    expect_measured(&run.trace(), names(Cuda)[0], 1..=10);
}

#[test]
fn a_stream_capture_and_a_reset_are_left_alone() {
    let commands = "open; numbered; launch 1; call cuStreamBeginCapture; launch 2; call cuStreamEndCapture; launch 1;
        call cuStreamBeginCapture 1; launch 1; call DeviceReset; launch 1";
    let run = measuring(Cuda).env("GPUTRAIL_COUNT", "4").run(commands).quiet();
    assert_eq!(run.trace().reported(["kernels", "lost"]), [4, 0]);
    expect_measured(&run.trace(), names(Cuda)[0], [1, 4, 5, 6]);
}

#[test]
fn a_collective_is_replayed_only_if_it_is_named_and_the_simulator_minds() {
    let run = |kernels: &str| {
        let host =
            Host::script(Cuda).env("GPUTRAIL_COUNTERS", "default").env("GPUTRAIL_KERNEL", kernels);
        host.run_alone("open; kernel ncclDevKernel_AllReduce; launch 1")
    };
    run("*").quiet().trace().expect_launches(1);
    assert!(run("nccl*").stderr.contains("forbidden: replaying a collective"));
}

#[test]
fn a_listed_counter_that_the_gpu_refuses_drops_only_itself() {
    let host =
        Host::script(Cuda).env("GPUTRAIL_COUNTERS", "fbpa__dram_sectors.sum sm__cycles_active.a?g");
    let run = host
        .run("open; numbered; launch 2")
        .said(&["not counted on GH100: fbpa__dram_sectors.sum"]);
    expect_measured(&run.trace(), "sm__cycles_active.avg", 1..=2);
}

#[test]
fn exit_under_load_ends_every_range() {
    let mut host = measuring(Cuda).start();
    host.send("open; numbered; launch 11; background 3; sleep 200; exit 0");
    let run = host.finish().quiet();
    let wrong =
        "select count(arg) > 10, sum(arg != 21 * (extract_arg(arg_set_id, 'grid_size') + dur))
        from (select *, extract_arg(arg_set_id, 'sm__cycles_active.avg') as arg from kernel)";
    run.trace().expect(wrong, "1|0");
}

#[test]
fn thread_trace_and_an_old_cupti_get_a_line() {
    let run = Host::script(Cuda).env("GPUTRAIL_THREAD_TRACE", "1").run("open; launch 1");
    run.said(&["only AMD"]).trace().expect_launches(1);
    let run = measuring(Cuda).env("GPUTRAIL_SIM", "version=22").run("open; launch 1");
    run.said(&["kernels are not measured"]).trace().expect_launches(1);
}
