//! What callbacks keep for the calling thread, and how they find it quickly.
//!
//! A loaded library reaches its thread-local variables through the dynamic loader, which costs more than
//! all else in a dormant callback. Static thread-local storage is quick, but scarce: taking some can make
//! a later `dlopen` of the program's fail. So a thread keeps its state in a table, at a seat that follows
//! from its `pthread_t`. Only one that finds its seat taken, or is ending, uses a thread-local variable.

use super::range_stacks::RangeStacks;
use crate::sync::{Seats, Writer};
use gputrail_protocol::host::identity;
use std::cell::{Cell, RefCell, UnsafeCell};
use std::ffi::c_void;
use std::sync::OnceLock;

const SEAT_BITS: u32 = 8;
const SEATS: usize = 1 << SEAT_BITS;

/// A call that has been entered.
#[derive(Clone, Copy)]
pub struct Entered {
    pub id: u64,
    /// 0 if no session wanted the call then.
    pub start: u64,
}

/// It has no destructor, so it can be used at any point of a thread's life.
pub struct ThisThread {
    /// 0 until the thread's first event.
    id: Cell<u32>,
    pub(super) writer: RefCell<Writer>,
    /// The outermost call under way that submits work.
    pub submitting: Cell<Option<Entered>>,
    pub ranges: RangeStacks,
}

/// Aligned so that no two threads share a cache line.
#[repr(align(128))]
struct Seated(UnsafeCell<ThisThread>);

// SAFETY: only the thread that holds its seat touches one.
unsafe impl Sync for Seated {}

static HOLDERS: Seats<SEATS> = Seats::empty();
/// The state at a free seat is new.
static SEATED: [Seated; SEATS] = [const { Seated(UnsafeCell::new(ThisThread::new())) }; _];

/// Its destructor frees a thread's lane and seat. It runs after the thread-local destructors, which may
/// still make events, and unlike them it is set without the dynamic loader's lock.
static THREAD_EXIT: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

thread_local! {
    static UNSEATED: UnsafeCell<ThisThread> = const { UnsafeCell::new(ThisThread::new()) };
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

#[inline(always)]
pub fn this_thread() -> &'static ThisThread {
    seated_thread().unwrap_or_else(seek_seat)
}

/// As `this_thread`, where that takes no call.
#[inline(always)]
pub fn seated_thread() -> Option<&'static ThisThread> {
    let (name, seat) = name_and_seat();
    // SAFETY: the state is this thread's, and a reference cannot leave the thread, since it is not `Sync`.
    // It moves only in `on_thread_exit`, when no callback is under way on the thread.
    HOLDERS.is_held_by(seat, name).then(|| unsafe { &*SEATED[seat].0.get() })
}

/// A thread tries for its seat only once, so its state never has to move there.
#[cold]
fn seek_seat() -> &'static ThisThread {
    let (name, seat) = name_and_seat();
    let is_seated = !HAS_SOUGHT_SEAT.replace(true) && watch_for_exit() && HOLDERS.take(seat, name);
    let state = if is_seated { SEATED[seat].0.get() } else { UNSEATED.with(UnsafeCell::get) };
    // SAFETY: as in `seated_thread`. `UNSEATED` is never destroyed while its thread runs.
    unsafe { &*state }
}

impl ThisThread {
    const fn new() -> Self {
        Self {
            id: Cell::new(0),
            writer: RefCell::new(Writer::new()),
            submitting: Cell::new(None),
            ranges: RangeStacks::new(),
        }
    }

    #[inline(always)]
    pub fn id(&self) -> u32 {
        if self.id.get() == 0 {
            self.begin_events();
        }
        self.id.get()
    }

    #[cold]
    fn begin_events(&self) {
        self.id.set(identity::thread_id());
        watch_for_exit();
    }

    #[inline]
    pub fn enter_submitting(&self, call: Entered) {
        if self.submitting.get().is_none() {
            self.submitting.set(Some(call));
        }
    }

    #[inline]
    pub fn leave_submitting(&self, id: u64) {
        if self.submitting.get().is_some_and(|outermost| outermost.id == id) {
            self.submitting.set(None);
        }
    }
}

pub(super) fn watch_thread_exits() {
    THREAD_EXIT.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` is valid for the write, and the library is never unloaded.
        let status = unsafe { libc::pthread_key_create(&mut key, Some(on_thread_exit)) };
        (status == 0).then_some(key)
    });
}

/// Whether `on_thread_exit` will run for the calling thread.
fn watch_for_exit() -> bool {
    let Some(&Some(key)) = THREAD_EXIT.get() else { return false };
    // SAFETY: the key is live. Any value but null has its destructor run.
    unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) == 0 }
}

fn may_have_had_events() -> bool {
    // SAFETY: the key is live.
    let is_watched = |key| !unsafe { libc::pthread_getspecific(key) }.is_null();
    THREAD_EXIT.get().is_some_and(|key| key.is_none_or(is_watched))
}

extern "C" fn on_thread_exit(_: *mut c_void) {
    let thread = this_thread();
    thread.id.set(0);
    if let Ok(mut writer) = thread.writer.try_borrow_mut() {
        writer.release();
    }
    // The next thread may have the same name, and a later destructor may still end this one's ranges.
    let (name, seat) = name_and_seat();
    if HOLDERS.is_held_by(seat, name) {
        // SAFETY: both are this thread's, and no reference to either is used again.
        unsafe { UNSEATED.with(UnsafeCell::get).swap(SEATED[seat].0.get()) };
        HOLDERS.leave(seat);
    }
}

/// Forgets this thread's id and lane, which in a forked child are the parent's, and the other threads,
/// whose names the child's new ones will have.
pub(super) fn forget_after_fork() {
    // A thread's first look at a thread-local variable allocates, which a fork handler must not.
    if may_have_had_events() {
        let thread = this_thread();
        thread.id.set(0);
        if let Ok(mut writer) = thread.writer.try_borrow_mut() {
            *writer = Writer::new();
        }
    }
    let (name, _) = name_and_seat();
    for (seat, state) in SEATED.iter().enumerate() {
        if !HOLDERS.is_free(seat) && !HOLDERS.is_held_by(seat, name) {
            // SAFETY: its holder does not exist here, and this is the only thread.
            unsafe { state.0.get().write(ThisThread::new()) };
            HOLDERS.leave(seat);
        }
    }
}
