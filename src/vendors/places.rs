//! Where the environment says that software is installed.

use std::ffi::OsString;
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
    let library = super::path_of(our_prefix as *const () as usize).filter(|us| us.is_absolute());
    let us = library.or_else(|| std::env::current_exe().ok())?.canonicalize().ok()?;
    let directory = us.parent()?;
    let depth = [("bin", 1), ("libexec/gputrail", 2)]
        .into_iter()
        .find(|(inner, _)| directory.ends_with(inner))?
        .1;
    directory.ancestors().nth(depth).map(Path::to_owned)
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
