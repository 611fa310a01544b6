//! Threads that take no signals, so that each signal reaches the thread that waits for it.

use std::mem::MaybeUninit;

/// Enough to demangle any kernel's name.
const STACK_BYTES: usize = 8 << 20;

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<(), String> {
    let builder = std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES);
    match with_signals_blocked(|| builder.spawn(body)) {
        Ok(_detached) => Ok(()),
        Err(error) => Err(format!(
            "too few threads can be started (see ulimit -u, -v and -d, and the cgroup's pids.max): {error}"
        )),
    }
}

/// A new thread inherits the mask, so no signal can reach it even at its start.
fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    let mut all = MaybeUninit::zeroed();
    let mut before = MaybeUninit::zeroed();
    // SAFETY: both sets are valid for writes, and zeroed bytes are a valid set.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let started = start();
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    started
}
