//! Explains a time in which a GPU had none of a process's work, by what the host was doing.

use super::innermost::Innermost;
use super::launches::{HostCall, Launches};
use crate::host_state::HostState;
use crate::names::{NameId, Names};
use crate::spans::{Span, Timed};
use gputrail_model::kinds::CallKind;

/// Work starts within this time of its launch if the GPU is free.
const LAUNCH_LATENCY_NS: u64 = 10_000;
/// Where nothing says otherwise, a shorter gap is the GPU's own turnaround between two kernels.
pub const MIN_GAP_NS: u64 = 20_000;
/// A host that takes longer than this between two launches does more than launch.
const MAX_LAUNCH_GAP_NS: u64 = 1_000_000;
/// Gaps are one launch-bound stretch if no more than this much work lies between them.
const MAX_WORK_IN_STRETCH: u32 = 4;
/// A gap that is longer than this would have emptied the queue without the wait before it.
const MAX_DRAIN_NS: u64 = 20_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// The GPU's own time between two pieces of work that were both queued.
    Turnaround,
    /// The next work had been launched long before. It waited for an event, or the GPU ran work that
    /// the recording does not hold.
    Queued,
    /// The host was launching, but more slowly than the GPU finished.
    Launching,
    /// The host had waited for the GPU, and so had nothing queued.
    AfterWait,
    /// The host had been held by a copy of pageable memory.
    PageableCopy,
    /// One call, such as an allocation, took most of the time.
    InCall,
    /// The host did something else, or waited for something else.
    Host,
}

impl Cause {
    pub const ALL: [Self; 7] = [
        Self::Turnaround,
        Self::Queued,
        Self::Launching,
        Self::AfterWait,
        Self::PageableCopy,
        Self::InCall,
        Self::Host,
    ];

    /// Whether the GPU waited for the host.
    pub fn is_starvation(self) -> bool {
        !matches!(self, Self::Turnaround | Self::Queued)
    }
}

/// A part of a gap in which the host stayed in one call and one range.
#[derive(Clone, Copy)]
pub struct Piece {
    pub span: Span,
    pub call: Option<NameId>,
    pub range: Option<NameId>,
}

pub struct Gap<'a> {
    pub span: Span,
    pub cause: Cause,
    /// The wait or the call that the cause speaks of.
    pub culprit: Option<NameId>,
    /// They cover it. A GPU's own turnaround has none.
    pub pieces: &'a [Piece],
    /// False where the recording has no calls, or they have been forgotten.
    pub are_calls_known: bool,
}

impl Gap<'_> {
    /// Where the host spent the largest part of it.
    pub fn host_state(&self, names: &Names) -> HostState {
        let outside = if self.are_calls_known { HostState::NoCall } else { HostState::Unknown };
        let mut times = [0u64; HostState::ALL.len()];
        for piece in self.pieces {
            let state = piece.call.map_or(outside, |call| names.traits(call).host_state());
            times[state as usize] += piece.span.length();
        }
        HostState::ALL.into_iter().max_by_key(|&state| times[state as usize]).unwrap_or(outside)
    }

    /// The function that takes up half of it or more.
    pub fn main_call(&self) -> Option<NameId> {
        main_call(self.pieces, self.span)
    }
}

/// A weighted majority vote finds the only candidate in one pass.
fn main_call(pieces: &[Piece], gap: Span) -> Option<NameId> {
    let mut candidate = None;
    let mut lead = 0u64;
    for piece in pieces.iter().filter(|piece| piece.call.is_some()) {
        let length = piece.span.length();
        if piece.call == candidate {
            lead += length;
        } else {
            candidate = if length > lead { piece.call } else { candidate };
            lead = lead.abs_diff(length);
        }
    }
    let own = pieces.iter().filter(|piece| piece.call == candidate);
    let time: u64 = own.map(|piece| piece.span.length()).sum();
    candidate.filter(|_| time >= gap.length().div_ceil(2))
}

/// What a GPU ran on both sides of a gap.
pub struct Neighbours {
    /// Of the work after it, or 0.
    pub submission: u64,
    /// Whether either is a copy of pageable memory.
    pub has_pageable_copy: bool,
    /// How much work has run since the GPU last waited for the host.
    pub work_since_starved: u32,
    /// Whether its process has other GPUs, which a wait of the host's may be for.
    pub has_other_gpus: bool,
}

/// Explains the gaps of one GPU, which must come in order.
pub struct Explainer<'a> {
    calls: Innermost<'a, HostCall>,
    ranges: Innermost<'a, Span>,
    launches: &'a Launches<'a>,
    /// Work with a lower submission was launched before the recording began.
    first_submission: u64,
    /// Calls before this have been forgotten, but for the long ones.
    complete_from: u64,
    pieces: Vec<Piece>,
}

impl<'a> Explainer<'a> {
    /// `calls` and `ranges` are in order of their starts.
    pub fn new(
        calls: &'a [HostCall],
        ranges: &'a [Span],
        launches: &'a Launches<'a>,
        complete_from: u64,
    ) -> Self {
        Self {
            calls: Innermost::new(calls),
            ranges: Innermost::new(ranges),
            launches,
            first_submission: launches
                .first_submission()
                .filter(|_| complete_from == 0)
                .unwrap_or(0),
            complete_from: if calls.is_empty() { u64::MAX } else { complete_from },
            pieces: Vec::new(),
        }
    }

    pub fn explain(&mut self, span: Span, around: &Neighbours, names: &Names) -> Gap<'_> {
        let launch = self.launches.of(around.submission);
        let is_queued = match launch {
            Some(launch) => launch.span.end.saturating_add(LAUNCH_LATENCY_NS) <= span.start,
            None => {
                span.length() < MIN_GAP_NS
                    || (1..self.first_submission).contains(&around.submission)
            }
        };
        self.pieces.clear();
        if is_queued && span.length() < MIN_GAP_NS {
            return Gap {
                span,
                cause: Cause::Turnaround,
                culprit: None,
                pieces: &[],
                are_calls_known: true,
            };
        }
        // A thread that only watches for results holds no launch up.
        let holds_launch_up = |call: &&HostCall| {
            names.traits(call.span.name).call.waits_for_gpu()
                && launch.is_none_or(|launch| launch.thread == call.thread)
        };
        let wait = self.calls.all_at(span.start).find(holds_launch_up).map(|call| call.span.name);
        self.divide(span);
        let (cause, culprit) = if is_queued {
            (Cause::Queued, None)
        } else {
            self.why_not_launched(span, wait, launch, around, names)
        };
        let are_calls_known = !Span::unnamed(0, self.complete_from).fills(span);
        Gap { span, cause, culprit, pieces: &self.pieces, are_calls_known }
    }

    fn divide(&mut self, gap: Span) {
        let mut time = gap.start;
        while time < gap.end {
            let (call, call_until) = self.calls.at(time);
            let (range, range_until) = self.ranges.at(time);
            let end = gap.end.min(call_until).min(range_until);
            self.pieces.push(Piece {
                span: Span::unnamed(time, end),
                call: call.map(|call| call.span.name),
                range: range.map(|range| range.name),
            });
            time = end;
        }
    }

    fn why_not_launched(
        &self,
        gap: Span,
        wait: Option<NameId>,
        launch: Option<HostCall>,
        around: &Neighbours,
        names: &Names,
    ) -> (Cause, Option<NameId>) {
        let kind = |call: NameId| names.traits(call).call;
        let is_short = gap.length() < MAX_LAUNCH_GAP_NS;
        let main_call = main_call(&self.pieces, gap);
        let is_slow = |&call: &NameId| match kind(call) {
            CallKind::Allocation | CallKind::ModuleLoad => true,
            CallKind::Wait | CallKind::Poll => false,
            CallKind::Copy | CallKind::BlockingCopy => !is_short && !around.has_pageable_copy,
            _ => !is_short,
        };
        let is_in_copy =
            main_call.is_some_and(|call| names.traits(call).host_state() == HostState::Copy);
        let launches_graph =
            launch.is_some_and(|launch| kind(launch.span.name) == CallKind::GraphLaunch);
        let is_still_waiting = main_call.is_some_and(|call| kind(call).waits_for_gpu());
        let is_long_wait = is_still_waiting && !is_short && !around.has_pageable_copy;
        if is_long_wait && around.has_other_gpus {
            (Cause::AfterWait, main_call)
        } else if is_long_wait {
            // The host waited for a GPU that seems to have nothing to do.
            (Cause::Queued, None)
        } else if let Some(call) = main_call.filter(is_slow) {
            (Cause::InCall, Some(call))
        } else if around.has_pageable_copy && (is_in_copy || is_short && wait.is_none()) {
            (Cause::PageableCopy, None)
        } else if wait.is_some() && gap.length() <= MAX_DRAIN_NS {
            (Cause::AfterWait, wait)
        } else if is_short && !launches_graph && around.work_since_starved <= MAX_WORK_IN_STRETCH {
            (Cause::Launching, None)
        } else {
            (Cause::Host, None)
        }
    }
}
