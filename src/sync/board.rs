//! A notice for each piece of work that is under way, for a vendor that reports work only when it ends.
//!
//! Any thread posts a notice under a number that is never used again, and any takes it down. A reader
//! waits for nobody: it copies a notice, and keeps the copy if the number is still there. A notice
//! whose place is taken is not posted.

use super::primitives::atomic::{AtomicU64, Ordering, fence};
use super::primitives::prefetch;

/// Numbers count up, so the place this far ahead is soon needed.
const PREFETCH_PLACES: u64 = 2;
const FREE: u64 = 0;
const BEING_WRITTEN: u64 = u64::MAX;

#[repr(align(64))]
struct Place<const WORDS: usize> {
    number: AtomicU64,
    words: [AtomicU64; WORDS],
}

pub struct Board<const WORDS: usize>(Box<[Place<WORDS>]>);

impl<const WORDS: usize> Board<WORDS> {
    /// `places` is a power of two.
    pub fn new(places: usize) -> Self {
        let place = |_| Place {
            number: AtomicU64::new(FREE),
            words: std::array::from_fn(|_| AtomicU64::new(0)),
        };
        Self((0..places).map(place).collect())
    }

    #[inline]
    fn place(&self, number: u64) -> &Place<WORDS> {
        &self.0[number as usize & (self.0.len() - 1)]
    }

    #[inline]
    pub fn post(&self, number: u64, words: [u64; WORDS]) {
        let place = self.place(number);
        // Acquire, paired with `take_down`: our words come after the last notice's.
        if place
            .number
            .compare_exchange(FREE, BEING_WRITTEN, Ordering::Acquire, Ordering::Relaxed)
            .is_ok()
        {
            // Release: a reader that sees any of these words also sees that the old number is gone.
            fence(Ordering::Release);
            for (cell, word) in place.words.iter().zip(words) {
                cell.store(word, Ordering::Relaxed);
            }
            // Release publishes the words to `read`.
            place.number.store(number, Ordering::Release);
        }
        let soon = self.place(number.wrapping_add(PREFETCH_PLACES));
        prefetch(soon.words.as_ptr());
        prefetch(&soon.number);
    }

    #[inline]
    pub fn take_down(&self, number: u64) {
        let place = self.place(number);
        // Relaxed: the vendor orders a piece of work's end after its submission.
        if place.number.load(Ordering::Relaxed) == number {
            // Release hands the place to the next `post`.
            place.number.store(FREE, Ordering::Release);
        }
    }

    /// The notices, with their numbers, in no order.
    pub fn read(&self) -> impl Iterator<Item = (u64, [u64; WORDS])> {
        self.0.iter().filter_map(|place| {
            // Acquire, paired with `post`.
            let number = place.number.load(Ordering::Acquire);
            if [FREE, BEING_WRITTEN].contains(&number) {
                return None;
            }
            let words = place.words.each_ref().map(|cell| cell.load(Ordering::Relaxed));
            // Acquire, paired with the fence in `post`.
            fence(Ordering::Acquire);
            (place.number.load(Ordering::Relaxed) == number).then_some((number, words))
        })
    }
}
