//! Runs `--on-incident`'s command for each saved file.
//!
//! The shell gets the user's command and nothing else. What comes from the traced program reaches it
//! only as JSON on its standard input, so no name can become part of a command.

use super::ledger::SharedLedger;
use crate::messages::say;
use crate::wrapper::injection::LOADERS;
use crate::wrapper::{self, signals};
use gputrail_model::units::time;
use gputrail_protocol::settings::GROUP;
use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

const INCIDENT_VARIABLE: &str = "GPUTRAIL_INCIDENT";
const MAX_RUNNING: usize = 4;
/// Beyond this many that wait for their turn, a file gets no hook.
const MAX_WAITING: usize = 64;
/// How long a watch whose command has ended waits for its hooks.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(5);
const LOOK_PERIOD: Duration = Duration::from_millis(20);

pub struct Hook {
    pub command: OsString,
    /// A hook that runs for longer is killed, with its children.
    pub limit: Duration,
}

pub struct Call {
    pub file: PathBuf,
    pub input: serde_json::Value,
}

pub enum Order {
    Run(Call),
    /// The sender is dropped once no hook is left.
    Finish(Sender<()>),
}

struct Running {
    child: Child,
    file: PathBuf,
    began: Instant,
}

impl Running {
    fn kill(&self) {
        // SAFETY: the call takes plain numbers. The child leads the group, and has not been waited for.
        unsafe { libc::kill(-(self.child.id() as libc::pid_t), libc::SIGKILL) };
    }
}

struct Hooks<'a> {
    hook: Hook,
    ledger: &'a SharedLedger,
    waiting: VecDeque<Call>,
    running: Vec<Running>,
    /// Not waited for, since one that is stuck on a disk does not die.
    killed: Vec<Child>,
}

impl Hook {
    pub(super) fn run(self, orders: &Receiver<Order>, ledger: &SharedLedger) {
        let (waiting, running, killed) = Default::default();
        let mut hooks = Hooks { hook: self, ledger, waiting, running, killed };
        loop {
            let is_idle = hooks.running.is_empty() && hooks.killed.is_empty();
            let order =
                if is_idle { orders.recv().ok() } else { orders.recv_timeout(LOOK_PERIOD).ok() };
            match order {
                Some(Order::Run(call)) => hooks.queue(call),
                Some(Order::Finish(_unfinished)) => return hooks.finish(),
                None if is_idle => return,
                None => {}
            }
            hooks.advance();
        }
    }

    fn start(&self, call: &Call) -> io::Result<Child> {
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(&self.command).process_group(0);
        // The watch may itself have been started with the library's variables set.
        for (name, _) in std::env::vars_os() {
            let is_setting =
                name.as_encoded_bytes().starts_with(b"GPUTRAIL_") && name != GROUP.name;
            if is_setting || LOADERS.iter().any(|loader| name == *loader) {
                shell.env_remove(name);
            }
        }
        // The standard output is the watched command's alone.
        shell
            .env(INCIDENT_VARIABLE, &call.file)
            .stdin(input_file(&call.input)?)
            .stdout(io::stderr());
        // SAFETY: the child makes only a call that is safe after a fork.
        unsafe {
            shell.pre_exec(|| {
                signals::change_mask(libc::SIG_SETMASK, &signals::set_of([]));
                Ok(())
            });
        }
        shell.spawn()
    }
}

/// A file in memory. A pipe would have us wait for a hook that reads nothing.
fn input_file(input: &serde_json::Value) -> io::Result<File> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"stall.json".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nobody else's.
    let mut file = unsafe { File::from_raw_fd(descriptor) };
    file.write_all(format!("{input}\n").as_bytes())?;
    file.rewind()?;
    Ok(file)
}

impl Hooks<'_> {
    fn report(&self, file: &Path, what: &str) {
        self.ledger.lock().hook_failures += 1;
        say(format!("the --on-incident hook for {} {what}", file.display()));
    }

    fn queue(&mut self, call: Call) {
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push_back(call);
        } else {
            self.report(&call.file, &format!("is not run, since {MAX_WAITING} others wait"));
        }
    }

    fn advance(&mut self) {
        self.killed.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        for mut running in std::mem::take(&mut self.running) {
            match running.child.try_wait() {
                Ok(Some(status)) if status.success() => {}
                Ok(Some(status)) => self.report(&running.file, &format!("failed, with {status}")),
                Err(error) => self.report(&running.file, &format!("is lost: {error}")),
                Ok(None) if running.began.elapsed() < self.hook.limit => self.running.push(running),
                Ok(None) => {
                    running.kill();
                    let limit = time(self.hook.limit.as_nanos() as u64);
                    let what = format!("was killed after {limit}; see --on-incident-timeout");
                    self.report(&running.file, &what);
                    self.killed.push(running.child);
                }
            }
        }
        while self.running.len() < MAX_RUNNING
            && let Some(call) = self.waiting.pop_front()
        {
            match self.hook.start(&call) {
                Ok(child) => {
                    self.running.push(Running { child, file: call.file, began: Instant::now() })
                }
                Err(error) => self.report(&call.file, &format!("cannot be started: {error}")),
            }
        }
    }

    fn finish(mut self) {
        let deadline = Instant::now() + PATIENCE_AT_EXIT;
        while !self.running.is_empty() && Instant::now() < deadline && !wrapper::is_hurried() {
            wrapper::note_progress();
            std::thread::sleep(LOOK_PERIOD);
            self.advance();
        }
        for running in &self.running {
            running.kill();
            self.report(&running.file, "was killed, since it still ran when the watch ended");
        }
        for call in &self.waiting {
            self.report(&call.file, "is not run, since the watch has ended");
        }
    }
}
