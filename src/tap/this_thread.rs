//! What callbacks keep for the calling thread. It is one struct, since each look-up has a price.

use super::thread_exit;
use crate::sync::Writer;
use gputrail_protocol::host::identity;
use std::cell::{Cell, RefCell};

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
}

thread_local! {
    static THREAD: ThisThread = const {
        ThisThread { id: Cell::new(0), writer: RefCell::new(Writer::new()), submitting: Cell::new(None) }
    };
}

/// Unlike `with`, this leaves what follows to be inlined.
#[inline(always)]
pub fn this_thread() -> &'static ThisThread {
    // SAFETY: the value is never destroyed while its thread runs, and a reference to it cannot leave
    // the thread, since it is not `Sync`.
    unsafe { &*THREAD.with(std::ptr::from_ref) }
}

impl ThisThread {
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
        thread_exit::ask_for_destructor();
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

/// For a thread that is ending. A later event claims a lane anew.
pub(super) fn release_lane() {
    let thread = this_thread();
    thread.id.set(0);
    if let Ok(mut writer) = thread.writer.try_borrow_mut() {
        writer.release();
    }
}

/// Forgets this thread's id and lane, which in a forked child are the parent's.
pub(super) fn forget_after_fork() {
    // A thread's first look at a thread-local variable allocates, which a fork handler must not.
    if !thread_exit::may_have_asked() {
        return;
    }
    let thread = this_thread();
    thread.id.set(0);
    if let Ok(mut writer) = thread.writer.try_borrow_mut() {
        *writer = Writer::new();
    }
}
