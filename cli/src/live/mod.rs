//! The commands that work on running processes, through their control sockets.

mod client;
mod coordinator;
mod exchange;
mod fetch;
mod interrupts;
mod members;
mod spool;
mod status;
pub mod watch;
mod writer;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the running processes that have loaded the library
    Status(status::Options),
    /// Trace running processes for a while
    Capture(fetch::CaptureOptions),
    /// Save the look-back window of running processes
    Snapshot(fetch::Targets),
}

/// Gives what to print.
pub fn run(command: &Command) -> Result<String> {
    match command {
        Command::Status(options) => status::run(options),
        Command::Capture(options) => fetch::capture(options).map(|()| String::new()),
        Command::Snapshot(targets) => fetch::snapshot(targets).map(|()| String::new()),
    }
}
