//! What a client asks of a traced process. It sends one `Request`, and gets one `Response`. Any trace
//! follows that, up to the end of the connection. No request holds a path.

use crate::host::clock::{from_wall, to_wall};
use gputrail_model::interest::Interest;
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

/// The first line that a process sends back.
#[derive(Clone, Debug, PartialEq)]
pub enum Response {
    /// With the `Status`, or with what a capture cannot record, or with nothing.
    Ok(String),
    /// It has too many clients to take one more just now.
    Busy,
    /// With the reason.
    Refused(String),
}

/// The reason that `Response::Busy` gives.
pub const BUSY: &str = "it is busy with other clients";

impl Response {
    pub fn parse(line: &str) -> Self {
        match line.split_once(' ').unwrap_or((line, "")) {
            ("ok", text) => Self::Ok(text.to_owned()),
            (_, BUSY) => Self::Busy,
            (_, why) => Self::Refused(why.to_owned()),
        }
    }
}

impl fmt::Display for Response {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ok(text) if text.is_empty() => write!(out, "ok"),
            Self::Ok(text) => write!(out, "ok {text}"),
            Self::Busy => write!(out, "error {BUSY}"),
            Self::Refused(why) => write!(out, "error {why}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::clock::now;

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
    fn a_response_reads_back() {
        let why = "it keeps no look-back".to_owned();
        let all = [
            Response::Ok(String::new()),
            Response::Ok(why.clone()),
            Response::Busy,
            Response::Refused(why),
        ];
        for response in all {
            assert_eq!(Response::parse(&response.to_string()), response);
        }
    }
}
