//! Plays GPU programs on simulated vendor libraries, which load a tool as the real ones do.

mod clock;
mod gpu;
mod profile;
mod replay;
mod serve;

use anyhow::Context;
use clap::{Parser, Subcommand};
use std::io::Write;
use std::process::ExitCode;

/// Plays GPU programs on a simulated NVIDIA or AMD GPU. Prints what it did as JSON on its last line.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Play a PyTorch profiler trace as the vendor that recorded it, with its exact durations
    Replay(replay::Options),
    /// Run a synthetic inference server, with a process for each rank
    Serve(Box<serve::Options>),
}

/// Unlike `println!`, this does not panic when the reader has gone.
fn print_line(line: &impl std::fmt::Display) -> anyhow::Result<()> {
    writeln!(std::io::stdout(), "{line}").context("cannot write to standard output")
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    let stays = matches!(&command, Command::Replay(options) if options.wait);
    let summary = match command {
        Command::Replay(options) => replay::run(&options),
        Command::Serve(options) => serve::run(&options),
    };
    match summary.and_then(|summary| print_line(&summary)) {
        Ok(()) => {
            if stays {
                std::io::stdin().lines().map_while(Result::ok).for_each(drop);
            }
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("gputrail-sim: {error:#}");
            ExitCode::FAILURE
        }
    }
}
