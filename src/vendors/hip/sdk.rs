//! Calls into rocprofiler-sdk, and the words for their failures.

use crate::vendors::c_strings::c_text;
use crate::vendors::places::path_of;
use gputrail_protocol::host::clock;
use gputrail_sys::rocprofiler::*;
use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The sdk's own version, not ROCm's: 10,000 times the major, 100 times the minor, and the patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32);

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self(major * 10_000 + minor * 100 + patch)
    }

    /// Even the client id has another layout in other major versions.
    pub fn is_supported(self) -> bool {
        (Self::new(1, 0, 0)..Self::new(2, 0, 0)).contains(&self)
    }

    /// Whether the kernels that are submitted together are reported only when the last has ended. Such
    /// an sdk does not wait for the GPU at exit either.
    pub fn completes_by_batch(self) -> bool {
        self >= Self::new(1, 3, 0)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}.{}", self.0 / 10_000, self.0 / 100 % 100, self.0 % 100)
    }
}

/// Relaxed, both flags: they guard no memory.
pub struct Sdk {
    pub api: Rocprofiler,
    pub version: Version,
    is_finalized: AtomicBool,
    is_inherited: AtomicBool,
}

impl Sdk {
    pub fn new(api: Rocprofiler, version: Version) -> Self {
        Self { api, version, is_finalized: false.into(), is_inherited: false.into() }
    }

    /// The sdk has stopped our contexts, and takes no more calls.
    pub fn finalize(&self) {
        self.is_finalized.store(true, Relaxed);
    }

    pub fn is_finalized(&self) -> bool {
        self.is_finalized.load(Relaxed)
    }

    /// Whether the sdk has begun to shut down, which it does long before it tells its tools.
    pub fn is_finalizing(&self) -> bool {
        let mut status = 0;
        call!(self, rocprofiler_is_finalized(&mut status)).is_ok() && status != 0
    }

    /// The file that it was loaded from.
    pub fn path(&self) -> Option<PathBuf> {
        path_of(*self.api.rocprofiler_create_context.as_ref().ok()? as usize)
    }

    /// A forked child has neither counters nor a thread trace: their locks may have been held, and the
    /// sdk's threads are gone.
    pub fn inherit(&self) {
        self.is_inherited.store(true, Relaxed);
    }

    pub fn is_inherited(&self) -> bool {
        self.is_inherited.load(Relaxed)
    }

    /// The sdk's clock, so that calls and GPU work are sure to agree.
    #[inline]
    pub fn now(&self) -> u64 {
        let mut time = 0;
        match self.api.rocprofiler_get_timestamp {
            // SAFETY: `time` is valid for the write.
            Ok(read) if unsafe { read(&mut time) } == ROCPROFILER_STATUS_SUCCESS => time,
            _ => clock::now(),
        }
    }

    pub fn create_context(&self) -> Result<rocprofiler_context_id_t, String> {
        let mut context = rocprofiler_context_id_t { handle: 0 };
        call!(self, rocprofiler_create_context(&mut context))?;
        Ok(context)
    }

    /// An empty list of operations means all of them.
    pub fn trace(
        &self,
        context: rocprofiler_context_id_t,
        kind: rocprofiler_callback_tracing_kind_t,
        operations: &[u32],
        callback: Callback,
    ) -> Result<(), String> {
        let list = if operations.is_empty() { std::ptr::null() } else { operations.as_ptr() };
        call!(
            self,
            rocprofiler_configure_callback_tracing_service(
                context,
                kind,
                list.cast(),
                operations.len(),
                Some(callback),
                std::ptr::null_mut()
            )
        )
    }

    pub fn check(&self, function: &str, status: rocprofiler_status_t) -> Result<(), String> {
        match status {
            ROCPROFILER_STATUS_SUCCESS => Ok(()),
            ROCPROFILER_STATUS_ERROR_CONTEXT_CONFLICT => Err(
                "another tool holds the GPU's counters; take it out of ROCP_TOOL_LIBRARIES, or stop it"
                    .into(),
            ),
            ROCPROFILER_STATUS_ERROR_PERMISSION_DENIED => {
                Err("AMD's counters need a privilege: run as root, or with CAP_PERFMON".into())
            }
            _ => {
                let get_name = self.api.rocprofiler_get_status_name.as_ref();
                // SAFETY: the sdk gives null or a string that it keeps.
                let name = get_name.map(|get_name| unsafe { c_text(get_name(status)) });
                Err(format!("{function} failed: {} ({status})", name.unwrap_or_default()))
            }
        }
    }
}

pub type Record = rocprofiler_callback_tracing_record_t;
pub type UserData = rocprofiler_user_data_t;
pub type Callback = unsafe extern "C" fn(Record, *mut UserData, *mut std::ffi::c_void);

/// Calls an sdk function, and gives the words for its failure.
macro_rules! call {
    ($sdk:expr, $function:ident($($argument:expr),*)) => {
        match $sdk.api.$function {
            // SAFETY: the signature is the sdk's, and each caller's pointers outlive their use.
            Ok(function) => $sdk.check(stringify!($function), unsafe { function($($argument),*) }),
            Err(_) => Err(concat!("rocprofiler-sdk has no ", stringify!($function)).to_owned()),
        }
    };
}
pub(super) use call;
