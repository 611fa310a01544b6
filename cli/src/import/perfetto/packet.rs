//! The outer fields of one `TracePacket`.

use super::clocks::reading;
use gputrail_model::fields::{CLOCK_REALTIME, NEEDS_STATE, STATE_CLEARED, packet};
use gputrail_model::wire::{Field, Malformed, fields};

#[derive(Default)]
pub struct Packet<'a> {
    pub machine: u32,
    pub sequence: u32,
    pub timestamp: Option<u64>,
    /// 0 if the timestamp is on its sequence's default clock.
    pub clock: u64,
    pub follows_gap: bool,
    /// Its `InternedData`.
    pub definitions: &'a [u8],
    pub defaults: Option<&'a [u8]>,
    /// The number of the field that holds the body, or 0 if it has none.
    pub kind: u32,
    pub body: &'a [u8],
    flags: Option<u32>,
    /// Whether it has any field but the machine, the sequence and the flags.
    has_contents: bool,
}

impl<'a> Packet<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut found = Self::default();
        for field in fields(bytes) {
            match field? {
                (packet::SEQUENCE, Field::Uint(id)) => found.sequence = id as u32,
                (packet::FLAGS, Field::Uint(flags)) => found.flags = Some(flags as u32),
                (packet::MACHINE, Field::Uint(id)) => found.machine = id as u32,
                content => found.add_content(content),
            }
        }
        Ok(found)
    }

    #[inline]
    fn add_content(&mut self, field: (u32, Field<'a>)) {
        self.has_contents = true;
        match field {
            (packet::TIMESTAMP, Field::Uint(time)) => self.timestamp = Some(time),
            (packet::CLOCK_ID, Field::Uint(id)) => self.clock = id,
            (packet::FOLLOWS_GAP, Field::Uint(flag)) => self.follows_gap = flag != 0,
            (packet::INTERNED, Field::Bytes(bytes)) => self.definitions = bytes,
            (packet::DEFAULTS, Field::Bytes(bytes)) => self.defaults = Some(bytes),
            (kind, Field::Bytes(bytes)) => {
                self.kind = kind;
                self.body = bytes;
            }
            _ => {}
        }
    }

    pub fn clears_state(&self) -> bool {
        self.flags.unwrap_or(0) & STATE_CLEARED != 0
    }

    pub fn needs_state(&self) -> bool {
        self.flags.unwrap_or(0) & NEEDS_STATE != 0
    }

    /// Whether it holds GPU work, a call, a range or an instant.
    pub fn is_event(&self) -> bool {
        matches!(self.kind, packet::RENDER_STAGE | packet::TRACK_EVENT)
    }

    /// Only gputrail's own files begin with a snapshot of the wall clock that has flags.
    pub fn opens_file(&self) -> bool {
        self.kind == packet::CLOCKS
            && self.flags == Some(0)
            && reading(self.body, CLOCK_REALTIME).is_some()
    }

    /// Only gputrail's own files end with a packet that clears its sequence and does no more.
    pub fn closes_file(&self) -> bool {
        self.flags == Some(STATE_CLEARED) && !self.has_contents
    }
}
