//! Periodic samples in a file, on either vendor.

use crate::support::host::{Finished, Host, Running, Vendor};
use crate::support::trace::Trace;
use crate::support::wait_until;

on_both_vendors!(
    the_gpus_in_use_are_sampled_and_totals_are_differenced,
    an_overflow_is_reported_and_sampling_goes_on,
    what_does_not_fit_in_one_pass_is_left_out,
    samples_that_cannot_be_had_cost_one_line_and_not_the_timeline,
);

/// A track's last row only ends its last interval.
pub const SAMPLES: &str =
    "create perfetto view sample as select * from (select gpu_id, track.name, value, ts,
    lead(ts) over (partition by track_id order by ts) - ts as dur
    from counter join gpu_counter_track track on track.id = track_id) where dur is not null;";

/// With its value in every sample of the first GPU.
pub fn counter(vendor: Vendor) -> (&'static str, u32) {
    vendor.pick(("dram__bytes_read.sum", 20), ("TCC_HIT_sum", 16 * 7 + 120))
}

fn sampling(vendor: Vendor, names: &str) -> Host {
    Host::script(vendor).env("GPUTRAIL_SAMPLE", names).env("GPUTRAIL_SAMPLE_PERIOD", "2ms")
}

/// Lets the program run until its file has samples on this many tracks, and then some.
fn sample_until(mut host: Running, tracks: usize) -> Finished {
    let trace = Trace(host.directory.path().join(format!("{}.pftrace", host.child.0.id())));
    let sql = format!("{SAMPLES} select 1 from sample group by gpu_id, name having count(*) > 20");
    host.step("sleep 500");
    wait_until("there are samples", || {
        trace.table(&sql).is_none_or(|rows| rows.lines().count() >= tracks)
    });
    host.finish()
}

fn the_gpus_in_use_are_sampled_and_totals_are_differenced(vendor: Vendor) {
    let (name, value) = counter(vendor);
    let mut host = sampling(vendor, name).env("GPUTRAIL_SIM", "mixed").start();
    host.step("open; duration 500000000; launch 1; device 3; launch 1");
    let run = sample_until(host, 2).quiet();
    let trace = run.trace();
    trace.expect_launches(2);
    let values =
        format!("{SAMPLES} select distinct gpu_id, cast(value as int) from sample order by 1");
    trace.expect(&values, &format!("0|{value}\n3|{}", vendor.pick(4 * value, value)));
    // They lie on the timeline, and stay out of the Compute tab.
    trace.expect(
        "select count(*) > 0, (select count(*) from gpu_counter_group where group_id = 6) from counter join kernel
        on counter.ts between kernel.ts and kernel.ts + kernel.dur",
        "1|0",
    );
    if vendor == Vendor::Cuda {
        trace.expect(&format!("{SAMPLES} select distinct dur from sample"), "2000000");
    }
}

fn an_overflow_is_reported_and_sampling_goes_on(vendor: Vendor) {
    let (name, value) = counter(vendor);
    let mut host = sampling(vendor, name)
        .env("GPUTRAIL_SIM", "overflow=2,version=".to_owned() + vendor.pick("28", "10000"))
        .start();
    host.step("open; launch 1");
    host.wait_to_say("overflowed");
    let run = sample_until(host, 1).said(&["overflowed", "goes on"]);
    run.trace()
        .expect("select kind, cause, count > 0 from loss", "counters|dropped by the vendor|1");
    let after = format!(
        "{SAMPLES} select distinct cast(value as int) from sample where ts > (select ts from slice where name = 'Records lost')"
    );
    run.trace().expect(&after, &value.to_string());
    run.trace().expect(
        "select max(ts) - min(ts) < 200e9 from (select ts from counter union select ts from slice)",
        "1",
    );
}

fn what_does_not_fit_in_one_pass_is_left_out(vendor: Vendor) {
    let mut host = sampling(vendor, "default").start();
    host.step("open; launch 1");
    sample_until(host, 7).quiet().trace().expect("select count(*) from gpu_counter_track", "7");

    let (fitting, too_many) = vendor.pick(
        (
            "sm__cycles_active.sum sm__cycles_active.max",
            "sm__throughput.avg.pct_of_peak_sustained_elapsed",
        ),
        ("TA_TA_BUSY TA_FLAT_WAVEFRONTS", "TA_BUFFER_WAVEFRONTS"),
    );
    let mut host = sampling(vendor, &format!("{fitting} {too_many}")).start();
    host.step("open; launch 1");
    sample_until(host, 2)
        .said(&["one pass", too_many])
        .trace()
        .expect("select count(*) from gpu_counter_track", "2");
}

fn samples_that_cannot_be_had_cost_one_line_and_not_the_timeline(vendor: Vendor) {
    let failing = vendor
        .pick("fail=cuptiPmSamplingDecodeData", "fail=rocprofiler_sample_device_counting_service");
    for (quirk, advice) in
        [("no-privilege", "run as root"), ("counters-held", "stop it"), (failing, &failing[5..])]
    {
        let mut host = sampling(vendor, "on").env("GPUTRAIL_SIM", quirk).start();
        host.step("open; launch 5; device 1; launch 5");
        wait_until("it says why", || !host.stderr().is_empty());
        host.finish().said(&[advice]).trace().expect_launches(10);
    }
}

/// The simulator stops each decode long before it has given all that it holds.
#[test]
fn nvidias_samples_keep_up_with_the_gpu() {
    let host = sampling(Vendor::Cuda, counter(Vendor::Cuda).0);
    let run = host.run_alone("open; launch 1; sleep 1500; launch 1; sleep 20").quiet();
    run.trace().expect("select max(ts) > (select max(ts) from kernel) from counter", "1");
}

#[test]
fn amds_ratios_cover_one_interval_each() {
    let mut host = sampling(Vendor::Hip, "GPU_UTIL TCC_HIT_sum").start();
    host.step("open; launch 1");
    let sql = format!("{SAMPLES} select distinct name, cast(value as int) from sample order by 1");
    sample_until(host, 2).quiet().trace().expect(&sql, "GPU_UTIL|100\nTCC_HIT_sum|232");
}
