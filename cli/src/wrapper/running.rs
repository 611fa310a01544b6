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
            if self.is_notice(signal) {
                self.pass_to_parent(signal);
            } else if !self.has_had(signal) {
                // SAFETY: the pid is that of our child, not yet waited for.
                unsafe { libc::kill(self.pid, signal.number) };
            }
        }
    }

    /// For when the command has ended, which it may do right after it has sent one.
    pub fn pass_last_notices_on(&mut self) {
        let unheard =
            std::iter::from_fn(|| signals::take(&signals::set_of(NOTICES), Duration::ZERO));
        let undecided = std::mem::take(&mut self.undecided).into_iter().map(|(signal, _)| signal);
        for signal in undecided.chain(unheard) {
            if self.is_notice(signal) {
                self.pass_to_parent(signal);
            }
        }
    }

    fn is_notice(&self, signal: Signal) -> bool {
        signal.sender == self.pid && NOTICES.contains(&signal.number)
    }

    fn pass_to_parent(&mut self, notice: Signal) {
        // A parent outside our namespace has the number 0.
        if !self.was_sent_to_all(notice) && parent_id() != 0 {
            // SAFETY: the call takes plain numbers.
            unsafe { libc::kill(parent_id() as libc::pid_t, notice.number) };
        }
    }

    fn has_had(&mut self, signal: Signal) -> bool {
        // SAFETY: the calls take plain numbers.
        self.was_sent_to_all(signal) && unsafe { libc::getpgid(self.pid) == libc::getpgrp() }
    }

    fn was_sent_to_all(&mut self, signal: Signal) -> bool {
        match self.witness.as_mut().map(|witness| witness.has_had(signal)) {
            Some(Ok(answer)) => answer,
            // Only the terminal's keys are sure to have gone to the whole group.
            Some(Err(_)) | None => {
                self.witness = None;
                let is_key = [libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP].contains(&signal.number);
                is_key && signal.sender == 0 && std::process::id() != 1
            }
        }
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
