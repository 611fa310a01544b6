//! Buffered tracing of HIP calls, kernels and copies, which the predecessor uses and we do not.
//!
//! It is a callback service of the simulator's own, so one context cannot have both forms of a kind.
//! As in ROCm 7.0's release, a thread waits only when its half of the buffer is full.
#![allow(clippy::missing_safety_doc, reason = "the sdk's contracts")]

use crate::api::{
    rocprofiler_configure_callback_tracing_service,
    rocprofiler_query_callback_tracing_kind_operation_name,
};
use crate::counters::buffers::{self, Settings};
use crate::functions::Kind;
use crate::process::{IS_HANDLER, timestamp};
use crate::rules::Status;
use gputrail_sim_common::{spawn, violation};
use gputrail_sys::rocprofiler::*;
use std::ffi::{c_char, c_void};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

const CATEGORY_TRACING: u32 = 1;
const HIP_RUNTIME_API: u32 = 5;
const MEMORY_COPY: u32 = 10;
const KERNEL_DISPATCH: u32 = 11;
/// Between deliveries. The sdk would wake its thread for each, but we leave out the vendor's cost.
const NAP: Duration = Duration::from_millis(1);

struct Buffer {
    id: rocprofiler_buffer_id_t,
    settings: Settings,
    /// The half that takes records. Each begins with its size and its kind.
    filling: Mutex<Half>,
    /// The other half. Its lock is held throughout a delivery.
    draining: Mutex<Vec<u64>>,
    flush_asked: Condvar,
}

#[derive(Default)]
struct Half {
    words: Vec<u64>,
    is_flush_asked: bool,
    is_thread_asleep: bool,
}

static BUFFERS: Mutex<Vec<&'static Buffer>> = Mutex::new(Vec::new());

impl Buffer {
    fn write(&self, kind: u32, operation: i32, fields: &[u64]) {
        let size = 16 + size_of_val(fields);
        let mut half = self.filling.lock().unwrap();
        while !half.words.is_empty() && half.words.len() * 8 + size > self.settings.size {
            self.ask_for_flush(&mut half);
            drop(half);
            std::thread::sleep(Duration::from_micros(10));
            half = self.filling.lock().unwrap();
        }
        half.words.extend([size as u64, u64::from(kind) | (operation as u64) << 32]);
        half.words.extend(fields);
        if half.words.len() * 8 >= self.settings.watermark {
            self.ask_for_flush(&mut half);
        }
    }

    fn ask_for_flush(&self, half: &mut Half) {
        half.is_flush_asked = true;
        if std::mem::take(&mut half.is_thread_asleep) {
            self.flush_asked.notify_one();
        }
    }

    fn deliver(&self) {
        let words = &mut *self.draining.lock().unwrap();
        std::mem::swap(words, &mut self.filling.lock().unwrap().words);
        let (mut headers, mut rest) = (Vec::new(), &mut words[..]);
        while let [size, kind, ..] = *rest {
            let record = rest.split_off_mut(..size as usize / 8).expect("records are whole");
            let (kind, payload) = (kind as u32, record.as_mut_ptr().cast());
            headers.push(rocprofiler_record_header_t { category: CATEGORY_TRACING, kind, payload });
        }
        let mut pointers: Vec<_> = headers.iter_mut().map(std::ptr::from_mut).collect();
        let Settings { context, callback, argument, .. } = self.settings;
        if let Some(callback) = callback.filter(|_| !pointers.is_empty()) {
            let (list, count) = (pointers.as_mut_ptr(), pointers.len());
            // SAFETY: the tool gave this function and argument.
            unsafe { callback(context, self.id, list, count, argument as *mut c_void, 0) };
        }
        words.clear();
    }

    fn serve(&self) {
        IS_HANDLER.set(true);
        loop {
            let mut half = self.filling.lock().unwrap();
            half.is_thread_asleep = !half.is_flush_asked;
            let mut half = self.flush_asked.wait_while(half, |half| !half.is_flush_asked).unwrap();
            half.is_flush_asked = false;
            drop(half);
            self.deliver();
            std::thread::sleep(NAP);
        }
    }
}

fn buffer(id: rocprofiler_buffer_id_t) -> Option<&'static Buffer> {
    let mut all = BUFFERS.lock().unwrap();
    all.iter().copied().find(|buffer| buffer.id.handle == id.handle).or_else(|| {
        let settings = buffers::settings(id)?;
        let (filling, draining, flush_asked) = Default::default();
        let buffer = &*Box::leak(Box::new(Buffer { id, settings, filling, draining, flush_asked }));
        all.push(buffer);
        spawn("sim-buffer", || buffer.serve());
        Some(buffer)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rocprofiler_flush_buffer(id: rocprofiler_buffer_id_t) -> Status {
    if IS_HANDLER.get() {
        violation("rocprofiler_flush_buffer on the sdk's callback thread, which deadlocks");
    }
    let all = BUFFERS.lock().unwrap().clone();
    for buffer in all.into_iter().filter(|buffer| buffer.id.handle == id.handle) {
        buffer.deliver();
    }
    buffers::flush(id)
}

/// Writes the records of sdk 1.0, word by word.
unsafe extern "C" fn on_record(
    record: rocprofiler_callback_tracing_record_t,
    start: *mut rocprofiler_user_data_t,
    buffer: *mut c_void,
) {
    // SAFETY: the service's argument is its buffer, and each event has user data.
    let (buffer, start) = unsafe { (&*buffer.cast::<Buffer>(), &mut (*start).value) };
    let (ids, thread) = (record.correlation_id, record.thread_id);
    let (id, external) = (ids.internal, ids.external.value);
    match (record.kind, record.phase) {
        (ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API, ROCPROFILER_CALLBACK_PHASE_ENTER) => {
            *start = timestamp();
        }
        (ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API, _) => {
            let fields = [id, external, ids.ancestor, *start, timestamp(), thread];
            buffer.write(HIP_RUNTIME_API, record.operation, &fields);
        }
        (ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH, ROCPROFILER_CALLBACK_PHASE_NONE) => {
            // SAFETY: the payload is a `queue::Dispatch`: its size, two times, then 128 bytes of info.
            let payload = unsafe { &*record.payload.cast::<[u64; 19]>() };
            let mut fields = [0; 21];
            fields[..3].copy_from_slice(&[id, external, thread]);
            fields[3..].copy_from_slice(&payload[1..]);
            buffer.write(KERNEL_DISPATCH, record.operation, &fields);
        }
        (ROCPROFILER_CALLBACK_TRACING_MEMORY_COPY, ROCPROFILER_CALLBACK_PHASE_EXIT) => {
            // SAFETY: the payload is a `queue::Copy`: its size, then the record's last seven fields.
            let payload = unsafe { &*record.payload.cast::<[u64; 8]>() };
            let mut fields = [0; 10];
            fields[..3].copy_from_slice(&[id, external, thread]);
            fields[3..].copy_from_slice(&payload[1..]);
            buffer.write(MEMORY_COPY, record.operation, &fields);
        }
        _ => {}
    }
}

/// None for a kind that is not simulated.
fn callback_kind(kind: u32) -> Option<Kind> {
    match kind {
        HIP_RUNTIME_API => Some(ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API),
        MEMORY_COPY => Some(ROCPROFILER_CALLBACK_TRACING_MEMORY_COPY),
        KERNEL_DISPATCH => Some(ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH),
        _ => None,
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_configure_buffer_tracing_service(
    context: rocprofiler_context_id_t,
    kind: u32,
    operations: *const i32,
    count: usize,
    id: rocprofiler_buffer_id_t,
) -> Status {
    let Some(callback_kind) = callback_kind(kind) else { return ROCPROFILER_STATUS_ERROR };
    let Some(buffer) = buffer(id) else { return ROCPROFILER_STATUS_ERROR_BUFFER_NOT_FOUND };
    let complete = &(ROCPROFILER_KERNEL_DISPATCH_COMPLETE as i32);
    let (operations, count) =
        if kind == KERNEL_DISPATCH { (&raw const *complete, 1) } else { (operations, count) };
    let argument = std::ptr::from_ref(buffer).cast_mut().cast();
    // SAFETY: the sdk's contract.
    unsafe {
        rocprofiler_configure_callback_tracing_service(
            context,
            callback_kind,
            operations,
            count,
            Some(on_record),
            argument,
        )
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_query_buffer_tracing_kind_operation_name(
    kind: u32,
    operation: i32,
    name: *mut *const c_char,
    length: *mut u64,
) -> Status {
    // SAFETY: the sdk's contract.
    callback_kind(kind).map_or(ROCPROFILER_STATUS_ERROR, |kind| unsafe {
        rocprofiler_query_callback_tracing_kind_operation_name(kind, operation, name, length)
    })
}
