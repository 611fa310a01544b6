//! Whether the pipeline can record, and if not, why.

use super::gate::GATE;
use crate::host::threads::{Latch, locked};
use crate::pipeline::reply::Reply;
use gputrail_model::interest::Interest;
use gputrail_model::names::Name;
use gputrail_model::records::Note;
use gputrail_model::vocabulary::{Arg, STOPPED_EVENT};
use std::sync::{Mutex, OnceLock};

/// Why tracing has stopped for good, and when.
pub struct Stopped {
    pub time: u64,
    pub reason: String,
}

impl Stopped {
    pub fn note(&self) -> Note {
        Note {
            concerns: Interest::ALL,
            name: Name::new(STOPPED_EVENT),
            start: self.time,
            end: None,
            args: vec![(Arg::Reason, self.reason.clone())],
        }
    }
}

/// How far the pipeline is able to record.
#[derive(Default)]
pub struct Condition {
    /// Holds the actors' threads back until the first session.
    pub awake: Latch,
    pub stopped: OnceLock<Stopped>,
    /// How many vendors are loading, and not yet in control's hands.
    arriving: Mutex<usize>,
    /// What a vendor does not give the sessions that record now, and why.
    refusal: Mutex<Option<String>>,
}

impl Condition {
    /// Why nothing can be recorded any more.
    pub fn why_off(&self) -> Option<&str> {
        match self.stopped.get() {
            Some(stopped) => Some(&stopped.reason),
            None => GATE.is_shut().then_some("an internal error, or a lack of memory"),
        }
    }

    pub fn set_refusal(&self, why: Option<String>) {
        *locked(&self.refusal) = why;
    }

    pub fn refusal(&self) -> Option<String> {
        locked(&self.refusal).clone()
    }

    pub fn has_arriving_vendor(&self) -> bool {
        *locked(&self.arriving) > 0
    }

    /// No session counts as started until the result is dropped.
    pub fn vendor_arrives(&'static self) -> Reply {
        *locked(&self.arriving) += 1;
        Reply::new(|| *locked(&self.arriving) -= 1)
    }
}
