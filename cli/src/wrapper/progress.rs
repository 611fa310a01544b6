//! What the main thread and the thread that finishes a trace tell each other: whether that work moves
//! on, and whether it should hurry.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

// Relaxed, both: they guard no memory.
static PROGRESS: AtomicU64 = AtomicU64::new(0);
static IS_HURRIED: AtomicBool = AtomicBool::new(false);

/// Says that work which is sure to end has come a step further.
pub fn note_progress() {
    PROGRESS.fetch_add(1, Relaxed);
}

/// A file whose reading counts as progress.
pub struct Progressing(pub std::fs::File);

impl std::io::Read for Progressing {
    fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
        note_progress();
        self.0.read(bytes)
    }
}

/// Whether we were told to end after the command had, so that nothing more should be waited for.
pub fn is_hurried() -> bool {
    IS_HURRIED.load(Relaxed)
}

pub(super) fn hurry() {
    IS_HURRIED.store(true, Relaxed);
}

/// A number that changes with each note of progress.
pub(super) fn steps() -> u64 {
    PROGRESS.load(Relaxed)
}
