//! The state of one packet sequence: its names, its defaults, and the slices that have not ended.

use super::clocks::Clocks;
use super::host::{self, HostSequence};
use super::interned::{Category, Interned};
use super::packet::Packet;
use gputrail_analysis::events::ProcessId;
use gputrail_analysis::names::NameId;
use gputrail_model::fields::{DEFAULT_CLOCK, DEFAULT_TRACK, EVENT_DEFAULTS};
use gputrail_model::wire::{Malformed, Message};
use rustc_hash::FxHashMap;
use std::num::NonZeroU64;

const MAX_THREAD_TRACKS: usize = 4096;

pub struct OpenSlice {
    pub track: u64,
    pub start: u64,
    pub submission: Option<NonZeroU64>,
    pub name: NameId,
    pub category: Category,
    pub has_annotations: bool,
}

#[derive(Default)]
pub struct Sequence {
    /// False before its first clear and after a gap. Packets that need its state are then skipped.
    pub is_valid: bool,
    /// None until it describes its process, as each of gputrail's does.
    pub process: Option<ProcessId>,
    pub pid: u32,
    /// That of its packets, or the real one if those name a container.
    pub machine: u32,
    pub interned: Interned,
    /// Some if the sampler wrote it, and then all its packets go there.
    pub host: Option<Box<HostSequence>>,
    pub clocks: Clocks,
    pub default_clock: u64,
    pub default_track: u64,
    /// The time of the last sample, by GPU and counter.
    pub sampled_at: FxHashMap<(u32, NameId), u64>,
    /// The track of the thread that each thread's or domain's track belongs to.
    threads: FxHashMap<u64, u64>,
    /// The slice that began last. Most slices end next, and so never reach `stacks`.
    newest: Option<OpenSlice>,
    /// The other open slices, by track.
    stacks: FxHashMap<u64, Vec<OpenSlice>>,
    stacked_slices: usize,
}

impl Sequence {
    pub fn on(machine: u32) -> Self {
        Self { machine, ..Self::default() }
    }

    /// A measure of its memory, in which an interned name counts as 1.
    #[inline]
    pub fn entries(&self) -> usize {
        let state = self.interned.entries() + self.clocks.count() + self.sampled_at.len();
        let host = self.host.as_ref().map_or(0, |host| host.entries());
        state + host + self.threads.len() + self.stacked_slices + 2 * self.stacks.len()
    }

    /// Takes what a packet says about the state itself: a clear, a gap, or new defaults.
    #[inline]
    pub fn follow(&mut self, packet: &Packet) -> Result<(), Malformed> {
        if packet.clears_state() {
            self.is_valid = true;
            self.default_clock = 0;
            self.default_track = 0;
            self.interned = Interned::default();
            self.host = host::begins(packet).then(Box::default);
        } else if packet.follows_gap {
            self.is_valid = false;
        }
        if let Some(defaults) = packet.defaults {
            let defaults = Message::parse(defaults)?;
            self.default_clock = defaults.number(DEFAULT_CLOCK);
            self.default_track =
                Message::parse(defaults.bytes(EVENT_DEFAULTS))?.number(DEFAULT_TRACK);
        }
        Ok(())
    }

    /// Notes a thread's track, or one below it, as an NVTX domain's is.
    pub fn describe_track(&mut self, uuid: u64, parent: u64, is_thread: bool) {
        let thread = if is_thread { Some(uuid) } else { self.threads.get(&parent).copied() };
        if let Some(thread) = thread {
            if self.threads.len() == MAX_THREAD_TRACKS {
                self.threads.clear();
            }
            self.threads.insert(uuid, thread);
        }
    }

    /// The track of the thread that a track belongs to, or else the track itself.
    pub fn thread_of(&self, track: u64) -> u64 {
        self.threads.get(&track).copied().unwrap_or(track)
    }

    #[inline]
    pub fn begin(&mut self, slice: OpenSlice) {
        if let Some(older) = self.newest.replace(slice) {
            self.stacks.entry(older.track).or_default().push(older);
            self.stacked_slices += 1;
        }
    }

    /// Gives the innermost open slice of the track.
    #[inline]
    pub fn end(&mut self, track: u64) -> Option<OpenSlice> {
        if let Some(slice) = self.newest.take_if(|newest| newest.track == track) {
            return Some(slice);
        }
        let stack = self.stacks.get_mut(&track)?;
        let slice = stack.pop()?;
        if stack.is_empty() {
            self.stacks.remove(&track);
        }
        self.stacked_slices -= 1;
        Some(slice)
    }

    /// Each comes with its thread's track.
    pub fn take_open_slices(&mut self) -> Vec<OpenSlice> {
        self.stacked_slices = 0;
        let slices =
            std::mem::take(&mut self.stacks).into_values().flatten().chain(self.newest.take());
        let on_thread = |slice: OpenSlice| {
            let track = self.threads.get(&slice.track).copied().unwrap_or(slice.track);
            OpenSlice { track, ..slice }
        };
        slices.map(on_thread).collect()
    }
}
