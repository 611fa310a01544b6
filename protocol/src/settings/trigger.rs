//! What makes the flight recorder save its window.

use gputrail_model::interest::Interest;
use gputrail_model::time::SECOND;
use std::fmt;
use wildmatch::WildMatch;

pub const STEP: &str = "step";
pub const HANG: &str = "hang";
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

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let limit = humantime::format_duration(std::time::Duration::from_nanos(self.limit));
        write!(out, "{}:{}>{}", self.subject.name(), self.glob, limit.to_string().replace(' ', ""))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Triggers {
    /// A step is far slower than those before it.
    pub step: bool,
    /// How long work may stay unfinished.
    pub hang: Option<u64>,
    pub limits: Vec<Limit>,
}

impl Triggers {
    pub fn usual() -> Self {
        Self { step: true, hang: Some(DEFAULT_HANG), limits: Vec::new() }
    }
}
