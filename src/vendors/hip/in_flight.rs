//! Counts the work that the sdk has promised to report, so that a stop can wait for it.
//!
//! A period begins whenever a session starts or stops. Work carries its period in the top bits of its
//! external correlation id, so a session that stops can tell its own work from that of the others.

use gputrail_model::loss::Kind;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// Their numbers go round.
pub const PERIODS: usize = 16;
const ID_BITS: u32 = u64::BITS - PERIODS.ilog2();

/// Relaxed: it guards no memory.
static PERIOD: AtomicUsize = AtomicUsize::new(0);

/// Gives the new period's number.
pub fn begin_period() -> usize {
    (PERIOD.fetch_add(1, Ordering::Relaxed) + 1) % PERIODS
}

pub fn current_period() -> usize {
    PERIOD.load(Ordering::Relaxed) % PERIODS
}

/// The id in what `InFlight::submit` gave.
#[inline]
pub fn untagged(tagged: u64) -> u64 {
    tagged & ((1 << ID_BITS) - 1)
}

/// Launching threads write one set and HSA's handler the other, so each has cache lines of its own.
#[repr(align(128))]
struct Counts([AtomicU64; PERIODS]);

pub struct InFlight {
    pub kind: Kind,
    submitted: Counts,
    reported: Counts,
}

pub static KERNELS: InFlight = InFlight::new(Kind::Kernel);
pub static COPIES: InFlight = InFlight::new(Kind::Copy);

impl InFlight {
    const fn new(kind: Kind) -> Self {
        let submitted = Counts([const { AtomicU64::new(0) }; PERIODS]);
        let reported = Counts([const { AtomicU64::new(0) }; PERIODS]);
        Self { kind, submitted, reported }
    }

    /// Gives the id with the period in it.
    #[inline]
    pub fn submit(&self, id: u64) -> u64 {
        let period = current_period();
        // Relaxed: the count leads to no other memory.
        self.submitted.0[period].fetch_add(1, Ordering::Relaxed);
        (period as u64) << ID_BITS | untagged(id)
    }

    #[inline]
    pub fn report(&self, tagged: u64) {
        // Release publishes the work's lane record to `count_in`, and so to the stop marker after it.
        self.reported.0[(tagged >> ID_BITS) as usize].fetch_add(1, Ordering::Release);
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
