//! What is said over the sockets. A client sends one line. The answer is a line that begins with
//! `ok` or `error`, and after `ok` any trace, up to the end of the connection. No request holds a path.

use crate::interest::Interest;
use crate::session::Extent;
use crate::trigger::{HANG, Incident};
use std::fmt;

/// To a traced process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    /// Answered with `KEY=VALUE` for each figure, separated by spaces. The name comes last.
    Status,
    /// It ends early once the client stops writing.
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
            ("snapshot", &[until]) => Self::Snapshot { until },
            ("save", &[from, until]) => Self::Save(Extent { from, until }),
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
            Self::Snapshot { until } => write!(out, "snapshot {until}"),
            Self::Save(Extent { from, until }) => write!(out, "save {from} {until}"),
        }
    }
}

/// To `gputrail watch`.
#[derive(Clone, Debug, PartialEq)]
pub enum News {
    Fired(Incident),
    /// The process exits once the connection ends.
    Leaving {
        pid: u32,
    },
}

impl News {
    /// Of the trigger, only whether it is a hang is sent.
    pub fn parse(line: &str) -> Option<Self> {
        match line.split_once(' ')? {
            ("leaving", pid) => Some(Self::Leaving { pid: pid.parse().ok()? }),
            (verb @ ("fired" | HANG), rest) => {
                let (time, reason) = rest.split_once(' ')?;
                let (time, reason) = (time.parse().ok()?, reason.to_owned());
                Some(Self::Fired(Incident { time, trigger: verb.into(), reason }))
            }
            _ => None,
        }
    }
}

impl fmt::Display for News {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fired(incident @ Incident { time, reason, .. }) => {
                write!(out, "{} {time} {reason}", if incident.is_hang() { HANG } else { "fired" })
            }
            Self::Leaving { pid } => write!(out, "leaving {pid}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_read_back_and_damaged_ones_never_ask_for_counters() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..2000 {
            let (a, b) = (random.u64(..), random.u64(..));
            let all = [
                Request::Status,
                Request::Capture { length: a, categories: Interest::RANGES },
                Request::Snapshot { until: a },
                Request::Save(Extent { from: a, until: b }),
            ];
            let request = all[random.usize(..all.len())];
            let mut line = request.to_string();
            assert_eq!(Request::parse(&line), Some(request));
            line.insert(
                random.usize(..=line.len()),
                random.choice(['0', '1', '9', ' ', '-', 'x', '/']).unwrap(),
            );
            if let Some(Request::Capture { categories, .. }) = Request::parse(&line) {
                assert!(!categories.meets(Interest::KERNEL_COUNTERS.with(Interest::LOOKBACK)));
            }
        }
    }
}
