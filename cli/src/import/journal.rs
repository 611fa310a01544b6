//! The journal that `gputrail watch` keeps beside its incident files: a line of JSON for each stall.

use gputrail_analysis::report::Stall;
use serde::{Deserialize, Serialize};

pub const NAME: &str = "stalls.jsonl";
/// What the journal is renamed to once it has filled half of its room.
pub const OLDER_NAME: &str = "stalls.1.jsonl";
/// No stall's line is this long.
pub const MAX_LINE_BYTES: usize = 4 << 20;

/// Its JSON keys are a public interface.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub stall: Stall,
    /// The incident file that was saved for it.
    pub file: Option<String>,
}
