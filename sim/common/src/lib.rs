//! What the simulated vendors and the programs that drive them share.

pub mod counters;
pub mod health;
pub mod memory;
pub mod quirks;
pub mod time;
pub mod workload;

use std::ffi::{CStr, c_char, c_void};
use std::path::PathBuf;

/// The exit status of a program whose tool did something that the vendor forbids.
pub const VIOLATION_STATUS: i32 = 70;

pub fn violation(what: &str) -> ! {
    eprintln!("gputrail-sim: forbidden: {what}");
    // SAFETY: the call has no preconditions. Exit handlers would only call the tool again.
    unsafe { libc::_exit(VIOLATION_STATUS) }
}

/// Starts a vendor's thread, which takes none of the program's signals.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) {
    // SAFETY: zeroed bytes are a valid set, and the old mask is put back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        std::thread::Builder::new().name(name.to_owned()).spawn(body).expect("a thread starts");
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
    }
}

/// Cached, as the vendors do. A forked child must call `forget_thread_id`.
#[inline]
pub fn thread_id() -> u32 {
    if THREAD_ID.get() == 0 {
        // SAFETY: the call has no preconditions.
        THREAD_ID.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
    }
    THREAD_ID.get()
}

pub fn forget_thread_id() {
    THREAD_ID.set(0);
}

thread_local! {
    static THREAD_ID: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

/// A file in the directory of the library or program that this code is linked into.
pub fn beside_us(name: &str) -> PathBuf {
    // SAFETY: zeroed bytes are a valid `Dl_info`, and the address is in a loaded object.
    let us = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(beside_us as *const c_void, &mut found);
        text(found.dli_fname)
    };
    PathBuf::from(us).with_file_name(name)
}

/// # Safety
/// `text` must be a C string.
pub unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// The machine's GPUs that a variable such as `CUDA_VISIBLE_DEVICES` leaves, in its order.
pub fn visible(variable: &str, all: Vec<u32>) -> Vec<u32> {
    let Ok(list) = std::env::var(variable) else { return all };
    list.split(',')
        .map_while(|entry| all.get(entry.trim().parse::<usize>().ok()?).copied())
        .collect()
}

/// The GPU that a program takes first: its launcher's choice, as in a real one.
pub fn first_device() -> u32 {
    std::env::var("LOCAL_RANK").ok().and_then(|rank| rank.parse().ok()).unwrap_or(0)
}

/// Simulated GPUs sit on a PCI domain that no real machine has.
pub const PCI_DOMAIN: u32 = 0x5137;

pub fn pci_bus(gpu: u32) -> u32 {
    0x10 + 3 * gpu
}
