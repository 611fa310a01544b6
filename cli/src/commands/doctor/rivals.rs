//! Other tools that want what gputrail wants. Those in the loading variables are `loading`'s.

use super::finding::{Finding, Topic};
use std::collections::BTreeMap;

const PROFILER: &str = "a program takes one profiler: do not start yours under it";

/// Each process's name, and what to do about it.
const PROCESSES: [(&str, &str); 7] = [
    ("nv-hostengine", DCGM),
    ("dcgm-exporter", DCGM),
    ("rdcd", "it can hold AMD's counters: stop it while you record counters"),
    ("nsys", PROFILER),
    ("ncu", PROFILER),
    ("cuda-gdb", PROFILER),
    ("rocprofv3", PROFILER),
];
const DCGM: &str =
    "DCGM can hold NVIDIA's counters: run `dcgmi profile --pause` before you record counters";

/// Parts of the names of libraries that profilers preload.
const PRELOADED: [&str; 3] =
    ["ToolsInjection", "rocprofiler-sdk-tool", "libperfetto_hip_injection"];

pub fn check() -> Vec<Finding> {
    let running = running();
    let mut findings = Vec::new();
    for (name, advice) in PROCESSES {
        if let Some(pid) = running.get(name) {
            let text = format!("{name} is running, as process {pid}");
            findings.push(Topic::Rivals.warning(text, advice));
        }
    }
    let preloads = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    for library in preloads.to_string_lossy().split([':', ' ']) {
        if PRELOADED.iter().any(|part| library.contains(part)) {
            findings.push(Topic::Rivals.warning(
                format!("LD_PRELOAD loads another profiler, {library}"),
                "take it out, or start the program outside the tool that put it there",
            ));
        }
    }
    if findings.is_empty() {
        findings.push(Topic::Rivals.ok("no other profiler is running or preloaded"));
    }
    findings
}

/// A pid for each name.
fn running() -> BTreeMap<String, u32> {
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let named = processes.filter_map(|process| {
        let pid = process.file_name().to_str()?.parse().ok()?;
        let name = std::fs::read_to_string(process.path().join("comm")).ok()?;
        Some((name.trim_end().to_owned(), pid))
    });
    named.collect()
}
