//! One-line messages on stderr that cannot block or signal the host.

use super::table;
use super::threads::SignalsBlocked;
use gputrail_model::names::printable;
use std::sync::atomic::{AtomicBool, Ordering};

// Relaxed throughout: the flag guards no memory.
static VERBOSE: AtomicBool = AtomicBool::new(false);

/// Within `PIPE_BUF`, so that a pipe with room takes the line whole.
const MAX_LINE: usize = 1000;
/// A line that another thread writes is waited for, or the process could exit without it.
const RELAY_PATIENCE: std::time::Duration = std::time::Duration::from_millis(500);

pub fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Ordering::Relaxed);
}

/// Says something that only `INJECTION_VERBOSE` asks for.
pub fn note(message: impl AsRef<str>) {
    if VERBOSE.load(Ordering::Relaxed) {
        say(message);
    }
}

/// Says why something is not traced. The line is dropped if stderr is full or gone.
pub fn say(message: impl AsRef<str>) {
    let line = line_of(message.as_ref());
    table::in_hosts(RELAY_PATIENCE, move || write(&line));
}

/// As `say`, for the panic hook. A second panic there ends the process, and a wait reads the clock,
/// which may be what failed.
pub fn say_without_waiting(message: &str) {
    let line = line_of(message);
    table::send_to_hosts(move || write(&line));
}

fn line_of(message: &str) -> String {
    format!("gputrail: {}\n", printable(message.as_bytes(), MAX_LINE))
}

fn write(line: &str) {
    let blocked = SignalsBlocked::new();
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both calls get memory that is valid for the stated length.
    let failed = unsafe {
        libc::ppoll(&mut stderr, 1, &no_wait, std::ptr::null()) == 1
            && stderr.revents == libc::POLLOUT
            && libc::write(stderr.fd, line.as_ptr().cast(), line.len()) < 0
    };
    if failed {
        match std::io::Error::last_os_error().raw_os_error() {
            Some(libc::EPIPE) => blocked.discard(libc::SIGPIPE),
            Some(libc::EFBIG) => blocked.discard(libc::SIGXFSZ),
            _ => {}
        }
    }
}
