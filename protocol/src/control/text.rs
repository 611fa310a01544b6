//! Free text in a message.

use gputrail_model::names::printable;

const MAX_TEXT_BYTES: usize = 1024;

/// Makes what another process sent safe to show.
pub fn text(raw: &str) -> String {
    printable(raw.as_bytes(), MAX_TEXT_BYTES)
}
