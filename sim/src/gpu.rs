//! A simulated vendor, as a program uses it, and the count of what the program did with it.

use anyhow::{Result, anyhow};
use gputrail_sim_common::workload::{self, Annotation, Call, Kernel, Machine, Work, WorkKind};
use gputrail_sys::loader;
use serde::{Deserialize, Serialize};
use std::ffi::{CString, c_void};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Cuda,
    Hip,
}

impl Vendor {
    pub fn machine(self) -> Machine {
        if self == Self::Cuda { Machine::nvidia() } else { Machine::amd() }
    }

    pub fn prefix(self) -> &'static str {
        if self == Self::Cuda { "cuda" } else { "hip" }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    pub kernels: u64,
    pub copies: u64,
    pub memsets: u64,
    pub api_calls: u64,
    pub kernel_time_ns: u64,
}

impl Totals {
    pub fn count(&mut self, work: &Work) {
        match work.kind {
            WorkKind::Kernel => {
                self.kernels += 1;
                self.kernel_time_ns += work.duration;
            }
            WorkKind::Memset => self.memsets += 1,
            _ => self.copies += 1,
        }
    }
}

impl std::iter::Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            kernels: sum.kernels + part.kernels,
            copies: sum.copies + part.copies,
            memsets: sum.memsets + part.memsets,
            api_calls: sum.api_calls + part.api_calls,
            kernel_time_ns: sum.kernel_time_ns + part.kernel_time_ns,
        })
    }
}

/// The last line of a run: its totals, and the members of `more`.
pub fn summary(vendor: Vendor, totals: Totals, mut more: serde_json::Value) -> serde_json::Value {
    (more["simulated"], more["vendor"]) = (true.into(), vendor.prefix().into());
    let totals = serde_json::json!(totals);
    totals.as_object().into_iter().flatten().for_each(|(key, value)| more[key] = value.clone());
    more
}

#[derive(Clone, Copy)]
pub struct Gpu(&'static workload::Vendor);

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).expect("no zero byte is left")
}

impl Gpu {
    pub fn load(vendor: Vendor) -> Result<Self> {
        let name = if vendor == Vendor::Cuda {
            "libgputrail_sim_cuda.so"
        } else {
            "libgputrail_sim_rocprofiler.so"
        };
        let path = std::env::current_exe()?.with_file_name(name);
        // SAFETY: it is our own library, which exports a `Vendor` and is never unloaded.
        let table = unsafe {
            loader::load(&path)
                .and_then(|library| Ok(&**library.get::<*const workload::Vendor>(b"gputrail_sim")?))
        };
        table.map(Self).map_err(|error| {
            anyhow!("{}; `cargo build --release` makes it", loader::reason(&error))
        })
    }

    pub fn function(self, name: &str) -> u32 {
        // SAFETY: the name outlives the call.
        unsafe { (self.0.function)(c_string(name).as_ptr()) }
    }

    pub fn open(self, machine: &Machine) {
        // SAFETY: the machine outlives the call.
        unsafe { (self.0.open)(machine) }
    }

    /// It is never unloaded.
    pub fn kernel(self, name: &str, registers: u32, static_shared: u32) -> *const Kernel {
        // SAFETY: the name outlives the call.
        unsafe { (self.0.load)(c_string(name).as_ptr(), registers, static_shared) }
    }

    /// Each kernel in `work` must come from `kernel`. `body` runs inside the call.
    pub fn call(self, call: Call, work: &[Work], totals: &mut Totals, mut body: &mut dyn FnMut()) {
        unsafe extern "C" fn run(body: *mut c_void) {
            // SAFETY: it is the closure below, which outlives the call.
            unsafe { (*body.cast::<&mut dyn FnMut()>())() }
        }
        totals.api_calls += u64::from(call.function != workload::UNSEEN);
        work.iter().for_each(|work| totals.count(work));
        let call = Call {
            work: work.as_ptr(),
            work_count: work.len(),
            body: Some(run),
            argument: (&raw mut body).cast(),
            ..call
        };
        // SAFETY: all that the call points to outlives it.
        unsafe { (self.0.call)(&call) };
    }

    pub fn finish(self, times: &[[u64; 2]]) {
        // SAFETY: the times outlive the call.
        unsafe { (self.0.finish)(times.as_ptr(), times.len()) }
    }

    pub fn synchronize(self) {
        (self.0.synchronize)();
    }

    pub fn annotate(self, what: Annotation, name: &std::ffi::CStr) {
        // SAFETY: the name outlives the call.
        unsafe { (self.0.annotate)(what, name.as_ptr(), 0) };
    }

    pub fn in_range<T>(self, name: &std::ffi::CStr, body: impl FnOnce() -> T) -> T {
        self.annotate(Annotation::Push, name);
        let result = body();
        self.annotate(Annotation::Pop, name);
        result
    }
}
