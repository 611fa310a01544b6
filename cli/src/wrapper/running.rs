//! Passes signals on to the command, so that it gets each exactly once.

use super::signals::{self, SUSPENDING, Signal};
use super::witness::Witness;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::os::unix::process::parent_id;
use std::process::Command;
use std::time::{Duration, Instant};

/// Whoever signals many processes one by one gets this long to reach the witness.
const GRACE: Duration = Duration::from_millis(20);
const IDLE_PERIOD: Duration = Duration::from_secs(3600);
/// The signals by which a server tells its parent that it is ready.
const NOTICES: [c_int; 2] = [libc::SIGUSR1, libc::SIGUSR2];

/// The command, while it runs.
pub struct Running {
    pub pid: libc::pid_t,
    witness: Option<Witness>,
    /// The signals that the command may or may not have had, with when to ask the witness.
    undecided: VecDeque<(Signal, Instant)>,
    pub is_stopped: bool,
    /// A terminal's order to suspend, which we follow once the command has.
    suspend_with: Option<c_int>,
}

impl Running {
    pub fn new(pid: libc::pid_t, command: &Command) -> Self {
        let witness = Witness::start(command).ok();
        Self { pid, witness, undecided: VecDeque::new(), is_stopped: false, suspend_with: None }
    }

    pub fn hear(&mut self, signal: Signal) {
        if SUSPENDING.contains(&signal.number) {
            self.suspend_with = Some(signal.number);
        } else if signal.number == libc::SIGCONT {
            self.is_stopped = false;
            self.suspend_with = None;
        }
        self.undecided.push_back((signal, Instant::now() + GRACE));
    }

    pub fn time_to_next_decision(&self) -> Duration {
        let due = self.undecided.front().map(|&(_, due)| due);
        due.map_or(IDLE_PERIOD, |due| due.saturating_duration_since(Instant::now()))
    }

    pub fn pass_signals_on(&mut self) {
        while let Some((signal, _)) = self.undecided.pop_front_if(|(_, due)| *due <= Instant::now())
        {
            if self.has_had(signal) {
                continue;
            }
            let is_for_parent = signal.sender == self.pid && NOTICES.contains(&signal.number);
            let target = if is_for_parent { parent_id() as libc::pid_t } else { self.pid };
            // A parent outside our namespace has the number 0.
            if target != 0 {
                // SAFETY: the pid is our parent's, or that of our child, not yet waited for.
                unsafe { libc::kill(target, signal.number) };
            }
        }
    }

    fn has_had(&mut self, signal: Signal) -> bool {
        let answer = self.witness.as_mut().map(|witness| witness.has_had(signal));
        let was_sent_to_all = match answer {
            Some(Ok(answer)) => answer,
            // Only the terminal's keys are sure to have gone to the whole group.
            Some(Err(_)) | None => {
                self.witness = None;
                let is_key = [libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP].contains(&signal.number);
                is_key && signal.sender == 0 && std::process::id() != 1
            }
        };
        // SAFETY: the calls take plain numbers.
        was_sent_to_all && unsafe { libc::getpgid(self.pid) == libc::getpgrp() }
    }

    /// A command that somebody else has stopped is a stall to be watched, so that alone does not stop us.
    pub fn suspend_with_command(&mut self) {
        if self.is_stopped
            && self.undecided.is_empty()
            && let Some(signal) = self.suspend_with.take()
        {
            signals::suffer(signal);
        }
    }

    pub fn dismiss_witness(&mut self) {
        let Some(witness) = self.witness.take() else { return };
        // SAFETY: the first call shows that the pid is still that of our child.
        unsafe {
            if libc::waitpid(witness.pid, std::ptr::null_mut(), libc::WNOHANG) == 0 {
                libc::kill(witness.pid, libc::SIGKILL);
                libc::waitpid(witness.pid, std::ptr::null_mut(), 0);
            }
        }
    }
}
