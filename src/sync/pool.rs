//! A fixed number of zeroed buffers, lent to a vendor to fill.
//!
//! A buffer's state is 0 while it is free, and else the time at which it was lent. Whoever was
//! handed its index may touch its words, until `give_back`. With none free, `lend` says no.

use super::primitives::atomic::{AtomicU64, AtomicUsize, Ordering};
use super::primitives::{Word, make_resident, zeroed_words};

pub struct Pool {
    lent_at: Box<[AtomicU64]>,
    words: Box<[Word]>,
    buffer_words: usize,
    /// How many buffers are resident. Relaxed: it guards no memory.
    resident: AtomicUsize,
}

impl Pool {
    pub fn new(buffers: usize, buffer_words: usize) -> Self {
        let lent_at = (0..buffers).map(|_| AtomicU64::new(0)).collect();
        let words = zeroed_words(buffers * buffer_words);
        Self { lent_at, words, buffer_words, resident: AtomicUsize::new(0) }
    }

    /// Makes three times as many buffers resident as were needed to reach this one, and an eighth at least.
    pub fn keep_ahead_of(&self, index: usize) {
        let wanted = (3 * (index + 1)).clamp(self.buffers() / 8, self.buffers());
        let resident = self.resident.fetch_max(wanted, Ordering::Relaxed);
        for index in resident..wanted {
            make_resident(self.buffer(index));
        }
    }

    pub fn buffers(&self) -> usize {
        self.lent_at.len()
    }

    pub fn buffer(&self, index: usize) -> &[Word] {
        &self.words[index * self.buffer_words..][..self.buffer_words]
    }

    /// The index of the buffer that starts at `address`, if it is one of ours.
    pub fn index_of(&self, address: usize) -> Option<usize> {
        let offset = address.checked_sub(self.words.as_ptr() as usize)?;
        let size = self.buffer_words * size_of::<Word>();
        (offset % size == 0 && offset / size < self.buffers()).then_some(offset / size)
    }

    /// Lends the lowest free buffer, so that a light load keeps to a few warm ones.
    pub fn lend(&self, now: u64) -> Option<usize> {
        self.lent_at.iter().position(|state| {
            // The Relaxed load only saves a write. Acquire pairs with `give_back`.
            state.load(Ordering::Relaxed) == 0
                && state
                    .compare_exchange(0, now.max(1), Ordering::Acquire, Ordering::Relaxed)
                    .is_ok()
        })
    }

    /// Zeroes the buffer and frees it.
    pub fn give_back(&self, index: usize) {
        let words = self.buffer(index);
        #[cfg(loom)]
        for word in words {
            word.store(0, Ordering::Relaxed);
        }
        #[cfg(not(loom))]
        // SAFETY: the caller alone holds this buffer, and atomics may be written through `&`.
        unsafe {
            words.as_ptr().cast_mut().write_bytes(0, words.len());
        }
        // Release publishes the zeroes to the next borrower.
        self.lent_at[index].store(0, Ordering::Release);
    }

    /// A copy of each buffer that is out, with when it was lent. Its borrower may be writing, so
    /// records can be torn, and the copies serve only as evidence.
    pub fn copy_lent(&self) -> impl Iterator<Item = (u64, Vec<u64>)> {
        self.lent_at.iter().enumerate().filter_map(|(index, state)| {
            // Relaxed: as in `lent`.
            let lent_at = Some(state.load(Ordering::Relaxed)).filter(|&at| at != 0)?;
            let words = self.buffer(index).iter().map(|word| word.load(Ordering::Relaxed));
            Some((lent_at, words.collect()))
        })
    }

    /// When each buffer that is out was lent.
    pub fn lent(&self) -> impl Iterator<Item = u64> {
        // Relaxed: the answers steer waiting and shedding, and guard no memory.
        self.lent_at.iter().map(|state| state.load(Ordering::Relaxed)).filter(|&at| at != 0)
    }

    pub fn free(&self) -> usize {
        self.buffers() - self.lent().count()
    }
}
