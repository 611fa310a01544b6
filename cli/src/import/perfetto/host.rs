//! Reads a sequence that the sampler wrote: threads' activities, idle places and the GPUs' health.
//!
//! Its processes are not announced, since most of them never used a GPU.

use super::packet::Packet;
use super::packets::Rejection;
use gputrail_analysis::gauges::Gauge;
use gputrail_analysis::host_facts::{Activity, Fact, Frame, IdlePlace, Stack, State};
use gputrail_model::fields::{
    IID, INSTANT, INTERNED_NAME, SLICE_BEGIN, SLICE_END, annotation, callstack, counter_event,
    event, frame, interned, interned_counters, packet, process, thread, track,
};
use gputrail_model::names::{ENTRY_BYTES, printable};
use gputrail_model::vocabulary::{OWN_CATEGORY, host};
use gputrail_model::wire::{Field, Message, fields, inner, repeated};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

const MAX_TEXT_BYTES: usize = 512;
const MAX_FRAMES: usize = 1024;
const MAX_FRAME_TABLE_BYTES: usize = 32 << 20;
const MAX_GPUS: u64 = 1024;
/// The size of what counts as one entry of a sequence.
const BYTES_PER_ENTRY: usize = 64;

/// Whether a packet that clears its sequence begins one of the sampler's. No other of gputrail's has
/// a mapping.
pub fn begins(packet: &Packet) -> bool {
    let category = inner(packet.definitions, interned::CATEGORIES);
    inner(category, INTERNED_NAME) == OWN_CATEGORY.as_bytes()
        && !inner(packet.definitions, interned::MAPPINGS).is_empty()
}

fn text(bytes: &[u8]) -> String {
    printable(bytes, MAX_TEXT_BYTES)
}

/// One copy of each frame in a recording, however many sequences repeat it.
#[derive(Default)]
pub struct Frames {
    known: FxHashSet<Arc<Frame>>,
    bytes: usize,
}

impl Frames {
    fn share(&mut self, mut frame: Frame) -> Arc<Frame> {
        if self.bytes > MAX_FRAME_TABLE_BYTES && !self.known.contains(&frame) {
            frame = Frame { function: "(other names)".into(), file: String::new(), line: 0 };
        }
        if let Some(known) = self.known.get(&frame) {
            return known.clone();
        }
        self.bytes += ENTRY_BYTES + frame.function.len() + frame.file.len();
        let frame = Arc::new(frame);
        self.known.insert(frame.clone());
        frame
    }
}

/// Whose a track is: a process, by the uuid of its own track, and one of its threads.
#[derive(Clone, Copy)]
struct Owner {
    process: u64,
    tid: Option<u32>,
}

#[derive(Default)]
pub struct HostSequence {
    /// By table and iid.
    texts: FxHashMap<(u32, u64), String>,
    frames: FxHashMap<u64, Arc<Frame>>,
    stacks: FxHashMap<u64, Stack>,
    /// By the iid of a counter descriptor.
    gpus: FxHashMap<u64, u32>,
    owners: FxHashMap<u64, Owner>,
    /// A process's threads are described right after it.
    last_process: u64,
    /// An activity's end follows its beginning at once.
    begun: Option<Activity>,
    bytes: usize,
}

impl HostSequence {
    pub fn entries(&self) -> usize {
        self.bytes / BYTES_PER_ENTRY
    }

    /// Gives the facts that the packet states.
    pub fn packet(
        &mut self,
        packet: &Packet,
        time: u64,
        frames: &mut Frames,
    ) -> Result<Vec<Fact>, Rejection> {
        for field in fields(packet.definitions) {
            if let (table, Field::Bytes(entry)) = field? {
                self.define(table, entry, frames)?;
            }
        }
        Ok(match packet.kind {
            packet::TRACK => self.describe(Message::parse(packet.body)?)?.into_iter().collect(),
            packet::TRACK_EVENT => self.event(packet.body, time)?.into_iter().collect(),
            packet::COUNTERS => self.readings(packet.body, time)?,
            _ => Vec::new(),
        })
    }

    fn text(&self, table: u32, iid: u64) -> &str {
        self.texts.get(&(table, iid)).map_or("", String::as_str)
    }

    fn define(&mut self, table: u32, bytes: &[u8], frames: &mut Frames) -> Result<(), Rejection> {
        let entry = Message::parse(bytes)?;
        let iid = entry.number(IID);
        self.bytes += BYTES_PER_ENTRY;
        match table {
            interned::EVENT_NAMES | interned::FUNCTIONS | interned::SOURCE_PATHS => {
                let text = text(entry.bytes(INTERNED_NAME));
                self.bytes += text.len();
                self.texts.insert((table, iid), text);
            }
            interned::FRAMES => {
                let frame = Frame {
                    function: self.text(interned::FUNCTIONS, entry.number(frame::FUNCTION)).into(),
                    file: self.text(interned::SOURCE_PATHS, entry.number(frame::FILE)).into(),
                    line: entry.number(frame::LINE) as u32,
                };
                self.frames.insert(iid, frames.share(frame));
            }
            interned::CALLSTACKS => {
                let named = fields(bytes).flatten().filter_map(|field| match field {
                    (callstack::FRAMES, Field::Uint(iid)) => self.frames.get(&iid).cloned(),
                    _ => None,
                });
                // Perfetto has the outermost first.
                let mut stack: Vec<_> = named.take(MAX_FRAMES).collect();
                stack.reverse();
                self.bytes += size_of_val(&*stack);
                self.stacks.insert(iid, stack.into());
            }
            interned::COUNTERS => {
                self.gpus.insert(iid, entry.number(interned_counters::GPU).min(MAX_GPUS) as u32);
            }
            _ => {}
        }
        Ok(())
    }

    fn describe(&mut self, descriptor: Message) -> Result<Option<Fact>, Rejection> {
        let uuid = descriptor.number(track::UUID);
        self.bytes += BYTES_PER_ENTRY;
        if let described @ [_, ..] = descriptor.bytes(track::PROCESS) {
            let described = Message::parse(described)?;
            self.last_process = uuid;
            self.owners.insert(uuid, Owner { process: uuid, tid: None });
            let pid = described.number(process::PID) as u32;
            let name = text(described.bytes(process::NAME));
            return Ok(Some(Fact::Process { process: uuid, pid, name }));
        }
        if let described @ [_, ..] = descriptor.bytes(track::THREAD) {
            let described = Message::parse(described)?;
            let process = self.last_process;
            let tid = described.number(thread::TID) as u32;
            self.owners.insert(uuid, Owner { process, tid: Some(tid) });
            let name = text(described.bytes(thread::NAME));
            return Ok(Some(Fact::Thread { process, tid, name, track: uuid }));
        }
        if let Some(&owner) = self.owners.get(&descriptor.number(track::PARENT)) {
            self.owners.insert(uuid, owner);
        }
        Ok(None)
    }

    fn event(&mut self, bytes: &[u8], time: u64) -> Result<Option<Fact>, Rejection> {
        let event = Message::parse(bytes)?;
        let arg = |name: &str| {
            let mut all = repeated(bytes, event::ANNOTATIONS).flat_map(Message::parse);
            all.find(|found| found.bytes(annotation::NAME) == name.as_bytes())
        };
        let number = |name| arg(name).map_or(0, |found| found.number(annotation::UINT));
        let string = |name| arg(name).map_or(&[][..], |found| found.bytes(annotation::STRING));
        let state = State::named(string(host::STATE_ARG), number(host::GIL_HOLDER_ARG) as u32);
        let stack = self.stacks.get(&event.number(event::CALLSTACK)).cloned().unwrap_or_default();
        let owner = self.owners.get(&event.number(event::TRACK)).copied();
        let name = self.text(interned::EVENT_NAMES, event.number(event::NAME));
        Ok(match (event.number(event::TYPE) as u32, name, owner) {
            (SLICE_BEGIN, ..) => {
                let last_seen = time.saturating_add(number(host::SEEN_FOR_ARG));
                self.begun =
                    state.map(|state| Activity { start: time, last_seen, end: time, state, stack });
                None
            }
            (SLICE_END, _, Some(Owner { process, tid: Some(tid) })) => {
                let activity = self.begun.take().map(|begun| Activity { end: time, ..begun });
                activity.map(|activity| Fact::Activity { process, tid, activity })
            }
            (INSTANT, host::THROTTLED_EVENT, Some(Owner { process, .. })) => {
                Some(Fact::Throttled { process, time })
            }
            (INSTANT, host::ENDED_EVENT, Some(Owner { process, .. })) => {
                Some(Fact::Ended { process, time })
            }
            (INSTANT, host::WATCHED_EVENT, _) => Some(Fact::Watched),
            (INSTANT, host::IDLE_IN_EVENT, _) => Some(Fact::IdleIn(text(string(host::GLOB_ARG)))),
            (INSTANT, host::IDLE_PLACE_EVENT, _) => {
                state.map(|state| Fact::IdlePlace(IdlePlace { since: time, state, stack }))
            }
            _ => None,
        })
    }

    /// A counter's id is its gauge's position.
    fn readings(&self, bytes: &[u8], time: u64) -> Result<Vec<Fact>, Rejection> {
        let descriptor = Message::parse(bytes)?.number(counter_event::DESCRIPTOR);
        let Some(&gpu) = self.gpus.get(&descriptor) else { return Ok(Vec::new()) };
        let reading = |counter: Message| {
            let gauge = *Gauge::ALL.get(counter.number(counter_event::ID) as usize)?;
            Some(Fact::Reading { gpu, gauge, time, value: counter.double(counter_event::VALUE)? })
        };
        let counters = repeated(bytes, counter_event::COUNTERS).flat_map(Message::parse);
        Ok(counters.take(Gauge::ALL.len()).filter_map(reading).collect())
    }
}
