//! The right to launch on one context while kernels are measured there.
//!
//! The vendor measures whatever is launched between a start and a stop. So a thread that measures
//! owns the token, and every other launch shares it. Only the owner may touch the value inside.
//!
//! ```text
//! | owned: 1 bit | sharers: 31 bits |
//! ```
//!
//! Nobody is woken: a thread that must wait calls its `wait`, which pauses and says whether to go
//! on trying.

use super::primitives::Exclusive;
use super::primitives::atomic::{AtomicU32, Ordering};

const OWNED: u32 = 1 << 31;

pub struct Token<T> {
    state: AtomicU32,
    value: Exclusive<T>,
}

// SAFETY: only the one owner reaches the value, and `state` orders each owner after the last.
unsafe impl<T: Send> Sync for Token<T> {}

pub struct Owned<'a, T>(&'a Token<T>);
pub struct Shared<'a, T>(&'a Token<T>);

impl<T> Token<T> {
    pub fn new(value: T) -> Self {
        Self { state: AtomicU32::new(0), value: Exclusive::new(value) }
    }

    fn acquire(&self, change: fn(u32) -> u32, wait: &mut impl FnMut() -> bool) -> bool {
        let unless_owned = |state| (state & OWNED == 0).then(|| change(state));
        // Acquire, paired with the drop of `Owned`.
        while self.state.fetch_update(Ordering::Acquire, Ordering::Relaxed, unless_owned).is_err() {
            if !wait() {
                return false;
            }
        }
        true
    }

    pub fn share(&self, mut wait: impl FnMut() -> bool) -> Option<Shared<'_, T>> {
        self.acquire(|state| state + 1, &mut wait).then(|| Shared(self))
    }

    /// Keeps new sharers out first, so that a busy context cannot starve it.
    pub fn own(&self, mut wait: impl FnMut() -> bool) -> Option<Owned<'_, T>> {
        let owned = self.acquire(|state| state | OWNED, &mut wait).then(|| Owned(self))?;
        // Acquire, paired with the drop of `Shared`.
        while self.state.load(Ordering::Acquire) != OWNED {
            if !wait() {
                return None;
            }
        }
        Some(owned)
    }
}

impl<T> Owned<'_, T> {
    pub fn with<R>(&mut self, use_value: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: we are the one owner, and `&mut self` keeps this call from nesting.
        self.0.value.with_mut(|value| use_value(unsafe { &mut *value }))
    }
}

impl<T> Drop for Owned<'_, T> {
    fn drop(&mut self) {
        // Release publishes the value, and the end of the measurement, to whoever comes next.
        self.0.state.fetch_and(!OWNED, Ordering::Release);
    }
}

impl<T> Drop for Shared<'_, T> {
    fn drop(&mut self) {
        // Release publishes this launch to the next owner, whose measurement must not hold it.
        self.0.state.fetch_sub(1, Ordering::Release);
    }
}
