//! Percentiles of any number of lengths, in little memory.

use crate::report::Percentiles;
use std::collections::BTreeMap;

/// Lengths that agree in this many leading bits count as one, which is within 1%.
const PRECISION_BITS: u32 = 8;
/// What an entry of a `BTreeMap` weighs here, roughly.
pub const NODE_BYTES: usize = 48;

/// The count and the largest of each bucket of lengths.
#[derive(Default)]
pub struct Lengths(BTreeMap<u64, (u64, u64)>);

impl Lengths {
    pub fn add(&mut self, length: u64, times: u64) {
        let shift = (u64::BITS - length.leading_zeros()).saturating_sub(PRECISION_BITS);
        let (count, largest) = self.0.entry(length >> shift << shift).or_default();
        (*count, *largest) = (*count + times, length.max(*largest));
    }

    /// By nearest rank, so each is a length that occurred.
    pub fn percentiles(&self) -> Percentiles {
        let count: u64 = self.0.values().map(|&(count, _)| count).sum();
        let at = |percent: u64| {
            let (place, mut seen) = ((count * percent).div_ceil(100), 0);
            let passes = |(count, _): &&(u64, u64)| {
                seen += count;
                seen >= place
            };
            self.0.values().find(passes).map_or(0, |&(_, largest)| largest)
        };
        Percentiles { count, p50_ns: at(50), p90_ns: at(90), p99_ns: at(99), max_ns: at(100) }
    }

    pub fn pool(&mut self, other: &Self) {
        for &(count, largest) in other.0.values() {
            self.add(largest, count);
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.0.len() * NODE_BYTES
    }
}
