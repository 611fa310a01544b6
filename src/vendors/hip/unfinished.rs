//! The kernels that are under way, for the look-back. The sdk names a kernel only when it ends, and
//! one that hangs never does.

use super::callbacks::{DISPATCH_WORDS, UNFINISHED};
use crate::backend::Source;
use crate::sync::Board;
use crate::tap::{self, Priority};
use std::collections::BTreeMap;
use std::sync::OnceLock;

/// As many as an HSA queue holds by default.
const PLACES: usize = 1 << 14;

/// Dispatch records by dispatch id, each with the time of its submission for a start.
pub static BOARD: OnceLock<Board<DISPATCH_WORDS>> = OnceLock::new();

/// Sets the board up, or in a forked child clears it of the parent's work.
pub fn open() {
    let board = BOARD.get_or_init(|| Board::new(PLACES));
    board.read().for_each(|(id, _)| board.take_down(id));
}

/// Pushes a record of the first kernel on each queue.
pub fn list() {
    let mut first = BTreeMap::new();
    for (id, words @ [_, _, _, agent, queue, ..]) in BOARD.get().into_iter().flat_map(Board::read) {
        let known = first.entry((agent, queue as u32)).or_insert((id, words));
        *known = (id, words).min(*known);
    }
    for (_, words) in first.values() {
        // The next list makes up for one that finds no room.
        tap::push(Source::Hip, UNFINISHED, 0, Priority::Ordinary, words, &[]);
    }
}
