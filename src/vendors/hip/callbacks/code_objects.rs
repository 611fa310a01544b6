//! Code objects and their kernels, as they are loaded and unloaded. That is slow anyway, so these
//! callbacks may allocate.

use crate::host::threads::contained;
use crate::tap;
use crate::vendors::c_strings::c_bytes;
use crate::vendors::hip::exit;
use crate::vendors::hip::lane_records::{CODE_OBJECT, push_or_lose};
use crate::vendors::hip::sdk::{Record, UserData};
use crate::vendors::hip::sized::read_sized;
use crate::vendors::hip::state::{HIP, Setup};
use crate::vendors::hip::symbols::{Event, Registers, Symbol};
use gputrail_model::interest::Interest;
use gputrail_model::kernel_name::MAX_KERNEL_NAME_BYTES;
use gputrail_model::loss::Kind;
use gputrail_model::names::MAX_LABEL_BYTES;
use gputrail_protocol::host::clock;
use gputrail_sys::rocprofiler::*;
use std::ffi::c_void;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

type Object = rocprofiler_callback_tracing_code_object_load_data_t;
type Kernel = rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t;

pub unsafe extern "C" fn on_code_object(record: Record, _: *mut UserData, _: *mut c_void) {
    let is_loading = record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER;
    // SAFETY: the operation says which payload this is, and its strings live during the call.
    contained(|| unsafe {
        if is_loading {
            HIP.note_use_of_gpu();
            exit::watch();
        }
        if record.operation as u32 == ROCPROFILER_CODE_OBJECT_LOAD {
            on_object(&read_sized(record.payload), is_loading);
        } else {
            on_kernel(&read_sized(record.payload), is_loading);
        }
    });
}

/// # Safety
/// `object` must be the sdk's, inside its callback.
unsafe fn on_object(object: &Object, is_loading: bool) {
    if tap::wants(Interest::CODE_OBJECTS) {
        // SAFETY: the caller vouches for the string.
        let uri = unsafe { c_bytes(object.uri, MAX_LABEL_BYTES) };
        push_or_lose(CODE_OBJECT, is_loading.into(), &[clock::now()], uri, Kind::Call);
    }
    if !is_loading {
        return HIP.symbols.send(Event::Unloaded(object.code_object_id));
    }
    let Some(setup) = HIP.setup.get() else { return };
    let Some(agent) = setup.agent(object.agent_id.handle) else { return };
    // Relaxed: see the flag.
    agent.has_code.store(true, Relaxed);
    if let Some(trace) = setup.usable_thread_trace() {
        // SAFETY: the caller vouches for the object.
        unsafe { trace.on_load(object, agent) };
    }
}

/// # Safety
/// `kernel` must be the sdk's, inside its callback.
unsafe fn on_kernel(kernel: &Kernel, is_loading: bool) {
    let dispatches = HIP.setup.get().and_then(Setup::usable_dispatches);
    if !is_loading {
        if let Some(dispatches) = dispatches {
            dispatches.forget(kernel.kernel_id);
        }
        return;
    }
    // SAFETY: the caller vouches for the string.
    let name = unsafe { c_bytes(kernel.kernel_name, MAX_KERNEL_NAME_BYTES) };
    let name = name.strip_suffix(b".kd").unwrap_or(name);
    if let Some(dispatches) = dispatches {
        dispatches.learn(kernel.kernel_id, name);
    }
    let has_registers = kernel.size as usize > offset_of!(Kernel, accum_vgpr_count);
    HIP.symbols.send(Event::Loaded(Box::new(Symbol {
        id: kernel.kernel_id,
        code_object: kernel.code_object_id,
        name: name.into(),
        static_shared: kernel.group_segment_size,
        registers: has_registers.then_some(Registers {
            vector: kernel.arch_vgpr_count,
            accumulation: kernel.accum_vgpr_count,
            scalar: kernel.sgpr_count,
        }),
    })));
}
