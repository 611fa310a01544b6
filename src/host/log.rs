//! One-line messages on stderr that cannot block or signal the host.

use super::threads::SignalsBlocked;
use crate::names::printable;
use std::sync::atomic::{AtomicBool, Ordering};

// Relaxed throughout: the flag guards no memory.
static VERBOSE: AtomicBool = AtomicBool::new(false);

/// Within `PIPE_BUF`, so that a pipe with room takes the line whole.
const MAX_LINE: usize = 1000;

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
    let line = format!("gputrail: {}\n", printable(message.as_ref().as_bytes(), MAX_LINE));
    let blocked = SignalsBlocked::new();
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    // SAFETY: both calls get memory that is valid for the stated length.
    let failed = unsafe {
        libc::poll(&mut stderr, 1, 0) == 1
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
