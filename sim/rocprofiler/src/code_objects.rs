//! Loading and unloading. Names are told once, to the contexts active then, and die with the callback.

use crate::agents;
use crate::contexts::{Event, next_id};
use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::workload::Kernel;
use gputrail_sim_common::{beside_us, first_device};
use gputrail_sys::rocprofiler::*;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

type Symbol = rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t;

#[derive(Default)]
struct Loaded {
    kernels: BTreeSet<usize>,
    /// HIP's own fill and copy kernels.
    builtins: Option<[usize; 2]>,
}

static FIRST_PROCESS: Mutex<Loaded> =
    Mutex::new(Loaded { kernels: BTreeSet::new(), builtins: None });
/// Relaxed: it changes only in a forked child, while that has one thread.
static LOADED: AtomicPtr<Mutex<Loaded>> =
    AtomicPtr::new(std::ptr::from_ref(&FIRST_PROCESS).cast_mut());

fn loaded() -> std::sync::MutexGuard<'static, Loaded> {
    // SAFETY: it points to a static or a leaked value.
    unsafe { &*LOADED.load(Relaxed) }.lock().unwrap()
}

pub fn in_forked_child() {
    LOADED.store(Box::into_raw(Box::default()), Relaxed);
}

static FIRST_DEVICE: LazyLock<u32> = LazyLock::new(first_device);
thread_local! {
    /// Set while code is loaded onto another GPU than the first.
    static DEVICE: Cell<Option<u32>> = const { Cell::new(None) };
}

/// HIP loads code onto a GPU when a program first uses that.
#[inline]
pub fn use_device(device: u32) {
    // Relaxed: it guards no memory.
    static USED: AtomicU64 = AtomicU64::new(0);
    let bit = 1 << (device % 64);
    if USED.load(Relaxed) & bit == 0
        && USED.fetch_or(bit, Relaxed) & bit == 0
        && device != *FIRST_DEVICE
    {
        DEVICE.set(Some(device));
        load_into(&mut loaded(), c"__amd_rocclr_initHeap", 16, 0);
        DEVICE.set(None);
    }
}

fn report(kernel: &Kernel, phase: rocprofiler_callback_phase_t) {
    // HIP's own kernels come from its library's file. The others' bytes are their names.
    let (in_file, bytes) = (kernel.name.to_bytes().starts_with(b"__amd"), kernel.name.clone());
    let uri = match in_file {
        true => format!(
            "file://{}#offset=1&size=3",
            beside_us("libgputrail_sim_rocprofiler.so").display().to_string().replace('%', "%25")
        ),
        false => format!("memory://simulated#id={}", kernel.id),
    };
    let uri = CString::new(uri).unwrap();
    let object = rocprofiler_callback_tracing_code_object_load_data_t {
        size: 88,
        code_object_id: kernel.id,
        agent_id: agents::gpu(DEVICE.get().unwrap_or(*FIRST_DEVICE)),
        uri: uri.as_ptr(),
        load_base: kernel.id << 16,
        load_size: 4096,
        storage_type: if in_file {
            ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_FILE
        } else {
            ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_MEMORY
        },
        memory_base: if in_file { 3 } else { bytes.as_ptr() as u64 },
        memory_size: bytes.count_bytes() as u64,
        ..Default::default()
    };
    let name = CString::new([kernel.name.to_bytes(), b".kd"].concat()).unwrap();
    let symbol = Symbol {
        size: if QUIRKS.short_records {
            std::mem::offset_of!(Symbol, sgpr_count) as u64
        } else {
            88
        },
        kernel_id: kernel.id,
        code_object_id: kernel.id,
        kernel_name: name.as_ptr(),
        group_segment_size: kernel.static_shared,
        arch_vgpr_count: kernel.registers,
        sgpr_count: kernel.registers.min(48),
        ..Default::default()
    };
    // The sdk's structs are longer than the parts that we declare.
    Event::new(ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT, ROCPROFILER_CODE_OBJECT_LOAD).once(
        phase,
        &Padded(object, [0; 4]),
        &[],
    );
    let event = Event::new(
        ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT,
        ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER,
    );
    event.once(phase, &Padded(symbol, [0; 4]), &[]);
}

#[repr(C)]
struct Padded<T>(T, [u64; 4]);

fn load_into(loaded: &mut Loaded, name: &CStr, registers: u32, static_shared: u32) -> usize {
    let kernel = Box::new(Kernel { name: name.into(), registers, static_shared, id: next_id() });
    report(&kernel, ROCPROFILER_CALLBACK_PHASE_ENTER);
    let address = Box::into_raw(kernel) as usize;
    loaded.kernels.insert(address);
    address
}

pub unsafe extern "C" fn load(
    name: *const c_char,
    registers: u32,
    static_shared: u32,
) -> *const Kernel {
    // SAFETY: the name is a C string.
    load_into(&mut loaded(), unsafe { CStr::from_ptr(name) }, registers, static_shared)
        as *const Kernel
}

pub fn builtin(fills: bool) -> *const Kernel {
    let mut loaded = loaded();
    let names = [c"__amd_rocclr_copyBuffer", c"__amd_rocclr_fillBufferAligned"];
    let builtins =
        loaded.builtins.unwrap_or_else(|| names.map(|name| load_into(&mut loaded, name, 16, 0)));
    loaded.builtins.insert(builtins)[usize::from(fills)] as *const Kernel
}

pub unsafe extern "C" fn unload(kernel: *const Kernel) {
    loaded().kernels.remove(&(kernel as usize));
    // SAFETY: `load` boxed it, and the program is done with it.
    report(&*unsafe { Box::from_raw(kernel.cast_mut()) }, ROCPROFILER_CALLBACK_PHASE_EXIT);
}

/// The kernels are not freed, since other threads may be launching them still.
pub fn unload_all() {
    for &kernel in loaded().kernels.iter() {
        // SAFETY: the set holds live kernels.
        report(unsafe { &*(kernel as *const Kernel) }, ROCPROFILER_CALLBACK_PHASE_EXIT);
    }
}
