//! What a sampler sees of a machine.
//!
//! Pids and thread ids are those that each process has of itself. Containers may repeat them, so a
//! `process` is known by the id of its track in the trace.

use crate::gauges::Gauge;
use crate::spans::Span;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Frame {
    pub function: String,
    pub file: String,
    pub line: u32,
}

/// Of a deeper stack, the innermost frames are kept.
pub const MAX_FRAMES: usize = 256;

/// A Python stack, innermost first. It is empty where there is none, or none could be read.
pub type Stack = Arc<[Arc<Frame>]>;

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Process {
        process: u64,
        pid: u32,
        name: String,
    },
    Thread {
        process: u64,
        tid: u32,
        name: String,
        /// What the thread's calls have for their `thread` in a file.
        track: u64,
    },
    /// It replaces the thread's last one if they start together.
    Activity {
        process: u64,
        tid: u32,
        activity: Activity,
    },
    /// The process's cgroup had used up its CPU quota in the period that ended by then.
    Throttled {
        process: u64,
        time: u64,
    },
    Ended {
        process: u64,
        time: u64,
    },
    Reading {
        gpu: u32,
        gauge: Gauge,
        time: u64,
        value: f64,
    },
    /// A `watch` has seen more of this run than its file holds, and has learnt for it.
    Watched,
    /// A glob of `--idle-in`.
    IdleIn(String),
    IdlePlace(IdlePlace),
}

/// One wait of a thread, or a run of samples in which it did the same thing in the same place.
#[derive(Clone, Debug, PartialEq)]
pub struct Activity {
    pub start: u64,
    /// The time of its last sample. It is presumed to go on from there to `end`.
    pub last_seen: u64,
    pub end: u64,
    pub state: State,
    pub stack: Stack,
}

impl Activity {
    /// How much of `span` it accounts for. 0 unless it was sampled in it.
    pub fn share_of(&self, span: Span) -> u64 {
        if self.last_seen < span.start || self.start > span.end {
            return 0;
        }
        Span::unnamed(self.start, self.end).overlap(span).max(1)
    }
}

/// A place where the program has been found to wait for requests.
#[derive(Clone, Debug, PartialEq)]
pub struct IdlePlace {
    /// What began before this is judged as if the place were not known.
    pub since: u64,
    pub state: State,
    pub stack: Stack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    Running,
    /// It runs in a function that asks for input without waiting.
    Polling,
    /// It runs Python's garbage collector.
    Collecting,
    /// It waits for the GIL, which the thread with this id holds.
    Gil(u32),
    /// It waits for a lock, a semaphore or a condition.
    Lock,
    Sleep,
    /// It reads or writes a file.
    File,
    /// It waits to read from a pipe.
    Pipe,
    /// It waits for a socket, for its standard input, or for any of several descriptors.
    Receive,
    /// It waits for room in a pipe or a socket.
    Send,
    /// It waits for a child process to end.
    Child,
    /// It waits in a GPU's kernel driver.
    Driver,
    /// It waits in some other system call, or in one that cannot be told.
    Blocked,
    Stopped,
    /// It could run, and has no CPU.
    Starved,
    /// It spends its time on page faults.
    Faulting,
}

impl State {
    const ALL: [Self; 16] = [
        Self::Running,
        Self::Polling,
        Self::Collecting,
        Self::Gil(0),
        Self::Lock,
        Self::Sleep,
        Self::File,
        Self::Pipe,
        Self::Receive,
        Self::Send,
        Self::Child,
        Self::Driver,
        Self::Blocked,
        Self::Stopped,
        Self::Starved,
        Self::Faulting,
    ];

    /// As in the trace, where users' queries depend on it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Polling => "polling",
            Self::Collecting => "gc",
            Self::Gil(_) => "gil",
            Self::Lock => "lock",
            Self::Sleep => "sleep",
            Self::File => "file",
            Self::Pipe => "pipe",
            Self::Receive => "receive",
            Self::Send => "send",
            Self::Child => "child",
            Self::Driver => "driver",
            Self::Blocked => "blocked",
            Self::Stopped => "stopped",
            Self::Starved => "cpu_starved",
            Self::Faulting => "page_faults",
        }
    }

    pub fn named(name: &[u8], gil_holder: u32) -> Option<Self> {
        match Self::ALL.into_iter().find(|state| state.name().as_bytes() == name)? {
            Self::Gil(_) => Some(Self::Gil(gil_holder)),
            state => Some(state),
        }
    }

    /// Whether the thread is on a CPU, so that its line changes from one sample to the next.
    pub fn is_busy(self) -> bool {
        matches!(self, Self::Running | Self::Polling | Self::Collecting | Self::Faulting)
    }
}
