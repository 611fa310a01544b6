//! The `gputrail` command.

mod client;
mod commands;
mod host;
mod messages;
mod output;
mod threads;
mod watch;
mod wrapper;

use std::process::ExitCode;

fn main() -> ExitCode {
    if wrapper::witness::is_this_process() {
        let _ = wrapper::witness::serve();
        return ExitCode::SUCCESS;
    }
    let code = commands::run().unwrap_or_else(|error| {
        messages::say(format!("{error:#}"));
        error.downcast_ref().map_or(ExitCode::FAILURE, wrapper::NotStarted::exit_code)
    });
    messages::flush();
    code
}
