//! Nanoseconds, on the clocks that Perfetto knows.

use gputrail_model::time::SECOND;

#[inline]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    let status = unsafe { libc::clock_gettime(clock, &mut time) };
    assert!(status == 0, "the system clock cannot be read");
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// The trace's clock, `CLOCK_BOOTTIME`.
#[inline]
pub fn now() -> u64 {
    read(libc::CLOCK_BOOTTIME)
}

pub fn monotonic() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

pub fn realtime() -> u64 {
    read(libc::CLOCK_REALTIME)
}

/// The wall clock's time at a time on the boot clock. Only the wall clock is the same in every time
/// namespace, so processes tell each other times by it.
pub fn to_wall(boot_time: u64) -> u64 {
    boot_time.saturating_add(realtime()).saturating_sub(now())
}

/// What to add to a time on the boot clock to get the wall clock's. The sum wraps.
pub fn wall_offset() -> u64 {
    realtime().wrapping_sub(now())
}

pub fn from_wall(wall_time: u64) -> u64 {
    wall_time.saturating_add(now()).saturating_sub(realtime())
}
