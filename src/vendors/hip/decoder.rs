//! The HIP callbacks' lane records as ours.

use super::in_flight::Service;
use super::kernels::{self, Kernels};
use super::lane_records::{
    CODE_OBJECT, COPY, DISPATCH, DISPATCH_WORDS, Dispatch, STREAM_LEGACY, STREAM_PER_THREAD,
};
use super::state::{HIP, Setup};
use super::unfinished::First;
use crate::pipeline::backend::{Decoder, Header};
use crate::pipeline::batch::Batch;
use crate::tap::{self, Tap};
use crate::vendors::in_place::push_in_place;
use gputrail_model::gpu::Gpu;
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::names::{Cache, Labels, Name};
use gputrail_model::records::{
    Call, Direction, Function, Label, Mark, Operation, Queue, SubmissionSpace, Unfinished, Work,
    WorkHints,
};
use gputrail_model::vocabulary::{self, Arg};
use gputrail_protocol::host::identity;
use gputrail_sys::rocprofiler::*;
use std::num::NonZeroU64;

pub struct HipDecoder {
    tap: &'static Tap,
    space: SubmissionSpace,
    kernels: Kernels,
    /// By handle, and for the per-thread stream by thread too.
    streams: Cache<(u64, u32), u32>,
    last_stream: u32,
    /// The key and the number of the stream that was last looked up.
    recent_stream: Option<((u64, u32), u32)>,
}

impl Decoder for HipDecoder {
    fn refresh(&mut self, now: u64, _: &mut Batch) {
        self.kernels.symbols.expire(now);
        self.kernels.symbols.receive(&HIP.symbols, now);
    }

    fn list_unfinished(&mut self, now: u64, out: &mut Batch) {
        let Some(setup) = HIP.setup.get() else { return };
        // Until a forked child uses the GPU, the list holds its parent's work.
        if HIP.is_idle_child() || HIP.in_flight.of(Service::Dispatches).count() == 0 {
            return;
        }
        let listed = HIP.unfinished.list();
        // After the list, so that all on it have their names.
        self.kernels.symbols.receive(&HIP.symbols, now);
        let mut decoded = Vec::new();
        for First { dispatch, kernels_of_launch: kernels } in listed {
            self.add_any_dispatch(setup, &dispatch.to_words(), &mut decoded);
            let Some(mut work) = decoded.pop() else { continue };
            if kernels > 1 && setup.sdk.version.completes_by_batch() {
                let name = Name::new(vocabulary::batch_slice(kernels.into()));
                work.operation = Operation::Batch { name, kernels };
            }
            out.unfinished.push(Unfinished { work, comes_again: true });
        }
    }

    #[inline(always)]
    fn lane_record(&mut self, header: Header, words: &[u64], labels: &mut Labels, out: &mut Batch) {
        let Some(setup) = HIP.setup.get() else { return };
        match header.kind {
            DISPATCH => {
                if let Ok(words) = words.try_into() {
                    self.add_dispatch(setup, words, &mut out.work);
                }
            }
            COPY => out.work.extend(self.copy(setup, header.detail, words)),
            CODE_OBJECT => out.marks.extend(code_object_mark(header, words, labels)),
            _ => self.add_call(setup, header, words, &mut out.calls),
        }
    }
}

impl HipDecoder {
    pub fn new(tap: &'static Tap) -> Self {
        Self {
            tap,
            space: SubmissionSpace::new(identity::random()),
            kernels: Kernels::new(tap.memory),
            streams: Cache::new(tap.memory.labels()),
            last_stream: 0,
            recent_stream: None,
        }
    }

    /// Streams are numbered as they are first seen, since a pointer is too large for the UI.
    #[inline]
    fn stream(&mut self, handle: u64, thread: u32) -> u32 {
        let key = match handle {
            0 | STREAM_LEGACY => return 0,
            STREAM_PER_THREAD => (handle, thread),
            _ => (handle, 0),
        };
        match self.recent_stream {
            Some((recent, number)) if recent == key => number,
            _ => self.look_up_stream(key),
        }
    }

    #[inline(never)]
    fn look_up_stream(&mut self, key: (u64, u32)) -> u32 {
        let number = self.streams.get(&key).copied().unwrap_or_else(|| {
            self.last_stream = self.last_stream.wrapping_add(1);
            self.streams.insert(key, self.last_stream, 0);
            self.last_stream
        });
        self.recent_stream = Some((key, number));
        number
    }

    #[inline(always)]
    fn add_call(
        &mut self,
        setup: &'static Setup,
        header: Header,
        words: &[u64],
        out: &mut Vec<Call>,
    ) {
        let Some(operation) = setup.functions.get(header.kind.into(), header.detail.into()) else {
            return;
        };
        let function = &operation.function;
        let &[start, end, id, result, ref arguments @ ..] = words else { return };
        let (stream, bytes, direction) = match *arguments {
            [stream] => (Some(self.stream(stream, header.thread)), None, None),
            [stream, bytes, kind] => (
                Some(self.stream(stream, header.thread)),
                NonZeroU64::new(bytes),
                requested_direction(kind, function),
            ),
            _ => (None, None, None),
        };
        push_in_place(out, || Call {
            start,
            end: end.max(start),
            submission: self.space.submission(id),
            function,
            thread: header.thread,
            result: result as u32,
            hints: WorkHints { stream, bytes, direction },
        });
    }

    #[inline(always)]
    fn add_dispatch(
        &mut self,
        setup: &'static Setup,
        words: &[u64; DISPATCH_WORDS],
        out: &mut Vec<Work>,
    ) {
        let dispatch = &Dispatch::from_words(*words);
        match self.kernels.known(dispatch) {
            Some((kernel, gpu)) if is_timed(dispatch.start, dispatch.end) => push_in_place(
                out,
                #[inline(always)]
                || self.dispatched(dispatch, gpu, kernels::launch(kernel, dispatch)),
            ),
            _ => self.add_any_dispatch(setup, words, out),
        }
    }

    #[inline(never)]
    fn add_any_dispatch(
        &mut self,
        setup: &'static Setup,
        words: &[u64; DISPATCH_WORDS],
        out: &mut Vec<Work>,
    ) {
        let dispatch = &Dispatch::from_words(*words);
        let Some(agent) = setup.agent(dispatch.agent) else {
            return self.tap.losses.add(Kind::Kernel, Cause::Unreadable, 1);
        };
        let operation = self.kernels.role(dispatch, agent).operation(dispatch);
        if !is_timed(dispatch.start, dispatch.end) {
            return self.tap.losses.add(Kind::of(&operation), Cause::Untimed, 1);
        }
        out.push(self.dispatched(dispatch, &agent.gpu, operation));
    }

    #[inline(always)]
    fn dispatched(&self, dispatch: &Dispatch, gpu: &'static Gpu, operation: Operation) -> Work {
        let &Dispatch { start, end, submission, queue, launch, .. } = dispatch;
        let work = self.work(start, end, submission, gpu, operation);
        Work { queue: Queue::numbered(queue), launch, ..work }
    }

    #[inline(never)]
    fn copy(&self, setup: &'static Setup, kind: u16, words: &[u64]) -> Option<Work> {
        let &[start, end, id, source, destination, bytes] = words else { return None };
        let direction = match kind.into() {
            ROCPROFILER_MEMORY_COPY_HOST_TO_HOST => Direction::HtoH,
            ROCPROFILER_MEMORY_COPY_HOST_TO_DEVICE => Direction::HtoD,
            ROCPROFILER_MEMORY_COPY_DEVICE_TO_HOST => Direction::DtoH,
            ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE if source != destination => Direction::PtoP,
            ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE => Direction::DtoD,
            _ => Direction::Unknown,
        };
        // A copy between two host buffers names no GPU, and is shown on the process's first.
        let first = || setup.agents.iter().find(|agent| agent.gpu.ordinal == Some(0));
        let Some(agent) = setup.agent(source).or(setup.agent(destination)).or_else(first) else {
            self.tap.losses.add(Kind::Copy, Cause::Unreadable, 1);
            return None;
        };
        if !is_timed(start, end) {
            self.tap.losses.add(Kind::Copy, Cause::Untimed, 1);
            return None;
        }
        let copy = Operation::Copy { direction, bytes: Some(bytes), count: 1, is_pageable: false };
        Some(self.work(start, end, id, &agent.gpu, copy))
    }

    /// Its stream is left to correlation, since only its call knows that.
    #[inline(always)]
    fn work(&self, start: u64, end: u64, id: u64, gpu: &'static Gpu, operation: Operation) -> Work {
        Work {
            start,
            end,
            submission: self.space.submission(id),
            gpu,
            queue: Queue::UNNAMED,
            context: 0,
            launch: 0,
            stream: None,
            graph: None,
            range: None,
            operation,
        }
    }
}

#[inline]
fn is_timed(start: u64, end: u64) -> bool {
    start != 0 && end >= start
}

#[inline(never)]
fn code_object_mark(header: Header, words: &[u64], labels: &mut Labels) -> Option<Mark> {
    let (&time, uri) = words.split_first()?;
    let is_loading = header.detail != 0;
    let name = labels.intern(if is_loading { b"Code object load" } else { b"Code object unload" });
    Some(Mark {
        time,
        thread: header.thread,
        category: Interest::CODE_OBJECTS,
        label: Label { name, domain: None },
        detail: Some((Arg::Uri, labels.intern(tap::text_of(uri)))),
    })
}

/// From a `hipMemcpyKind`, or else from the function's name.
#[inline]
fn requested_direction(kind: u64, function: &Function) -> Option<Direction> {
    match kind {
        0 => Some(Direction::HtoH),
        1 => Some(Direction::HtoD),
        2 => Some(Direction::DtoH),
        3 | 1024 => Some(Direction::DtoD),
        _ => match function.name.text().strip_prefix("hipMemcpy")?.get(..4)? {
            "HtoD" => Some(Direction::HtoD),
            "DtoH" => Some(Direction::DtoH),
            "DtoD" => Some(Direction::DtoD),
            "Peer" => Some(Direction::PtoP),
            _ => None,
        },
    }
}
