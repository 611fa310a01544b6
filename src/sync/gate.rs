//! The one atomic that a callback checks. Ingest sets it, any thread may shut it, all read it.

use super::primitives::atomic::{AtomicU32, Ordering};
use super::primitives::const_unless_loom;

const SHUT: u32 = 1 << 31;

pub struct Gate(AtomicU32);

impl Gate {
    const_unless_loom! {
        pub fn closed() -> Self {
            Self(AtomicU32::new(0))
        }
    }

    /// The bits that are open.
    #[inline]
    pub fn open_bits(&self) -> u32 {
        // Acquire, paired with `set`: see there.
        self.0.load(Ordering::Acquire) & !SHUT
    }

    /// Opens exactly `bits`, unless the gate was shut.
    pub fn set(&self, bits: u32) {
        // Release publishes all that was set up for the session: the lanes and its settings.
        let _ = self.0.fetch_update(Ordering::Release, Ordering::Relaxed, |state| {
            (state & SHUT == 0).then_some(bits)
        });
    }

    /// Closes the gate for good.
    pub fn shut(&self) {
        // Relaxed: a closed gate leads to no other memory.
        self.0.swap(SHUT, Ordering::Relaxed);
    }

    pub fn is_shut(&self) -> bool {
        // Relaxed: as in `shut`.
        self.0.load(Ordering::Relaxed) & SHUT != 0
    }

    /// Closes the gate and forgets a `shut`. For a forked child, which has one thread.
    pub fn reset(&self) {
        // Relaxed: as in `shut`.
        self.0.store(0, Ordering::Relaxed);
    }
}
