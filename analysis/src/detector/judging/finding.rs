//! A stall as the judge has found it, before it is put into words.

use crate::detector::episode::{CallRun, LongWork, Wait};
use crate::detector::job::{Member, UnitId};
use crate::events::AbsenceKind;
use crate::report::Side;
use crate::spans::Span;
use crate::witness::Testimony;

/// A process, and its GPU if the finding is about one.
#[derive(Clone, Copy)]
pub struct Party<'a> {
    pub member: &'a Member,
    pub gpu: Option<u32>,
    /// Whether the process uses other GPUs too.
    pub has_other_gpus: bool,
}

impl Party<'_> {
    pub fn is_unit(&self, (process, gpu): UnitId) -> bool {
        (self.member.process, self.gpu) == (process, Some(gpu))
    }
}

impl PartialEq for Party<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.member.process, self.gpu) == (other.member.process, other.gpu)
    }
}

#[derive(Clone)]
pub enum Cause<'a> {
    /// The host was in these calls.
    Calls(&'a CallRun),
    /// The host was in no call. This one, if any, then loaded code.
    Host {
        load: Option<&'a str>,
        has_calls: bool,
    },
    /// The GPU ran only copies, on another stream than its kernels'.
    BesideCopies,
    /// The GPU did not start work that it had been given.
    Queued,
    Work(&'a LongWork),
    Absent(AbsenceKind),
    /// It was in one collective, and its peers in another.
    Mismatch(&'a Wait),
    /// It was in an exchange, and nothing shows what that waited for.
    Wait(&'a Wait),
}

impl Cause<'_> {
    pub fn side(&self) -> Side {
        match self {
            Self::Calls(_) | Self::Host { .. } | Self::BesideCopies | Self::Absent(_) => Side::Host,
            Self::Queued | Self::Work(_) | Self::Mismatch(_) | Self::Wait(_) => Side::Gpu,
        }
    }
}

/// Why the rank or the side may be the wrong one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    MayBeIdle,
    UnfamiliarPlace,
    MayBeOrdinaryWork,
    MayWaitItself,
    /// The waits lie near it in time, but none ends with its next exchange.
    LooseLink,
    /// Its peers were in long work that is not known to be an exchange.
    HiddenWaits,
    Simultaneous,
    LostRecords,
    LaunchesWithoutWork,
    RecordingEnds,
    NoMajority,
    NoCauseShown,
    /// The wait lasts, and some of the job's units are not in it.
    PeerMayRunOn,
    WholeGraph,
    /// It was in a graph, or in a kernel as brief as an exchange, and may have peers.
    MayWaitForPeer,
    CopiesOrHost,
}

#[derive(Clone)]
pub struct Finding<'a> {
    pub party: Party<'a>,
    pub span: Span,
    /// Less than the span if it came in pieces.
    pub lost: u64,
    /// None for a detour, whose pieces need not all lie in the span.
    pub pieces: Option<u32>,
    pub has_ended: bool,
    /// How long after its end the waits for it may last.
    pub aftermath: u64,
    pub cause: Cause<'a>,
    pub range: Option<&'a str>,
    /// What was seen of the host from outside.
    pub testimony: Option<Testimony>,
    /// Those who waited for it, and the name of what most of them waited in.
    pub waiting: Vec<Party<'a>>,
    pub waited_in: Option<&'a str>,
    /// Those who stalled in the same way at the same time.
    pub alongside: Vec<Party<'a>>,
    pub doubt: Option<Doubt>,
}
