//! The kernels that are under way, for the look-back. The sdk names a kernel only when it ends, and
//! one that hangs never does.

use super::FORKED;
use super::callbacks::DISPATCH_WORDS;
use super::in_flight::KERNELS;
use crate::sync::Board;
use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// As many as an HSA queue holds by default.
const PLACES: usize = 1 << 14;

/// Dispatch records by dispatch id, each with the time of its submission for a start.
pub static BOARD: OnceLock<Board<DISPATCH_WORDS>> = OnceLock::new();

/// By queue id: the dispatch that ended last. Relaxed: it guards no memory.
static LAST_ENDED: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; _];
/// The sdk never reports a kernel that HSA gave no times for. One that this many later ones on its
/// queue have overtaken is taken for such a one.
const OVERTAKEN: u64 = 256;

fn last_ended(queue: u32) -> &'static AtomicU64 {
    &LAST_ENDED[queue as usize % LAST_ENDED.len()]
}

#[inline]
pub fn end(id: u64, queue: u32) {
    if let Some(board) = BOARD.get() {
        board.take_down(id);
        last_ended(queue).store(id, Relaxed);
    }
}

/// Sets the board up, or in a forked child clears it of the parent's work.
pub fn open() {
    let board = BOARD.get_or_init(|| Board::new(PLACES));
    board.read().for_each(|(id, _)| board.take_down(id));
}

/// The first kernel on each queue.
pub fn list() -> impl Iterator<Item = [u64; DISPATCH_WORDS]> {
    // Until a forked child uses the GPU, the board holds its parent's work.
    let (has_work, mut first) = (KERNELS.count() > 0 && !FORKED.load(Relaxed), BTreeMap::new());
    if let Some(board) = BOARD.get().filter(|_| has_work) {
        for (id, words @ [_, _, _, agent, queue, ..]) in board.read() {
            if last_ended(queue as u32).load(Relaxed) > id + OVERTAKEN {
                board.take_down(id);
                continue;
            }
            let known = first.entry((agent, queue as u32)).or_insert((id, words));
            *known = (id, words).min(*known);
        }
    }
    first.into_values().map(|(_, words)| words)
}
