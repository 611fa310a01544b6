//! Writes a profile as a Perfetto trace in gputrail's vocabulary. Its boot clock is the wall clock.

use super::namesakes::Namesakes;
use super::profile::{Item, Profile};
use super::texts::Texts;
use crate::import::perfetto::packets::{BATCH_BYTES, write_compressed};
use anyhow::Result;
use gputrail_kineto::{Header, Kind};
use gputrail_model::fields::{
    self, IID, INTERNED_NAME, annotation, arg, context, dim3, event, gpu_info, interned, kernel,
    launch, packet, process, specification, stage, thread, track,
};
use gputrail_model::kernel_name::KernelName;
use gputrail_model::loss;
use gputrail_model::names::{MAX_LABEL_BYTES, printable};
use gputrail_model::vocabulary::{self, Arg};
use gputrail_model::wire::Write as _;
use gputrail_protocol::trace_file::preamble;
use rustc_hash::FxHashSet;
use std::io::Write;

/// Linux has no pid this high, so adding it makes one that no other process has.
const PID_LIMIT: u32 = 1 << 22;
/// All profiles of one host share their clock, as traces of one boot do.
const BOOT_ID: &str = "wall clock";
const MAX_GPUS: u32 = 1024;
const CONTEXT_IID: u64 = 1;
/// Stages are interned by their `Kind`, and streams in the same table from here.
const FIRST_STREAM_IID: u64 = 16;
/// These are not in `Texts`, whose ids come after them.
const LOSS_IID: u64 = 1;
const FIRST_TEXT_IID: u64 = 2;

/// Converts the profiles of one run, and keeps their ids apart.
#[derive(Default)]
pub struct Converter {
    namesakes: Namesakes,
    converted: u32,
}

impl Converter {
    pub fn write_trace(&mut self, profile: Profile, out: &mut impl Write) -> Result<()> {
        self.converted += 1;
        let sequence = self.converted;
        let span = profile.span();
        let header = &profile.header;
        let is_cut_off = header.is_cut_off;
        let host = header.host.as_ref().map(|host| printable(host.as_bytes(), MAX_LABEL_BYTES));
        out.write_all(&preamble::clock_snapshot(sequence, span.start, span.start, span.start))?;
        out.write_all(&preamble::machine_identity(sequence, host.as_deref(), Some(BOOT_ID)))?;

        let pid_offset = self.namesakes.number(&profile).wrapping_mul(PID_LIMIT);
        let mut packets = Packets {
            bytes: Vec::new(),
            sequence,
            pid: header.pid.unwrap_or(1).wrapping_add(pid_offset),
            pid_offset,
            stated: FxHashSet::default(),
        };
        packets.begin(header);
        let untimed = profile.for_each(|item, texts, header| {
            if item.kind.is_work() {
                packets.work(item, texts, header);
            } else {
                packets.slice(item, texts);
            }
            if packets.bytes.len() >= BATCH_BYTES {
                write_compressed(&mut packets.bytes, out)?;
            }
            Ok(())
        })?;
        for (kind, count) in untimed {
            packets.loss(kind, count, span.end);
        }
        write_compressed(&mut packets.bytes, out)?;
        // Without its last packet, a report on the trace says that it ends early.
        if !is_cut_off {
            out.write_all(&preamble::end_of_sequence(sequence))?;
        }
        Ok(())
    }
}

/// Something that a sequence says once.
#[derive(PartialEq, Eq, Hash)]
enum Stated {
    Interned { table: u32, iid: u64 },
    Thread(u32),
    Gpu(u32),
}

struct Packets {
    bytes: Vec<u8>,
    sequence: u32,
    pid: u32,
    pid_offset: u32,
    stated: FxHashSet<Stated>,
}

fn write_count(out: &mut Vec<u8>, name: Arg, count: Option<impl Into<u64>>) {
    if let Some(count) = count {
        out.message(launch::ARGS, |out| {
            out.uint(arg::NAME, name as u32 + 1);
            out.uint(arg::UINT, count);
        });
    }
}

fn write_launch(out: &mut Vec<u8>, work: &Item, path_iid: Option<u64>) {
    for (field, sizes) in [(launch::GRID, work.shape.grid), (launch::BLOCK, work.shape.block)] {
        if let Some([x, y, z]) = sizes {
            out.message(field, |out| {
                out.uint(dim3::X, x);
                out.uint(dim3::Y, y);
                out.uint(dim3::Z, z);
            });
        }
    }
    write_count(out, Arg::Registers, work.shape.registers);
    write_count(out, Arg::Stream, work.stream);
    write_count(out, Arg::SizeBytes, Some(work.bytes).filter(|&bytes| bytes > 0));
    write_count(out, Arg::Pageable, work.is_pageable.then_some(1u64));
    if let Some(iid) = path_iid {
        out.message(launch::ARGS, |out| {
            out.uint(arg::NAME, Arg::Range as u32 + 1);
            out.uint(arg::STRING_IID, iid);
        });
    }
}

impl Packets {
    fn packet(&mut self, fill: impl FnOnce(&mut Vec<u8>)) {
        preamble::frame(&mut self.bytes, Some(self.sequence), fields::NEEDS_STATE, fill);
    }

    fn intern(&mut self, table: u32, iid: u64, fill: impl FnOnce(&mut Vec<u8>)) -> u64 {
        if self.stated.insert(Stated::Interned { table, iid }) {
            self.packet(|out| {
                out.message(packet::INTERNED, |out| {
                    out.message(table, |out| {
                        out.uint(IID, iid);
                        fill(out);
                    });
                });
            });
        }
        iid
    }

    fn intern_name(&mut self, table: u32, iid: u64, name: &str) -> u64 {
        self.intern(table, iid, |out| {
            out.bytes(INTERNED_NAME, printable(name.as_bytes(), 2 * MAX_LABEL_BYTES));
        })
    }

    /// Each text has two iids, since a kernel's slice has only a part of its name.
    fn text_iid(text: u32) -> u64 {
        FIRST_TEXT_IID + 2 * u64::from(text)
    }

    /// Makes a number of this profile's one that no other profile has.
    fn unique(&self, number: u64) -> u64 {
        const OWN_BITS: u32 = 44;
        (u64::from(self.sequence) << OWN_BITS) | (number % (1 << OWN_BITS))
    }

    fn begin(&mut self, header: &Header) {
        let uuid = self.unique(0);
        let pid = self.pid;
        preamble::frame(&mut self.bytes, Some(self.sequence), fields::STATE_CLEARED, |out| {
            out.message(packet::TRACK, |out| {
                out.uint(track::UUID, uuid);
                out.message(track::PROCESS, |out| {
                    out.uint(process::PID, pid);
                    if let Some(name) = &header.process_name {
                        out.bytes(process::NAME, printable(name.as_bytes(), MAX_LABEL_BYTES));
                    }
                    if let Some(rank) = header.rank {
                        out.bytes(process::LABELS, format!("{}{rank}", vocabulary::RANK_LABEL));
                    }
                });
            });
        });
        self.intern(interned::CONTEXTS, CONTEXT_IID, |out| out.uint(context::PID, pid));
        for arg in Arg::ALL {
            self.intern_name(interned::ARG_NAMES, arg as u64 + 1, arg.name());
        }
    }

    fn work(&mut self, work: &Item, texts: &Texts, header: &Header) {
        self.describe_gpu(work.device, header);
        let (stage_name, category) = match work.kind {
            Kind::Copy => (vocabulary::COPY_STAGE, fields::STAGE_OTHER),
            Kind::Memset => (vocabulary::MEMSET_STAGE, fields::STAGE_OTHER),
            _ => (vocabulary::KERNEL_STAGE, fields::STAGE_COMPUTE),
        };
        let stage_iid = self.intern(interned::SPECIFICATIONS, work.kind as u64, |out| {
            out.bytes(INTERNED_NAME, stage_name);
            out.uint(specification::CATEGORY, category);
        });
        let stream = work.stream.unwrap_or(0);
        let queue_iid =
            self.intern(interned::SPECIFICATIONS, FIRST_STREAM_IID + u64::from(stream), |out| {
                out.bytes(INTERNED_NAME, format!("Stream {stream}"));
            });
        let name = texts.get(work.name);
        let kernel_iid = (work.kind == Kind::Kernel).then(|| self.kernel_iid(work.name, name));
        let name_iid = kernel_iid.unwrap_or_else(|| {
            self.intern_name(interned::EVENT_NAMES, Self::text_iid(work.name), name)
        });
        let path_iid = work
            .path
            .map(|path| self.intern_name(interned::STRINGS, Self::text_iid(path), texts.get(path)));
        // Work needs an id to be shown at all, and no call has this one.
        let event_id = self.unique(work.submission.unwrap_or(0));
        self.packet(|out| {
            out.uint(packet::TIMESTAMP, work.start);
            out.message(packet::RENDER_STAGE, |out| {
                out.uint(stage::EVENT_ID, event_id);
                out.uint(stage::DURATION, work.end - work.start);
                out.uint(stage::QUEUE, queue_iid);
                out.uint(stage::STAGE, stage_iid);
                out.uint(stage::GPU, work.device);
                out.uint(stage::CONTEXT, CONTEXT_IID);
                out.uint(stage::NAME, name_iid);
                if let Some(iid) = kernel_iid {
                    out.uint(stage::KERNEL, iid);
                }
                out.message(stage::LAUNCH, |out| write_launch(out, work, path_iid));
            });
        });
    }

    /// The iid of both the kernel and the name of its slices.
    fn kernel_iid(&mut self, text: u32, signature: &str) -> u64 {
        let iid = Self::text_iid(text) + 1;
        if !self.stated.contains(&Stated::Interned { table: interned::KERNELS, iid }) {
            let name = KernelName::new(signature.as_bytes());
            self.intern_name(interned::EVENT_NAMES, iid, name.function.text());
            self.intern(interned::KERNELS, iid, |out| {
                out.bytes(INTERNED_NAME, &name.symbol);
                out.bytes(kernel::DEMANGLED, &name.demangled);
            });
        }
        iid
    }

    fn describe_gpu(&mut self, gpu: u32, header: &Header) {
        if gpu >= MAX_GPUS || !self.stated.insert(Stated::Gpu(gpu)) {
            return;
        }
        let Some(model) = header.model(gpu) else { return };
        let model = printable(model.as_bytes(), MAX_LABEL_BYTES);
        self.packet(|out| {
            out.message(packet::GPU_INFO, |out| {
                // A GPU's id is its position in the list, and an empty entry leaves another's alone.
                for _ in 0..gpu {
                    out.bytes(gpu_info::GPUS, []);
                }
                out.message(gpu_info::GPUS, |out| {
                    out.bytes(gpu_info::NAME, format!("{model} #{gpu}"));
                    out.bytes(gpu_info::MODEL, &model);
                });
            });
        });
    }

    fn thread_track(&mut self, id: u32) -> u64 {
        let uuid = self.unique(1 + u64::from(id));
        if self.stated.insert(Stated::Thread(id)) {
            let pid = self.pid;
            // The field is signed.
            let tid = id.wrapping_add(self.pid_offset) & i32::MAX as u32;
            self.packet(|out| {
                out.message(packet::TRACK, |out| {
                    out.uint(track::UUID, uuid);
                    out.message(track::THREAD, |out| {
                        out.uint(thread::PID, pid);
                        out.uint(thread::TID, tid);
                    });
                });
            });
        }
        uuid
    }

    fn track_event(&mut self, time: u64, kind: u32, track: u64, fill: impl FnOnce(&mut Vec<u8>)) {
        self.packet(|out| {
            out.uint(packet::TIMESTAMP, time);
            out.message(packet::TRACK_EVENT, |out| {
                out.uint(event::TYPE, kind);
                out.uint(event::TRACK, track);
                fill(out);
            });
        });
    }

    /// Writes a call or an annotation.
    fn slice(&mut self, item: &Item, texts: &Texts) {
        let name = texts.get(item.name);
        let (category_iid, category) = match item.kind {
            Kind::Annotation => (2, "tx"),
            _ if name.starts_with("hip") => (3, "hip_runtime"),
            Kind::DriverCall => (4, "cuda_driver"),
            _ => (5, "cuda_runtime"),
        };
        self.intern_name(interned::CATEGORIES, category_iid, category);
        let name_iid = self.intern_name(interned::EVENT_NAMES, Self::text_iid(item.name), name);
        let track = self.thread_track(item.thread);
        let submission = item.submission.map(|submission| self.unique(submission));
        self.track_event(item.start, fields::SLICE_BEGIN, track, |out| {
            out.uint(event::CATEGORY, category_iid);
            out.uint(event::NAME, name_iid);
            if let Some(submission) = submission {
                out.message(event::CORRELATION, |out| out.uint(event::SUBMITTED, submission));
            }
        });
        self.track_event(item.end, fields::SLICE_END, track, |_| {});
    }

    fn loss(&mut self, kind: loss::Kind, count: u64, time: u64) {
        self.intern_name(interned::CATEGORIES, LOSS_IID, vocabulary::OWN_CATEGORY);
        self.intern_name(interned::EVENT_NAMES, LOSS_IID, vocabulary::LOSS_EVENT);
        self.track_event(time, fields::INSTANT, self.unique(0), |out| {
            out.uint(event::CATEGORY, LOSS_IID);
            out.uint(event::NAME, LOSS_IID);
            let cause = loss::Cause::Untimed.name();
            for (name, text) in [(Arg::LostKind, kind.name()), (Arg::LostCause, cause)] {
                out.message(event::ANNOTATIONS, |out| {
                    out.bytes(annotation::NAME, name.name());
                    out.bytes(annotation::STRING, text);
                });
            }
            out.message(event::ANNOTATIONS, |out| {
                out.bytes(annotation::NAME, Arg::LostCount.name());
                out.uint(annotation::UINT, count);
            });
        });
    }
}
