//! What the sdk calls: on the program's threads, and on HSA's handler thread for finished work.

use super::functions::Operation;
use super::in_flight::{self, COPIES, KERNELS};
use super::symbols::{self, Event, Symbol};
use super::unfinished::{self, BOARD};
use super::{SETUP, Setup, budget, start_in_forked_child};
use crate::host::threads::contained;
use crate::pipeline::backend::Source;
use crate::tap::{self, Priority, strings};
use crate::vendors::c_bytes;
use crate::vendors::ranges::{self, Domain};
use gputrail_model::interest::Interest;
use gputrail_model::kernel_name::MAX_KERNEL_NAME_BYTES;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::names::MAX_LABEL_BYTES;
use gputrail_protocol::host::clock;
use gputrail_sys::hip_arguments::Arguments;
use gputrail_sys::rocprofiler::*;
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

type Record = rocprofiler_callback_tracing_record_t;
type Dispatch = rocprofiler_callback_tracing_kernel_dispatch_data_t;
type UserData = rocprofiler_user_data_t;

// Lane record kinds. Those of calls are the sdk's own tracing kinds, which are lower.
pub const DISPATCH: u8 = 200;
pub const COPY: u8 = 201;
pub const CODE_OBJECT: u8 = 202;

pub const DISPATCH_WORDS: usize = 10;

/// Stands for a copy direction that a call does not give.
pub const NO_DIRECTION: u64 = u64::MAX;
pub const STREAM_PER_THREAD: u64 = 2;
/// Keeps ROCTx's range ids apart from the ones we make up for NVTX.
const ROCTX_ID: u64 = 1 << 63;

thread_local! {
    /// The id of the outermost submitting HIP call under way, or 0; and when it began, or 0.
    static SUBMITTING: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
    static RANGES_SEEN: Cell<u32> = const { Cell::new(0) };
}

/// Counts the starts of the ROCTx context. Relaxed: it guards no memory.
static RANGE_SESSIONS: AtomicU32 = AtomicU32::new(0);

/// Pops are not reported while the context is stopped, so every thread's stack is stale.
pub fn forget_ranges() {
    RANGE_SESSIONS.fetch_add(1, Relaxed);
}

/// Copies a struct that begins with its size. Fields that this sdk lacks are zero.
///
/// # Safety
/// `source` must be null or as long as it says, and zeroed bytes must be a valid `T`.
#[inline]
pub unsafe fn read_sized<T>(source: *const c_void) -> T {
    // SAFETY: no more is read than the source has, and no more written than `T` holds.
    unsafe {
        let size = source.cast::<u64>().as_ref().map_or(0, |&size| size as usize);
        if size >= size_of::<T>() {
            return source.cast::<T>().read();
        }
        let mut value = std::mem::MaybeUninit::<T>::zeroed();
        if size > 0 {
            value.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(source.cast(), size);
        }
        value.assume_init()
    }
}

#[inline(always)]
fn push(kind: u8, detail: u16, fields: &[u64], text: &[u8], lost: Kind) {
    if !tap::push(Source::Hip, kind, detail, Priority::Ordinary, fields, text) {
        tap::lose(lost, Cause::Overload, 1);
    }
}

/// As `read_sized`, but with no copy of a struct that is whole.
///
/// # Safety
/// As for `read_sized`.
#[inline(always)]
unsafe fn with_sized<T, R>(source: *const c_void, read: impl FnOnce(&T) -> R) -> R {
    let short;
    // SAFETY: the source is used in place only if it says that it is long enough.
    read(unsafe {
        if source.cast::<u64>().as_ref().is_some_and(|&size| size as usize >= size_of::<T>()) {
            &*source.cast()
        } else {
            short = read_sized(source);
            &short
        }
    })
}

/// The sdk's clock, so that calls and GPU work are sure to agree.
#[inline]
fn now(setup: &Setup) -> u64 {
    let mut time = 0;
    // SAFETY: `time` is valid for the write.
    let status = setup.clock.map(|read| unsafe { read(&mut time) });
    if status == Some(ROCPROFILER_STATUS_SUCCESS) { time } else { clock::now() }
}

pub unsafe extern "C" fn on_call(record: Record, started: *mut UserData, _: *mut c_void) {
    contained(|| {
        // SAFETY: the sdk keeps this value for us from the call's entry to its exit.
        let (setup, started) = (SETUP.get()?, unsafe { &mut started.as_mut()?.value });
        let (operation, id) =
            (setup.functions.get(record.kind, record.operation)?, record.correlation_id.internal);
        let submits = operation.needed_by.meets(Interest::HIP_WORK);
        if record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER {
            budget::note_id(id);
            if submits {
                start_in_forked_child();
            }
            *started = if tap::wants(operation.needed_by) { now(setup) } else { 0 };
            if submits {
                SUBMITTING.with(|call| {
                    call.update(|outer| if outer.0 == 0 { (id, *started) } else { outer })
                });
            }
            return Some(());
        }
        if submits {
            SUBMITTING.with(|call| call.update(|outer| if outer.0 == id { (0, 0) } else { outer }));
        }
        if *started != 0 && tap::wants(operation.needed_by) {
            // SAFETY: the payload is that of the operation's kind.
            unsafe { push_call(operation, [*started, now(setup), id], record.payload) };
        }
        Some(())
    });
}

/// # Safety
/// `payload` must be the sdk's for this operation.
#[inline]
unsafe fn push_call(operation: &Operation, [start, end, id]: [u64; 3], payload: *const c_void) {
    let mut fields = [start, end, id, 0, 0, 0, 0];
    let mut length = 4;
    if operation.has_result {
        let read = |data: &rocprofiler_callback_tracing_hip_api_data_t| {
            fields[3] = u64::from(data.retval[0] as u32);
            if let Some(arguments) = operation.arguments {
                fields[4..].copy_from_slice(&request(arguments, &data.args));
                length = fields.len();
            }
        };
        // SAFETY: only HIP calls have a result, and this is their payload.
        unsafe { with_sized(payload, read) };
    }
    // A call that is seen only for the sake of its work is not missed.
    if !tap::push(
        Source::Hip,
        operation.kind as u8,
        operation.number as u16,
        Priority::Ordinary,
        &fields[..length],
        &[],
    ) && tap::wants(operation.function.category)
    {
        tap::lose(Kind::Call, Cause::Overload, 1);
    }
}

/// The stream, the size and the direction. The sdk's stream service would give the first, but in
/// 1.0 it throws into the program for a stream that it did not see created.
#[inline]
fn request(arguments: &Arguments, words: &[u64]) -> [u64; 3] {
    let word = |offset: usize| words[offset / 8];
    let stream = match arguments.stream.map_or(0, word) {
        0 if arguments.call.ends_with("_spt") => STREAM_PER_THREAD,
        stream => stream,
    };
    let rows = arguments.height.map_or(1, word).saturating_mul(arguments.unit);
    let bytes = arguments.count.map_or(0, |(_, offset)| word(offset).saturating_mul(rows));
    [stream, bytes, arguments.kind.map_or(NO_DIRECTION, |offset| u64::from(word(offset) as u32))]
}

/// Runs as work is submitted. Left alone, the work would take the id of the innermost traced call,
/// which is an HSA call whenever any tool traces those.
pub unsafe extern "C" fn on_enqueue(
    _thread: u64,
    _: rocprofiler_context_id_t,
    kind: rocprofiler_external_correlation_id_request_kind_t,
    _operation: i32,
    innermost: u64,
    external: *mut UserData,
    _: *mut c_void,
) -> c_int {
    let is_copy = kind == ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY;
    let work = if is_copy { &COPIES } else { &KERNELS };
    let (outermost, _) = SUBMITTING.get();
    let tagged = work.submit(if outermost != 0 { outermost } else { innermost });
    // SAFETY: the sdk passes a place for the answer.
    unsafe { (*external).value = tagged };
    0
}

#[inline]
fn submission(record: &Record) -> u64 {
    let ids = record.correlation_id;
    budget::note_id(ids.internal);
    match in_flight::untagged(ids.external.value) {
        0 => ids.internal,
        ours => ours,
    }
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[inline]
fn dispatch_words(
    [start, end, submission]: [u64; 3],
    info: &rocprofiler_kernel_dispatch_info_t,
) -> [u64; DISPATCH_WORDS] {
    let (block, grid) = (info.workgroup_size, info.grid_size);
    [
        start,
        end,
        submission,
        info.agent_id.handle,
        pair(info.queue_id as u32, info.dispatch_id as u32),
        info.kernel_id,
        pair(info.private_segment_size, info.group_segment_size),
        pair(block.x, grid.x),
        pair(block.y, grid.y),
        pair(block.z, grid.z),
    ]
}

/// Runs as a kernel is submitted, for the look-back alone.
pub unsafe extern "C" fn on_submit(record: Record, _: *mut UserData, _: *mut c_void) {
    if record.phase != ROCPROFILER_CALLBACK_PHASE_ENTER {
        return;
    }
    let post = |data: &Dispatch| {
        let (submission, time) = match SUBMITTING.get() {
            (0, _) => (record.correlation_id.internal, 0),
            call => call,
        };
        let time = if time == 0 { now(SETUP.get()?) } else { time };
        let info = &data.dispatch_info;
        BOARD.get()?.post(info.dispatch_id, dispatch_words([time, 0, submission], info));
        Some(())
    };
    // SAFETY: this is a dispatch's payload.
    contained(|| unsafe { with_sized(record.payload, post) });
}

pub unsafe extern "C" fn on_dispatch(record: Record, _: *mut UserData, _: *mut c_void) {
    let report = |data: &Dispatch| {
        unfinished::end(data.dispatch_info.dispatch_id, data.dispatch_info.queue_id as u32);
        if tap::wants(Interest::HIP_WORK) {
            let first = [data.start_timestamp, data.end_timestamp, submission(&record)];
            push(DISPATCH, 0, &dispatch_words(first, &data.dispatch_info), &[], Kind::Kernel);
        }
    };
    // SAFETY: this is a dispatch's payload.
    contained(|| unsafe { with_sized(record.payload, report) });
    KERNELS.report(record.correlation_id.external.value);
}

pub unsafe extern "C" fn on_copy(record: Record, _: *mut UserData, _: *mut c_void) {
    if record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER {
        return;
    }
    contained(|| {
        if !tap::wants(Interest::HIP_WORK) {
            return;
        }
        // SAFETY: this is a copy's payload.
        let data: rocprofiler_callback_tracing_memory_copy_data_t =
            unsafe { read_sized(record.payload) };
        let (source, destination) = (data.src_agent_id.handle, data.dst_agent_id.handle);
        let fields = [
            data.start_timestamp,
            data.end_timestamp,
            submission(&record),
            source,
            destination,
            data.bytes,
        ];
        push(COPY, record.operation as u16, &fields, &[], Kind::Copy);
    });
    COPIES.report(record.correlation_id.external.value);
}

pub unsafe extern "C" fn on_marker(record: Record, _: *mut UserData, _: *mut c_void) {
    // A started range's id is the call's result. All else is known on entry.
    let is_start = record.operation as u32 == ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStartA;
    if (record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER) == is_start {
        return;
    }
    budget::note_id(record.correlation_id.internal);
    contained(|| {
        if RANGES_SEEN.replace(RANGE_SESSIONS.load(Relaxed)) != RANGES_SEEN.get() {
            ranges::forget(Domain::ROCTX);
        }
        // SAFETY: this is a marker's payload.
        let data: rocprofiler_callback_tracing_marker_api_data_t =
            unsafe { read_sized(record.payload) };
        let text = |use_text: &mut dyn FnMut(&[u8])| {
            // SAFETY: it is used only for the calls whose first argument is their message.
            use_text(unsafe { c_bytes(data.args[0] as *const c_char, MAX_LABEL_BYTES) })
        };
        #[allow(non_upper_case_globals)]
        match record.operation as u32 {
            ROCPROFILER_MARKER_CORE_API_ID_roctxMarkA => ranges::mark(Domain::ROCTX, text),
            ROCPROFILER_MARKER_CORE_API_ID_roctxRangePushA => _ = ranges::push(Domain::ROCTX, text),
            ROCPROFILER_MARKER_CORE_API_ID_roctxRangePop => _ = ranges::pop(Domain::ROCTX),
            ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStartA => {
                _ = ranges::start(Domain::ROCTX, data.retval | ROCTX_ID, text)
            }
            ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStop => ranges::end(data.args[0] | ROCTX_ID),
            _ => {}
        }
    });
}

pub unsafe extern "C" fn on_thread_name(record: Record, _: *mut UserData, _: *mut c_void) {
    if record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER {
        // SAFETY: this is a marker's payload, and the call's first argument is the name.
        contained(|| unsafe {
            let data: rocprofiler_callback_tracing_marker_api_data_t = read_sized(record.payload);
            strings::name_thread(
                record.thread_id as u32,
                c_bytes(data.args[0] as *const c_char, MAX_LABEL_BYTES),
            );
        });
    }
}

/// Runs on the thread that loads or unloads code, which is slow anyway, so it may allocate.
pub unsafe extern "C" fn on_code_object(record: Record, _: *mut UserData, _: *mut c_void) {
    type Object = rocprofiler_callback_tracing_code_object_load_data_t;
    type Kernel = rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t;
    let loading = record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER;
    // SAFETY: the operation says which payload this is, and its strings live during the call.
    contained(|| unsafe {
        if loading {
            start_in_forked_child();
        }
        if record.operation as u32 == ROCPROFILER_CODE_OBJECT_LOAD {
            let object: Object = read_sized(record.payload);
            if tap::wants(Interest::CODE_OBJECTS) {
                push(
                    CODE_OBJECT,
                    loading.into(),
                    &[clock::now()],
                    c_bytes(object.uri, MAX_LABEL_BYTES),
                    Kind::Call,
                );
            }
            if !loading {
                symbols::send(Event::Unloaded(object.code_object_id));
            } else if let Some(setup) = SETUP.get()
                && let Some(agent) =
                    setup.agents.iter().find(|agent| agent.handle == object.agent_id.handle)
            {
                agent.has_code.store(true, Relaxed);
                setup.thread_trace().into_iter().for_each(|trace| trace.on_load(&object, agent));
            }
        } else {
            let kernel: Kernel = read_sized(record.payload);
            let dispatches = SETUP.get().and_then(|setup| setup.counters()?.dispatches.as_ref());
            if !loading {
                return dispatches.into_iter().for_each(|all| all.forget(kernel.kernel_id));
            }
            let name = c_bytes(kernel.kernel_name, MAX_KERNEL_NAME_BYTES);
            let name = name.strip_suffix(b".kd").unwrap_or(name);
            dispatches.into_iter().for_each(|all| all.learn(kernel.kernel_id, name));
            let has_counts = kernel.size as usize > offset_of!(Kernel, accum_vgpr_count);
            symbols::send(Event::Loaded(Box::new(Symbol {
                id: kernel.kernel_id,
                code_object: kernel.code_object_id,
                name: name.into(),
                static_shared: kernel.group_segment_size,
                registers: has_counts.then_some([
                    kernel.arch_vgpr_count,
                    kernel.accum_vgpr_count,
                    kernel.sgpr_count,
                ]),
            })));
        }
    });
}
