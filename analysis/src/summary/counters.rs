//! Hardware counters: their values for each kernel, and periodic samples for each GPU.

use crate::events::Sample;
use crate::names::{NameId, Names};
use crate::report::{CounterRow, SampleRow};
use crate::spans::Timed;
use std::collections::BTreeMap;

/// Pairs of a kernel and a counter, and pairs of a GPU and a counter, each.
const MAX_ROWS: usize = 1 << 17;

#[derive(Clone, Copy)]
struct Values {
    count: u64,
    min: f64,
    max: f64,
    weighted_sum: f64,
    weight: f64,
}

impl Values {
    fn row(self, name: String) -> CounterRow {
        // Rounding must not put the mean of equal values beside them.
        let mean = (self.weighted_sum / self.weight).clamp(self.min, self.max);
        CounterRow { name, count: self.count, min: self.min, mean, max: self.max }
    }
}

#[derive(Default)]
pub struct Counters {
    /// By kernel and counter.
    kernels: BTreeMap<(NameId, NameId), Values>,
    /// By machine, GPU and counter.
    samples: BTreeMap<(u32, u32, NameId), Values>,
    pub has_overflowed: bool,
}

/// False if there is no room.
fn add<K: Ord>(table: &mut BTreeMap<K, Values>, key: K, value: f64, weight: f64) -> bool {
    if table.len() >= MAX_ROWS && !table.contains_key(&key) {
        return false;
    }
    // A ratio whose divisor was 0 has no value.
    if value.is_finite() {
        let none = Values { count: 0, min: value, max: value, weighted_sum: 0.0, weight: 0.0 };
        let values = table.entry(key).or_insert(none);
        (values.min, values.max) = (values.min.min(value), values.max.max(value));
        values.count += 1;
        values.weighted_sum += value * weight;
        values.weight += weight;
    }
    true
}

impl Counters {
    pub fn add_kernel(&mut self, kernel: NameId, values: &[(NameId, f64)]) {
        for &(counter, value) in values {
            self.has_overflowed |= !add(&mut self.kernels, (kernel, counter), value, 1.0);
        }
    }

    /// A sample weighs as much as the interval that it covers.
    pub fn add_sample(&mut self, sample: Sample) {
        let key = (sample.machine, sample.gpu, sample.span.name);
        let weight = sample.span.length().max(1) as f64;
        self.has_overflowed |= !add(&mut self.samples, key, sample.value, weight);
    }

    pub fn of_kernel(&self, kernel: NameId, names: &Names) -> Vec<CounterRow> {
        let own =
            self.kernels.range((kernel, NameId::UNNAMED)..).take_while(|(key, _)| key.0 == kernel);
        let mut rows: Vec<_> =
            own.map(|(key, values)| values.row(counter_name(key.1, names))).collect();
        rows.sort_by(|a, b| a.name.cmp(&b.name));
        rows
    }

    pub fn samples(&self, names: &Names, host: impl Fn(u32) -> Option<String>) -> Vec<SampleRow> {
        let row = |(&(machine, gpu_id, name), values): (_, &Values)| SampleRow {
            gpu_id,
            host: host(machine),
            counter: values.row(counter_name(name, names)),
        };
        let mut rows: Vec<_> = self.samples.iter().map(row).collect();
        rows.sort_by(|a, b| {
            (&a.host, a.gpu_id, &a.counter.name).cmp(&(&b.host, b.gpu_id, &b.counter.name))
        });
        rows
    }
}

/// Cut short, since every row has a copy. No vendor's is as long.
fn counter_name(name: NameId, names: &Names) -> String {
    gputrail_model::names::printable(names.text(name).as_bytes(), 256)
}
