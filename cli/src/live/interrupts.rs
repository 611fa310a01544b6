//! Counts Ctrl-C and its kin, so that a command can end in good order.

use crate::child::set_of;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const SIGNALS: [libc::c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
/// Signals this close together are one: `timeout` sends to its command, and then to the group.
const ECHO: Duration = Duration::from_millis(200);

/// When each came.
pub struct Interrupts(Mutex<Vec<Instant>>);

impl Interrupts {
    /// Holds them back from this thread, and from those started from now on.
    pub fn hold() -> Self {
        mask(libc::SIG_BLOCK);
        Self(Mutex::default())
    }

    /// Lets the next one end the process.
    pub fn release(self) {
        mask(libc::SIG_UNBLOCK);
    }

    /// How many have come, after waiting a little for another.
    pub fn count(&self) -> usize {
        let moment = libc::timespec { tv_sec: 0, tv_nsec: 20_000_000 };
        // SAFETY: the arguments are valid, and a null `siginfo` is allowed.
        let signal = unsafe { libc::sigtimedwait(&set_of(SIGNALS), std::ptr::null_mut(), &moment) };
        let mut times = self.0.lock().expect("counting does not panic");
        if signal > 0 && times.last().is_none_or(|last| last.elapsed() > ECHO) {
            times.push(Instant::now());
        }
        times.len()
    }
}

fn mask(how: libc::c_int) {
    // SAFETY: the set is valid.
    unsafe { libc::sigprocmask(how, &set_of(SIGNALS), std::ptr::null_mut()) };
}
