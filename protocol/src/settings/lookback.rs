//! The variables of the flight recorder and of the control socket.

use super::trigger_list::parse_triggers;
use super::values::{is_not, parse_duration, size_within, time_within};
use super::variable::{Assignment, Reader, Variable};
use crate::settings::trigger::Triggers;
use gputrail_model::time::{MILLISECOND, SECOND};

pub const LOOKBACK: Variable<u64> = Variable::new("GPUTRAIL_LOOKBACK", parse_lookback);
pub const LOOKBACK_MEMORY: Variable<usize> =
    Variable::new("GPUTRAIL_LOOKBACK_MEMORY", parse_window_bytes);
pub const TRIGGER: Variable<Triggers> = Variable::new("GPUTRAIL_TRIGGER", parse_triggers);
pub const AFTER: Variable<u64> = Variable::new("GPUTRAIL_AFTER", parse_after);
pub const COOLDOWN: Variable<u64> = Variable::new("GPUTRAIL_COOLDOWN", parse_cooldown);
pub const QUOTA: Variable<u64> = Variable::new("GPUTRAIL_QUOTA", parse_quota);
pub const GROUP: Variable<String> = Variable::new("GPUTRAIL_GROUP", parse_group);
/// Set by `gputrail watch`, to its `WatchKey`.
pub const WATCH: Variable<WatchKey> = Variable::new("GPUTRAIL_WATCH", WatchKey::parse);

const DEFAULT_LENGTH: u64 = 30 * SECOND;
const DEFAULT_WINDOW_BYTES: usize = 96 << 20;
const DEFAULT_AFTER: u64 = SECOND;
const DEFAULT_COOLDOWN: u64 = 10 * SECOND;
const DEFAULT_QUOTA: u64 = 1 << 30;
const DAY: u64 = 86_400 * SECOND;

#[derive(Clone, Debug, PartialEq)]
pub struct LookbackSettings {
    pub length: u64,
    pub bytes: usize,
    pub triggers: Triggers,
    /// How much of the time after a trigger is saved.
    pub after: u64,
    pub cooldown: u64,
    pub quota: u64,
    pub watch: Option<WatchKey>,
}

/// How a process finds its `gputrail watch`, and shows that it belongs to it.
#[derive(Clone, Debug, PartialEq)]
pub struct WatchKey {
    /// Anyone can see this, in the names of sockets.
    pub name: String,
    /// Only those who can read the command's environment know this.
    pub secret: String,
}

impl WatchKey {
    pub fn random() -> Self {
        let word = || format!("{:016x}", crate::host::identity::random());
        Self { name: word(), secret: word() }
    }

    /// What tells a process of this watch.
    pub fn assignment(&self) -> Assignment {
        WATCH.assign_unchecked(format!("{}/{}", self.name, self.secret))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (name, secret) = text.split_once('/').ok_or("only `gputrail watch` sets it")?;
        Ok(Self { name: parse_group(name)?, secret: parse_group(secret)? })
    }
}

impl LookbackSettings {
    /// What turns the look-back on, at its default length.
    pub fn turning_on() -> Assignment {
        LOOKBACK.assign_unchecked(format!("{}s", DEFAULT_LENGTH / SECOND))
    }

    /// Either a length or a trigger turns the look-back on. One that cannot be read does too, with
    /// its default, or the output would be taken for a file that grows without end.
    pub(super) fn read(variables: &mut Reader) -> Option<Self> {
        let length = match variables.text(LOOKBACK.name) {
            Some(text) if is_off(&text) => None,
            Some(_) => Some(variables.get(LOOKBACK).unwrap_or(DEFAULT_LENGTH)),
            None => variables.text(TRIGGER.name).map(|_| DEFAULT_LENGTH),
        };
        // The others are read in any case, so that a wrong value is always pointed out.
        let settings = Self {
            length: length.unwrap_or(0),
            bytes: variables.get(LOOKBACK_MEMORY).unwrap_or(DEFAULT_WINDOW_BYTES),
            triggers: variables.get(TRIGGER).unwrap_or_else(Triggers::usual),
            after: variables.get(AFTER).unwrap_or(DEFAULT_AFTER),
            cooldown: variables.get(COOLDOWN).unwrap_or(DEFAULT_COOLDOWN),
            quota: variables.get(QUOTA).unwrap_or(DEFAULT_QUOTA),
            watch: variables.get(WATCH),
        };
        length.is_some().then_some(settings)
    }
}

fn is_off(text: &str) -> bool {
    ["off", "no", "false", "none"].contains(&text.to_lowercase().as_str())
        || parse_duration(text) == Some(0)
}

fn parse_lookback(text: &str) -> Result<u64, String> {
    time_within(text, 100 * MILLISECOND..=DAY, "from 100ms to 24h, such as 30s")
}

fn parse_after(text: &str) -> Result<u64, String> {
    time_within(text, 0..=60 * SECOND, "from 0 to 60s, such as 1s")
}

fn parse_cooldown(text: &str) -> Result<u64, String> {
    time_within(text, 0..=DAY, "from 0 to 24h, such as 10s")
}

pub fn parse_capture(text: &str) -> Result<u64, String> {
    time_within(text, MILLISECOND..=DAY, "from 1ms to 24h, such as 5s")
}

fn parse_window_bytes(text: &str) -> Result<usize, String> {
    size_within(text, 1_000_000..=64 << 30, "from 1MiB to 64GiB, such as 96MiB")
        .map(|bytes| bytes as usize)
}

fn parse_quota(text: &str) -> Result<u64, String> {
    size_within(text, 1000..=u64::MAX, "of 1KiB or more, such as 1GiB")
}

/// It becomes part of a socket's name, which is short.
fn parse_group(text: &str) -> Result<String, String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if !(1..=32).contains(&text.len()) || !text.bytes().all(is_plain) {
        return Err(is_not(text, "1 to 32 letters, digits, dots, hyphens or underscores"));
    }
    Ok(text.to_lowercase())
}
