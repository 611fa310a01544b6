//! Stand-ins for the calls whose failure makes Perfetto's SDK abort or spin. The linker sends the
//! library's own uses here, and no other library's. The SDK runs only on our threads, so these may wait.

use std::ffi::{c_int, c_void};
use std::time::Duration;

const RETRY_PERIOD: Duration = Duration::from_secs(1);

std::arch::global_asm!(".hidden __wrap_poll", ".hidden __wrap_mmap", ".hidden __wrap__Znwm");

/// The SDK aborts if this fails, as it does under a limit on descriptors that was lowered, and spins
/// if a descriptor is closed.
///
/// # Safety
/// As for `poll`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_poll(
    watched: *mut libc::pollfd,
    count: libc::nfds_t,
    milliseconds: c_int,
) -> c_int {
    let time = libc::timespec {
        tv_sec: (milliseconds / 1000).into(),
        tv_nsec: i64::from(milliseconds % 1000) * 1_000_000,
    };
    let timeout = if milliseconds < 0 { std::ptr::null() } else { &raw const time };
    // SAFETY: the caller vouches for `count` entries.
    let (ready, watched) = unsafe {
        let ready = libc::ppoll(watched, count, timeout, std::ptr::null());
        (ready, std::slice::from_raw_parts_mut(watched, count as usize))
    };
    if ready >= 0 && watched.iter().all(|entry| entry.revents & libc::POLLNVAL == 0) {
        return ready;
    }
    std::thread::sleep(RETRY_PERIOD);
    for entry in watched {
        entry.revents = 0;
    }
    0
}

/// # Safety
/// As for `mmap`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_mmap(
    address: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    descriptor: c_int,
    offset: libc::off_t,
) -> *mut c_void {
    loop {
        // SAFETY: the arguments are passed on as they came.
        let mapped =
            unsafe { libc::mmap64(address, length, protection, flags, descriptor, offset) };
        let is_short = std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM);
        if mapped != libc::MAP_FAILED || !is_short {
            return mapped;
        }
        std::thread::sleep(RETRY_PERIOD);
    }
}

/// C++'s `operator new`, whose memory `operator delete` gives to `free`.
#[unsafe(no_mangle)]
extern "C" fn __wrap__Znwm(bytes: usize) -> *mut c_void {
    loop {
        // SAFETY: the call has no preconditions.
        let address = unsafe { libc::malloc(bytes.max(1)) };
        if !address.is_null() {
            return address;
        }
        std::thread::sleep(RETRY_PERIOD);
    }
}
