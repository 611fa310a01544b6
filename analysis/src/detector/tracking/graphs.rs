//! Follows a unit through its graph launches, to tell when one begins and whether one is over.

use super::work::HeldWork;
use rustc_hash::FxHashMap;

const MAX_GRAPHS: usize = 1024;

#[derive(Clone, Copy)]
struct Launch {
    graph: u32,
    submission: u64,
    kernels: u32,
}

#[derive(Default)]
pub struct Graphs {
    last: Option<Launch>,
    /// The fewest kernels that a launch of each graph has had.
    sizes: FxHashMap<u32, u32>,
}

impl Graphs {
    /// Takes a kernel of a graph. True if it is the first of its launch.
    #[inline]
    pub fn add(&mut self, work: &HeldWork) -> bool {
        if self.is_under_way(work.submission) {
            self.count_kernels(1);
            return false;
        }
        let launch = Launch { graph: work.graph, submission: work.submission, kernels: 1 };
        if let Some(Launch { graph, kernels, .. }) = self.last.replace(launch) {
            if self.sizes.len() == MAX_GRAPHS {
                self.sizes.clear();
            }
            let size = self.sizes.entry(graph).or_insert(kernels);
            *size = kernels.min(*size);
        }
        true
    }

    /// Whether the last launch is this submission's.
    #[inline]
    pub fn is_under_way(&self, submission: u64) -> bool {
        self.last.is_some_and(|last| last.submission == submission)
    }

    /// Counts more kernels of the last launch.
    #[inline]
    pub fn count_kernels(&mut self, count: u32) {
        if let Some(last) = &mut self.last {
            last.kernels = last.kernels.saturating_add(count);
        }
    }

    pub fn has_had_any(&self) -> bool {
        self.last.is_some()
    }

    /// Whether this submission is a graph's, and some of its kernels have yet to run.
    pub fn is_unfinished(&self, submission: u64) -> bool {
        let last = self.last.filter(|last| last.submission == submission);
        last.is_some_and(|last| {
            self.sizes.get(&last.graph).is_some_and(|&size| last.kernels < size)
        })
    }
}
