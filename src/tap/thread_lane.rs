//! The calling thread's lane: claimed at its first record, and freed when the thread exits.

use super::queues::current;
use super::this_thread::ThisThread;
use crate::pipeline::backend::{Header, Source};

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

impl ThisThread {
    /// Pushes a record on the thread's lane. False if there was no room.
    #[inline(always)]
    pub fn push(
        &self,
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
        let label = Header { source, kind, detail, thread: self.id() }.pack();
        // Borrowed already only if a signal handler has interrupted a push.
        let Ok(mut writer) = self.writer.try_borrow_mut() else { return false };
        writer.push(&tap.lanes, spare, label, fields, text)
    }
}

/// The text at the end of a lane record.
pub fn text_of(words: &[u64]) -> &[u8] {
    const { assert!(cfg!(target_endian = "little")) };
    // SAFETY: any initialised words can be read as bytes.
    let bytes =
        unsafe { std::slice::from_raw_parts(words.as_ptr().cast::<u8>(), size_of_val(words)) };
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}
