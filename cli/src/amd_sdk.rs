//! Whether a HIP program started from here is likely to find rocprofiler-sdk.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

const IN_A_PREFIX: [&str; 3] = ["lib", "lib64", "lib/x86_64-linux-gnu"];
const IN_WHEELS: [&str; 2] = ["site-packages/torch/lib", "site-packages/_rocm_sdk_core/lib"];

pub fn is_installed() -> bool {
    is_found(|name| std::env::var_os(name), &["/opt/rocm", "/usr", "/usr/local"])
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_found(variable: impl Fn(&str) -> Option<OsString>, usual_prefixes: &[&str]) -> bool {
    let paths =
        |name| std::env::split_paths(&variable(name).unwrap_or_default()).collect::<Vec<_>>();
    // A Python environment or a ROCm installation that is in use has its `bin` on the path.
    let prefixes = paths("PATH").into_iter().filter_map(|bin| Some(bin.parent()?.to_owned()));
    let prefixes =
        prefixes.chain(paths("ROCM_PATH")).chain(usual_prefixes.iter().map(PathBuf::from));
    let directories = prefixes.flat_map(|prefix| {
        let wheels = entries(&prefix.join("lib"))
            .flat_map(|python| IN_WHEELS.map(|inner| python.join(inner)));
        IN_A_PREFIX.map(|inner| prefix.join(inner)).into_iter().chain(wheels)
    });
    let is_sdk = |file: PathBuf| {
        file.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"librocprofiler-sdk.so"))
    };
    variable("ROCPROFILER_REGISTER_LIBRARY").is_some()
        || paths("LD_LIBRARY_PATH")
            .into_iter()
            .chain(directories)
            .any(|directory| entries(&directory).any(is_sdk))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_wheels_copy_counts_and_the_register_library_alone_does_not() {
        let environment = tempfile::tempdir().unwrap();
        let torch = environment.path().join("lib/python3.12/site-packages/torch/lib");
        std::fs::create_dir_all(&torch).unwrap();
        let is_found = || {
            super::is_found(
                |name| (name == "PATH").then(|| environment.path().join("bin").into()),
                &[],
            )
        };
        std::fs::write(torch.join("librocprofiler-register.so"), "").unwrap();
        assert!(!is_found());
        std::fs::write(torch.join("librocprofiler-sdk.so.1"), "").unwrap();
        assert!(is_found());
    }
}
