//! A process under `gputrail watch` keeps a connection to it, on which both send these lines.

use super::text::text;
use crate::host::clock::{from_wall, to_wall};
use crate::incident::Incident;
use crate::settings::trigger::HANG;
use std::fmt;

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
