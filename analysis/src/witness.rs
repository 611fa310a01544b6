//! What is known of a host and a GPU from outside the traced process.
//!
//! A GPU that has no work looks the same whether its host has stalled or waits for requests. The
//! detector asks a `Witness` which it was, and why.

use crate::events::ProcessId;
use crate::host_facts::Frame;
use crate::report::Reason;
use crate::spans::Span;

/// Whether what a host did is a stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Stalled,
    /// It waited for requests.
    Idle,
    /// It was in a place that has not been seen before, and that may be either.
    Unfamiliar,
    /// The reason is known, but no stack tells a stall from a wait for requests.
    Untold,
}

#[derive(Clone, Debug)]
pub struct Testimony {
    pub standing: Standing,
    pub reason: Reason,
    /// The part of the time in question that the testimony is about.
    pub span: Span,
    /// What follows the colon in a stall's sentence, as in "Python's garbage collector ran".
    pub clause: String,
    pub thread: Option<String>,
    pub stack: Option<Vec<Frame>>,
}

pub trait Witness {
    /// What kept a process from giving its GPU work during `span`. It may be another process of the
    /// job, such as a scheduler. `thread` launched the GPU's work, as a `Call` numbers it. The
    /// detector asks about each GPU's gaps in order of time.
    fn host(&self, process: ProcessId, thread: Option<u64>, span: Span) -> Option<Testimony>;

    /// Whether the operator has said that the program waits for requests in this family of ranges.
    fn is_idle_range(&self, family: &str) -> bool;

    /// A clause that says how a GPU was throttled or faulted during `span`, if it was.
    fn gpu(&self, process: ProcessId, gpu: u32, span: Span) -> Option<String>;
}

/// For a recording that holds nothing from outside.
pub struct NoWitness;

impl Witness for NoWitness {
    fn host(&self, _: ProcessId, _: Option<u64>, _: Span) -> Option<Testimony> {
        None
    }

    fn is_idle_range(&self, _: &str) -> bool {
        false
    }

    fn gpu(&self, _: ProcessId, _: u32, _: Span) -> Option<String> {
        None
    }
}
