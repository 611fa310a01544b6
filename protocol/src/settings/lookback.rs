//! The variables of the flight recorder and of the control socket.

use super::values::{is_not, parse_duration, shortened, size_within, time_within, unquoted};
use super::variable::{Assignment, Reader, Variable};
use crate::settings::trigger::{DEFAULT_HANG, Limit, PaceLimit, Subject, Triggers};
use gputrail_model::time::{MILLISECOND, SECOND};
use wildmatch::WildMatch;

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
const TRIGGER_FORMS: &str = "step, step>50ms, step>3x, idle>200ms, hang, hang>5s, range:GLOB>50ms, kernel:GLOB>20ms, api:GLOB>5ms or none (a shell needs quotes around > and *)";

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

/// Separated by semicolons, commas or lines. A glob may hold commas, since it ends only at its limit.
pub fn parse_triggers(text: &str) -> Result<Triggers, String> {
    let mut triggers = Triggers::default();
    let text = unquoted(text);
    let mut lines = text.split([';', '\n', '\r']).filter(|line| !line.trim().is_empty()).peekable();
    lines.peek().ok_or_else(|| refuse(&text))?;
    for line in lines {
        let mut unread = line;
        for (comma, _) in line.match_indices(',').take(256).chain([(line.len(), "")]) {
            let spec = &line[line.len() - unread.len()..comma];
            if spec.trim().is_empty() || add_trigger(&unquoted(spec), &mut triggers).is_some() {
                unread = line.get(comma + 1..).unwrap_or_default();
            }
        }
        if !unread.is_empty() {
            return Err(refuse(unread));
        }
    }
    Ok(triggers)
}

fn refuse(spec: &str) -> String {
    let spec = unquoted(spec);
    let limits = spec.split('>').skip(1).filter_map(|rest| rest.split(',').next());
    let mut limits = limits.map(|limit| limit.trim_start_matches('=').trim());
    match limits.find(|limit| limit.parse::<f64>().is_ok()) {
        Some(number) => format!(
            "the limit in {:?} lacks a unit, as in {1}ms or {1}s",
            shortened(&spec),
            shortened(number)
        ),
        None => format!("{:?} is not {TRIGGER_FORMS}", shortened(&spec)),
    }
}

/// The number in `step>3x`. One of 1 or less would fire on usual steps.
fn step_factor(spec: &str) -> Option<f64> {
    let (what, limit) = spec.split_once('>')?;
    let limit = limit.trim_start_matches('=').trim();
    let factor: f64 = limit.strip_suffix(['x', 'X', '×'])?.trim().parse().ok()?;
    let is_sound = factor > 1.0 && factor.is_finite();
    (what.trim().eq_ignore_ascii_case("step") && is_sound).then_some(factor)
}

fn add_trigger(spec: &str, triggers: &mut Triggers) -> Option<()> {
    if let Some(factor) = step_factor(spec) {
        triggers.pace_limits.push(PaceLimit::StepFactor(factor));
        return Some(());
    }
    let (what, limit) = match spec.rsplit_once('>') {
        Some((what, limit)) => {
            let limit = limit.trim_start_matches('=');
            // A bare number would be seconds, where milliseconds are as likely to be meant.
            let has_unit = limit.trim().ends_with(char::is_alphabetic);
            (what.trim(), Some(parse_duration(limit).filter(|_| has_unit)?))
        }
        None => (spec, None),
    };
    match (what.to_lowercase().as_str(), limit) {
        ("step", None) => triggers.step = true,
        ("step", Some(limit)) => triggers.pace_limits.push(PaceLimit::StepTime(limit)),
        ("idle", Some(limit)) => triggers.pace_limits.push(PaceLimit::Idle(limit)),
        ("hang", _) => triggers.hang = Some(limit.unwrap_or(DEFAULT_HANG).max(100 * MILLISECOND)),
        ("default", None) => {
            triggers.step = true;
            triggers.hang = triggers.hang.or(Some(DEFAULT_HANG));
        }
        ("none", None) => {}
        _ => {
            let (subject, glob) = what.split_once(':')?;
            let is_named = |known: &Subject| known.name().eq_ignore_ascii_case(subject.trim());
            let glob = Some(unquoted(glob)).filter(|glob| (1..=1024).contains(&glob.len()))?;
            triggers.limits.push(Limit {
                subject: Subject::ALL.into_iter().find(is_named)?,
                glob: WildMatch::new_case_insensitive(&glob),
                limit: limit?,
            });
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn triggers_are_read_as_people_type_them() {
        let typed =
            " 'STEP, Kernel: gemm<a, b>(int) > 1.5 ms;hang>2S,\r\n\"api:cudaMalloc>5ms\",' ";
        let triggers = parse_triggers(typed).unwrap();
        let limits: Vec<_> = triggers.limits.iter().map(Limit::to_string).collect();
        assert_eq!(limits, ["kernel:gemm<a, b>(int)>1ms500us", "api:cudaMalloc>5ms"]);
        assert_eq!((triggers.step, triggers.hang), (true, Some(2 * SECOND)));
        assert_eq!(parse_triggers(&limits.join(";")).unwrap().limits, triggers.limits);
        assert_eq!(parse_triggers("default"), Ok(Triggers::usual()));
        assert_eq!(parse_triggers("none"), Ok(Triggers::default()));
    }

    #[test]
    fn limits_on_steps_and_idling_read_back() {
        let triggers = parse_triggers("Step > 50 ms, step>2.5X; IDLE>1s,idle>200ms").unwrap();
        let limits: Vec<_> = triggers.pace_limits.iter().map(PaceLimit::to_string).collect();
        assert_eq!(limits, ["step>50ms", "step>2.5x", "idle>1s", "idle>200ms"]);
        assert_eq!((triggers.step, triggers.never_idle_for()), (false, Some(200 * MILLISECOND)));
        assert_eq!(parse_triggers(&limits.join(",")), Ok(triggers));
    }

    #[test]
    fn a_trigger_that_is_not_whole_is_refused() {
        let specs = "range:step range:>5ms step>1x step>infx idle idle>2x copy:*>1s ; step,hnag";
        for spec in specs.split(' ') {
            assert!(parse_triggers(spec).is_err_and(|why| why.contains("range:GLOB")), "{spec}");
        }
        for spec in ["range:step>50", "step>50", "hang > 50", "step, kernel:f<a, b> >= 50, hang"] {
            let why = parse_triggers(spec).unwrap_err();
            assert!(why.ends_with("lacks a unit, as in 50ms or 50s"), "{why}");
        }
    }
}
