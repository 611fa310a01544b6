//! Registers the destructors of thread-local variables, unless memory has run out.
//!
//! A thread's first use of such a variable, as in its first wait on a channel, has glibc allocate an
//! entry, and glibc ends the process if it cannot. The linker sends the library's own registrations
//! here, and no other library's. One that is left out leaks a few bytes when its thread ends.

use crate::tap;
use std::ffi::{c_int, c_void};

/// Far more than glibc's entry takes, and too large to stay in a cache for one size once it is freed.
const PROBE_BYTES: usize = 4096;

type Destructor = unsafe extern "C" fn(*mut c_void);

unsafe extern "C" {
    /// The linker's name for glibc's own function.
    fn __real___cxa_thread_atexit_impl(
        destructor: Destructor,
        value: *mut c_void,
        library: *mut c_void,
    ) -> c_int;
}

std::arch::global_asm!(".hidden __wrap___cxa_thread_atexit_impl");

fn has_memory() -> bool {
    // SAFETY: the block is freed at once, and null may be freed too.
    unsafe {
        // Hidden, or the compiler would take the allocation for one that cannot fail.
        let probe = std::hint::black_box(libc::malloc(PROBE_BYTES));
        libc::free(probe);
        !probe.is_null()
    }
}

/// # Safety
/// As for `__cxa_thread_atexit_impl`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap___cxa_thread_atexit_impl(
    destructor: Destructor,
    value: *mut c_void,
    library: *mut c_void,
) -> c_int {
    // Once an allocation has failed, the host may take what the probe has just given back.
    if tap::GATE.is_shut() || !has_memory() {
        return 0;
    }
    // SAFETY: the arguments are passed on as they came.
    unsafe { __real___cxa_thread_atexit_impl(destructor, value, library) }
}
