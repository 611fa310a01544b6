//! Whether Perfetto's daemon listens where the library would look for it.

use super::finding::{Finding, Topic};
use crate::commands::probe;
use gputrail_protocol::daemon::socket::DaemonSocket;
use gputrail_protocol::settings::{STARTUP, Settings};

pub use gputrail_protocol::daemon::socket::VARIABLE as SOCKET;

pub fn check(settings: &Settings) -> Finding {
    let socket = DaemonSocket::from_environment();
    let shown = socket.name().to_string_lossy();
    if socket.remote().is_some() {
        return Topic::Daemon.note(
            format!("{SOCKET} is the network address {shown}, which was not tried"),
            "once a traced program runs, `perfetto --query` on the daemon's machine lists it",
        );
    }
    // In a child, since a frozen daemon can hold a caller for ever.
    let connected = probe::answer(|| socket.is_listening().map_err(|error| error.to_string()));
    match connected {
        Ok(true) => Topic::Daemon.ok(format!("it listens at {shown}")),
        Ok(false) if settings.startup.is_empty() => Topic::Daemon.note(
            format!("nothing listens at {shown}; recording to a file needs no daemon"),
            format!("for Perfetto's sessions, start `traced`, or set {SOCKET} to its socket"),
        ),
        Ok(false) => Topic::Daemon.warning(
            format!("nothing listens at {shown}, so {STARTUP} will hold each program for 30 s"),
            format!("start `traced`, or unset {STARTUP}"),
        ),
        Err(why) => Topic::Daemon.warning(
            format!("{shown} cannot be reached: {why}"),
            format!("let this user write to the socket of `traced`, or set {SOCKET} to it"),
        ),
    }
}
