//! Buffers for counter records. Only the watermark or a flush delivers them, wherever that falls in
//! a kernel's records, and nothing does at exit.

use crate::rules::{Status, configuring, with_context};
use gputrail_sim_common::violation;
use gputrail_sys::rocprofiler::*;
use std::ffi::c_void;
use std::sync::Mutex;

/// What the tool gave `rocprofiler_create_buffer`.
#[derive(Clone, Copy)]
pub struct Settings {
    pub context: rocprofiler_context_id_t,
    pub size: usize,
    pub watermark: usize,
    pub callback: rocprofiler_buffer_tracing_cb_t,
    pub argument: usize,
}

pub enum Record {
    Header(rocprofiler_dispatch_counting_service_record_t),
    Value(rocprofiler_counter_record_t),
}

struct Buffer {
    settings: Settings,
    records: Vec<Record>,
}

/// By handle, less 1.
static BUFFERS: Mutex<Vec<Buffer>> = Mutex::new(Vec::new());

impl Buffer {
    fn deliver(&mut self, id: u64) {
        let header = |record: &mut Record| {
            let (kind, payload) = match record {
                Record::Header(header) => (
                    ROCPROFILER_COUNTER_RECORD_PROFILE_COUNTING_DISPATCH_HEADER,
                    std::ptr::from_mut(header).cast(),
                ),
                Record::Value(value) => {
                    (ROCPROFILER_COUNTER_RECORD_VALUE, std::ptr::from_mut(value).cast())
                }
            };
            rocprofiler_record_header_t {
                category: ROCPROFILER_BUFFER_CATEGORY_COUNTERS,
                kind,
                payload,
            }
        };
        let mut headers: Vec<_> = self.records.iter_mut().map(header).collect();
        let mut pointers: Vec<_> = headers.iter_mut().map(std::ptr::from_mut).collect();
        if let Some(callback) = self.settings.callback.filter(|_| !pointers.is_empty()) {
            let id = rocprofiler_buffer_id_t { handle: id };
            // SAFETY: the tool gave this function and argument.
            unsafe {
                callback(
                    self.settings.context,
                    id,
                    pointers.as_mut_ptr(),
                    pointers.len(),
                    self.settings.argument as *mut c_void,
                    0,
                )
            };
        }
        self.records.clear();
    }
}

pub fn settings(id: rocprofiler_buffer_id_t) -> Option<Settings> {
    Some(BUFFERS.lock().unwrap().get((id.handle as usize).wrapping_sub(1))?.settings)
}

pub fn write(id: u64, records: impl Iterator<Item = Record>) {
    let buffer = &mut BUFFERS.lock().unwrap()[id as usize - 1];
    for record in records {
        buffer.records.push(record);
        if buffer.records.len() * size_of::<rocprofiler_counter_record_t>()
            >= buffer.settings.watermark
        {
            buffer.deliver(id);
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_create_buffer(
    context: rocprofiler_context_id_t,
    size: usize,
    watermark: usize,
    policy: u32,
    callback: rocprofiler_buffer_tracing_cb_t,
    argument: *mut c_void,
    id: *mut rocprofiler_buffer_id_t,
) -> Status {
    if policy != ROCPROFILER_BUFFER_POLICY_LOSSLESS {
        violation("a discarding buffer, which loses records uncounted after a flush");
    }
    configuring("rocprofiler_create_buffer", || {
        let mut buffers = BUFFERS.lock().unwrap();
        let settings = Settings { context, size, watermark, callback, argument: argument as usize };
        buffers.push(Buffer { settings, records: Vec::new() });
        // SAFETY: the sdk's contract.
        unsafe { (*id).handle = buffers.len() as u64 };
        with_context(context, |_| ROCPROFILER_STATUS_SUCCESS)
    })
}

pub fn flush(id: rocprofiler_buffer_id_t) -> Status {
    let mut buffers = BUFFERS.lock().unwrap();
    let delivered = buffers
        .get_mut((id.handle as usize).wrapping_sub(1))
        .map(|buffer| buffer.deliver(id.handle));
    delivered.map_or(ROCPROFILER_STATUS_ERROR_BUFFER_NOT_FOUND, |()| ROCPROFILER_STATUS_SUCCESS)
}
