//! Hardware counters in no vendor's terms: what a session asks for, what a GPU offers, and what
//! was measured.

pub mod catalogue;
pub mod request;

use crate::gpu::Gpu;
use crate::session::SessionId;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    PerKernel,
    Periodic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    #[default]
    None,
    Percent,
    Nanoseconds,
    Hertz,
    Bytes,
    Kilobytes,
    BytesPerSecond,
    Instructions,
}

impl Unit {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Percent => "%",
            Self::Nanoseconds => "ns",
            Self::Hertz => "Hz",
            Self::Bytes => "B",
            Self::Kilobytes => "KB",
            Self::BytesPerSecond => "B/s",
            Self::Instructions => "inst",
        }
    }
}

/// How the values of a counter's hardware instances become one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reduction {
    #[default]
    Sum,
    Mean,
    Min,
    Max,
}

impl Reduction {
    /// None if there is no instance, or the vendor has no number for one.
    pub fn apply(self, instances: &[f64]) -> Option<f64> {
        let all = instances.iter().copied();
        let value = match self {
            _ if all.clone().any(f64::is_nan) => None,
            Self::Sum => all.reduce(|a, b| a + b),
            Self::Mean => all.reduce(|a, b| a + b).map(|sum| sum / instances.len() as f64),
            Self::Min => all.reduce(f64::min),
            Self::Max => all.reduce(f64::max),
        };
        value.filter(|value| value.is_finite())
    }
}

#[derive(Debug)]
pub struct Counter {
    pub name: crate::names::Name,
    /// The number that the data source advertises for it, if it does.
    pub advertised: Option<u32>,
    pub description: String,
    pub unit: Unit,
    pub group: String,
    pub reduction: Reduction,
    /// The vendor's own handle for what is measured.
    pub source: u64,
}

/// The counters that one session sees on one GPU.
#[derive(Debug)]
pub struct View {
    pub id: u64,
    pub mode: Mode,
    pub session: SessionId,
    pub trace: u64,
    pub counters: Vec<Arc<Counter>>,
}

/// A value, or none, for each counter of a view.
#[derive(Clone, Debug)]
pub struct Reading {
    pub view: Arc<View>,
    pub values: Vec<Option<f64>>,
}

impl Reading {
    /// Each counter that has a value, with its position in the view.
    pub fn known(&self) -> impl Iterator<Item = (usize, &Counter, f64)> {
        let pairs = self.view.counters.iter().zip(&self.values).enumerate();
        pairs.filter_map(|(index, (counter, value))| Some((index, &**counter, (*value)?)))
    }
}

/// What a whole GPU did between two times.
#[derive(Clone, Debug)]
pub struct Sample {
    pub gpu: &'static Gpu,
    pub start: u64,
    pub end: u64,
    pub reading: Reading,
}

/// Names one launch of a kernel: the platform, and the vendor's number for the launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaunchId(pub u8, pub u32);
