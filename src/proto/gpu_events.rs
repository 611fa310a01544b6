//! Kernels, copies, memsets and whole graphs as render stage events.

use super::encoder::{Encoder, Stated, named};
use super::templates::{MAX_TEMPLATES, Template, Templates};
use gputrail_model::counters::Reading;
use gputrail_model::fields;
use gputrail_model::fields::{
    IID, INTERNED_NAME, arg, context, dim3, gpu_info, interned, kernel, launch, packet,
    specification, stage,
};
use gputrail_model::gpu::Gpu;
use gputrail_model::kernel::Kernel;
use gputrail_model::records::{Direction, Operation, Queue, QueueKind, Work};
use gputrail_model::vocabulary;
use gputrail_model::vocabulary::{Arg, Value};
use gputrail_model::wire::Write;

const KERNEL_STAGE: u32 = 1;
const COPY_STAGE: u32 = 2;
const MEMSET_STAGE: u32 = 3;
const GRAPH_STAGE: u32 = 4;
const BATCH_STAGE: u32 = 5;
const UNNAMED_QUEUE: u32 = 6;
// Fixed event name iids: the copy directions from 1, then these.
const MEMSET_NAME: u32 = Direction::ALL.len() as u32 + 1;
const GRAPH_NAME: u32 = MEMSET_NAME + 1;
pub(super) const LAST_FIXED_NAME: u32 = GRAPH_NAME;

/// Perfetto keys a queue's track by its iid, so that must outlast restarts. Stages have the lowest.
fn queue_iid(queue: Queue) -> u32 {
    let number = queue.number & 0x3fff_ffff;
    match queue.kind {
        QueueKind::Unnamed => UNNAMED_QUEUE,
        QueueKind::Channel => UNNAMED_QUEUE + 2 + 2 * number,
        QueueKind::Numbered => UNNAMED_QUEUE + 3 + 2 * number,
    }
}

/// Perfetto keeps one API label for each context iid, over all processes.
fn context_iid(work: &Work) -> u32 {
    work.context << 3 | u32::from(work.gpu.platform.api)
}

#[inline(always)]
fn write_arg<W: Write>(out: &mut W, field: u32, name: Arg, fill: impl FnOnce(&mut W)) {
    out.message(
        field,
        #[inline(always)]
        |out| {
            out.uint(arg::NAME, name as u32 + 1);
            fill(out);
        },
    );
}

#[inline(always)]
fn write_value(out: &mut impl Write, field: u32, name: Arg, value: Value) {
    write_arg(
        out,
        field,
        name,
        #[inline(always)]
        |out| match value {
            // SQL would read a larger integer as negative.
            Value::Count(count) if count <= i64::MAX as u64 => out.uint(arg::UINT, count),
            Value::Count(count) => out.double(arg::DOUBLE, count as f64),
            Value::Real(real) => out.double(arg::DOUBLE, real),
            Value::Text(text) => out.bytes(arg::STRING, text),
        },
    );
}

fn write_dim3(out: &mut Vec<u8>, field: u32, [x, y, z]: [u32; 3]) {
    out.message(field, |out| {
        out.uint(dim3::X, x);
        out.uint(dim3::Y, y);
        out.uint(dim3::Z, z);
    });
}

fn volume([x, y, z]: [u32; 3]) -> u128 {
    u128::from(u64::from(x) * u64::from(y)) * u128::from(z)
}

fn count(number: u128) -> Value {
    u64::try_from(number).map_or(Value::Real(number as f64), Value::Count)
}

fn write_shape(out: &mut Vec<u8>, kernel: &Kernel, grid: [u32; 3]) {
    write_dim3(out, launch::GRID, grid);
    write_dim3(out, launch::BLOCK, kernel.block);
    let blocks = volume(grid);
    write_value(out, launch::ARGS, Arg::GridSize, count(blocks));
    write_value(
        out,
        launch::ARGS,
        Arg::ThreadCount,
        count(blocks.saturating_mul(volume(kernel.block))),
    );
    if let Some(blocks_per_wave) = kernel.blocks_per_wave {
        write_value(out, launch::ARGS, Arg::Waves, Value::Real(blocks as f64 / blocks_per_wave));
    }
}

impl Templates {
    /// What changes from one launch to the next comes last and together, which compresses best.
    #[inline(always)]
    fn fill_in<W: Write>(
        &self,
        out: &mut W,
        (template, work, event_id): (Template, &Work, u64),
        more_args: impl FnOnce(&mut W),
    ) {
        let [start, launch, end] = template.map(|offset| offset as usize);
        out.message(
            packet::RENDER_STAGE,
            #[inline(always)]
            |out| {
                out.raw(&self.bytes[start..launch]);
                out.message(
                    stage::LAUNCH,
                    #[inline(always)]
                    |out| {
                        out.raw(&self.bytes[launch..end]);
                        if let Some((_, node)) = work.graph {
                            write_value(
                                out,
                                launch::ARGS,
                                Arg::GraphNodeId,
                                Value::Count(node.get()),
                            );
                        }
                        more_args(out);
                    },
                );
                out.uint(stage::EVENT_ID, event_id);
                out.uint(stage::DURATION, work.end - work.start);
            },
        );
        out.uint(packet::TIMESTAMP, work.start);
    }
}

impl Encoder {
    #[inline]
    pub fn work(&mut self, work: &Work) {
        let parts = self.parts(work);
        self.short_packet(
            #[inline(always)]
            |out, templates| templates.fill_in(out, parts, |_| {}),
        );
    }

    /// It lasts until it was last seen running.
    pub fn unfinished_work(&mut self, work: &Work) {
        self.work_with(work, |out| {
            write_value(out, launch::ARGS, Arg::Unfinished, Value::Count(1))
        });
    }

    /// The Compute tab joins counters to kernels by time alone, so the slice has its own as args.
    pub fn measured_work<'a>(&mut self, work: &Work, readings: impl Iterator<Item = &'a Reading>) {
        let values = readings.flat_map(Reading::known);
        let args: Vec<_> = values
            .map(|(_, counter, value)| (self.text_iid(interned::ARG_NAMES, &counter.name), value))
            .collect();
        self.work_with(work, |out| {
            for (name, value) in args {
                out.message(launch::ARGS, |out| {
                    out.uint(arg::NAME, name);
                    out.double(arg::DOUBLE, value);
                });
            }
        });
    }

    fn work_with(&mut self, work: &Work, more_args: impl FnOnce(&mut Vec<u8>)) {
        let parts = self.parts(work);
        let templates = std::mem::take(&mut self.templates);
        self.packet(|out| templates.fill_in(out, parts, more_args));
        self.templates = templates;
    }

    #[inline(always)]
    fn parts<'a>(&mut self, work: &'a Work) -> (Template, &'a Work, u64) {
        let known = self.templates.known.get(&work.shape()).copied();
        // Perfetto shows work only if it has an id. Work with no call gets one that no call has.
        let event_id =
            work.submission.map_or(self.process.salt >> 1, |submission| submission.0.get());
        (known.unwrap_or_else(|| self.make_template(work)), work, event_id)
    }

    #[inline(never)]
    fn make_template(&mut self, work: &Work) -> Template {
        self.describe_place(work);
        let (stage, name, kernel_iid) = match &work.operation {
            Operation::Kernel { kernel, .. } => (
                KERNEL_STAGE,
                self.name_iid(&kernel.name.function),
                Some(self.kernel_iid(kernel, work.gpu)),
            ),
            Operation::Copy { direction, .. } => (COPY_STAGE, *direction as u32 + 1, None),
            Operation::Memset { .. } => (MEMSET_STAGE, MEMSET_NAME, None),
            Operation::Graph { .. } => (GRAPH_STAGE, GRAPH_NAME, None),
            Operation::Batch { name, .. } => (BATCH_STAGE, self.name_iid(name), None),
        };
        let range = work.range.as_ref().map(|range| self.text_iid(interned::STRINGS, range));
        if self.templates.known.len() >= MAX_TEMPLATES {
            self.templates.clear();
        }
        let Templates { known, bytes: out } = &mut self.templates;
        let start = out.len();
        out.uint(stage::QUEUE, queue_iid(work.queue));
        out.uint(stage::STAGE, stage);
        out.uint(stage::GPU, work.gpu.id);
        out.uint(stage::CONTEXT, context_iid(work));
        out.uint(stage::NAME, name);
        if let Some(iid) = kernel_iid {
            out.uint(stage::KERNEL, iid);
        }
        let launch = out.len();
        write_launch(out, work, range);
        *known.entry(work.shape()).or_insert([start, launch, out.len()].map(|offset| offset as u32))
    }

    fn kernel_iid(&mut self, kernel: &Kernel, gpu: &Gpu) -> u32 {
        if let Some(iid) = self.known_iid(interned::KERNELS, kernel.id) {
            return iid;
        }
        let pid = self.process.pid;
        let process_name = self.process.name.clone();
        self.intern(interned::KERNELS, kernel.id, |out| {
            out.bytes(INTERNED_NAME, &kernel.name.symbol);
            out.bytes(kernel::DEMANGLED, &kernel.name.demangled);
            if let Some(architecture) = &gpu.architecture {
                out.bytes(kernel::ARCH, architecture);
            }
            if let Some(ordinal) = gpu.ordinal {
                write_value(out, kernel::ARGS, Arg::Device, Value::Count(ordinal.into()));
            }
            if volume(kernel.block) > 0 {
                write_value(out, kernel::ARGS, Arg::WorkgroupSize, count(volume(kernel.block)));
            }
            write_value(out, kernel::ARGS, Arg::ProcessId, Value::Count(pid.into()));
            for &(name, value) in &kernel.args {
                write_value(out, kernel::ARGS, name, value);
            }
            if let Some(name) = process_name {
                write_arg(out, kernel::ARGS, Arg::ProcessName, |out| out.bytes(arg::STRING, name));
            }
        })
    }

    pub(super) fn describe_gpu(&mut self, gpu: &Gpu) {
        if self.stated.insert(Stated::Gpu(gpu.platform.api, gpu.id)) {
            self.packet(|out| out.message(packet::GPU_INFO, |out| write_gpu_info(out, gpu)));
        }
    }

    fn describe_place(&mut self, work: &Work) {
        if self.stated.insert(Stated::GpuVocabulary) {
            self.define(write_vocabulary);
        }
        self.describe_gpu(work.gpu);
        if self.stated.insert(Stated::Queue(queue_iid(work.queue))) {
            let Queue { kind, number } = work.queue;
            let name = match kind {
                QueueKind::Channel => format!("Channel #{number}"),
                QueueKind::Numbered => format!("Queue ({number})"),
                QueueKind::Unnamed => "Other".to_owned(),
            };
            self.define(|out| named(out, interned::SPECIFICATIONS, queue_iid(work.queue), &name));
        }
        if self.stated.insert(Stated::Context(context_iid(work))) {
            let pid = self.process.pid;
            self.define(|out| {
                out.message(interned::CONTEXTS, |out| {
                    out.uint(IID, context_iid(work));
                    out.uint(context::PID, pid);
                    out.uint(context::API, work.gpu.platform.api);
                });
            });
        }
    }
}

fn write_launch(out: &mut Vec<u8>, work: &Work, range: Option<u32>) {
    let number = |out: &mut Vec<u8>, name, value: Option<u64>| {
        if let Some(value) = value {
            write_value(out, launch::ARGS, name, Value::Count(value));
        }
    };
    let device = work.gpu.ordinal.map(u64::from);
    match &work.operation {
        Operation::Kernel { kernel, grid } if !grid.contains(&0) => write_shape(out, kernel, *grid),
        Operation::Kernel { .. } => {}
        Operation::Copy { bytes, .. } | Operation::Memset { bytes } => {
            number(out, Arg::Device, device);
            number(out, Arg::SizeBytes, *bytes);
            number(out, Arg::CopyCount, Some(work.operation.count()).filter(|&count| count > 1));
            let is_pageable = matches!(work.operation, Operation::Copy { is_pageable: true, .. });
            number(out, Arg::Pageable, is_pageable.then_some(1));
        }
        Operation::Graph { id } => {
            number(out, Arg::Device, device);
            number(out, Arg::GraphId, Some((*id).into()));
        }
        Operation::Batch { kernels, .. } => {
            number(out, Arg::Device, device);
            number(out, Arg::KernelCount, Some((*kernels).into()));
        }
    }
    number(out, Arg::Stream, work.stream.map(u64::from));
    if let Some(range) = range {
        write_arg(out, launch::ARGS, Arg::Range, |out| out.uint(arg::STRING_IID, range));
    }
    number(out, Arg::GraphId, work.graph.map(|(graph, _)| graph.into()));
}

fn write_vocabulary(out: &mut Vec<u8>) {
    // Only a stage of the compute category is listed as a kernel.
    for (iid, name, category) in [
        (KERNEL_STAGE, vocabulary::KERNEL_STAGE, fields::STAGE_COMPUTE),
        (COPY_STAGE, vocabulary::COPY_STAGE, fields::STAGE_OTHER),
        (MEMSET_STAGE, vocabulary::MEMSET_STAGE, fields::STAGE_OTHER),
        (GRAPH_STAGE, vocabulary::GRAPH_STAGE, fields::STAGE_OTHER),
        (BATCH_STAGE, vocabulary::BATCH_STAGE, fields::STAGE_OTHER),
    ] {
        out.message(interned::SPECIFICATIONS, |out| {
            out.uint(IID, iid);
            out.bytes(INTERNED_NAME, name);
            out.uint(specification::CATEGORY, category);
        });
    }
    for direction in Direction::ALL {
        named(out, interned::EVENT_NAMES, direction as u32 + 1, direction.name());
    }
    named(out, interned::EVENT_NAMES, MEMSET_NAME, vocabulary::MEMSET_SLICE);
    named(out, interned::EVENT_NAMES, GRAPH_NAME, vocabulary::GRAPH_SLICE);
    for arg in Arg::ALL {
        named(out, interned::ARG_NAMES, arg as u32 + 1, arg.name());
    }
}

fn write_gpu_info(out: &mut Vec<u8>, gpu: &Gpu) {
    // A GPU's id is its position in the list, and an empty entry leaves another's alone.
    for _ in 0..gpu.id {
        out.bytes(gpu_info::GPUS, []);
    }
    out.message(gpu_info::GPUS, |out| {
        out.bytes(gpu_info::VENDOR, gpu.platform.vendor);
        let name = gpu.model.as_ref().map(|model| format!("{model} #{}", gpu.id));
        for (field, text) in [
            (gpu_info::NAME, &name),
            (gpu_info::MODEL, &gpu.model),
            (gpu_info::ARCHITECTURE, &gpu.architecture),
            (gpu_info::PCI_ADDRESS, &gpu.pci_address),
        ] {
            if let Some(text) = text {
                out.bytes(field, text);
            }
        }
        if let Some(uuid) = gpu.uuid {
            out.bytes(gpu_info::UUID, uuid.to_be_bytes());
        }
        for (key, value) in &gpu.details {
            out.message(gpu_info::EXTRA, |out| {
                out.bytes(gpu_info::KEY, key);
                out.bytes(gpu_info::VALUE, value.to_string());
            });
        }
    });
}
