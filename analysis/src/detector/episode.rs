//! A long stretch in which one unit made no step. A unit is one GPU as one process uses it.
//!
//! An episode says only what its own unit can know. Whether it is a stall depends on the others.

use super::thresholds::Pace;
use crate::events::WorkKind;
use crate::spans::Span;
use gputrail_model::kinds::{CallKind, KernelKind};

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Episode {
    pub span: Span,
    pub ending: Ending,
    /// The time that it took. That is less than its span if it came in pieces, and for a long step it
    /// leaves out the waits.
    pub lost: u64,
    /// 1, or the number of short gaps, short waits or slow kernels within one step that it is made of.
    pub pieces: u32,
    /// When it began. None if the unit had no steps yet.
    pub pace: Option<Pace>,
    /// The range that spans the step in which it lies.
    pub range: Option<String>,
    /// The gap or the receive with which its step began, if that was long enough for an idle spell.
    pub spell: Option<Span>,
    /// When the unit's last exchange before it ended. Units of one group agree on that.
    pub previous_exchange: Option<u64>,
    /// When the first exchange after it ended. Those who waited for the unit went on then.
    pub next_exchange: Option<u64>,
    pub state: State,
}

impl Episode {
    /// When its idle spell ended, or 0 if it had none.
    pub fn resumed(&self) -> u64 {
        self.spell.map_or(0, |spell| spell.end)
    }

    /// Whether it may be a receive that was posted before there was a request to serve.
    pub fn is_early_receive(&self) -> bool {
        matches!(&self.state, State::Waiting(wait) if wait.is_posted_early())
    }

    /// When the unit last made steps without a break.
    pub fn idle_from(&self) -> u64 {
        self.spell.map_or(self.span.start, |spell| spell.start)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Ending {
    Ongoing,
    /// The unit went on, but the vendor never told when the work ended.
    Unseen,
    Seen,
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum State {
    /// The GPU had no work.
    Starved(Starvation),
    /// It was in one kernel, copy or graph.
    Busy(LongWork),
    /// It was in an exchange with other units.
    Waiting(Wait),
    /// It ran a long step of many kernels, such as a prefill.
    Working,
    /// It ran many ordinary kernels between two exchanges, as when one rank evaluates.
    WorkingAlone,
    /// The time between two of its exchanges went in many gaps or copies.
    Detour(Detour),
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Detour {
    /// The time with no work, in copies on the main stream, and in copies on others alone.
    pub gaps: u64,
    pub copies: u64,
    pub side_copies: u64,
    /// On the main stream.
    pub longest_copy: Option<LongWork>,
    /// What the host did meanwhile.
    pub starvation: Starvation,
}

#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Starvation {
    /// The calls that took up a long stretch of it.
    pub calls: Option<CallRun>,
    /// Where in a step the host was.
    pub position: Position,
    /// The part that lies in the step. An idle spell may have come before it.
    pub in_step: Span,
    /// The call that loaded code at its end, which follows a compilation.
    pub load: Option<String>,
    /// The thread that last launched the GPU's work.
    pub thread: Option<u64>,
    /// That thread's ranges that take up half of it, each as its family and its end.
    pub ranges: Vec<(String, u64)>,
    /// Whether the host had waited for the GPU since its last kernel began.
    pub follows_wait: bool,
    /// Whether the host had already launched the work that was to come next.
    pub is_queued: bool,
    /// Whether the GPU has stopped before the last kernel of a graph.
    pub is_within_graph: bool,
    /// Whether the process's calls were traced at all.
    pub has_calls: bool,
    pub resumption: Resumption,
    pub start_up: Option<StartUp>,
}

/// What a unit did first after a gap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Resumption {
    /// A kernel of its own, or an upload of what it then sent.
    #[default]
    OwnWork,
    /// A copy and then a kernel that names no operation: a send as above, or a collective.
    CopyAndAnyExchange,
    Exchange,
}

impl Resumption {
    pub fn with(next: KernelKind) -> Self {
        if next.is_exchange() { Self::Exchange } else { Self::OwnWork }
    }

    /// For when copies came first, and `exchange` was the first kernel.
    pub fn after_copies(exchange: KernelKind) -> Self {
        match exchange {
            KernelKind::Collective => Self::Exchange,
            KernelKind::AnyExchange => Self::CopyAndAnyExchange,
            KernelKind::Compute | KernelKind::PointToPoint | KernelKind::Broadcast => Self::OwnWork,
        }
    }
}

/// How a gap is a part of a program's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum StartUp {
    /// The host loaded code or built a graph, as it has done ever since the unit began.
    WarmUp,
    /// It built a graph, and had yet to launch its first.
    FirstGraphs,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Position {
    /// Where a server waits for requests.
    #[default]
    BetweenSteps,
    /// In a step's range, but before its first launch or after its last.
    AtEdge,
    /// Between two launches in a step's range, where the GPU's own work does not show that.
    WithinRange,
    /// Between two launches of one step.
    WithinStep,
}

/// One call, or many with little time between them.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct CallRun {
    pub span: Span,
    /// The function that took the most time.
    pub name: String,
    pub kind: CallKind,
    /// The calls of that function. It is 1 if one of them took most of the time.
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct LongWork {
    pub name: String,
    pub kind: WorkKind,
    /// The median of its last few instances.
    pub usual: Option<u64>,
    /// How long the other kernels of its step took together, but for those that stalled as it did.
    pub company: u64,
    /// The longest of its own other instances in that step.
    pub sibling: Option<u64>,
    /// Whether an exchange on another stream was unfinished too, and so may be what it waits for.
    pub is_beside_exchange: bool,
    /// Whether most of the unit's kernels run on another stream.
    pub is_on_side_stream: bool,
    /// Whether the host had waited for the GPU since the unit's last exchange, as at the end of a step.
    pub follows_wait: bool,
}

impl LongWork {
    pub fn new(name: String, kind: WorkKind) -> Self {
        Self {
            name,
            kind,
            usual: None,
            company: 0,
            sibling: None,
            is_beside_exchange: false,
            is_on_side_stream: false,
            follows_wait: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Wait {
    pub name: String,
    pub kind: KernelKind,
    pub usual: Option<u64>,
    /// The length of its longest piece.
    pub longest: u64,
    /// The name of the unit's exchange before it, if it came in one piece.
    pub previous_name: Option<String>,
    pub preceded_by: PrecededBy,
    /// Whether the host waited for it before any but brief kernels ran.
    pub is_awaited: bool,
}

/// The kernels before an exchange that the host had not seen end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum PrecededBy {
    /// As with a receive that is posted early.
    Nothing,
    BriefKernels,
    Work,
}

impl Wait {
    pub fn opens_step(&self) -> bool {
        self.preceded_by == PrecededBy::Nothing
    }

    pub fn precedes_work(&self) -> bool {
        self.preceded_by != PrecededBy::Work
    }

    /// Whether it may be a receive that was posted before there was a request to serve.
    pub fn is_posted_early(&self) -> bool {
        self.opens_step() && self.kind != KernelKind::Collective
    }

    /// Whether its host waited for it before a step's work, as a worker does to be told of a request.
    pub fn may_bring_request(&self) -> bool {
        self.precedes_work() && self.is_awaited
    }
}
