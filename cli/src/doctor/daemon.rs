//! Whether Perfetto's daemon listens where the library would look for it.

use super::finding::{Finding, Topic};
use crate::probe;
use gputrail::settings::{STARTUP, Settings};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;

pub const SOCKET: &str = "PERFETTO_PRODUCER_SOCK_NAME";

/// By the rule of Perfetto's SDK, which has no call to ask.
fn socket() -> OsString {
    // The dot can be reached only by someone who may enter the directory.
    let usual = || match Path::new("/run/perfetto/.").exists() {
        true => "/run/perfetto/traced-producer.sock".into(),
        false => "/tmp/perfetto-producer".into(),
    };
    std::env::var_os(SOCKET).unwrap_or_else(usual)
}

fn is_remote(name: &str) -> bool {
    !name.starts_with('@')
        && name.rsplit_once(':').is_some_and(|(_, port)| port.parse::<i32>().is_ok())
}

pub fn check(settings: &Settings) -> Finding {
    let socket = socket();
    let shown = socket.to_string_lossy();
    if is_remote(&shown) {
        return Topic::Daemon.note(
            format!("{SOCKET} is the network address {shown}, which was not tried"),
            "once a traced program runs, `perfetto --query` on the daemon's machine lists it",
        );
    }
    // In a child, since a frozen daemon can hold a caller for ever.
    let connected = probe::answer(|| {
        let address = match socket.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(&socket),
        };
        match address.and_then(|address| UnixStream::connect_addr(&address)) {
            Ok(_) => Ok(true),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => Ok(false),
                _ => Err(error.to_string()),
            },
        }
    });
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
