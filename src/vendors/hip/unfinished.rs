//! The kernels that are under way, for the look-back. The sdk names a kernel only when it ends, and
//! one that hangs never does.

use super::lane_records::{DISPATCH_WORDS, Dispatch};
use crate::sync::Board;
use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// As many as an HSA queue holds by default.
const PLACES: usize = 1 << 14;
const QUEUES: usize = 1024;
/// The sdk never reports a kernel that HSA gave no times for. One that this many later ones on its
/// queue have overtaken is taken for such a one.
const OVERTAKEN: u64 = 256;

pub struct Unfinished {
    /// By dispatch id, each with the time of its submission for a start.
    board: OnceLock<Board<DISPATCH_WORDS>>,
    /// By queue id: the dispatch that ended last. Relaxed: it guards no memory.
    last_ended: [AtomicU64; QUEUES],
}

impl Unfinished {
    pub const fn closed() -> Self {
        Self { board: OnceLock::new(), last_ended: [const { AtomicU64::new(0) }; _] }
    }

    /// Sets the board up, or in a forked child clears it of the parent's work.
    pub fn open(&self) {
        let board = self.board.get_or_init(|| Board::new(PLACES));
        for (id, _) in board.read() {
            board.take_down(id);
        }
    }

    #[inline]
    pub fn begin(&self, id: u64, dispatch: Dispatch) {
        if let Some(board) = self.board.get() {
            board.post(id, dispatch.to_words());
        }
    }

    #[inline]
    pub fn end(&self, id: u64, queue: u32) {
        if let Some(board) = self.board.get() {
            board.take_down(id);
            self.last_ended[queue as usize % QUEUES].store(id, Relaxed);
        }
    }

    /// The first kernel on each queue.
    pub fn list(&self) -> Vec<First> {
        let Some(board) = self.board.get() else { return Vec::new() };
        let mut by_queue = BTreeMap::<_, BTreeMap<u64, Dispatch>>::new();
        for (id, words) in board.read() {
            let dispatch = Dispatch::from_words(words);
            if self.last_ended[dispatch.queue as usize % QUEUES].load(Relaxed) > id + OVERTAKEN {
                board.take_down(id);
            } else {
                by_queue.entry((dispatch.agent, dispatch.queue)).or_default().insert(id, dispatch);
            }
        }
        let first = |queue: BTreeMap<u64, Dispatch>| {
            let dispatch = *queue.values().next()?;
            let of_launch = queue.values().filter(|other| other.submission == dispatch.submission);
            Some(First { dispatch, kernels_of_launch: of_launch.count() as u32 })
        };
        by_queue.into_values().filter_map(first).collect()
    }
}

pub struct First {
    pub dispatch: Dispatch,
    /// How many unfinished kernels its call has put on its queue, with itself.
    pub kernels_of_launch: u32,
}
