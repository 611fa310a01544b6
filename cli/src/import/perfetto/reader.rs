//! Reads packets as Perfetto does: names and times by the state of their sequence, and slices by
//! pairing begins with ends.

use super::clocks::{MachineClocks, reading};
use super::host::Frames;
use super::interned::{Args, Category, MAX_ENTRIES};
use super::packet::Packet;
use super::packets::Rejection;
use super::sequence::{OpenSlice, Sequence};
use super::{guest, origin};
use gputrail_analysis::events::{
    Absence, AbsenceKind, Call, Consumer, Event, Flaw, ProcessId, Range, Sample, TooLarge, Work,
};
use gputrail_analysis::feed::Feed;
use gputrail_analysis::names::NameId;
use gputrail_analysis::spans::Span;
use gputrail_model::fields::{
    CLOCK_REALTIME, INSTANT, SLICE_BEGIN, SLICE_END, annotation, counter_event, event, gpu_info,
    launch, packet, process, stage, system_info, trace_stats, track,
};
use gputrail_model::names::printable;
use gputrail_model::time::EARLIEST_WALL_TIME;
use gputrail_model::vocabulary::{self, Arg};
use gputrail_model::wire::{Field, Message, fields, inner, repeated};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::num::NonZeroU64;

const MAX_GPUS: u32 = 1024;
const MAX_HOST_BYTES: usize = 64;
/// None of gputrail's own instants has more.
const MAX_ANNOTATIONS: usize = 8;
/// What an empty sequence counts as against `MAX_ENTRIES`.
const SEQUENCE_ENTRIES: usize = 8;
/// The pid of the process that gets the events which name none.
const UNKNOWN_PID: u32 = 0;

#[derive(Default)]
pub struct Reader {
    /// By machine and id. Boxed, since a file may name a great many.
    sequences: FxHashMap<(u32, u32), Box<Sequence>>,
    /// The sum of the sequences' entries.
    entries: usize,
    machines: FxHashMap<u32, MachineClocks>,
    /// The real machine of each that is only a container.
    containers: FxHashMap<u32, u32>,
    /// The files that gputrail opened, less those that it closed.
    unclosed_files: i64,
    /// Those of the last work, kept to spare an allocation for each.
    args: Args,
    frames: Frames,
}

impl Reader {
    pub fn packet(
        &mut self,
        bytes: &[u8],
        feed: &mut Feed<impl Consumer>,
    ) -> Result<(), Rejection> {
        let packet = Packet::parse(bytes)?;
        let entries = self.entries + self.containers.len();
        if entries + SEQUENCE_ENTRIES * self.sequences.len() > MAX_ENTRIES {
            return Err(Rejection::Refused(
                "its interned names, sequences and open slices come to over a million entries at once",
            ));
        }
        self.unclosed_files += i64::from(packet.opens_file()) - i64::from(packet.closes_file());
        if packet.kind == packet::ATTRIBUTES
            && let Some(real) = guest::real_machine(packet.body)
        {
            self.containers.insert(packet.machine, real);
        }
        let sequence =
            self.sequences.entry((packet.machine, packet.sequence)).or_insert_with(|| {
                Box::new(Sequence::on(
                    *self.containers.get(&packet.machine).unwrap_or(&packet.machine),
                ))
            });
        let entries_before = sequence.entries();
        let mut context = Context {
            machine: sequence.machine,
            sequence,
            machines: &mut self.machines,
            args: &mut self.args,
            frames: &mut self.frames,
            feed,
        };
        let result = context.packet(&packet);
        self.entries = self.entries + sequence.entries() - entries_before;
        result
    }

    /// Forgets the sequences, since their ids count anew in each file of an archive.
    pub fn end_file(&mut self, feed: &mut Feed<impl Consumer>) -> Result<(), TooLarge> {
        self.entries = 0;
        for mut sequence in std::mem::take(&mut self.sequences).into_values() {
            send_open_slices(&mut sequence, feed)?;
        }
        feed.send(Event::EndOfFile)
    }

    pub fn has_unclosed_files(&self) -> bool {
        self.unclosed_files > 0
    }
}

fn send_open_slices(
    sequence: &mut Sequence,
    feed: &mut Feed<impl Consumer>,
) -> Result<(), TooLarge> {
    for slice in sequence.take_open_slices() {
        let unknown = || feed.process(sequence.machine, UNKNOWN_PID);
        let process = sequence.process.map_or_else(unknown, Ok)?;
        let span = Span { start: slice.start, end: slice.start, name: slice.name };
        match slice.category {
            Category::Calls => feed.send(Event::OpenCall(call(process, &slice, span)))?,
            Category::Ranges => {
                feed.send(Event::OpenRange(Range { process, thread: slice.track, span }))?
            }
            Category::Own | Category::Other => {}
        }
    }
    Ok(())
}

#[inline]
fn call(process: ProcessId, slice: &OpenSlice, span: Span) -> Call {
    let submission = slice.submission.map(NonZeroU64::get);
    // Only a call that failed has an annotation.
    Call { process, thread: slice.track, span, submission, has_failed: slice.has_annotations }
}

/// What reading one packet touches.
struct Context<'a, C> {
    sequence: &'a mut Sequence,
    machine: u32,
    machines: &'a mut FxHashMap<u32, MachineClocks>,
    args: &'a mut Args,
    frames: &'a mut Frames,
    feed: &'a mut Feed<C>,
}

impl<C: Consumer> Context<'_, C> {
    #[inline]
    fn packet(&mut self, packet: &Packet) -> Result<(), Rejection> {
        // The daemon marks every sequence's first packet so, whether or not any was lost.
        if packet.follows_gap && self.sequence.process.is_some() {
            self.feed.send(Event::Flaw(Flaw::Gap))?;
        }
        self.sequence.follow(packet)?;
        if packet.kind == packet::CLOCKS {
            let clocks = machine_clocks(self.machines, self.machine, self.feed)?;
            clocks.snapshot(packet.body, &mut self.sequence.clocks);
            // The first machine has no id, and its boot clock is the trace's.
            if self.machine == 0
                && reading(packet.body, CLOCK_REALTIME).is_some_and(|now| now >= EARLIEST_WALL_TIME)
                && let Some(offset) = clocks.wall_clock_offset()
            {
                self.feed.send(Event::WallClock { offset })?;
            }
        }
        if packet.needs_state() && !self.sequence.is_valid {
            if packet.is_event() {
                self.feed.send(Event::Flaw(Flaw::Gap))?;
            }
            return Ok(());
        }
        if self.sequence.host.is_some() {
            return self.host_packet(packet);
        }
        if !packet.definitions.is_empty() {
            let own = self.sequence.process.map(|process| (self.sequence.pid, process));
            self.sequence.interned.define(packet.definitions, self.machine, own, self.feed)?;
        }
        match (packet.kind, self.time(packet)?) {
            (packet::RENDER_STAGE, Some(time)) => self.render_stage(time, packet.body),
            (packet::TRACK_EVENT, Some(time)) => self.track_event(time, packet.body),
            (packet::COUNTERS, Some(time)) => self.samples(time, packet.body),
            _ if packet.is_event() => Ok(self.feed.send(Event::Flaw(Flaw::UnknownClock))?),
            _ => self.description(packet.kind, packet.body),
        }
    }

    #[inline(never)]
    fn host_packet(&mut self, packet: &Packet) -> Result<(), Rejection> {
        let (Some(time), Some(host)) = (self.time(packet)?, &mut self.sequence.host) else {
            return Ok(());
        };
        self.feed.machine(self.machine)?;
        for fact in &host.packet(packet, time, self.frames)? {
            self.feed.send(Event::Host { machine: self.machine, fact })?;
        }
        Ok(())
    }

    /// The packet's time on the trace's clock, or 0 if it has none. None if its clock is unknown.
    #[inline]
    fn time(&mut self, packet: &Packet) -> Result<Option<u64>, TooLarge> {
        let Some(timestamp) = packet.timestamp.filter(|_| packet.kind != packet::CLOCKS) else {
            return Ok(Some(0));
        };
        let clock = if packet.clock == 0 { self.sequence.default_clock } else { packet.clock };
        let clocks = machine_clocks(self.machines, self.machine, self.feed)?;
        Ok(clocks.trace_time(&mut self.sequence.clocks, clock, timestamp))
    }

    #[inline]
    fn process(&mut self) -> Result<ProcessId, TooLarge> {
        match self.sequence.process {
            Some(process) => Ok(process),
            None => self.feed.process(self.machine, UNKNOWN_PID),
        }
    }

    /// Reads a packet that describes the recording, and is no event in it.
    fn description(&mut self, kind: u32, body: &[u8]) -> Result<(), Rejection> {
        let machine = self.machine;
        match kind {
            packet::TRACK => {
                let described = Message::parse(body)?;
                let is_thread = !described.bytes(track::THREAD).is_empty();
                let parent = described.number(track::PARENT);
                self.sequence.describe_track(described.number(track::UUID), parent, is_thread);
                for descriptor in repeated(body, track::PROCESS) {
                    self.describe_process(Message::parse(body)?.number(track::UUID), descriptor)?;
                }
            }
            packet::GPU_INFO => {
                for (gpu, info) in (0..MAX_GPUS).zip(repeated(body, gpu_info::GPUS)) {
                    let model = Message::parse(info)?.bytes(gpu_info::MODEL);
                    if !model.is_empty() {
                        let model = self.feed.names.label(model);
                        self.feed.send(Event::Gpu { machine, gpu, model })?;
                    }
                }
            }
            packet::SYSTEM_INFO => {
                let name = printable(inner(body, system_info::MACHINE_NAME), MAX_HOST_BYTES);
                if !name.is_empty() {
                    self.feed.machine(machine)?;
                    self.feed.send(Event::HostName { machine, name: &name })?;
                }
            }
            packet::ATTRIBUTES => {
                let id = origin::boot_id(body);
                if !id.is_empty() {
                    let id = self.feed.names.label(id);
                    self.feed.machine(machine)?;
                    self.feed.send(Event::Boot { machine, id })?;
                }
            }
            packet::CLOCK_SYNC => {
                machine_clocks(self.machines, machine, self.feed)?.synchronise(body)
            }
            packet::TRACE_STATS if has_lost_chunks(body) => {
                self.feed.send(Event::Flaw(Flaw::Gap))?
            }
            _ => {}
        }
        Ok(())
    }

    /// Processes in different containers may have one pid, but never one `uuid` of their track.
    fn describe_process(&mut self, uuid: u64, descriptor: &[u8]) -> Result<(), Rejection> {
        let described = Message::parse(descriptor)?;
        let pid = described.number(process::PID) as u32;
        let process = self.feed.identified_process(self.machine, pid, uuid)?;
        // A file's sequence has the id of its pid, so that of another container may follow under the same.
        if self.sequence.process.is_some_and(|earlier| earlier != process) {
            send_open_slices(self.sequence, self.feed)?;
        }
        self.sequence.pid = pid;
        self.sequence.process = Some(process);
        let name = described.bytes(process::NAME);
        if !name.is_empty() {
            let name = self.feed.names.label(name);
            self.feed.send(Event::ProcessName { process, name })?;
        }
        if let Some(rank) = repeated(descriptor, process::LABELS).find_map(rank_in_label) {
            self.feed.send(Event::Rank { process, rank })?;
        }
        Ok(())
    }

    fn track_event(&mut self, time: u64, bytes: &[u8]) -> Result<(), Rejection> {
        let mut kind = 0;
        let mut track = self.sequence.default_track;
        let mut name_iid = 0;
        let mut category_iid = 0;
        let mut submission = None;
        let mut has_annotations = false;
        for field in fields(bytes) {
            match field? {
                (event::TYPE, Field::Uint(value)) => kind = value as u32,
                (event::TRACK, Field::Uint(uuid)) => track = uuid,
                (event::NAME, Field::Uint(iid)) => name_iid = iid,
                (event::CATEGORY, Field::Uint(iid)) => category_iid = iid,
                (event::CORRELATION, Field::Bytes(bytes)) => submission = first_submission(bytes),
                (event::ANNOTATIONS, _) => has_annotations = true,
                _ => {}
            }
        }
        if kind == SLICE_END {
            return Ok(self.end_slice(track, time, bytes)?);
        }
        let name = self.sequence.interned.event_name(name_iid);
        let category = self.sequence.interned.category(category_iid);
        if kind == SLICE_BEGIN {
            let slice =
                OpenSlice { track, start: time, submission, name, category, has_annotations };
            self.sequence.begin(slice);
        } else if kind == INSTANT && category == Category::Own {
            self.own_instant(name, time, bytes)?;
        }
        Ok(())
    }

    #[inline]
    fn end_slice(&mut self, track: u64, time: u64, bytes: &[u8]) -> Result<(), TooLarge> {
        let Some(slice) = self.sequence.end(track) else { return Ok(()) };
        let process = self.process()?;
        let span = Span { start: slice.start, end: time.max(slice.start), name: slice.name };
        match slice.category {
            Category::Calls => self.feed.send(Event::Call(call(process, &slice, span))),
            Category::Ranges => {
                let thread = self.sequence.thread_of(track);
                self.feed.send(Event::Range(Range { process, thread, span }))
            }
            Category::Own => self.own_slice(process, span, slice.has_annotations, bytes),
            Category::Other => Ok(()),
        }
    }

    fn own_slice(
        &mut self,
        process: ProcessId,
        span: Span,
        has_args: bool,
        end_event: &[u8],
    ) -> Result<(), TooLarge> {
        let annotations = repeated(end_event, event::ANNOTATIONS).take(MAX_ANNOTATIONS);
        let idle_before = annotations
            .filter_map(|annotation| Message::parse(annotation).ok())
            .find(|found| found.bytes(annotation::NAME) == Arg::IdleBefore.name().as_bytes())
            .map_or(0, |found| found.number(annotation::UINT));
        // The only arg with which an absence begins is `unfinished`.
        let is_over = !has_args;
        let absence = |kind| Event::Absence(Absence { process, kind, span, is_over, idle_before });
        self.feed.send(match self.feed.names.text(span.name) {
            vocabulary::THREAD_TRACE_EVENT => Event::ThreadTrace { process, span },
            vocabulary::UNRECORDED_EVENT => Event::Unrecorded { process, span },
            vocabulary::PROCESS_STOPPED_EVENT => absence(AbsenceKind::Stopped),
            vocabulary::PROCESS_ENDED_EVENT => absence(AbsenceKind::Ended),
            _ => return Ok(()),
        })
    }

    /// Reads an instant in which gputrail tells of a loss, a trigger or its own end.
    fn own_instant(&mut self, name: NameId, time: u64, bytes: &[u8]) -> Result<(), Rejection> {
        let mut annotations = Vec::new();
        for annotation in repeated(bytes, event::ANNOTATIONS).take(MAX_ANNOTATIONS) {
            annotations.push(Message::parse(annotation)?);
        }
        let find = |arg: Arg| {
            annotations.iter().find(|found| found.bytes(annotation::NAME) == arg.name().as_bytes())
        };
        let text = |arg| find(arg).map_or(&[][..], |found| found.bytes(annotation::STRING));
        let process = self.process()?;
        let names = &mut self.feed.names;
        let event = match names.text(name) {
            vocabulary::LOSS_EVENT => Event::Loss {
                process,
                kind: names.label(text(Arg::LostKind)),
                cause: names.label(text(Arg::LostCause)),
                count: find(Arg::LostCount).map_or(0, |found| found.number(annotation::UINT)),
            },
            vocabulary::TRIGGER_EVENT => Event::Trigger {
                process,
                time,
                trigger: names.label(text(Arg::Trigger)),
                reason: names.label(text(Arg::Reason)),
            },
            vocabulary::STOPPED_EVENT => {
                Event::TracingStopped { process, reason: names.label(text(Arg::Reason)) }
            }
            _ => return Ok(()),
        };
        Ok(self.feed.send(event)?)
    }

    fn render_stage(&mut self, start: u64, bytes: &[u8]) -> Result<(), Rejection> {
        let mut found = RenderStage::default();
        for field in fields(bytes) {
            match field? {
                (stage::EVENT_ID, Field::Uint(id)) => found.event_id = id,
                (stage::DURATION, Field::Uint(duration)) => found.duration = duration,
                (stage::GPU, Field::Uint(id)) => found.gpu = id as u32,
                (stage::STAGE, Field::Uint(iid)) => found.stage_iid = iid,
                (stage::NAME, Field::Uint(iid)) => found.name_iid = iid,
                (stage::CONTEXT, Field::Uint(iid)) => found.context_iid = iid,
                (stage::KERNEL, Field::Uint(iid)) => found.kernel_iid = iid,
                (stage::LAUNCH, Field::Bytes(bytes)) => found.launch = bytes,
                _ => {}
            }
        }
        let interned = &mut self.sequence.interned;
        let Some(kind) = interned.work_kind(found.stage_iid) else { return Ok(()) };
        let process = match interned.process(found.context_iid) {
            Some(process) => process,
            None => self.feed.process(self.machine, UNKNOWN_PID)?,
        };
        interned.kernel_args(found.kernel_iid, self.args)?;
        interned.read_args(found.launch, launch::ARGS, self.args)?;
        let name = interned.work_name(found.kernel_iid, found.name_iid);
        let work = Work {
            process,
            gpu: found.gpu,
            kind,
            span: Span { start, end: start.saturating_add(found.duration), name },
            stream: self.args.stream,
            graph: self.args.graph,
            graph_node: self.args.graph_node,
            submission: (found.event_id != 0).then_some(found.event_id),
            range: self.args.range,
            count: self.args.count.max(1),
            bytes: self.args.bytes,
            is_pageable: self.args.is_pageable,
            is_unfinished: self.args.is_unfinished,
            counters: &self.args.counters,
        };
        Ok(self.feed.send(Event::Work(work))?)
    }

    fn samples(&mut self, time: u64, bytes: &[u8]) -> Result<(), Rejection> {
        let descriptor = Message::parse(bytes)?.number(counter_event::DESCRIPTOR);
        for counter in repeated(bytes, counter_event::COUNTERS) {
            let counter = Message::parse(counter)?;
            let id = counter.number(counter_event::ID);
            let Some((gpu, name)) = self.sequence.interned.sampled(descriptor, id) else {
                continue;
            };
            // A counter's first packet only opens the first interval.
            let Some(start) = self.sequence.sampled_at.insert((gpu, name), time) else { continue };
            let value = match counter.double(counter_event::VALUE) {
                Some(value) => value,
                None => counter.number(counter_event::INT_VALUE) as i64 as f64,
            };
            let span = Span { start, end: time.max(start), name };
            self.feed.send(Event::Sample(Sample { machine: self.machine, gpu, span, value }))?;
        }
        Ok(())
    }
}

/// The fields of a `GpuRenderStageEvent`.
#[derive(Default)]
struct RenderStage<'a> {
    event_id: u64,
    duration: u64,
    gpu: u32,
    stage_iid: u64,
    name_iid: u64,
    context_iid: u64,
    kernel_iid: u64,
    launch: &'a [u8],
}

/// Gives a machine's clocks, and announces the machine if it is new.
#[inline]
fn machine_clocks<'a>(
    machines: &'a mut FxHashMap<u32, MachineClocks>,
    machine: u32,
    feed: &mut Feed<impl Consumer>,
) -> Result<&'a mut MachineClocks, TooLarge> {
    match machines.entry(machine) {
        Entry::Occupied(known) => Ok(known.into_mut()),
        Entry::Vacant(new) => {
            feed.machine(machine)?;
            Ok(new.insert(MachineClocks::default()))
        }
    }
}

/// From a `GpuCorrelation`. gputrail writes one id in each.
#[inline]
fn first_submission(correlation: &[u8]) -> Option<NonZeroU64> {
    match fields(correlation).next()? {
        Ok((event::SUBMITTED, Field::Uint(id))) => NonZeroU64::new(id),
        _ => None,
    }
}

fn rank_in_label(label: &[u8]) -> Option<u32> {
    str::from_utf8(label).ok()?.strip_prefix(vocabulary::RANK_LABEL)?.parse().ok()
}

fn has_lost_chunks(stats: &[u8]) -> bool {
    repeated(stats, trace_stats::BUFFERS).flat_map(Message::parse).any(|buffer| {
        buffer.number(trace_stats::CHUNKS_OVERWRITTEN) > 0
            || buffer.number(trace_stats::CHUNKS_DISCARDED) > 0
    })
}
