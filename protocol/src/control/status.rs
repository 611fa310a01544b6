//! What `gputrail status` shows of a process.

use super::text::text;
use gputrail_model::named_enum;
use std::fmt;

named_enum! {
    #[derive(Default)]
    pub enum State {
        /// No session records.
        #[default]
        Dormant = "dormant",
        /// The look-back is the only session.
        Lookback = "look-back",
        Recording = "recording",
        /// Tracing has stopped for good.
        Off = "off",
    }
}

/// Kernels, copies and memsets; calls; and ranges and marks.
pub type Counts = [u64; 3];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    pub totals: Counts,
    pub per_second: Counts,
    pub lost: u64,
    pub gpus: Vec<u32>,
    /// How far the look-back reaches, and its bytes.
    pub window: Option<(u64, usize)>,
}

/// What a process that keeps a look-back has found by itself. A `gputrail watch` knows better.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Judged {
    /// The length of a typical recent step.
    pub step: Option<u64>,
    pub stalls: u64,
    pub stall_ns: u64,
}

/// What a process says of itself. It travels as `KEY=VALUE` for each field, separated by tabs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub state: State,
    /// Why the state is `Off`.
    pub reason: Option<String>,
    pub name: Option<String>,
    pub rank: Option<u32>,
    pub sessions: u64,
    pub figures: Figures,
    /// None if it does not look for stalls.
    pub judged: Option<Judged>,
}

fn joined(numbers: impl IntoIterator<Item = impl ToString>) -> String {
    numbers.into_iter().map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}

fn numbers<T: std::str::FromStr>(list: &str) -> Vec<T> {
    list.split(',').filter_map(|number| number.parse().ok()).collect()
}

impl Status {
    pub fn parse(line: &str) -> Option<Self> {
        let mut status = Self::default();
        for field in line.split('\t') {
            let (key, value) = field.split_once('=')?;
            match key {
                "state" => status.state = State::named(value)?,
                "reason" => status.reason = Some(text(value)),
                "name" => status.name = Some(text(value)),
                "rank" => status.rank = value.parse().ok(),
                "sessions" => status.sessions = value.parse().ok()?,
                "totals" => status.figures.totals = numbers(value).try_into().ok()?,
                "per_second" => status.figures.per_second = numbers(value).try_into().ok()?,
                "lost" => status.figures.lost = value.parse().ok()?,
                "gpus" => status.figures.gpus = numbers(value),
                "window" => {
                    let [reach, bytes]: [u64; 2] = numbers(value).try_into().ok()?;
                    status.figures.window = Some((reach, bytes as usize));
                }
                "stalls" => {
                    let judged = status.judged.get_or_insert_default();
                    [judged.stalls, judged.stall_ns] = numbers(value).try_into().ok()?;
                }
                "step" => status.judged.get_or_insert_default().step = value.parse().ok(),
                _ => {}
            }
        }
        Some(status)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Figures { totals, per_second, lost, gpus, window } = &self.figures;
        write!(out, "state={}\tsessions={}\tlost={lost}", self.state.name(), self.sessions)?;
        let others = [
            ("totals", Some(joined(totals))),
            ("per_second", Some(joined(per_second))),
            ("gpus", Some(joined(gpus))),
            ("window", window.map(|(reach, bytes)| joined([reach, bytes as u64]))),
            ("stalls", self.judged.map(|judged| joined([judged.stalls, judged.stall_ns]))),
            ("step", self.judged.and_then(|judged| judged.step).map(|step| step.to_string())),
            ("rank", self.rank.map(|rank| rank.to_string())),
            ("name", self.name.clone()),
            ("reason", self.reason.clone()),
        ];
        for (key, value) in others {
            if let Some(value) = value {
                write!(out, "\t{key}={value}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use gputrail_model::time::SECOND;

    #[test]
    fn a_status_reads_back() {
        let window = Some((30 * SECOND, 9));
        let figures =
            Figures { totals: [1, 2, 3], per_second: [4, 5, 6], lost: 7, gpus: vec![0, 8], window };
        let name = Some("a b=c".into());
        let reason = Some("it is so".into());
        let judged = Some(Judged { step: Some(10), stalls: 11, stall_ns: 12 });
        let status =
            Status { state: State::Off, reason, name, rank: Some(3), sessions: 2, figures, judged };
        assert_eq!(Status::parse(&status.to_string()), Some(status));
    }
}
