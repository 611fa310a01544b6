//! An append-only set of strings that any thread adds to and reads, with no lock or allocation.
//!
//! A thread reserves a stretch of `text`, writes its string there, and then enters it in a slot of the
//! hash table `index`. Neither changes again. A slot holds 0, or
//!
//! ```text
//! | offset: 32 bits | length plus 1: 32 bits |
//! ```

use super::primitives::atomic::{AtomicU64, AtomicUsize, Ordering};
use super::primitives::{WriteOnceBytes, const_unless_loom, zeroed_atomics};
use std::hash::BuildHasher;

const MAX_PROBES: usize = 64;

/// Names a stored string: its slot in the index, plus 1.
pub type StringHandle = u32;

pub struct StringStore<const BYTES: usize, const SLOTS: usize> {
    text: WriteOnceBytes<BYTES>,
    used_bytes: AtomicUsize,
    index: [AtomicU64; SLOTS],
}

impl<const BYTES: usize, const SLOTS: usize> StringStore<BYTES, SLOTS> {
    const_unless_loom! {
        /// It is all zeroes, so a static store takes no memory until it is used.
        pub fn empty() -> Self {
            Self {
                text: WriteOnceBytes::zeroed(),
                used_bytes: AtomicUsize::new(0),
                index: zeroed_atomics!(AtomicU64),
            }
        }
    }

    /// Equal strings get equal handles, which are never 0. None if there is no room.
    pub fn register(&self, text: &[u8]) -> Option<StringHandle> {
        let first = rustc_hash::FxBuildHasher.hash_one(text) as usize % SLOTS;
        let mut appended = None;
        for probe in 0..MAX_PROBES {
            let position = (first + probe) % SLOTS;
            let slot = &self.index[position];
            if self.stored(slot).is_none() {
                if appended.is_none() {
                    appended = self.append(text);
                }
                // Release publishes the text. If another thread wins the slot, its string is compared.
                let _ = slot.compare_exchange(0, appended?, Ordering::Release, Ordering::Relaxed);
            }
            if self.stored(slot) == Some(text) {
                return Some(position as StringHandle + 1);
            }
        }
        None
    }

    /// Any number is safe to pass.
    #[inline]
    pub fn text(&self, handle: StringHandle) -> Option<&[u8]> {
        self.stored(self.index.get(handle.wrapping_sub(1) as usize)?)
    }

    #[inline]
    fn stored(&self, slot: &AtomicU64) -> Option<&[u8]> {
        // Acquire, paired with `register`: the text is written.
        let entry = slot.load(Ordering::Acquire);
        let offset = (entry >> u32::BITS) as usize;
        let length = (entry as u32).checked_sub(1)? as usize;
        // SAFETY: `append` made the entry, for a stretch that is never written again.
        Some(unsafe { self.text.read(offset, length) })
    }

    /// Gives the entry for the index.
    fn append(&self, text: &[u8]) -> Option<u64> {
        let reserve = |used: usize| Some(used + text.len()).filter(|&end| end <= BYTES);
        // Relaxed: the counter only hands out stretches.
        let offset =
            self.used_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).ok()?;
        // SAFETY: the stretch lies inside the bytes, and is this thread's alone.
        unsafe { self.text.write(offset, text) };
        Some((offset as u64) << u32::BITS | (text.len() as u64 + 1))
    }
}
