//! What makes the flight recorder save its window.

use gputrail_model::interest::Interest;
use gputrail_model::time::SECOND;
use std::fmt;
use wildmatch::WildMatch;

pub const STEP: &str = "step";
pub const HANG: &str = "hang";
pub const DEFAULT_HANG: u64 = 3 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Range,
    Kernel,
    Api,
}

impl Subject {
    pub const ALL: [Self; 3] = [Self::Range, Self::Kernel, Self::Api];

    pub fn name(self) -> &'static str {
        ["range", "kernel", "api"][self as usize]
    }

    pub fn needs(self) -> Interest {
        [Interest::RANGES, Interest::WORK, Interest::CALLS][self as usize]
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

/// A trigger that has fired.
#[derive(Clone, Debug, PartialEq)]
pub struct Incident {
    /// When its condition came true, which is before it was noticed.
    pub time: u64,
    pub trigger: String,
    pub reason: String,
}

impl Incident {
    pub fn is_hang(&self) -> bool {
        self.trigger == HANG
    }
}
