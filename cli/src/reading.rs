//! The commands that work on finished traces.

use gputrail_cli::report;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Summarise a trace: kernels, GPU busy share, copies, API time, ranges, stalls and loss
    Report {
        /// A trace written by gputrail, or by a Perfetto daemon
        file: PathBuf,
        /// Print JSON, with whole lists
        #[arg(long)]
        json: bool,
    },
}

/// Gives what to print.
pub fn run(command: &Command) -> anyhow::Result<String> {
    Ok(match command {
        Command::Report { file, json: true } => {
            serde_json::to_string_pretty(&report::read(file)?)? + "\n"
        }
        Command::Report { file, json: false } => report::render(&report::read(file)?),
    })
}
