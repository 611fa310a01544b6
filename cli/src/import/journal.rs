//! The journal that `gputrail watch` keeps beside its incident files: a line of JSON for each stall.

use gputrail_analysis::report::Stall;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

pub const NAME: &str = "stalls.jsonl";
/// What the journal is renamed to once it has filled half of its room.
pub const OLDER_NAME: &str = "stalls.1.jsonl";
/// No stall's line is this long.
pub const MAX_LINE_BYTES: usize = 4 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Whether a path names a journal, which lies among traces and is none.
pub fn is_named(path: &Path) -> bool {
    path.ends_with(NAME) || path.ends_with(OLDER_NAME)
}

/// Its JSON keys are a public interface.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub stall: Stall,
    /// The incident file that was saved for it.
    pub file: Option<String>,
}

/// Gives `each` every entry, and counts the lines that are none.
pub fn read(journal: impl Read, mut each: impl FnMut(Entry)) -> io::Result<u64> {
    let mut journal = BufReader::new(journal);
    let mut line = Vec::new();
    let mut unreadable = 0;
    loop {
        line.clear();
        match journal.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line) {
            Ok(0) => return Ok(unreadable),
            // Its gzip data is cut off.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(unreadable + 1),
            read => read?,
        };
        if line.len() == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            journal.skip_until(b'\n')?;
        }
        let text = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line).trim_ascii();
        match serde_json::from_slice(text) {
            Ok(entry) => each(entry),
            Err(_) => unreadable += u64::from(!text.is_empty()),
        }
    }
}
