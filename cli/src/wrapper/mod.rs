//! Runs the traced command as if we were not in between.
//!
//! The main thread blocks every signal, and does nothing that can block: it passes signals on, reaps
//! children, and decides when to end. What touches a disk or a pipe runs on another thread.

mod inherited;
pub mod injection;
pub mod interrupts;
pub mod signals;
pub mod witness;

use crate::messages;
use crate::threads;
use anyhow::{Result, anyhow};
use signals::Signal;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};
use witness::Witness;

const ENDING: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
const SUSPENDING: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
/// Whoever signals many processes one by one gets this long to reach the witness.
const GRACE: Duration = Duration::from_millis(20);
/// Once we are told to end, work that makes no progress for this long is given up.
const STUCK_AFTER: Duration = Duration::from_millis(1500);
const LOOK_PERIOD: Duration = Duration::from_millis(2);
const IDLE_PERIOD: Duration = Duration::from_secs(3600);

// Relaxed, both: they guard no memory.
static PROGRESS: AtomicU64 = AtomicU64::new(0);
static IS_HURRIED: AtomicBool = AtomicBool::new(false);

/// Says that work which is sure to end has come a step further.
pub fn note_progress() {
    PROGRESS.fetch_add(1, Relaxed);
}

/// A file whose reading counts as progress.
pub struct Progressing(pub std::fs::File);

impl std::io::Read for Progressing {
    fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
        note_progress();
        self.0.read(bytes)
    }
}

/// Whether we were told to end after the command had, so that nothing more should be waited for.
pub fn is_hurried() -> bool {
    IS_HURRIED.load(Relaxed)
}

#[derive(Debug)]
pub struct NotStarted(String, std::io::Error);

impl NotStarted {
    /// As a shell has it.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.1.kind() == ErrorKind::NotFound { 127 } else { 126 })
    }
}

impl std::fmt::Display for NotStarted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "cannot run {}: {}", self.0, self.1)
    }
}

impl std::error::Error for NotStarted {}

/// Reaps every child that has ended, since as process 1 we get all orphans. Gives the news of `wanted`.
fn reap(wanted: Option<libc::pid_t>) -> Option<ExitStatus> {
    let mut news = None;
    loop {
        let mut status = 0;
        // SAFETY: `status` is valid for the write.
        match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::WUNTRACED) } {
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
        let child = command
            .spawn()
            .map_err(|error| NotStarted(command.get_program().display().to_string(), error))?;
        raise_descriptor_limit();
        let mut running = Running {
            pid: child.id() as libc::pid_t,
            witness: Witness::start(command).ok(),
            undecided: VecDeque::new(),
            is_stopped: false,
            suspend_with: None,
        };
        loop {
            match reap(Some(running.pid)) {
                Some(status) if status.stopped_signal().is_some() => running.is_stopped = true,
                Some(status) => {
                    // Many servers take SIGHUP for an order to reload.
                    if self.told == Some(libc::SIGHUP) && status.signal() != self.told {
                        self.told = None;
                    }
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
        let (give_job, take_job) = mpsc::channel::<Box<dyn FnOnce() -> T + Send>>();
        let (give_result, result) = mpsc::channel();
        let work = move || drop(take_job.recv().map(|job| give_result.send(job())));
        if threads::spawn("finish", work).is_err() {
            // With no thread to look on, a signal has to end the process by itself.
            signals::change_mask(libc::SIG_UNBLOCK, &signals::set_of(ENDING));
            let result = job();
            signals::change_mask(libc::SIG_BLOCK, &signals::all());
            return Some(result);
        }
        let _ = give_job.send(Box::new(job));
        self.wait_for(&result)
    }

    /// Waits for another thread's result. None if we are told to end, and that thread is stuck.
    pub fn wait_for<T>(&mut self, result: &Receiver<T>) -> Option<T> {
        let mut progress = PROGRESS.load(Relaxed);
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
                    IS_HURRIED.store(true, Relaxed);
                }
                Some(signal) if SUSPENDING.contains(&signal.number) => {
                    signals::suffer(signal.number)
                }
                _ => {}
            }
            reap(None);
            if self.told.is_none() || progress != PROGRESS.load(Relaxed) {
                progress = PROGRESS.load(Relaxed);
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

/// The command, while it runs.
struct Running {
    pid: libc::pid_t,
    witness: Option<Witness>,
    /// The signals that the command may or may not have had, with when to ask the witness.
    undecided: VecDeque<(Signal, Instant)>,
    is_stopped: bool,
    /// A terminal's order to suspend, which we follow once the command has.
    suspend_with: Option<c_int>,
}

impl Running {
    fn hear(&mut self, signal: Signal) {
        if SUSPENDING.contains(&signal.number) {
            self.suspend_with = Some(signal.number);
        } else if signal.number == libc::SIGCONT {
            self.is_stopped = false;
            self.suspend_with = None;
        }
        self.undecided.push_back((signal, Instant::now() + GRACE));
    }

    fn time_to_next_decision(&self) -> Duration {
        let due = self.undecided.front().map(|&(_, due)| due);
        due.map_or(IDLE_PERIOD, |due| due.saturating_duration_since(Instant::now()))
    }

    fn pass_signals_on(&mut self) {
        while let Some((signal, _)) = self.undecided.pop_front_if(|(_, due)| *due <= Instant::now())
        {
            if !self.has_had(signal) {
                // SAFETY: the pid is that of our child, not yet waited for.
                unsafe { libc::kill(self.pid, signal.number) };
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
    fn suspend_with_command(&mut self) {
        if self.is_stopped
            && self.undecided.is_empty()
            && let Some(signal) = self.suspend_with.take()
        {
            signals::suffer(signal);
        }
    }

    fn dismiss_witness(&mut self) {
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
