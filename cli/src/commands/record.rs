//! `gputrail record`: each process writes a file of its own, and they are joined at the end.

use super::options::Settings;
use crate::messages::say;
use crate::output::destination::{Destination, Replaces};
use crate::output::parts;
use crate::wrapper::injection::{self, NOT_LOADED};
use crate::wrapper::{self, Wrapper};
use anyhow::{Result, ensure};
use gputrail_analysis::report::Report;
use gputrail_protocol::settings::{LOOKBACK, THREAD_TRACE_DIR, TRIGGER};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

/// For traced processes that outlive the command.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// The trace to write. One that exists at the start is replaced at the end, unless nothing was recorded
    #[arg(short, long, value_name = "FILE", default_value = "gputrail.pftrace")]
    output: PathBuf,
    #[command(flatten)]
    settings: Settings,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<ExitStatus> {
    let mut wrapper = Wrapper::begin();
    let output = options.output.clone();
    let destination = wrapper.prepare(move || {
        let mut destination = Destination::prepare(&output, Replaces::Anything)?;
        destination.admit_other_users();
        Ok(destination)
    })?;
    let beside =
        if destination.is_stream { &std::path::absolute("gputrail")? } else { &destination.path };
    let thread_trace = options.settings.thread_trace_beside(beside);
    let status = wrapper.run(&mut command(options, &destination, thread_trace.as_deref())?)?;

    let parts = destination.parts.path().to_owned();
    let filters_kernels = options.settings.filters_kernels();
    match wrapper.attend(move || finish(destination, thread_trace, filters_kernels)) {
        Some(Ok(())) => {}
        Some(Err(error)) => {
            // The command's own failure matters more to a caller than ours.
            ensure!(!status.success(), error);
            say(format!("{error:#}"));
        }
        None => {
            let line = format!(
                "told to end while {} is blocked; each process's trace is left in {}",
                options.output.display(),
                parts.display()
            );
            ensure!(!status.success(), line);
            say(line);
        }
    }
    Ok(status)
}

fn command(
    options: &Options,
    destination: &Destination,
    thread_trace: Option<&Path>,
) -> Result<Command> {
    let mut pattern = injection::literal(destination.parts.path());
    pattern.push(format!("/{}%h-%p.pftrace", destination.part_prefix));
    let mut variables = options.settings.variables();
    variables
        .extend(thread_trace.map(|directory| (THREAD_TRACE_DIR, injection::literal(directory))));
    let mut command = Command::new(&options.command[0]);
    // Either would have the output taken for a directory of incidents.
    command.args(&options.command[1..]).env_remove(LOOKBACK).env_remove(TRIGGER);
    command.envs(injection::variables(Some(pattern), variables)?);
    Ok(command)
}

fn finish(
    destination: Destination,
    thread_trace: Option<PathBuf>,
    filters_kernels: bool,
) -> Result<()> {
    if let Some(directory) = thread_trace.filter(|directory| holds_thread_trace(directory)) {
        say(format!("the thread trace is in {}", directory.display()));
    }
    wait_for_stragglers(&destination);
    let found = destination.finish(|is_loaded| if is_loaded { NO_EVENTS } else { NOT_LOADED })?;
    if filters_kernels && found.as_ref().is_some_and(measured_none) {
        say(NONE_MEASURED);
    }
    Ok(())
}

fn measured_none(found: &Report) -> bool {
    found.kernels > 0 && found.top_kernels.iter().all(|kernel| kernel.counters.is_empty())
}

/// Code objects are saved from load on, even if the traced dispatches never come.
fn holds_thread_trace(directory: &Path) -> bool {
    let mut files = directory.read_dir().into_iter().flatten().flatten();
    files.any(|file| file.path().extension().is_some_and(|ending| ending == "att"))
}

fn wait_for_stragglers(destination: &Destination) {
    let began = Instant::now();
    let writers = || parts::writers(destination.parts.path(), &destination.part_prefix);
    while let [pid, ..] = writers().unwrap_or_default()[..] {
        wrapper::note_progress();
        if began.elapsed() > STRAGGLER_PATIENCE || wrapper::is_hurried() {
            return say(format!(
                "process {pid} outlives the command; the trace holds what it has written so far"
            ));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

const NO_EVENTS: &str = "the library was loaded, but saw no GPU work, call or range. Any line from \
    gputrail above says why; INJECTION_VERBOSE=1 says more";
const NONE_MEASURED: &str = "no kernel was measured. Unless a line above says why, none passed the \
    filters; a glob must match the whole name, as in '*gemm*'";
