//! Finds rocprofiler-sdk for the `gputrail` command. The library itself is called by the sdk.

use super::agents;
use super::sdk::{Sdk, Version};
use crate::vendors::places;
use gputrail_model::gpu::Gpu;
use gputrail_sys::loader;
use gputrail_sys::rocprofiler::{ROCPROFILER_STATUS_SUCCESS, Rocprofiler};
use std::ffi::OsString;
use std::path::PathBuf;

const IN_A_PREFIX: [&str; 3] = ["lib", "lib64", "lib/x86_64-linux-gnu"];
const IN_WHEELS: [&str; 2] = ["torch/lib", "_rocm_sdk_core/lib"];

/// The copy that a HIP program started from here is likely to find.
pub fn find() -> Option<PathBuf> {
    find_with(&|name| std::env::var_os(name), &["/opt/rocm", "/usr", "/usr/local"])
}

fn find_with(
    variable: &dyn Fn(&str) -> Option<OsString>,
    usual_prefixes: &[&str],
) -> Option<PathBuf> {
    let prefixes = [places::list(variable, "ROCM_PATH"), places::prefixes(variable)].concat();
    let prefixes = prefixes.into_iter().chain(usual_prefixes.iter().map(PathBuf::from));
    let wheels = places::site_packages(variable).into_iter();
    let directories = places::list(variable, "LD_LIBRARY_PATH")
        .into_iter()
        .chain(wheels.flat_map(|packages| IN_WHEELS.map(|inner| packages.join(inner))))
        .chain(prefixes.flat_map(|prefix| IN_A_PREFIX.map(|inner| prefix.join(inner))));
    let is_sdk = |file: &PathBuf| {
        file.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"librocprofiler-sdk.so"))
    };
    let named = variable("ROCPROFILER_REGISTER_LIBRARY").map(PathBuf::from);
    named.or_else(|| directories.flat_map(|directory| places::entries(&directory)).find(is_sdk))
}

pub fn sdk() -> Result<Sdk, String> {
    let path = find().ok_or("no librocprofiler-sdk.so was found; set ROCM_PATH")?;
    // SAFETY: a library of this name has the sdk's ABI, if its version says so below.
    let api = unsafe { loader::load(&path).and_then(|library| Rocprofiler::from_library(library)) };
    let api = api.map_err(|error| loader::reason(&error))?;
    match version(&api) {
        Some(version) if version.is_supported() => Ok(Sdk::new(api, version)),
        _ => Err(format!("{} is not rocprofiler-sdk 1.x (ROCm 7 or later)", path.display())),
    }
}

fn version(api: &Rocprofiler) -> Option<Version> {
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: each pointer is valid for its write.
    let status =
        unsafe { api.rocprofiler_get_version.as_ref().ok()?(&mut major, &mut minor, &mut patch) };
    (status == ROCPROFILER_STATUS_SUCCESS).then(|| Version::new(major, minor, patch))
}

/// Those that HIP shows to this process.
pub fn gpus(sdk: &Sdk) -> Vec<Gpu> {
    let all = agents::list(sdk).into_iter().map(|agent| agent.gpu);
    all.filter(|gpu| gpu.ordinal.is_some()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_wheels_copy_counts_and_the_register_library_alone_does_not() {
        let environment = tempfile::tempdir().unwrap();
        let torch = environment.path().join("lib/python3.12/site-packages/torch/lib");
        std::fs::create_dir_all(&torch).unwrap();
        let find = || {
            super::find_with(
                &|name| (name == "PATH").then(|| environment.path().join("bin").into()),
                &[],
            )
        };
        std::fs::write(torch.join("librocprofiler-register.so"), "").unwrap();
        assert_eq!(find(), None);
        std::fs::write(torch.join("librocprofiler-sdk.so.1"), "").unwrap();
        assert_eq!(find(), Some(torch.join("librocprofiler-sdk.so.1")));
    }
}
