//! CUPTI's records as ours.

use super::buffers::{LOADED, Loaded};
use super::clocks::Clocks;
use super::devices::{self, Device};
use super::held::copy_of;
use super::occupancy::Demand;
use super::walk::{Record, walk};
use crate::pipeline::backend::Decoder;
use crate::pipeline::batch::Batch;
use crate::tap::Tap;
use crate::vendors::c_bytes;
use gputrail_model::kernel_name::{KernelName, MAX_KERNEL_NAME_BYTES};
use gputrail_model::kinds::CallKind;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::names::{Cache, unique_id};
use gputrail_model::records::{
    Call, Direction, Kernel, Operation, Queue, Submission, SubmissionSpace, Unfinished, Work,
};
use gputrail_model::vocabulary::{Arg, Value};
use gputrail_protocol::host::{clock, identity};
use gputrail_sys::cupti::*;
use std::cell::Cell;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Work launched from the device has no channel.
const NO_CHANNEL: u32 = u32::MAX;
const CACHE_CONFIGS: [&str; 4] =
    ["CachePreferNone", "CachePreferShared", "CachePreferL1", "CachePreferEqual"];

/// Gives CUPTI's 32-bit correlation ids the upper half that they lose when they wrap.
struct Unwrapper {
    latest: u64,
}

impl Unwrapper {
    /// Takes the id for the one nearest to the latest. The first lap is 1, so that there is one before it.
    fn unwrap(&mut self, id: u32) -> u64 {
        if id == 0 {
            return 0;
        }
        if self.latest == 0 {
            self.latest = 1 << 32 | u64::from(id);
        }
        let whole =
            self.latest.wrapping_add_signed((id.wrapping_sub(self.latest as u32) as i32).into());
        self.latest = self.latest.max(whole);
        whole
    }
}

/// What tells kernels apart.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Variant {
    name: usize,
    device: u32,
    block: [u32; 3],
    registers: u16,
    cache_config: u8,
    carveout_requested: bool,
    static_shared: u32,
    dynamic_shared: u32,
    shared_executed: u32,
    /// Those of its context, if that is a green one.
    own_multiprocessors: Option<u16>,
}

/// One name's variants differ in these, as a rule.
impl std::hash::Hash for Variant {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let [x, y, z] = self.block;
        state.write_u64(self.name as u64 ^ u64::from(self.device) << 56);
        state.write_u64(u64::from(self.dynamic_shared) << 32 | u64::from(x ^ y << 11 ^ z << 22));
    }
}

/// A name with the bytes it was made from.
type Spelt = (Arc<[u8]>, Arc<KernelName>);

struct Known {
    kernel: Arc<Kernel>,
    spelling: Arc<[u8]>,
    /// The last buffer for which the name at the address was still this one.
    checked: Cell<u64>,
}

pub struct CudaDecoder {
    tap: &'static Tap,
    translator: Translator,
}

struct Translator {
    ids: Unwrapper,
    space: SubmissionSpace,

    /// Counts the buffers.
    buffer: u64,
    kernels: Cache<Variant, Known>,
    names: Cache<usize, Spelt>,
    clocks: Clocks,
    /// By id: the multiprocessors of a green context, or None for any other.
    contexts: Cache<u32, Option<u16>>,
    last_context: Option<(u32, Option<u16>)>,
}

impl CudaDecoder {
    pub(crate) fn new(tap: &'static Tap) -> Self {
        let translator = Translator {
            ids: Unwrapper { latest: 0 },
            space: SubmissionSpace::new(identity::random()),

            buffer: 0,
            kernels: Cache::new(tap.memory.kernels()),
            names: Cache::new(tap.memory.kernels()),
            clocks: Clocks::now(),
            contexts: Cache::new(tap.memory.labels()),
            last_context: None,
        };
        Self { tap, translator }
    }
}

impl Decoder for CudaDecoder {
    fn buffer(&mut self, bytes: &[u8], out: &mut Batch) {
        let Some(loaded) = LOADED.get() else { return };
        let ours = devices::asking_threads();
        let finished_before = out.work.len();
        self.translator.buffer += 1;
        self.translator.clocks.update();
        let whole = walk(loaded, bytes, |record| {
            if !matches!(record, Record::Call(call, _) if ours.contains(&call.threadId))
                && let Err(cause) = self.translator.translate(record, loaded, out)
            {
                let (kind, count) = record.as_loss();
                self.tap.losses.add(kind, cause, count);
            }
        });
        self.tap.losses.add(Kind::Unknown, Cause::Unreadable, u64::from(!whole));
        if out.work.len() > finished_before {
            loaded.last_finish.store(clock::now(), Relaxed);
        }
    }

    fn list_unfinished(&mut self, _now: u64, out: &mut Batch) {
        let Some(loaded) = LOADED.get().filter(|loaded| loaded.is_usable()) else { return };
        for running in loaded.running.load().iter() {
            let record = CUpti_ActivityKernel9 { start: 0, end: 0, ..copy_of(&running.record) };
            if self.translator.translate(Record::Kernel(&record), loaded, out).is_ok()
                && let Some(unfinished) = out.unfinished.last_mut()
            {
                unfinished.work.start = running.since;
                unfinished.comes_again = true;
            }
        }
    }
}

impl Translator {
    /// No arrow is better than a wrong one, so an id that may be wrong counts as none.
    #[inline]
    fn submission(&mut self, id: u32, is_of_graph: bool, loaded: &Loaded) -> Option<Submission> {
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

    #[inline]
    fn own_multiprocessors(&mut self, context: u32, loaded: &'static Loaded) -> Option<u16> {
        match self.last_context {
            Some((last, multiprocessors)) if last == context => multiprocessors,
            _ => self.look_up_context(context, loaded),
        }
    }

    #[inline(never)]
    fn look_up_context(&mut self, id: u32, loaded: &'static Loaded) -> Option<u16> {
        let known = self.contexts.get(&id).copied();
        let multiprocessors = known.unwrap_or_else(|| {
            // Records come in any order, so the context's may be in a buffer that is still to be read.
            let mut found = None;
            loaded.peek(|_, record| match record {
                Record::Context(context) if context.id == id => found = context.own_multiprocessors,
                _ => {}
            });
            self.contexts.insert(id, found, 0);
            found
        });
        self.last_context = Some((id, multiprocessors));
        multiprocessors
    }

    #[inline]
    fn translate(
        &mut self,
        record: Record,
        loaded: &'static Loaded,
        out: &mut Batch,
    ) -> Result<(), Cause> {
        // The four kinds of work name these fields alike, at different offsets.
        macro_rules! work {
            ($record:ident, $id:expr, $operation:expr) => {{
                let (start, end) = match ($record.start, $record.end) {
                    (0, 0) => (0, 0),
                    (start, 0) => (self.clocks.boot_time(start), 0),
                    (start, end) => self.times(start, end)?,
                };
                let work = Work {
                    start,
                    end,
                    operation: $operation,
                    submission: self.submission($id, $record.graphNodeId != 0, loaded),
                    gpu: &devices::get($record.deviceId).ok_or(Cause::Unreadable)?.gpu,
                    queue: if $record.channelID == NO_CHANNEL {
                        Queue::Unnamed
                    } else {
                        Queue::Channel($record.channelID)
                    },
                    context: $record.contextId,
                    launch: $id,
                    stream: Some($record.streamId),
                    graph: NonZeroU64::new($record.graphNodeId).map(|node| ($record.graphId, node)),
                    range: None,
                };
                if end == 0 {
                    out.unfinished.push(Unfinished { work, comes_again: false })
                } else {
                    out.work.push(work)
                }
            }};
        }
        match record {
            Record::Kernel(kernel) => {
                let grid = [kernel.gridX, kernel.gridY, kernel.gridZ].map(|size| size as u32);
                work!(
                    kernel,
                    kernel.correlationId,
                    Operation::Kernel { kernel: self.kernel(kernel, loaded)?, grid }
                )
            }
            Record::Copy(copy, count) => {
                let id = if copy.runtimeCorrelationId != 0 {
                    copy.runtimeCorrelationId
                } else {
                    copy.correlationId
                };
                work!(
                    copy,
                    id,
                    Operation::Copy {
                        direction: direction(copy.copyKind),
                        bytes: Some(copy.bytes),
                        count
                    }
                )
            }
            Record::PeerCopy(copy) => {
                work!(
                    copy,
                    copy.correlationId,
                    Operation::Copy {
                        direction: Direction::PtoP,
                        bytes: Some(copy.bytes),
                        count: 1
                    }
                )
            }
            Record::Memset(memset) => {
                work!(memset, memset.correlationId, Operation::Memset { bytes: Some(memset.bytes) })
            }
            Record::Call(call, function) => {
                let (start, end) = self.times(call.start, call.end)?;
                let submission = self.submission(
                    call.correlationId,
                    function.kind == CallKind::GraphLaunch,
                    loaded,
                );
                let (thread, result, hints) = (call.threadId, call.returnValue, Default::default());
                out.calls.push(Call { start, end, submission, function, thread, result, hints });
            }
            Record::Context(context) => {
                self.contexts.insert(context.id, context.own_multiprocessors, 0);
                self.last_context = None;
            }
        }
        Ok(())
    }

    #[inline]
    fn kernel(
        &mut self,
        record: &CUpti_ActivityKernel9,
        loaded: &'static Loaded,
    ) -> Result<Arc<Kernel>, Cause> {
        let variant = Variant {
            name: record.name as usize,
            device: record.deviceId,
            block: [record.blockX, record.blockY, record.blockZ].map(|size| size as u32),
            registers: record.registersPerThread,
            // The low half is what was requested.
            cache_config: record.cacheConfig & 0xf,
            carveout_requested: record.isSharedMemoryCarveoutRequested != 0,
            static_shared: record.staticSharedMemory as u32,
            dynamic_shared: record.dynamicSharedMemory as u32,
            shared_executed: record.sharedMemoryExecuted,
            own_multiprocessors: self.own_multiprocessors(record.contextId, loaded),
        };
        let known = self.kernels.get(&variant);
        if let Some(known) = known.filter(|known| known.checked.get() == self.buffer) {
            return Ok(known.kernel.clone());
        }
        if loaded.has_failed() {
            // CUPTI may have freed its names.
            return known.map(|known| known.kernel.clone()).ok_or(Cause::Unreadable);
        }
        // SAFETY: CUPTI keeps a kernel's name while it lives.
        let raw = unsafe { c_bytes(record.name, MAX_KERNEL_NAME_BYTES) };
        // The text is compared too, since nothing says that an address is not used again.
        match known {
            Some(known) if *known.spelling == *raw => {
                known.checked.set(self.buffer);
                Ok(known.kernel.clone())
            }
            _ => self.learn(variant, raw),
        }
    }

    #[cold]
    fn learn(&mut self, variant: Variant, raw: &[u8]) -> Result<Arc<Kernel>, Cause> {
        let (mut bytes, known) =
            (0, self.names.get(&variant.name).filter(|(spelling, _)| **spelling == *raw).cloned());
        let (spelling, name) = known.unwrap_or_else(|| {
            let spelt: Spelt = (raw.into(), Arc::new(KernelName::new(raw)));
            bytes = raw.len() + spelt.1.bytes();
            self.names.insert(variant.name, spelt.clone(), bytes);
            spelt
        });
        let kernel = Arc::new(describe(
            variant,
            name,
            devices::get(variant.device).ok_or(Cause::Unreadable)?,
        ));
        self.kernels.insert(
            variant,
            Known { kernel: kernel.clone(), spelling, checked: self.buffer.into() },
            bytes + size_of_val(&kernel.args[..]),
        );
        Ok(kernel)
    }
}

fn describe(variant: Variant, name: Arc<KernelName>, device: &Device) -> Kernel {
    let Variant { block, registers, static_shared, dynamic_shared, shared_executed, .. } = variant;
    let executed = Some(shared_executed).filter(|&bytes| bytes != 0);
    let demand = Demand {
        threads: block.into_iter().fold(1u32, u32::saturating_mul),
        registers: registers.into(),
        shared_bytes: static_shared.saturating_add(dynamic_shared),
        carveout: executed.filter(|_| variant.carveout_requested || variant.cache_config != 0),
    };
    let occupancy =
        device.multiprocessor.and_then(|multiprocessor| multiprocessor.occupancy(demand));
    let counts = [
        (Arg::Registers, Some(registers.into())),
        (Arg::SharedStatic, Some(static_shared)),
        (Arg::SharedDynamic, Some(dynamic_shared)),
        (
            Arg::SharedDriver,
            device.multiprocessor.map(|multiprocessor| multiprocessor.reserved_shared_bytes),
        ),
        (Arg::SharedConfigSize, executed),
        (Arg::LimitBlocks, occupancy.map(|occupancy| occupancy.by_blocks)),
        (Arg::LimitRegisters, occupancy.and_then(|occupancy| occupancy.by_registers)),
        (Arg::LimitShared, occupancy.and_then(|occupancy| occupancy.by_shared)),
        (Arg::LimitWarps, occupancy.map(|occupancy| occupancy.by_warps)),
        (Arg::OccupancyWarps, occupancy.map(|occupancy| occupancy.warps)),
    ];
    let mut args: Vec<_> = counts
        .into_iter()
        .filter_map(|(arg, count)| Some((arg, Value::Count(count?.into()))))
        .collect();
    args.extend(occupancy.map(|occupancy| (Arg::OccupancyPercent, Value::Real(occupancy.percent))));
    args.extend(
        CACHE_CONFIGS
            .get(usize::from(variant.cache_config))
            .map(|config| (Arg::CacheConfig, Value::Text(config))),
    );
    let multiprocessors = variant.own_multiprocessors.map_or(device.multiprocessors, u32::from);
    let blocks_per_wave =
        occupancy.map(|occupancy| f64::from(occupancy.blocks) * f64::from(multiprocessors));
    Kernel {
        id: unique_id(),
        name,
        block,
        args,
        blocks_per_wave: blocks_per_wave.filter(|&blocks| blocks > 0.0),
    }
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

#[cfg(test)]
mod tests {
    use super::Unwrapper;

    #[test]
    fn ids_stay_distinct_over_laps_and_out_of_order() {
        let (mut ids, mut random) = (Unwrapper { latest: 0 }, fastrand::Rng::with_seed(6));
        let mut true_id: u64 = 1 << 32 | 5;
        assert_eq!((ids.unwrap(5), ids.unwrap(0)), (true_id, 0));
        for _ in 0..1000 {
            true_id += random.u64(1..1 << 29);
            let late = true_id - random.u64(..1 << 29);
            assert_eq!((ids.unwrap(true_id as u32), ids.unwrap(late as u32)), (true_id, late));
        }
    }
}
