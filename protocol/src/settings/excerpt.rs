//! The variables that choose a part of a run to record.

use super::lookback::parse_capture;
use super::values::{items, parse_number, time_within};
use super::variable::{Reader, Variable};
use gputrail_model::time::SECOND;
use wildmatch::WildMatch;

pub const DELAY: Variable<u64> = Variable::new("GPUTRAIL_DELAY", parse_delay);
pub const DURATION: Variable<u64> = Variable::new("GPUTRAIL_DURATION", parse_capture);
pub const CAPTURE_RANGE: Variable<Vec<WildMatch>> =
    Variable::new("GPUTRAIL_CAPTURE_RANGE", parse_ranges);
/// Set by `gputrail record`, to when it started the command.
pub const STARTED: Variable<u64> = Variable::new("GPUTRAIL_STARTED", parse_started);

const MONTH: u64 = 30 * 86_400 * SECOND;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExcerptSettings {
    /// What the delay counts from, on the wall clock. None stands for the library's load.
    pub started: Option<u64>,
    pub delay: u64,
    pub duration: Option<u64>,
    /// If there are any, only what happens while a range of such a name is open is kept.
    pub ranges: Vec<WildMatch>,
}

impl ExcerptSettings {
    pub(super) fn read(variables: &mut Reader) -> Self {
        Self {
            started: variables.get(STARTED),
            delay: variables.get(DELAY).unwrap_or(0),
            duration: variables.get(DURATION),
            ranges: variables.get(CAPTURE_RANGE).unwrap_or_default(),
        }
    }

    pub fn is_whole_run(&self) -> bool {
        self.delay == 0 && self.duration.is_none() && self.ranges.is_empty()
    }
}

fn parse_delay(text: &str) -> Result<u64, String> {
    time_within(text, 0..=MONTH, "from 0 to 30 days, such as 90s")
}

/// Names hold commas and spaces, so only semicolons separate globs.
fn parse_ranges(text: &str) -> Result<Vec<WildMatch>, String> {
    let globs = items(text, |character| character == ';');
    if globs.is_empty() {
        return Err("a range's name is needed, or a glob such as 'step*'".into());
    }
    Ok(globs.iter().map(|glob| WildMatch::new_case_insensitive(glob)).collect())
}

fn parse_started(text: &str) -> Result<u64, String> {
    parse_number(text).ok_or_else(|| "only `gputrail record` sets it".into())
}
