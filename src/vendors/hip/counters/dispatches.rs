//! The sdk's dispatch counting. Its callback form and its buffered form both end in `finish`.

use super::chip::{FROM_TIMES, Passes, instances};
use crate::host::threads::{contained, locked};
use crate::measuring;
use crate::pipeline::meter::Site;
use crate::vendors::hip::{PLATFORM, SETUP, call};
use gputrail_model::counters::LaunchId;
use gputrail_protocol::settings::Delivery;
use gputrail_sys::rocprofiler::*;
use rustc_hash::FxHashMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

/// The sdk spends 34 times a buffer's size on it.
const BUFFER_BYTES: usize = 64 << 10;

type Dispatch = rocprofiler_dispatch_counting_service_data_t;

/// A kernel's records, as far as they have come.
struct Group {
    duration: Option<u64>,
    expected: usize,
    records: Vec<(u64, f64)>,
}

pub struct Dispatches {
    pub context: rocprofiler_context_id_t,
    buffer: Option<rocprofiler_buffer_id_t>,
    /// By kernel id. The filters need a name before the launch.
    symbols: Mutex<FxHashMap<u64, Arc<[u8]>>>,
    /// By dispatch id. A flush may split a kernel's records.
    groups: Mutex<FxHashMap<u64, Group>>,
}

fn current() -> Option<&'static Dispatches> {
    SETUP.get()?.counters()?.dispatches.as_ref()
}

impl Dispatches {
    /// It has a context of its own, because kernels run one at a time while that is started.
    pub fn configure(api: &Rocprofiler, delivery: Delivery) -> Result<Self, String> {
        let (mut context, mut buffer) = (rocprofiler_context_id_t { handle: 0 }, None);
        call!(api, rocprofiler_create_context(&mut context))?;
        if delivery == Delivery::Buffered {
            let (buffer, policy) =
                (buffer.insert(Default::default()), ROCPROFILER_BUFFER_POLICY_LOSSLESS);
            let watermark = BUFFER_BYTES / 2;
            call!(
                api,
                rocprofiler_create_buffer(
                    context,
                    BUFFER_BYTES,
                    watermark,
                    policy,
                    Some(on_buffer),
                    null_mut(),
                    buffer
                )
            )?;
            call!(
                api,
                rocprofiler_configure_buffer_dispatch_counting_service(
                    context,
                    *buffer,
                    Some(on_dispatch),
                    null_mut()
                )
            )?;
        } else {
            call!(
                api,
                rocprofiler_configure_callback_dispatch_counting_service(
                    context,
                    Some(on_dispatch),
                    null_mut(),
                    Some(on_records),
                    null_mut()
                )
            )?;
        }
        Ok(Self { context, buffer, symbols: Mutex::default(), groups: Mutex::default() })
    }

    pub fn flush(&self, api: &Rocprofiler) {
        self.buffer.into_iter().for_each(|buffer| _ = call!(api, rocprofiler_flush_buffer(buffer)));
    }

    pub fn learn(&self, kernel: u64, name: &[u8]) {
        // These are shown as the copies and memsets that they are.
        if !name.starts_with(b"__amd_rocclr_copy") && !name.starts_with(b"__amd_rocclr_fill") {
            locked(&self.symbols).insert(kernel, name.into());
        }
    }

    pub fn forget(&self, kernel: u64) {
        locked(&self.symbols).remove(&kernel);
    }
}

/// Runs on the launching thread. A config left at 0 skips the kernel.
unsafe extern "C" fn on_dispatch(
    dispatch: Dispatch,
    config: *mut rocprofiler_counter_config_id_t,
    _: *mut rocprofiler_user_data_t,
    _: *mut c_void,
) {
    let chosen = contained(|| {
        let info = dispatch.dispatch_info;
        let measurer = measuring::current()?;
        let symbol = locked(&current()?.symbols).get(&info.kernel_id)?.clone();
        let site = Site { device: info.agent_id.handle, context: 0 };
        let mut launch = measurer.choose(&PLATFORM, site, &symbol, info.dispatch_id as u32)?;
        let set = launch.config::<Passes>()?;
        let is_wanted = |source: &u64| {
            (0..).zip(&set.sources).any(|(index, own)| own == source && launch.wants(index))
        };
        let useful: Vec<_> =
            set.passes.iter().filter(|pass| pass.sources.iter().any(is_wanted)).collect();
        let pass =
            useful.get(launch.take_turn() % useful.len().max(1)).copied().or(set.passes.first())?;
        (launch.announce() && measurer.park(launch)).then_some(pass.id)
    });
    // SAFETY: the sdk passes a place for the answer.
    unsafe { *config = chosen.flatten().unwrap_or_default() };
}

fn duration(start: u64, end: u64) -> Option<u64> {
    end.checked_sub(start).filter(|_| start != 0)
}

fn finish(dispatch: u64, Group { duration, records, .. }: Group) -> Option<()> {
    let launch = measuring::current()?.unpark(LaunchId(PLATFORM.api, dispatch as u32))?;
    let set = launch.config::<Passes>()?;
    launch.finish(move || {
        let mut all = instances(set.api, &set.sources, &records)?;
        let from_times =
            set.sources.iter().zip(&mut all).filter(|(source, _)| **source == FROM_TIMES);
        from_times.for_each(|(_, list)| list.extend(duration.map(|duration| duration as f64)));
        Ok(all)
    });
    Some(())
}

unsafe extern "C" fn on_records(
    dispatch: Dispatch,
    records: *mut rocprofiler_counter_record_t,
    count: usize,
    _: rocprofiler_user_data_t,
    _: *mut c_void,
) {
    contained(|| {
        // SAFETY: the sdk passes `count` records.
        let records = (0..count).map(|index| unsafe { *records.add(index) });
        let group = Group {
            duration: duration(dispatch.start_timestamp, dispatch.end_timestamp),
            expected: count,
            records: records.map(|record| (record.id, record.counter_value)).collect(),
        };
        finish(dispatch.dispatch_info.dispatch_id, group)
    });
}

unsafe extern "C" fn on_buffer(
    _: rocprofiler_context_id_t,
    _: rocprofiler_buffer_id_t,
    headers: *mut *mut rocprofiler_record_header_t,
    count: usize,
    _: *mut c_void,
    _dropped: u64,
) {
    // SAFETY: the sdk passes `count` headers, and the category and kind say what a payload is.
    contained(|| unsafe {
        let groups = &mut *locked(&current()?.groups);
        for header in (0..count).filter_map(|index| (*headers.add(index)).as_ref()) {
            let dispatch = match (header.category, header.kind) {
                (
                    ROCPROFILER_BUFFER_CATEGORY_COUNTERS,
                    ROCPROFILER_COUNTER_RECORD_PROFILE_COUNTING_DISPATCH_HEADER,
                ) => {
                    let first =
                        &*header.payload.cast::<rocprofiler_dispatch_counting_service_record_t>();
                    let duration = duration(first.start_timestamp, first.end_timestamp);
                    let group = Group {
                        duration,
                        expected: first.num_records as usize,
                        records: Vec::new(),
                    };
                    groups.insert(first.dispatch_info.dispatch_id, group);
                    first.dispatch_info.dispatch_id
                }
                (ROCPROFILER_BUFFER_CATEGORY_COUNTERS, ROCPROFILER_COUNTER_RECORD_VALUE) => {
                    let record = &*header.payload.cast::<rocprofiler_counter_record_t>();
                    let group = groups.get_mut(&record.dispatch_id);
                    group
                        .into_iter()
                        .for_each(|group| group.records.push((record.id, record.counter_value)));
                    record.dispatch_id
                }
                _ => continue,
            };
            if groups.get(&dispatch).is_some_and(|group| group.records.len() >= group.expected) {
                groups.remove(&dispatch).and_then(|group| finish(dispatch, group));
            }
        }
        Some(())
    });
}
