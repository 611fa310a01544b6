//! `gputrail record`: each process writes a file of its own, and they are joined at the end.

use super::options::{Excerpt, Settings};
use crate::host::recording::Recording;
use crate::messages::say;
use crate::output::destination::{Destination, Replaces};
use crate::wrapper::injection::{self, NOT_LOADED};
use crate::wrapper::{self, Job, Wrapper};
use anyhow::{Context, Result};
use gputrail_analysis::report::Report;
use gputrail_analysis::spans::Span;
use gputrail_protocol::host::clock;
use gputrail_protocol::settings::{ExcerptSettings, LOOKBACK, STARTED, THREAD_TRACE_DIR, TRIGGER};
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// For traced processes that outlive the command.
const STRAGGLER_PATIENCE: Duration = Duration::from_secs(5);
/// How often the parts are looked at once `--duration` is over. A late part gets this long to appear.
const LOOK_PERIOD: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Options {
    /// The trace to write. One that exists at the start is replaced at the end, unless nothing was recorded
    #[arg(short, long, value_name = "FILE", default_value = "gputrail.pftrace")]
    output: PathBuf,
    /// Also sample each thread's Python stack and scheduler state, and the GPUs' health, as `watch` does
    #[arg(long)]
    stacks: bool,
    #[command(flatten)]
    excerpt: Excerpt,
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
    let mut command = command(options, &destination, thread_trace.as_deref())?;
    command.env(STARTED, clock::realtime().to_string());
    let excerpt = options.excerpt.settings();
    let length = excerpt.duration.map(|duration| Duration::from_nanos(excerpt.delay + duration));
    let ends = length.map(|length| Instant::now() + length);

    let stacks = options.stacks.then(|| record_stacks(&destination, &excerpt)).transpose()?;

    let parts = destination.parts.path().to_owned();
    let filters_kernels = options.settings.filters_kernels();
    let (has_run, command_ends) = mpsc::channel();
    let mut finishing = Job::new(move || {
        if !wait_for_the_end(&command_ends, ends, &destination) {
            return Ok(());
        }
        if let Some(stacks) = stacks {
            stacks.finish();
        }
        // A failure is told at once, since the command may run on.
        finish(destination, thread_trace, filters_kernels, &excerpt)
            .map_err(|error| say(format!("{error:#}")))
    });
    if ends.is_some() {
        // A server may never end, so the trace is written while it runs on.
        finishing = finishing.start();
    }
    let status = wrapper.run(&mut command);
    if status.is_ok() {
        let _ = has_run.send(());
    }
    drop(has_run);
    let finished = wrapper.complete(finishing);
    let status = status?;
    if finished.is_none() {
        say(format!(
            "told to end while {} is blocked; each process's trace is left in {}",
            options.output.display(),
            parts.display()
        ));
    }
    // The command's own failure matters more to a caller than ours.
    let is_failure_ours = status.success() && finished != Some(Ok(()));
    Ok(if is_failure_ours { ExitStatus::from_raw(libc::W_EXITCODE(1, 0)) } else { status })
}

fn command(
    options: &Options,
    destination: &Destination,
    thread_trace: Option<&Path>,
) -> Result<Command> {
    let mut pattern = injection::literal(destination.parts.path());
    pattern.push(format!("/{}%h-%p.pftrace", destination.part_prefix));
    let mut variables = [options.excerpt.variables(), options.settings.variables()].concat();
    variables
        .extend(thread_trace.map(|directory| (THREAD_TRACE_DIR, injection::literal(directory))));
    let mut command = Command::new(&options.command[0]);
    // Either would have the output taken for a directory of incidents.
    command.args(&options.command[1..]).env_remove(LOOKBACK).env_remove(TRIGGER);
    command.envs(injection::variables(Some(pattern), variables)?);
    Ok(command)
}

fn record_stacks(destination: &Destination, excerpt: &ExcerptSettings) -> Result<Recording> {
    let from = clock::now().saturating_add(excerpt.delay);
    let until = excerpt.duration.map_or(u64::MAX, |duration| from.saturating_add(duration));
    Recording::start(&destination.outside_part("stacks"), Span::unnamed(from, until))
        .context("cannot record stacks")
}

/// Waits until the command has ended, or the time is up and every process has closed its part. False
/// if the command could not be started.
fn wait_for_the_end(
    command_ends: &Receiver<()>,
    time_is_up: Option<Instant>,
    destination: &Destination,
) -> bool {
    let Some(time_is_up) = time_is_up else { return command_ends.recv().is_ok() };
    loop {
        let left = time_is_up.saturating_duration_since(Instant::now());
        match command_ends.recv_timeout(left + LOOK_PERIOD) {
            Ok(()) => return true,
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) if destination.writers().is_empty() => return true,
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

fn finish(
    destination: Destination,
    thread_trace: Option<PathBuf>,
    filters_kernels: bool,
    excerpt: &ExcerptSettings,
) -> Result<()> {
    if let Some(directory) = thread_trace.filter(|directory| holds_thread_trace(directory)) {
        say(format!("the thread trace is in {}", directory.display()));
    }
    wait_for_stragglers(&destination);
    let written = destination.finish(|has_parts| why_empty(has_parts, excerpt))?;
    if filters_kernels && written.report.as_ref().is_some_and(measured_none) {
        say(NONE_MEASURED);
    }
    Ok(())
}

fn why_empty(has_parts: bool, excerpt: &ExcerptSettings) -> &'static str {
    let is_timed = excerpt.delay > 0 || excerpt.duration.is_some();
    if has_parts && !excerpt.ranges.is_empty() {
        NO_RANGE
    } else if is_timed {
        NOTHING_THEN
    } else if has_parts {
        NO_EVENTS
    } else {
        NOT_LOADED
    }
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
    while let [pid, ..] = destination.writers()[..] {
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
const NO_RANGE: &str = "no NVTX or ROCTx range that matches --capture-range began while gputrail \
    recorded; a glob must match the whole name, as in 'step*'";
const NOTHING_THEN: &str = "no process used the GPU in the time that --delay and --duration chose. \
    That counts from the start of the command, which may still have been loading, or have ended";
const NONE_MEASURED: &str = "no kernel was measured. Unless a line above says why, none passed the \
    filters; a glob must match the whole name, as in '*gemm*'";
