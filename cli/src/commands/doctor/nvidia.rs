//! NVIDIA's driver, the libcupti that the library would load, and the counters. Each question has
//! a child of its own, so that a crash costs only that answer.

use super::finding::{Finding, Level, Topic};
use super::vendor::{Checked, summary};
use crate::commands::probe;
use gputrail::facade::nvidia::{self, Release};
use gputrail_sys::cupti::*;
use std::ffi::c_void;
use std::ptr::null_mut;

pub fn check() -> Checked {
    let version = probe::answer(|| {
        nvidia::load_driver()?;
        nvidia::driver_version().ok_or_else(|| "NVIDIA's driver gives no version".into())
    });
    let driver = match version {
        Ok(version) => version,
        Err(why) => {
            let advice = "for an NVIDIA GPU, install the driver; a container needs `--gpus all`";
            return without_gpu(Topic::Nvidia.note(why, advice));
        }
    };
    let gpus = probe::answer(|| {
        summary(nvidia::gpus(&nvidia::start_driver()?))
            .ok_or_else(|| "NVIDIA's driver shows no GPU".into())
    });
    let gpus = match gpus {
        Ok(gpus) => gpus,
        Err(why) => {
            let advice =
                "see what `nvidia-smi` says, and whether CUDA_VISIBLE_DEVICES hides the GPUs";
            return without_gpu(Topic::Nvidia.warning(why, advice));
        }
    };
    let text = format!("a driver for {}, with {gpus}", cuda(driver));
    let cupti = cupti(driver);
    let is_usable = cupti.level == Level::Ok;
    let mut findings = vec![Topic::Nvidia.ok(text), cupti];
    if is_usable {
        findings.extend(long_run_faults());
        findings.push(check_counters());
    }
    Checked { has_gpu: true, findings }
}

/// An image is often built on one machine for another, so its libcupti is still worth a line.
fn without_gpu(driver: Finding) -> Checked {
    let mut checked = Checked::without_gpu(driver);
    // A driver that does not start still narrows the search.
    let open = || {
        let _ = nvidia::load_driver();
        nvidia::cupti()
    };
    if let Ok(path) = probe::answer(|| path_of(open()?)) {
        let text = match probe::answer(|| version(&open()?)) {
            Ok(version) => format!("{path} would be loaded; it is of {}", Release(version)),
            Err(why) => format!(
                "{path} would be loaded; with no GPU it does not tell its version, as is usual from CUDA 13.2: {why}"
            ),
        };
        let advice = "run `gputrail doctor` where the GPU is, to learn whether it fits that driver";
        checked.findings.push(Topic::Cupti.note(text, advice));
    }
    checked
}

fn cupti(driver: i32) -> Finding {
    let ours = cuda(driver);
    let find = || path_of(nvidia::cupti()?);
    let path = match probe::answer(|| nvidia::load_driver().and_then(|_| find())) {
        Ok(path) => path,
        Err(why) => {
            // With no driver mapped, the search takes either major.
            let text = probe::answer(find)
                .map_or(why, |newer| format!("{newer} is too new for a driver for {ours}"));
            return Topic::Cupti.problem(text, how_to_get(driver));
        }
    };
    let tried = probe::answer(|| {
        nvidia::start_driver()?;
        let cupti = nvidia::cupti()?;
        // The version comes first, since no call may follow a refusal.
        Ok((version(&cupti).ok(), subscribe(&cupti)))
    });
    let (version, status) = match tried {
        Ok(answers) => answers,
        Err(why) => return Topic::Cupti.problem(format!("{path}: {why}"), how_to_get(driver)),
    };
    let it = version.map_or(path.clone(), |version| format!("{path}, of {},", Release(version)));
    let why = match (status, version) {
        (CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, _) => {
            return Topic::Cupti.problem(
                format!("{it} takes one client, and another profiler or debugger holds it"),
                "start the program outside Nsight and cuda-gdb, and take other tools out of LD_PRELOAD",
            );
        }
        (CUPTI_SUCCESS, Some(version)) if Release(version) >= Release::OLDEST => {
            return Topic::Cupti.ok(format!(
                "{it} fits the driver; a program that has loaded its own, as PyTorch does, uses that"
            ));
        }
        (CUPTI_SUCCESS, Some(_)) => "is too old: CUDA 12.0 or later is needed".into(),
        (CUPTI_SUCCESS, None) => "does not tell its version".into(),
        (status, _) => format!("does not start on this driver for {ours} (error {status})"),
    };
    Topic::Cupti.problem(format!("{it} {why}"), how_to_get(driver))
}

fn how_to_get(driver: i32) -> String {
    // Some drivers name a release that was never published, so this is a bound and no pin.
    let major = driver / 1000;
    let too_new = driver % 1000 / 10 + 1;
    let package = match major {
        ..12 => return "update the driver to one for CUDA 12.0 or later".into(),
        12 => "nvidia-cuda-cupti-cu12",
        _ => "nvidia-cuda-cupti",
    };
    format!(
        "activate the program's Python environment, or `pip install '{package}<{major}.{too_new}'`, \
        or put the directory of a libcupti for {} in LD_LIBRARY_PATH",
        cuda(driver)
    )
}

fn path_of(cupti: Cupti) -> Result<String, String> {
    let function = cupti.cuptiSubscribe.map_err(|_| "libcupti has no cuptiSubscribe")?;
    let path = gputrail::facade::path_of(function as usize).ok_or("libcupti has no file")?;
    Ok(path.display().to_string())
}

fn version(cupti: &Cupti) -> Result<u32, String> {
    let mut version = 0;
    // SAFETY: `version` is valid for the write.
    match cupti.cuptiGetVersion.as_ref().map(|get| unsafe { get(&mut version) }) {
        Ok(CUPTI_SUCCESS) => Ok(version),
        status => Err(format!("error {}", status.unwrap_or(CUPTI_ERROR_NOT_SUPPORTED))),
    }
}

/// The subscription ends with the child.
fn subscribe(cupti: &Cupti) -> CUptiResult {
    extern "C" fn ignore(_: *mut c_void, _: CUpti_CallbackDomain, _: u32, _: *const c_void) {}
    cupti.cuptiSubscribe.as_ref().map_or(CUPTI_ERROR_NOT_SUPPORTED, |subscribe| {
        // SAFETY: the handle is valid for the write, and the callback touches nothing.
        unsafe { subscribe(&mut null_mut(), Some(ignore), null_mut()) }
    })
}

fn long_run_faults() -> Option<Finding> {
    let found = probe::answer(|| nvidia::start_driver().and_then(|_| version(&nvidia::cupti()?)));
    let advice = "before you leave `gputrail watch` on for days, move the program to that release's libcupti";
    Some(Topic::Cupti.note(Release(found.ok()?).long_run_faults()?, advice))
}

/// Whether another tool holds the counters would take a trial to tell, and that locks the GPU's clocks.
fn check_counters() -> Finding {
    let chip = probe::answer(|| {
        nvidia::start_driver()?;
        if Release(version(&nvidia::cupti()?)?) < Release::CUDA_12_6 {
            return Err("they need the libcupti of CUDA 12.6 or later".into());
        }
        nvidia::check_permission()
    });
    match chip {
        Ok(chip) => Topic::Counters
            .ok(format!("CUPTI lets this user ask for those of a {chip}; none was read")),
        Err(why) => Topic::Counters.warning(
            format!("NVIDIA's cannot be read: {why}"),
            "mend that before you use --sample or --counters; timelines need neither",
        ),
    }
}

fn cuda(driver: i32) -> String {
    format!("CUDA {}.{}", driver / 1000, driver % 1000 / 10)
}
