//! How long a repeating step has taken of late, and from what length on it is slow.

use gputrail_model::time::{MILLISECOND, SECOND};

const STEPS_KEPT: usize = 1024;
const MIN_STEPS: usize = 10;
/// In median steps. A stall of ten steps must pass it even when load has stretched the median.
const SLOW_FACTOR: u64 = 8;
/// The scheduler alone delays a thread by a few milliseconds now and then.
const MIN_LOST: u64 = 10 * MILLISECOND;
/// A length that this many of the kept steps reach is part of the routine, such as a prefill.
const ROUTINE_COUNT: usize = 3;
/// Steps that have not come for this long are no longer the program's steps.
const STALE_AFTER: u64 = 10 * SECOND;

#[derive(Default)]
pub struct History {
    lengths: Vec<u64>,
    count: usize,
    next_review: usize,
    last_end: u64,
    pub median: u64,
    /// None until there are enough steps to judge by.
    pub limit: Option<u64>,
}

impl History {
    #[inline]
    pub fn learn(&mut self, length: u64, end: u64) {
        match self.lengths.get_mut(self.count % STEPS_KEPT) {
            Some(oldest) => *oldest = length,
            None => self.lengths.push(length),
        }
        self.count += 1;
        self.last_end = self.last_end.max(end);
        if self.count >= self.next_review.max(MIN_STEPS) || self.is_slow(length) {
            self.review();
        }
    }

    #[inline]
    pub fn is_slow(&self, length: u64) -> bool {
        self.limit.is_some_and(|limit| length >= limit)
    }

    /// How much time its usual steps have filled.
    pub fn regular_time(&self) -> u64 {
        self.median.saturating_mul(self.count as u64)
    }

    pub fn is_live(&self, time: u64) -> bool {
        self.limit.is_some() && self.last_end + STALE_AFTER >= time
    }

    fn review(&mut self) {
        let (mut buffer, kept) = ([0; STEPS_KEPT], self.lengths.len());
        let lengths = &mut buffer[..kept];
        lengths.copy_from_slice(&self.lengths);
        self.median = *lengths.select_nth_unstable(kept / 2).1;
        let routine = *lengths.select_nth_unstable(kept - ROUTINE_COUNT).1;
        let limits = [
            self.median.saturating_mul(SLOW_FACTOR),
            self.median + MIN_LOST,
            routine + routine / 2,
        ];
        self.limit = limits.into_iter().max();
        self.next_review = self.count + kept / 2;
    }
}
