//! The collectives of one process, kept until they are matched with those of the other ranks.

use crate::spans::Span;

/// For each process. Beyond this, every other stretch of time is left out, and so on.
const MAX_KEPT: usize = 1 << 17;
/// A stretch is 2^26 ns, or 67 ms.
const STRETCH_BITS: u32 = 26;

#[derive(Default)]
pub struct Collectives {
    pub kept: Vec<Span>,
    pub count: u64,
    /// One stretch in 2^this is kept. Every rank keeps the same ones, so they still match.
    pub thinning: u32,
}

impl Collectives {
    pub fn keeps(thinning: u32, span: &Span) -> bool {
        (span.end >> STRETCH_BITS).trailing_zeros() >= thinning
    }

    pub fn add(&mut self, span: Span) {
        self.count += 1;
        if Self::keeps(self.thinning, &span) {
            self.kept.push(span);
            if self.kept.len() >= MAX_KEPT {
                self.thin(MAX_KEPT * 3 / 4);
            }
        }
    }

    pub fn thin(&mut self, most: usize) {
        while self.kept.len() > most {
            self.thinning += 1;
            self.kept.retain(|span| Self::keeps(self.thinning, span));
        }
        self.kept.shrink_to(most);
    }

    pub fn held_bytes(&self) -> usize {
        self.kept.capacity() * size_of::<Span>()
    }
}
