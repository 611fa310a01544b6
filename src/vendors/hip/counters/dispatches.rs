//! The sdk's dispatch counting. Its callback form and its buffered form both end in `finish`.

use super::passes::{FROM_TIMES, Passes, instances};
use crate::host::threads::{contained, locked};
use crate::measuring;
use crate::pipeline::meter::Site;
use crate::vendors::hip::platform::PLATFORM;
use crate::vendors::hip::sdk::{Sdk, UserData, call};
use crate::vendors::hip::symbols::Builtin;
use gputrail_model::counters::LaunchId;
use gputrail_protocol::settings::Delivery;
use gputrail_sys::rocprofiler::*;
use rustc_hash::FxHashMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, OnceLock};

/// The sdk spends 34 times a buffer's size on it.
const BUFFER_BYTES: usize = 64 << 10;

type DispatchData = rocprofiler_dispatch_counting_service_data_t;

/// A kernel's records, as far as they have come.
struct Group {
    duration: Option<u64>,
    expected: usize,
    records: Vec<(u64, f64)>,
}

pub struct Dispatches {
    sdk: &'static Sdk,
    /// It is a context of its own, because kernels run one at a time while it is started.
    pub context: rocprofiler_context_id_t,
    buffer: OnceLock<rocprofiler_buffer_id_t>,
    /// By kernel id. The filters need a name before the launch.
    symbols: Mutex<FxHashMap<u64, Arc<[u8]>>>,
    /// By dispatch id. A flush may split a kernel's records.
    groups: Mutex<FxHashMap<u64, Group>>,
}

impl Dispatches {
    pub fn configure(sdk: &'static Sdk, delivery: Delivery) -> Result<&'static Self, String> {
        let dispatches: &Self = Box::leak(Box::new(Self {
            sdk,
            context: sdk.create_context()?,
            buffer: OnceLock::new(),
            symbols: Mutex::default(),
            groups: Mutex::default(),
        }));
        if delivery == Delivery::Buffered {
            dispatches.configure_buffer()?;
        } else {
            dispatches.configure_callback()?;
        }
        Ok(dispatches)
    }

    fn configure_buffer(&'static self) -> Result<(), String> {
        let mut buffer = rocprofiler_buffer_id_t::default();
        let watermark = BUFFER_BYTES / 2;
        call!(
            self.sdk,
            rocprofiler_create_buffer(
                self.context,
                BUFFER_BYTES,
                watermark,
                ROCPROFILER_BUFFER_POLICY_LOSSLESS,
                Some(on_buffer),
                self.as_argument(),
                &mut buffer
            )
        )?;
        self.buffer.get_or_init(|| buffer);
        call!(
            self.sdk,
            rocprofiler_configure_buffer_dispatch_counting_service(
                self.context,
                buffer,
                Some(on_dispatch),
                self.as_argument()
            )
        )
    }

    fn configure_callback(&'static self) -> Result<(), String> {
        call!(
            self.sdk,
            rocprofiler_configure_callback_dispatch_counting_service(
                self.context,
                Some(on_dispatch),
                self.as_argument(),
                Some(on_records),
                null_mut()
            )
        )
    }

    fn as_argument(&'static self) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    /// None in a forked child.
    ///
    /// # Safety
    /// `argument` must come from `as_argument`.
    unsafe fn from_argument(argument: *mut c_void) -> Option<&'static Self> {
        // SAFETY: the caller vouches for it.
        unsafe { argument.cast::<Self>().as_ref() }.filter(|this| !this.sdk.is_inherited())
    }

    pub fn flush(&self) {
        if let Some(&buffer) = self.buffer.get() {
            let _ = call!(self.sdk, rocprofiler_flush_buffer(buffer));
        }
    }

    pub fn learn(&self, kernel: u64, name: &[u8]) {
        // HIP's own kernels are shown as the copies and memsets that they are.
        if Builtin::named(name).is_none() {
            locked(&self.symbols).insert(kernel, name.into());
        }
    }

    pub fn forget(&self, kernel: u64) {
        locked(&self.symbols).remove(&kernel);
    }

    /// None if no session wants this launch measured.
    fn choose_config(
        &self,
        info: &rocprofiler_kernel_dispatch_info_t,
    ) -> Option<rocprofiler_counter_config_id_t> {
        let measurer = measuring::current()?;
        let symbol = locked(&self.symbols).get(&info.kernel_id)?.clone();
        let site = Site { device: info.agent_id.handle, context: 0 };
        let mut launch = measurer.choose(&PLATFORM, site, &symbol, info.dispatch_id as u32)?;
        let set = launch.config::<Passes>()?;
        let is_wanted = |source: &u64| {
            (0..).zip(&set.sources).any(|(index, own)| own == source && launch.wants(index))
        };
        let useful: Vec<_> =
            set.passes.iter().filter(|pass| pass.sources.iter().any(is_wanted)).collect();
        let turn = launch.take_turn();
        let pass =
            if useful.is_empty() { set.passes.first()? } else { useful[turn % useful.len()] };
        (launch.announce() && measurer.park(launch)).then_some(pass.id)
    }

    /// # Safety
    /// `header` must be the sdk's, with its payload.
    unsafe fn gather(&self, header: &rocprofiler_record_header_t) {
        if header.category != ROCPROFILER_BUFFER_CATEGORY_COUNTERS {
            return;
        }
        let mut groups = locked(&self.groups);
        let dispatch = match header.kind {
            ROCPROFILER_COUNTER_RECORD_PROFILE_COUNTING_DISPATCH_HEADER => {
                // SAFETY: the kind says what the payload is.
                let first: &rocprofiler_dispatch_counting_service_record_t =
                    unsafe { &*header.payload.cast() };
                let group = Group {
                    duration: duration(first.start_timestamp, first.end_timestamp),
                    expected: first.num_records as usize,
                    records: Vec::new(),
                };
                groups.insert(first.dispatch_info.dispatch_id, group);
                first.dispatch_info.dispatch_id
            }
            ROCPROFILER_COUNTER_RECORD_VALUE => {
                // SAFETY: the kind says what the payload is.
                let record: &rocprofiler_counter_record_t = unsafe { &*header.payload.cast() };
                if let Some(group) = groups.get_mut(&record.dispatch_id) {
                    group.records.push((record.id, record.counter_value));
                }
                record.dispatch_id
            }
            _ => return,
        };
        if groups.get(&dispatch).is_some_and(|group| group.records.len() >= group.expected)
            && let Some(group) = groups.remove(&dispatch)
        {
            finish(dispatch, group);
        }
    }
}

/// Runs on the launching thread. A config left at 0 skips the kernel.
unsafe extern "C" fn on_dispatch(
    dispatch: DispatchData,
    config: *mut rocprofiler_counter_config_id_t,
    _: *mut UserData,
    argument: *mut c_void,
) {
    // SAFETY: it is the argument that the service was given.
    let dispatches = unsafe { Dispatches::from_argument(argument) };
    let chosen = contained(|| dispatches?.choose_config(&dispatch.dispatch_info));
    // SAFETY: the sdk passes a place for the answer.
    unsafe { *config = chosen.flatten().unwrap_or_default() };
}

fn duration(start: u64, end: u64) -> Option<u64> {
    end.checked_sub(start).filter(|_| start != 0)
}

fn finish(dispatch: u64, Group { duration, records, .. }: Group) {
    let id = LaunchId(PLATFORM.api, dispatch as u32);
    let Some(launch) = measuring::current().and_then(|measurer| measurer.unpark(id)) else {
        return;
    };
    let Some(set) = launch.config::<Passes>() else { return };
    launch.finish(move || {
        let mut all = instances(set.sdk, &set.sources, &records)?;
        for (&source, values) in set.sources.iter().zip(&mut all) {
            if source == FROM_TIMES {
                values.extend(duration.map(|duration| duration as f64));
            }
        }
        Ok(all)
    });
}

unsafe extern "C" fn on_records(
    dispatch: DispatchData,
    records: *mut rocprofiler_counter_record_t,
    count: usize,
    _: UserData,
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
        finish(dispatch.dispatch_info.dispatch_id, group);
    });
}

unsafe extern "C" fn on_buffer(
    _: rocprofiler_context_id_t,
    _: rocprofiler_buffer_id_t,
    headers: *mut *mut rocprofiler_record_header_t,
    count: usize,
    argument: *mut c_void,
    _dropped: u64,
) {
    // SAFETY: it is the argument that the buffer was given, and the sdk passes `count` headers.
    contained(|| unsafe {
        let Some(dispatches) = Dispatches::from_argument(argument) else { return };
        for header in (0..count).filter_map(|index| (*headers.add(index)).as_ref()) {
            dispatches.gather(header);
        }
    });
}
