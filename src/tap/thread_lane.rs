//! The calling thread's lane: claimed at its first record, and freed when the thread exits.

use super::queues::current;
use crate::pipeline::backend::{Header, Source};
use crate::sync::Writer;
use gputrail_protocol::host::identity;
use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::sync::OnceLock;

/// Its destructor frees a thread's lane. It runs after the thread-local destructors, which may still
/// make events, and unlike them it is set without the dynamic loader's lock.
static THREAD_EXIT: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();

/// It has no destructor, so it can be used at any point of a thread's life.
struct Local {
    /// 0 until the thread's first event.
    thread: Cell<u32>,
    writer: RefCell<Writer>,
}

thread_local! {
    static LOCAL: Local = const { Local { thread: Cell::new(0), writer: RefCell::new(Writer::new()) } };
}

/// Unlike `with`, this leaves what follows to be inlined.
#[inline(always)]
fn local() -> &'static Local {
    // SAFETY: the value is never destroyed while its thread runs, and a reference to it cannot leave
    // the thread, since it is not `Sync`.
    unsafe { &*LOCAL.with(std::ptr::from_ref) }
}

/// Has each thread's lane freed when the thread exits.
pub(super) fn watch_thread_exits() {
    THREAD_EXIT.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` is valid for the write, and the library is never unloaded.
        let status = unsafe { libc::pthread_key_create(&mut key, Some(on_thread_exit)) };
        (status == 0).then_some(key)
    });
}

/// Forgets this thread's id and lane, which in a forked child are the parent's.
pub(super) fn forget_after_fork() {
    let local = local();
    local.thread.set(0);
    if let Ok(mut writer) = local.writer.try_borrow_mut() {
        *writer = Writer::new();
    }
}

extern "C" fn on_thread_exit(_: *mut c_void) {
    let local = local();
    local.thread.set(0);
    if let Ok(mut writer) = local.writer.try_borrow_mut() {
        writer.release();
    }
}

#[cold]
fn first_event(local: &Local) {
    local.thread.set(identity::thread_id());
    if let Some(&Some(key)) = THREAD_EXIT.get() {
        // SAFETY: the key is live. Any value but null has its destructor run.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
    }
}

/// The calling thread's id.
pub fn thread() -> u32 {
    let local = local();
    if local.thread.get() == 0 {
        first_event(local);
    }
    local.thread.get()
}

/// The most pushed ranges that a thread may have open in a trace.
pub const MAX_OPEN_RANGES: u8 = 64;
/// A pop's record is a label and a time.
const POP_WORDS: usize = 2;

/// How much of a nearly full lane a record may take. What ends a range has room kept for it, so
/// that a range which was begun can be ended.
#[derive(Clone, Copy)]
pub enum Priority {
    Ordinary,
    EndOfRange,
    Pop,
}

/// Pushes a record on the calling thread's lane. False if there was no room.
#[inline(always)]
pub fn push(
    source: Source,
    kind: u8,
    detail: u16,
    priority: Priority,
    fields: &[u64],
    text: &[u8],
) -> bool {
    let Some(tap) = current() else { return false };
    let all_pops = usize::from(MAX_OPEN_RANGES) * POP_WORDS;
    let spare = match priority {
        Priority::Ordinary => all_pops + all_pops / 2,
        Priority::EndOfRange => all_pops,
        Priority::Pop => 0,
    };
    let local = local();
    if local.thread.get() == 0 {
        first_event(local);
    }
    let label = Header { source, kind, detail, thread: local.thread.get() }.pack();
    // Borrowed already only if a signal handler has interrupted a push.
    let Ok(mut writer) = local.writer.try_borrow_mut() else { return false };
    writer.push(&tap.lanes, spare, label, fields, text)
}

/// The text at the end of a lane record.
pub fn text_of(words: &[u64]) -> &[u8] {
    const { assert!(cfg!(target_endian = "little")) };
    // SAFETY: any initialised words can be read as bytes.
    let bytes =
        unsafe { std::slice::from_raw_parts(words.as_ptr().cast::<u8>(), size_of_val(words)) };
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}
