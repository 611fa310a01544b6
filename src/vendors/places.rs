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

/// A Python environment or a toolkit that is in use has its `bin` on the path.
pub fn prefixes(variable: Variable) -> Vec<PathBuf> {
    let named = [list(variable, "VIRTUAL_ENV"), list(variable, "CONDA_PREFIX")].concat();
    let on_path =
        list(variable, "PATH").into_iter().filter_map(|bin| Some(bin.parent()?.to_owned()));
    named.into_iter().chain(on_path).collect()
}

/// Where wheels are, beginning with those beside our own.
pub fn site_packages(variable: Variable) -> Vec<PathBuf> {
    const NAMES: [&str; 2] = ["site-packages", "dist-packages"];
    let us = super::path_of(site_packages as *const () as usize).unwrap_or_default();
    let ours = us.ancestors().filter(|path| NAMES.iter().any(|name| path.ends_with(name)));
    let user = list(variable, "HOME").into_iter().map(|home| home.join(".local"));
    let pythons = prefixes(variable).into_iter().chain(user).flat_map(|prefix| {
        let is_python = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python3"))
        };
        entries(&prefix.join("lib")).into_iter().filter(is_python)
    });
    let installed = pythons.flat_map(|python| NAMES.map(|name| python.join(name)));
    let all = ours.map(Path::to_owned).chain(list(variable, "PYTHONPATH")).chain(installed);
    all.filter(|path| path.is_dir()).collect()
}
