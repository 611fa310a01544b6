//! Calls into CUPTI's profiler, and what its failures mean to a user.

use crate::host::threads::locked;
use crate::pipeline::meter::Config;
use crate::vendors::places::path_of;
use gputrail_sys::cupti::*;
use gputrail_sys::cupti_profiler::Profiler;
use gputrail_sys::loader;
use gputrail_sys::profiler_calls::Params;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

pub struct Api {
    functions: Profiler,
    pub version: u32,
    kept_samplers: Mutex<BTreeMap<usize, KeptSampler>>,
}

/// A sampler that this release cannot safely disable. It holds its GPU's counters until exit.
pub struct KeptSampler {
    pub object: usize,
    /// The last one that CUPTI took, since it keeps the address.
    pub config: Option<Config>,
}

#[derive(Clone, Copy)]
pub struct Failure {
    function: &'static str,
    /// None if this release lacks the function.
    pub status: Option<CUptiResult>,
}

impl From<Failure> for String {
    fn from(Failure { function, status }: Failure) -> Self {
        match status {
            None => format!("libcupti has no {function}; counters need CUDA 12.6 or later"),
            Some(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES) => {
                "NVIDIA's counters need a privilege: run as root (in a container, with \
                CAP_SYS_ADMIN), or load the driver with NVreg_RestrictProfilingToAdminUsers=0"
                    .into()
            }
            Some(CUPTI_ERROR_HARDWARE_BUSY) => {
                "another tool or process holds this GPU's counters: stop it, or for DCGM run \
                `dcgmi profile --pause`"
                    .into()
            }
            Some(CUPTI_ERROR_NOT_INITIALIZED) => {
                format!(
                    "{function} failed: CUPTI cannot start; it needs libnvperf_host.so and libnvperf_target.so"
                )
            }
            Some(status) => format!("{function} failed with error {status}"),
        }
    }
}

impl Api {
    pub fn open(cupti: &Cupti) -> Option<Self> {
        let path = path_of(*cupti.cuptiSubscribe.as_ref().ok()? as usize)?;
        // libcupti does not look beside itself for these, but takes them once they are loaded.
        for name in ["libnvperf_host.so", "libnvperf_target.so"] {
            if loader::mapped(name).is_none() {
                // SAFETY: their initialisers start nothing.
                let _ = unsafe { loader::load(path.with_file_name(name)) };
            }
        }
        // SAFETY: it is the library that has CUPTI's other functions.
        let functions = unsafe { Profiler::from_library(loader::mapped(&path)?) }.ok()?;
        // With no driver, the newest releases do not tell it.
        let mut version = u32::MAX;
        if let Ok(get_version) = cupti.cuptiGetVersion {
            // SAFETY: `version` is valid for the write.
            unsafe { get_version(&mut version) };
        }
        Some(Self { functions, version, kept_samplers: Mutex::default() })
    }

    /// By device.
    pub fn kept_samplers(&self) -> MutexGuard<'_, BTreeMap<usize, KeptSampler>> {
        locked(&self.kept_samplers)
    }

    /// Gives the struct back even on failure, since some failures fill it in.
    ///
    /// # Safety
    /// The pointers in `params` must be valid for its function.
    pub unsafe fn invoke<P: Params>(&self, mut params: P) -> (P, Result<(), Failure>) {
        *params.stated_size() = P::size_in(self.version);
        let function = P::function(&self.functions);
        // SAFETY: the caller vouches for the struct.
        let status = function.map(|function| unsafe { function(&mut params) });
        let failure = Failure { function: P::FUNCTION, status };
        (params, if status == Some(CUPTI_SUCCESS) { Ok(()) } else { Err(failure) })
    }
}

/// Calls the function that takes this struct, with the other fields zero. Gives the struct and
/// the result.
macro_rules! invoke {
    ($api:expr, $params:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        let params = $params { $($field: $value,)* ..Default::default() };
        // SAFETY: each caller's pointers outlive the call, and have the lengths given with them.
        unsafe { $api.invoke(params) }
    }};
}

/// As `invoke`, with the struct as the result.
macro_rules! call {
    ($($arguments:tt)*) => {{
        let (params, result) = $crate::vendors::cuda::counters::api::invoke!($($arguments)*);
        result.map(|()| params)
    }};
}
pub(super) use {call, invoke};
