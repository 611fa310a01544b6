//! Tells which GPUs are in one group. No record names a communicator, but a collective ends at the
//! same moment on all its GPUs.

use gputrail_model::time::SECOND;
use std::collections::VecDeque;

const SECONDS_KEPT: usize = 8;
const SAME_MOMENT: u64 = 100_000;

/// For each of the last seconds in which a GPU ran collectives, when the first of them ended.
#[derive(Default)]
pub struct CollectiveEnds(VecDeque<u64>);

impl CollectiveEnds {
    pub fn extend(&mut self, ends: &[u64]) {
        self.0.extend(ends);
        self.0.drain(..self.0.len().saturating_sub(SECONDS_KEPT));
    }

    /// A GPU that only sends and receives has no ends, and may be in any pipeline.
    pub fn may_share_group_with(&self, other: &Self) -> bool {
        self.0.is_empty() || other.0.is_empty() || self.agree_with(other)
    }

    /// Two groups agree now and then by chance, so most of the seconds must.
    pub fn agree_with(&self, other: &Self) -> bool {
        let mut compared = 0;
        let mut agreeing = 0;
        for own in &self.0 {
            if let Some(its) = other.0.iter().find(|&its| its / SECOND == own / SECOND) {
                compared += 1;
                agreeing += usize::from(own.abs_diff(*its) <= SAME_MOMENT);
            }
        }
        agreeing * 3 > compared * 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends(microseconds: &[u64]) -> CollectiveEnds {
        let seconds = (1..).zip(microseconds);
        CollectiveEnds(seconds.map(|(second, past)| second * SECOND + past * 1000).collect())
    }

    #[test]
    fn a_group_agrees_in_most_seconds() {
        let own = ends(&[100, 900, 400, 2000]);
        assert!(own.agree_with(&ends(&[103, 898, 400])));
        assert!(own.agree_with(&ends(&[103, 898, 7000, 2001])));
        assert!(!own.agree_with(&ends(&[103, 300, 7000, 2001])));
        assert!(!own.agree_with(&ends(&[])));
    }
}
