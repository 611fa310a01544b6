//! How deep a thread's pushed ranges are. That is kept with no session too: push and pop return it, and a
//! session may start inside a range.
//!
//! A loaded library reaches its thread-local variables through the dynamic loader, which would be half the
//! cost of a dormant push or pop. Static thread-local storage is quick, but scarce: taking some can make a
//! later `dlopen` of the program's fail. So a thread keeps its stacks in a table, at a seat that follows
//! from its `pthread_t`. One that gets no seat, or is ending, keeps them in a thread-local variable.
//!
//! Only depths are kept there. A thread that first pushes in its very last destructor never leaves its seat,
//! and the next one with its `pthread_t` must not inherit an id or a lane.

use super::thread_exit;
use crate::sync::Seats;
use std::cell::Cell;

const SEAT_BITS: u32 = 8;
const SEATS: usize = 1 << SEAT_BITS;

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
    const fn empty() -> Self {
        Self {
            domains: [const { RangeStack { depth: Cell::new(0), recorded: Cell::new(0) } }; _],
            recorded: Cell::new(0),
        }
    }

    /// Leaves these empty.
    fn move_to(&self, other: &Self) {
        for (from, to) in self.domains.iter().zip(&other.domains) {
            to.depth.set(from.depth.take());
            to.recorded.set(from.recorded.take());
        }
        other.recorded.set(self.recorded.take());
    }
}

/// Aligned so that no two threads share a cache line.
#[repr(align(128))]
struct Seated(RangeStacks);

// SAFETY: only the thread that holds its seat touches one.
unsafe impl Sync for Seated {}

static HOLDERS: Seats<SEATS> = Seats::empty();
/// The stacks at a free seat are empty.
static SEATED: [Seated; SEATS] = [const { Seated(RangeStacks::empty()) }; _];

thread_local! {
    static UNSEATED: RangeStacks = const { RangeStacks::empty() };
    static HAS_SOUGHT_SEAT: Cell<bool> = const { Cell::new(false) };
}

/// No other living thread has the same. It is what `pthread_self` gives, without the call.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI has this word of each thread's control block hold the block's own address.
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, preserves_flags, readonly));
    }
    pointer
}

#[cfg(not(target_arch = "x86_64"))]
fn thread_pointer() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() as usize }
}

/// The calling thread's name among the seats, and the one seat that it may take.
#[inline(always)]
fn name_and_seat() -> (usize, usize) {
    let name = thread_pointer();
    (name, name.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SEAT_BITS))
}

/// The calling thread's. They move when it ends, so a callback must not keep them.
#[inline(always)]
pub fn range_stacks() -> &'static RangeStacks {
    seated_range_stacks().unwrap_or_else(seek_seat)
}

/// As `range_stacks`, where that takes no call.
#[inline(always)]
pub fn seated_range_stacks() -> Option<&'static RangeStacks> {
    let (name, seat) = name_and_seat();
    HOLDERS.is_held_by(seat, name).then(|| &SEATED[seat].0)
}

/// A thread tries for its seat only once, so no depth has to move from `UNSEATED` to a seat.
#[cold]
fn seek_seat() -> &'static RangeStacks {
    let (name, seat) = name_and_seat();
    if !HAS_SOUGHT_SEAT.replace(true)
        && thread_exit::ask_for_destructor()
        && HOLDERS.take(seat, name)
    {
        return &SEATED[seat].0;
    }
    // SAFETY: the value is never destroyed while its thread runs, and a reference to it cannot leave
    // the thread, since it is not `Sync`.
    unsafe { &*UNSEATED.with(std::ptr::from_ref) }
}

/// For a thread that is ending. The next may have its name, and a later destructor may still pop its ranges.
pub(super) fn leave_seat() {
    let (name, seat) = name_and_seat();
    if HOLDERS.is_held_by(seat, name) {
        UNSEATED.with(|unseated| SEATED[seat].0.move_to(unseated));
        HOLDERS.leave(seat);
    }
}

/// Frees the seats of the parent's other threads, whose names a forked child's new ones will have.
pub(super) fn forget_others_after_fork() {
    let (name, _) = name_and_seat();
    for (seat, Seated(stacks)) in SEATED.iter().enumerate() {
        if !HOLDERS.is_free(seat) && !HOLDERS.is_held_by(seat, name) {
            stacks.move_to(&RangeStacks::empty());
            HOLDERS.leave(seat);
        }
    }
}
