//! Work as it is put on HSA's queues, and what the tools are told of it then.

use crate::contexts::{self, Event, INNERMOST, MAX_LISTENERS, listening, members};
use crate::process::completes_by_batch;
use crate::queue::{self, InFlight, Payload};
use crate::{agents, code_objects, counters, thread_trace};
use gputrail_sim_common::workload::{Work, WorkKind};
use gputrail_sim_common::{thread_id, time};
use gputrail_sys::rocprofiler::*;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// HIP maps its streams onto this many queues.
const QUEUES: u32 = 4;

/// Submits one call's work.
#[inline]
pub fn submit(all: &[Work]) {
    let is_batch = all.len() > 1 && completes_by_batch();
    let mut batch = Vec::new();
    for work in all {
        // Work takes the id of the innermost traced call, which is HSA's if any tool traces that.
        let doorbell = Event::new(ROCPROFILER_CALLBACK_TRACING_HSA_CORE_API, 0);
        doorbell.around(&mut [size_of::<u64>()], |_| match enqueue(work) {
            Some(kernel @ InFlight { payload: Payload::Dispatch(_), .. }) if is_batch => {
                batch.push(kernel);
            }
            Some(work) => queue::submit(work),
            None => {}
        });
    }
    if is_batch {
        queue::submit_batch(batch);
    }
}

/// None if no tool listens.
#[inline(always)]
fn enqueue(work: &Work) -> Option<InFlight> {
    code_objects::use_device(work.device);
    let counting = counters::services::dispatch_counting();
    // Every kernel runs alone while dispatches are counted, skipped ones too.
    let stream = if counting.is_some() { 0 } else { work.stream };
    let schedule = || time::schedule(&Work { stream, ..*work }, time::now());
    let (gpu, cpu) = (agents::gpu(work.device), agents::cpu());
    let copy = |operation, src_agent_id, dst_agent_id| {
        let data = rocprofiler_callback_tracing_memory_copy_data_t {
            size: 64,
            src_agent_id,
            dst_agent_id,
            bytes: work.bytes,
            ..Default::default()
        };
        (ROCPROFILER_CALLBACK_TRACING_MEMORY_COPY, operation, Payload::Copy(data))
    };
    let (kind, operation, mut payload) = match work.kind {
        WorkKind::HostToDevice | WorkKind::PageableToDevice => {
            copy(ROCPROFILER_MEMORY_COPY_HOST_TO_DEVICE, cpu, gpu)
        }
        WorkKind::DeviceToHost | WorkKind::DeviceToPageable => {
            copy(ROCPROFILER_MEMORY_COPY_DEVICE_TO_HOST, gpu, cpu)
        }
        WorkKind::HostToHost => copy(ROCPROFILER_MEMORY_COPY_HOST_TO_HOST, cpu, cpu),
        WorkKind::Peer => {
            copy(ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE, gpu, agents::gpu(work.device ^ 1))
        }
        _ => (
            ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH,
            ROCPROFILER_KERNEL_DISPATCH_COMPLETE,
            Payload::Dispatch(dispatch(work)),
        ),
    };
    let contexts = listening(kind, operation);
    let counting = counting.filter(|_| matches!(payload, Payload::Dispatch(_)));
    let watching = match payload {
        Payload::Dispatch(_) => listening(kind, ROCPROFILER_KERNEL_DISPATCH_ENQUEUE),
        Payload::Copy(_) => 0,
    };
    if contexts | watching == 0 && counting.is_none() {
        schedule();
        return None;
    }
    let innermost = INNERMOST.get();
    let id = if innermost == 0 { contexts::next_id() } else { innermost };
    let event = Event { contexts, kind, operation, id, ancestor: innermost, thread: thread_id() };
    let mut counted = None;
    if let Payload::Dispatch(info) = &mut payload {
        // They are numbered only while some service listens. Relaxed: only the number matters.
        static DISPATCHES: AtomicU64 = AtomicU64::new(0);
        info.dispatch_id = DISPATCHES.fetch_add(1, Relaxed) + 1;
        if watching != 0 {
            let enqueue = Event {
                contexts: watching,
                operation: ROCPROFILER_KERNEL_DISPATCH_ENQUEUE,
                ..event
            };
            enqueue.around(&mut queue::Dispatch::new(*info, 0, 0), |_| {});
        }
        counted = counting.and_then(|service| service.on_dispatch(*info, work));
    }
    let timing = schedule();
    if let (true, Payload::Dispatch(info)) = (watching != 0, &payload) {
        thread_trace::on_dispatch(info, timing);
    }
    let external = external_ids(&event);
    if let Payload::Copy(data) = payload {
        event.once(ROCPROFILER_CALLBACK_PHASE_ENTER, &queue::Copy(data, [0; 2]), &external);
    }
    let ticket = work.ticket;
    Some(InFlight {
        event,
        external,
        payload,
        timing,
        ticket,
        last_ticket: ticket,
        is_last: true,
        counted,
    })
}

#[inline(always)]
fn dispatch(work: &Work) -> rocprofiler_kernel_dispatch_info_t {
    let kernel = if work.kind == WorkKind::Kernel {
        work.kernel
    } else {
        code_objects::builtin(work.kind == WorkKind::Memset)
    };
    // SAFETY: the program passes a kernel that is loaded.
    let kernel = unsafe { &*kernel };
    let block = work.block.map(|size| size.max(1));
    // In work-items, and the last workgroup is one short of full.
    let items = |axis: usize| {
        work.grid[axis].max(1).saturating_mul(block[axis]) - u32::from(block[axis] > 1)
    };
    rocprofiler_kernel_dispatch_info_t {
        size: 72,
        agent_id: agents::gpu(work.device),
        queue_id: (work.stream % QUEUES).into(),
        kernel_id: kernel.id,
        dispatch_id: 0,
        private_segment_size: 0,
        group_segment_size: kernel.static_shared + work.dynamic_shared,
        workgroup_size: rocprofiler_dim3_t { x: block[0], y: block[1], z: block[2] },
        grid_size: rocprofiler_dim3_t { x: items(0), y: items(1), z: items(2) },
    }
}

fn external_ids(event: &Event) -> [u64; MAX_LISTENERS] {
    let request = match event.kind {
        ROCPROFILER_CALLBACK_TRACING_MEMORY_COPY => {
            ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY
        }
        _ => ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH,
    };
    let mut ids = [0; MAX_LISTENERS];
    for (id, (index, context)) in ids.iter_mut().zip(members(event.contexts)) {
        if let Some((kinds, Some(callback), argument)) = &context.external
            && kinds.contains(&request)
        {
            let (mut value, context) =
                (rocprofiler_user_data_t { value: 0 }, contexts::id_of(index));
            // SAFETY: the tool gave this function and argument.
            let status = unsafe {
                callback(
                    event.thread.into(),
                    context,
                    request,
                    event.operation as i32,
                    event.id,
                    &mut value,
                    *argument as *mut c_void,
                )
            };
            *id = if status == 0 { value.value } else { 0 };
        }
    }
    ids
}
