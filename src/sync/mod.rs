//! All the memory that application threads share with ours. `loom-tests/` compiles these same
//! files against loom's atomics, so what is checked is what ships.

mod board;
mod gate;
mod lane;
mod lanes;
mod losses;
mod pool;
mod token;

pub use board::Board;
pub use gate::Gate;
pub use lane::{LABEL_BITS, MAX_RECORD_WORDS};
pub use lanes::{Lanes, Reader, Writer};
pub use losses::Losses;
pub use pool::Pool;
pub use token::{Owned, Shared, Token};

#[cfg(loom)]
pub use loom::sync::atomic;
#[cfg(not(loom))]
pub use std::sync::atomic;

#[cfg(loom)]
type Exclusive<T> = loom::cell::UnsafeCell<T>;

/// A value that atomics give to one thread at a time, with the interface of loom's checked cell.
#[cfg(not(loom))]
struct Exclusive<T>(std::cell::UnsafeCell<T>);

#[cfg(not(loom))]
impl<T> Exclusive<T> {
    fn new(value: T) -> Self {
        Self(value.into())
    }

    fn with_mut<R>(&self, use_value: impl FnOnce(*mut T) -> R) -> R {
        use_value(self.0.get())
    }
}

/// A word of a lane or a buffer. Other atomics decide who may touch it, so every access is Relaxed.
#[cfg(not(loom))]
pub type Word = atomic::AtomicU64;

/// Zeroed words whose pages stay untouched until they are used.
#[cfg(not(loom))]
fn zeroed_words(count: usize) -> Box<[Word]> {
    // SAFETY: all-zero bytes are a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(count).assume_init() }
}

/// Has the kernel give the words their pages now, so that an application thread takes no fault on
/// them. It changes no value. Before Linux 5.14 it does nothing.
#[cfg(not(loom))]
fn make_resident(words: &[Word]) {
    const PAGE: usize = 4096;
    let (start, into_page) = (words.as_ptr() as usize, words.as_ptr() as usize % PAGE);
    // SAFETY: the pages are those of live memory, and the advice leaves their contents alone.
    unsafe {
        libc::madvise(
            (start - into_page) as _,
            size_of_val(words) + into_page,
            libc::MADV_POPULATE_WRITE,
        )
    };
}

#[cfg(loom)]
fn make_resident(_: &[Word]) {}

/// Under loom it is a plain cell, so that any two accesses which nothing orders fail the model.
#[cfg(loom)]
#[derive(Default)]
pub struct Word(loom::cell::Cell<u64>);

// SAFETY: loom runs one thread at a time.
#[cfg(loom)]
unsafe impl Sync for Word {}

#[cfg(loom)]
impl Word {
    pub fn load(&self, _: atomic::Ordering) -> u64 {
        self.0.get()
    }

    pub fn store(&self, value: u64, _: atomic::Ordering) {
        self.0.set(value);
    }
}

#[cfg(loom)]
fn zeroed_words(count: usize) -> Box<[Word]> {
    (0..count).map(|_| Word::default()).collect()
}
