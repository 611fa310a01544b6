//! Finds libcupti and the driver.

use crate::host::log;
use crate::vendors::places;
use gputrail_sys::cuda::{CUDA_SUCCESS, Driver};
use gputrail_sys::cupti::Cupti;
use gputrail_sys::loader::{self, Library};
use std::path::{Path, PathBuf};

/// The driver that loaded us.
pub fn driver() -> Option<Driver> {
    // SAFETY: a library of this name has the driver's ABI.
    unsafe { Driver::from_library(loader::mapped("libcuda.so.1")?) }.ok()
}

/// For the `gputrail` command, which no driver has loaded.
pub fn load_driver() -> Result<Driver, String> {
    // SAFETY: a library of this name has the driver's ABI.
    unsafe { loader::load("libcuda.so.1").and_then(|library| Driver::from_library(library)) }
        .map_err(|error| match loader::reason(&error) {
            why if is_absent(&why, "libcuda.so.1".as_ref()) => {
                "NVIDIA's driver (libcuda.so.1) is not installed".into()
            }
            why => format!("NVIDIA's driver does not load: {why}"),
        })
}

/// Whether the loader's words are about this file, and not about one that it needs.
fn is_absent(why: &str, path: &Path) -> bool {
    why.starts_with(&*path.to_string_lossy()) && why.contains("No such file")
}

/// As `load_driver`.
pub fn start_driver() -> Result<Driver, String> {
    let driver = load_driver()?;
    // SAFETY: `cuInit` takes a plain number.
    let status = unsafe { driver.cuInit.as_ref().map_err(loader::reason)?(0) };
    let meaning = match status {
        CUDA_SUCCESS => return Ok(driver),
        34 => " (this libcuda is the toolkit's stub; take it out of LD_LIBRARY_PATH)",
        100 => " (it sees no GPU)",
        802 => " (the system is not ready; NVSwitch needs nvidia-fabricmanager)",
        803 => " (libcuda and the kernel's module are of different releases)",
        804 => " (this GPU cannot use the libcuda of a cuda-compat package)",
        _ => "",
    };
    Err(format!("NVIDIA's driver does not start: cuInit gives error {status}{meaning}"))
}

pub fn cupti() -> Result<Cupti, String> {
    // SAFETY: a library of this name has CUPTI's ABI.
    unsafe { Cupti::from_library(find_cupti()?) }.map_err(|error| loader::reason(&error))
}

fn find_cupti() -> Result<Library, String> {
    // A second copy beside PyTorch's own would fight it for the driver.
    if let Some(mapped) = ["libcupti.so.13", "libcupti.so.12"].into_iter().find_map(loader::mapped)
    {
        log::note("using the libcupti that the program has loaded");
        return Ok(mapped);
    }
    let runtime = mapped_runtime();
    let runtime_is_12 =
        runtime.as_ref().is_some_and(|path| path.to_string_lossy().contains(".so.12"));
    let majors: &[u32] = match driver_version() {
        Some(..13_000) => &[12],
        _ if runtime_is_12 => &[12, 13],
        _ => &[13, 12],
    };
    let directories = directories(runtime.as_deref().and_then(Path::parent));
    let mut broken = None;
    for name in majors.iter().map(|major| format!("libcupti.so.{major}")) {
        for path in directories.iter().map(|directory| directory.join(&name)) {
            // SAFETY: CUPTI's initialisers start nothing.
            match unsafe { loader::load(&path) } {
                Ok(library) => {
                    log::note(format!("loaded {}", path.display()));
                    return Ok(library);
                }
                Err(error) if !is_absent(&loader::reason(&error), &path) => {
                    broken = Some(loader::reason(&error))
                }
                Err(_) => {}
            }
        }
    }
    Err(broken.unwrap_or_else(|| "no libcupti.so.12 or .13 that fits the driver was found; install NVIDIA's nvidia-cuda-cupti wheel, or add its directory to LD_LIBRARY_PATH".into()))
}

/// Where NVIDIA's toolkits and wheels put libcupti. The program's own comes first: an older
/// one would break a later `import torch`. The empty one stands for the loader's own search.
fn directories(runtime: Option<&Path>) -> Vec<PathBuf> {
    let beside_runtime = ["", "../../cuda_cupti/lib", "../../../extras/CUPTI/lib64"];
    let homes = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(std::env::var_os)
        .chain(["/usr/local/cuda".into()]);
    let in_toolkit =
        |home| ["lib64", "extras/CUPTI/lib64"].map(|inner| Path::new(&home).join(inner));
    let near = runtime
        .into_iter()
        .flat_map(|runtime| beside_runtime.map(|relative| runtime.join(relative)));
    let wheels = places::site_packages(&|name| std::env::var_os(name)).into_iter();
    let in_wheels = |packages: PathBuf| {
        ["cu13", "cuda_cupti"].map(|inner| packages.join("nvidia").join(inner).join("lib"))
    };
    near.chain([PathBuf::new()])
        .chain(wheels.flat_map(in_wheels))
        .chain(homes.flat_map(in_toolkit))
        .collect()
}

fn mapped_runtime() -> Option<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let line = maps.lines().find(|line| line.contains("/libcudart.so"))?;
    Some(line[line.find('/')?..].into())
}

/// The newest CUDA release that the mapped driver runs, as 1000 x major + 10 x minor.
pub fn driver_version() -> Option<i32> {
    let mut version = 0;
    // SAFETY: this one call is allowed before the driver is initialised.
    (unsafe { driver()?.cuDriverGetVersion.ok()?(&mut version) } == CUDA_SUCCESS).then_some(version)
}
