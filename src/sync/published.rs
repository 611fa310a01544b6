//! A reference to a value that is never freed, which one thread sets and any thread reads.
//!
//! Unlike a `OnceLock` it never waits, and a forked child can clear it to leave its parent's value
//! behind.

use super::primitives::atomic::{AtomicPtr, Ordering};
use super::primitives::const_unless_loom;
use std::ptr::{from_ref, null_mut};

pub struct Published<T: Sync + 'static>(AtomicPtr<T>);

impl<T: Sync> Published<T> {
    const_unless_loom! {
        pub fn empty() -> Self {
            Self(AtomicPtr::new(null_mut()))
        }
    }

    pub fn set(&self, value: &'static T) {
        // Release publishes the value's contents to `get`.
        self.0.store(from_ref(value).cast_mut(), Ordering::Release);
    }

    /// Of the threads that race to set a value, the first wins.
    pub fn set_if_empty(&self, value: &'static T) {
        let value = from_ref(value).cast_mut();
        // Release publishes the value's contents to `get`.
        let _ = self.0.compare_exchange(null_mut(), value, Ordering::Release, Ordering::Relaxed);
    }

    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // Acquire, paired with `set` and `set_if_empty`.
        let pointer = self.0.load(Ordering::Acquire);
        // SAFETY: the pointer is null, or was made from a `&'static T`.
        unsafe { pointer.as_ref() }
    }

    pub fn clear(&self) {
        // Relaxed: null leads to no other memory.
        self.0.store(null_mut(), Ordering::Relaxed);
    }
}
