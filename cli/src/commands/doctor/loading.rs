//! The vendors' variables that load a tool: left over from another install, or set the wrong way.

use super::finding::{Finding, Topic};
use crate::wrapper::injection::{self, AMD_TOOLS, CUDA_TOOL, LIBRARY, NVTX_TOOL};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const RENEW: &str = "unset it, or run `eval \"$(gputrail env)\"` to load this gputrail";

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn is_ours(tool: &Path) -> bool {
    tool.ends_with(LIBRARY)
}

pub fn check() -> Vec<Finding> {
    let mut findings = Vec::new();
    for name in [CUDA_TOOL, NVTX_TOOL] {
        if let Some(value) = variable(name) {
            findings.extend(tool(name, value.as_ref(), "nothing is traced through it"));
        }
    }
    let loads_us = variable(CUDA_TOOL).is_some_and(|tool| is_ours(tool.as_ref()));
    if loads_us && variable(NVTX_TOOL).is_none() {
        findings.push(Topic::Variables.warning(
            format!("{CUDA_TOOL} is set without {NVTX_TOOL}, so NVTX ranges are not traced"),
            "set both to the same file",
        ));
    }
    if let Some(list) = variable(AMD_TOOLS) {
        let tools = std::env::split_paths(&list).filter(|tool| !tool.as_os_str().is_empty());
        findings.extend(tools.filter_map(|entry| tool(AMD_TOOLS, &entry, "HIP programs abort")));
        if list.as_bytes().contains(&b':') && !list.as_bytes().ends_with(b":") {
            findings.push(Topic::Variables.warning(
                format!("rocprofiler-sdk loses the last entry of {AMD_TOOLS}"),
                "end the list with a colon",
            ));
        }
        if injection::hip_would_abort() {
            findings.push(Topic::Variables.problem(
                format!("{AMD_TOOLS} is set, and a HIP program that has no rocprofiler-sdk of its own aborts"),
                "install rocprofiler-sdk, or unset it",
            ));
        }
    }
    for name in ["ROCP_TOOL_LIB", "HSA_TOOLS_LIB"] {
        if variable(name).is_some_and(|value| value.to_string_lossy().contains(LIBRARY)) {
            findings.push(Topic::Variables.warning(
                format!("{name} is the legacy rocprofiler's variable, and cannot load gputrail"),
                format!("unset it, and name the library in {AMD_TOOLS}"),
            ));
        }
    }
    const SWITCH: &str = "ROCPROFILER_REGISTER_ENABLED";
    if variable(SWITCH).is_some_and(|value| value == "0") {
        let text = format!("{SWITCH}=0 keeps every tool out of HIP programs");
        findings.push(Topic::Variables.warning(text, "unset it"));
    }
    findings
}

fn tool(name: &str, tool: &Path, if_missing: &str) -> Option<Finding> {
    let names = format!("{name} names {}", tool.display());
    // A bare name is for the dynamic loader to find.
    let is_path = tool.as_os_str().as_bytes().contains(&b'/');
    if is_path && !tool.is_file() {
        let text = format!("{names}, which is not a file, so {if_missing}");
        return Some(Topic::Variables.problem(
            text,
            "correct the path, or take it out; `gputrail env` prints this install's",
        ));
    }
    let text = if !is_ours(tool) {
        format!("{names}, which is another tool")
    } else if !is_path {
        return None;
    } else if tool.is_relative() {
        format!("{names}, which is lost to a program that runs in another directory")
    } else if tool.canonicalize().ok()?
        != injection::beside_us(LIBRARY).ok()?.canonicalize().ok()?
    {
        format!("{names}, which belongs to another install of gputrail")
    } else {
        return None;
    };
    Some(Topic::Variables.warning(text, RENEW))
}
