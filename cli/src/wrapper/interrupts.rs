//! Counts Ctrl-C and its kin, so that a command can end in good order.

use super::signals::{self, set_of};
use std::time::{Duration, Instant};

const SIGNALS: [libc::c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
/// Signals this close together are one: `timeout` sends to its command, and then to the group.
const ECHO: Duration = Duration::from_millis(200);

pub struct Interrupts {
    count: usize,
    last: Option<Instant>,
}

impl Interrupts {
    pub fn hold() -> Self {
        signals::change_mask(libc::SIG_BLOCK, &set_of(SIGNALS));
        Self { count: 0, last: None }
    }

    /// Lets the next one end the process.
    pub fn release(self) {
        signals::change_mask(libc::SIG_UNBLOCK, &set_of(SIGNALS));
    }

    /// How many have come.
    pub fn count(&mut self) -> usize {
        let has_come = signals::take(&set_of(SIGNALS), Duration::ZERO).is_some();
        if has_come && self.last.is_none_or(|last| last.elapsed() > ECHO) {
            self.count += 1;
            self.last = Some(Instant::now());
        }
        self.count
    }
}
