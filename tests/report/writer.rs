//! Writes one process's file by hand, so that a test chooses every time and every field.

use gputrail_model::fields;
use gputrail_model::fields::{
    IID, INTERNED_NAME, PACKET, annotation, arg, context, event, interned, launch, packet, process,
    specification, stage, thread, track,
};
use gputrail_model::vocabulary::{Arg, KERNEL_STAGE, OWN_CATEGORY, RANK_LABEL};
use gputrail_model::wire::Write;
use gputrail_protocol::trace_file::preamble;
use std::collections::HashMap;

const STAGE: u32 = 1;
const QUEUE: u32 = 2;

#[derive(Clone, Copy)]
pub struct Machine {
    pub name: &'static str,
    /// What its wall clock read when it booted.
    pub booted_at: u64,
}

pub const MACHINE: Machine = Machine { name: "alpha", booted_at: 1_700_000_000_000_000_000 };

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Count(u64),
    Real(f64),
    Text(&'a str),
}

pub struct Writer {
    bytes: Vec<u8>,
    pub pid: u32,
    pub gpu: u32,
    iids: HashMap<(u32, String), u32>,
    events: u64,
}

impl Writer {
    pub fn new(gpu: u32, rank: Option<u32>) -> Self {
        Self::on(MACHINE, gpu, rank)
    }

    /// The pid follows from the GPU, so the ones on different machines collide.
    pub fn on(machine: Machine, gpu: u32, rank: Option<u32>) -> Self {
        let (pid, now) = (100 + gpu, 1000 + u64::from(gpu));
        let boot_id = format!("boot of {}", machine.name);
        let header = [
            preamble::clock_snapshot(pid, now, now, machine.booted_at + now),
            preamble::machine_identity(pid, Some(machine.name), Some(&boot_id)),
        ];
        let mut writer = Self { bytes: header.concat(), pid, gpu, iids: HashMap::new(), events: 0 };
        writer.flagged(fields::STATE_CLEARED, |out| {
            out.message(packet::TRACK, |out| {
                out.uint(track::UUID, pid + 1000);
                out.message(track::PROCESS, |out| {
                    out.uint(process::PID, pid);
                    if let Some(rank) = rank {
                        out.bytes(process::LABELS, format!("{RANK_LABEL}{rank}"));
                    }
                });
            });
        });
        writer.packet(|out| {
            out.message(packet::TRACK, |out| {
                out.uint(track::UUID, pid);
                out.message(track::THREAD, |out| {
                    out.uint(thread::PID, pid);
                    out.uint(thread::TID, pid);
                });
            });
        });
        writer.define(interned::CONTEXTS, pid, |out| out.uint(context::PID, pid));
        writer.define(interned::SPECIFICATIONS, QUEUE, |out| out.bytes(INTERNED_NAME, "Queue"));
        writer.define(interned::SPECIFICATIONS, STAGE, |out| {
            out.bytes(INTERNED_NAME, KERNEL_STAGE);
            out.uint(specification::CATEGORY, fields::STAGE_COMPUTE);
        });
        writer
    }

    pub fn finish(self) -> Vec<u8> {
        [self.bytes, preamble::end_of_sequence(self.pid)].concat()
    }

    fn flagged(&mut self, flags: u32, fill: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.message(PACKET, |out| {
            out.uint(packet::SEQUENCE, self.pid);
            out.uint(packet::FLAGS, flags);
            fill(out);
        });
    }

    pub fn packet(&mut self, fill: impl FnOnce(&mut Vec<u8>)) {
        self.flagged(fields::NEEDS_STATE, fill);
    }

    pub fn define(&mut self, table: u32, iid: u32, fill: impl FnOnce(&mut Vec<u8>)) {
        self.packet(|out| {
            out.message(packet::INTERNED, |out| {
                out.message(table, |out| {
                    out.uint(IID, iid);
                    fill(out);
                });
            });
        });
    }

    pub fn iid(&mut self, table: u32, name: &str) -> u32 {
        let next = self.iids.len() as u32 + 1;
        let iid = *self.iids.entry((table, name.to_owned())).or_insert(next);
        if iid == next {
            self.define(table, iid, |out| out.bytes(INTERNED_NAME, name));
        }
        iid
    }

    /// Encodes args as repeats of a field.
    pub fn args(&mut self, field: u32, args: &[(&str, Value)]) -> Vec<u8> {
        let mut out = Vec::new();
        for &(name, value) in args {
            out.message(field, |out| {
                out.uint(arg::NAME, self.iid(interned::ARG_NAMES, name));
                match value {
                    Value::Count(count) => out.uint(arg::UINT, count),
                    Value::Real(real) => out.double(arg::DOUBLE, real),
                    Value::Text(text) => {
                        out.uint(arg::STRING_IID, self.iid(interned::STRINGS, text))
                    }
                }
            });
        }
        out
    }

    /// The body of a kernel's packet.
    pub fn render_stage(&mut self, name: &str, duration: u64, args: &[(&str, Value)]) -> Vec<u8> {
        let mut out = Vec::new();
        self.events += 1;
        out.uint(stage::EVENT_ID, u64::from(self.pid) << 32 | self.events);
        out.uint(stage::DURATION, duration);
        out.uint(stage::NAME, self.iid(interned::EVENT_NAMES, name));
        for (field, value) in [
            (stage::STAGE, STAGE),
            (stage::QUEUE, QUEUE),
            (stage::GPU, self.gpu),
            (stage::CONTEXT, self.pid),
        ] {
            out.uint(field, value);
        }
        out.bytes(stage::LAUNCH, self.args(launch::ARGS, args));
        out
    }

    pub fn timed(&mut self, time: u64, kind: u32, body: &[u8]) {
        self.packet(|out| {
            out.uint(packet::TIMESTAMP, time);
            out.bytes(kind, body);
        });
    }

    pub fn kernel(&mut self, name: &str, start: u64, end: u64, args: &[(&str, Value)]) {
        let body = self.render_stage(name, end - start, args);
        self.timed(start, packet::RENDER_STAGE, &body);
    }

    /// The body of a track event's packet, without its track.
    pub fn event(&mut self, kind: u32, category: &str, name: &str) -> Vec<u8> {
        let mut out = Vec::new();
        out.uint(event::TYPE, kind);
        if kind != fields::SLICE_END {
            out.uint(event::CATEGORY, self.iid(interned::CATEGORIES, category));
            out.uint(event::NAME, self.iid(interned::EVENT_NAMES, name));
        }
        out
    }

    fn on_thread(&mut self, time: u64, mut body: Vec<u8>) {
        body.uint(event::TRACK, self.pid);
        self.timed(time, packet::TRACK_EVENT, &body);
    }

    pub fn begin(&mut self, category: &str, name: &str, time: u64) {
        let body = self.event(fields::SLICE_BEGIN, category, name);
        self.on_thread(time, body);
    }

    pub fn end(&mut self, time: u64) {
        let body = self.event(fields::SLICE_END, "", "");
        self.on_thread(time, body);
    }

    pub fn call(&mut self, name: &str, start: u64, end: u64) {
        self.begin("cuda_runtime", name, start);
        self.end(end);
    }

    pub fn own_instant(&mut self, name: &str, time: u64, args: &[(Arg, Value)]) {
        let mut body = self.event(fields::INSTANT, OWN_CATEGORY, name);
        for &(name, value) in args {
            body.message(event::ANNOTATIONS, |out| {
                out.bytes(annotation::NAME, name.name());
                match value {
                    Value::Count(count) => out.uint(annotation::UINT, count),
                    Value::Text(text) => out.bytes(annotation::STRING, text),
                    Value::Real(_) => panic!("none of our events has such an arg"),
                }
            });
        }
        self.on_thread(time, body);
    }
}
