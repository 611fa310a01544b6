//! Counter values as samples on their GPU's tracks.
//!
//! Perfetto moves each value back onto its track's previous sample. So an interval is a 0 at its
//! start and the value at exactly its end, and one that begins where the last ended has no 0: the
//! Compute tab would take that for a second value, and halve its average.

use super::encoder::Encoder;
use gputrail_model::counters::{Counter, Mode, Reading, Unit};
use gputrail_model::fields::{
    COMPUTE_GROUP, counter_event, counter_group, counter_spec, counters, interned,
    interned_counters, packet,
};
use gputrail_model::gpu::Gpu;
use gputrail_model::wire::Write;
use perfetto_sdk_protos_gpu::protos::common::gpu_counter_descriptor::GpuCounterDescriptorMeasureUnit as Measure;

/// Above the advertised ids.
const FIRST_UNADVERTISED_ID: u32 = 1000;
/// Above the groups that Perfetto defines, which share a column with ours.
const FIRST_GROUP_ID: u32 = 100;

/// A counter, as a `GpuCounterDescriptor` has it.
pub(super) struct Spec<'a> {
    pub id: u32,
    pub name: &'a str,
    pub description: &'a str,
    pub unit: Unit,
    pub group: &'a str,
    pub is_default: bool,
    /// The Compute tab joins such a track to kernels by time alone, so a periodic one must not be.
    pub is_compute: bool,
}

fn measures(unit: Unit) -> [Option<Measure>; 2] {
    match unit {
        Unit::None => [None, None],
        Unit::Percent => [Some(Measure::Percent), None],
        Unit::Nanoseconds => [Some(Measure::Nanosecond), None],
        Unit::Hertz => [Some(Measure::Hertz), None],
        Unit::Bytes => [Some(Measure::Byte), None],
        Unit::Kilobytes => [Some(Measure::Kilobyte), None],
        Unit::BytesPerSecond => [Some(Measure::Byte), Some(Measure::Second)],
        Unit::Instructions => [Some(Measure::Instruction), None],
    }
}

pub(super) fn write_specs(out: &mut Vec<u8>, specs: &[Spec]) {
    let mut groups = Vec::new();
    for spec in specs {
        out.message(counters::SPECS, |out| {
            out.uint(counter_spec::ID, spec.id);
            out.bytes(counter_spec::NAME, spec.name);
            out.bytes(counter_spec::DESCRIPTION, spec.description);
            let fields = [counter_spec::NUMERATOR, counter_spec::DENOMINATOR];
            for (field, measure) in fields.into_iter().zip(measures(spec.unit)) {
                if let Some(measure) = measure {
                    out.uint(field, measure as u32);
                }
            }
            if spec.is_default {
                out.uint(counter_spec::IS_DEFAULT, true);
            }
            if spec.is_compute {
                out.uint(counter_spec::GROUPS, COMPUTE_GROUP);
            }
        });
        if !groups.contains(&spec.group) {
            groups.push(spec.group);
        }
    }
    for group in groups {
        // The id is made from the name, so that all processes and sessions of a trace agree.
        let hash = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, group);
        out.message(counters::GROUPS, |out| {
            out.uint(counter_group::ID, FIRST_GROUP_ID + (hash >> 40) as u32);
            out.bytes(counter_group::NAME, group);
            for spec in specs.iter().filter(|spec| spec.group == group) {
                out.uint(counter_group::COUNTERS, spec.id);
            }
        });
    }
}

fn counter_id(position: usize, counter: &Counter) -> u32 {
    counter.advertised.unwrap_or(FIRST_UNADVERTISED_ID + position as u32)
}

impl Encoder {
    pub fn counters(&mut self, gpu: &Gpu, start: u64, end: u64, reading: &Reading) {
        self.describe_gpu(gpu);
        let descriptor = self.descriptor_iid(gpu, reading);
        let mut zeroes = Vec::new();
        let mut values = Vec::new();
        for (position, counter, value) in reading.known() {
            let track = (gpu.id, counter.name.text().into());
            let last_end = self.counter_ends.entry(track).or_default();
            // An interval inside the last one has no room on the track.
            if end > start.max(*last_end) {
                if start > std::mem::replace(last_end, end) {
                    zeroes.push((counter_id(position, counter), 0.0));
                }
                values.push((counter_id(position, counter), value));
            }
        }
        for (time, samples) in [(start, zeroes), (end, values)] {
            if samples.is_empty() {
                continue;
            }
            self.packet(|out| {
                out.uint(packet::TIMESTAMP, time);
                out.message(packet::COUNTERS, |out| {
                    out.uint(counter_event::DESCRIPTOR, descriptor);
                    for (id, value) in samples {
                        out.message(counter_event::COUNTERS, |out| {
                            out.uint(counter_event::ID, id);
                            out.double(counter_event::VALUE, value);
                        });
                    }
                });
            });
        }
    }

    fn descriptor_iid(&mut self, gpu: &Gpu, Reading { view, .. }: &Reading) -> u32 {
        if let Some(iid) = self.known_iid(interned::COUNTERS, view.id) {
            return iid;
        }
        let specs = view.counters.iter().enumerate().map(|(position, counter)| Spec {
            id: counter_id(position, counter),
            name: counter.name.text(),
            description: &counter.description,
            unit: counter.unit,
            group: &counter.group,
            is_default: false,
            is_compute: view.mode == Mode::PerKernel,
        });
        let specs: Vec<_> = specs.collect();
        self.intern(interned::COUNTERS, view.id, |out| {
            out.message(interned_counters::DESCRIPTOR, |out| write_specs(out, &specs));
            out.uint(interned_counters::GPU, gpu.id);
        })
    }
}
