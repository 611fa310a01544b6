//! Triggers that have fired: which of them get a file, and where the files go.

pub mod directory;
pub mod schedule;
pub mod throttle;

use crate::settings::trigger::HANG;

/// A trigger that has fired.
#[derive(Clone, Debug, PartialEq)]
pub struct Incident {
    /// When its condition came true, which is before it was noticed.
    pub time: u64,
    pub trigger: String,
    pub reason: String,
    /// None unless it is a stall.
    pub harm: Option<Harm>,
}

/// What the cool-down knows of a stall.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Harm {
    /// How long it had lasted at the incident's time.
    pub length: u64,
    /// The same for stalls of one rank that have one cause.
    pub cause: u64,
}

impl Incident {
    /// For a trigger that is no stall, such as a limit.
    pub fn new(time: u64, trigger: impl ToString, reason: String) -> Self {
        Self { time, trigger: trigger.to_string(), reason, harm: None }
    }

    pub fn is_hang(&self) -> bool {
        self.trigger == HANG
    }

    pub fn began(&self) -> u64 {
        self.time.saturating_sub(self.harm.map_or(0, |harm| harm.length))
    }
}
