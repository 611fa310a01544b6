//! The time that a GPU had any work: the union of intervals that come in any order.

use super::names::NameId;
use super::stalls::{Longest, Span};

/// Beyond this many separate intervals, the earlier half is summed up and forgotten.
const KEPT: usize = 1 << 16;

#[derive(Default)]
pub struct Busy {
    intervals: Vec<(u64, u64)>,
    forgotten_ns: u64,
    forgotten_until: u64,
    /// The longest idle stretches between the forgotten intervals.
    pub gaps: Longest,
}

impl Busy {
    pub fn add(&mut self, start: u64, end: u64) {
        // Work this late is taken not to overlap what was forgotten.
        let late = end.min(self.forgotten_until).saturating_sub(start);
        self.forgotten_ns = self.forgotten_ns.saturating_add(late);
        self.intervals.push((start + late, end));
        if self.intervals.len() >= 2 * KEPT {
            self.compact(KEPT);
        }
    }

    pub fn held(&self) -> usize {
        self.intervals.capacity()
    }

    /// Merges the intervals, and forgets all but the last `kept`.
    pub fn compact(&mut self, kept: usize) {
        self.intervals.sort();
        self.intervals.dedup_by(|next, merged| {
            let joins = next.0 <= merged.1;
            merged.1 = if joins { merged.1.max(next.1) } else { merged.1 };
            joins
        });
        for (start, end) in self.intervals.drain(..self.intervals.len().saturating_sub(kept)) {
            if self.forgotten_until != 0 && start > self.forgotten_until {
                self.gaps.add(Span {
                    start: self.forgotten_until,
                    end: start,
                    name: NameId::UNNAMED,
                });
            }
            self.forgotten_ns = self.forgotten_ns.saturating_add(end - start);
            self.forgotten_until = self.forgotten_until.max(end);
        }
        self.intervals.shrink_to(2 * kept);
    }

    pub fn total(&mut self) -> u64 {
        self.compact(0);
        self.forgotten_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlap_counts_once_however_long_the_trace() {
        let (mut busy, mut random) = (Busy::default(), fastrand::Rng::with_seed(8));
        let mut covered = vec![false; 4_000_000];
        for index in 0..390_000 {
            let start = index * 10 + random.usize(..5000);
            let end = start + random.usize(..8);
            covered[start..end].fill(true);
            busy.add(start as u64, end as u64);
        }
        assert!(busy.forgotten_ns > 0 && busy.held() <= 2 * KEPT);
        assert_eq!(busy.total(), covered.iter().filter(|&&covered| covered).count() as u64);
    }
}
