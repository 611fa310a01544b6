//! What a tracker has found since it was last asked.

use super::episode::Episode;
use super::thresholds::Pace;
use crate::report::StepSource;
use crate::spans::{Span, Timed};

#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Update {
    /// Every episode that ended before this time is in this update or an earlier one.
    pub complete: u64,
    pub units: Vec<UnitUpdate>,
}

#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct UnitUpdate {
    pub gpu: u32,
    pub pace: Option<Pace>,
    /// When its first steps were over. Before that, ranks load and wait for each other.
    pub steady_from: Option<u64>,
    /// When its first kernel began, and the thread that has launched on it of late.
    pub first_launch: Option<(u64, u64)>,
    /// When its last exchange ended.
    pub last_exchange: Option<u64>,
    /// The range that names its steps.
    pub step_range: Option<StepRange>,
    pub steps: Vec<Step>,
    pub episodes: Vec<Episode>,
    /// The episode that it is in, which replaces the one in the last update.
    pub ongoing: Option<Episode>,
    /// Likewise the detour that it is in, of which that episode may be a piece.
    pub ongoing_detour: Option<Episode>,
    /// The longest time with no work that has ended since the last update.
    pub longest_gap: Option<Span>,
    /// When its last work ended. None while it has unfinished work.
    pub idle_since: Option<u64>,
    /// How long it has had work, and how long it has been in exchanges, since the last update.
    pub busy_ns: u64,
    pub exchange_ns: u64,
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct StepRange {
    pub name: String,
    /// False if it holds only a small part of each step, such as its launch.
    pub spans_step: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Step {
    pub span: Span,
    /// Without the idle spells in it.
    pub length: u64,
    /// The pace when it was found.
    pub pace: Pace,
    pub source: StepSource,
    /// Whether a profiler has marked it as a step, so that it is one whatever its length.
    pub is_declared: bool,
    /// A new series begins when steps are found in another way. It may cover the last one's time.
    pub series: u32,
}

impl Timed for Step {
    fn span(&self) -> Span {
        self.span
    }

    fn length(&self) -> u64 {
        self.length
    }
}
