//! Counters for each kernel, and periodic samples.

use super::writer::{Value, Writer};
use super::{MS, line, report, rows, text_report};
use gputrail_model::fields::{
    COMPUTE_GROUP, counter_event, counter_spec, counters, interned, interned_counters, packet,
};
use gputrail_model::vocabulary::Arg;
use gputrail_model::wire::Write;

const MEMORY_GROUP: u32 = 5;
const FIGURES: [&str; 5] = ["name", "count", "min", "mean", "max"];

fn describe(writer: &mut Writer, iid: u32, gpu: u32, name: &str, group: u32) {
    writer.define(interned::COUNTERS, iid, |out| {
        out.uint(interned_counters::GPU, gpu);
        out.message(interned_counters::DESCRIPTOR, |descriptor| {
            descriptor.message(counters::SPECS, |spec| {
                spec.uint(counter_spec::ID, 7u32);
                spec.bytes(counter_spec::NAME, name);
                spec.uint(counter_spec::GROUPS, group);
            });
        });
    });
}

fn sample(writer: &mut Writer, descriptor: u32, time: u64, value: f64) {
    let mut body = Vec::new();
    body.uint(counter_event::DESCRIPTOR, descriptor);
    body.message(counter_event::COUNTERS, |counter| {
        counter.uint(counter_event::ID, 7u32);
        counter.double(counter_event::VALUE, value);
    });
    writer.timed(time, packet::COUNTERS, &body);
}

#[test]
fn a_kernel_has_the_counters_among_its_args() {
    let mut writer = Writer::new(0, None);
    describe(&mut writer, 1, 0, "sm__cycles", COMPUTE_GROUP);
    for (turn, (name, cycles)) in
        (1..).zip([("gemm", 10.0), ("norm", 7.5), ("gemm", 30.0), ("gemm", f64::NAN)])
    {
        let args = [
            (Arg::Waves.name(), Value::Real(1.5)),
            ("sm__cycles", Value::Real(cycles)),
            ("dram__bytes", Value::Real(4096.0)),
        ];
        writer.kernel(name, 2 * turn * MS, (2 * turn + 1) * MS, &args);
        sample(&mut writer, 1, 2 * turn * MS, 0.0);
        sample(&mut writer, 1, (2 * turn + 1) * MS, cycles);
    }
    writer.kernel("plain", 20 * MS, 20 * MS + 1, &[]);
    let trace = writer.finish();
    let found = report(&trace);
    let kernels = &found["top_kernels"];
    assert_eq!(
        rows(&kernels[0]["counters"], &FIGURES),
        "dram__bytes|3|4096.0|4096.0|4096.0\nsm__cycles|2|10.0|20.0|30.0"
    );
    assert_eq!(rows(&kernels[1]["counters"], &["mean"]), "4096.0\n7.5");
    assert!(kernels[2].get("counters").is_none() && rows(&found["samples"], &FIGURES).is_empty());
    assert_eq!(line(&text_report(&trace), "sm__cycles"), "sm__cycles 2 10 20 30");
}

#[test]
fn samples_weigh_as_their_intervals_and_the_opening_zero_is_none() {
    let mut writer = Writer::new(0, None);
    describe(&mut writer, 1, 0, "dram_percent", MEMORY_GROUP);
    describe(&mut writer, 2, 3, "dram_percent", MEMORY_GROUP);
    for (descriptor, time, value) in
        [(1, 10, 0.0), (2, 10, 0.0), (1, 11, 80.0), (2, 12, 0.0), (1, 14, 40.0), (2, 14, 5.0)]
    {
        sample(&mut writer, descriptor, time * MS, value);
    }
    let trace = writer.finish();
    assert_eq!(
        rows(&report(&trace)["samples"], &["gpu_id", "name", "count", "min", "mean", "max"]),
        "0|dram_percent|2|40.0|50.0|80.0\n3|dram_percent|2|0.0|2.5|5.0"
    );
    assert_eq!(line(&text_report(&trace), "3 "), "3 dram_percent 2 0 2.500 5");
}
