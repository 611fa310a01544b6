//! What makes the flight recorder save its window.

use gputrail_model::interest::Interest;
use gputrail_model::time::SECOND;
use std::fmt;
use wildmatch::WildMatch;

pub const STEP: &str = "step";
pub const HANG: &str = "hang";
pub const IDLE: &str = "idle";
pub const DEFAULT_HANG: u64 = 3 * SECOND;

gputrail_model::named_enum! {
    pub enum Subject {
        Range = "range",
        Kernel = "kernel",
        Api = "api",
    }
}

impl Subject {
    pub fn needs(self) -> Interest {
        match self {
            Self::Range => Interest::RANGES,
            Self::Kernel => Interest::WORK,
            Self::Api => Interest::CALLS,
        }
    }
}

/// Something with a matching name lasts longer than `limit`.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub subject: Subject,
    pub glob: WildMatch,
    pub limit: u64,
}

fn as_typed(time: u64) -> String {
    humantime::format_duration(std::time::Duration::from_nanos(time)).to_string().replace(' ', "")
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}>{}", self.subject.name(), self.glob, as_typed(self.limit))
    }
}

/// A limit on a GPU's steps, or on its idling.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PaceLimit {
    StepTime(u64),
    /// In multiples of the usual step.
    StepFactor(f64),
    Idle(u64),
}

impl fmt::Display for PaceLimit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::StepTime(time) => write!(out, "{STEP}>{}", as_typed(time)),
            Self::StepFactor(factor) => write!(out, "{STEP}>{factor}x"),
            Self::Idle(time) => write!(out, "{IDLE}>{}", as_typed(time)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Triggers {
    /// A stall has ended.
    pub step: bool,
    /// How long a stall may last without ending.
    pub hang: Option<u64>,
    pub limits: Vec<Limit>,
    pub pace_limits: Vec<PaceLimit>,
}

impl Triggers {
    pub fn usual() -> Self {
        Self { step: true, hang: Some(DEFAULT_HANG), ..Self::default() }
    }

    /// Whether any of them needs the stall detector.
    pub fn need_steps(&self) -> bool {
        self.step || self.hang.is_some() || !self.pace_limits.is_empty()
    }

    /// The length from which the operator calls any idle spell a stall.
    pub fn never_idle_for(&self) -> Option<u64> {
        let on_idling = |limit: &PaceLimit| match *limit {
            PaceLimit::Idle(time) => Some(time),
            PaceLimit::StepTime(_) | PaceLimit::StepFactor(_) => None,
        };
        self.pace_limits.iter().filter_map(on_idling).min()
    }
}
