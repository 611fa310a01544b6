//! The clock that records are timed by.

use crate::SETTINGS;
use gputrail_sim_common::time;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

/// The tool's clock, or CUPTI's default.
#[inline]
pub fn timestamp() -> u64 {
    match SETTINGS.clock.load(Relaxed) {
        0 => time::read(libc::CLOCK_REALTIME),
        // SAFETY: the tool registered a function of this type.
        clock => unsafe { std::mem::transmute::<usize, extern "C" fn() -> u64>(clock)() },
    }
}

/// What to add to a boot time to have it on the tool's clock. Both usual clocks keep durations exact.
#[inline]
pub fn to_tool_clock(tool_time: u64) -> u64 {
    static REAL_TIME_OFFSET: LazyLock<u64> =
        LazyLock::new(|| time::read(libc::CLOCK_REALTIME) - time::now());
    if tool_time > *REAL_TIME_OFFSET { *REAL_TIME_OFFSET } else { 0 }
}
