//! The names that a program has given its threads, as handles of stored strings.
//!
//! A slot holds a thread's id in its high half and the handle in its low one. Of two threads that
//! fall on one slot, the one named later stays.

use super::primitives::atomic::{AtomicU64, Ordering};
use super::primitives::{const_unless_loom, zeroed_atomics};
use super::string_store::StringHandle;

pub struct ThreadNames<const SLOTS: usize> {
    slots: [AtomicU64; SLOTS],
    renames: AtomicU64,
}

impl<const SLOTS: usize> ThreadNames<SLOTS> {
    const_unless_loom! {
        pub fn empty() -> Self {
            Self { slots: zeroed_atomics!(AtomicU64), renames: AtomicU64::new(0) }
        }
    }

    pub fn set(&self, thread: u32, name: StringHandle) {
        let entry = u64::from(thread) << u32::BITS | u64::from(name);
        // Release publishes the stored string to `get`.
        if self.slots[thread as usize % SLOTS].swap(entry, Ordering::Release) != entry {
            // Release publishes the entry to whoever sees the new count in `renames`.
            self.renames.fetch_add(1, Ordering::Release);
        }
    }

    pub fn get(&self, thread: u32) -> Option<StringHandle> {
        // Acquire, paired with `set`.
        let entry = self.slots[thread as usize % SLOTS].load(Ordering::Acquire);
        let name = entry as StringHandle;
        (entry >> u32::BITS == u64::from(thread) && name != 0).then_some(name)
    }

    /// How often a name has changed. A reader looks the names up again when this has grown.
    pub fn renames(&self) -> u64 {
        // Acquire, paired with `set`.
        self.renames.load(Ordering::Acquire)
    }
}
