//! NVIDIA's counters, as the counters actor and the `gputrail` command open them.

use super::api::{Api, Failure, call};
use super::chip::{self, NvidiaChip};
use crate::pipeline::meter::{Chip, Meter, Site};
use crate::vendors::c_strings::c_text;
use crate::vendors::cuda::platform::PLATFORM;
use crate::vendors::cuda::state::CUDA;
use crate::vendors::cuda::{devices, library};
use gputrail_model::counters::Mode;
use gputrail_model::gpu::{Gpu, Platform};
use gputrail_sys::cuda::Driver;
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
        if CUDA.usable().is_none() {
            return Vec::new();
        }
        self.driver = self.driver.take().or_else(library::driver);
        let site =
            |gpu: &'static Gpu| Some((Site { device: gpu.ordinal?.into(), context: 0 }, gpu));
        let Some(driver) = &self.driver else { return Vec::new() };
        CUDA.devices.poll_in_use(driver).into_iter().filter_map(site).collect()
    }

    fn open(&mut self, site: Site, mode: Mode) -> Result<Box<dyn Chip>, String> {
        let api = CUDA.profiler(CUDA.usable().ok_or("CUPTI is not ours")?.cupti)?;
        if mode == Mode::PerKernel && api.kept_samplers().contains_key(&(site.device as usize)) {
            return Err(
                "before CUDA 13, sampling holds a GPU's counters until the program exits".into()
            );
        }
        let mut chip = chip_of(api, site.device as usize, mode)?;
        chip.availability = match availability(&chip, site.context as CUcontext) {
            Err(failure) if failure.status == Some(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES) => {
                return Err(failure.into());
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
    let api = CUDA.profiler(&library::cupti()?)?;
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
    let count = devices::count(&driver);
    if count == 0 {
        return Err("NVIDIA's driver has no GPU".into());
    }
    let api = CUDA.profiler(&library::cupti()?)?;
    (0..count as usize).map(|device| Ok(Box::new(chip_of(api, device, mode)?) as _)).collect()
}

/// The first GPU's chip, if this user may read its counters. It starts no sampling, which would lock
/// the GPU's clocks. For the `gputrail` command.
pub fn check_permission() -> Result<String, String> {
    library::start_driver()?;
    let chip = chip_of(CUDA.profiler(&library::cupti()?)?, 0, Mode::Periodic)?;
    match availability(&chip, std::ptr::null_mut()) {
        Err(failure) if failure.status == Some(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES) => {
            Err(failure.into())
        }
        _ => Ok(chip.name),
    }
}
