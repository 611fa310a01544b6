//! Lets a replayed annotation have its recorded time.
//!
//! A vendor gives the tool the times of calls and of work, so a simulator can choose those. For a range,
//! the tool reads the clock itself. So this program stands in for libc's `clock_gettime`.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

const SECOND: u64 = 1_000_000_000;

type ReadClock = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int;

thread_local! {
    static RECORDED_TIME: Cell<Option<u64>> = const { Cell::new(None) };
}

/// While `body` runs, the boot clock reads `time` on this thread.
pub fn at(time: u64, body: impl FnOnce()) {
    RECORDED_TIME.set(Some(time));
    body();
    RECORDED_TIME.set(None);
}

fn real_clock() -> ReadClock {
    // Relaxed: every thread finds the same address, and the code there never changes.
    static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    if ADDRESS.load(Relaxed).is_null() {
        // SAFETY: the name ends with a zero byte.
        ADDRESS.store(unsafe { libc::dlsym(libc::RTLD_NEXT, c"clock_gettime".as_ptr()) }, Relaxed);
    }
    // SAFETY: libc has this function, with this type.
    unsafe { std::mem::transmute::<*mut c_void, ReadClock>(ADDRESS.load(Relaxed)) }
}

/// # Safety
/// `time` must be valid for a write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    let Some(recorded) = RECORDED_TIME.get().filter(|_| clock == libc::CLOCK_BOOTTIME) else {
        // SAFETY: the caller vouches for `time`.
        return unsafe { real_clock()(clock, time) };
    };
    let tv_sec = (recorded / SECOND) as libc::time_t;
    let tv_nsec = (recorded % SECOND) as libc::c_long;
    // SAFETY: the caller vouches for `time`.
    unsafe { time.write(libc::timespec { tv_sec, tv_nsec }) };
    0
}
