//! The HIP callbacks' lane records as ours.

use super::agents::Agent;
use super::callbacks::{CODE_OBJECT, COPY, DISPATCH, STREAM_PER_THREAD};
use super::symbols::{Symbol, Symbols};
use super::{SETUP, Setup, unfinished};
use crate::pipeline::backend::{Decoder, Header};
use crate::pipeline::batch::Batch;
use crate::tap::{self, Tap};
use gputrail_model::interest::Interest;
use gputrail_model::kernel_name::KernelName;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::names::{Cache, Labels, unique_id};
use gputrail_model::records::{
    Call, Direction, Kernel, Label, Mark, Operation, Queue, SubmissionSpace, Unfinished, Work,
    WorkHints,
};
use gputrail_model::vocabulary::{Arg, Value};
use gputrail_protocol::host::identity;
use gputrail_sys::rocprofiler::*;
use std::num::NonZeroU64;
use std::sync::Arc;

const STREAM_LEGACY: u64 = 1;

/// What tells kernels apart.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Variant {
    symbol: u64,
    agent: u64,
    block: [u32; 3],
    scratch: u32,
    shared: u32,
}

/// A symbol is loaded for one agent, and its scratch size is fixed as a rule.
impl std::hash::Hash for Variant {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let [x, y, z] = self.block;
        state.write_u64(self.symbol);
        state.write_u64(u64::from(self.shared) << 32 | u64::from(x ^ y << 11 ^ z << 22));
    }
}

/// HIP carries out some copies and all memsets with kernels of its own.
#[derive(Clone)]
enum Role {
    Kernel(Arc<Kernel>),
    Copy,
    Memset,
}

pub struct HipDecoder {
    tap: &'static Tap,
    space: SubmissionSpace,
    symbols: Symbols,
    names: Cache<u64, Arc<KernelName>>,
    roles: Cache<Variant, Role>,
    /// By handle, and for the per-thread stream by thread too.
    streams: Cache<(u64, u32), u32>,
    last_stream: u32,
}

impl HipDecoder {
    pub(crate) fn new(tap: &'static Tap) -> Self {
        Self {
            tap,
            space: SubmissionSpace::new(identity::random()),
            symbols: Symbols::new(tap.memory.unloaded_kernels()),
            names: Cache::new(tap.memory.kernels()),
            roles: Cache::new(tap.memory.kernels()),
            streams: Cache::new(tap.memory.labels()),
            last_stream: 0,
        }
    }

    /// Streams are numbered as they are first seen, since a pointer is too large for the UI.
    fn stream(&mut self, handle: u64, thread: u32) -> u32 {
        let key = match handle {
            0 | STREAM_LEGACY => return 0,
            STREAM_PER_THREAD => (handle, thread),
            _ => (handle, 0),
        };
        self.streams.get(&key).copied().unwrap_or_else(|| {
            self.last_stream = self.last_stream.wrapping_add(1);
            self.streams.insert(key, self.last_stream, 0);
            self.last_stream
        })
    }

    #[inline]
    fn call(&mut self, setup: &'static Setup, header: Header, words: &[u64]) -> Option<Call> {
        let operation = setup.functions.get(header.kind.into(), header.detail.into())?;
        let &[start, end, id, result, ref arguments @ ..] = words else { return None };
        let hints = match *arguments {
            [stream, bytes, kind] => WorkHints {
                stream: Some(self.stream(stream, header.thread)),
                bytes: NonZeroU64::new(bytes),
                direction: requested_direction(kind, operation.function.name.text()),
            },
            _ => WorkHints::default(),
        };
        let (submission, function, thread) =
            (self.space.submission(id), &operation.function, header.thread);
        Some(Call {
            start,
            end: end.max(start),
            submission,
            function,
            thread,
            result: result as u32,
            hints,
        })
    }

    #[inline(always)]
    fn work(
        &self,
        [start, end, id]: [u64; 3],
        agent: &'static Agent,
        queue: Queue,
        operation: Operation,
    ) -> Option<Work> {
        if start == 0 || end < start {
            self.tap.losses.add(Kind::of(&operation), Cause::Untimed, 1);
            return None;
        }
        let (submission, gpu) = (self.space.submission(id), &agent.gpu);
        Some(Work {
            start,
            end,
            submission,
            gpu,
            queue,
            context: 0,
            launch: 0,
            stream: None,
            graph: None,
            range: None,
            operation,
        })
    }

    fn agent(&self, setup: &'static Setup, handles: &[u64], lost: Kind) -> Option<&'static Agent> {
        let found = handles
            .iter()
            .find_map(|&handle| setup.agents.iter().find(|agent| agent.handle == handle));
        if found.is_none() {
            self.tap.losses.add(lost, Cause::Unreadable, 1);
        }
        found
    }

    #[inline(always)]
    fn dispatch(&mut self, setup: &'static Setup, words: &[u64]) -> Option<Work> {
        let &[start, end, id, agent, queue, symbol, segments, x, y, z] = words else { return None };
        let agent = self.agent(setup, &[agent], Kind::Kernel)?;
        let variant = Variant {
            symbol,
            agent: agent.handle,
            block: [x, y, z].map(|axis| axis as u32),
            scratch: segments as u32,
            shared: (segments >> 32) as u32,
        };
        let operation =
            match self.roles.get(&variant).cloned().unwrap_or_else(|| self.learn(variant, agent)) {
                // HSA counts a grid in work-items, and the last workgroup may be partial.
                Role::Kernel(kernel) => Operation::Kernel {
                    kernel,
                    grid: [x, y, z].map(|axis| workgroups((axis >> 32) as u32, axis as u32)),
                },
                Role::Copy => {
                    Operation::Copy { direction: Direction::Unknown, bytes: None, count: 1 }
                }
                Role::Memset => Operation::Memset { bytes: None },
            };
        let work = self.work([start, end, id], agent, Queue::Numbered(queue as u32), operation)?;
        Some(Work { launch: (queue >> 32) as u32, ..work })
    }

    #[cold]
    fn learn(&mut self, variant: Variant, agent: &Agent) -> Role {
        let (symbol, mut bytes) = (self.symbols.get(variant.symbol), 0);
        let role = match symbol.and_then(|symbol| symbol.name.strip_prefix(b"__amd_rocclr_")) {
            Some(builtin) if builtin.starts_with(b"fill") => Role::Memset,
            Some(builtin) if builtin.starts_with(b"copy") => Role::Copy,
            _ => {
                let name = self.names.get(&variant.symbol).cloned().unwrap_or_else(|| {
                    let by_id = format!("kernel_{}", variant.symbol);
                    let name = Arc::new(KernelName::new(
                        symbol.map_or(by_id.as_bytes(), |symbol| &symbol.name),
                    ));
                    bytes = name.bytes();
                    self.names.insert(variant.symbol, name.clone(), bytes);
                    name
                });
                Role::Kernel(Arc::new(describe(variant, name, symbol, agent)))
            }
        };
        self.roles.insert(variant, role.clone(), bytes + 8 * size_of::<(Arg, Value)>());
        role
    }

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
        let first = setup
            .agents
            .iter()
            .find(|agent| agent.gpu.ordinal == Some(0))
            .map_or(0, |agent| agent.handle);
        let agent = self.agent(setup, &[source, destination, first], Kind::Copy)?;
        self.work(
            [start, end, id],
            agent,
            Queue::Unnamed,
            Operation::Copy { direction, bytes: Some(bytes), count: 1 },
        )
    }
}

impl Decoder for HipDecoder {
    fn refresh(&mut self, now: u64, _: &mut Batch) {
        self.symbols.expire(now);
        self.symbols.receive(now);
    }

    fn list_unfinished(&mut self, now: u64, out: &mut Batch) {
        let (Some(setup), listed) = (SETUP.get(), unfinished::list()) else { return };
        // After the list, so that all on it have their names.
        self.symbols.receive(now);
        for mut words in listed {
            // It has no end yet.
            words[1] = words[0];
            let work = self.dispatch(setup, &words);
            out.unfinished.extend(work.map(|work| Unfinished { work, comes_again: true }));
        }
    }

    fn lane_record(&mut self, header: Header, words: &[u64], labels: &mut Labels, out: &mut Batch) {
        let Some(setup) = SETUP.get() else { return };
        match (header.kind, words) {
            (DISPATCH, _) => out.work.extend(self.dispatch(setup, words)),
            (COPY, _) => out.work.extend(self.copy(setup, header.detail, words)),
            (CODE_OBJECT, &[time, ref uri @ ..]) => {
                let name = labels.intern(if header.detail == 1 {
                    b"Code object load"
                } else {
                    b"Code object unload"
                });
                let (label, detail) = (
                    Label { name, domain: None },
                    Some((Arg::Uri, labels.intern(tap::text_of(uri)))),
                );
                out.marks.push(Mark {
                    time,
                    thread: header.thread,
                    category: Interest::CODE_OBJECTS,
                    label,
                    detail,
                });
            }
            _ => out.calls.extend(self.call(setup, header, words)),
        }
    }
}

#[inline]
fn workgroups(items: u32, group: u32) -> u32 {
    // Two axes of three are usually 1, and a division is slow.
    if group <= 1 { items } else { items.div_ceil(group) }
}

/// From a `hipMemcpyKind`, or else from the function's name.
fn requested_direction(kind: u64, function: &str) -> Option<Direction> {
    match kind {
        0 => Some(Direction::HtoH),
        1 => Some(Direction::HtoD),
        2 => Some(Direction::DtoH),
        3 | 1024 => Some(Direction::DtoD),
        _ => match function.strip_prefix("hipMemcpy")?.get(..4)? {
            "HtoD" => Some(Direction::HtoD),
            "DtoH" => Some(Direction::DtoH),
            "DtoD" => Some(Direction::DtoD),
            "Peer" => Some(Direction::PtoP),
            _ => None,
        },
    }
}

fn describe(
    variant: Variant,
    name: Arc<KernelName>,
    symbol: Option<&Symbol>,
    agent: &Agent,
) -> Kernel {
    let registers = symbol.and_then(|symbol| symbol.registers).filter(|&[vector, ..]| vector != 0);
    let static_shared = symbol.map(|symbol| symbol.static_shared);
    let counts = [
        (Arg::Registers, registers.map(|[vector, ..]| vector)),
        (Arg::AccumulationRegisters, registers.map(|[_, accumulation, _]| accumulation)),
        (Arg::ScalarRegisters, registers.map(|[.., scalar]| scalar)),
        (Arg::SharedStatic, static_shared),
        (Arg::SharedDynamic, static_shared.map(|fixed| variant.shared.saturating_sub(fixed))),
        (Arg::Scratch, Some(variant.scratch)),
    ];
    let args = counts
        .into_iter()
        .filter_map(|(arg, count)| Some((arg, Value::Count(count?.into()))))
        .collect();
    // AMD's waves are wavefronts, so this gives the wavefronts for each compute unit.
    let block_waves = variant
        .block
        .into_iter()
        .fold(1u32, u32::saturating_mul)
        .div_ceil(agent.wave_threads.max(1));
    let blocks_per_wave = Some(f64::from(agent.compute_units) / f64::from(block_waves))
        .filter(|blocks| blocks.is_normal());
    Kernel { id: unique_id(), name, block: variant.block, args, blocks_per_wave }
}
