//! The collectives of one process, kept until they are matched with those of the other ranks.

use crate::names::NameId;
use crate::spans::Span;
use std::collections::BTreeMap;

/// For each process. Beyond this, every other stretch of time is left out, and so on.
const MAX_KEPT: usize = 1 << 17;
/// A stretch is 2^26 ns, or 67 ms.
const STRETCH_BITS: u32 = 26;

pub struct Kept {
    pub start: u64,
    pub end: u64,
    pub name: NameId,
    pub gpu: u32,
}

impl Kept {
    pub fn span(&self) -> Span {
        Span { start: self.start, end: self.end, name: self.name }
    }
}

#[derive(Default)]
pub struct Collectives {
    pub kept: Vec<Kept>,
    /// By GPU, kept or not.
    pub counts: BTreeMap<u32, u64>,
    /// One stretch in 2^this is kept. Every rank keeps the same ones, so they still match.
    pub thinning: u32,
}

impl Collectives {
    pub fn keeps(thinning: u32, end: u64) -> bool {
        (end >> STRETCH_BITS).trailing_zeros() >= thinning
    }

    pub fn add(&mut self, gpu: u32, Span { start, end, name }: Span) {
        *self.counts.entry(gpu).or_default() += 1;
        if Self::keeps(self.thinning, end) {
            self.kept.push(Kept { start, end, name, gpu });
            if self.kept.len() >= MAX_KEPT {
                self.thin(MAX_KEPT * 3 / 4);
            }
        }
    }

    pub fn thin(&mut self, most: usize) {
        while self.kept.len() > most {
            self.thinning += 1;
            self.kept.retain(|kept| Self::keeps(self.thinning, kept.end));
        }
        self.kept.shrink_to(most);
    }

    pub fn held_bytes(&self) -> usize {
        self.kept.capacity() * size_of::<Kept>()
    }
}
