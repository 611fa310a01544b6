//! Writes a stretch of the evidence as Perfetto's packets, in a sequence that stands by itself.
//!
//! Each activity is a slice with its callstack, on a track under its thread. The GPUs' health is GPU
//! counters. `import::perfetto::host` reads them back.

use flate2::Compression;
use flate2::write::ZlibEncoder;
use gputrail_analysis::gauges::{Gauge, Gauges};
use gputrail_analysis::host::evidence::{Evidence, Process};
use gputrail_analysis::host::places;
use gputrail_analysis::host_facts::{Activity, Frame, Stack, State};
use gputrail_analysis::spans::Span;
use gputrail_model::fields::{
    COMPRESSED_PACKETS, HERTZ, IID, INSTANT, INTERNED_NAME, PACKET, SLICE_BEGIN, SLICE_END,
    STATE_CLEARED, WATT, annotation, callstack, counter_event, counter_spec, counters, event,
    frame, interned, interned_counters, mapping, packet, process, thread, track,
};
use gputrail_model::vocabulary::{OWN_CATEGORY, host};
use gputrail_model::wire::{Write, own_packets};
use gputrail_protocol::trace_file::preamble;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::BTreeMap;
use std::hash::BuildHasher;

/// A process's sequence has its pid for an id, and no pid is this high.
const FIRST_SEQUENCE: u32 = 1 << 29;
/// That of the one category, and of the one mapping that Perfetto wants frames to have.
const ONLY_IID: u32 = 1;
/// Perfetto takes compressed packets of up to 512 KiB.
const COMPRESSED_AT_ONCE: usize = 256 << 10;

fn intern_text(out: &mut Vec<u8>, table: u32, iid: u32, text: &str) {
    out.message(table, |out| {
        out.uint(IID, iid);
        out.bytes(INTERNED_NAME, text);
    });
}

fn annotate(out: &mut Vec<u8>, name: &str, add_value: impl FnOnce(&mut Vec<u8>)) {
    out.message(event::ANNOTATIONS, |out| {
        out.bytes(annotation::NAME, name);
        add_value(out);
    });
}

struct Encoder<'a> {
    out: Vec<u8>,
    sequence: u32,
    /// What the next packet has to intern.
    definitions: Vec<u8>,
    /// By table and text.
    texts: FxHashMap<(u32, String), u32>,
    /// By address, which the evidence keeps valid.
    frames: FxHashMap<*const Frame, u32>,
    stacks: FxHashMap<Vec<u32>, u32>,
    evidence: &'a Evidence,
    span: Span,
}

impl Encoder<'_> {
    fn packet(&mut self, fill: impl FnOnce(&mut Vec<u8>)) {
        let flags = if self.out.is_empty() { STATE_CLEARED } else { 0 };
        preamble::frame(&mut self.out, Some(self.sequence), flags, |out| {
            if !self.definitions.is_empty() {
                out.bytes(packet::INTERNED, &self.definitions);
            }
            fill(out);
        });
        self.definitions.clear();
    }

    fn text(&mut self, table: u32, text: &str) -> u32 {
        let next = self.texts.len() as u32 + 1;
        *self.texts.entry((table, text.into())).or_insert_with(|| {
            intern_text(&mut self.definitions, table, next, text);
            next
        })
    }

    fn frame(&mut self, place: &Frame) -> u32 {
        if let Some(&iid) = self.frames.get(&std::ptr::from_ref(place)) {
            return iid;
        }
        let iid = self.frames.len() as u32 + 1;
        self.frames.insert(place, iid);
        let function = self.text(interned::FUNCTIONS, &place.function);
        let file = self.text(interned::SOURCE_PATHS, &place.file);
        self.definitions.message(interned::FRAMES, |out| {
            out.uint(IID, iid);
            out.uint(frame::FUNCTION, function);
            out.uint(frame::MAPPING, ONLY_IID);
            // Perfetto takes frames of one function for the same unless they differ in this.
            out.uint(frame::ADDRESS, FxBuildHasher.hash_one((&place.file, place.line)) >> 32);
            out.uint(frame::FILE, file);
            out.uint(frame::LINE, place.line);
        });
        iid
    }

    fn stack(&mut self, stack: &Stack) -> u32 {
        let frames: Vec<_> = stack.iter().rev().map(|frame| self.frame(frame)).collect();
        let next = self.stacks.len() as u32 + 1;
        *self.stacks.entry(frames).or_insert_with_key(|frames| {
            self.definitions.message(interned::CALLSTACKS, |out| {
                out.uint(IID, next);
                for &frame in frames {
                    out.uint(callstack::FRAMES, frame);
                }
            });
            next
        })
    }

    fn describe(&mut self, uuid: u64, parent: Option<u64>, fill: impl FnOnce(&mut Vec<u8>)) {
        self.packet(|out| {
            out.message(packet::TRACK, |out| {
                out.uint(track::UUID, uuid);
                if let Some(parent) = parent {
                    out.uint(track::PARENT, parent);
                }
                fill(out);
            });
        });
    }

    fn named_track(&mut self, parent: Option<u64>, name: &str) -> u64 {
        let uuid = FxBuildHasher.hash_one((parent, name, self.sequence));
        self.describe(uuid, parent, |out| out.bytes(track::NAME, name));
        uuid
    }

    fn event(&mut self, kind: u32, track: u64, time: u64, fill: impl FnOnce(&mut Vec<u8>)) {
        self.packet(|out| {
            out.uint(packet::TIMESTAMP, time);
            out.message(packet::TRACK_EVENT, |out| {
                out.uint(event::TYPE, kind);
                out.uint(event::TRACK, track);
                fill(out);
            });
        });
    }

    /// The fields that name an event.
    fn naming(&mut self, name: &str) -> Vec<u8> {
        let mut fields = Vec::new();
        fields.uint(event::CATEGORY, ONLY_IID);
        fields.uint(event::NAME, self.text(interned::EVENT_NAMES, name));
        fields
    }

    fn instant(&mut self, track: u64, time: u64, name: &str, args: &[u8]) {
        let naming = self.naming(name);
        self.event(INSTANT, track, time, |out| out.raw(&[&naming, args].concat()));
    }

    /// The fields that tell of a state and a stack.
    fn place(&mut self, state: State, stack: &Stack) -> Vec<u8> {
        let mut fields = Vec::new();
        annotate(&mut fields, host::STATE_ARG, |out| out.bytes(annotation::STRING, state.name()));
        if let State::Gil(holder) = state {
            annotate(&mut fields, host::GIL_HOLDER_ARG, |out| out.uint(annotation::UINT, holder));
        }
        if !stack.is_empty() {
            fields.uint(event::CALLSTACK, self.stack(stack));
        }
        fields
    }

    fn activity(&mut self, track: u64, activity: &Activity) {
        let Activity { state, stack, .. } = activity;
        let Span { start, end, .. } = Span::unnamed(activity.start, activity.end).within(self.span);
        let name = match stack.get(places::own_position(stack)) {
            Some(own) => format!("{} ({})", own.function, state.name()),
            None => state.name().into(),
        };
        let mut fields = self.naming(&name);
        fields.extend(self.place(*state, stack));
        let seen_for = activity.last_seen.clamp(start, end) - start;
        if seen_for > 0 {
            annotate(&mut fields, host::SEEN_FOR_ARG, |out| out.uint(annotation::UINT, seen_for));
        }
        self.event(SLICE_BEGIN, track, start, |out| out.raw(&fields));
        self.event(SLICE_END, track, end, |_| {});
    }

    fn process(&mut self, uuid: u64, sampled: &Process) {
        let span = self.span;
        let mut threads = sampled.threads.iter().filter(|(_, it)| it.during(span).next().is_some());
        let Some(first) = threads.next() else { return };
        self.describe(uuid, None, |out| {
            out.message(track::PROCESS, |out| {
                out.uint(process::PID, sampled.pid);
                out.bytes(process::NAME, &sampled.name);
            });
        });
        for (&tid, sampled_thread) in [first].into_iter().chain(threads) {
            // With a parent, Perfetto would find this at odds with the library's own descriptor.
            self.describe(sampled_thread.track, None, |out| {
                out.message(track::THREAD, |out| {
                    out.uint(thread::PID, sampled.pid);
                    out.uint(thread::TID, tid);
                    out.bytes(thread::NAME, &sampled_thread.name);
                });
            });
            let track = self.named_track(Some(sampled_thread.track), host::SAMPLES_TRACK);
            for activity in sampled_thread.during(span) {
                self.activity(track, activity);
            }
        }
        let throttled = sampled.throttled.iter().map(|&time| (time, host::THROTTLED_EVENT));
        let news = throttled.chain(sampled.ended.map(|time| (time, host::ENDED_EVENT)));
        let mut track = None;
        for (time, name) in news.filter(|&(time, _)| span.start < time && time <= span.end) {
            let track =
                *track.get_or_insert_with(|| self.named_track(Some(uuid), host::SAMPLES_TRACK));
            self.instant(track, time, name, &[]);
        }
    }

    /// What a report of the file must know to judge as the watch did.
    fn idle_places(&mut self) {
        let threads = self.evidence.processes.values().flat_map(|it| it.threads.values());
        let firsts = threads.filter_map(|thread| thread.during(self.span).next());
        let Some(first) = firsts.map(|activity| activity.start).min() else { return };
        let first = first.max(self.span.start);
        let track = self.named_track(None, host::IDLE_TRACK);
        self.instant(track, first, host::WATCHED_EVENT, &[]);
        let known = &self.evidence.idle_places;
        for glob in known.globs() {
            let mut args = Vec::new();
            annotate(&mut args, host::GLOB_ARG, |out| out.bytes(annotation::STRING, glob));
            self.instant(track, first, host::IDLE_IN_EVENT, &args);
        }
        let until = self.span.end;
        for place in known.learnt().filter(|place| place.since <= until) {
            let args = self.place(place.state, &place.stack);
            self.instant(track, place.since.max(first), host::IDLE_PLACE_EVENT, &args);
        }
    }

    fn gauges(&mut self, gauges: &Gauges, opens_tracks: bool) {
        let mut readings = BTreeMap::<u32, BTreeMap<u64, Vec<(Gauge, f64)>>>::new();
        for (&(gpu, gauge), series) in &gauges.series {
            for &(time, value) in series {
                if self.span.start < time && time <= self.span.end {
                    readings.entry(gpu).or_default().entry(time).or_default().push((gauge, value));
                }
            }
        }
        for (gpu, mut readings) in readings {
            // Perfetto moves each value back onto the sample before it, so the first needs one.
            if opens_tracks && let Some((&time, values)) = readings.first_key_value() {
                readings.insert(time - 1, values.clone());
            }
            let descriptor = gpu + 1;
            self.definitions.message(interned::COUNTERS, |out| {
                out.uint(IID, descriptor);
                out.uint(interned_counters::GPU, gpu);
                out.message(interned_counters::DESCRIPTOR, |out| {
                    for gauge in Gauge::ALL {
                        if gauges.series.contains_key(&(gpu, gauge)) {
                            out.message(counters::SPECS, |out| specify(out, gauge));
                        }
                    }
                });
            });
            for (time, values) in readings {
                self.packet(|out| write_reading(out, descriptor, time, &values));
            }
        }
    }
}

fn specify(out: &mut Vec<u8>, gauge: Gauge) {
    out.uint(counter_spec::ID, gauge as u32);
    out.bytes(counter_spec::NAME, gauge.name());
    match gauge {
        Gauge::Clock | Gauge::MemoryClock => out.uint(counter_spec::NUMERATOR, HERTZ),
        Gauge::Power => out.uint(counter_spec::NUMERATOR, WATT),
        _ => {}
    }
}

fn write_reading(out: &mut Vec<u8>, descriptor: u32, time: u64, values: &[(Gauge, f64)]) {
    out.uint(packet::TIMESTAMP, time);
    out.message(packet::COUNTERS, |out| {
        out.uint(counter_event::DESCRIPTOR, descriptor);
        for &(gauge, value) in values {
            out.message(counter_event::COUNTERS, |out| {
                out.uint(counter_event::ID, gauge as u32);
                out.double(counter_event::VALUE, value);
            });
        }
    });
}

/// What a stretch is a part of.
#[derive(Clone, Copy, PartialEq)]
pub enum Excerpt {
    /// An incident's file, or a snapshot.
    OfWatch,
    FirstOfRecording,
    LaterInRecording,
}

pub fn encode(evidence: &Evidence, span: Span, excerpt: Excerpt) -> Vec<u8> {
    let mut encoder = Encoder {
        out: Vec::new(),
        sequence: FIRST_SEQUENCE + std::process::id(),
        definitions: Vec::new(),
        texts: FxHashMap::default(),
        frames: FxHashMap::default(),
        stacks: FxHashMap::default(),
        evidence,
        span,
    };
    intern_text(&mut encoder.definitions, interned::CATEGORIES, ONLY_IID, OWN_CATEGORY);
    intern_text(&mut encoder.definitions, interned::MAPPING_PATHS, ONLY_IID, "Python");
    encoder.definitions.message(interned::MAPPINGS, |out| {
        out.uint(IID, ONLY_IID);
        out.uint(mapping::PATH, ONLY_IID);
    });
    for (&uuid, process) in &evidence.processes {
        encoder.process(uuid, process);
    }
    if excerpt == Excerpt::OfWatch {
        encoder.idle_places();
    }
    encoder.gauges(&evidence.gauges, excerpt != Excerpt::LaterInRecording);
    encoder.out
}

pub fn compress(packets: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    let mut batch = Vec::new();
    let mut packets = own_packets(packets).peekable();
    while let Some(packet) = packets.next() {
        batch.bytes(PACKET, packet);
        if batch.len() >= COMPRESSED_AT_ONCE || packets.peek().is_none() {
            let mut deflater = ZlibEncoder::new(Vec::new(), Compression::fast());
            let written = std::io::Write::write_all(&mut deflater, &std::mem::take(&mut batch));
            let compressed =
                written.and_then(|()| deflater.finish()).expect("memory takes any write");
            out.message(PACKET, |out| out.bytes(COMPRESSED_PACKETS, compressed));
        }
    }
    out
}
