//! The library's allocator: the host's `malloc`, except that running out does not end the process.
//!
//! Rust aborts when an allocation fails. So the first failure turns tracing off, and what is needed
//! to wind down comes out of a small reserve that is never freed. A thread of ours that wants more
//! than its share of that waits until the host has memory again.

use crate::host::{log, threads};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

const RESERVE_BYTES: usize = 2 << 20;
/// Our own threads leave the rest to the host's, which must never wait.
const OUR_THREADS_BYTES: usize = RESERVE_BYTES / 2;
const RETRY_PERIOD: Duration = Duration::from_millis(100);

struct Reserve(UnsafeCell<[u8; RESERVE_BYTES]>);
// SAFETY: `USED` gives each stretch to one caller.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve = Reserve(UnsafeCell::new([0; RESERVE_BYTES]));
/// Relaxed: it only hands out stretches, which nobody has touched before.
static USED: AtomicUsize = AtomicUsize::new(0);
static TURN_TRACING_OFF: OnceLock<fn()> = OnceLock::new();

/// `turn_off` may run inside any allocation, so it must take no lock.
pub fn on_exhaustion(turn_off: fn()) {
    TURN_TRACING_OFF.get_or_init(|| turn_off);
}

fn is_in_reserve(address: *mut u8) -> bool {
    (address as usize).wrapping_sub(RESERVE.0.get() as usize) < RESERVE_BYTES
}

/// Gives zeroed memory from the reserve's first `limit` bytes.
fn take_from_reserve(layout: Layout, limit: usize) -> Option<*mut u8> {
    let needed = layout.size().checked_add(layout.align())?;
    let take = |used: usize| used.checked_add(needed).filter(|&end| end <= limit);
    let offset = USED.fetch_update(Relaxed, Relaxed, take).ok()?;
    let start = RESERVE.0.get().cast::<u8>().wrapping_add(offset);
    Some(start.wrapping_add(start.align_offset(layout.align())))
}

fn report_exhaustion() {
    /// Relaxed: it guards no memory.
    static REPORTED: AtomicBool = AtomicBool::new(false);
    if let Some(turn_off) = TURN_TRACING_OFF.get() {
        turn_off();
        if !REPORTED.swap(true, Relaxed) {
            // What this allocates comes out of the reserve.
            log::say("tracing is off: the process is out of memory");
        }
    }
}

/// Gives zeroed memory after `malloc` has refused.
///
/// # Safety
/// The layout's size must not be 0.
#[cold]
unsafe fn allocate_anyway(layout: Layout) -> *mut u8 {
    report_exhaustion();
    if !threads::is_ours() {
        return take_from_reserve(layout, RESERVE_BYTES).unwrap_or(std::ptr::null_mut());
    }
    if let Some(address) = take_from_reserve(layout, OUR_THREADS_BYTES) {
        return address;
    }
    loop {
        std::thread::sleep(RETRY_PERIOD);
        // SAFETY: the caller vouches for the layout.
        let address = unsafe { System.alloc_zeroed(layout) };
        if !address.is_null() {
            return address;
        }
    }
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: each block is the system's or a stretch of the reserve, and is freed as what it is.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller vouches for the layout.
        unsafe {
            let address = System.alloc(layout);
            if address.is_null() { allocate_anyway(layout) } else { address }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller vouches for the layout.
        unsafe {
            let address = System.alloc_zeroed(layout);
            if address.is_null() { allocate_anyway(layout) } else { address }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        if !is_in_reserve(address) {
            // SAFETY: the block is the system's.
            unsafe { System.dealloc(address, layout) };
        }
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block and the sizes, and a failed `realloc` leaves the
        // block as it was.
        unsafe {
            if !is_in_reserve(old) {
                let address = System.realloc(old, layout, size);
                if !address.is_null() {
                    return address;
                }
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(old, layout.size().min(size));
                self.dealloc(old, layout);
            }
            new
        }
    }
}
