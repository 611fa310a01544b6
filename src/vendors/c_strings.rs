//! Reads the strings that vendors and programs pass, no further than a limit.

use gputrail_model::names::{MAX_LABEL_BYTES, printable};
use std::ffi::c_char;

/// A C string's bytes: a few more than `limit` at most, so that a cut shows. Null is empty.
///
/// # Safety
/// `text` must be null, or a C string that outlives the result.
#[inline]
pub unsafe fn c_bytes<'a>(text: *const c_char, limit: usize) -> &'a [u8] {
    if text.is_null() {
        return &[];
    }
    // SAFETY: `strnlen` stays within the string.
    unsafe { std::slice::from_raw_parts(text.cast(), libc::strnlen(text, limit + 4)) }
}

/// # Safety
/// `text` must be null or a C string.
pub unsafe fn c_text(text: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    printable(unsafe { c_bytes(text, MAX_LABEL_BYTES) }, MAX_LABEL_BYTES)
}
