//! The `gputrail` command.

mod completions;
mod counters;
mod demo;
mod destination;
mod doctor;
mod injection;
mod live;
mod messages;
mod options;
mod output;
mod parts;
mod probe;
mod reading;
mod record;
mod wrapper;

use clap::{Parser, Subcommand};
use messages::say;
use std::io::Write;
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
    Watch(Box<live::watch::Options>),
    #[command(flatten)]
    Live(live::Command),
    #[command(flatten)]
    Read(reading::Command),
    /// List hardware counters, and the passes that a set of them needs
    Counters(counters::Options),
    /// Print the variables that load the library, for `eval "$(gputrail env)"`
    Env(Box<injection::EnvOptions>),
    /// Catch and explain a stall in a small inference server, on simulated GPUs
    Demo(demo::Options),
    /// Say what will work on this machine, and what to do about the rest
    Doctor(doctor::Options),
    /// Print a shell's completion script
    Completions(completions::Options),
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    let text = match command {
        Command::Record(options) => return record::run(&options).map(wrapper::exit_like),
        Command::Watch(options) => return live::watch::run(&options).map(wrapper::exit_like),
        Command::Live(command) => live::run(&command)?,
        Command::Read(command) => reading::run(&command)?,
        Command::Counters(options) => counters::run(&options)?,
        Command::Env(options) => injection::exports(&options)?,
        Command::Demo(options) => demo::run(&options)?,
        Command::Doctor(options) => return doctor::run(&options),
        Command::Completions(options) => completions::script(&options)?,
    };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn main() -> ExitCode {
    if wrapper::witness::is_this_process() {
        let _ = wrapper::witness::serve();
        return ExitCode::SUCCESS;
    }
    let code = run(Arguments::parse().command).unwrap_or_else(|error| {
        say(format!("{error:#}"));
        error.downcast_ref().map_or(ExitCode::FAILURE, wrapper::NotStarted::exit_code)
    });
    messages::flush();
    code
}
