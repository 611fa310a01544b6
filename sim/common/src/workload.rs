//! How a program tells a simulated vendor what to do. Both vendors export `gputrail_sim`, a `Vendor`,
//! so one program runs on either. `tests/hosts/sim.h` says the same in C.

use std::ffi::{CString, c_char, c_void};

#[repr(C)]
pub struct Vendor {
    /// A handle for an API function. A name that the vendor does not list must come before `open`.
    pub function: unsafe extern "C" fn(name: *const c_char) -> u32,
    /// Starts the vendor, which loads the tool. Null gives its usual machine.
    pub open: unsafe extern "C" fn(machine: *const Machine),
    /// Loads a module that holds one kernel.
    pub load: unsafe extern "C" fn(
        name: *const c_char,
        registers: u32,
        static_shared: u32,
    ) -> *const Kernel,
    pub unload: unsafe extern "C" fn(kernel: *const Kernel),
    /// False if the vendor cannot be used in this process.
    pub call: unsafe extern "C" fn(call: *const Call) -> bool,
    /// Gives work that has a ticket its start and end: ticket 1 takes the first pair. Tickets past
    /// the last pair stay unfinished, until a later call with a longer list.
    pub finish: unsafe extern "C" fn(times: *const [u64; 2], count: usize),
    pub synchronize: extern "C" fn(),
    /// NVTX or ROCTx. `id` and the result are those of started ranges.
    pub annotate: unsafe extern "C" fn(what: Annotation, text: *const c_char, id: u64) -> u64,
    /// How many things a tool has turned on and not off again.
    pub enabled: extern "C" fn() -> u32,
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub enum Annotation {
    Mark,
    Push,
    Pop,
    Start,
    End,
    NameThread,
}

/// Some GPUs of one model.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Machine {
    /// Ends with a zero byte.
    pub model: [u8; 96],
    pub gpus: u32,
    pub major: u32,
    pub minor: u32,
    pub multiprocessors: u32,
    pub threads: u32,
    pub registers: u32,
    pub shared_bytes: u32,
    pub memory_bytes: u64,
}

impl Machine {
    pub fn nvidia() -> Self {
        let (threads, registers, shared_bytes, memory_bytes) = (2048, 65_536, 233_472, 80 << 30);
        Self {
            model: [0; 96],
            gpus: 8,
            major: 9,
            minor: 0,
            multiprocessors: 132,
            threads,
            registers,
            shared_bytes,
            memory_bytes,
        }
        .named("NVIDIA H100")
    }

    pub fn amd() -> Self {
        let (registers, shared_bytes, memory_bytes) = (131_072, 65_536, 192 << 30);
        Self {
            minor: 4,
            multiprocessors: 304,
            registers,
            shared_bytes,
            memory_bytes,
            ..Self::nvidia()
        }
        .named("AMD Instinct MI300X")
    }

    /// The label goes wherever the GPU's name does: into traces and reports.
    pub fn named(self, name: &str) -> Self {
        let (text, mut model) =
            (format!("{} (simulated)", &name[..name.floor_char_boundary(80)]), [0; 96]);
        model[..text.len()].copy_from_slice(text.as_bytes());
        Self { model, ..self }
    }
}

pub struct Kernel {
    pub name: CString,
    pub registers: u32,
    pub static_shared: u32,
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub enum WorkKind {
    #[default]
    Kernel,
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    Peer,
    Memset,
    PageableToDevice,
    DeviceToPageable,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub kind: WorkKind,
    pub device: u32,
    pub stream: u32,
    /// Not 0 for work that runs until `finish` gives its times.
    pub ticket: u32,
    pub kernel: *const Kernel,
    /// 0 has it start when its stream is free.
    pub start: u64,
    pub duration: u64,
    /// With a `start`: the real time at which it counts as finished.
    pub due: u64,
    pub bytes: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
}

/// Stands for a call that was made before any tool could see it.
pub const UNSEEN: u32 = u32::MAX;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Call {
    pub function: u32,
    pub result: u32,
    /// Not 0 for a graph launch, whose work is the graph's nodes.
    pub graph: u32,
    /// 0 has the real clock time the call.
    pub start: u64,
    pub duration: u64,
    pub work: *const Work,
    pub work_count: usize,
    /// Runs inside the call, after its work is submitted.
    pub body: Option<unsafe extern "C" fn(*mut c_void)>,
    pub argument: *mut c_void,
}

impl Call {
    /// # Safety
    /// `work` must point to `work_count` items.
    #[inline]
    pub unsafe fn work(&self) -> &[Work] {
        if self.work_count == 0 {
            &[]
        } else {
            // SAFETY: the caller vouches for it.
            unsafe { std::slice::from_raw_parts(self.work, self.work_count) }
        }
    }

    /// # Safety
    /// `body` must take `argument`.
    #[inline]
    pub unsafe fn run_body(&self) {
        if let Some(body) = self.body {
            // SAFETY: the caller vouches for it.
            unsafe { body(self.argument) };
        }
    }
}

/// The private link between the simulated driver and CUPTI, which attaches on its first use.
#[repr(C)]
pub struct Profiler {
    pub call: unsafe extern "C" fn(call: *const Call),
    pub finish: unsafe extern "C" fn(times: *const [u64; 2], count: usize),
    pub enabled: extern "C" fn() -> u32,
    pub synchronize: extern "C" fn(),
    pub in_callback: extern "C" fn() -> bool,
    pub context_created: extern "C" fn(device: u32),
}

/// Marks the handle of a CUDA driver function, as against a runtime one. The rest is CUPTI's id.
pub const DRIVER_FUNCTION: u32 = 1 << 16;
