//! The real clock, and the schedule of simulated GPU work on it.

use crate::quirks::QUIRKS;
use crate::workload::Work;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

#[inline]
pub fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[inline]
pub fn now() -> u64 {
    read(libc::CLOCK_BOOTTIME)
}

pub fn sleep_until(time: u64) {
    if let Some(wait @ 1..) = time.checked_sub(now()) {
        std::thread::sleep(Duration::from_nanos(wait));
    }
}

/// When work runs in the trace, and when it is really over.
#[derive(Clone, Copy)]
pub struct Timing {
    pub start: u64,
    pub end: u64,
    pub due: u64,
}

impl Timing {
    pub fn between([start, end]: [u64; 2]) -> Self {
        Self { start, end, due: end }
    }
}

/// When each stream is next free. Relaxed: the times guard no memory.
static STREAMS: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];
static SCHEDULED: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn schedule(work: &Work, submitted: u64) -> Timing {
    let stream = &STREAMS[(work.device as usize * 67 + work.stream as usize) % STREAMS.len()];
    let timing = if work.ticket != 0 {
        Timing { start: 0, end: 0, due: u64::MAX }
    } else if work.start != 0 {
        stream.fetch_max(work.due, Relaxed);
        Timing { start: work.start, end: work.start + work.duration, due: work.due }
    } else {
        let begin = |free: u64| free.max(submitted + 1);
        let free = stream.update(Relaxed, Relaxed, |free| begin(free) + work.duration);
        Timing::between([begin(free), begin(free) + work.duration])
    };
    let untimed = QUIRKS
        .untimed
        .is_some_and(|every| (SCHEDULED.fetch_add(1, Relaxed) + 1).is_multiple_of(every));
    if untimed { Timing { start: 0, end: 0, ..timing } } else { timing }
}

/// Waits for all work whose end is known.
pub fn synchronize() {
    sleep_until(STREAMS.iter().map(|free| free.load(Relaxed)).max().unwrap_or(0));
}
