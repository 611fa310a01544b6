//! The wrappers of ROCTx's calls.

use super::wrapped::Wrapped;
use crate::host::threads::contained;
use crate::vendors::c_strings::c_bytes;
use crate::vendors::hip::state::HIP;
use crate::vendors::ranges::{self, Domain, ROCTX_ID, Text};
use gputrail_model::names::MAX_LABEL_BYTES;
use gputrail_sys::dispatch_tables::*;
use std::ffi::{c_char, c_int};

/// With their places in the table.
pub fn wrappers() -> [(usize, usize); ROCTX_FUNCTIONS] {
    [
        (ROCTX_MARK, mark as RoctxMark as usize),
        (ROCTX_PUSH, push as RoctxPush as usize),
        (ROCTX_POP, pop as RoctxPop as usize),
        (ROCTX_START, start as RoctxStart as usize),
        (ROCTX_STOP, stop as RoctxStop as usize),
    ]
}

/// No wrapper is in a table without it.
#[inline(always)]
fn wrapped() -> Option<&'static Wrapped> {
    HIP.setup.get()?.wrapped()
}

#[inline(always)]
fn text(message: *const c_char) -> impl Text {
    // SAFETY: the program passed a C string or null.
    move |use_text: &mut dyn FnMut(&[u8])| use_text(unsafe { c_bytes(message, MAX_LABEL_BYTES) })
}

unsafe extern "C-unwind" fn mark(message: *const c_char) {
    let Some(wrapped) = wrapped() else { return };
    contained(|| ranges::mark(Domain::ROCTX, text(message)));
    // SAFETY: it is the function whose place this one has taken.
    unsafe { wrapped.roctx[ROCTX_MARK].get::<RoctxMark>()(message) }
}

unsafe extern "C-unwind" fn push(message: *const c_char) -> c_int {
    let Some(wrapped) = wrapped() else { return -1 };
    contained(|| ranges::push(Domain::ROCTX, text(message)));
    // SAFETY: it is the function whose place this one has taken.
    unsafe { wrapped.roctx[ROCTX_PUSH].get::<RoctxPush>()(message) }
}

unsafe extern "C-unwind" fn pop() -> c_int {
    let Some(wrapped) = wrapped() else { return -1 };
    contained(|| ranges::pop(Domain::ROCTX));
    // SAFETY: it is the function whose place this one has taken.
    unsafe { wrapped.roctx[ROCTX_POP].get::<RoctxPop>()() }
}

unsafe extern "C-unwind" fn start(message: *const c_char) -> u64 {
    let Some(wrapped) = wrapped() else { return 0 };
    let id = match wrapped.range_starts.share(|| false) {
        // SAFETY: it is the function whose place this one has taken.
        Some(_shared) => unsafe { wrapped.roctx[ROCTX_START].get::<RoctxStart>()(message) },
        // Another thread is getting its anchor, and the sdk would make this range one too. ROCTx itself
        // does no more than count, and ignores the end of a range that it does not know.
        None => wrapped.ids.next(),
    };
    contained(|| ranges::start(Domain::ROCTX, id | ROCTX_ID, text(message)));
    id
}

unsafe extern "C-unwind" fn stop(id: u64) {
    let Some(wrapped) = wrapped() else { return };
    contained(|| ranges::end(id | ROCTX_ID));
    // SAFETY: it is the function whose place this one has taken.
    unsafe { wrapped.roctx[ROCTX_STOP].get::<RoctxStop>()(id) }
}
