//! The times that a recording of chosen ranges leaves out. A gap that meets one is no idle time.

use crate::spans::{Span, Timed, parts_in};

/// In order, and apart.
#[derive(Default)]
pub struct Unrecorded(Vec<Span>);

impl Unrecorded {
    /// Beyond this many, the last one grows instead.
    const MAX_SPANS: usize = 1 << 16;

    pub fn add(&mut self, span: Span) {
        let place = self.0.partition_point(|known| known.end <= span.start);
        let is_full = self.0.len() >= Self::MAX_SPANS;
        if place == self.0.len() && !is_full {
            return self.0.push(span);
        }
        // Only files that overlap or are out of order get here, besides a full list.
        let first = place.min(self.0.len() - 1);
        let after = self.0.partition_point(|known| known.start < span.end);
        if after <= first && !is_full {
            return self.0.insert(place, span);
        }
        let last = after.max(first + 1) - 1;
        self.0[first] =
            Span::unnamed(self.0[first].start.min(span.start), self.0[last].end.max(span.end));
        self.0.drain(first + 1..=last);
    }

    /// Once the list is full, its last span holds recorded time too. This gives when that begins.
    pub fn inexact_from(&self) -> Option<u64> {
        self.0.get(Self::MAX_SPANS - 1).map(|last| last.start)
    }

    pub fn time_in(&self, span: Span) -> u64 {
        parts_in(&self.0, span).map(|(_, part)| part.length()).sum()
    }

    #[inline]
    pub fn meets(&self, span: Span) -> bool {
        let next = self.0.partition_point(|known| known.end <= span.start);
        self.0.get(next).is_some_and(|known| known.start < span.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_list_says_from_when_it_is_inexact() {
        let mut unrecorded = Unrecorded::default();
        for start in (0..1_000_000).step_by(10) {
            unrecorded.add(Span::unnamed(start, start + 3));
        }
        assert_eq!(unrecorded.inexact_from(), Some(655_350));
        assert_eq!(unrecorded.time_in(Span::unnamed(0, 655_350)), 3 * 65_535);
    }

    #[test]
    fn a_time_is_met_if_it_was_added_in_whatever_order() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let mut unrecorded = Unrecorded::default();
            let mut is_added = [false; 120];
            for _ in 0..random.usize(..20) {
                let start = random.u64(..100);
                let end = start + random.u64(1..20);
                unrecorded.add(Span::unnamed(start, end));
                is_added[start as usize..end as usize].fill(true);
            }
            let added = is_added[30..90].iter().filter(|&&is_added| is_added).count();
            assert_eq!(unrecorded.time_in(Span::unnamed(30, 90)), added as u64);
            for (time, is_added) in (0..).zip(is_added) {
                assert_eq!(unrecorded.meets(Span::unnamed(time, time + 1)), is_added);
            }
        }
    }
}
