//! A GPU's health over time, and what it says about a stretch in which the GPU was slow.

use crate::spans::Span;
use gputrail_model::time::MILLISECOND;
use gputrail_model::units::counted;
use std::collections::{BTreeMap, VecDeque};

/// A reading this close to a stretch of time speaks for it. They come about once a second.
const REACH: u64 = 1200 * MILLISECOND;
/// A busy GPU touches its power cap all day. That is news only below this part of its best clock.
const SLOWED_CLOCK: f64 = 0.85;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gauge {
    /// In hertz, as is the next.
    Clock,
    MemoryClock,
    /// In watts.
    Power,
    /// This and the next three are 1 while they hold the clocks down, and else 0.
    PowerCap,
    Heat,
    PowerBrake,
    HardwareSlowdown,
    /// This and the next two are running totals.
    EccCorrected,
    EccUncorrected,
    Xids,
    LastXid,
}

impl Gauge {
    pub const ALL: [Self; 11] = [
        Self::Clock,
        Self::MemoryClock,
        Self::Power,
        Self::PowerCap,
        Self::Heat,
        Self::PowerBrake,
        Self::HardwareSlowdown,
        Self::EccCorrected,
        Self::EccUncorrected,
        Self::Xids,
        Self::LastXid,
    ];

    /// That of its track in the trace, where users' queries depend on it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Clock => "Clock",
            Self::MemoryClock => "Memory clock",
            Self::Power => "Power",
            Self::PowerCap => "Throttled by power cap",
            Self::Heat => "Throttled by heat",
            Self::PowerBrake => "Throttled by power brake",
            Self::HardwareSlowdown => "Throttled by hardware",
            Self::EccCorrected => "Corrected ECC errors",
            Self::EccUncorrected => "Uncorrected ECC errors",
            Self::Xids => "Xid errors",
            Self::LastXid => "Last Xid",
        }
    }
}

/// Times and values, the oldest first.
pub type Series = VecDeque<(u64, f64)>;

#[derive(Default)]
pub struct Gauges {
    /// By GPU.
    pub series: BTreeMap<(u32, Gauge), Series>,
}

impl Gauges {
    pub fn add(&mut self, gpu: u32, gauge: Gauge, time: u64, value: f64) {
        let series = self.series.entry((gpu, gauge)).or_default();
        if series.back().is_none_or(|&(last, _)| last < time) {
            series.push_back((time, value));
        }
    }

    pub fn forget_before(&mut self, time: u64) {
        for series in self.series.values_mut() {
            while series
                .pop_front_if(|&mut (taken, _)| taken.saturating_add(REACH) < time)
                .is_some()
            {}
        }
    }

    /// The readings in `span`, with the last before it and the first after it if they are near.
    fn around(&self, gpu: u32, gauge: Gauge, span: Span) -> Vec<f64> {
        let Some(series) = self.series.get(&(gpu, gauge)) else { return Vec::new() };
        let first = series.partition_point(|&(time, _)| time < span.start).saturating_sub(1);
        let last = series.partition_point(|&(time, _)| time <= span.end);
        let near = span.start.saturating_sub(REACH)..=span.end.saturating_add(REACH);
        let readings = series.range(first..series.len().min(last + 1));
        readings.filter(|(time, _)| near.contains(time)).map(|&(_, value)| value).collect()
    }

    fn growth(&self, gpu: u32, gauge: Gauge, span: Span) -> u64 {
        match self.around(gpu, gauge, span)[..] {
            [first, .., last] => (last - first) as u64,
            _ => 0,
        }
    }

    /// As in "GPU 3 was throttled to 600 MHz by heat". None if all was well, or nothing is known.
    pub fn clause(&self, gpu: u32, span: Span) -> Option<String> {
        let mut parts = Vec::new();
        if self.growth(gpu, Gauge::Xids, span) > 0 {
            let last = self.around(gpu, Gauge::LastXid, span).pop();
            parts.push(last.map_or("raised an Xid".into(), |xid| format!("raised Xid {xid}")));
        }
        let errors = self.growth(gpu, Gauge::EccUncorrected, span);
        if errors > 0 {
            let errors = counted(errors, "uncorrected ECC error", "uncorrected ECC errors");
            parts.push(format!("had {errors}"));
        }
        parts.extend(self.throttling(gpu, span));
        (!parts.is_empty()).then(|| format!("GPU {gpu} {}", parts.join(" and ")))
    }

    fn throttling(&self, gpu: u32, span: Span) -> Option<String> {
        let was_on = |gauge| self.around(gpu, gauge, span).iter().any(|&value| value > 0.0);
        let slowest = self.around(gpu, Gauge::Clock, span).into_iter().reduce(f64::min);
        let is_slowed = || {
            let clocks = self.series.get(&(gpu, Gauge::Clock)).into_iter().flatten();
            let best = clocks.map(|&(_, hertz)| hertz).fold(0.0, f64::max);
            slowest.is_none_or(|slowest| slowest < SLOWED_CLOCK * best)
        };
        let cause = if was_on(Gauge::Heat) {
            "heat"
        } else if was_on(Gauge::PowerBrake) {
            "its power brake"
        } else if was_on(Gauge::PowerCap) && is_slowed() {
            "its power cap"
        } else if was_on(Gauge::HardwareSlowdown) {
            "its hardware"
        } else {
            return None;
        };
        let clock = slowest.map(|hertz| format!(" to {:.0} MHz", hertz / 1e6));
        Some(format!("was throttled{} by {cause}", clock.unwrap_or_default()))
    }
}
