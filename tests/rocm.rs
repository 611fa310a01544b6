//! What differs between the releases of rocprofiler-sdk, and the way round its leak of ids.

use crate::recorder::watch::watching;
use crate::recorder::{first_incident, looking_back, own_group, snapshot};
use crate::support::host::Host;
use crate::support::host::Vendor::Hip;

const SIM: &str = "GPUTRAIL_SIM";
/// It completes kernels by batch, and does not wait for them at exit.
const NEW_SDK: &str = "version=10305";
const ARROWS: &str =
    "select call.name, count(*) from flow join call on call.id = slice_out group by 1";

/// A look-back that may have a hundred more ids from the sdk, at 56 bytes each.
fn nearly_out_of_ids(quirks: &str) -> Host {
    looking_back(Hip, "none").env(SIM, format!("first-id={},{quirks}", (256 << 20) / 56 - 100))
}

#[test]
fn a_look_back_spends_one_id_for_each_thread_and_no_more() {
    for quirks in ["", "version=10402,late-tool=500"] {
        let mut host = nearly_out_of_ids(quirks).start();
        host.step("open; start whole 0; steps 1000; threads 4 250; churn 20; end 0; mark over");
        assert_ne!(host.step("sleep 600; launch 1; unseen")["enabled"], 0, "{quirks}");
        let saved = snapshot(&host, "saved");
        assert_eq!(saved.reported(["kernels", "api_calls", "lost"]), [2022, 2021, 0], "{quirks}");
        saved.expect(ARROWS, "hipLaunchKernel|2021");
        saved.expect(
            "select name, count(*) from tx where dur >= 0 group by 1",
            "inner|2020\nouter|2020\nover|1\nwhole|1",
        );
        host.finish().quiet();
    }
}

#[test]
fn a_thread_that_has_ended_leaves_no_id_dangling() {
    looking_back(Hip, "none").env(SIM, "dangling").run("open; threads 3 5; launch 5").quiet();
}

#[test]
fn a_first_launch_inside_a_traced_call_does_not_upset_the_sdks_stack() {
    let mut host = nearly_out_of_ids("").env("GPUTRAIL_CATEGORIES", "*,rccl").start();
    host.step("open; inside ncclAllReduce; inside ncclAllReduce; launch 1000");
    assert_ne!(host.step("inside ncclAllReduce; sleep 600")["enabled"], 0);
    assert_eq!(snapshot(&host, "saved").reported(["kernels", "lost"]), [1003, 0]);
    host.finish().quiet();
}

#[test]
fn a_launch_by_config_keeps_its_stream() {
    let script = "open; stream 5; launch 1; through LaunchKernelExC; through DrvLaunchKernelEx; \
        stream 6; through LaunchKernelExC";
    let by_stream = "select count(*) from kernel group by track_id order by 1";
    Host::script(Hip).run(script).quiet().trace().expect(by_stream, "1\n3");
    let mut host = looking_back(Hip, "none").start();
    host.step(script);
    snapshot(&host, "saved").expect(by_stream, "1\n3");
}

#[test]
fn a_hang_in_a_batch_names_no_kernel() {
    let unfinished = "select name from work where extract_arg(arg_set_id, 'unfinished')";
    let batch = "one of 9 kernels of this launch";
    // An older sdk has reported the four kernels before the one that hangs, and shows none after it.
    for (quirks, name, kernels) in [("", "kernel", 14), (NEW_SDK, batch, 18)] {
        let mut host = looking_back(Hip, "hang>300ms").env(SIM, quirks).start();
        host.send("open; graph 9; hanging-graph 9");
        let saved = first_incident(host.directory.path());
        saved.expect(unfinished, name);
        assert_eq!(saved.reported(["kernels", "graphs"]), [kernels, 0]);
    }
}

#[test]
fn kernels_in_flight_at_exit_arrive_or_are_counted() {
    let host = Host::script(Hip).env(SIM, NEW_SDK);
    let run = host.run("open; duration 100000000; launch 2; stream 3; hang; exit 0");
    assert_eq!(run.trace().reported(["kernels", "kernel_time_ns", "lost"]), [2, 200_000_000, 1]);
}

#[test]
fn the_setting_that_avoids_the_sdks_deadlock_is_named_once_work_is_traced() {
    const SETTING: &str = "ROCPROFILER_QUEUE_INTERPOSITION";
    let host = || watching(r#""$0""#, &own_group()).env(SIM, NEW_SDK);
    let with_more_threads = host().env("ROCPROFILER_ASYNC_SIGNAL_HANDLER_THREADS", "64");
    let recording = Host::script(Hip).env(SIM, NEW_SDK);
    for risky in [host(), with_more_threads, recording] {
        let mut risky = risky.start();
        risky.step("open; launch 1");
        risky.wait_to_say(SETTING);
        assert_eq!(risky.finish().stderr.matches(SETTING).count(), 1);
    }
    let dormant = Host::script(Hip).env(SIM, NEW_SDK).dormant();
    assert_eq!(dormant.run("open; launch 1").stderr, "");

    let mut safe = host().env(SETTING, "0").start();
    let hangs: String = (1..=4).map(|stream| format!("stream {stream}; hang; ")).collect();
    safe.step(&format!("open; {hangs} stream 5; launch 1"));
    assert!(!safe.finish().stderr.contains(SETTING));
}
