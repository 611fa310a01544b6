//! What happened, in no vendor's terms. Times are `CLOCK_BOOTTIME` nanoseconds.

use crate::counters::{LaunchId, Reading, Sample};
use crate::gpu::{Gpu, Platform};
use crate::interest::Interest;
use crate::kernel::SharedKernel;
use crate::kinds::CallKind;
use crate::names::Name;
use crate::vocabulary::{Arg, GRAPH_SLICE, MEMSET_SLICE};
use crate::words::{Words, pair};
use std::num::NonZeroU64;

/// Ties an API call to the GPU work it submitted. No other process uses the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Submission(pub NonZeroU64);

/// Moves one vendor's correlation ids to a stretch of numbers that is this process's own.
#[derive(Clone, Copy)]
pub struct SubmissionSpace(u64);

impl SubmissionSpace {
    /// Numbers stay below 2^63, which SQL would read as negative.
    pub fn new(random: u64) -> Self {
        Self(random >> 2)
    }

    /// Vendors use 0 for "none".
    #[inline]
    pub fn submission(self, id: u64) -> Option<Submission> {
        NonZeroU64::new(id).and_then(|id| id.checked_add(self.0)).map(Submission)
    }
}

crate::named_enum! {
    /// Each is named as its slice is. H is the host, D a device, A an array and P a peer.
    pub enum Direction {
        Unknown = "Memcpy",
        HtoD = "Memcpy HtoD",
        DtoH = "Memcpy DtoH",
        HtoA = "Memcpy HtoA",
        AtoH = "Memcpy AtoH",
        AtoA = "Memcpy AtoA",
        AtoD = "Memcpy AtoD",
        DtoA = "Memcpy DtoA",
        DtoD = "Memcpy DtoD",
        HtoH = "Memcpy HtoH",
        PtoP = "Memcpy PtoP",
    }
}

#[derive(Clone, Debug)]
pub enum Operation {
    Kernel {
        kernel: SharedKernel,
        grid: [u32; 3],
    },
    /// A vendor may report a batch of `count` copies as one.
    Copy {
        direction: Direction,
        bytes: Option<u64>,
        count: u32,
        /// Whether the vendor says that the host's memory is not pinned.
        is_pageable: bool,
    },
    Memset {
        bytes: Option<u64>,
    },
    /// One launch of this executable graph, whose nodes were not traced.
    Graph {
        id: u32,
    },
    /// Unfinished kernels of one launch, which the vendor reports only when all have ended. So any of
    /// them may be the one that runs.
    Batch {
        name: Name,
        kernels: u32,
    },
}

impl Operation {
    /// The name of its slice in a trace.
    pub fn name(&self) -> &str {
        match self {
            Self::Kernel { kernel, .. } => kernel.name.function.text(),
            Self::Copy { direction, .. } => direction.name(),
            Self::Memset { .. } => MEMSET_SLICE,
            Self::Graph { .. } => GRAPH_SLICE,
            Self::Batch { name, .. } => name.text(),
        }
    }

    /// How many kernels, copies, memsets or graphs it is.
    #[inline]
    pub fn count(&self) -> u64 {
        match self {
            Self::Copy { count, .. } | Self::Batch { kernels: count, .. } => (*count).into(),
            Self::Kernel { .. } | Self::Memset { .. } | Self::Graph { .. } => 1,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueKind {
    Channel,
    Numbered,
    /// The vendor names none.
    Unnamed,
}

/// The hardware's own lane for work, which is not a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue {
    pub kind: QueueKind,
    pub number: u32,
}

impl Queue {
    pub const UNNAMED: Self = Self { kind: QueueKind::Unnamed, number: 0 };

    pub const fn channel(number: u32) -> Self {
        Self { kind: QueueKind::Channel, number }
    }

    pub const fn numbered(number: u32) -> Self {
        Self { kind: QueueKind::Numbered, number }
    }
}

/// A kernel, copy, memset or whole graph that ran.
#[derive(Clone, Debug)]
pub struct Work {
    pub start: u64,
    pub end: u64,
    pub submission: Option<Submission>,
    pub gpu: &'static Gpu,
    pub queue: Queue,
    pub context: u32,
    /// The number by which the vendor's counters know a kernel's launch.
    pub launch: u32,
    /// Left to correlation where only the call knows it.
    pub stream: Option<u32>,
    /// The executable graph and the node.
    pub graph: Option<(u32, NonZeroU64)>,
    /// The ranges open around the submitting call, outermost first. Correlation fills it in.
    pub range: Option<Name>,
    pub operation: Operation,
}

/// All of a piece of work but its times, its ids and its graph node, as a key.
pub type Shape = Words;

impl Work {
    /// Whether it is sure to hold no counted reference, so that dropping it does nothing.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        let Self {
            start: _,
            end: _,
            submission: _,
            gpu: _,
            queue: _,
            context: _,
            launch: _,
            stream: _,
            graph: _,
            range,
            operation,
        } = self;
        let is_counted = match operation {
            Operation::Kernel { kernel, grid: _ } => matches!(kernel, SharedKernel::Counted(_)),
            Operation::Batch { .. } => true,
            Operation::Copy { .. } | Operation::Memset { .. } | Operation::Graph { .. } => false,
        };
        !is_counted && range.is_none()
    }

    /// Whether both are kernels with one shape. It is quicker than comparing their shapes.
    #[inline(always)]
    pub fn is_same_kernel_shape(&self, other: &Self) -> bool {
        let Self {
            start: _,
            end: _,
            submission: _,
            gpu,
            queue,
            context,
            launch: _,
            stream,
            graph,
            range,
            operation,
        } = self;
        let (Operation::Kernel { kernel, grid }, Operation::Kernel { kernel: its, grid: its_grid }) =
            (operation, &other.operation)
        else {
            return false;
        };
        kernel.id() == its.id()
            && grid == its_grid
            && std::ptr::eq(*gpu, other.gpu)
            && (*queue, *context, *stream) == (other.queue, other.context, other.stream)
            && graph.map(|(graph, _)| graph) == other.graph.map(|(graph, _)| graph)
            && range.as_ref().map(Name::id) == other.range.as_ref().map(Name::id)
    }

    #[inline]
    pub fn shape(&self) -> Shape {
        let (what, size, depth) = match &self.operation {
            Operation::Kernel { kernel, grid: [x, y, z] } => (kernel.id() << 2, pair(*x, *y), *z),
            Operation::Copy { direction, bytes, count, is_pageable } => {
                let what =
                    u64::from(*count) << 8 | u64::from(*is_pageable) << 7 | *direction as u64;
                (what << 2 | 1, bytes.unwrap_or(0), bytes.is_some().into())
            }
            Operation::Memset { bytes } => (2, bytes.unwrap_or(0), bytes.is_some().into()),
            Operation::Graph { id } => (3, (*id).into(), 0),
            Operation::Batch { kernels, .. } => (3, (*kernels).into(), 1),
        };
        let has = u64::from(self.stream.is_some()) << 1 | u64::from(self.graph.is_some());
        let range = self.range.as_ref().map_or(0, Name::id);
        Words([
            what << 4 | (self.queue.kind as u64) << 2 | has,
            size,
            pair(depth, self.stream.unwrap_or(0)),
            pair(self.queue.number, self.context),
            pair(
                self.gpu.id << 3 | u32::from(self.gpu.platform.api),
                self.graph.map_or(0, |(graph, _)| graph),
            ),
            range,
        ])
    }
}

/// Work that has no end yet. Its start is the earliest that the vendor knows, or 0.
#[derive(Clone, Debug)]
pub struct Unfinished {
    pub work: Work,
    /// If not, it is lost to every session but the look-back.
    pub comes_again: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    /// Shown wherever it is called.
    Plain,
    /// Hides the `Inner` calls that share its submission.
    Outer,
    Inner,
}

#[derive(Debug)]
pub struct Function {
    pub name: Name,
    pub platform: &'static Platform,
    pub category: Interest,
    pub layer: Layer,
    /// False only where the function surely puts no work on a GPU.
    pub may_submit: bool,
    pub kind: CallKind,
}

/// What a call's arguments say about work whose own record lacks it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WorkHints {
    pub stream: Option<u32>,
    pub bytes: Option<NonZeroU64>,
    pub direction: Option<Direction>,
}

/// An API call that returned.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub start: u64,
    pub end: u64,
    pub submission: Option<Submission>,
    pub function: &'static Function,
    pub thread: u32,
    /// 0 for success.
    pub result: u32,
    pub hints: WorkHints,
}

const _: () = assert!(size_of::<Work>() <= 112 && size_of::<Call>() <= 64);

#[derive(Clone, Debug)]
pub struct Label {
    pub name: Name,
    pub domain: Option<Name>,
}

/// A place on one of a thread's range stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    pub stack: u8,
    pub depth: u8,
}

/// One end of a range. Correlation pairs these into `Range`s.
#[derive(Clone, Debug)]
pub enum Edge {
    Push { time: u64, thread: u32, level: Level, label: Label },
    Pop { time: u64, thread: u32, level: Level },
    Start { time: u64, id: u64, label: Label },
    End { time: u64, id: u64 },
}

/// A range that lasts long is sent twice: first without its end, then whole.
#[derive(Clone, Debug)]
pub struct Range {
    pub serial: u64,
    /// None for a range that may end on another thread.
    pub thread: Option<u32>,
    pub label: Label,
    pub start: u64,
    pub end: RangeEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeEnd {
    NotYet,
    At(u64),
    /// Too many ranges were open to wait for this one's end. It stays open in the trace.
    Forgotten,
}

#[derive(Clone, Debug)]
pub struct Mark {
    pub time: u64,
    pub thread: u32,
    pub category: Interest,
    pub label: Label,
    pub detail: Option<(Arg, Name)>,
}

/// Something that gputrail itself did, as a slice or an instant.
#[derive(Clone, Debug)]
pub struct Note {
    /// The sessions that show it.
    pub concerns: Interest,
    pub name: Name,
    pub start: u64,
    pub end: Option<u64>,
    pub args: Vec<(Arg, String)>,
}

/// A record that joins the pipeline by neither lane nor buffer.
#[derive(Clone, Debug)]
pub enum OutOfBand {
    /// This launch is being measured. It comes before the kernel's record.
    Launching(LaunchId),
    /// With no readings if nothing came of it.
    Measured(LaunchId, Vec<Reading>),
    Samples(Vec<Sample>),
    Note(Note),
    /// The note that tracing has stopped for good.
    Stopped(Note),
}

/// A kernel that correlation has joined with its counters.
#[derive(Clone, Debug)]
pub struct Measured {
    pub work: Work,
    pub readings: Vec<Reading>,
}
