//! The machine's topology: two CPUs, then all GPUs, hidden ones included.

use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::workload::Machine;
use gputrail_sim_common::{PCI_DOMAIN, pci_bus, visible};
use gputrail_sys::rocprofiler::*;
use std::sync::OnceLock;

const CPUS: u32 = 2;

/// The machine, and which of its GPUs each HIP ordinal is.
static MACHINE: OnceLock<(Machine, Vec<u32>)> = OnceLock::new();
/// Handles differ from run to run.
static BASE: OnceLock<u64> = OnceLock::new();

pub fn discover(machine: Machine) {
    let hip_list = if std::env::var_os("HIP_VISIBLE_DEVICES").is_some() {
        "HIP_VISIBLE_DEVICES"
    } else {
        "CUDA_VISIBLE_DEVICES"
    };
    MACHINE.get_or_init(|| {
        (machine, visible(hip_list, visible("ROCR_VISIBLE_DEVICES", (0..machine.gpus).collect())))
    });
}

#[inline]
pub fn handle_base() -> u64 {
    *BASE.get_or_init(|| 255 + u64::from(std::process::id()) % 60_000)
}

#[inline]
pub fn cpu() -> rocprofiler_agent_id_t {
    rocprofiler_agent_id_t { handle: handle_base() }
}

#[inline]
pub fn gpu(ordinal: u32) -> rocprofiler_agent_id_t {
    let gpus = &MACHINE.get().expect("the vendor is open").1;
    let gpu = gpus.get(ordinal as usize).unwrap_or_else(|| &gpus[ordinal as usize % gpus.len()]);
    rocprofiler_agent_id_t { handle: handle_base() + u64::from(CPUS + gpu) }
}

/// The GPU's position in the machine. None for a handle that is no GPU's.
pub fn position(agent: rocprofiler_agent_id_t) -> Option<u32> {
    let position = agent.handle.checked_sub(handle_base() + u64::from(CPUS))?;
    (position < MACHINE.get()?.0.gpus.into()).then_some(position as u32)
}

pub fn is_visible(agent: rocprofiler_agent_id_t) -> bool {
    position(agent).zip(MACHINE.get()).is_some_and(|(gpu, (_, visible))| visible.contains(&gpu))
}

/// As long as the sdk's struct, of which we declare a leading part.
#[repr(C)]
pub struct Agent(rocprofiler_agent_v0_t, u64);

pub fn size() -> usize {
    if QUIRKS.short_records {
        std::mem::offset_of!(rocprofiler_agent_v0_t, uuid)
    } else {
        size_of::<Agent>()
    }
}

pub fn all() -> Vec<Agent> {
    // The topology can be read with no runtime.
    discover(Machine::amd());
    let (machine, visible) = MACHINE.get().expect("it was just discovered");
    let common = |node: u32, type_, index: u32| rocprofiler_agent_v0_t {
        size: size() as u64,
        id: rocprofiler_agent_id_t { handle: handle_base() + u64::from(node) },
        type_,
        logical_node_type_id: index as i32,
        ..Default::default()
    };
    let gpus = (0..machine.gpus).map(|gpu| rocprofiler_agent_v0_t {
        name: if gputrail_sim_common::counters::is_older_kind(gpu) { c"gfx90a" } else { c"gfx942" }
            .as_ptr(),
        product_name: machine.model.as_ptr().cast(),
        cu_count: machine.multiprocessors,
        wave_front_size: 64,
        domain: PCI_DOMAIN,
        location_id: pci_bus(gpu) << 8,
        runtime_visibility: if visible.contains(&gpu) { 0xf } else { 0 },
        uuid: 0x5137 << 48 | u64::from(gpu),
        ..common(CPUS + gpu, ROCPROFILER_AGENT_TYPE_GPU, gpu)
    });
    let cpus = (0..CPUS).map(|cpu| common(cpu, ROCPROFILER_AGENT_TYPE_CPU, cpu));
    cpus.chain(gpus).map(|agent| Agent(agent, 0)).collect()
}
