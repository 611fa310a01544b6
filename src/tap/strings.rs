//! Strings that a program hands over once and relies on for good: registered messages, domain names
//! and thread names. They come whether or not a session runs, so they cannot go through lanes.
//!
//! The store is append-only and lock-free, and its memory is untouched until used. Once it is full,
//! new strings get the handle `FULL`.

use crate::host::log;
use crate::sync::{StringHandle, StringStore, ThreadNames};
use gputrail_model::names::{MAX_LABEL_BYTES, printable};
use gputrail_protocol::host::identity;
use std::sync::atomic::{AtomicBool, Ordering};

const TEXT_BYTES: usize = 2 << 20;
const INDEX_SLOTS: usize = 1 << 16;
const THREAD_SLOTS: usize = 4096;

const FULL: StringHandle = StringHandle::MAX;

static STRINGS: StringStore<TEXT_BYTES, INDEX_SLOTS> = StringStore::empty();
static THREAD_NAMES: ThreadNames<THREAD_SLOTS> = ThreadNames::empty();
static HAS_SAID_FULL: AtomicBool = AtomicBool::new(false);

/// Equal strings get equal handles, which are never 0.
pub fn register(text: &[u8]) -> StringHandle {
    if let Some(handle) = STRINGS.register(text) {
        return handle;
    }
    // Relaxed: the flag guards no memory.
    if !HAS_SAID_FULL.swap(true, Ordering::Relaxed) {
        log::say(
            "the program has registered more strings than fit in 2 MiB; later ones lose their text",
        );
    }
    FULL
}

/// Any number is safe to pass.
#[inline]
pub fn text(handle: StringHandle) -> &'static [u8] {
    STRINGS.text(handle).unwrap_or(b"(unregistered string)")
}

pub fn name_thread(thread: u32, name: &[u8]) {
    THREAD_NAMES.set(thread, register(name));
}

/// How often a thread's name has changed.
pub fn renames() -> u64 {
    THREAD_NAMES.renames()
}

/// The name that the program gave a thread for tools, or else the system's.
pub fn thread_name(thread: u32) -> Option<String> {
    match THREAD_NAMES.get(thread) {
        None | Some(FULL) => identity::thread_name(thread),
        Some(name) => Some(printable(text(name), MAX_LABEL_BYTES)),
    }
}
