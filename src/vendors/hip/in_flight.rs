//! Counts the work that the sdk has promised to report, so that a stop can wait for it.
//!
//! A period begins whenever a session starts or stops. Work carries its period in the top bits of its
//! external correlation id, so a session that stops can tell its own work from that of the others.

use crate::sync::Outstanding;
use gputrail_model::loss::Kind;
use std::sync::atomic::{AtomicUsize, Ordering};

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

pub struct InFlight {
    pub kind: Kind,
    counts: Outstanding<PERIODS>,
}

pub static KERNELS: InFlight = InFlight::new(Kind::Kernel);
pub static COPIES: InFlight = InFlight::new(Kind::Copy);

impl InFlight {
    const fn new(kind: Kind) -> Self {
        Self { kind, counts: Outstanding::none() }
    }

    /// Gives the id with the period in it.
    #[inline]
    pub fn submit(&self, id: u64) -> u64 {
        let period = current_period();
        self.counts.submit(period);
        (period as u64) << ID_BITS | untagged(id)
    }

    #[inline]
    pub fn report(&self, tagged: u64) {
        self.counts.report((tagged >> ID_BITS) as usize);
    }

    pub fn count_in(&self, period: usize) -> u64 {
        self.counts.count_in(period)
    }

    pub fn count(&self) -> u64 {
        self.counts.count()
    }
}
