//! Finds the call that submitted a piece of work.

use crate::names::Names;
use crate::spans::{Span, Timed};
use gputrail_model::kinds::CallKind;
use std::cell::Cell;

/// How many launches are looked at in turn, before all are searched.
const NEAR_LAUNCHES: usize = 8;

#[derive(Clone, Copy)]
pub struct HostCall {
    pub span: Span,
    pub thread: u64,
    /// 0 if it has none.
    pub submission: u64,
}

impl Timed for HostCall {
    fn span(&self) -> Span {
        self.span
    }
}

/// The calls that may have submitted work. They are nearly in the order of their submissions already, so
/// a sorted list is quicker to make than a hash map, and a third of its size.
pub struct Launches<'a> {
    by_submission: Vec<(u64, &'a HostCall)>,
    /// Work runs mostly in order, so a search begins where the last one ended.
    last_found: Cell<usize>,
}

impl<'a> Launches<'a> {
    /// `calls` are in order of their starts. Of two that share a submission, the outer is kept.
    pub fn new(calls: &'a [HostCall], names: &Names) -> Self {
        let mut by_submission = Vec::with_capacity(calls.len());
        for call in calls {
            if call.submission != 0 && names.traits(call.span.name).call != CallKind::Poll {
                by_submission.push((call.submission, call));
            }
        }
        by_submission.sort_by_key(|&(submission, _)| submission);
        by_submission.dedup_by_key(|&mut (submission, _)| submission);
        Self { by_submission, last_found: Cell::new(0) }
    }

    pub fn first_submission(&self) -> Option<u64> {
        self.by_submission.first().map(|&(submission, _)| submission)
    }

    #[inline]
    pub fn of(&self, submission: u64) -> Option<HostCall> {
        let last = self.last_found.get();
        let mut near = self.by_submission[last..].iter().take(NEAR_LAUNCHES);
        let index = match near.position(|&(known, _)| known == submission) {
            Some(distance) => last + distance,
            None => {
                self.by_submission.binary_search_by_key(&submission, |&(known, _)| known).ok()?
            }
        };
        self.last_found.set(index);
        Some(*self.by_submission[index].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_submission_gives_its_earliest_call_in_any_order_of_asking() {
        let mut random = fastrand::Rng::with_seed(9);
        let call = |start: u64| {
            let submission = (start + random.u64(..20)) / 2;
            HostCall { span: Span::unnamed(start, start + 1), thread: 1, submission }
        };
        let calls: Vec<_> = (0..500).map(call).collect();
        let launches = Launches::new(&calls, &Names::default());
        for submission in (0..300).chain((0..1000).map(|_| random.u64(..300))) {
            let earliest = calls.iter().find(|it| submission != 0 && it.submission == submission);
            assert_eq!(launches.of(submission).map(|it| it.span), earliest.map(|it| it.span));
        }
    }
}
