//! Counts of loss that many threads share.

use super::primitives::atomic::{AtomicU64, Ordering};
use gputrail_model::loss::{Cause, Kind, Loss};

/// Loss that any thread may add to, until its owner takes it.
#[derive(Default)]
pub struct Losses([[AtomicU64; Kind::ALL.len()]; Cause::ALL.len()]);

// Relaxed throughout: a count leads to no other memory.
impl Losses {
    pub fn add(&self, kind: Kind, cause: Cause, count: u64) {
        self.0[cause as usize][kind as usize].fetch_add(count, Ordering::Relaxed);
    }

    pub fn take(&self, mut each: impl FnMut(Loss)) {
        for (cause, counts) in Cause::ALL.into_iter().zip(&self.0) {
            for (kind, count) in Kind::ALL.into_iter().zip(counts) {
                if count.load(Ordering::Relaxed) != 0 {
                    each(Loss { kind, cause, count: count.swap(0, Ordering::Relaxed) });
                }
            }
        }
    }
}
