//! Reads packets as Perfetto does: names and times by the state of their sequence, and slices by
//! pairing begins with ends.

use super::clocks::{Clocks, reading};
use super::interned::{Args, Interned, MAX_ENTRIES, Meaning};
use super::message::{Message, fields, inner, repeated};
use super::names::NameId;
use super::numbers::{defaults, packet as foreign, sample};
use super::origin;
use super::packets::Rejection;
use super::process::ProcessId;
use super::spans::Span;
use super::summary::{Summary, Work};
use gputrail_model::fields::{
    self as numbers, annotation, event, gpu_info, interned, launch, packet, process, stage, track,
};
use gputrail_model::vocabulary;
use gputrail_model::vocabulary::Arg;
use gputrail_model::wire::{Field, Malformed};
use gputrail_protocol::preamble::{attributes, system_info};
use rustc_hash::FxHashMap;

const MAX_GPUS: u32 = 1024;
/// What a sequence weighs, in entries.
const SEQUENCE_ENTRIES: usize = 8;

#[derive(Default)]
struct Packet<'a> {
    machine: u32,
    sequence: u32,
    timestamp: Option<u64>,
    clock: u64,
    flags: Option<u32>,
    follows_gap: bool,
    definitions: &'a [u8],
    defaults: Option<&'a [u8]>,
    body: Option<(u32, &'a [u8])>,
    /// Its fields other than the machine, the sequence and the flags.
    contents: usize,
}

impl<'a> Packet<'a> {
    #[inline]
    fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut found = Self::default();
        for field in fields(bytes) {
            match field? {
                (packet::SEQUENCE, Field::Uint(id)) => found.sequence = id as u32,
                (packet::FLAGS, Field::Uint(flags)) => found.flags = Some(flags as u32),
                (foreign::MACHINE, Field::Uint(id)) => found.machine = id as u32,
                content => found.hold(content),
            }
        }
        Ok(found)
    }

    #[inline]
    fn hold(&mut self, field: (u32, Field<'a>)) {
        self.contents += 1;
        match field {
            (packet::TIMESTAMP, Field::Uint(time)) => self.timestamp = Some(time),
            (foreign::CLOCK, Field::Uint(id)) => self.clock = id,
            (numbers::PREVIOUS_PACKET_DROPPED, Field::Uint(flag)) => self.follows_gap = flag != 0,
            (packet::INTERNED, Field::Bytes(bytes)) => self.definitions = bytes,
            (foreign::DEFAULTS, Field::Bytes(bytes)) => self.defaults = Some(bytes),
            (kind, Field::Bytes(bytes)) => self.body = Some((kind, bytes)),
            _ => {}
        }
    }
}

struct Open {
    start: u64,
    name: NameId,
    category: Meaning,
}

#[derive(Default)]
struct Sequence {
    /// False before its first clear and after a gap: packets that need state are then skipped.
    is_valid: bool,
    /// None until it describes its process, as each of ours does.
    process: Option<ProcessId>,
    interned: Interned,
    clocks: Clocks,
    default_clock: u64,
    default_track: u64,
    /// The slice begun last, with its track. Most end next, and so never reach `open`.
    newest: Option<(u64, Open)>,
    /// By track.
    open: FxHashMap<u64, Vec<Open>>,
    open_slices: usize,
    /// The time of the last sample, by GPU and counter.
    sampled_at: FxHashMap<(u32, NameId), u64>,
}

impl Sequence {
    fn entries(&self) -> usize {
        let state = self.interned.entries() + self.clocks.len() + self.sampled_at.len();
        state + self.open_slices + 2 * self.open.len()
    }

    fn begin(&mut self, track: u64, slice: Open) {
        if let Some((track, outer)) = self.newest.replace((track, slice)) {
            self.open.entry(track).or_default().push(outer);
            self.open_slices += 1;
        }
    }

    fn end(&mut self, track: u64) -> Option<Open> {
        if let Some((_, slice)) = self.newest.take_if(|newest| newest.0 == track) {
            return Some(slice);
        }
        let stack = self.open.get_mut(&track)?;
        let slice = stack.pop()?;
        if stack.is_empty() {
            self.open.remove(&track);
        }
        self.open_slices -= 1;
        Some(slice)
    }

    fn follow(&mut self, packet: &Packet) -> Result<(), Malformed> {
        if packet.flags.unwrap_or(0) & numbers::STATE_CLEARED != 0 {
            (self.is_valid, self.default_clock, self.default_track) = (true, 0, 0);
            self.interned = Interned::default();
        } else if packet.follows_gap {
            self.is_valid = false;
        }
        if let Some(bytes) = packet.defaults {
            let found = Message::<59>::parse(bytes)?;
            self.default_clock = found.number(defaults::CLOCK);
            self.default_track =
                Message::<12>::parse(found.bytes(defaults::TRACK_EVENT))?.number(defaults::TRACK);
        }
        Ok(())
    }
}

pub struct Reader {
    /// By machine and id. Boxed, since a file may name a great many.
    sequences: FxHashMap<(u32, u32), Box<Sequence>>,
    entries: usize,
    /// Those of the last work, kept to spare an allocation for each.
    args: Args,
    summary: Summary,
}

impl Reader {
    pub fn new(summary: Summary) -> Self {
        Self { sequences: FxHashMap::default(), entries: 0, args: Args::default(), summary }
    }

    /// Sequence ids count anew in each file of an archive.
    pub fn end_file(&mut self) {
        self.summary.end_file();
        self.entries = 0;
        for sequence in std::mem::take(&mut self.sequences).into_values() {
            let Sequence { process: Some(process), newest, open, .. } = *sequence else { continue };
            let slices = open.into_values().flatten().chain(newest.map(|(_, slice)| slice));
            for slice in slices.filter(|slice| slice.category == Meaning::Ranges) {
                self.summary.range_left_open(process, slice.name, slice.start);
            }
        }
    }

    pub fn finish(self) -> Summary {
        self.summary
    }

    pub fn packet(&mut self, bytes: &[u8]) -> Result<(), Rejection> {
        let packet = Packet::parse(bytes)?;
        if self.entries + SEQUENCE_ENTRIES * self.sequences.len() > MAX_ENTRIES {
            return Err(Rejection::Refused(
                "its interned names, sequences and open slices come to over a million entries at once",
            ));
        }
        let sequence = self.sequences.entry((packet.machine, packet.sequence)).or_default();
        let before = sequence.entries();
        let result = Visit { sequence, machine: packet.machine, summary: &mut self.summary }
            .packet(&packet, &mut self.args);
        self.entries = self.entries + sequence.entries() - before;
        result.and_then(|()| self.summary.check_size())
    }
}

/// What reading one packet touches.
struct Visit<'a> {
    sequence: &'a mut Sequence,
    machine: u32,
    summary: &'a mut Summary,
}

impl Visit<'_> {
    #[inline]
    fn packet(&mut self, packet: &Packet, args: &mut Args) -> Result<(), Rejection> {
        // The daemon marks every sequence's first packet so, whether or not any was lost.
        self.summary.has_gaps |= packet.follows_gap && self.sequence.process.is_some();
        self.sequence.follow(packet)?;
        // Only our files end with a packet that clears its sequence and does no more.
        if packet.flags == Some(numbers::STATE_CLEARED) && packet.contents == 0 {
            self.summary.unclosed_files -= 1;
        }
        let (kind, body) = packet.body.unwrap_or_default();
        let is_event = matches!(kind, packet::RENDER_STAGE | packet::TRACK_EVENT);
        if kind == packet::CLOCKS {
            // And only they begin with a snapshot of the wall clock that has flags.
            let opens_file =
                packet.flags == Some(0) && reading(body, numbers::CLOCK_REALTIME).is_some();
            self.summary.unclosed_files += i64::from(opens_file);
            self.summary.machine(self.machine)?.clocks.snapshot(body, &mut self.sequence.clocks);
        }
        if packet.flags.unwrap_or(0) & numbers::NEEDS_STATE != 0 && !self.sequence.is_valid {
            self.summary.has_gaps |= is_event;
            return Ok(());
        }
        if !packet.definitions.is_empty() {
            self.sequence.interned.define(packet.definitions, self.machine, self.summary)?;
        }
        let time = match packet.timestamp.filter(|_| kind != packet::CLOCKS) {
            Some(timestamp) => {
                let clock =
                    if packet.clock == 0 { self.sequence.default_clock } else { packet.clock };
                let clocks = &mut self.summary.machine(self.machine)?.clocks;
                clocks.trace_time(&mut self.sequence.clocks, clock, timestamp)
            }
            None => Some(0),
        };
        match (kind, time) {
            (packet::RENDER_STAGE, Some(time)) => self.render_stage(time, body, args),
            (packet::TRACK_EVENT, Some(time)) => self.track_event(time, body),
            (foreign::COUNTERS, Some(time)) => self.samples(time, body),
            _ => {
                self.summary.has_unknown_clocks |= is_event;
                self.description(kind, body)
            }
        }
    }

    fn description(&mut self, kind: u32, body: &[u8]) -> Result<(), Rejection> {
        let (summary, machine) = (&mut *self.summary, self.machine);
        match kind {
            packet::TRACK => {
                for bytes in repeated(body, track::PROCESS) {
                    let described = Message::<9>::parse(bytes)?;
                    let process =
                        summary.process(machine, described.number(process::PID) as u32)?;
                    let rank = repeated(bytes, process::LABELS).find_map(|label| {
                        str::from_utf8(label)
                            .ok()?
                            .strip_prefix(vocabulary::RANK_LABEL)?
                            .parse()
                            .ok()
                    });
                    summary.describe(process, described.bytes(process::NAME), rank);
                    self.sequence.process = Some(process);
                }
            }
            packet::GPU_INFO => {
                for (gpu, info) in (0..MAX_GPUS).zip(repeated(body, gpu_info::GPUS)) {
                    summary.gpu(machine, gpu, Message::<8>::parse(info)?.bytes(gpu_info::MODEL));
                }
            }
            system_info::PACKET => summary.host(machine, inner(body, system_info::MACHINE_NAME))?,
            attributes::PACKET => summary.boot(machine, origin::boot_id(body))?,
            foreign::CLOCK_SYNC => summary.machine(machine)?.clocks.synchronise(body),
            numbers::TRACE_STATS => summary.has_gaps |= lost_chunks(body),
            _ => {}
        }
        Ok(())
    }

    fn process(&mut self) -> Result<ProcessId, Rejection> {
        self.sequence.process.map_or_else(|| self.summary.process(self.machine, 0), Ok)
    }

    fn track_event(&mut self, time: u64, bytes: &[u8]) -> Result<(), Rejection> {
        let (mut kind, mut track, mut name, mut category) = (0, self.sequence.default_track, 0, 0);
        let mut has_annotations = false;
        for field in fields(bytes) {
            match field? {
                (event::TYPE, Field::Uint(value)) => kind = value as u32,
                (event::TRACK, Field::Uint(uuid)) => track = uuid,
                (event::NAME, Field::Uint(iid)) => name = iid,
                (event::CATEGORY, Field::Uint(iid)) => category = iid,
                (event::ANNOTATIONS, _) => has_annotations = true,
                _ => {}
            }
        }
        if kind == numbers::SLICE_END {
            let Some(Open { start, name, category }) = self.sequence.end(track) else {
                return Ok(());
            };
            let (process, span) = (self.process()?, Span { start, end: time.max(start), name });
            match category {
                Meaning::Calls => self.summary.call_ended(process, span),
                Meaning::Ranges => self.summary.range(process, span),
                Meaning::OwnEvents if self.is(name, vocabulary::THREAD_TRACE_EVENT) => {
                    self.summary.thread_trace(process, span)
                }
                _ => {}
            }
            return Ok(());
        }
        let name = self.sequence.interned.name(interned::EVENT_NAMES, name);
        let category = self.sequence.interned.get(interned::CATEGORIES, category);
        match kind {
            numbers::SLICE_BEGIN => {
                if category == Meaning::Calls {
                    // Only a call that failed has an annotation.
                    self.summary.call_began(name, time, has_annotations);
                }
                self.sequence.begin(track, Open { start: time, name, category });
            }
            numbers::INSTANT if category == Meaning::OwnEvents => {
                self.own_instant(name, time, bytes)?
            }
            _ => {}
        }
        Ok(())
    }

    fn is(&self, name: NameId, text: &str) -> bool {
        self.summary.names.text(name) == text
    }

    fn own_instant(&mut self, name: NameId, time: u64, bytes: &[u8]) -> Result<(), Rejection> {
        let annotations = repeated(bytes, event::ANNOTATIONS).take(8).map(Message::<11>::parse);
        let annotations: Vec<_> = annotations.collect::<Result<_, _>>()?;
        let named = |arg: Arg| {
            annotations.iter().find(|found| found.bytes(annotation::NAME) == arg.name().as_bytes())
        };
        let text = |arg| named(arg).map_or(&[][..], |found| found.bytes(annotation::STRING));
        let process = self.process()?;
        if self.is(name, vocabulary::LOSS_EVENT) {
            let count = named(Arg::LostCount).map_or(0, |found| found.number(annotation::UINT));
            self.summary.loss(process, text(Arg::LostKind), text(Arg::LostCause), count);
        } else if self.is(name, vocabulary::TRIGGER_EVENT) {
            self.summary.trigger(process, time, text(Arg::Trigger), text(Arg::Reason));
        } else if self.is(name, vocabulary::STOPPED_EVENT) {
            self.summary.tracing_stopped(process, text(Arg::Reason));
        }
        Ok(())
    }

    fn render_stage(&mut self, start: u64, bytes: &[u8], args: &mut Args) -> Result<(), Rejection> {
        let (mut duration, mut stage, mut name, mut context, mut gpu, mut kernel) =
            (0, 0, 0, 0, 0, 0);
        let mut launch = &[][..];
        for field in fields(bytes) {
            match field? {
                (stage::DURATION, Field::Uint(value)) => duration = value,
                (stage::STAGE, Field::Uint(iid)) => stage = iid,
                (stage::NAME, Field::Uint(iid)) => name = iid,
                (stage::CONTEXT, Field::Uint(iid)) => context = iid,
                (stage::GPU, Field::Uint(id)) => gpu = id as u32,
                (stage::KERNEL, Field::Uint(iid)) => kernel = iid,
                (stage::LAUNCH, Field::Bytes(bytes)) => launch = bytes,
                _ => {}
            }
        }
        let known = &mut self.sequence.interned;
        let Meaning::Stage(stage) = known.get(interned::SPECIFICATIONS, stage) else {
            return Ok(());
        };
        let process = match known.get(interned::CONTEXTS, context) {
            Meaning::Process(process) => process,
            _ => self.summary.process(self.machine, 0)?,
        };
        known.kernel_args(kernel, args)?;
        known.read_args(launch, launch::ARGS, args)?;
        let name = known.name(interned::EVENT_NAMES, name);
        let span = Span { start, end: start.saturating_add(duration), name };
        self.summary.work(Work { stage, span, process, gpu, args });
        Ok(())
    }

    fn samples(&mut self, time: u64, bytes: &[u8]) -> Result<(), Rejection> {
        let descriptor = Message::<5>::parse(bytes)?.number(sample::DESCRIPTOR);
        for value in repeated(bytes, sample::VALUES) {
            let value = Message::<4>::parse(value)?;
            let Some(track) = self.sequence.interned.sampled(descriptor, value.number(sample::ID))
            else {
                continue;
            };
            // A track's first packet only opens the first interval.
            if let Some(before) = self.sequence.sampled_at.insert(track, time) {
                let value =
                    value.double(sample::DOUBLE).unwrap_or(value.number(sample::INT) as i64 as f64);
                self.summary.counters.sample(
                    self.machine,
                    track,
                    value,
                    time.saturating_sub(before),
                );
            }
        }
        Ok(())
    }
}

fn lost_chunks(stats: &[u8]) -> bool {
    let mut buffers = repeated(stats, numbers::BUFFER_STATS).flat_map(Message::<19>::parse);
    buffers.any(|buffer| numbers::LOST_CHUNKS.iter().any(|&field| buffer.number(field) > 0))
}
