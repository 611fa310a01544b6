//! The driver's queries about a kernel, whose handle is its address.
#![allow(non_snake_case, clippy::missing_safety_doc, reason = "the driver's names and contracts")]

use crate::devices::{WARP, answer, current, most_blocks, reserved_shared};
use gputrail_sim_common::workload::{Kernel, Machine};
use gputrail_sys::cuda::CUresult;
use std::ffi::c_int;

const CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: u32 = 1;
const CU_FUNC_ATTRIBUTE_NUM_REGS: u32 = 4;
const CU_FUNC_ATTRIBUTE_CACHE_MODE_CA: u32 = 7;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuFuncGetAttribute(
    value: *mut c_int,
    attribute: u32,
    kernel: Option<&Kernel>,
) -> CUresult {
    let read = |_: &Machine, _| match attribute {
        CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => Some(kernel?.static_shared as c_int),
        CU_FUNC_ATTRIBUTE_NUM_REGS => Some(kernel?.registers as c_int),
        CU_FUNC_ATTRIBUTE_CACHE_MODE_CA => kernel.map(|_| 0),
        _ => None,
    };
    // SAFETY: the driver's contract.
    unsafe { answer("cuFuncGetAttribute", current(), value, read) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: *mut c_int,
    kernel: Option<&Kernel>,
    threads: c_int,
    dynamic_shared: usize,
) -> CUresult {
    let least_limit = |machine: &Machine, _| {
        let (kernel, warps) = (kernel?, u32::try_from(threads).ok()?.div_ceil(WARP));
        let warp_registers = (kernel.registers * WARP).next_multiple_of(256);
        let shared = (kernel.static_shared + dynamic_shared as u32 + reserved_shared(machine))
            .next_multiple_of(if machine.major < 8 { 256 } else { 128 });
        let limits = [
            Some((machine.threads / WARP).checked_div(warps)?),
            (machine.registers / 4).checked_div(warp_registers).map(|each| 4 * each / warps),
            machine.shared_bytes.checked_div(shared),
        ];
        Some(limits.into_iter().flatten().fold(most_blocks(machine), u32::min) as c_int)
    };
    // SAFETY: the driver's contract.
    unsafe { answer("cuOccupancyMaxActiveBlocksPerMultiprocessor", current(), blocks, least_limit) }
}
