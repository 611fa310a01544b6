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

/// The sdk's ids stay below this, and those of our wrappers lie above it. It stands for no call itself.
pub const NO_CALL: u64 = 1 << (ID_BITS - 1);

/// The id in what `InFlight::submit` gave.
#[inline]
pub fn untagged(tagged: u64) -> u64 {
    tagged & ((1 << ID_BITS) - 1)
}

/// The two kinds of work that the sdk reports.
#[derive(Clone, Copy)]
pub enum Service {
    Dispatches,
    Copies,
}

impl Service {
    pub const ALL: [Self; 2] = [Self::Dispatches, Self::Copies];

    pub fn lost_as(self) -> Kind {
        match self {
            Self::Dispatches => Kind::Kernel,
            Self::Copies => Kind::Copy,
        }
    }
}

pub struct InFlight {
    /// Relaxed: it guards no memory.
    periods_begun: AtomicUsize,
    counts: [Outstanding<PERIODS>; Service::ALL.len()],
}

impl InFlight {
    pub const fn none() -> Self {
        Self { periods_begun: AtomicUsize::new(0), counts: [const { Outstanding::none() }; _] }
    }

    /// Gives the new period's number.
    pub fn begin_period(&self) -> usize {
        (self.periods_begun.fetch_add(1, Ordering::Relaxed) + 1) % PERIODS
    }

    /// Gives the id with the period in it.
    #[inline]
    pub fn submit(&self, service: Service, id: u64) -> u64 {
        let period = self.periods_begun.load(Ordering::Relaxed) % PERIODS;
        self.of(service).submit(period);
        (period as u64) << ID_BITS | untagged(id)
    }

    #[inline]
    pub fn report(&self, service: Service, tagged: u64) {
        self.of(service).report((tagged >> ID_BITS) as usize);
    }

    #[inline]
    pub fn of(&self, service: Service) -> &Outstanding<PERIODS> {
        &self.counts[service as usize]
    }
}
