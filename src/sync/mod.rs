//! All the memory that application threads share with ours. `loom-tests/` compiles these same
//! files against loom's atomics, so what is checked is what ships.

mod gate;
mod lane;
mod lanes;
mod pool;

pub use gate::Gate;
pub use lane::{LABEL_BITS, MAX_RECORD_WORDS};
pub use lanes::{Lanes, Reader, Tier, Writer};
pub use pool::Pool;

#[cfg(loom)]
pub use loom::sync::atomic;
#[cfg(not(loom))]
pub use std::sync::atomic;

use atomic::AtomicU64;

/// Zeroed words whose pages stay untouched until they are used.
#[cfg(not(loom))]
fn zeroed_words(count: usize) -> Box<[AtomicU64]> {
    // SAFETY: all-zero bytes are a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(count).assume_init() }
}

#[cfg(loom)]
fn zeroed_words(count: usize) -> Box<[AtomicU64]> {
    (0..count).map(|_| AtomicU64::new(0)).collect()
}
