//! Runs the traced command as if we were not in between.
//!
//! The main thread blocks every signal, and does nothing that can block: it passes signals on, reaps
//! children, and decides when to end. What touches a disk or a pipe runs on another thread.

mod inherited;
pub mod injection;
pub mod interrupts;
mod job;
mod not_started;
mod progress;
mod running;
pub mod signals;
pub mod witness;

pub use job::Job;
pub use not_started::NotStarted;
pub use progress::{Progressing, is_hurried, note_progress};

use crate::messages;
use anyhow::{Result, anyhow};
use running::Running;
use signals::{SUSPENDING, Signal};
use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

const ENDING: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
/// Once we are told to end, work that makes no progress for this long is given up.
const STUCK_AFTER: Duration = Duration::from_millis(1500);
const LOOK_PERIOD: Duration = Duration::from_millis(2);

/// Reaps every child that has ended, since as process 1 we get all orphans. Gives the status of
/// `wanted`, if that has ended or stopped.
fn reap(wanted: Option<libc::pid_t>) -> Option<ExitStatus> {
    let mut news = None;
    loop {
        let mut status = 0;
        // A child that another thread has started, such as a hook, is left for that thread to reap.
        let options = libc::WNOHANG | libc::WUNTRACED | libc::__WNOTHREAD;
        // SAFETY: `status` is valid for the write.
        match unsafe { libc::waitpid(-1, &mut status, options) } {
            ..=0 => return news,
            pid if Some(pid) == wanted => news = Some(ExitStatus::from_raw(status)),
            _ => {}
        }
    }
}

/// Takes a signal that is meant for the command. Those that our own writes raise are not.
fn next_signal(patience: Duration) -> Option<Signal> {
    let signal = signals::take(&signals::all(), patience)?;
    (signal.number != libc::SIGCHLD && signal.sender as u32 != std::process::id()).then_some(signal)
}

fn asks_to_end(signal: Signal) -> bool {
    ENDING.contains(&signal.number) && !inherited::was_ignored(signal.number)
}

pub struct Wrapper {
    /// The signal by which we were told to end, if we were.
    told: Option<c_int>,
}

impl Wrapper {
    /// Must come before any thread is started.
    pub fn begin() -> Self {
        signals::change_mask(libc::SIG_BLOCK, &signals::all());
        // SAFETY: the call takes plain numbers. An ignored SIGCHLD would lose the command's status.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        messages::never_wait();
        Self { told: None }
    }

    /// Does what must precede the command. If we are told to end meanwhile, that ends the process.
    pub fn prepare<T: Send + 'static>(
        &mut self,
        job: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let prepared = self.attend(job);
        if let Some(signal) = self.told {
            drop(prepared);
            exit_like(ExitStatus::from_raw(signal));
            std::process::exit(128 + signal);
        }
        prepared.unwrap_or_else(|| Err(anyhow!("an internal error")))
    }

    /// Runs the command to its end.
    pub fn run(&mut self, command: &mut Command) -> Result<ExitStatus> {
        inherited::pass_on(command);
        let child = command.spawn().map_err(|error| NotStarted {
            program: command.get_program().display().to_string(),
            error,
        })?;
        raise_descriptor_limit();
        let mut running = Running::new(child.id() as libc::pid_t, command);
        loop {
            match reap(Some(running.pid)) {
                Some(status) if status.stopped_signal().is_some() => running.is_stopped = true,
                Some(status) => {
                    // Many servers take SIGHUP for an order to reload.
                    if self.told == Some(libc::SIGHUP) && status.signal() != self.told {
                        self.told = None;
                    }
                    running.pass_last_notices_on();
                    running.dismiss_witness();
                    return Ok(status);
                }
                None => {}
            }
            running.suspend_with_command();
            if let Some(signal) = next_signal(running.time_to_next_decision()) {
                if asks_to_end(signal) && self.told.is_none_or(|told| told == libc::SIGHUP) {
                    self.told = Some(signal.number);
                }
                running.hear(signal);
            }
            running.pass_signals_on();
        }
    }

    /// Runs `job` on a thread of its own. None if we are told to end, and it is stuck.
    pub fn attend<T: Send + 'static>(
        &mut self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        self.complete(Job::new(job))
    }

    /// As `attend`, for a job that may have been started already.
    pub fn complete<T: Send + 'static>(&mut self, job: Job<T>) -> Option<T> {
        match job.start() {
            Job::Started(result) => self.wait_for(&result),
            Job::Waiting(work) => {
                // With no thread to look on, a signal has to end the process by itself.
                signals::change_mask(libc::SIG_UNBLOCK, &signals::set_of(ENDING));
                let result = work();
                signals::change_mask(libc::SIG_BLOCK, &signals::all());
                Some(result)
            }
        }
    }

    /// Waits for another thread's result. None if we are told to end, and that thread is stuck.
    pub fn wait_for<T>(&mut self, result: &Receiver<T>) -> Option<T> {
        let mut steps = progress::steps();
        let mut last_progress = Instant::now();
        loop {
            match result.try_recv() {
                Ok(result) => return Some(result),
                Err(TryRecvError::Disconnected) => return None,
                Err(TryRecvError::Empty) => {}
            }
            match next_signal(LOOK_PERIOD) {
                Some(signal) if asks_to_end(signal) => {
                    self.told = Some(signal.number);
                    progress::hurry();
                }
                Some(signal) if SUSPENDING.contains(&signal.number) => {
                    signals::suffer(signal.number)
                }
                _ => {}
            }
            reap(None);
            if self.told.is_none() || steps != progress::steps() {
                steps = progress::steps();
                last_progress = Instant::now();
            } else if last_progress.elapsed() > STUCK_AFTER {
                return None;
            }
        }
    }
}

/// A watch has several descriptors for each rank. The command has inherited the limit as it was.
fn raise_descriptor_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for both calls.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// Dies of the command's signal, if it died of one. Process 1 cannot, and exits as a shell would.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    messages::flush();
    // SAFETY: the call takes plain numbers. A core dump of ours would replace the program's.
    unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
    signals::suffer(signal);
    ExitCode::from(128 + signal as u8)
}
