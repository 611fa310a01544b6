//! One packet sequence: its framing, and what has been interned on it.

use super::templates::Templates;
use gputrail_model::fields;
use gputrail_model::fields::{IID, INTERNED_NAME, interned, packet, process, track};
use gputrail_model::names::Name;
use gputrail_model::vocabulary::RANK_LABEL;
use gputrail_model::wire::{Cursor, Write};
use gputrail_protocol::trace_file::preamble::frame;
use gputrail_protocol::trace_file::tracks;
use rustc_hash::{FxHashMap, FxHashSet};

/// The traced process, as packets name it.
#[derive(Clone)]
pub struct Process {
    pub pid: u32,
    pub name: Option<String>,
    pub rank: Option<u32>,
    /// Its fingerprint: track uuids and event ids are made from it, so that no other process repeats them.
    pub salt: u64,
    pub thread_name: fn(u32) -> Option<String>,
    /// Changes whenever a thread is renamed.
    pub renames: fn() -> u64,
}

impl Process {
    pub fn track(&self) -> u64 {
        tracks::of_process(self.salt)
    }
}

/// Something that a sequence states once, and then refers to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Stated {
    GpuVocabulary,
    Categories,
    Gpu(u8, u32),
    Queue(u32),
    Context(u32),
    Thread(u32),
    Track(u64),
}

pub struct Encoder {
    /// Whole packets, each a field of a `Trace`.
    pub bytes: Vec<u8>,
    pub(super) process: Process,
    sequence: Option<u32>,
    /// False until the packet that clears the sequence's state is written.
    begun: bool,
    pub(super) stated: FxHashSet<Stated>,
    /// By field of `InternedData` and unique id. Iids count up from `FIRST_IID`, so stay below 2^32.
    iids: FxHashMap<(u32, u64), u32>,
    interned_bytes: usize,
    pub(super) templates: Templates,
    /// The track of the events that name none.
    pub(super) default_track: Option<u64>,
    /// The id and iid of the last event's name.
    last_name: (u64, u32),
    /// The fields that every packet begins with, and their length.
    opening: (u64, usize),
    pub(super) last_thread: Option<u32>,
    pub(super) renames_seen: u64,
    /// By GPU and counter: where the last interval on that track ended.
    pub(super) counter_ends: FxHashMap<(u32, Box<str>), u64>,
}

/// A kernel with every field at its longest takes 230 bytes.
pub(super) type Short<'a> = Cursor<'a, 320>;

/// Lower iids are fixed ones.
const FIRST_IID: u32 = 16;
const FIRST_ARG_IID: u32 = 1024;

impl Encoder {
    pub fn new(process: Process, sequence: Option<u32>) -> Self {
        // Only a daemon can lose packets, and so needs to be told which of them rest on others.
        let mut opening = Vec::new();
        match sequence {
            Some(sequence) => opening.uint(packet::SEQUENCE, sequence),
            None => opening.uint(packet::FLAGS, fields::NEEDS_STATE),
        }
        let mut word = [0; 8];
        word[..opening.len()].copy_from_slice(&opening);
        Self {
            opening: (u64::from_le_bytes(word), opening.len()),
            last_name: (0, 0),
            bytes: Vec::new(),
            renames_seen: (process.renames)(),
            process,
            sequence,
            begun: false,
            stated: FxHashSet::default(),
            iids: FxHashMap::default(),
            interned_bytes: 0,
            templates: Templates::default(),
            default_track: None,
            last_thread: None,
            counter_ends: FxHashMap::default(),
        }
    }

    /// Makes the packets that follow independent of those before.
    pub fn restart(&mut self) {
        self.stated.clear();
        self.iids.clear();
        self.templates.clear();
        self.begun = false;
        self.interned_bytes = 0;
        self.last_name = (0, 0);
        self.default_track = None;
        self.last_thread = None;
    }

    pub fn interned_entries(&self) -> usize {
        self.iids.len() + self.stated.len()
    }

    pub fn interned_bytes(&self) -> usize {
        self.interned_bytes
    }

    #[inline(always)]
    pub(super) fn packet(&mut self, fill: impl FnOnce(&mut Vec<u8>)) {
        if !self.begun {
            self.begin();
        }
        write_packet(&mut self.bytes, self.opening, fill);
    }

    /// For a packet that holds no text, and so is short.
    #[inline(always)]
    pub(super) fn short_packet(&mut self, fill: impl FnOnce(&mut Short, &Templates)) {
        if !self.begun {
            self.begin();
        }
        let opening = self.opening;
        let templates = &self.templates;
        Short::append(
            &mut self.bytes,
            #[inline(always)]
            |out| {
                write_packet(
                    out,
                    opening,
                    #[inline(always)]
                    |out| fill(out, templates),
                )
            },
        );
    }

    #[cold]
    fn begin(&mut self) {
        self.begun = true;
        frame(&mut self.bytes, self.sequence, fields::STATE_CLEARED, |out| {
            out.message(packet::TRACK, |out| {
                out.uint(track::UUID, self.process.track());
                out.message(track::PROCESS, |out| {
                    out.uint(process::PID, self.process.pid);
                    if let Some(name) = &self.process.name {
                        out.bytes(process::NAME, name);
                    }
                    if let Some(rank) = self.process.rank {
                        out.bytes(process::LABELS, format!("{RANK_LABEL}{rank}"));
                    }
                });
            });
        });
    }

    /// Writes a packet of interned data.
    pub(super) fn define(&mut self, fill: impl FnOnce(&mut Vec<u8>)) {
        let before = self.bytes.len();
        self.packet(|out| out.message(packet::INTERNED, fill));
        self.interned_bytes += self.bytes.len() - before;
    }

    #[inline]
    pub(super) fn known_iid(&self, table: u32, id: u64) -> Option<u32> {
        self.iids.get(&(table, id)).copied()
    }

    #[cold]
    pub(super) fn intern(&mut self, table: u32, id: u64, fill: impl FnOnce(&mut Vec<u8>)) -> u32 {
        let first = if table == interned::ARG_NAMES { FIRST_ARG_IID } else { FIRST_IID };
        let iid = first + self.iids.len() as u32;
        self.iids.insert((table, id), iid);
        self.define(|out| {
            out.message(table, |out| {
                out.uint(IID, iid);
                fill(out);
            });
        });
        iid
    }

    #[inline]
    pub(super) fn text_iid(&mut self, table: u32, name: &Name) -> u32 {
        self.known_iid(table, name.id()).unwrap_or_else(|| {
            self.intern(table, name.id(), |out| out.bytes(INTERNED_NAME, name.text()))
        })
    }

    #[inline]
    pub(super) fn name_iid(&mut self, name: &Name) -> u32 {
        if self.last_name.0 != name.id() {
            self.last_name = (name.id(), self.text_iid(interned::EVENT_NAMES, name));
        }
        self.last_name.1
    }
}

/// An entry of `InternedData` that is an iid and a name.
pub(super) fn named(out: &mut Vec<u8>, table: u32, iid: u32, name: &str) {
    out.message(table, |out| {
        out.uint(IID, iid);
        out.bytes(INTERNED_NAME, name);
    });
}

#[inline(always)]
fn write_packet<W: Write>(out: &mut W, opening: (u64, usize), fill: impl FnOnce(&mut W)) {
    out.message(
        fields::PACKET,
        #[inline(always)]
        |out| {
            out.word(opening.0, opening.1);
            fill(out);
        },
    );
}
