//! The end of each GPU's first collective in each second, by which `watch` finds the GPUs of one group.

use gputrail_model::time::SECOND;
use std::collections::BTreeMap;

const MAX_ENDS: usize = 1024;

#[derive(Default)]
pub struct FirstCollectives {
    /// By GPU and second.
    first: BTreeMap<(u32, u64), u64>,
    /// The GPU and the end that were last put there.
    last_noted: (u32, u64),
    /// By GPU: the last second for which an end has been taken.
    told_seconds: BTreeMap<u32, u64>,
}

impl FirstCollectives {
    #[inline(never)]
    pub fn note(&mut self, gpu: u32, end: u64) {
        let (last_gpu, last_end) = self.last_noted;
        let is_known_later =
            gpu == last_gpu && end >= last_end && end / SECOND == last_end / SECOND;
        if !is_known_later && self.first.len() < MAX_ENDS {
            self.last_noted = (gpu, end);
            let first = self.first.entry((gpu, end / SECOND)).or_insert(end);
            *first = end.min(*first);
        }
    }

    /// Takes a GPU's ends up to the time `complete`. No second is given twice.
    pub fn take(&mut self, gpu: u32, complete: u64) -> Vec<u64> {
        let told_second = self.told_seconds.entry(gpu).or_default();
        let own = (gpu, 0)..=(gpu, u64::MAX);
        let mut ends = Vec::new();
        for ((_, second), end) in self.first.extract_if(own, |_, end| *end <= complete) {
            if second > *told_second {
                *told_second = second;
                ends.push(end);
            }
        }
        ends
    }
}
