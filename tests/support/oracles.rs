//! What the tests use from outside the project. A test that lacks something says so and passes,
//! except under `CI=true`, where it fails.

use super::{ROOT, skips};
use std::io::Write;
use std::path::{Path, PathBuf};

fn cache(inner: &str) -> PathBuf {
    let home = || Path::new(&std::env::var_os("HOME").unwrap_or_default()).join(".cache");
    std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join(inner)
}

fn need(what: &str, mut places: impl Iterator<Item = PathBuf>) -> Option<PathBuf> {
    let found = places.find(|path| path.exists());
    if found.is_none() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{what} is missing");
        skip(&format!("{what} is missing"));
    }
    found
}

fn skip(why: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    // Not `eprintln!`, which the harness hides for a test that passes.
    let _ = writeln!(std::io::stderr(), "skipped in {test}: {why}; see docs/testing.md");
    let mut list = std::fs::File::options().create(true).append(true).open(skips::list()).unwrap();
    // One write, so that the lines of two tests do not mix.
    list.write_all(format!("{why}\n").as_bytes()).unwrap();
}

/// Whether this command, which needs a privilege, works here. A machine is not at fault for lacking one.
pub fn is_permitted(command: &str) -> bool {
    let mut shell = std::process::Command::new("sh");
    let works = shell.args(["-c", command]).output().is_ok_and(|output| output.status.success());
    if !works {
        skip(&format!("`{command}` is not permitted"));
    }
    works
}

/// `traced`, `perfetto` or `trace_processor_shell`.
pub fn perfetto_tool(name: &str) -> Option<PathBuf> {
    let directory = std::env::var_os("GPUTRAIL_TEST_PERFETTO")
        .map_or_else(|| cache("perfetto-tools/bin"), PathBuf::from);
    need(name, [directory.join(name)].into_iter())
}

pub fn python() -> Option<PathBuf> {
    program("python3")
}

/// One that is on the `PATH`.
pub fn program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    need(name, std::env::split_paths(&path).map(|directory| directory.join(name)))
}

/// CPython 3.`minor`, from `.ci/oracles` or else from the path.
pub fn python_release(minor: u32) -> Option<PathBuf> {
    let name = format!("python3.{minor}");
    let installed = cache("gputrail/oracles").join(&name).join("bin");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = [installed].into_iter().chain(std::env::split_paths(&path));
    // A version manager has a stand-in for each release, which works only if that one is selected.
    let runs = |python: &PathBuf| {
        std::process::Command::new(python).arg("-V").output().is_ok_and(|ran| ran.status.success())
    };
    need(&name, directories.map(|directory| directory.join(&name)).filter(runs))
}

/// A path under what `.ci/oracles` installs.
pub fn vendor(path: &str) -> Option<PathBuf> {
    need(path, [cache("gputrail/oracles").join(path)].into_iter())
}

pub fn rocm_headers() -> Option<PathBuf> {
    let installed = std::env::var_os("ROCM_PATH")
        .map(PathBuf::from)
        .into_iter()
        .chain([cache("gputrail/oracles/rocm")]);
    let headers = need(
        "rocprofiler-sdk's headers",
        installed.map(|rocm| rocm.join("include/rocprofiler-sdk")),
    )?;
    headers.parent().map(Path::to_owned)
}

/// Recorded workloads and measured layouts, which are kept beside the repository.
pub fn data(path: &str) -> Option<PathBuf> {
    let directory = std::env::var_os("GPUTRAIL_TEST_DATA")
        .map_or_else(|| Path::new(ROOT).join("../shared"), PathBuf::from);
    need(path, [directory.join(path)].into_iter())
}

/// The `-I` options for one release's headers, in either of NVIDIA's wheel layouts.
pub fn cuda_includes(release: &str) -> Option<Vec<String>> {
    let packages = std::fs::read_dir(vendor(&format!("cuda-{release}/nvidia"))?).unwrap();
    Some(
        packages
            .map(|package| format!("-I{}", package.unwrap().path().join("include").display()))
            .collect(),
    )
}
