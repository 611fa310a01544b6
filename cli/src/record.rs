//! `gputrail record`: each process writes a file of its own, and they are joined at the end.

use crate::destination::Destination;
use crate::options::Settings;
use crate::{child, injection, parts, say};
use anyhow::{Result, ensure};
use gputrail::settings::{LOOKBACK, THREAD_TRACE_DIR, TRIGGER};
use gputrail_cli::report::Report;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

/// For traced processes that outlive the command.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// The trace to write. One that exists is replaced at the end, unless nothing was recorded
    #[arg(short, long, value_name = "FILE", default_value = "gputrail.pftrace")]
    output: PathBuf,
    #[command(flatten)]
    settings: Settings,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<ExitStatus> {
    let (settings, destination) = (&options.settings, Destination::prepare(&options.output)?);
    let mut command = Command::new(&options.command[0]);
    // Either would have the output taken for a directory of incidents.
    command.args(&options.command[1..]).env_remove(LOOKBACK).env_remove(TRIGGER);
    let (mut pattern, mut variables) =
        (injection::literal(destination.parts.path()), settings.variables());
    pattern.push("/%h-%p.pftrace");
    let beside =
        if destination.is_stream { &std::path::absolute("gputrail")? } else { &destination.path };
    let thread_trace = settings.thread_trace_beside(beside);
    variables.extend(
        thread_trace.iter().map(|directory| (THREAD_TRACE_DIR, injection::literal(directory))),
    );
    let status = child::run(command.envs(injection::variables(Some(pattern), variables)?))?;
    if let Some(directory) = thread_trace.filter(|directory| holds_thread_trace(directory)) {
        say(format!("the thread trace is in {}", directory.display()));
    }
    wait_for_stragglers(destination.parts.path());
    match destination.finish(|is_loaded| if is_loaded { NO_EVENTS } else { NOT_LOADED }) {
        Ok(Some(found)) if settings.filters_kernels() && measured_none(&found) => {
            say(NONE_MEASURED)
        }
        Ok(_) => {}
        Err(error) => {
            // The command's own failure matters more to a caller than ours.
            ensure!(!status.success(), error);
            say(format!("{error:#}"));
        }
    }
    Ok(status)
}

fn measured_none(found: &Report) -> bool {
    found.kernels > 0 && found.top_kernels.iter().all(|kernel| kernel.counters.is_empty())
}

/// Code objects are saved from load on, even if the traced dispatches never come.
fn holds_thread_trace(directory: &Path) -> bool {
    let mut files = directory.read_dir().into_iter().flatten().flatten();
    files.any(|file| file.path().extension().is_some_and(|ending| ending == "att"))
}

fn wait_for_stragglers(directory: &Path) {
    let began = Instant::now();
    while let [pid, ..] = parts::writers(directory).unwrap_or_default()[..] {
        if began.elapsed() > STRAGGLER_PATIENCE {
            return say(format!(
                "process {pid} outlives the command; the trace holds what it has written so far"
            ));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub const NOT_LOADED: &str = "no process loaded the library. CUDA loads it when its driver starts, and HIP \
    with ROCm 7 or later; a container, sudo or a launcher that clears the environment needs the variables from `gputrail env`";
const NO_EVENTS: &str = "the library was loaded, but saw no GPU work, call or range. Any line from \
    gputrail above says why; INJECTION_VERBOSE=1 says more";
const NONE_MEASURED: &str = "no kernel was measured. Unless a line above says why, none passed the \
    filters; a glob must match the whole name, as in '*gemm*'";
