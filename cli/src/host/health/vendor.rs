//! What the readers of both vendors' libraries share.

use gputrail_model::names::printable;
use std::ffi::c_char;

pub const HERTZ_PER_MEGAHERTZ: u64 = 1_000_000;
/// Room for any name or UUID of either vendor.
pub const TEXT_BYTES: usize = 256;
/// A library that counts more GPUs than this has returned garbage.
pub const MAX_GPUS: u32 = 1024;
/// Both vendors' status for a call that worked.
const SUCCESS: u32 = 0;

/// Gives what `call` writes to its argument, unless the library lacks the function or the call fails.
pub fn ask<F: Copy, E, T: Default>(
    function: &Result<F, E>,
    call: impl FnOnce(F, &mut T) -> u32,
) -> Option<T> {
    let mut answer = T::default();
    (call(*function.as_ref().ok()?, &mut answer) == SUCCESS).then_some(answer)
}

/// A place for a library to write a C string.
pub struct Text(pub [c_char; TEXT_BYTES]);

impl Default for Text {
    fn default() -> Self {
        Self([0; TEXT_BYTES])
    }
}

impl Text {
    /// None if it is empty.
    pub fn into_string(self) -> Option<String> {
        let bytes = self.0.map(|letter| letter.to_ne_bytes()[0]);
        let text = bytes.split(|&byte| byte == 0).next().filter(|text| !text.is_empty())?;
        Some(printable(text, TEXT_BYTES))
    }
}
