//! What a report holds. Its JSON keys are a public interface.

use super::collectives::Matches;
use super::counters::{CounterRow, SampleRow};
use super::idle::{GapRow, IdleRow};
use super::process::ProcessId;
use super::steps::{Percentiles, Source};
use serde::Serialize;

/// Each list of times is sorted, with the most first.
#[derive(Serialize, Default, Debug)]
pub struct Report {
    pub kernels: u64,
    pub copies: u64,
    pub memsets: u64,
    pub api_calls: u64,
    pub kernel_time_ns: u64,
    pub lost: u64,
    /// Of the kernels, copies and memsets.
    pub unfinished: u64,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub simulated: bool,
    /// Why the figures may not cover the whole recording.
    pub warnings: Vec<String>,
    pub hosts: Vec<String>,
    pub triggers: Vec<Trigger>,
    pub stalls: Vec<Stall>,
    pub steps: Option<StepTimes>,
    pub ranks: Vec<RankRow>,
    pub gpus: Vec<GpuRow>,
    pub idle: Vec<IdleRow>,
    pub idle_gaps: Vec<GapRow>,
    pub collectives: Option<Matches>,
    pub top_kernels: Vec<Row>,
    pub transfers: Vec<Row>,
    pub api: Vec<Row>,
    /// By path. A range's time is that of the GPU work launched in it, inner ranges included.
    pub ranges: Vec<Row>,
    pub samples: Vec<SampleRow>,
    pub thread_traces: Vec<ThreadTrace>,
    pub losses: Vec<LossRow>,
    /// The starts and lengths of steps, for the plot.
    #[serde(skip)]
    pub step_points: Vec<(u64, u64)>,
}

#[derive(Serialize, Debug)]
pub struct Stall {
    pub rank: u32,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub side: &'static str,
    /// The range that was slow.
    pub range: Option<String>,
    /// The GPU work or the API call that the rank was in.
    pub cause: Option<String>,
    pub ended: bool,
    /// False if the trace cannot tell that the rank and the side are the cause.
    pub certain: bool,
    pub waiting_ranks: Vec<u32>,
    pub host: Option<String>,
    pub sentence: String,
    #[serde(skip)]
    pub(super) process: ProcessId,
}

#[derive(Serialize, Debug)]
pub struct StepTimes {
    pub source: Source,
    pub range: Option<String>,
    #[serde(flatten)]
    pub times: Percentiles,
}

#[derive(Serialize, Debug)]
pub struct RankRow {
    pub rank: u32,
    pub named_by: &'static str,
    pub host: Option<String>,
    pub pid: u32,
    pub steps: Option<StepTimes>,
    /// At how many collectives, and the skew of those together.
    pub arrived_last: u64,
    pub late_ns: u64,
    #[serde(skip)]
    pub(super) process: ProcessId,
}

#[derive(Serialize, Default, Debug, Clone)]
pub struct Row {
    pub name: String,
    pub count: u64,
    pub time_ns: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub bytes: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub failed: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<CounterRow>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// One process's use of one GPU.
#[derive(Serialize, Debug)]
pub struct GpuRow {
    pub gpu_id: u32,
    pub model: Option<String>,
    pub host: Option<String>,
    pub pid: u32,
    pub process: Option<String>,
    pub rank: Option<u32>,
    pub busy_ns: u64,
    /// From its first work to its last.
    pub span_ns: u64,
}

#[derive(Serialize, Debug)]
pub struct Trigger {
    pub rank: Option<u32>,
    pub time_ns: u64,
    pub trigger: String,
    pub reason: String,
}

#[derive(Serialize, Debug)]
pub struct ThreadTrace {
    pub rank: Option<u32>,
    pub start_ns: u64,
    pub duration_ns: u64,
}

#[derive(Serialize, Debug)]
pub struct LossRow {
    pub kind: String,
    pub cause: String,
    pub count: u64,
}
