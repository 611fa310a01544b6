//! Numbered seats, each of which one thread holds at a time. What a seat stands for is its holder's alone.

use super::primitives::atomic::{AtomicUsize, Ordering};
use super::primitives::{const_unless_loom, zeroed_atomics};

/// No thread has this name.
const FREE: usize = 0;

pub struct Seats<const SEATS: usize>([AtomicUsize; SEATS]);

impl<const SEATS: usize> Seats<SEATS> {
    const_unless_loom! {
        pub fn empty() -> Self {
            Self(zeroed_atomics!(AtomicUsize))
        }
    }

    /// False if another thread holds it.
    pub fn take(&self, seat: usize, thread: usize) -> bool {
        // Acquire, paired with `leave`.
        self.0[seat].compare_exchange(FREE, thread, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    /// Only that thread may ask.
    #[inline(always)]
    pub fn is_held_by(&self, seat: usize, thread: usize) -> bool {
        // Relaxed: no other thread stores this name, or replaces it.
        self.0[seat].load(Ordering::Relaxed) == thread
    }

    pub fn is_free(&self, seat: usize) -> bool {
        self.is_held_by(seat, FREE)
    }

    pub fn leave(&self, seat: usize) {
        // Release publishes what the holder wrote to the next one.
        self.0[seat].store(FREE, Ordering::Release);
    }
}
