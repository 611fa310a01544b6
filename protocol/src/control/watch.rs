//! A process under `gputrail watch` keeps a connection to it, on which both send these messages.
//! Each is a line. A bulletin's bytes follow its line, which gives their number.

use super::socket::MAX_LINE_BYTES;
use super::text::text;
use crate::host::clock::{from_wall, to_wall};
use crate::incident::{Harm, Incident};

/// No bulletin is sent that is larger.
pub const MAX_BULLETIN_BYTES: usize = 4 << 20;

/// What a process says of itself when it joins.
#[derive(Clone, Debug, PartialEq)]
pub struct Introduction {
    /// The name of its control socket.
    pub socket: String,
    /// The uuid of its track in traces.
    pub track: u64,
    /// From its boot clock to the wall clock. It differs from the watch's in a time namespace.
    pub wall_offset: u64,
    /// Empty if it is not known.
    pub name: String,
}

/// To a `gputrail watch`.
#[derive(Clone, Debug, PartialEq)]
pub enum ToWatch {
    /// A process's first message.
    Join {
        secret: String,
        introduction: Introduction,
    },
    /// What its stall detector has found, as `analysis` encodes it.
    Bulletin(Vec<u8>),
    /// Each is answered with `Settled`, in order.
    Fired(Incident),
    Advice(String),
    /// The process exits once it is told to go.
    Leaving,
    /// The only message of `gputrail snapshot`. It is answered with a trace of what the watch has
    /// seen of the processes with these ids, or with none, of all.
    Logbook(Vec<u32>),
}

/// The bytes are no message.
#[derive(Debug, PartialEq)]
pub struct Garbled;

impl ToWatch {
    pub fn encode(&self) -> Vec<u8> {
        let line = match self {
            Self::Join { secret, introduction } => {
                let Introduction { socket, track, wall_offset, name } = introduction;
                format!("join {secret} {socket} {track} {wall_offset} {name}")
            }
            Self::Bulletin(bytes) => {
                return [format!("bulletin {}\n", bytes.len()).as_bytes(), bytes].concat();
            }
            Self::Fired(incident) => {
                format!("fired {} {}", to_wall(incident.time), incident.reason)
            }
            Self::Advice(advice) => format!("advice {advice}"),
            Self::Leaving => "leaving".to_owned(),
            Self::Logbook(pids) => {
                let pids: Vec<_> = pids.iter().map(u32::to_string).collect();
                format!("logbook {}", pids.join(" "))
            }
        };
        (line + "\n").into_bytes()
    }

    /// Takes the first message off `bytes`. None if it has not all come yet.
    pub fn take(bytes: &mut &[u8]) -> Result<Option<Self>, Garbled> {
        let Some(end) = bytes.iter().take(MAX_LINE_BYTES).position(|&byte| byte == b'\n') else {
            return if bytes.len() < MAX_LINE_BYTES { Ok(None) } else { Err(Garbled) };
        };
        let line = String::from_utf8_lossy(&bytes[..end]);
        let rest = &bytes[end + 1..];
        let Some(length) = line.strip_prefix("bulletin ") else {
            *bytes = rest;
            return Self::parse(&line).map(Some).ok_or(Garbled);
        };
        let length = length.parse().ok().filter(|&length| length <= MAX_BULLETIN_BYTES);
        let Some((bulletin, rest)) = rest.split_at_checked(length.ok_or(Garbled)?) else {
            return Ok(None);
        };
        *bytes = rest;
        Ok(Some(Self::Bulletin(bulletin.to_vec())))
    }

    /// A trigger's spec is not sent, since the process has marked it in its own window.
    fn parse(line: &str) -> Option<Self> {
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        Some(match verb {
            "join" => {
                let [secret, socket, track, wall_offset, name] = words(rest)?;
                let introduction = Introduction {
                    socket: text(socket),
                    track: track.parse().ok()?,
                    wall_offset: wall_offset.parse().ok()?,
                    name: text(name),
                };
                Self::Join { secret: text(secret), introduction }
            }
            "fired" => {
                let [time, reason] = words(rest)?;
                Self::Fired(Incident::new(from_wall(time.parse().ok()?), verb, text(reason)))
            }
            "advice" => Self::Advice(text(rest)),
            "leaving" => Self::Leaving,
            "logbook" => Self::Logbook(
                rest.split_whitespace().map(str::parse).collect::<Result<_, _>>().ok()?,
            ),
            _ => return None,
        })
    }
}

/// The last of the words is the rest of the line.
fn words<const COUNT: usize>(line: &str) -> Option<[&str; COUNT]> {
    line.splitn(COUNT, ' ').collect::<Vec<_>>().try_into().ok()
}

/// From `gputrail watch` to one of its processes.
#[derive(Clone, Debug, PartialEq)]
pub enum FromWatch {
    /// The watch is going to save a file for a stall. It is settled as the process's own triggers are.
    Saving(Incident),
    /// The oldest trigger that had no answer is saved, or will not be.
    Settled,
    /// Another rank has ended, so work that does not finish may be a wait for it.
    PeerEnded,
    Go,
}

impl FromWatch {
    pub fn line(&self) -> String {
        match self {
            Self::Saving(Incident { time, trigger, reason, harm }) => {
                let Harm { length, cause } = harm.unwrap_or(Harm { length: 0, cause: 0 });
                format!("saving {} {length} {cause} {trigger} {reason}", to_wall(*time))
            }
            Self::Settled => "settled".to_owned(),
            Self::PeerEnded => "peer ended".to_owned(),
            Self::Go => "go".to_owned(),
        }
    }

    pub fn parse(line: &str) -> Option<Self> {
        let Some(incident) = line.strip_prefix("saving ") else {
            return [Self::Settled, Self::PeerEnded, Self::Go]
                .into_iter()
                .find(|known| known.line() == line);
        };
        let [time, length, cause, trigger, reason] = words(incident)?;
        Some(Self::Saving(Incident {
            time: from_wall(time.parse().ok()?),
            trigger: text(trigger),
            reason: text(reason),
            harm: Some(Harm { length: length.parse().ok()?, cause: cause.parse().ok()? }),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_read_back_however_their_bytes_are_split() {
        let introduction = Introduction {
            socket: "a/b".into(),
            track: 5,
            wall_offset: 6,
            name: "my server".into(),
        };
        let sent = [
            ToWatch::Join { secret: "word".into(), introduction },
            ToWatch::Bulletin(b"\nleaving\n\xff".repeat(900)),
            ToWatch::Bulletin(Vec::new()),
            ToWatch::Logbook(Vec::new()),
            ToWatch::Logbook(vec![3, 4]),
            ToWatch::Leaving,
        ];
        let bytes: Vec<u8> = sent.iter().flat_map(ToWatch::encode).collect();
        for piece_bytes in [1, 7, 5000, bytes.len()] {
            let mut unread = Vec::new();
            let mut read = Vec::new();
            for piece in bytes.chunks(piece_bytes) {
                unread.extend(piece);
                let mut rest = &unread[..];
                while let Some(message) = ToWatch::take(&mut rest).unwrap() {
                    read.push(message);
                }
                unread = rest.to_vec();
            }
            assert_eq!(read, sent);
        }
    }

    #[test]
    fn what_would_never_end_is_refused() {
        for bytes in [&b"bulletin 99999999\n"[..], b"bulletin x\n", b"hello\n", &[b'a'; 5000]] {
            assert_eq!(ToWatch::take(&mut &*bytes), Err(Garbled));
        }
    }
}
