//! CUPTI's profiler: the Host API, the range profiler and PM sampling.
#![allow(non_snake_case, reason = "CUPTI's names")]

/// Exports a profiler function. Its body has the struct, once the size that it states is checked.
macro_rules! export {
    ($(fn $function:ident($params:ident: $kind:ident) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function($params: *mut $kind) -> CUptiResult {
            // SAFETY: CUPTI's contract.
            let $params = unsafe { &mut *$params };
            crate::rules::checked(stringify!($function), || {
                let version = crate::version();
                if version < crate::profiler::CUDA_12_6 {
                    return CUPTI_ERROR_NOT_SUPPORTED;
                }
                let size = <$kind as gputrail_sys::profiler_calls::Params>::size_in(version);
                if $params.structSize != size {
                    return CUPTI_ERROR_INVALID_PARAMETER;
                }
                // SAFETY: CUPTI's contract says what each pointer in the struct leads to.
                #[allow(unused_unsafe, unused_mut)]
                let mut body = || -> Result<(), CUptiResult> { unsafe { $body } };
                body().err().unwrap_or(CUPTI_SUCCESS)
            })
        }
    )*};
}

mod host;
mod images;
pub mod ranges;
mod sampling;

use crate::DRIVER;
use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::text;
use gputrail_sys::cupti::*;
use gputrail_sys::cupti_profiler::*;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const CUDA_12_6: u32 = 24;
const AVAILABILITY_BYTES: usize = 16;

/// Relaxed: it guards no memory.
static INITIALIZED: AtomicBool = AtomicBool::new(false);
/// The devices whose counters either kind of session holds.
static HELD: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

pub fn enabled() -> u32 {
    HELD.lock().unwrap().len() as u32
}

fn require(condition: bool, otherwise: CUptiResult) -> Result<(), CUptiResult> {
    if condition { Ok(()) } else { Err(otherwise) }
}

fn chip_of(device: usize) -> Result<String, CUptiResult> {
    require(INITIALIZED.load(Relaxed), CUPTI_ERROR_NOT_INITIALIZED)?;
    let name = (DRIVER.chip_name)(device);
    require(!name.is_null(), CUPTI_ERROR_INVALID_PARAMETER)?;
    // SAFETY: the driver gives a C string.
    Ok(unsafe { text(name) })
}

fn hold(device: u32) -> Result<(), CUptiResult> {
    chip_of(device as usize)?;
    require(!QUIRKS.no_privilege, CUPTI_ERROR_INSUFFICIENT_PRIVILEGES)?;
    require(!QUIRKS.counters_held && HELD.lock().unwrap().insert(device), CUPTI_ERROR_HARDWARE_BUSY)
}

fn let_go(device: u32) {
    HELD.lock().unwrap().remove(&device);
}

/// The first call, with no image, asks for its size. Both fail while a session is active.
fn availability(device: u32, size: &mut usize, image: *mut u8) -> Result<(), CUptiResult> {
    chip_of(device as usize)?;
    require(!QUIRKS.no_privilege, CUPTI_ERROR_INSUFFICIENT_PRIVILEGES)?;
    require(!HELD.lock().unwrap().contains(&device), CUPTI_ERROR_INVALID_OPERATION)?;
    require(image.is_null() || *size == AVAILABILITY_BYTES, CUPTI_ERROR_INVALID_PARAMETER)?;
    *size = AVAILABILITY_BYTES;
    Ok(())
}

export! {
    fn cuptiProfilerInitialize(params: CUpti_Profiler_Initialize_Params) {
        INITIALIZED.store(true, Relaxed);
        Ok(())
    }

    fn cuptiDeviceGetChipName(params: CUpti_Device_GetChipName_Params) {
        chip_of(params.deviceIndex)?;
        params.pChipName = (DRIVER.chip_name)(params.deviceIndex);
        Ok(())
    }

    fn cuptiProfilerGetCounterAvailability(params: CUpti_Profiler_GetCounterAvailability_Params) {
        let device = crate::contexts::device_of(params.ctx);
        availability(device, &mut params.counterAvailabilityImageSize, params.pCounterAvailabilityImage)
    }

    fn cuptiPmSamplingGetCounterAvailability(params: CUpti_PmSampling_GetCounterAvailability_Params) {
        let device = params.deviceIndex as u32;
        availability(device, &mut params.counterAvailabilityImageSize, params.pCounterAvailabilityImage)
    }
}
