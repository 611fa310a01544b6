//! The driver's device queries.
#![allow(non_snake_case, clippy::missing_safety_doc, reason = "the driver's names and contracts")]

use crate::PROFILER;
use gputrail_sim_common::counters::is_older_kind;
use gputrail_sim_common::quirks::{QUIRKS, fails};
use gputrail_sim_common::workload::{Call, DRIVER_FUNCTION, Machine};
use gputrail_sim_common::{PCI_DOMAIN, first_device, pci_bus, violation, visible};
use gputrail_sys::cuda::*;
use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

/// CUPTI's id for `cuDeviceGetAttribute`.
const QUERY: u32 = DRIVER_FUNCTION | 9;
const CU_DEVICE_ATTRIBUTE_WARP_SIZE: CUdevice_attribute = 10;
pub const WARP: u32 = 32;

/// The machine, and which of its GPUs each ordinal is.
static STARTED: OnceLock<(Machine, Vec<u32>)> = OnceLock::new();

/// A bit for each ordinal that has its primary context. Relaxed: it guards no memory.
static CONTEXTS: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn make_context(ordinal: u32) {
    if CONTEXTS.load(Relaxed) & 1 << (ordinal % 64) == 0 {
        create_context(ordinal % 64);
    }
}

thread_local! {
    /// The ordinal of the last context that this thread created.
    static CURRENT: Cell<Option<u32>> = const { Cell::new(None) };
}

#[cold]
fn create_context(ordinal: u32) {
    // No thread may launch on a context before the tool has been told of it.
    static CREATING: Mutex<()> = Mutex::new(());
    let _alone = CREATING.lock().unwrap();
    if CONTEXTS.load(Relaxed) & 1 << ordinal == 0 {
        CURRENT.set(Some(ordinal));
        if let Some(profiler) = PROFILER.get() {
            (profiler.context_created)(ordinal);
        }
        CONTEXTS.fetch_or(1 << ordinal, Relaxed);
    }
}

pub fn current() -> CUdevice {
    CURRENT.get().unwrap_or_else(first_device) as CUdevice
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuCtxGetDevice(device: *mut CUdevice) -> CUresult {
    // SAFETY: the driver's contract.
    unsafe { answer("cuCtxGetDevice", current(), device, |_, _| Some(current())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDeviceGetPCIBusId(
    text: *mut c_char,
    length: c_int,
    device: CUdevice,
) -> CUresult {
    let address = |_: &Machine, gpu| {
        let address = format!("{PCI_DOMAIN:04x}:{:02x}:00.0\0", pci_bus(gpu));
        <[u8; 13]>::try_from(address.as_bytes()).ok().filter(|_| length >= 13)
    };
    // SAFETY: the driver's contract, and an address is written only where it fits.
    unsafe { answer("cuDeviceGetPCIBusId", device, text.cast(), address) }
}

pub fn most_blocks(machine: &Machine) -> u32 {
    match (machine.major, machine.minor) {
        (7, 5) | (8, 6 | 7) => 16,
        (8, 9) | (12, _) => 24,
        _ => 32,
    }
}

pub fn reserved_shared(machine: &Machine) -> u32 {
    1024 * u32::from(machine.major >= 8)
}

/// Null for an ordinal that no GPU has.
#[unsafe(no_mangle)]
pub extern "C" fn gputrail_sim_chip_name(ordinal: usize) -> *const c_char {
    let name = STARTED.get().and_then(|(machine, gpus)| {
        Some(match machine.major {
            _ if is_older_kind(*gpus.get(ordinal)?) => c"GA100",
            ..=8 => c"GA100",
            9 => c"GH100",
            _ => c"GB100",
        })
    });
    name.map_or(std::ptr::null(), std::ffi::CStr::as_ptr)
}

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(_flags: u32) -> CUresult {
    if fails("cuInit") {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    start(Machine::nvidia());
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDeviceGetCount(count: *mut c_int) -> CUresult {
    let gpus = STARTED.get().map_or(0, |(_, gpus)| gpus.len() as c_int);
    // SAFETY: the driver's contract.
    unsafe { answer("cuDeviceGetCount", 0, count, |_, _| Some(gpus)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDevicePrimaryCtxGetState(
    device: CUdevice,
    _flags: *mut u32,
    is_active: *mut c_int,
) -> CUresult {
    let has_context = |_: &Machine, _| Some((CONTEXTS.load(Relaxed) >> (device % 64) & 1) as c_int);
    // SAFETY: the driver's contract.
    unsafe { answer("cuDevicePrimaryCtxGetState", device, is_active, has_context) }
}

pub fn start(machine: Machine) {
    STARTED.get_or_init(|| (machine, visible("CUDA_VISIBLE_DEVICES", (0..machine.gpus).collect())));
}

/// Writes the answer of a query about `device`.
pub unsafe fn answer<T>(
    function: &str,
    device: CUdevice,
    out: *mut T,
    value: impl FnOnce(&Machine, u32) -> Option<T>,
) -> CUresult {
    if !QUIRKS.queries_in_callbacks
        && PROFILER.get().is_some_and(|profiler| (profiler.in_callback)())
    {
        violation("a driver call inside a CUPTI callback, which may hang");
    }
    let Some((machine, gpus)) = STARTED.get().filter(|_| !fails(function)) else {
        return CUDA_ERROR_NOT_INITIALIZED;
    };
    let Some(&gpu) = gpus.get(device as usize) else { return CUDA_ERROR_INVALID_DEVICE };
    let Some(value) = value(machine, gpu) else { return CUDA_ERROR_INVALID_VALUE };
    // SAFETY: the caller passes a place for the answer. A tool's own calls are traced like any other.
    unsafe {
        crate::call(&Call { function: QUERY, ..Call::default() });
        out.write(value);
    }
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDriverGetVersion(version: *mut c_int) -> CUresult {
    // SAFETY: the driver's contract.
    unsafe {
        *version = if QUIRKS.version.is_some_and(|cupti| cupti < 130_000) { 12_090 } else { 13_010 }
    };
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int) -> CUresult {
    // SAFETY: the driver's contract.
    unsafe { answer("cuDeviceGet", ordinal, device, |_, _| Some(ordinal)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDeviceGetName(
    name: *mut c_char,
    length: c_int,
    device: CUdevice,
) -> CUresult {
    // SAFETY: the driver's contract, and a name is written only where it fits.
    unsafe {
        answer("cuDeviceGetName", device, name.cast(), |machine, _| {
            (length as usize >= machine.model.len()).then_some(machine.model)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice) -> CUresult {
    let bytes =
        |gpu: u32| (0x5137_u128 << 112 | u128::from(gpu)).to_be_bytes().map(|byte| byte as c_char);
    // SAFETY: the driver's contract.
    unsafe {
        answer("cuDeviceGetUuid_v2", device, uuid, |_, gpu| Some(CUuuid { bytes: bytes(gpu) }))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice) -> CUresult {
    // SAFETY: the driver's contract.
    unsafe {
        answer("cuDeviceTotalMem_v2", device, bytes, |machine, _| {
            Some(machine.memory_bytes as usize)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDeviceGetAttribute(
    value: *mut c_int,
    attribute: CUdevice_attribute,
    device: CUdevice,
) -> CUresult {
    let read = |machine: &Machine, gpu| {
        Some(match attribute {
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => machine.major,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => machine.minor,
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => machine.multiprocessors,
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => machine.threads,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR => most_blocks(machine),
            CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR => machine.registers,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => machine.shared_bytes,
            CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK => reserved_shared(machine),
            CU_DEVICE_ATTRIBUTE_WARP_SIZE => WARP,
            CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID => PCI_DOMAIN,
            CU_DEVICE_ATTRIBUTE_PCI_BUS_ID => pci_bus(gpu),
            CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID => 0,
            _ => return None,
        } as c_int)
    };
    // SAFETY: the driver's contract.
    unsafe { answer("cuDeviceGetAttribute", device, value, read) }
}
