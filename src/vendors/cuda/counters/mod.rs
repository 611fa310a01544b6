//! NVIDIA's hardware counters.
//!
//! `cuptiProfilerDeInitialize` is never called: it is process-wide, and a second call crashes.

mod api;
mod chip;
mod dialect;
pub mod launches;
mod pm_sampling;
mod range_profiler;

pub use dialect::DIALECT;

use super::buffers::LOADED;
use super::{PLATFORM, devices, library};
use crate::pipeline::meter::{Chip, Meter, Site};
use crate::vendors::c_text;
use api::{Api, Failure, call};
use chip::NvidiaChip;
use gputrail_model::counters::Mode;
use gputrail_model::gpu::{Gpu, Platform};
use gputrail_sys::cuda::{CUDA_SUCCESS, Driver};
use gputrail_sys::cupti::{CUPTI_ERROR_INSUFFICIENT_PRIVILEGES, CUcontext};
use gputrail_sys::cupti_profiler::*;

#[derive(Default)]
pub struct NvidiaMeter {
    driver: Option<Driver>,
}

impl Meter for NvidiaMeter {
    fn platform(&self) -> &'static Platform {
        &PLATFORM
    }

    fn in_use(&mut self) -> Vec<(Site, &'static Gpu)> {
        if !LOADED.get().is_some_and(|loaded| loaded.is_usable()) {
            return Vec::new();
        }
        self.driver = self.driver.take().or_else(library::driver);
        let site =
            |gpu: &'static Gpu| Some((Site { device: gpu.ordinal?.into(), context: 0 }, gpu));
        self.driver.iter().flat_map(devices::poll_in_use).filter_map(site).collect()
    }

    fn open(&mut self, site: Site, mode: Mode) -> Result<Box<dyn Chip>, String> {
        let loaded = LOADED.get().filter(|loaded| loaded.is_usable()).ok_or("CUPTI is not ours")?;
        if mode == Mode::PerKernel && pm_sampling::still_holds(site.device as usize) {
            return Err(
                "before CUDA 13, sampling holds a GPU's counters until the program exits".into()
            );
        }
        let mut chip = chip_of(Api::of(loaded.cupti)?, site.device as usize, mode)?;
        chip.availability = match availability(&chip, site.context as CUcontext) {
            Err(failure) if failure.status == Some(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES) => {
                Err(failure)?
            }
            // It can fail while a session is active, and only a chip newer than CUPTI needs it.
            image => image.unwrap_or_default(),
        };
        Ok(Box::new(chip))
    }
}

fn chip_of(api: &'static Api, device: usize, mode: Mode) -> Result<NvidiaChip, Failure> {
    call!(api, CUpti_Profiler_Initialize_Params {})?;
    let named = call!(api, CUpti_Device_GetChipName_Params { deviceIndex: device })?;
    // SAFETY: it is null, or a string that CUPTI keeps.
    let name = unsafe { c_text(named.pChipName) };
    Ok(NvidiaChip { api, name, mode, availability: Vec::new(), device })
}

fn availability(chip: &NvidiaChip, context: CUcontext) -> Result<Vec<u8>, Failure> {
    let ask = |size, image| match chip.mode {
        Mode::PerKernel => call!(
            chip.api,
            CUpti_Profiler_GetCounterAvailability_Params {
                ctx: context,
                counterAvailabilityImageSize: size,
                pCounterAvailabilityImage: image,
            }
        )
        .map(|answer| answer.counterAvailabilityImageSize),
        Mode::Periodic => call!(
            chip.api,
            CUpti_PmSampling_GetCounterAvailability_Params {
                deviceIndex: chip.device,
                counterAvailabilityImageSize: size,
                pCounterAvailabilityImage: image,
            }
        )
        .map(|answer| answer.counterAvailabilityImageSize),
    };
    let mut image = vec![0; ask(0, std::ptr::null_mut())?];
    ask(image.len(), image.as_mut_ptr())?;
    Ok(image)
}

/// The chip of this name, with no need of a GPU. For the `gputrail` command: some releases of
/// CUPTI crash here when there is no driver.
pub fn named_chip(name: &str, mode: Mode) -> Result<Box<dyn Chip>, String> {
    let api = Api::of(&library::cupti()?)?;
    let known = chip::supported_chips(api).map_err(|failure| {
        format!(
            "{}; without a driver, CUPTI answers only in CUDA 12.6 to 13.1",
            String::from(failure)
        )
    })?;
    let Some(name) = known.iter().find(|known| known.eq_ignore_ascii_case(name)).cloned() else {
        return Err(format!("this libcupti knows no chip {name}; it knows {}", known.join(", ")));
    };
    Ok(Box::new(NvidiaChip { api, name, mode, availability: Vec::new(), device: 0 }))
}

/// This machine's chips. For the `gputrail` command: it starts the driver.
pub fn local_chips(mode: Mode) -> Result<Vec<Box<dyn Chip>>, String> {
    let driver = library::start_driver()?;
    let mut count = 0;
    // SAFETY: `count` is valid for the write.
    let status = driver.cuDeviceGetCount.as_ref().map(|get| unsafe { get(&mut count) });
    if !matches!(status, Ok(CUDA_SUCCESS)) || count == 0 {
        return Err("NVIDIA's driver has no GPU".into());
    }
    let api = Api::of(&library::cupti()?)?;
    (0..count as usize).map(|device| Ok(Box::new(chip_of(api, device, mode)?) as _)).collect()
}

/// The first GPU's chip, if this user may read its counters. It starts no sampling, which would lock
/// the GPU's clocks. For the `gputrail` command.
pub fn check_permission() -> Result<String, String> {
    library::start_driver()?;
    let chip = chip_of(Api::of(&library::cupti()?)?, 0, Mode::Periodic)?;
    match availability(&chip, std::ptr::null_mut()) {
        Err(failure) if failure.status == Some(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES) => {
            Err(failure.into())
        }
        _ => Ok(chip.name),
    }
}
