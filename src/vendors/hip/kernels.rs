//! What a dispatch does, worked out once for all the launches of one kernel.

use super::agents::Agent;
use super::lane_records::Dispatch;
use super::symbols::{Builtin, Symbol, Symbols};
use crate::vendors::variants::Variants;
use gputrail_model::gpu::Gpu;
use gputrail_model::kernel::{Kernel, LastingRoom, SharedKernel};
use gputrail_model::kernel_name::KernelName;
use gputrail_model::names::{Cache, unique_id};
use gputrail_model::records::{Direction, Operation};
use gputrail_model::vocabulary::{Arg, Value};
use gputrail_model::words::{Words, pair};
use gputrail_protocol::settings::Memory;
use std::sync::Arc;

/// About what a kernel's arguments take.
const ARGS_BYTES: usize = 8 * size_of::<(Arg, Value)>();

/// What tells kernels apart.
#[derive(Clone, Copy)]
struct Variant {
    symbol: u64,
    agent: u64,
    block: [u32; 3],
    scratch: u32,
    shared: u32,
}

impl Variant {
    #[inline(always)]
    fn of(dispatch: &Dispatch) -> Self {
        Self {
            symbol: dispatch.symbol,
            agent: dispatch.agent,
            block: dispatch.block,
            scratch: dispatch.scratch_bytes,
            shared: dispatch.shared_bytes,
        }
    }

    #[inline(always)]
    fn key(&self) -> Words {
        let [x, y, z] = self.block.map(u64::from);
        Words([self.symbol, pair(self.scratch, self.shared), x, y, z, self.agent])
    }
}

#[derive(Clone)]
pub enum Role {
    Kernel(SharedKernel),
    Builtin(Builtin),
}

impl Role {
    pub fn operation(&self, dispatch: &Dispatch) -> Operation {
        match self {
            Self::Kernel(kernel) => launch(kernel, dispatch),
            Self::Builtin(Builtin::Copy) => Operation::Copy {
                direction: Direction::Unknown,
                bytes: None,
                count: 1,
                is_pageable: false,
            },
            Self::Builtin(Builtin::Memset) => Operation::Memset { bytes: None },
        }
    }
}

#[inline(always)]
pub fn launch(kernel: &SharedKernel, dispatch: &Dispatch) -> Operation {
    let axis = |index| workgroups(dispatch.work_items[index], dispatch.block[index]);
    Operation::Kernel { kernel: kernel.clone(), grid: [axis(0), axis(1), axis(2)] }
}

#[inline]
fn workgroups(items: u32, group: u32) -> u32 {
    // Two axes of three are usually 1, and a division is slow.
    if group <= 1 { items } else { items.div_ceil(group) }
}

pub struct Kernels {
    pub symbols: Symbols,
    /// By symbol.
    names: Cache<u64, Arc<KernelName>>,
    roles: Variants<(Role, &'static Gpu)>,
    lasting: LastingRoom,
}

impl Kernels {
    pub fn new(memory: Memory) -> Self {
        Self {
            symbols: Symbols::new(memory.unloaded_kernels()),
            names: Cache::new(memory.kernels()),
            roles: Variants::new(memory.kernels()),
            lasting: LastingRoom(memory.lasting_kernels()),
        }
    }

    /// Gives nearly all kernels: those that are found at once, and are not HIP's own.
    #[inline(always)]
    pub fn known(&self, dispatch: &Dispatch) -> Option<(&SharedKernel, &'static Gpu)> {
        match self.roles.guess(&Variant::of(dispatch).key())? {
            (Role::Kernel(kernel), gpu) => Some((kernel, gpu)),
            (Role::Builtin(_), _) => None,
        }
    }

    pub fn role(&mut self, dispatch: &Dispatch, agent: &'static Agent) -> Role {
        let variant = Variant::of(dispatch);
        if let Some((role, _)) = self.roles.get(&variant.key()) {
            return role.clone();
        }
        let (role, name_bytes) = self.work_out(variant, agent);
        self.roles.insert(variant.key(), (role.clone(), &agent.gpu), name_bytes + ARGS_BYTES);
        role
    }

    /// With the size of the name, if that is new.
    fn work_out(&mut self, variant: Variant, agent: &Agent) -> (Role, usize) {
        let symbol = self.symbols.get(variant.symbol);
        if let Some(builtin) = symbol.and_then(|symbol| Builtin::named(&symbol.name)) {
            return (Role::Builtin(builtin), 0);
        }
        let mut name_bytes = 0;
        let name = self.names.get(&variant.symbol).cloned().unwrap_or_else(|| {
            let name = Arc::new(match symbol {
                Some(symbol) => KernelName::new(&symbol.name),
                None => KernelName::new(format!("kernel_{}", variant.symbol).as_bytes()),
            });
            name_bytes = name.bytes();
            self.names.insert(variant.symbol, name.clone(), name_bytes);
            name
        });
        (Role::Kernel(self.lasting.share(describe(variant, name, symbol, agent))), name_bytes)
    }
}

fn describe(
    variant: Variant,
    name: Arc<KernelName>,
    symbol: Option<&Symbol>,
    agent: &Agent,
) -> Kernel {
    let registers = symbol.and_then(|symbol| symbol.registers).filter(|counts| counts.vector != 0);
    let static_shared = symbol.map(|symbol| symbol.static_shared);
    let counts = [
        (Arg::Registers, registers.map(|counts| counts.vector)),
        (Arg::AccumulationRegisters, registers.map(|counts| counts.accumulation)),
        (Arg::ScalarRegisters, registers.map(|counts| counts.scalar)),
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
