//! What is said over the sockets. A client sends one line. The answer is a line that begins with
//! `ok` or `error`, and after `ok` any trace, up to the end of the connection. No request holds a path.
//!
//! A process under `gputrail watch` also keeps a connection to it, on which both send lines. Times
//! travel on the wall clock, since the two ends may be in different time namespaces.

use crate::figures::Figures;
use crate::host::clock::{from_wall, to_wall};
use crate::trigger::{HANG, Incident};
use gputrail_model::interest::Interest;
use gputrail_model::names::printable;
use gputrail_model::session::Extent;
use std::fmt;

/// To a traced process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    /// Answered with a `Status`.
    Status,
    /// Answered once it records, with what it cannot. It ends early once the client stops writing.
    Capture {
        length: u64,
        categories: Interest,
    },
    /// The window up to this time, marked as saved by hand.
    Snapshot {
        until: u64,
    },
    Save(Extent),
}

impl Request {
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split(' ');
        let verb = words.next()?;
        let numbers: Vec<u64> = words.map(str::parse).collect::<Result<_, _>>().ok()?;
        Some(match (verb, &numbers[..]) {
            ("status", []) => Self::Status,
            ("capture", &[length, bits]) => {
                let categories = Interest(bits as u32 & Interest::CALLS.with(Interest::RANGES).0);
                Self::Capture { length, categories }
            }
            ("snapshot", &[until]) => Self::Snapshot { until: from_wall(until) },
            ("save", &[from, until]) => {
                Self::Save(Extent { from: from_wall(from), until: from_wall(until) })
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Status => write!(out, "status"),
            Self::Capture { length, categories } => {
                write!(out, "capture {length} {}", categories.0)
            }
            Self::Snapshot { until } => write!(out, "snapshot {}", to_wall(*until)),
            Self::Save(Extent { from, until }) => {
                write!(out, "save {} {}", to_wall(*from), to_wall(*until))
            }
        }
    }
}

/// The answer of a process that has too many clients to take one more just now.
pub const BUSY: &str = "it is busy with other clients";
const MAX_TEXT_BYTES: usize = 1024;

fn text(raw: &str) -> String {
    printable(raw.as_bytes(), MAX_TEXT_BYTES)
}

/// From a process to its `gputrail watch`.
#[derive(Clone, Debug, PartialEq)]
pub enum ToWatch {
    /// The first line, with the name of the process's control socket.
    Join {
        secret: String,
        socket: String,
    },
    /// Each is answered with `Settled`, in order.
    Fired(Incident),
    Advice(String),
    /// The process exits once it is told to go.
    Leaving,
}

impl ToWatch {
    /// Of a trigger, only whether it is a hang is sent.
    pub fn parse(line: &str) -> Option<Self> {
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        Some(match (verb, rest.split_once(' ')) {
            ("join", Some((secret, socket))) => {
                Self::Join { secret: text(secret), socket: text(socket) }
            }
            ("fired" | HANG, Some((time, reason))) => {
                let time = from_wall(time.parse().ok()?);
                Self::Fired(Incident { time, trigger: verb.into(), reason: text(reason) })
            }
            ("advice", _) => Self::Advice(text(rest)),
            ("leaving", _) => Self::Leaving,
            _ => return None,
        })
    }
}

impl fmt::Display for ToWatch {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Join { secret, socket } => write!(out, "join {secret} {socket}"),
            Self::Fired(incident) => {
                let verb = if incident.is_hang() { HANG } else { "fired" };
                write!(out, "{verb} {} {}", to_wall(incident.time), incident.reason)
            }
            Self::Advice(advice) => write!(out, "advice {advice}"),
            Self::Leaving => write!(out, "leaving"),
        }
    }
}

/// From `gputrail watch` to one of its processes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FromWatch {
    /// The oldest trigger that had no answer is saved, or will not be.
    Settled,
    Go,
}

impl FromWatch {
    pub fn parse(line: &str) -> Option<Self> {
        [Self::Settled, Self::Go].into_iter().find(|known| known.word() == line)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Settled => "settled",
            Self::Go => "go",
        }
    }
}

/// What a process says of itself. It travels as `KEY=VALUE` for each field, separated by tabs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub state: String,
    /// Why the state is `off`.
    pub reason: Option<String>,
    pub name: Option<String>,
    pub rank: Option<u32>,
    pub sessions: u64,
    pub figures: Figures,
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
                "state" => status.state = text(value),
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
                _ => {}
            }
        }
        Some(status)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Figures { totals, per_second, lost, gpus, window } = &self.figures;
        write!(out, "state={}\tsessions={}\tlost={lost}", self.state, self.sessions)?;
        let others = [
            ("totals", Some(joined(totals))),
            ("per_second", Some(joined(per_second))),
            ("gpus", Some(joined(gpus))),
            ("window", window.map(|(reach, bytes)| joined([reach, bytes as u64]))),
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
    use crate::host::clock::now;
    use gputrail_model::time::SECOND;

    #[test]
    fn requests_read_back_and_damaged_ones_never_ask_for_counters() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..2000 {
            let (a, b) = (random.u64(..1 << 60), random.u64(..1 << 60));
            let all = [
                Request::Status,
                Request::Capture { length: a, categories: Interest::RANGES },
                Request::Snapshot { until: a },
                Request::Save(Extent { from: a, until: b }),
            ];
            let request = all[random.usize(..all.len())];
            let began = now();
            let mut line = request.to_string();
            let read = Request::parse(&line).unwrap();
            // Each change of clock is off by no more than the time that it took.
            let is_near = |one: u64, other: u64| one.abs_diff(other) <= now() - began;
            assert!(match (read, request) {
                (Request::Snapshot { until }, Request::Snapshot { .. }) => is_near(until, a),
                (Request::Save(read), Request::Save(_)) =>
                    is_near(read.from, a) && is_near(read.until, b),
                _ => read == request,
            });
            let slip = random.choice(['0', '1', '9', ' ', '-', 'x', '/']).unwrap();
            line.insert(random.usize(..=line.len()), slip);
            if let Some(Request::Capture { categories, .. }) = Request::parse(&line) {
                assert!(!categories.meets(Interest::KERNEL_COUNTERS.with(Interest::LOOKBACK)));
            }
        }
    }

    #[test]
    fn a_status_reads_back() {
        let window = Some((30 * SECOND, 9));
        let figures =
            Figures { totals: [1, 2, 3], per_second: [4, 5, 6], lost: 7, gpus: vec![0, 8], window };
        let name = Some("a b=c".into());
        let reason = Some("it is so".into());
        let status =
            Status { state: "off".into(), reason, name, rank: Some(3), sessions: 2, figures };
        assert_eq!(Status::parse(&status.to_string()), Some(status));
    }
}
