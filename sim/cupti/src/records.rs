//! Turns the program's calls and work into activity records.

use crate::buffers::{self, Unfinished};
use crate::clock::{timestamp, to_tool_clock};
use crate::contexts::{self, FIRST_GREEN_CONTEXT};
use crate::{Context, SETTINGS, launches, notify, profiler, version};
use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::thread_id;
use gputrail_sim_common::time::{self, Timing};
use gputrail_sim_common::workload::{Call, DRIVER_FUNCTION, UNSEEN, Work, WorkKind};
use gputrail_sys::cupti::*;
use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const CUDA_12_6: u32 = 24;
const CUDA_12_8: u32 = 26;
const CUDA_13_1: u32 = 130_100;
const CUDA_13_1_UPDATE_1: u32 = 130_101;
const FIRST_GREEN_STREAM: u32 = 100;
const CUDA_LAUNCH_KERNEL: u32 = 211;
const CU_LAUNCH_KERNEL: u32 = DRIVER_FUNCTION | 307;

/// Ids wrap, and skip 0. Relaxed: only the number matters.
fn next_id() -> u32 {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let count = CALLS.fetch_add(1, Relaxed);
    if QUIRKS.fatal == Some(count + 1) {
        fail_fatally();
    }
    match (count + QUIRKS.first_id.unwrap_or(1)) as u32 {
        0 => next_id(),
        id => id,
    }
}

#[cold]
fn fail_fatally() {
    if SETTINGS.fatal_callback.load(Relaxed) {
        // Its message is null.
        notify(
            Context::OtherCallback,
            CUPTI_CB_DOMAIN_STATE,
            CUPTI_CBID_STATE_FATAL_ERROR,
            std::ptr::from_ref(&CUpti_StateData::default()).cast(),
        );
    }
    SETTINGS.finalized.store(true, Relaxed);
    SETTINGS.kinds.store(0, Relaxed);
    for flag in SETTINGS.recorded.iter().flatten() {
        flag.store(false, Relaxed);
    }
}

#[inline]
fn api_callback(function: u32, site: CUpti_ApiCallbackSite, id: u32) {
    if SETTINGS.runtime_callbacks.get(function as usize).is_some_and(|flag| flag.load(Relaxed)) {
        let data =
            CUpti_CallbackData { callbackSite: site, correlationId: id, ..Default::default() };
        notify(
            Context::ApiCallback,
            CUPTI_CB_DOMAIN_RUNTIME_API,
            function,
            (&raw const data).cast(),
        );
    }
}

pub unsafe extern "C" fn on_call(call: *const Call) {
    // SAFETY: the program passes a valid call.
    let (call, work) = unsafe { (&*call, (*call).work()) };
    let id = next_id();
    api_callback(call.function, CUPTI_API_ENTER, id);
    let (mut began, mut offset, mut recorded) = (0, 0, false);
    launches::around(call, work, id, || {
        let work = if contexts::is_capturing() { &[] } else { work };
        began = if SETTINGS.kinds.load(Relaxed) == 0 { time::now() } else { timestamp() };
        (offset, recorded) = (to_tool_clock(began), is_recorded(call.function));
        if work.len() > 1 && is_batch_of_copies(call) {
            return write_batch(work, began - offset, offset, id, call);
        }
        let work_id = if has_wrong_id(call) { id.wrapping_sub(1) } else { id };
        if call.graph != 0 && SETTINGS.hides_nodes.load(Relaxed) {
            return write_whole_graph(work, began - offset, offset, work_id, call.graph);
        }
        for (node, work) in work.iter().enumerate() {
            let graph_node =
                if call.graph == 0 { 0 } else { u64::from(call.graph) << 32 | node as u64 };
            let timing = time::schedule(work, began - offset);
            write_work(work, timing, offset, work_id, call, graph_node, 1);
            profiler::ranges::on_work(work, timing);
        }
    });
    if call.function == CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020 {
        time::synchronize();
        contexts::destroy_contexts();
        buffers::discard_device_records();
    }
    // SAFETY: as above.
    unsafe { call.run_body() };
    if recorded && is_recorded(call.function) {
        let (start, end) = if call.start == 0 {
            (began, timestamp())
        } else {
            (call.start + offset, call.start + offset + call.duration)
        };
        if QUIRKS.nested && call.function == CUDA_LAUNCH_KERNEL && is_recorded(CU_LAUNCH_KERNEL) {
            write_call(CU_LAUNCH_KERNEL, start, end, id, call.result);
        }
        let call_id = if has_wrong_id(call) { id.wrapping_add(1) } else { id };
        write_call(call.function, start, end, call_id, call.result);
    }
    api_callback(call.function, CUPTI_API_EXIT, id);
}

/// A graph's launch and its nodes then have the ids of other calls.
#[inline]
fn has_wrong_id(call: &Call) -> bool {
    call.graph != 0 && version() < CUDA_13_1_UPDATE_1 && SETTINGS.kernel_sessions.load(Relaxed) > 1
}

fn is_batch_of_copies(call: &Call) -> bool {
    if call.graph != 0 || call.function == UNSEEN || version() < CUDA_12_8 {
        return false;
    }
    // SAFETY: the driver gives the name of a function that it has handed out.
    let name = unsafe { gputrail_sim_common::text((crate::DRIVER.function_name)(call.function)) };
    name.contains("MemcpyBatch")
}

/// The copies become one record.
fn write_batch(copies: &[Work], submitted: u64, offset: u64, id: u32, call: &Call) {
    let bytes = copies.iter().map(|copy| copy.bytes).sum();
    let duration = copies.iter().map(|copy| copy.duration).sum();
    let whole = Work { bytes, duration, ..copies[0] };
    write_work(&whole, time::schedule(&whole, submitted), offset, id, call, 0, copies.len() as u64);
}

/// The nodes run, and give one record if that kind is on.
fn write_whole_graph(nodes: &[Work], submitted: u64, offset: u64, id: u32, graph: u32) {
    let Some(first) = nodes.first() else { return };
    let on_tool_clock = |time: u64| if time == 0 { 0 } else { time + offset };
    let mut whole = Unfinished {
        due: 0,
        ticket: 0,
        start_ticket: first.ticket,
        times_offset: offset_of!(CUpti_ActivityGraphTrace, start),
        times: [0, 0],
    };
    for (index, node) in nodes.iter().enumerate() {
        let timing = time::schedule(node, submitted);
        profiler::ranges::on_work(node, timing);
        if index == 0 {
            whole.times[0] = on_tool_clock(timing.start);
        }
        whole.times[1] = whole.times[1].max(on_tool_clock(timing.end));
        whole.due = whole.due.max(timing.due);
        whole.ticket = whole.ticket.max(node.ticket);
    }
    let kind = CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
    if SETTINGS.kinds.load(Relaxed) & 1 << kind != 0 {
        let record = CUpti_ActivityGraphTrace {
            kind,
            correlationId: id,
            deviceId: first.device,
            graphId: graph,
            contextId: first.device + 1,
            streamId: first.stream,
            ..Default::default()
        };
        // SAFETY: it is that kind's struct.
        unsafe { buffers::write(kind, Some(whole), |place| *place = record) };
    }
}

/// Some releases leave every fourth kernel without times once a clock is registered.
#[inline]
fn loses_its_times(work: &Work, id: u32) -> bool {
    (CUDA_12_6..CUDA_13_1).contains(&version())
        && SETTINGS.clock.load(Relaxed) != 0
        && work.kind == WorkKind::Kernel
        && id.is_multiple_of(4)
}

#[inline]
fn is_recorded(function: u32) -> bool {
    function != UNSEEN
        && SETTINGS.recorded[usize::from(function & DRIVER_FUNCTION != 0)]
            [(function & !DRIVER_FUNCTION) as usize]
            .load(Relaxed)
}

fn write_call(function: u32, start: u64, end: u64, id: u32, result: u32) {
    let kind = if function & DRIVER_FUNCTION != 0 {
        CUPTI_ACTIVITY_KIND_DRIVER
    } else {
        CUPTI_ACTIVITY_KIND_RUNTIME
    };
    let thread = if SETTINGS.system_thread_ids.load(Relaxed) {
        thread_id()
    } else {
        // SAFETY: the call has no preconditions.
        unsafe { libc::pthread_self() as u32 }
    };
    let record = CUpti_ActivityAPI {
        kind,
        cbid: function & !DRIVER_FUNCTION,
        start,
        end,
        processId: crate::DRIVER.pid,
        threadId: thread,
        correlationId: id,
        returnValue: result,
    };
    // SAFETY: both kinds have this struct.
    unsafe { buffers::write(kind, None, |place| *place = record) };
}

fn write_work(
    work: &Work,
    timing: Timing,
    offset: u64,
    id: u32,
    call: &Call,
    graph_node: u64,
    copies: u64,
) {
    let is_off_clock = QUIRKS.off_clock && SETTINGS.is_off_clock.swap(false, Relaxed);
    let offset = if is_off_clock { to_tool_clock(u64::MAX) } else { offset };
    let is_untimed = loses_its_times(work, id);
    let on_tool_clock = |time: u64| if time == 0 || is_untimed { 0 } else { time + offset };
    let is_green = QUIRKS.green.is_some() && work.stream >= FIRST_GREEN_STREAM;
    let context = work.device + if is_green { FIRST_GREEN_CONTEXT } else { 1 };
    macro_rules! write {
        ($record:ident, $kind:expr, { $($field:ident: $value:expr),* $(,)? }) => {
            if SETTINGS.kinds.load(Relaxed) & 1 << $kind != 0 {
                let fill = |record: &mut $record| {
                    record.kind = $kind;
                    record.deviceId = work.device;
                    record.contextId = context;
                    record.streamId = work.stream;
                    record.correlationId = id;
                    record.graphId = call.graph;
                    record.graphNodeId = graph_node;
                    record.channelID = work.stream % 8 + if work.kind == WorkKind::Kernel { 0 } else { 8 };
                    $(record.$field = $value;)*
                };
                let times = [timing.start, timing.end].map(on_tool_clock);
                let unfinished = Unfinished {
                    due: timing.due,
                    ticket: work.ticket,
                    start_ticket: work.ticket,
                    times_offset: offset_of!($record, start),
                    times,
                };
                // SAFETY: each use below names a kind with its struct.
                unsafe { buffers::write($kind, Some(unfinished), fill) };
            }
        };
    }
    let copy_kind = match work.kind {
        WorkKind::HostToDevice | WorkKind::PageableToDevice => CUPTI_ACTIVITY_MEMCPY_KIND_HTOD,
        WorkKind::DeviceToHost | WorkKind::DeviceToPageable => CUPTI_ACTIVITY_MEMCPY_KIND_DTOH,
        WorkKind::HostToHost => CUPTI_ACTIVITY_MEMCPY_KIND_HTOH,
        WorkKind::Peer => CUPTI_ACTIVITY_MEMCPY_KIND_PTOP,
        _ => CUPTI_ACTIVITY_MEMCPY_KIND_DTOD,
    } as u8;
    let memory =
        |kind| if work.kind == kind { CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE as u8 } else { 0 };
    let (source, destination) =
        (memory(WorkKind::PageableToDevice), memory(WorkKind::DeviceToPageable));
    let runtime_id = if call.function & DRIVER_FUNCTION == 0 { id } else { 0 };
    match work.kind {
        WorkKind::Kernel => {
            // SAFETY: the program passes a kernel that is loaded.
            let kernel = unsafe { &*work.kernel };
            let (grid, block) =
                (work.grid.map(|size| size as i32), work.block.map(|size| size as i32));
            let shared = kernel.static_shared + work.dynamic_shared;
            write!(CUpti_ActivityKernel9, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, {
                name: kernel.name.as_ptr(),
                registersPerThread: kernel.registers as u16,
                staticSharedMemory: kernel.static_shared as i32,
                dynamicSharedMemory: work.dynamic_shared as i32,
                sharedMemoryExecuted: (shared + 1024).next_multiple_of(32 << 10),
                gridX: grid[0], gridY: grid[1], gridZ: grid[2],
                blockX: block[0], blockY: block[1], blockZ: block[2],
            })
        }
        WorkKind::Memset => {
            write!(CUpti_ActivityMemset4, CUPTI_ACTIVITY_KIND_MEMSET, { bytes: work.bytes })
        }
        WorkKind::Peer => write!(CUpti_ActivityMemcpyPtoP4, CUPTI_ACTIVITY_KIND_MEMCPY2, {
            bytes: work.bytes, copyKind: copy_kind, srcDeviceId: work.device, dstDeviceId: work.device ^ 1,
        }),
        _ if version() >= CUDA_12_8 => write!(CUpti_ActivityMemcpy6, CUPTI_ACTIVITY_KIND_MEMCPY, {
            bytes: work.bytes, copyKind: copy_kind, runtimeCorrelationId: runtime_id, copyCount: copies,
            srcKind: source, dstKind: destination,
        }),
        _ => write!(CUpti_ActivityMemcpy5, CUPTI_ACTIVITY_KIND_MEMCPY, {
            bytes: work.bytes, copyKind: copy_kind, runtimeCorrelationId: runtime_id,
            srcKind: source, dstKind: destination,
        }),
    }
}
