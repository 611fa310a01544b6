//! Counts of the work that has been submitted and not yet reported, one for each period.
//!
//! A thread that sees a piece of work counted as reported also sees all that its reporter did before,
//! such as pushing the work's record to a lane.

use super::primitives::atomic::{AtomicU64, Ordering};
use super::primitives::{const_unless_loom, zeroed_atomics};

/// Some threads submit and others report, so each set of counts has cache lines of its own.
#[repr(align(128))]
struct Counts<const PERIODS: usize>([AtomicU64; PERIODS]);

pub struct Outstanding<const PERIODS: usize> {
    submitted: Counts<PERIODS>,
    reported: Counts<PERIODS>,
}

impl<const PERIODS: usize> Outstanding<PERIODS> {
    const_unless_loom! {
        pub fn none() -> Self {
            Self {
                submitted: Counts(zeroed_atomics!(AtomicU64)),
                reported: Counts(zeroed_atomics!(AtomicU64)),
            }
        }
    }

    #[inline]
    pub fn submit(&self, period: usize) {
        // Relaxed: the count leads to no other memory.
        self.submitted.0[period].fetch_add(1, Ordering::Relaxed);
    }

    #[inline]
    pub fn report(&self, period: usize) {
        // Release publishes the work's record to `count_in`, and so to the stop marker after it.
        self.reported.0[period].fetch_add(1, Ordering::Release);
    }

    pub fn count_in(&self, period: usize) -> u64 {
        // Acquire, paired with `report`.
        let reported = self.reported.0[period].load(Ordering::Acquire);
        self.submitted.0[period].load(Ordering::Relaxed).saturating_sub(reported)
    }

    pub fn count(&self) -> u64 {
        (0..PERIODS).map(|period| self.count_in(period)).sum()
    }
}
