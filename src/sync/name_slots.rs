//! A few numbered slots, each of which is given to one name for good.

use super::primitives::atomic::{AtomicU32, Ordering};
use super::primitives::{const_unless_loom, zeroed_atomics};
use super::string_store::StringHandle;
use std::ops::Range;

/// No stored string has this handle.
const FREE: StringHandle = 0;

pub struct NameSlots<const SLOTS: usize>([AtomicU32; SLOTS]);

impl<const SLOTS: usize> NameSlots<SLOTS> {
    const_unless_loom! {
        pub fn empty() -> Self {
            Self(zeroed_atomics!(AtomicU32))
        }
    }

    /// The slot among these that has the name, or else the first free one, which then gets it.
    pub fn claim(&self, name: StringHandle, among: Range<usize>) -> Option<usize> {
        for slot in among {
            // Release publishes the stored string to `get`.
            match self.0[slot].compare_exchange(FREE, name, Ordering::Release, Ordering::Relaxed) {
                Err(holder) if holder != name => continue,
                _ => return Some(slot),
            }
        }
        None
    }

    #[inline]
    pub fn get(&self, slot: usize) -> Option<StringHandle> {
        // Acquire, paired with `claim`.
        let name = self.0[slot].load(Ordering::Acquire);
        (name != FREE).then_some(name)
    }
}
