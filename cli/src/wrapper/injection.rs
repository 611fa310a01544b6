//! The variables that load the library into a program, and those that steer it.

use crate::messages::say;
use anyhow::{Result, anyhow};
use gputrail_protocol::settings;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

pub const LIBRARY: &str = "libgputrail.so";
pub const CUDA_TOOL: &str = "CUDA_INJECTION64_PATH";
pub const NVTX_TOOL: &str = "NVTX_INJECTION64_PATH";
pub const AMD_TOOLS: &str = "ROCP_TOOL_LIBRARIES";
pub const LOADERS: [&str; 3] = [CUDA_TOOL, NVTX_TOOL, AMD_TOOLS];
pub const AMD_DRIVER: &str = "/dev/kfd";

/// What to say when a command has ended and no process of it was traced.
pub const NOT_LOADED: &str = "unless a line above says why, no process loaded the library. CUDA loads it \
    when its driver starts, and HIP with ROCm 7 or later; a container, sudo or a launcher that clears the environment needs the variables from `gputrail env`; \
    and a process is not seen if it starts after the command has ended, or under another gputrail command";

pub type Variables = Vec<(&'static str, OsString)>;

/// One of our files: where `release/stage` installs it, or beside this program in a build.
pub fn beside_us(name: &str) -> Result<PathBuf> {
    let us = std::env::current_exe()?;
    let bin = us.parent().unwrap_or(&us);
    let places = [bin.parent().unwrap_or(bin).join("libexec/gputrail"), bin.to_owned()];
    places.iter().map(|place| place.join(name)).find(|path| path.is_file()).ok_or_else(|| {
        anyhow!(
            "{name} is in neither {} nor {}; the wheel, the tarball and `cargo build --release` have it, and `cargo install` does not",
            places[0].display(),
            places[1].display()
        )
    })
}

/// Whether a HIP program that is asked to load a tool would find no rocprofiler-sdk to do it.
pub fn hip_would_abort() -> bool {
    Path::new(AMD_DRIVER).exists() && gputrail::facade::amd::find_sdk().is_none()
}

pub fn variables(output: Option<OsString>, options: Variables) -> Result<Variables> {
    let library = beside_us(LIBRARY)?.into_os_string();
    let mut variables = vec![(CUDA_TOOL, library.clone()), (NVTX_TOOL, library.clone())];
    // rocprofiler-sdk aborts the program over an entry that it cannot open.
    if library.as_bytes().contains(&b':') {
        say(format!(
            "HIP is not traced: {AMD_TOOLS} cannot hold the colon in {}",
            library.display()
        ));
    } else if std::env::var_os(AMD_TOOLS).is_none() && hip_would_abort() {
        say(format!(
            "HIP is not traced: no librocprofiler-sdk.so was found, and HIP aborts if it is asked for a tool without one. If the program brings its own, set {AMD_TOOLS}= first"
        ));
    } else {
        variables.push((
            AMD_TOOLS,
            with_tool(&std::env::var_os(AMD_TOOLS).unwrap_or_default(), library),
        ));
    }
    variables.extend(output.map(|output| (settings::OUTPUT, output)));
    variables.extend(options);
    Ok(variables)
}

/// A path as a variable that would otherwise expand its percent signs.
pub fn literal(path: &Path) -> OsString {
    let doubled = |&byte: &u8| std::iter::repeat_n(byte, if byte == b'%' { 2 } else { 1 });
    OsString::from_vec(path.as_os_str().as_bytes().iter().flat_map(doubled).collect())
}

/// Keeps other tools. A list must end with a colon, or the sdk loses its last entry.
fn with_tool(list: &OsString, library: OsString) -> OsString {
    let others = std::env::split_paths(list)
        .filter(|tool| !tool.as_os_str().is_empty() && !tool.ends_with(LIBRARY));
    let mut tools: Vec<_> = others.map(PathBuf::into_os_string).chain([library]).collect();
    if tools.len() > 1 {
        tools.push(OsString::new());
    }
    tools.join(":".as_ref())
}

#[cfg(test)]
mod tests {
    #[test]
    fn other_amd_tools_are_kept_and_we_are_listed_once() {
        let with_us = |list: &str| super::with_tool(&list.into(), "/b/libgputrail.so".into());
        assert_eq!(with_us(""), "/b/libgputrail.so");
        assert_eq!(with_us("x.so:/a/libgputrail.so:"), "x.so:/b/libgputrail.so:");
    }
}
