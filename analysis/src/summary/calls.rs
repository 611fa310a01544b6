//! A process's recent API calls, held until its GPUs' idle gaps have been laid against them.

use crate::host_state::HostState;
use crate::names::Names;
use crate::spans::{Span, Timed};
use std::cmp::Reverse;

/// Of the calls that are forgotten, this many of the longest stay: their gaps may be yet to come.
const LONG_CALLS_KEPT: usize = 256;
/// Calls in progress at once, over all threads.
const MAX_OVERLAPPING: usize = 64;

/// A time in which a GPU had no work of the process's.
#[derive(Clone, Copy)]
pub struct Gap {
    pub span: Span,
    /// Where the host spent the largest part of it.
    pub state: HostState,
    /// The call that took up the most of it, cut to it.
    pub call: Option<Span>,
    pub outside_calls_ns: u64,
}

impl Timed for Gap {
    fn span(&self) -> Span {
        self.span
    }
}

impl Gap {
    pub fn unexplained(span: Span) -> Self {
        Self { span, state: HostState::Unknown, call: None, outside_calls_ns: span.length() }
    }

    /// The call that takes up half of it or more.
    pub fn main_call(&self) -> Option<Span> {
        self.call.filter(|call| call.fills(self.span))
    }
}

#[derive(Default)]
pub struct Calls {
    pub held: Vec<Span>,
    /// Calls before this have been forgotten, but for the long ones.
    complete_from: u64,
}

impl Calls {
    pub fn sort(&mut self) {
        self.held.sort_by_key(|call| call.start);
    }

    /// Forgets the `count` earliest, which `sort` has put first.
    pub fn forget(&mut self, count: usize) {
        if count > LONG_CALLS_KEPT {
            self.complete_from = self.complete_from.max(self.held[count - 1].start);
            self.held[..count]
                .select_nth_unstable_by_key(LONG_CALLS_KEPT, |call| Reverse(call.length()));
            self.held.drain(LONG_CALLS_KEPT..count);
        }
    }

    /// For sorted calls.
    pub fn sweep(&self) -> Sweep<'_> {
        let complete_from = if self.held.is_empty() { u64::MAX } else { self.complete_from };
        Sweep { ahead: &self.held, current: Vec::new(), complete_from }
    }
}

/// Explains gaps that come in order of time.
pub struct Sweep<'a> {
    ahead: &'a [Span],
    current: Vec<Span>,
    complete_from: u64,
}

impl Sweep<'_> {
    pub fn explain(&mut self, span: Span, names: &Names) -> Gap {
        let mut times = [0u64; HostState::ALL.len()];
        let mut largest = Span::default();
        let mut count = |call: Span| {
            let (state, call) = (names.traits(call.name).host_state() as usize, call.within(span));
            times[state] = times[state].saturating_add(call.length());
            if call.length() > largest.length() {
                largest = call;
            }
        };
        self.current.iter().copied().for_each(&mut count);
        self.current.retain(|call| call.end > span.end);
        while let Some((&call, rest)) =
            self.ahead.split_first().filter(|(call, _)| call.start < span.end)
        {
            self.ahead = rest;
            if call.end > span.start {
                count(call);
            }
            if call.end > span.end && self.current.len() < MAX_OVERLAPPING {
                self.current.push(call);
            }
        }
        let rest = times.iter().fold(span.length(), |rest, &time| rest.saturating_sub(time));
        let forgotten = Span::unnamed(0, self.complete_from).fills(span);
        times[if forgotten { HostState::Unknown } else { HostState::NoCall } as usize] = rest;
        let state = HostState::ALL
            .into_iter()
            .max_by_key(|&state| times[state as usize])
            .unwrap_or(HostState::Unknown);
        Gap {
            span,
            state,
            call: Some(largest).filter(|call| call.length() > 0),
            outside_calls_ns: rest,
        }
    }
}
