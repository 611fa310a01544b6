//! Strings that a program hands over once and relies on for good: registered messages, domain names
//! and thread names. They come whether or not a session runs, so they cannot go through lanes.
//!
//! The store is append-only and lock-free, and its memory is untouched until used. Once it is full,
//! new strings get the handle `FULL`.

use crate::host::log;
use gputrail_model::names::{MAX_LABEL_BYTES, printable};
use gputrail_protocol::host::identity;
use std::cell::UnsafeCell;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

const TEXT_BYTES: usize = 2 << 20;
const INDEX_SLOTS: usize = 1 << 16;
const MAX_PROBES: usize = 64;
const THREAD_SLOTS: usize = 4096;

/// Names a stored string: its slot in the index, plus 1.
pub type Handle = u32;
const FULL: Handle = Handle::MAX;

struct Text(UnsafeCell<[u8; TEXT_BYTES]>);
// SAFETY: `USED` gives each stretch one writer, who is done before an index slot leads to it.
unsafe impl Sync for Text {}

static TEXT: Text = Text(UnsafeCell::new([0; TEXT_BYTES]));
static USED: AtomicUsize = AtomicUsize::new(0);
/// 0, or a string's offset in the high half and its length plus 1 in the low one.
static INDEX: [AtomicU64; INDEX_SLOTS] = [const { AtomicU64::new(0) }; INDEX_SLOTS];

fn stored(slot: &AtomicU64) -> Option<&'static [u8]> {
    // Acquire, paired with `register`: the text is written.
    let entry = slot.load(Ordering::Acquire);
    let (offset, length) = ((entry >> 32) as usize, (entry as u32).checked_sub(1)? as usize);
    // SAFETY: `append` made the entry, for a stretch of `TEXT` that is never written again.
    Some(unsafe { std::slice::from_raw_parts(TEXT.0.get().cast::<u8>().add(offset), length) })
}

fn append(text: &[u8]) -> Option<u64> {
    // Relaxed: the counter only hands out stretches.
    let reserve = |used: usize| Some(used + text.len()).filter(|&end| end <= TEXT_BYTES);
    let offset = USED.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).ok()?;
    // SAFETY: the stretch lies inside `TEXT`, and is this thread's alone.
    unsafe {
        TEXT.0.get().cast::<u8>().add(offset).copy_from_nonoverlapping(text.as_ptr(), text.len())
    };
    Some((offset as u64) << 32 | (text.len() as u64 + 1))
}

/// Equal strings get equal handles, which are never 0.
pub fn register(text: &[u8]) -> Handle {
    let (first, mut entry) =
        (rustc_hash::FxBuildHasher.hash_one(text) as usize % INDEX_SLOTS, None);
    for at in (first..first + MAX_PROBES).map(|at| at % INDEX_SLOTS) {
        if stored(&INDEX[at]).is_none() {
            entry = entry.or_else(|| append(text));
            let Some(entry) = entry else { break };
            // Release publishes the text. If another thread wins the slot, its string is compared.
            let _ = INDEX[at].compare_exchange(0, entry, Ordering::Release, Ordering::Relaxed);
        }
        if stored(&INDEX[at]) == Some(text) {
            return at as Handle + 1;
        }
    }
    static SAID: AtomicBool = AtomicBool::new(false);
    // Relaxed: the flag guards no memory.
    if !SAID.swap(true, Ordering::Relaxed) {
        log::say(
            "the program has registered more strings than fit in 2 MiB; later ones lose their text",
        );
    }
    FULL
}

/// Any number is safe to pass.
#[inline]
pub fn text(handle: Handle) -> &'static [u8] {
    INDEX.get(handle.wrapping_sub(1) as usize).and_then(stored).unwrap_or(b"(unregistered string)")
}

/// A thread id in the high half and its name in the low one. Of two that collide, the later stays.
static THREADS: [AtomicU64; THREAD_SLOTS] = [const { AtomicU64::new(0) }; THREAD_SLOTS];
static RENAMES: AtomicU64 = AtomicU64::new(0);

pub fn name_thread(thread: u32, name: &[u8]) {
    let entry = u64::from(thread) << 32 | u64::from(register(name));
    // Release publishes the string's index slot; the second one, this entry to `renames`.
    if THREADS[thread as usize % THREAD_SLOTS].swap(entry, Ordering::Release) != entry {
        RENAMES.fetch_add(1, Ordering::Release);
    }
}

pub fn renames() -> u64 {
    // Acquire, paired with `name_thread`.
    RENAMES.load(Ordering::Acquire)
}

/// The name that the program gave a thread for tools, or else the system's.
pub fn thread_name(thread: u32) -> Option<String> {
    // Acquire, paired with `name_thread`.
    let entry = THREADS[thread as usize % THREAD_SLOTS].load(Ordering::Acquire);
    let given = entry >> 32 == u64::from(thread) && ![0, FULL].contains(&(entry as Handle));
    given
        .then(|| printable(text(entry as Handle), MAX_LABEL_BYTES))
        .or_else(|| identity::thread_name(thread))
}
