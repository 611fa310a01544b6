//! Counts the work that the sdk has promised to report, so that a stop can wait for it.

use crate::loss::Kind;
use std::sync::atomic::{AtomicU64, Ordering};

/// Launching threads write one count and HSA's handler the other, so each has a cache line.
#[repr(align(128))]
struct Count(AtomicU64);

pub struct InFlight {
    pub kind: Kind,
    submitted: Count,
    reported: Count,
}

pub static KERNELS: InFlight = InFlight::new(Kind::Kernel);
pub static COPIES: InFlight = InFlight::new(Kind::Copy);

impl InFlight {
    const fn new(kind: Kind) -> Self {
        Self { kind, submitted: Count(AtomicU64::new(0)), reported: Count(AtomicU64::new(0)) }
    }

    #[inline]
    pub fn submit(&self) {
        // Relaxed: the count leads to no other memory.
        self.submitted.0.fetch_add(1, Ordering::Relaxed);
    }

    #[inline]
    pub fn report(&self) {
        // Release publishes the work's lane record to `count`, and so to the stop marker after it.
        self.reported.0.fetch_add(1, Ordering::Release);
    }

    pub fn count(&self) -> u64 {
        // Acquire, paired with `report`.
        let reported = self.reported.0.load(Ordering::Acquire);
        self.submitted.0.load(Ordering::Relaxed).saturating_sub(reported)
    }
}
