//! What the machine and the environment say of where software and GPUs are.

use std::ffi::{CStr, OsStr, OsString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

type Variable<'a> = &'a dyn Fn(&str) -> Option<OsString>;

pub fn entries(directory: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Relative entries are left out: a library must not come from wherever the program was started.
pub fn list(variable: Variable, name: &str) -> Vec<PathBuf> {
    let value = variable(name).unwrap_or_default();
    std::env::split_paths(&value).filter(|path| path.is_absolute()).collect()
}

/// Where the command or the library that holds this code is installed.
fn our_prefix() -> Option<PathBuf> {
    // A program's own name is only what its caller typed.
    let library = path_of(our_prefix as *const () as usize).filter(|us| us.is_absolute());
    let us = library.or_else(|| std::env::current_exe().ok())?.canonicalize().ok()?;
    let directory = us.parent()?;
    let inner = ["bin", "libexec/gputrail"].into_iter().find(|inner| directory.ends_with(inner))?;
    directory.ancestors().nth(Path::new(inner).components().count()).map(Path::to_owned)
}

/// A Python environment or a toolkit that is in use has its `bin` on the path, or holds gputrail.
pub fn prefixes(variable: Variable) -> Vec<PathBuf> {
    let named = [list(variable, "VIRTUAL_ENV"), list(variable, "CONDA_PREFIX")].concat();
    let on_path =
        list(variable, "PATH").into_iter().filter_map(|bin| Some(bin.parent()?.to_owned()));
    named.into_iter().chain(our_prefix()).chain(on_path).collect()
}

/// Where wheels are.
pub fn site_packages(variable: Variable) -> Vec<PathBuf> {
    const NAMES: [&str; 2] = ["site-packages", "dist-packages"];
    let user = list(variable, "HOME").into_iter().map(|home| home.join(".local"));
    let pythons = prefixes(variable).into_iter().chain(user).flat_map(|prefix| {
        let is_python = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python3"))
        };
        entries(&prefix.join("lib")).into_iter().filter(is_python)
    });
    let installed = pythons.flat_map(|python| NAMES.map(|name| python.join(name)));
    let all = list(variable, "PYTHONPATH").into_iter().chain(installed);
    all.filter(|path| path.is_dir()).collect()
}

/// A trace lists an empty entry for every id below the highest, so a higher one is not used.
pub const MAX_GPU_ID: u32 = 1024;

pub const PCI_DEVICES: &str = "/sys/bus/pci/devices";

/// In the order of their addresses.
pub fn nvidia_gpus_on_bus(devices: &Path) -> Vec<PathBuf> {
    let starts = |device: &Path, file, start| {
        std::fs::read_to_string(device.join(file)).is_ok_and(|text| text.starts_with(start))
    };
    let mut gpus = entries(devices);
    // NVIDIA's display controllers; its switches and audio functions have other classes.
    gpus.retain(|device| starts(device, "vendor", "0x10de") && starts(device, "class", "0x03"));
    gpus.sort();
    gpus
}

/// The file from which the code or data at this address was loaded.
pub fn path_of(address: usize) -> Option<PathBuf> {
    // SAFETY: zeroed bytes are a valid `Dl_info`, and a name that `dladdr` gives is a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as *const c_void, &mut found) != 0 && !found.dli_fname.is_null())
            .then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}

/// The devices that a variable such as `CUDA_VISIBLE_DEVICES` lists, in its order.
pub fn visible_devices(variable: &str) -> Option<Vec<String>> {
    Some(std::env::var(variable).ok()?.split(',').map(|entry| entry.trim().to_owned()).collect())
}
