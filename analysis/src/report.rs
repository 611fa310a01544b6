//! What a report holds. Its JSON keys are a public interface.

use crate::events::ProcessId;
use crate::host_facts::Frame;
use crate::host_state::HostState;
use crate::spans::Span;

/// Each list of times is sorted, with the most first.
#[derive(Default, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Report {
    pub kernels: u64,
    pub copies: u64,
    pub memsets: u64,
    /// Launches of graphs that were recorded whole. Their kernels are in no other figure.
    pub graphs: u64,
    pub graph_time_ns: u64,
    pub api_calls: u64,
    pub kernel_time_ns: u64,
    pub lost: u64,
    /// Of the kernels, copies and memsets.
    pub unfinished: u64,
    pub start_ns: u64,
    /// The same in RFC 3339 and UTC. Null if the recording has no wall clock.
    pub start_time: Option<String>,
    pub duration_ns: u64,
    pub simulated: bool,
    /// Why the figures may not cover the whole recording.
    pub warnings: Vec<String>,
    /// Says what the figures keep to, if that is not the whole recording.
    pub selection: Option<String>,
    pub hosts: Vec<String>,
    pub triggers: Vec<Trigger>,
    pub findings: Vec<Finding>,
    /// Summed over the GPUs.
    pub breakdown: Breakdown,
    /// The longest. `stall_count` and `recurring` count them all.
    pub stalls: Vec<Stall>,
    pub stall_count: u64,
    pub recurring: Vec<Recurring>,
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
    /// By name. These are the host's times.
    pub range_times: Vec<RangeTimes>,
    pub samples: Vec<SampleRow>,
    pub thread_traces: Vec<ThreadTrace>,
    pub losses: Vec<LossRow>,
    /// GPU by GPU, and in order of time.
    pub step_breakdown: Vec<StepRow>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub unit_steps: Vec<UnitSteps>,
    /// The starts and lengths of steps, for the plot.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub step_points: Vec<(u64, u64)>,
    /// Whether there are Python stacks to tell a stall from a wait for requests.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub has_stacks: bool,
}

impl Report {
    pub fn span(&self) -> Span {
        Span::unnamed(self.start_ns, self.start_ns.saturating_add(self.duration_ns))
    }
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Stall {
    pub rank: u32,
    pub pid: u32,
    /// Null for a process that was stopped or ended before it was seen to use a GPU.
    pub gpu_id: Option<u32>,
    pub start_ns: u64,
    /// When it began, in RFC 3339 and UTC. Null if the recording has no wall clock.
    pub time: Option<String>,
    pub duration_ns: u64,
    pub side: Side,
    pub reason: Reason,
    /// The range that was slow.
    pub range: Option<String>,
    /// The GPU work or the API call that the rank was in.
    pub cause: Option<String>,
    /// Innermost first.
    pub stack: Option<Vec<Frame>>,
    /// The name of the stack's thread.
    pub thread: Option<String>,
    pub ended: bool,
    /// False if the trace cannot tell that the rank and the side are the cause.
    pub certain: bool,
    /// In order.
    pub waiting_ranks: Vec<u32>,
    pub host: Option<String>,
    pub sentence: String,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub process: ProcessId,
}

impl Stall {
    pub fn span(&self) -> Span {
        Span::unnamed(self.start_ns, self.start_ns.saturating_add(self.duration_ns))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum Side {
    Host,
    Gpu,
}

impl Side {
    /// As in the JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Gpu => "gpu",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum Reason {
    ApiCall,
    Gc,
    Gil,
    Running,
    Io,
    Lock,
    Sleep,
    Stopped,
    Ended,
    CpuStarved,
    PageFaults,
    Kernel,
    Copy,
    Mismatch,
    Unknown,
}

impl Reason {
    /// As in the JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::ApiCall => "api_call",
            Self::Gc => "gc",
            Self::Gil => "gil",
            Self::Running => "running",
            Self::Io => "io",
            Self::Lock => "lock",
            Self::Sleep => "sleep",
            Self::Stopped => "stopped",
            Self::Ended => "ended",
            Self::CpuStarved => "cpu_starved",
            Self::PageFaults => "page_faults",
            Self::Kernel => "kernel",
            Self::Copy => "copy",
            Self::Mismatch => "mismatch",
            Self::Unknown => "unknown",
        }
    }
}

/// Stalls of one rank that have the same cause.
#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Recurring {
    pub rank: u32,
    pub host: Option<String>,
    pub side: Side,
    pub reason: Reason,
    pub cause: Option<String>,
    pub count: u64,
    pub time_ns: u64,
    pub longest_ns: u64,
    /// Of the recording's duration, from 0 to 1.
    pub share: f64,
    pub sentence: String,
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct StepTimes {
    pub source: StepSource,
    pub range: Option<String>,
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub times: Percentiles,
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct RankRow {
    pub rank: u32,
    pub named_by: &'static str,
    pub host: Option<String>,
    pub pid: u32,
    pub steps: Option<StepTimes>,
    /// At how many collectives, and the skew of those together.
    pub arrived_last: u64,
    pub late_ns: u64,
    pub breakdown: Breakdown,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub process: ProcessId,
}

#[derive(Default, Debug, Clone)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Row {
    pub name: String,
    /// A kernel's, where it says more than the name.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub signature: Option<String>,
    pub count: u64,
    pub time_ns: u64,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "is_zero"))]
    pub bytes: u64,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "is_zero"))]
    pub failed: u64,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Vec::is_empty"))]
    pub counters: Vec<CounterRow>,
}

#[cfg(feature = "serde")]
fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// One process's use of one GPU.
#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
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
    pub breakdown: Breakdown,
}

/// Compute, communication and copies are each the time in which some such work ran.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Breakdown {
    pub compute_ns: u64,
    pub communication_ns: u64,
    /// With compute and communication at once.
    pub overlap_ns: u64,
    /// Memsets too.
    pub copy_ns: u64,
    pub idle_ns: u64,
    /// Busy and idle.
    pub total_ns: u64,
}

impl Breakdown {
    pub fn busy_ns(&self) -> u64 {
        self.total_ns.saturating_sub(self.idle_ns)
    }

    pub fn exposed_communication_ns(&self) -> u64 {
        self.communication_ns.saturating_sub(self.overlap_ns)
    }
}

impl std::iter::Sum for Breakdown {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            compute_ns: sum.compute_ns.saturating_add(part.compute_ns),
            communication_ns: sum.communication_ns.saturating_add(part.communication_ns),
            overlap_ns: sum.overlap_ns.saturating_add(part.overlap_ns),
            copy_ns: sum.copy_ns.saturating_add(part.copy_ns),
            idle_ns: sum.idle_ns.saturating_add(part.idle_ns),
            total_ns: sum.total_ns.saturating_add(part.total_ns),
        })
    }
}

/// One step on one GPU.
#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct StepRow {
    pub rank: u32,
    pub gpu_id: u32,
    pub start_ns: u64,
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub breakdown: Breakdown,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub process: ProcessId,
}

/// The steps of one GPU as one process uses it.
#[derive(Debug)]
pub struct UnitSteps {
    pub process: ProcessId,
    pub gpu: u32,
    pub rank: u32,
    /// From its first work to its last.
    pub whole: Recorded,
    /// In order and apart. Of very many steps, a sample from the whole run is kept.
    pub steps: Vec<Recorded>,
}

/// A stretch of time, with its length less what the recording leaves out.
#[derive(Clone, Copy, Debug)]
pub struct Recorded {
    pub span: Span,
    pub length: u64,
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Finding {
    pub kind: FindingKind,
    pub sentence: String,
    /// What is at stake on the GPU where it is most, that GPU's rank, and the share of its time.
    pub time_ns: u64,
    pub rank: u32,
    pub share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum FindingKind {
    LaunchBound,
    DrainedQueue,
    ExposedCommunication,
    SlowRank,
    PageableCopies,
    SlowCalls,
    HostBound,
    QueuedWork,
    RecurringStall,
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct RangeTimes {
    pub name: String,
    pub time_ns: u64,
    pub mean_ns: u64,
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub times: Percentiles,
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Trigger {
    pub rank: Option<u32>,
    pub time_ns: u64,
    pub trigger: String,
    pub reason: String,
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct ThreadTrace {
    pub rank: Option<u32>,
    pub start_ns: u64,
    pub duration_ns: u64,
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct LossRow {
    pub kind: String,
    pub cause: String,
    pub count: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum MatchedBy {
    Time,
    Order,
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Matches {
    /// On the rank that has the most.
    pub count: u64,
    pub matched_by: MatchedBy,
    /// Its count is of those that were matched.
    pub skew: Percentiles,
    pub largest: Vec<CollectiveRow>,
    /// For each rank, in their order: how often it was last, and the skew of those times together.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub arrived_last: Vec<(u64, u64)>,
    /// For each GPU that ran collectives, as one process uses it.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub lateness: Vec<Lateness>,
}

#[derive(Debug)]
pub struct Lateness {
    pub process: ProcessId,
    pub gpu: u32,
    pub times_last: u64,
    /// For how long others waited for it in all, and at most in one collective.
    pub time_ns: u64,
    pub worst_ns: u64,
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct CollectiveRow {
    pub name: String,
    /// When the first rank arrived.
    pub start_ns: u64,
    pub skew_ns: u64,
    pub first_rank: u32,
    pub last_rank: u32,
    pub first_gpu_id: u32,
    pub last_gpu_id: u32,
    pub ranks: u32,
    /// Whether it was running on all of them at once.
    pub overlapped: bool,
}

#[derive(Debug, Clone)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct CounterRow {
    pub name: String,
    pub count: u64,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct SampleRow {
    pub gpu_id: u32,
    pub host: Option<String>,
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub counter: CounterRow,
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct IdleRow {
    pub host_in: HostState,
    pub count: u64,
    pub time_ns: u64,
}

#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct GapRow {
    pub rank: u32,
    pub gpu_id: u32,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub host_in: HostState,
    pub call: Option<String>,
}

/// What marks each step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum StepSource {
    Ranges,
    GraphLaunches,
    /// The host waits for the GPU.
    Waits,
    /// A kernel comes back.
    Kernels,
    Collectives,
}

#[derive(Debug, Default, Clone, Copy)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Percentiles {
    pub count: u64,
    pub p50_ns: u64,
    pub p90_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
}

/// A time in nanoseconds since 1970, in RFC 3339 and UTC. None if it lies before 1970.
pub fn utc(unix_ns: u64) -> Option<String> {
    let since_epoch = std::time::Duration::from_nanos(i64::try_from(unix_ns).ok()? as u64);
    Some(humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + since_epoch).to_string())
}
