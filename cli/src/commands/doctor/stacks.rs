//! Whether `watch` will get Python stacks and the GPUs' health. Both are tried.

use super::finding::{Finding, Topic};
use crate::commands::probe;
use crate::host::health::Monitor;
use crate::host::python::attach::{self, Obstacle};
use gputrail_model::units::counted;
use std::io::Read;
use std::process::{Command, Stdio};

/// It says when it has started, and ends when its input does.
const WAITING_PROGRAM: &str = "import os; os.write(1, b'.'); os.read(0, 1)";

/// Gives the version of the `python3` on the path, if its stack can be read. None if there is none.
fn try_python() -> Option<Result<String, Obstacle>> {
    let mut command = Command::new("python3");
    command.args(["-I", "-S", "-c", WAITING_PROGRAM]);
    let mut python =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let has_started = python.stdout.take()?.read_exact(&mut [0]).is_ok();
    let attached = has_started.then(|| attach::attach(python.id()));
    // Waiting closes its input.
    let _ = python.wait();
    Some(attached?.map(|(spy, _)| spy.version.to_string()))
}

fn stacks() -> Finding {
    let tried = probe::apart(|| try_python().map(|tried| tried.map_err(|why| why.explain())));
    match tried {
        Ok(Some(Ok(version))) => {
            Topic::Stacks.ok(format!("python3 is {version}, and its stack was read"))
        }
        Ok(Some(Err((problem, advice)))) => {
            Topic::Stacks.warning(format!("the stack of python3 cannot be read: {problem}"), advice)
        }
        Ok(None) => Topic::Stacks.note(
            "there is no python3 to try reading a stack from",
            "if your program is in Python, run this again in its environment",
        ),
        Err(how) => Topic::Stacks.warning(
            format!("reading the stack of python3 failed: {how}"),
            "use `gputrail watch --no-stacks`",
        ),
    }
}

fn health() -> Finding {
    let with_clocks = |mut monitor: Monitor| {
        monitor.read().iter().filter(|health| health.clock_hertz.is_some()).count() as u64
    };
    match probe::apart(|| Monitor::open().map_or(0, with_clocks)) {
        Ok(count @ 1..) => {
            Topic::Health.ok(format!("it was read from {}", counted(count, "GPU", "GPUs")))
        }
        Ok(0) => Topic::Health.note(
            "neither NVML nor amdsmi tells of a GPU, so `watch` will not see throttling or errors",
            "put libnvidia-ml.so.1 or libamd_smi.so on the library path, or set ROCM_PATH",
        ),
        Err(how) => Topic::Health.warning(
            format!("reading the GPUs' health failed: {how}"),
            "see whether nvidia-smi or amd-smi works",
        ),
    }
}

pub fn check() -> [Finding; 2] {
    [stacks(), health()]
}
