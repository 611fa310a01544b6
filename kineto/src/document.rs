//! Walks a profile: an object with the list `traceEvents` among its members, or that list alone.

use crate::event::{Event, Kind, Stored};
use crate::header::Header;
use crate::mend::mended;
use crate::text::{Failure, MAX_VALUE_BYTES, Text, parse};
use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use serde::de::IgnoredAny;
use std::io::{ErrorKind, Read};

const MAX_PROCESS_NAMES: usize = 1024;
const NOT_A_PROFILE: &str = "it is not a PyTorch profiler trace in JSON";

/// Gives `each` the GPU work, the calls and the annotations, in the file's order, which is not that of
/// time. A damaged file is read as far as it goes, and the header says so.
pub fn read(input: impl Read, each: impl FnMut(Event) -> Result<()>) -> Result<Header> {
    let mut text = Text::new(input);
    let mut found = Found {
        each,
        header: Header::default(),
        process_names: FxHashMap::default(),
        has_list: false,
        has_gpu_events: false,
        events: 0,
        unreadable: 0,
        first_fault: None,
    };
    let damage = match walk(&mut text, &mut found) {
        Err(Stop::Refused(error)) => return Err(error),
        Ok(()) if text.peek().is_some() => {
            Some("has more after its end, as if files had been joined".to_owned())
        }
        Ok(()) => None,
        Err(Stop::Invalid(why)) => Some(format!("is damaged: {why}")),
        Err(Stop::Incomplete) if text.has_ended() => Some("is cut off".to_owned()),
        Err(Stop::Incomplete) => Some(format!("has a value of over {} MiB", MAX_VALUE_BYTES >> 20)),
    };
    let damage = match text.error {
        Some(error) if error.kind() == ErrorKind::UnexpectedEof => Some("is cut off".to_owned()),
        Some(error) => Some(format!("is damaged: {error}")),
        None => damage,
    };
    found.finish(damage)
}

/// Why the walk ended early.
enum Stop {
    Incomplete,
    Invalid(String),
    /// The caller would take no more.
    Refused(anyhow::Error),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Incomplete => Self::Incomplete,
            Failure::Invalid(error) => Self::Invalid(without_position(&error)),
        }
    }
}

/// The line and column in an error count from the start of one value, and would mislead.
fn without_position(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    cause.chars().take(100).collect()
}

fn expect(text: &mut Text<impl Read>, punctuation: u8) -> Result<(), Stop> {
    match text.peek() {
        None => Err(Stop::Incomplete),
        Some(_) if text.accept(punctuation) => Ok(()),
        Some(_) => Err(Stop::Invalid(format!("expected `{}`", char::from(punctuation)))),
    }
}

fn walk<F>(text: &mut Text<impl Read>, found: &mut Found<F>) -> Result<(), Stop>
where
    F: FnMut(Event) -> Result<()>,
{
    if text.peek() == Some(b'[') {
        return walk_events(text, found);
    }
    expect(text, b'{')?;
    while !text.accept(b'}') {
        let key: String = text.value()?;
        expect(text, b':')?;
        if key == "traceEvents" {
            walk_events(text, found)?;
        } else if Header::is_wanted(&key) {
            found.header.set(&key, text.value()?);
        } else {
            skip_value(text)?;
        }
        text.accept(b',');
    }
    Ok(())
}

fn skip_value(text: &mut Text<impl Read>) -> Result<(), Stop> {
    match text.value::<IgnoredAny>() {
        // The profiler writes its `traceName`, which is a path, without escapes.
        Err(Failure::Invalid(_)) if text.peek() == Some(b'"') => {
            let inside = text.rest()[1..].find('"').ok_or(Stop::Incomplete)?;
            text.consume(inside + 2);
            Ok(())
        }
        skipped => Ok(skipped.map(drop)?),
    }
}

fn walk_events<F>(text: &mut Text<impl Read>, found: &mut Found<F>) -> Result<(), Stop>
where
    F: FnMut(Event) -> Result<()>,
{
    expect(text, b'[')?;
    found.has_list = true;
    while !text.accept(b']') {
        if text.peek().ok_or(Stop::Incomplete)? != b'{' {
            return Err(Stop::Invalid("expected an event".to_owned()));
        }
        let length = match parse(text.rest()) {
            Ok((event, length)) => found.take(&event).map(|()| Some(length))?,
            Err(Failure::Invalid(_)) => found.take_mended(text.rest())?,
            Err(Failure::Incomplete) => None,
        };
        match length {
            Some(length) => {
                found.events += 1;
                text.consume(length);
                text.accept(b',');
            }
            None if text.extend() => {}
            None => return Err(Stop::Incomplete),
        }
    }
    Ok(())
}

struct Found<F> {
    each: F,
    header: Header,
    process_names: FxHashMap<u32, String>,
    has_list: bool,
    /// Whether any work or call has come.
    has_gpu_events: bool,
    /// Of all kinds.
    events: u64,
    unreadable: u64,
    first_fault: Option<String>,
}

impl<F: FnMut(Event) -> Result<()>> Found<F> {
    fn take(&mut self, stored: &Stored) -> Result<(), Stop> {
        match stored.event() {
            Ok(Some(event)) => {
                if !event.kind.is_work() && self.header.pid.is_none() {
                    self.header.pid = stored.pid();
                }
                if event.start > 0 {
                    let earliest = self.header.earliest_start.get_or_insert(event.start);
                    *earliest = event.start.min(*earliest);
                }
                self.has_gpu_events |= event.kind != Kind::Annotation;
                (self.each)(event).map_err(Stop::Refused)?;
            }
            Ok(None) => {
                if let Some(name) = stored.process_name()
                    && let Some(pid) = stored.pid()
                    && self.process_names.len() < MAX_PROCESS_NAMES
                {
                    self.process_names.insert(pid, name.chars().take(256).collect());
                }
            }
            Err(why) => self.leave_out(&why),
        }
        Ok(())
    }

    /// Gives the event's length, or None if it does not end within `text`.
    fn take_mended(&mut self, text: &str) -> Result<Option<usize>, Stop> {
        let Some((json, length)) = mended(text) else { return Ok(None) };
        match serde_json::from_str(&json) {
            Ok(event) => self.take(&event)?,
            Err(error) => self.leave_out(&without_position(&error)),
        }
        Ok(Some(length))
    }

    fn leave_out(&mut self, why: &str) {
        self.unreadable += 1;
        self.first_fault.get_or_insert_with(|| format!("event {}: {why}", self.events));
    }

    fn finish(mut self, damage: Option<String>) -> Result<Header> {
        match (self.has_gpu_events, &self.first_fault, &damage) {
            (true, ..) => {}
            (false, Some(fault), _) => bail!(Unsuitable::Damaged(fault.clone())),
            (false, _, Some(damage)) if self.has_list => {
                bail!(Unsuitable::Damaged(format!("before any GPU work or API call, it {damage}")))
            }
            (false, _, Some(damage)) => {
                bail!(Unsuitable::Damaged(format!("{NOT_A_PROFILE}, or it {damage}")))
            }
            (false, ..) if self.has_list => bail!(Unsuitable::NoGpuEvents),
            (false, ..) => bail!(Unsuitable::OtherJson),
        }
        let header = &mut self.header;
        if let Some(damage) = damage {
            header.is_cut_off = true;
            let read = self.events;
            header.damage.push(format!("The profile {damage}. Its first {read} events were read."));
        }
        if let Some(fault) = self.first_fault {
            let count = self.unreadable;
            header.damage.push(format!(
                "{count} of the profile's events could not be read, the first being {fault}."
            ));
        }
        header.process_name = header.pid.and_then(|pid| self.process_names.remove(&pid));
        Ok(self.header)
    }
}

/// The error for a file that is of no use. A folder of profiles may have such files too.
#[derive(Debug)]
pub enum Unsuitable {
    OtherJson,
    /// Its process used no GPU, or was profiled on the CPU alone.
    NoGpuEvents,
    /// Nothing of use comes before the damage, which this describes.
    Damaged(String),
}

impl std::fmt::Display for Unsuitable {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::OtherJson => write!(out, "{NOT_A_PROFILE}: it has no traceEvents"),
            Self::Damaged(how) => out.write_str(how),
            Self::NoGpuEvents => out.write_str(
                "it holds no GPU work and no API calls; record it with ProfilerActivity.CUDA",
            ),
        }
    }
}

impl std::error::Error for Unsuitable {}
