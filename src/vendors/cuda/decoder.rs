//! CUPTI's records as ours.

use super::clocks::Clocks;
use super::devices::Device;
use super::ids::Unwrapper;
use super::kernels::Kernels;
use super::loaded::Loaded;
use super::state::CUDA;
use super::walk::Record;
use crate::pipeline::backend::{Decoder, Filled};
use crate::pipeline::batch::Batch;
use crate::tap::Tap;
use crate::vendors::in_place::push_in_place;
use gputrail_model::gpu::Gpu;
use gputrail_model::kernel::SharedKernel;
use gputrail_model::kinds::CallKind;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::records::{
    Call, Direction, Function, Operation, Queue, Submission, SubmissionSpace, Unfinished, Work,
    WorkHints,
};
use gputrail_protocol::host::{clock, identity};
use gputrail_sys::cupti::*;
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;

/// Work launched from the device has no channel.
const NO_CHANNEL: u32 = u32::MAX;

/// What the records of all kinds of work hold.
struct Common {
    start: u64,
    end: u64,
    correlation: u32,
    device: u32,
    context: u32,
    stream: u32,
    channel: u32,
    graph: u32,
    graph_node: u64,
    is_whole_graph: bool,
}

/// Kernels, copies and memsets name these fields alike, at different offsets.
macro_rules! common {
    ($record:ident) => {
        Common {
            start: $record.start,
            end: $record.end,
            correlation: $record.correlationId,
            device: $record.deviceId,
            context: $record.contextId,
            stream: $record.streamId,
            channel: $record.channelID,
            graph: $record.graphId,
            graph_node: $record.graphNodeId,
            is_whole_graph: false,
        }
    };
}

impl Common {
    fn of_graph(record: &CUpti_ActivityGraphTrace) -> Self {
        Self {
            start: record.start,
            end: record.end,
            correlation: record.correlationId,
            device: record.deviceId,
            context: record.contextId,
            stream: record.streamId,
            channel: NO_CHANNEL,
            graph: record.graphId,
            graph_node: 0,
            is_whole_graph: true,
        }
    }
}

pub struct CudaDecoder {
    tap: &'static Tap,
    kernels: Kernels,
    stamps: Stamps,
}

/// Gives work and calls our times and ids in the place of CUPTI's.
struct Stamps {
    ids: Unwrapper,
    space: SubmissionSpace,
    clocks: Clocks,
}

impl Decoder for CudaDecoder {
    fn refresh(&mut self, _now: u64, _out: &mut Batch) {
        if let Some(loaded) = CUDA.usable() {
            loaded.buffers.make_first_resident();
        }
    }

    fn buffer(&mut self, buffer: &Filled, out: &mut Batch) {
        let Some(loaded) = CUDA.loaded.get() else { return };
        let our_threads = CUDA.devices.asking_threads();
        let finished_before = out.work.len();
        self.kernels.begin_buffer(buffer.time);
        self.stamps.clocks.update();
        let is_whole = loaded.walker.walk(buffer.bytes(), |record| {
            if matches!(record, Record::Call(call, _) if our_threads.contains(&call.threadId)) {
                return;
            }
            if let Err(cause) = self.translate(record, loaded, out) {
                let (kind, count) = record.as_loss();
                self.tap.losses.add(kind, cause, count);
            }
        });
        self.tap.losses.add(Kind::Unknown, Cause::Unreadable, u64::from(!is_whole));
        if out.work.len() > finished_before {
            // Relaxed: see `Loaded`.
            loaded.last_finish.store(clock::now(), Relaxed);
        }
    }

    fn list_unfinished(&mut self, _now: u64, out: &mut Batch) {
        let Some(loaded) = CUDA.usable() else { return };
        for running in loaded.running.load().iter() {
            if self.translate(running.kept.record(), loaded, out).is_ok()
                && let Some(unfinished) = out.unfinished.last_mut()
            {
                unfinished.work.start = running.since;
                unfinished.comes_again = true;
            }
        }
    }
}

impl CudaDecoder {
    pub fn new(tap: &'static Tap) -> Self {
        let space = SubmissionSpace::new(identity::random());
        let stamps = Stamps { ids: Unwrapper::default(), space, clocks: Clocks::now() };
        Self { tap, kernels: Kernels::new(tap.memory), stamps }
    }

    #[inline(always)]
    fn translate(
        &mut self,
        record: Record,
        loaded: &'static Loaded,
        out: &mut Batch,
    ) -> Result<(), Cause> {
        match record {
            Record::Call(call, function) => self.stamps.add_call(call, function, loaded, out),
            Record::Kernel(record) => match self.kernels.checked(record) {
                Some((kernel, gpu)) => self.stamps.add_kernel(record, kernel, gpu, loaded, out),
                None => self.add_unchecked_kernel(record, loaded, out),
            },
            Record::Copy(record, count) => {
                let mut common = common!(record);
                if record.runtimeCorrelationId != 0 {
                    common.correlation = record.runtimeCorrelationId;
                }
                let direction = direction(record.copyKind);
                let pageable = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE as u8;
                let is_pageable = record.srcKind == pageable || record.dstKind == pageable;
                let copy =
                    Operation::Copy { direction, bytes: Some(record.bytes), count, is_pageable };
                self.add_other_work(common, copy, loaded, out)
            }
            Record::PeerCopy(record) => {
                let bytes = Some(record.bytes);
                let copy = Operation::Copy {
                    direction: Direction::PtoP,
                    bytes,
                    count: 1,
                    is_pageable: false,
                };
                self.add_other_work(common!(record), copy, loaded, out)
            }
            Record::Memset(record) => {
                let memset = Operation::Memset { bytes: Some(record.bytes) };
                self.add_other_work(common!(record), memset, loaded, out)
            }
            Record::Graph(record) => {
                let graph = Operation::Graph { id: record.graphId };
                self.add_other_work(Common::of_graph(record), graph, loaded, out)
            }
            Record::Context(context) => {
                self.kernels.learn_context(context);
                Ok(())
            }
        }
    }

    #[inline(never)]
    fn add_unchecked_kernel(
        &mut self,
        record: &CUpti_ActivityKernel9,
        loaded: &'static Loaded,
        out: &mut Batch,
    ) -> Result<(), Cause> {
        let device = device(record.deviceId)?;
        let kernel = self.kernels.check(record, device, loaded).ok_or(Cause::Unreadable)?;
        self.stamps.add_kernel(record, &kernel, &device.gpu, loaded, out)
    }

    /// Keeps all but kernels out of the loop over a buffer.
    #[inline(never)]
    fn add_other_work(
        &mut self,
        common: Common,
        operation: Operation,
        loaded: &Loaded,
        out: &mut Batch,
    ) -> Result<(), Cause> {
        let gpu = &device(common.device)?.gpu;
        self.stamps.add_work(common, || operation, gpu, loaded, out)
    }
}

impl Stamps {
    #[inline(always)]
    fn add_kernel(
        &mut self,
        record: &CUpti_ActivityKernel9,
        kernel: &SharedKernel,
        gpu: &'static Gpu,
        loaded: &Loaded,
        out: &mut Batch,
    ) -> Result<(), Cause> {
        let operation = || Operation::Kernel {
            kernel: kernel.clone(),
            grid: [record.gridX as u32, record.gridY as u32, record.gridZ as u32],
        };
        self.add_work(common!(record), operation, gpu, loaded, out)
    }

    /// Work that has not finished has an end of 0, and a start of 0 too if it has not begun.
    #[inline(always)]
    fn add_work(
        &mut self,
        common: Common,
        operation: impl FnOnce() -> Operation,
        gpu: &'static Gpu,
        loaded: &Loaded,
        out: &mut Batch,
    ) -> Result<(), Cause> {
        let (start, end) = match (common.start, common.end) {
            (0, 0) => (0, 0),
            (start, 0) => (self.clocks.boot_time(start), 0),
            (start, end) => self.times(start, end)?,
        };
        let is_of_graph = common.graph_node != 0 || common.is_whole_graph;
        let submission = self.submission(common.correlation, is_of_graph, loaded);
        push_in_place(&mut out.work, || Work {
            start,
            end,
            operation: operation(),
            submission,
            gpu,
            queue: match common.channel {
                NO_CHANNEL => Queue::UNNAMED,
                channel => Queue::channel(channel),
            },
            context: common.context,
            launch: common.correlation,
            stream: Some(common.stream),
            graph: NonZeroU64::new(common.graph_node).map(|node| (common.graph, node)),
            range: None,
        });
        if end == 0 {
            out.unfinished
                .extend(out.work.pop().map(|work| Unfinished { work, comes_again: false }));
        }
        Ok(())
    }

    #[inline(always)]
    fn add_call(
        &mut self,
        record: &CUpti_ActivityAPI,
        function: &'static Function,
        loaded: &Loaded,
        out: &mut Batch,
    ) -> Result<(), Cause> {
        let (start, end) = self.times(record.start, record.end)?;
        let launches_graph = function.kind == CallKind::GraphLaunch;
        let submission = self.submission(record.correlationId, launches_graph, loaded);
        push_in_place(&mut out.calls, || Call {
            start,
            end,
            submission,
            function,
            thread: record.threadId,
            result: record.returnValue,
            hints: WorkHints::default(),
        });
        Ok(())
    }

    /// No arrow is better than a wrong one, so an id that may be wrong counts as none.
    #[inline]
    fn submission(&mut self, id: u32, is_of_graph: bool, loaded: &Loaded) -> Option<Submission> {
        // Relaxed: see `Loaded`.
        if is_of_graph && loaded.has_wrong_graph_ids.load(Relaxed) {
            return None;
        }
        self.space.submission(self.ids.unwrap(id))
    }

    #[inline]
    fn times(&self, start: u64, end: u64) -> Result<(u64, u64), Cause> {
        let times = (self.clocks.boot_time(start), self.clocks.boot_time(end));
        if start != 0 && times.1 >= times.0 { Ok(times) } else { Err(Cause::Untimed) }
    }
}

#[inline]
fn device(ordinal: u32) -> Result<&'static Device, Cause> {
    CUDA.devices.get(ordinal).ok_or(Cause::Unreadable)
}

fn direction(kind: u8) -> Direction {
    match kind.into() {
        CUPTI_ACTIVITY_MEMCPY_KIND_HTOD => Direction::HtoD,
        CUPTI_ACTIVITY_MEMCPY_KIND_DTOH => Direction::DtoH,
        CUPTI_ACTIVITY_MEMCPY_KIND_HTOA => Direction::HtoA,
        CUPTI_ACTIVITY_MEMCPY_KIND_ATOH => Direction::AtoH,
        CUPTI_ACTIVITY_MEMCPY_KIND_ATOA => Direction::AtoA,
        CUPTI_ACTIVITY_MEMCPY_KIND_ATOD => Direction::AtoD,
        CUPTI_ACTIVITY_MEMCPY_KIND_DTOA => Direction::DtoA,
        CUPTI_ACTIVITY_MEMCPY_KIND_DTOD => Direction::DtoD,
        CUPTI_ACTIVITY_MEMCPY_KIND_HTOH => Direction::HtoH,
        CUPTI_ACTIVITY_MEMCPY_KIND_PTOP => Direction::PtoP,
        _ => Direction::Unknown,
    }
}
