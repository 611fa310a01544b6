//! How long compute, communication and copies each ran, however many ran at once.

use crate::events::{Work, WorkKind};
use crate::names::Names;
use crate::report::Breakdown;
use crate::spans::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Compute,
    Communication,
    /// Memsets too.
    Copy,
}

impl Activity {
    pub const ALL: [Self; 3] = [Self::Compute, Self::Communication, Self::Copy];

    #[inline]
    pub fn of(work: &Work, names: &Names) -> Self {
        match work.kind {
            WorkKind::Copy | WorkKind::Memset => Self::Copy,
            _ if names.traits(work.span.name).kernel.is_exchange() => Self::Communication,
            _ => Self::Compute,
        }
    }
}

/// The time that spans cover, for spans that come in order of their starts.
#[derive(Clone, Copy, Default)]
struct Union {
    time: u64,
    latest_start: u64,
    latest_end: u64,
}

impl Union {
    #[inline]
    fn add(&mut self, span: Span) {
        // A span that comes too late for its place is taken not to overlap the earlier ones.
        let late = span.end.min(self.latest_start).saturating_sub(span.start);
        let fresh = span.end.saturating_sub(span.start.max(self.latest_end));
        self.time = self.time.saturating_add(late + fresh);
        self.latest_start = self.latest_start.max(span.start);
        self.latest_end = self.latest_end.max(span.end);
    }
}

#[derive(Clone, Copy, Default)]
pub struct Coverage {
    activities: [Union; Activity::ALL.len()],
    /// Compute and communication.
    kernels: Union,
    any: Union,
}

impl Coverage {
    #[inline]
    pub fn add(&mut self, span: Span, activity: Activity) {
        self.activities[activity as usize].add(span);
        if activity != Activity::Copy {
            self.kernels.add(span);
        }
        self.any.add(span);
    }

    pub fn busy_ns(&self) -> u64 {
        self.any.time
    }

    /// What was not covered of `total_ns` was idle.
    pub fn breakdown(&self, total_ns: u64) -> Breakdown {
        let [compute_ns, communication_ns, copy_ns] =
            self.activities.map(|union| union.time.min(total_ns));
        let either = self.kernels.time.min(total_ns);
        let overlap_ns = communication_ns.saturating_sub(either.saturating_sub(compute_ns));
        Breakdown {
            compute_ns,
            communication_ns,
            overlap_ns: overlap_ns.min(compute_ns),
            copy_ns,
            idle_ns: total_ns.saturating_sub(self.any.time),
            total_ns,
        }
    }
}
