//! What a comparison holds. Its JSON keys are a public interface.

use crate::report::Breakdown;
use serde::Serialize;

/// All times are means for one step of one GPU.
#[derive(Debug, Serialize)]
pub struct Diff {
    /// After over before.
    pub step_ratio: f64,
    pub verdict: Verdict,
    /// How far from 1 noise alone could put the ratio. Null with too few steps, or where the slow
    /// steps hide a change that is sure.
    pub noise: Option<f64>,
    pub before: RunSteps,
    pub after: RunSteps,
    /// The rank whose own change the others only wait for. If there is one, the lists are of it alone.
    pub rank: Option<u32>,
    /// The same for one of that rank's several GPUs, as the run after numbers it.
    pub gpu_id: Option<u32>,
    /// What takes the GPU's time. The largest change is first.
    pub changes: Vec<Change>,
    /// The ranges and calls that changed too. They hold or wait for the same time.
    pub related: Vec<Change>,
    pub simulated: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Slower,
    Faster,
    /// Any difference is within the noise.
    Unchanged,
    /// They differ, but have too few steps to measure the noise.
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct RunSteps {
    pub step_ns: u64,
    /// On each GPU: those that were compared, and the one-off ones that were not.
    pub steps: u64,
    pub steps_left_out: u64,
    pub gpus: u64,
    pub breakdown: Breakdown,
    /// The lengths of one GPU's steps, for the plot.
    #[serde(skip)]
    pub lengths: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Kernel,
    /// A copy or a memset.
    Copy,
    /// The GPU idled while the host was in this call.
    IdleInCall,
    /// The GPU idled while the host was in this range, and in no call.
    IdleInRange,
    /// The GPU idled, and the host was in no call and no range but the step.
    Idle,
    /// The GPU idled although its next work had been launched.
    IdleQueued,
    /// The GPU work that was launched in this range.
    RangeWork,
    /// The host's time in this range.
    Range,
    /// The host's time in this call.
    Call,
}

impl ChangeKind {
    pub fn is_gpu_time(self) -> bool {
        !matches!(self, Self::RangeWork | Self::Range | Self::Call)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Both,
    New,
    Gone,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub name: String,
    pub kind: ChangeKind,
    pub before_ns: u64,
    pub after_ns: u64,
    /// How often it occurs in a step.
    pub before_count: f64,
    pub after_count: f64,
    pub presence: Presence,
    /// False if it cannot be told from noise.
    pub certain: bool,
}
