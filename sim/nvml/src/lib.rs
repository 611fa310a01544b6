//! A simulated NVML: it numbers all the machine's GPUs, whatever `CUDA_VISIBLE_DEVICES` says.
#![allow(non_snake_case, clippy::missing_safety_doc, reason = "NVML's names and contracts")]

mod health;

use gputrail_sim_common::quirks::fails;
use gputrail_sim_common::{PCI_DOMAIN, pci_bus, text, violation};
use gputrail_sys::nvml::*;
use std::ffi::c_char;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// Relaxed: it guards no memory.
static USERS: AtomicI32 = AtomicI32::new(0);

fn handle_of(gpu: u32) -> nvmlDevice_t {
    (gpu as usize + 1) as nvmlDevice_t
}

fn gpu_of(device: nvmlDevice_t) -> u32 {
    device as u32 - 1
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit_v2() -> nvmlReturn_t {
    if fails("nvmlInit_v2") {
        return NVML_ERROR_UNINITIALIZED;
    }
    USERS.fetch_add(1, Relaxed);
    NVML_SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlShutdown() -> nvmlReturn_t {
    if USERS.fetch_sub(1, Relaxed) <= 0 {
        violation("nvmlShutdown without nvmlInit, which would end the program's own use of NVML");
    }
    NVML_SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetHandleByPciBusId_v2(
    address: *const c_char,
    device: *mut nvmlDevice_t,
) -> nvmlReturn_t {
    // SAFETY: NVML's contract.
    let (address, device) = unsafe { (text(address), &mut *device) };
    match (0..64).find(|&gpu| address == format!("{PCI_DOMAIN:04x}:{:02x}:00.0", pci_bus(gpu))) {
        _ if USERS.load(Relaxed) == 0 => NVML_ERROR_UNINITIALIZED,
        Some(gpu) => {
            *device = handle_of(gpu);
            NVML_SUCCESS
        }
        None => NVML_ERROR_NOT_FOUND,
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetIndex(device: nvmlDevice_t, index: *mut u32) -> nvmlReturn_t {
    // SAFETY: NVML's contract.
    unsafe { *index = gpu_of(device) };
    NVML_SUCCESS
}
