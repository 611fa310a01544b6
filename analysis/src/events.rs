//! What happened in a recording, in no file format's terms.
//!
//! All times are nanoseconds on one clock. Events come only roughly in order of time, since vendors
//! deliver records late. A machine or a process is announced before any event that names it.

use crate::host_facts::Fact;
use crate::names::{NameId, Names};
use crate::spans::Span;

/// Processes are numbered from 0, in the order in which they are announced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId(pub u32);

impl ProcessId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Machine {
        machine: u32,
    },
    HostName {
        machine: u32,
        name: &'a str,
    },
    /// The kernel's id for one boot. Times from two boots of a machine do not share a clock.
    Boot {
        machine: u32,
        id: NameId,
    },
    /// What to add to a time to get the nanoseconds since 1970. The sum wraps.
    WallClock {
        offset: u64,
    },
    Gpu {
        machine: u32,
        gpu: u32,
        model: NameId,
    },
    Process {
        process: ProcessId,
        machine: u32,
        pid: u32,
    },
    ProcessName {
        process: ProcessId,
        name: NameId,
    },
    Rank {
        process: ProcessId,
        rank: u32,
    },
    Work(Work<'a>),
    Call(Call),
    /// A call that had not returned when its file ended. Its span has only a start.
    OpenCall(Call),
    Range(Range),
    /// A range that had not ended when its file did. Its span has only a start.
    OpenRange(Range),
    Sample(Sample),
    Trigger {
        process: ProcessId,
        time: u64,
        trigger: NameId,
        reason: NameId,
    },
    ThreadTrace {
        process: ProcessId,
        span: Span,
    },
    /// Records that the recording counted and could not keep.
    Loss {
        process: ProcessId,
        kind: NameId,
        cause: NameId,
        count: u64,
    },
    /// The process ran on with no tracing.
    TracingStopped {
        process: ProcessId,
        reason: NameId,
    },
    /// The recording leaves out what the process's GPUs did in this time. These come in order.
    Unrecorded {
        process: ProcessId,
        span: Span,
    },
    Absence(Absence),
    /// What was seen of a machine from outside its processes, which need not be announced.
    Host {
        machine: u32,
        fact: &'a Fact,
    },
    Flaw(Flaw<'a>),
    /// The next file may hold the same processes again.
    EndOfFile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum WorkKind {
    Kernel,
    Copy,
    Memset,
    /// One launch of a graph whose nodes were not traced.
    Graph,
}

/// Something that a GPU did.
#[derive(Clone, Copy, Debug)]
pub struct Work<'a> {
    pub process: ProcessId,
    pub gpu: u32,
    pub kind: WorkKind,
    pub span: Span,
    pub stream: Option<u64>,
    pub graph: Option<u64>,
    pub graph_node: Option<u64>,
    /// Shared with the call that submitted it, and so by all nodes of one graph launch.
    pub submission: Option<u64>,
    /// The path of the ranges around that call, as in `step > decode`.
    pub range: Option<NameId>,
    /// 1 for all but a batch of copies.
    pub count: u64,
    pub bytes: u64,
    /// Whether it is a copy from or to host memory that is known not to be pinned.
    pub is_pageable: bool,
    /// If so, its span ends where it was last seen.
    pub is_unfinished: bool,
    /// The hardware counters that were read for it.
    pub counters: &'a [(NameId, f64)],
}

/// A call of a vendor's API.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub process: ProcessId,
    /// Tells the threads of a process apart. It is not the system's thread id.
    pub thread: u64,
    pub span: Span,
    /// Shared with the work that it submitted.
    pub submission: Option<u64>,
    pub has_failed: bool,
}

/// A stretch of time that the program has named.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub process: ProcessId,
    /// As a call's. A range that belongs to no thread has a number that no thread has.
    pub thread: u64,
    pub span: Span,
}

/// A time in which a process could not run, as seen from outside it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Absence {
    pub process: ProcessId,
    pub kind: AbsenceKind,
    /// While it lasts, it ends where it was last seen.
    pub span: Span,
    pub is_over: bool,
    /// For how long before its end a process had given its GPU no work, as in Python's teardown.
    pub idle_before: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AbsenceKind {
    /// By a signal, a debugger or a freezer.
    Stopped,
    /// It was killed, it crashed or it exited.
    Ended,
}

/// One value of a counter that is read periodically.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub machine: u32,
    pub gpu: u32,
    /// The interval that the value covers, with the counter's name.
    pub span: Span,
    pub value: f64,
}

/// A reason why events may be missing with no `Loss` to count them.
#[derive(Clone, Copy, Debug)]
pub enum Flaw<'a> {
    /// A daemon's buffer dropped some.
    Gap,
    /// Some could not be placed in time.
    UnknownClock,
    /// A process did not finish its file.
    EndsEarly,
    /// A file could not be read to its end, as this sentence says.
    Damage(&'a str),
}

/// Taking more events would need more memory than is allowed. The text says what there is too much of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TooLarge(pub &'static str);

impl std::fmt::Display for TooLarge {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.0)
    }
}

impl std::error::Error for TooLarge {}

pub trait Consumer {
    /// `names` has the text of every name in the event.
    fn take(&mut self, event: Event, names: &mut Names) -> Result<(), TooLarge>;
}

/// Two consumers share one pass.
impl<A: Consumer, B: Consumer> Consumer for (A, B) {
    fn take(&mut self, event: Event, names: &mut Names) -> Result<(), TooLarge> {
        self.0.take(event, names)?;
        self.1.take(event, names)
    }
}

impl<C: Consumer> Consumer for Option<C> {
    fn take(&mut self, event: Event, names: &mut Names) -> Result<(), TooLarge> {
        self.as_mut().map_or(Ok(()), |consumer| consumer.take(event, names))
    }
}
