//! Builds the predecessor from its published crate, as locked by its authors, into the user's cache.

use crate::support::host::{Host, INJECTION_VARIABLES, Vendor};
use crate::support::{built, text};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

const VERSION: &str = "0.6.1";
/// The names by which it links and opens the vendors' libraries.
const LINKS: [(&str, &str); 3] = [
    ("libcuda.so", "libgputrail_sim_cuda.so"),
    ("libcupti.so", "libgputrail_sim_cupti.so"),
    ("librocprofiler-sdk.so", "libgputrail_sim_rocprofiler.so"),
];

pub struct Predecessor {
    library: PathBuf,
    /// Of this checkout's simulators, in `lib64`.
    links: tempfile::TempDir,
}

fn cache() -> PathBuf {
    let home = || Path::new(&std::env::var_os("HOME").unwrap_or_default()).join(".cache");
    std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("gputrail/predecessor")
}

fn output_of(command: &mut Command) -> Result<Vec<u8>, Box<dyn Error>> {
    let output = command.current_dir(cache()).output()?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = text(&output.stderr);
    Err(said.lines().find(|line| line.starts_with("error")).unwrap_or("cargo failed").into())
}

/// Has cargo download the crate, for a package that does nothing but depend on it.
fn manifest(name: &str) -> Result<PathBuf, Box<dyn Error>> {
    let fetcher = tempfile::tempdir()?;
    let path = fetcher.path().join("Cargo.toml");
    let package =
        "[workspace]\n[package]\nname = \"fetch\"\nedition = \"2024\"\n[lib]\npath = \"none.rs\"";
    std::fs::write(&path, format!("{package}\n[dependencies]\n{name} = \"={VERSION}\"\n"))?;
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--format-version=1", "--manifest-path"]).arg(path);
    let metadata: serde_json::Value = serde_json::from_slice(&output_of(&mut cargo)?)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let found = packages.find(|package| package["name"] == name);
    Ok(found.and_then(|found| found["manifest_path"].as_str()).ok_or("cargo lost it")?.into())
}

impl Predecessor {
    pub fn get(vendor: Vendor) -> Result<Self, Box<dyn Error>> {
        let links = tempfile::tempdir()?;
        std::fs::create_dir(links.path().join("lib64"))?;
        for (link, file) in LINKS {
            std::os::unix::fs::symlink(built(file), links.path().join("lib64").join(link))?;
        }
        let name = format!("perfetto-{}-injection", vendor.prefix());
        let target = cache().join(VERSION);
        let library = target.join(format!("release/lib{}.so", name.replace('-', "_")));
        if !library.exists() {
            eprintln!("building {name} {VERSION} in {}, once; it takes minutes", target.display());
            std::fs::create_dir_all(&target)?;
            let mut cargo = Command::new("nice");
            cargo.args([env!("CARGO"), "build", "--release", "--locked", "--manifest-path"]);
            cargo.arg(manifest(&name)?).arg("--target-dir").arg(&target);
            output_of(cargo.env("CUDA_HOME", links.path()))?;
        }
        Ok(Self { library, links })
    }

    /// It has no NVTX entry, and it queries the driver inside CUPTI's callbacks.
    pub fn inject(&self, host: Host) -> Host {
        host.without(&INJECTION_VARIABLES)
            .env("CUDA_INJECTION64_PATH", &self.library)
            .env("ROCP_TOOL_LIBRARIES", &self.library)
            .env("LD_LIBRARY_PATH", self.links.path().join("lib64"))
            .env("GPUTRAIL_SIM", "queries-in-callbacks")
    }
}
