//! The shorter ways to say the same, which `report` must read as the trace processor does.

use super::writer::{Value, Writer};
use super::{MS, report, rows};
use crate::support::trace::Trace;
use gputrail_model::fields::{
    CLOCK_BOOTTIME, DEFAULT_CLOCK, DEFAULT_TRACK, EVENT_DEFAULTS, INTERNED_NAME, SLICE_BEGIN,
    SLICE_END, clocks, interned, kernel, packet, stage,
};
use gputrail_model::vocabulary::Arg;
use gputrail_model::wire::Write;

const OWN_CLOCK: u32 = 64;

fn on_clock(writer: &mut Writer, clock: u32, time: u64, body: &[u8]) {
    writer.packet(|out| {
        out.uint(packet::CLOCK_ID, clock);
        out.uint(packet::TIMESTAMP, time);
        out.bytes(packet::RENDER_STAGE, body);
    });
}

#[test]
fn defaults_and_an_incremental_clock_place_events() {
    let mut writer = Writer::new(0, None);
    let track = writer.pid;
    writer.packet(|out| {
        out.message(packet::DEFAULTS, |defaults| {
            defaults.uint(DEFAULT_CLOCK, OWN_CLOCK);
            defaults.message(EVENT_DEFAULTS, |events| events.uint(DEFAULT_TRACK, track));
        });
        out.message(packet::CLOCKS, |snapshot| {
            snapshot.message(clocks::CLOCKS, |clock| {
                clock.uint(clocks::ID, CLOCK_BOOTTIME);
                clock.uint(clocks::TIMESTAMP, 50 * MS);
            });
            snapshot.message(clocks::CLOCKS, |clock| {
                clock.uint(clocks::ID, OWN_CLOCK);
                clock.uint(clocks::TIMESTAMP, 123u32);
                // Incremental, in microseconds.
                clock.uint(clocks::IS_INCREMENTAL, true);
                clock.uint(clocks::UNIT, 1000u32);
            });
        });
    });
    let (begin, end) =
        (writer.event(SLICE_BEGIN, "cuda_runtime", "cudaFree"), writer.event(SLICE_END, "", ""));
    let work = writer.render_stage("work", MS, &[]);
    writer.timed(1000, packet::TRACK_EVENT, &begin);
    on_clock(&mut writer, CLOCK_BOOTTIME, 52 * MS, &work);
    // It names the track that the begin had by default.
    writer.end(5000);
    writer.timed(500, packet::RENDER_STAGE, &work);
    writer.timed(0, packet::TRACK_EVENT, &begin);
    writer.timed(250, packet::TRACK_EVENT, &end);

    let directory = tempfile::tempdir().unwrap();
    let trace = Trace(directory.path().join("trace"));
    std::fs::write(&trace.0, writer.finish()).unwrap();
    trace.expect(
        "select ts / 1000, dur / 1000 from slice order by ts, dur",
        "51000|5000\n52000|1000\n56500|250\n56500|1000",
    );
    let found = trace.report();
    assert_eq!(trace.reported(["start_ns", "duration_ns"]), [51 * MS, 6_500_000]);
    assert_eq!(rows(&found["api"], &["count", "time_ns"]), "2|5250000");
    assert_eq!(
        rows(&found["idle_gaps"], &["start_ns", "duration_ns", "call"]),
        "53000000|3500000|cudaFree"
    );
    assert_eq!(found["warnings"], serde_json::json!([]));
}

#[test]
fn an_event_on_an_unknown_clock_is_left_out_with_a_warning() {
    let mut writer = Writer::new(0, None);
    let work = writer.render_stage("work", MS, &[]);
    on_clock(&mut writer, OWN_CLOCK, MS, &work);
    let found = report(&writer.finish());
    assert!(found["kernels"] == 0 && found["warnings"][0].as_str().unwrap().contains("clock"));
}

#[test]
fn an_arg_may_be_on_the_interned_kernel_and_the_launch_wins() {
    let mut writer = Writer::new(0, None);
    let shared = writer.args(
        kernel::ARGS,
        &[(Arg::Range.name(), Value::Text("shared")), ("cycles", Value::Real(1.0))],
    );
    writer.define(interned::KERNELS, 9, |out| {
        out.bytes(INTERNED_NAME, "work");
        out.extend(shared);
    });
    let own = [(Arg::Range.name(), Value::Text("own")), ("cycles", Value::Real(4.0))];
    for (turn, args) in (1..).zip([&[][..], &own, &[]]) {
        let mut body = writer.render_stage("work", turn, args);
        body.uint(stage::KERNEL, 9u32);
        writer.timed(turn * MS, packet::RENDER_STAGE, &body);
    }
    writer.kernel("other", 9 * MS, 9 * MS + 1, &[]);
    let found = report(&writer.finish());
    assert_eq!(rows(&found["ranges"], &["name", "count", "time_ns"]), "shared|2|4\nown|1|2");
    assert_eq!(rows(&found["top_kernels"][0]["counters"], &["count", "mean"]), "3|2.0");
}
