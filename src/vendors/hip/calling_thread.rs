//! What is known of a thread that makes HIP calls. It is one struct, since each look-up has a price.

use std::cell::Cell;

/// A call that has been entered.
#[derive(Clone, Copy)]
pub struct Entered {
    pub id: u64,
    /// 0 if no session wanted the call then.
    pub start: u64,
}

/// See `wrappers/anchor.rs`.
#[derive(Clone, Copy)]
pub enum Anchor {
    /// The next attempt comes after this many launches.
    Missing {
        launches_to_wait: u32,
        attempts: u32,
    },
    Held {
        sdk_id: u64,
    },
    /// The thread is ending.
    Released,
}

/// It has no destructor, so it can be used at any point of a thread's life.
pub struct CallingThread {
    /// The outermost call under way that submits work.
    pub submitting: Cell<Option<Entered>>,
    pub anchor: Cell<Anchor>,
}

thread_local! {
    static THREAD: CallingThread = const {
        CallingThread {
            submitting: Cell::new(None),
            anchor: Cell::new(Anchor::Missing { launches_to_wait: 0, attempts: 0 }),
        }
    };
}

impl CallingThread {
    /// Unlike `with`, this leaves what follows to be inlined.
    #[inline(always)]
    pub fn current() -> &'static Self {
        // SAFETY: the value is never destroyed while its thread runs, and a reference to it cannot leave
        // the thread, since it is not `Sync`.
        unsafe { &*THREAD.with(std::ptr::from_ref) }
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

    /// The id of the call that submits work now. `innermost` is the sdk's id for the work, which is an HSA
    /// call's whenever any tool traces those, and no call's if it is the anchor's.
    #[inline]
    pub fn submitter(&self, innermost: u64) -> Option<u64> {
        match (self.submitting.get(), self.anchor.get()) {
            (Some(call), _) => Some(call.id),
            (None, Anchor::Held { sdk_id }) if sdk_id == innermost => None,
            (None, _) => Some(innermost),
        }
    }
}
