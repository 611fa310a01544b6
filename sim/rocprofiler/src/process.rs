//! Which sdk this is, how far it has come, and what the calling thread is to it.

use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::time;
use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Configuring,
    Initializing,
    Running,
    Finalizing,
}

/// Relaxed: it guards no memory.
static PHASE: AtomicU8 = AtomicU8::new(Phase::Configuring as u8);

pub fn version() -> u32 {
    QUIRKS.version.unwrap_or(10_000)
}

/// From 1.3 a call's kernels are reported together, and the sdk does not wait for them at exit.
pub fn completes_by_batch() -> bool {
    version() >= 10_300
}

pub fn phase() -> Phase {
    [Phase::Configuring, Phase::Initializing, Phase::Running, Phase::Finalizing]
        [usize::from(PHASE.load(Relaxed))]
}

pub fn enter(phase: Phase) {
    PHASE.store(phase as u8, Relaxed);
}

thread_local! {
    /// Not 0 while a replayed call is reported: the time that the recording gives.
    pub static RECORDED_TIME: Cell<u64> = const { Cell::new(0) };
    /// Whether this is one of the threads on which the sdk reports finished work.
    pub static IS_HANDLER: Cell<bool> = const { Cell::new(false) };
}

pub fn timestamp() -> u64 {
    if RECORDED_TIME.get() == 0 { time::now() } else { RECORDED_TIME.get() }
}
