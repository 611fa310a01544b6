//! The two parts that an episode can play: it held others up, or it waited.

use super::finding::{Cause, Doubt, Party};
use crate::detector::episode::{Ending, Episode, Starvation, State, Wait};
use crate::detector::thresholds::{MIN_STALL_WITHOUT_STEPS, Pace};
use crate::events::AbsenceKind;
use crate::spans::{Span, Timed};
use crate::witness::Testimony;

/// What a unit shows by itself, with the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    /// It did ordinary work, and so those who waited for it were in no stall either.
    Ordinary,
    /// It is a stall only if others waited for it.
    None,
    Doubtful,
    /// It stopped in the middle of a step, perhaps to wait for another rank's host.
    InStep,
    /// Something of its own held it up.
    Own,
}

/// How long a unit's steps take, and so how long a stall of it must be.
#[derive(Clone, Copy)]
pub struct Scale {
    pub step: u64,
    pub shortest_stall: u64,
    pub is_known: bool,
    /// When the unit's first step was over.
    pub steady_from: Option<u64>,
}

impl Scale {
    pub fn of(pace: Option<Pace>, steady_from: Option<u64>) -> Self {
        match pace {
            Some(pace) => Self {
                step: pace.whole_step(),
                shortest_stall: pace.shortest_stall(),
                is_known: true,
                steady_from,
            },
            None => Self {
                step: MIN_STALL_WITHOUT_STEPS / 8,
                shortest_stall: MIN_STALL_WITHOUT_STEPS,
                is_known: false,
                steady_from,
            },
        }
    }
}

/// What may have held others up.
pub struct Suspect<'a> {
    pub party: Party<'a>,
    /// None for a process that was absent.
    pub episode: Option<&'a Episode>,
    /// The whole time in which it made no step, and the part of it that the proof is about.
    pub span: Span,
    pub proven: Span,
    pub ending: Ending,
    pub scale: Scale,
    pub cause: Cause<'a>,
    pub proof: Proof,
    pub doubt: Option<Doubt>,
    pub testimony: Option<Testimony>,
    /// Whether its stack or a range says that its host waited for requests.
    pub is_seen_idle: bool,
    /// For a process that has ended: for how long before that it had given no work.
    pub idle_before: u64,
}

impl<'a> Suspect<'a> {
    pub fn reach(&self) -> Span {
        match self.ending {
            Ending::Ongoing => Span::unnamed(self.span.start, u64::MAX),
            Ending::Unseen | Ending::Seen => self.span,
        }
    }

    pub fn starvation(&self) -> Option<&'a Starvation> {
        match &self.episode?.state {
            State::Starved(starvation) => Some(starvation),
            State::Detour(detour) => Some(&detour.starvation),
            State::Busy(_) | State::Waiting(_) | State::Working | State::WorkingAlone => None,
        }
    }

    pub fn has_process_ended(&self) -> bool {
        matches!(self.cause, Cause::Absent(AbsenceKind::Ended))
    }

    /// Whether it is a process that ended before a unit began to serve, as before a restart.
    pub fn has_ended_before(&self, other: Scale) -> bool {
        let has_served_with = other.steady_from.is_some_and(|time| time <= self.span.start);
        self.has_process_ended() && !has_served_with
    }

    /// Keeps the strongest proof that is about a time long enough for a stall.
    pub fn prove(&mut self, proof: Proof, span: Span, doubt: Option<Doubt>) {
        if span.length() >= self.scale.shortest_stall && proof > self.proof {
            self.proof = proof;
            self.proven = span;
            self.doubt = doubt;
        }
    }
}

/// A unit in a long exchange.
#[derive(Clone, Copy)]
pub struct Waiter<'a> {
    pub party: Party<'a>,
    pub episode: &'a Episode,
    pub wait: &'a Wait,
    pub scale: Scale,
    /// Whether a lower rank had no work meanwhile, or a prefill ran.
    pub may_have_driver: bool,
}
