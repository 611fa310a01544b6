//! The names and categories of the functions that the sdk can report. Their numbers differ between
//! releases, so they are asked for.

use super::platform::PLATFORM;
use super::sdk::{Sdk, call};
use crate::host::log;
use crate::host::threads::contained;
use crate::vendors::c_strings::c_text;
use crate::vendors::lookback_calls::LookbackCalls;
use gputrail_model::interest::Interest;
use gputrail_model::kinds::{CallKind, can_explain_a_stall, never_submits};
use gputrail_model::names::Name;
use gputrail_model::records::{Function, Layer};
use gputrail_sys::hip_arguments::{self, Arguments};
use gputrail_sys::rocprofiler::*;
use std::ffi::{c_int, c_void};

pub type TracingKind = rocprofiler_callback_tracing_kind_t;

const KINDS: [(TracingKind, Interest); 8] = [
    (ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API, Interest::HIP_RUNTIME),
    (ROCPROFILER_CALLBACK_TRACING_HIP_COMPILER_API, Interest::NONE),
    (ROCPROFILER_CALLBACK_TRACING_HSA_CORE_API, Interest::HSA),
    (ROCPROFILER_CALLBACK_TRACING_HSA_AMD_EXT_API, Interest::HSA),
    (ROCPROFILER_CALLBACK_TRACING_HSA_IMAGE_EXT_API, Interest::HSA),
    (ROCPROFILER_CALLBACK_TRACING_HSA_FINALIZE_EXT_API, Interest::HSA),
    (ROCPROFILER_CALLBACK_TRACING_RCCL_API, Interest::RCCL),
    (ROCPROFILER_CALLBACK_TRACING_SCRATCH_MEMORY, Interest::SCRATCH),
];

const NOISY: [&str; 12] = [
    "hipGetDevice",
    "hipSetDevice",
    "hipGetLastError",
    "hipPeekAtLastError",
    "__hipPushCallConfiguration",
    "__hipPopCallConfiguration",
    "hipCtxSetCurrent",
    "hipEventRecord",
    "hipEventQuery",
    "hipEventCreateWithFlags",
    "hipGetDeviceProperties",
    "hipModuleGetFunction",
];
/// These return something other than an error code.
const WITHOUT_RESULT: [&str; 8] = [
    "hipGetErrorName",
    "hipGetErrorString",
    "hipApiName",
    "hipKernelNameRef",
    "hipKernelNameRefByPtr",
    "hipCreateChannelDesc",
    "hipGetStreamDeviceId",
    "hipGetCmdName",
];

pub struct Operation {
    pub kind: TracingKind,
    pub number: u16,
    pub function: Function,
    /// The sessions that need the call seen. One that submits work also gives that work its stream.
    pub needed_by: Interest,
    pub arguments: Option<&'static Arguments>,
    pub has_result: bool,
    /// Whether the null stream means the calling thread's own.
    pub has_own_stream: bool,
    /// Whether a wrapper of ours sees it, in the place of the sdk's callback.
    pub is_wrapped: bool,
}

/// By kind, then by operation.
pub struct Functions(Vec<Vec<Option<Operation>>>);

impl Functions {
    pub fn list(sdk: &Sdk, lookback: Option<LookbackCalls>) -> Self {
        let mut kinds: Vec<Vec<_>> = Vec::new();
        for (kind, category) in KINDS {
            let numbers = operations(sdk, kind).unwrap_or_else(|why| {
                let report = if category == Interest::HIP_RUNTIME { log::say } else { log::note };
                report(format!("some ROCm calls are not traced: {why}"));
                Vec::new()
            });
            kinds.resize_with(kinds.len().max(kind as usize + 1), Vec::new);
            let table = &mut kinds[kind as usize];
            for number in numbers.into_iter().filter_map(|number| u16::try_from(number).ok()) {
                table.resize_with(table.len().max(number as usize + 1), || None);
                table[number as usize] = name(sdk, kind, number.into())
                    .map(|name| describe(kind, number, &name, category, lookback));
            }
        }
        Self(kinds)
    }

    #[inline]
    pub fn get(&self, kind: TracingKind, number: i32) -> Option<&Operation> {
        self.0.get(kind as usize)?.get(number as usize)?.as_ref()
    }

    pub fn all(&self) -> impl Iterator<Item = &Operation> {
        self.0.iter().flatten().flatten()
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Operation> {
        self.0.iter_mut().flatten().flatten()
    }
}

fn describe(
    kind: TracingKind,
    number: u16,
    raw_name: &str,
    category: Interest,
    lookback: Option<LookbackCalls>,
) -> Operation {
    let name = without_suffixes(raw_name);
    let is_hip = kind == ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API;
    let category = if NOISY.contains(&name) { Interest::HIP_RUNTIME_DEBUG } else { category };
    let arguments = hip_arguments::find(raw_name).filter(|_| is_hip);
    let submits = arguments.is_some() || is_hip && name.contains("Launch") && !never_submits(name);
    // Work takes the id of the HIP call around an HSA call, if there is one.
    let may_submit = is_hip && !never_submits(name)
        || name.contains("async_copy")
        || name.contains("signal_store");
    let is_minor = category == Interest::HIP_RUNTIME && !submits && !can_explain_a_stall(name);
    let mut needed_by = if is_minor { Interest::HIP_MINOR_CALLS } else { category };
    let mut category = category;
    if submits {
        needed_by = needed_by.with(Interest::HIP_WORK);
    }
    let is_noisy = category == Interest::HIP_RUNTIME_DEBUG;
    if is_hip && lookback.is_some_and(|calls| calls.trigger_names(name, is_noisy)) {
        needed_by = needed_by.with(Interest::LOOKBACK);
        category = category.with(Interest::LOOKBACK);
    }
    Operation {
        kind,
        number,
        function: Function {
            name: Name::new(name),
            platform: &PLATFORM,
            category,
            layer: Layer::Plain,
            may_submit,
            kind: CallKind::of(name),
        },
        needed_by,
        arguments,
        has_result: is_hip && !WITHOUT_RESULT.contains(&name),
        has_own_stream: raw_name.ends_with("_spt"),
        is_wrapped: false,
    }
}

/// A version is `R` and four digits, or `_v2`; `_spt` marks the per-thread default stream.
fn without_suffixes(name: &str) -> &str {
    let name = name.trim_end_matches("_spt").trim_end_matches("_v2");
    match name.rsplit_once("R0") {
        Some((start, digits)) if digits.len() == 3 && digits.parse::<u32>().is_ok() => start,
        _ => name,
    }
}

fn operations(sdk: &Sdk, kind: TracingKind) -> Result<Vec<i32>, String> {
    unsafe extern "C" fn collect(_: TracingKind, number: i32, out: *mut c_void) -> c_int {
        // SAFETY: `out` is the vector below.
        contained(|| unsafe { (*out.cast::<Vec<i32>>()).push(number) });
        0
    }
    let mut numbers = Vec::<i32>::new();
    call!(
        sdk,
        rocprofiler_iterate_callback_tracing_kind_operations(
            kind,
            Some(collect),
            (&raw mut numbers).cast()
        )
    )?;
    Ok(numbers)
}

fn name(sdk: &Sdk, kind: TracingKind, number: i32) -> Option<String> {
    let mut name = std::ptr::null();
    let mut length = 0;
    call!(
        sdk,
        rocprofiler_query_callback_tracing_kind_operation_name(
            kind,
            number,
            &mut name,
            &mut length
        )
    )
    .ok()?;
    // SAFETY: it is still null, or a string that the sdk keeps.
    Some(unsafe { c_text(name) }).filter(|name| !name.is_empty())
}
