//! Runs of `tests/hosts/engine.py`, a Python server that stalls or idles as it is told.

use super::host::{Vendor, compile_library};
use super::trace::Trace;
use super::{ROOT, built, incidents, isolated, last_json_line, open_to_all, succeed, text};
use serde_json::Value;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const NOBODY: u32 = 65534;

/// Each kind of stall that it makes, with the reason and the function that are right for it.
pub const STALLS: [(&str, &str, &str); 11] = [
    ("gc", "gc", "trim_sessions"),
    ("collect", "gc", "free_blocks"),
    ("gil", "gil", "detokenize"),
    ("running", "running", "build_grammar"),
    ("io", "io", "load_adapter"),
    ("lock", "lock", "update_cache"),
    ("sleep", "sleep", "back_off"),
    ("stopped", "stopped", "halt"),
    ("page_faults", "page_faults", "pin_buffer"),
    ("api_call", "api_call", "grow_pool"),
    ("cpu_starved", "cpu_starved", "sample_tokens"),
];

pub fn source() -> PathBuf {
    Path::new(ROOT).join("tests/hosts/engine.py")
}

pub struct Engine {
    /// `gputrail`, still without its arguments.
    pub command: Command,
    pub directory: TempDir,
    /// Python, the script and its library.
    program: [PathBuf; 3],
}

impl Engine {
    pub fn new(vendor: Vendor, python: &Path) -> Self {
        let program = [python.into(), source(), compile_library("engine.c")];
        Self::from_build(vendor, &built(""), tempfile::tempdir().unwrap(), program)
    }

    /// As a user with no privilege, which takes root. That user may not enter the checkout.
    pub fn of_nobody(vendor: Vendor, python: &Path) -> Self {
        let directory = open_to_all();
        let build = directory.path().to_owned();
        succeed(Command::new("cp").arg(source()).arg(compile_library("engine.c")).arg(&build));
        succeed(Command::new("chmod").args(["-R", "a+rX"]).arg(&build));
        std::fs::set_permissions(&build, PermissionsExt::from_mode(0o1777)).unwrap();
        let program = [python.into(), build.join("engine.py"), build.join("engine")];
        let mut engine = Self::from_build(vendor, &build, directory, program);
        engine.command.uid(NOBODY).gid(NOBODY);
        engine
    }

    fn from_build(vendor: Vendor, build: &Path, directory: TempDir, program: [PathBuf; 3]) -> Self {
        let mut command = isolated(build.join("gputrail"));
        let simulator = vendor.pick("libgputrail_sim_cuda.so", "libgputrail_sim_rocprofiler.so");
        command.env("SIM_LIBRARY", build.join(simulator)).env("SIM_PREFIX", vendor.prefix());
        command.current_dir(&directory);
        Self { command, directory, program }
    }

    /// Gives the command its arguments. Spaces separate those of both lists.
    pub fn prepare(&mut self, subcommand: &str, engine_options: &str) -> &mut Command {
        self.command.args(subcommand.split_whitespace()).arg("--");
        self.command.args(&self.program).args(engine_options.split_whitespace())
    }

    pub fn run(mut self, subcommand: &str, engine_options: &str) -> Run {
        let output = succeed(self.prepare(subcommand, engine_options));
        let result = last_json_line(&text(&output.stdout));
        Run { result, said: text(&output.stderr), directory: self.directory }
    }
}

pub struct Run {
    /// The engine's last line.
    pub result: Value,
    pub said: String,
    pub directory: TempDir,
}

impl Run {
    pub fn incidents(&self) -> Vec<Trace> {
        incidents::files(&self.directory.path().join("gputrail-incidents"))
    }

    pub fn recording(&self) -> Trace {
        Trace(self.directory.path().join("gputrail.pftrace"))
    }

    /// The stalls that `watch` told of.
    pub fn journal(&self) -> Vec<Value> {
        let path = self.directory.path().join("gputrail-incidents/stalls.jsonl");
        std::fs::read_to_string(path).unwrap_or_default().lines().map(last_json_line).collect()
    }

    pub fn made(&self) -> &[Value] {
        self.result["stalls"].as_array().unwrap()
    }
}

/// The stall among `found` that has most of the time of one that was made.
pub fn matching<'a>(made: &Value, found: &'a [Value]) -> Option<&'a Value> {
    let span = |stall: &Value| {
        let start = stall["start_ns"].as_u64().unwrap();
        (start, start + stall["duration_ns"].as_u64().unwrap())
    };
    let (start, end) = span(made);
    let overlap = |stall: &&Value| end.min(span(stall).1).saturating_sub(start.max(span(stall).0));
    found.iter().filter(|stall| overlap(stall) > 0).max_by_key(overlap)
}

/// A busy machine may really keep the engine from running, as the engine's own count shows.
pub fn has_reason(made: &Value, stall: &Value, reason: &str) -> bool {
    let was_starved = made["starved"].as_f64().unwrap() >= 0.75;
    stall["reason"] == reason || (was_starved && stall["reason"] == "cpu_starved")
}

/// What is wrong with how a stall that was made is told of among `found`, if anything is.
pub fn fault(made: &Value, found: &[Value]) -> Option<String> {
    let (kind, reason, function) =
        STALLS.into_iter().find(|(kind, ..)| made["kind"] == *kind).unwrap();
    let Some(stall) = matching(made, found) else { return Some(format!("{kind}: not found")) };
    let is_named =
        stall["sentence"].as_str().unwrap().contains(&format!(" {function} (engine.py:"));
    let mut frames = stall["stack"].as_array().into_iter().flatten();
    let is_right =
        has_reason(made, stall, reason) && is_named && frames.any(|it| it["function"] == function);
    (!is_right).then(|| format!("{kind}: {}: {}", stall["reason"], stall["sentence"]))
}
