//! How deep a thread's pushed ranges are. That is kept with no session too: push and pop return it, and a
//! session may start inside a range.

use std::cell::Cell;

/// Each has a stack of its own on each thread.
pub const DOMAINS: usize = 64;

pub struct RangeStack {
    pub depth: Cell<u32>,
    /// A bit for each depth whose push is in the lane, so that its pop must follow.
    pub recorded: Cell<u64>,
}

impl RangeStack {
    /// Gives the new range's depth, from 0.
    #[inline(always)]
    pub fn push(&self) -> u32 {
        self.depth.replace(self.depth.get().saturating_add(1))
    }

    /// Gives the ended range's depth, or None if there was none.
    #[inline(always)]
    pub fn pop(&self) -> Option<u32> {
        self.depth.set(self.depth.get().checked_sub(1)?);
        Some(self.depth.get())
    }
}

pub struct RangeStacks {
    pub domains: [RangeStack; DOMAINS],
    /// How many bits are set in all of them.
    pub recorded: Cell<u8>,
}

impl RangeStacks {
    pub(super) const fn new() -> Self {
        Self {
            domains: [const { RangeStack { depth: Cell::new(0), recorded: Cell::new(0) } }; _],
            recorded: Cell::new(0),
        }
    }
}
