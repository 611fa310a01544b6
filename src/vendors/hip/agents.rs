//! The machine's AMD GPUs, hidden ones included.

use super::platform::PLATFORM;
use super::sdk::{Sdk, call};
use super::sized::read_sized;
use crate::host::log;
use crate::host::threads::contained;
use crate::vendors::c_strings::c_text;
use crate::vendors::places::{self, visible_devices};
use gputrail_model::gpu::Gpu;
use gputrail_sys::rocprofiler::*;
use std::ffi::{c_char, c_void};
use std::mem::offset_of;
use std::sync::atomic::AtomicBool;

const VISIBLE_TO_HIP: u32 = 1 << 1;

pub struct Agent {
    pub handle: u64,
    pub gpu: Gpu,
    pub compute_units: u32,
    pub wave_threads: u32,
    /// HIP loads code only onto the GPUs that a program uses. Relaxed: it guards no memory.
    pub has_code: AtomicBool,
    is_visible: bool,
}

pub fn list(sdk: &Sdk) -> Vec<Agent> {
    let mut agents = Vec::<Agent>::new();
    // The sdk refuses a size above its own, and each agent states the real one.
    let size = offset_of!(rocprofiler_agent_v0_t, runtime_visibility);
    let listed = call!(
        sdk,
        rocprofiler_query_available_agents(
            ROCPROFILER_AGENT_INFO_VERSION_0,
            Some(collect),
            size,
            (&raw mut agents).cast()
        )
    );
    listed.unwrap_or_else(|why| log::say(format!("AMD GPU work is not traced: {why}")));
    agents.sort_by_key(|agent| agent.gpu.id);
    // On a machine with both vendors, AMD's GPUs are numbered after NVIDIA's.
    let first_id = places::nvidia_gpus_on_bus(places::PCI_DEVICES.as_ref()).len() as u32;
    for agent in &mut agents {
        agent.gpu.id += first_id;
    }
    let hip_list = ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"]
        .into_iter()
        .find_map(visible_devices);
    number_as_hip_does(&mut agents, [visible_devices("ROCR_VISIBLE_DEVICES"), hip_list]);
    agents
}

/// No field holds HIP's ordinal. Each list picks from, and reorders, what the one before left.
fn number_as_hip_does(agents: &mut [Agent], lists: [Option<Vec<String>>; 2]) {
    let mut order: Vec<usize> = (0..agents.len()).collect();
    for list in lists.into_iter().flatten().filter(|list| list != &[""]) {
        let has_uuid = |index: usize, entry: &str| {
            agents[index]
                .gpu
                .uuid
                .is_some_and(|uuid| format!("GPU-{:016x}", uuid >> 64).eq_ignore_ascii_case(entry))
        };
        let pick = |entry: &String| match entry.parse::<usize>() {
            Ok(position) => order.get(position).copied(),
            Err(_) => order.iter().copied().find(|&index| has_uuid(index, entry)),
        };
        order = list.iter().map_while(pick).collect();
    }
    // In a container the topology also has GPUs that the process cannot open.
    let visible: Vec<usize> = (0..agents.len()).filter(|&index| agents[index].is_visible).collect();
    if order.len() != visible.len() || !order.iter().all(|index| visible.contains(index)) {
        order = visible;
    }
    for (ordinal, index) in (0..).zip(order) {
        agents[index].gpu.ordinal = Some(ordinal);
    }
}

unsafe extern "C" fn collect(
    _: rocprofiler_agent_version_t,
    list: *mut *const c_void,
    count: usize,
    out: *mut c_void,
) -> rocprofiler_status_t {
    // SAFETY: `out` is `list`'s vector, and the sdk passes `count` agents.
    contained(|| unsafe {
        (*out.cast::<Vec<Agent>>()).extend((0..count).filter_map(|index| read(*list.add(index))))
    });
    ROCPROFILER_STATUS_SUCCESS
}

/// # Safety
/// `agent` must point to an agent of the size that it states.
unsafe fn read(agent: *const c_void) -> Option<Agent> {
    // SAFETY: the caller vouches for it.
    let agent = unsafe { read_sized::<rocprofiler_agent_v0_t>(agent) };
    let text = |text: *const c_char| {
        // SAFETY: the sdk's strings are null or live for ever.
        Some(unsafe { c_text(text) }).filter(|text| !text.is_empty())
    };
    let location = agent.location_id;
    let gpu = Gpu {
        platform: &PLATFORM,
        id: u32::try_from(agent.logical_node_type_id).ok().filter(|&id| id < places::MAX_GPU_ID)?,
        ordinal: None,
        model: text(agent.product_name),
        architecture: text(agent.name),
        uuid: (agent.uuid != 0).then_some(u128::from(agent.uuid) << 64),
        pci_address: Some(format!(
            "{:04x}:{:02x}:{:02x}.{}",
            agent.domain,
            location >> 8 & 0xff,
            location >> 3 & 0x1f,
            location & 7
        )),
        details: vec![
            ("compute_units", agent.cu_count.into()),
            ("wavefront_size", agent.wave_front_size.into()),
        ],
    };
    let is_visible = agent.runtime_visibility & VISIBLE_TO_HIP != 0 && gpu.architecture.is_some();
    (agent.type_ == ROCPROFILER_AGENT_TYPE_GPU).then_some(Agent {
        handle: agent.id.handle,
        gpu,
        compute_units: agent.cu_count,
        wave_threads: agent.wave_front_size,
        has_code: AtomicBool::new(false),
        is_visible,
    })
}
