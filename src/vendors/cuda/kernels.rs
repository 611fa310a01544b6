//! What the launches of one kernel have in common, worked out once from the first one's record.

use super::devices::Device;
use super::loaded::Loaded;
use super::occupancy::Demand;
use super::walk::{Context, Record};
use crate::vendors::c_strings::c_bytes;
use crate::vendors::variants::Variants;
use gputrail_model::gpu::Gpu;
use gputrail_model::kernel::{Kernel, LastingRoom, SharedKernel};
use gputrail_model::kernel_name::{KernelName, MAX_KERNEL_NAME_BYTES};
use gputrail_model::names::{Cache, unique_id};
use gputrail_model::vocabulary::{Arg, Value};
use gputrail_model::words::{Words, pair};
use gputrail_protocol::host::clock;
use gputrail_protocol::settings::Memory;
use gputrail_sys::cupti::CUpti_ActivityKernel9;
use std::sync::Arc;

const CACHE_CONFIGS: [&str; 4] =
    ["CachePreferNone", "CachePreferShared", "CachePreferL1", "CachePreferEqual"];
/// The part of a record's cache config that the program asked for.
const REQUESTED_CONFIG: u8 = 0xf;

/// What tells kernels apart.
#[derive(Clone, Copy)]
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

impl Variant {
    #[inline(always)]
    fn of(record: &CUpti_ActivityKernel9, own_multiprocessors: Option<u16>) -> Self {
        Self {
            name: record.name as usize,
            device: record.deviceId,
            block: [record.blockX, record.blockY, record.blockZ].map(|size| size as u32),
            registers: record.registersPerThread,
            cache_config: record.cacheConfig & REQUESTED_CONFIG,
            carveout_requested: record.isSharedMemoryCarveoutRequested != 0,
            static_shared: record.staticSharedMemory as u32,
            dynamic_shared: record.dynamicSharedMemory as u32,
            shared_executed: record.sharedMemoryExecuted,
            own_multiprocessors,
        }
    }

    #[inline(always)]
    fn key(&self) -> Words {
        let [x, y, z] = self.block;
        let settings = u32::from(self.registers) << 16
            | u32::from(self.cache_config) << 8
            | u32::from(self.carveout_requested);
        Words([
            self.name as u64,
            pair(x, y),
            pair(self.static_shared, self.dynamic_shared),
            pair(z, self.device),
            pair(self.shared_executed, settings),
            self.own_multiprocessors.map_or(u64::MAX, u64::from),
        ])
    }
}

/// A name, with the symbol that it was made from.
#[derive(Clone)]
struct Demangled {
    symbol: Arc<[u8]>,
    name: Arc<KernelName>,
}

struct Known {
    kernel: SharedKernel,
    gpu: &'static Gpu,
    symbol: Arc<[u8]>,
    /// A time after which the symbol at the name's address was seen to be this one still.
    checked: u64,
}

pub struct Kernels {
    /// When the buffer that is being read was handed over, and when its reading began.
    handed_over: u64,
    begun: u64,
    by_variant: Variants<Known>,
    /// By the address of CUPTI's string.
    names: Cache<usize, Demangled>,
    /// By id: the multiprocessors of a green context, or None for any other.
    contexts: Cache<u32, Option<u16>>,
    last_context: Option<Context>,
    lasting: LastingRoom,
}

impl Kernels {
    pub fn new(memory: Memory) -> Self {
        Self {
            handed_over: 0,
            begun: 0,
            by_variant: Variants::new(memory.kernels()),
            names: Cache::new(memory.kernels()),
            contexts: Cache::new(memory.labels()),
            last_context: None,
            lasting: LastingRoom(memory.lasting_kernels()),
        }
    }

    /// Nothing says that a name's address is not used again. So each name is checked after its buffer
    /// was handed over, and one check serves all the buffers that were waiting then.
    pub fn begin_buffer(&mut self, handed_over: u64) {
        self.handed_over = handed_over;
        self.begun = clock::now();
    }

    pub fn learn_context(&mut self, context: Context) {
        self.contexts.insert(context.id, context.own_multiprocessors, 0);
        self.last_context = None;
    }

    /// Gives nearly all kernels: those that are found at once, and whose name needs no check.
    #[inline(always)]
    pub fn checked(&self, record: &CUpti_ActivityKernel9) -> Option<(&SharedKernel, &'static Gpu)> {
        let context = self.last_context.filter(|last| last.id == record.contextId)?;
        let known =
            self.by_variant.guess(&Variant::of(record, context.own_multiprocessors).key())?;
        (known.checked > self.handed_over).then_some((&known.kernel, known.gpu))
    }

    /// None if its name can no longer be read.
    #[inline(never)]
    pub fn check(
        &mut self,
        record: &CUpti_ActivityKernel9,
        device: &'static Device,
        loaded: &'static Loaded,
    ) -> Option<SharedKernel> {
        let variant = Variant::of(record, self.own_multiprocessors(record.contextId, loaded));
        let known = self.by_variant.get(&variant.key());
        // After a fatal error CUPTI may have freed its names.
        if known.as_ref().is_some_and(|known| known.checked > self.handed_over)
            || loaded.has_failed()
        {
            return Some(known?.kernel.clone());
        }
        // SAFETY: CUPTI keeps a kernel's name while it lives.
        let symbol = unsafe { c_bytes(record.name, MAX_KERNEL_NAME_BYTES) };
        match known {
            Some(known) if *known.symbol == *symbol => {
                known.checked = self.begun;
                Some(known.kernel.clone())
            }
            _ => Some(self.learn(variant, symbol, device)),
        }
    }

    #[cold]
    fn learn(&mut self, variant: Variant, symbol: &[u8], device: &'static Device) -> SharedKernel {
        let mut name_bytes = 0;
        let Demangled { symbol, name } = match self.names.get(&variant.name) {
            Some(known) if *known.symbol == *symbol => known.clone(),
            _ => {
                let new = Demangled { symbol: symbol.into(), name: KernelName::new(symbol).into() };
                name_bytes = symbol.len() + new.name.bytes();
                self.names.insert(variant.name, new.clone(), name_bytes);
                new
            }
        };
        let kernel = self.lasting.share(describe(variant, name, device));
        let known = Known { kernel: kernel.clone(), gpu: &device.gpu, symbol, checked: self.begun };
        self.by_variant.insert(variant.key(), known, name_bytes + size_of_val(&kernel.args[..]));
        kernel
    }

    fn own_multiprocessors(&mut self, id: u32, loaded: &'static Loaded) -> Option<u16> {
        let own_multiprocessors = self.contexts.get(&id).copied().unwrap_or_else(|| {
            // Records come in any order, so the context's may be in a buffer that is still to be read.
            let mut found = None;
            loaded.peek(|_, record| match record {
                Record::Context(context) if context.id == id => found = context.own_multiprocessors,
                _ => {}
            });
            self.contexts.insert(id, found, 0);
            found
        });
        self.last_context = Some(Context { id, own_multiprocessors });
        own_multiprocessors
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
