//! AMD's driver, the rocprofiler-sdk that a HIP program would find, and the counters.

use super::finding::{Finding, Topic};
use super::vendor::{Checked, summary};
use crate::commands::probe;
use crate::wrapper::injection::AMD_DRIVER;
use gputrail::facade::amd;
use std::io::ErrorKind;

const GET_ROCM: &str = "install ROCm 7 or later with its package rocprofiler-sdk, and set ROCM_PATH unless it is in /opt/rocm";

pub fn check() -> Checked {
    let driver = std::fs::File::options().read(true).write(true).open(AMD_DRIVER).map(drop);
    let Some(path) = amd::find_sdk() else {
        return Checked::without_gpu(match driver {
            Err(error) if error.kind() == ErrorKind::NotFound => no_gpu(Err(error)),
            _ => Topic::Rocprofiler
                .warning("AMD's driver is there, but no librocprofiler-sdk.so was found", GET_ROCM),
        });
    };
    let version = probe::answer(|| Ok(amd::sdk()?.version.to_string()));
    let sdk = match version {
        Ok(version) => Topic::Rocprofiler.ok(format!("{} is version {version}", path.display())),
        Err(why) => {
            let text = format!("HIP cannot be traced with {}: {why}", path.display());
            return Checked::without_gpu(Topic::Rocprofiler.warning(text, GET_ROCM));
        }
    };
    let (has_gpu, mut findings) = match probe::answer(|| Ok(summary(&amd::gpus(&amd::sdk()?)))) {
        Ok(Some(gpus)) => (true, vec![Topic::Amd.ok(gpus), sdk]),
        Ok(None) => (false, vec![no_gpu(driver), sdk]),
        Err(why) => {
            let text = format!("rocprofiler-sdk was asked for its GPUs, and {why}");
            (false, vec![Topic::Amd.warning(text, "see what `rocminfo` says"), sdk])
        }
    };
    findings.extend(deadlock());
    findings.extend(has_gpu.then(counters));
    Checked { has_gpu, findings }
}

fn deadlock() -> Option<Finding> {
    let found = probe::answer(|| {
        Ok(amd::deadlock(amd::sdk()?.version).map(|deadlock| (deadlock.danger, deadlock.remedy)))
    });
    let (danger, remedy) = found.ok()??;
    Some(Topic::Rocprofiler.warning(danger, remedy))
}

fn no_gpu(driver: std::io::Result<()>) -> Finding {
    match driver {
        Ok(()) => Topic::Amd.warning(
            "HIP sees no GPU",
            "see what `rocminfo` says, and whether ROCR_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES hides them",
        ),
        Err(error) if error.kind() == ErrorKind::NotFound => Topic::Amd.note(
            format!("AMD's driver ({AMD_DRIVER}) is not there"),
            "for an AMD GPU, install amdgpu; a container needs `--device /dev/kfd --device /dev/dri`",
        ),
        Err(error) => Topic::Amd.warning(
            format!("{AMD_DRIVER} cannot be opened: {error}"),
            "join the groups render and video; a container needs `--group-add` for them",
        ),
    }
}

/// The sdk sets counters up only inside a HIP program, so they cannot be tried from here.
fn counters() -> Finding {
    if may_monitor(&std::fs::read_to_string("/proc/self/status").unwrap_or_default()) {
        return Topic::Counters.ok("this user has the capability to sample AMD's");
    }
    Topic::Counters.warning(
        "this user lacks the capability to sample AMD's; timelines do not need it",
        "for --sample, run as root or with CAP_PERFMON; a container needs `--cap-add PERFMON`",
    )
}

fn may_monitor(status: &str) -> bool {
    const CAP_SYS_ADMIN: u64 = 1 << 21;
    const CAP_PERFMON: u64 = 1 << 38;
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    effective
        .and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & (CAP_SYS_ADMIN | CAP_PERFMON) != 0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn root_in_a_plain_container_may_not_monitor() {
        let may = |mask| super::may_monitor(&format!("CapPrm:\t1ffffffffff\nCapEff:\t{mask}\n"));
        assert_eq!(
            ["00a80425fb", "40a80425fb", "00a82425fb", "0"].map(may),
            [false, true, true, false]
        );
    }
}
