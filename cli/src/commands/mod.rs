//! The subcommands, each in a module with its options. `options`, `presenting`, `probe` and `typed` are
//! shared by several.

mod capture;
mod completions;
mod counters;
mod demo;
mod diff;
mod doctor;
mod env;
mod merge;
mod open;
mod options;
mod presenting;
mod probe;
mod record;
mod report;
mod status;
mod typed;
mod watch;

use crate::messages::{print, refuse_usage};
use crate::wrapper::exit_like;
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use std::process::ExitCode;

/// Traces an unmodified CUDA or HIP program into Perfetto.
#[derive(Parser)]
#[command(name = "gputrail", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Trace a command and its children into one file, and exit as it does
    Record(Box<record::Options>),
    /// Run a command under a flight recorder, which saves a trace of all its ranks when one stalls
    Watch(Box<watch::Options>),
    /// List the running processes that have loaded the library
    Status(status::Options),
    /// Trace running processes for a while
    Capture(capture::Options),
    /// Save the look-back window of running processes
    Snapshot(capture::Targets),
    /// Say what is slow in a trace or in PyTorch's profiles: stalls, bottlenecks, steps and kernels
    Report(report::Options),
    /// Compare two runs step for step, and say what explains the change
    Diff(diff::Options),
    /// Show a trace in the Perfetto UI, by serving it once on loopback
    Open(open::Options),
    /// Join traces, from several hosts too, into one archive on one timeline
    Merge(merge::Options),
    /// List hardware counters, and the passes that a set of them needs
    Counters(counters::Options),
    /// Print the variables that load the library, for `eval "$(gputrail env)"`
    Env(Box<env::Options>),
    /// Catch and explain a stall in a small inference server, on simulated GPUs
    Demo(demo::Options),
    /// Say what will work on this machine, and what to do about the rest
    Doctor(doctor::Options),
    /// Print a shell's completion script
    Completions(completions::Options),
}

/// Runs the subcommand that the process's arguments name.
pub fn run() -> Result<ExitCode> {
    let mut root = Arguments::command();
    root.build();
    let arguments = match Arguments::try_parse_from(typed::mend(std::env::args_os(), &root)) {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() => {
            refuse_usage(&error.to_string());
            return Ok(ExitCode::from(error.exit_code() as u8));
        }
        Err(help) => help.exit(),
    };
    match arguments.command {
        Command::Record(options) => return record::run(&options).map(exit_like),
        Command::Watch(options) => return watch::run(&options).map(exit_like),
        Command::Doctor(options) => return doctor::run(&options),
        Command::Diff(options) => return Ok(diff::run(&options)),
        Command::Status(options) => print(&status::run(&options)?)?,
        Command::Capture(options) => capture::run(&options)?,
        Command::Snapshot(targets) => capture::snapshot(&targets)?,
        Command::Report(options) => report::run(&options)?,
        Command::Open(options) => open::run(&options)?,
        Command::Merge(options) => merge::run(&options)?,
        Command::Counters(options) => print(&counters::run(&options)?)?,
        Command::Env(options) => print(&env::run(&options)?)?,
        Command::Demo(options) => print(&demo::run(&options)?)?,
        Command::Completions(options) => print(&completions::run(&options, Arguments::command())?)?,
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_is_taken_as_it_was_meant() {
        let mut root = Arguments::command();
        root.build();
        for (typed, meant) in [
            ("record --sample sh app.sh", "record --sample -- sh app.sh"),
            ("watch --counters ./serve --sample x", "watch --counters -- ./serve --sample x"),
            ("record --sample sh a -- b", "record --sample -- sh a -- b"),
            ("record --sample true", "record --sample -- true"),
            ("record --sample true sh", "record --sample=true sh"),
            ("record --sample sh -- sh", "record --sample=sh -- sh"),
            ("record --sample SQ_WAVES sh -o x", "record --sample=SQ_WAVES sh -o x"),
            ("record --sample -o a/b sh", "record --sample --output=a/b sh"),
            (
                "record -output a —Sdk_Memory 1 GiB — sh",
                "record --output=a --sdk-memory=1GiB -- sh",
            ),
            ("record --delay 500 ms –d 2 sh 5 s", "record --delay=500ms --duration=2 sh 5 s"),
            ("record --categories cuda, nvtx sh", "record --categories=cuda,+nvtx sh"),
            ("record --categories cuda nvtx -- sh", "record --categories=cuda+nvtx -- sh"),
            ("record --categories tx sh a -- b", "record --categories=tx sh a -- b"),
            ("record --categories -hip sh", "record --categories=-hip sh"),
            ("capture 12 -d 1 min -h", "capture 12 --duration=1min -h"),
            ("diff --html / b --fail-over 5 %", "diff / b --fail-over=5% --html"),
            ("diff --html page a b", "diff --html=page a b"),
            ("report a -json", "report a --json"),
        ] {
            let mended = typed::mend(format!("gputrail {typed}").split(' ').map(Into::into), &root);
            let words: Vec<_> =
                mended[1..].iter().map(|word| word.to_str().unwrap().replace(' ', "+")).collect();
            assert_eq!(words.join(" "), meant);
            let refusal = Arguments::try_parse_from(mended).err();
            assert!(refusal.as_ref().is_none_or(|error| !error.use_stderr()), "{refusal:?}");
        }
    }
}
