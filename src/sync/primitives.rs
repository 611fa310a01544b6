//! The standard library's atomics and cells, or loom's in their place. No other file of this folder
//! names either, so loom sees every access that they make.

use std::borrow::Cow;

#[cfg(loom)]
pub use loom::sync::atomic;
#[cfg(not(loom))]
pub use std::sync::atomic;

#[cfg(loom)]
pub type Exclusive<T> = loom::cell::UnsafeCell<T>;

/// A value that atomics give to one thread at a time, with the interface of loom's checked cell.
#[cfg(not(loom))]
pub struct Exclusive<T>(std::cell::UnsafeCell<T>);

#[cfg(not(loom))]
impl<T> Exclusive<T> {
    pub fn new(value: T) -> Self {
        Self(value.into())
    }

    pub fn with_mut<R>(&self, use_value: impl FnOnce(*mut T) -> R) -> R {
        use_value(self.0.get())
    }
}

/// A word of a lane or a buffer. Other atomics decide who may touch it, so every access is Relaxed.
#[cfg(not(loom))]
pub type Word = atomic::AtomicU64;

/// Zeroed words whose pages stay untouched until they are used.
#[cfg(not(loom))]
pub fn zeroed_words(count: usize) -> Box<[Word]> {
    // SAFETY: all-zero bytes are a valid `AtomicU64`.
    unsafe { Box::new_zeroed_slice(count).assume_init() }
}

/// The words' values where they lie, which spares a copy.
///
/// # Safety
/// Nobody may write to the words while the result lives.
#[cfg(not(loom))]
#[inline(always)]
pub unsafe fn plain(words: &[Word]) -> Cow<'_, [u64]> {
    // SAFETY: an `AtomicU64` is laid out as a `u64`, and the caller rules out writes.
    Cow::Borrowed(unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), words.len()) })
}

/// loom sees only the reads that go through its cells, so here the words are copied.
///
/// # Safety
/// As without loom.
#[cfg(loom)]
pub unsafe fn plain(words: &[Word]) -> Cow<'_, [u64]> {
    words.iter().map(|word| word.0.get()).collect()
}

/// Starts to bring the cache line at an address here. An atomic instruction waits for every store
/// before it, so a callback fetches the lines that its next call will store to.
#[inline(always)]
pub fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing, and faults at no address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_address.cast());
    }
}

/// Has the kernel give the words their pages now, so that an application thread takes no fault on
/// them. It changes no value. Before Linux 5.14 it does nothing.
#[cfg(not(loom))]
pub fn make_resident(words: &[Word]) {
    const PAGE: usize = 4096;
    let start = words.as_ptr() as usize;
    let into_page = start % PAGE;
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
pub fn make_resident(_: &[Word]) {}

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
pub fn zeroed_words(count: usize) -> Box<[Word]> {
    (0..count).map(|_| Word::default()).collect()
}

/// Makes a constructor `const`, so that a static can hold its value. loom's atomics have no `const`
/// constructors.
macro_rules! const_unless_loom {
    ($(#[$attribute:meta])* $visibility:vis fn $($rest:tt)*) => {
        #[cfg(not(loom))]
        $(#[$attribute])*
        $visibility const fn $($rest)*

        #[cfg(loom)]
        $(#[$attribute])*
        $visibility fn $($rest)*
    };
}
pub(super) use const_unless_loom;

/// An array of atomics of this type, each 0.
macro_rules! zeroed_atomics {
    ($atomic:ty) => {{
        #[cfg(not(loom))]
        let atomics = [const { <$atomic>::new(0) }; _];
        #[cfg(loom)]
        let atomics = std::array::from_fn(|_| <$atomic>::new(0));
        atomics
    }};
}
pub(super) use zeroed_atomics;

/// Bytes that are each written once, and then read by any thread.
pub struct WriteOnceBytes<const LENGTH: usize> {
    bytes: std::cell::UnsafeCell<[u8; LENGTH]>,
    /// Each access to a byte touches its twin, so that loom fails any two that nothing orders.
    #[cfg(loom)]
    twins: [Exclusive<()>; LENGTH],
}

// SAFETY: the callers of `write` and `read` vouch that no access races with a write.
unsafe impl<const LENGTH: usize> Sync for WriteOnceBytes<LENGTH> {}

impl<const LENGTH: usize> WriteOnceBytes<LENGTH> {
    const_unless_loom! {
        pub fn zeroed() -> Self {
            Self {
                bytes: std::cell::UnsafeCell::new([0; LENGTH]),
                #[cfg(loom)]
                twins: std::array::from_fn(|_| Exclusive::new(())),
            }
        }
    }

    /// # Safety
    /// The stretch must lie inside the bytes, and no other thread may touch it during the call.
    pub unsafe fn write(&self, offset: usize, text: &[u8]) {
        #[cfg(loom)]
        for twin in &self.twins[offset..][..text.len()] {
            twin.with_mut(|_| ());
        }
        // SAFETY: the caller vouches for the stretch.
        unsafe {
            let start = self.bytes.get().cast::<u8>().add(offset);
            start.copy_from_nonoverlapping(text.as_ptr(), text.len());
        }
    }

    /// # Safety
    /// The stretch must have been written before this call, and must never be written again.
    #[inline]
    pub unsafe fn read(&self, offset: usize, length: usize) -> &[u8] {
        #[cfg(loom)]
        for twin in &self.twins[offset..][..length] {
            twin.with(|_| ());
        }
        // SAFETY: the caller vouches for the stretch.
        unsafe { std::slice::from_raw_parts(self.bytes.get().cast::<u8>().add(offset), length) }
    }
}
