//! Threads that take none of the host's signals, and calls that let no panic out.

use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Demangling recurses deeply. Untouched stack costs no memory.
const STACK_BYTES: usize = 8 << 20;

/// Blocks every signal on this thread while it lives. New threads inherit the mask.
pub struct SignalsBlocked(libc::sigset_t);

impl SignalsBlocked {
    #[expect(clippy::new_without_default, reason = "making one has an effect")]
    pub fn new() -> Self {
        let (mut all, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: both sets are valid for writes, and zeroed bytes are a valid set.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            Self(before.assume_init())
        }
    }

    /// Takes back a signal that this thread's own system call raised.
    pub fn discard(&self, signal: libc::c_int) {
        let mut set = MaybeUninit::zeroed();
        let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `set` is valid for writes, and a null `siginfo` is allowed.
        unsafe {
            libc::sigaddset(set.as_mut_ptr(), signal);
            libc::sigtimedwait(set.as_ptr(), std::ptr::null_mut(), &no_wait);
        }
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        // SAFETY: the set came from `pthread_sigmask`.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<(), String> {
    let _blocked = SignalsBlocked::new();
    let builder =
        std::thread::Builder::new().name(format!("gputrail-{name}")).stack_size(STACK_BYTES);
    let spawned = builder.spawn(|| contained(body).unwrap_or_default());
    spawned.map(drop).map_err(|error| format!("cannot start a thread: {error}"))
}

/// Runs `body`, and gives `None` if it panicked. The panic hook has then turned tracing off, so
/// nothing reads what the panic left half done.
#[inline]
pub fn contained<T>(body: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(body)).ok()
}

/// Poison is ignored, for the reason that `contained` gives.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
