//! What a dispatch does, worked out once for all the launches of one kernel.

use super::agents::Agent;
use super::lane_records::Dispatch;
use super::symbols::{Builtin, Symbol, Symbols};
use gputrail_model::kernel::{Kernel, LastingRoom, SharedKernel};
use gputrail_model::kernel_name::KernelName;
use gputrail_model::names::{Cache, unique_id};
use gputrail_model::records::{Direction, Operation};
use gputrail_model::vocabulary::{Arg, Value};
use gputrail_protocol::settings::Memory;
use std::sync::Arc;

/// About what a kernel's arguments take.
const ARGS_BYTES: usize = 8 * size_of::<(Arg, Value)>();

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

#[derive(Clone)]
pub enum Role {
    Kernel(SharedKernel),
    Builtin(Builtin),
}

impl Role {
    #[inline(always)]
    pub fn operation(self, dispatch: &Dispatch) -> Operation {
        match self {
            Self::Kernel(kernel) => {
                let axis = |index| workgroups(dispatch.work_items[index], dispatch.block[index]);
                Operation::Kernel { kernel, grid: [axis(0), axis(1), axis(2)] }
            }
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

#[inline]
fn workgroups(items: u32, group: u32) -> u32 {
    // Two axes of three are usually 1, and a division is slow.
    if group <= 1 { items } else { items.div_ceil(group) }
}

pub struct Kernels {
    pub symbols: Symbols,
    /// By symbol.
    names: Cache<u64, Arc<KernelName>>,
    roles: Cache<Variant, Role>,
    lasting: LastingRoom,
}

impl Kernels {
    pub fn new(memory: Memory) -> Self {
        Self {
            symbols: Symbols::new(memory.unloaded_kernels()),
            names: Cache::new(memory.kernels()),
            roles: Cache::new(memory.kernels()),
            lasting: LastingRoom(memory.lasting_kernels()),
        }
    }

    #[inline(always)]
    pub fn role(&mut self, dispatch: &Dispatch, agent: &Agent) -> Role {
        let variant = Variant {
            symbol: dispatch.symbol,
            agent: dispatch.agent,
            block: dispatch.block,
            scratch: dispatch.scratch_bytes,
            shared: dispatch.shared_bytes,
        };
        match self.roles.get(&variant) {
            Some(role) => role.clone(),
            None => self.learn(variant, agent),
        }
    }

    #[cold]
    fn learn(&mut self, variant: Variant, agent: &Agent) -> Role {
        let (role, name_bytes) = self.work_out(variant, agent);
        self.roles.insert(variant, role.clone(), name_bytes + ARGS_BYTES);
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
