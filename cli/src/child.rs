//! Runs the traced command as if we were not in between: signals go to it, and we end as it does.

use anyhow::Result;
use std::io::ErrorKind;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};

const PASSED_ON: [libc::c_int; 7] = [
    libc::SIGINT,
    libc::SIGTERM,
    libc::SIGHUP,
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
];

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

pub fn set_of(signals: impl IntoIterator<Item = libc::c_int>) -> libc::sigset_t {
    // SAFETY: zeroed bytes are an empty set.
    let mut set = unsafe { std::mem::zeroed() };
    // SAFETY: `set` is valid.
    signals.into_iter().for_each(|signal| _ = unsafe { libc::sigaddset(&mut set, signal) });
    set
}

/// The signals stay blocked afterwards, so that a second Ctrl-C cannot cost the trace, and
/// a limit on file size is an error that we can explain.
pub fn run(command: &mut Command) -> Result<ExitStatus> {
    let (watched, mut before) =
        (set_of(PASSED_ON.into_iter().chain([libc::SIGCHLD, libc::SIGXFSZ])), set_of([]));
    // SAFETY: the sets are valid, and the child makes only calls that are safe after a fork.
    unsafe {
        libc::sigprocmask(libc::SIG_BLOCK, &watched, &mut before);
        // An ignored SIGCHLD would never arrive.
        let on_child_exit = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        command.pre_exec(move || {
            libc::signal(libc::SIGCHLD, on_child_exit);
            libc::sigprocmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
            Ok(())
        });
    }
    let mut child = command
        .spawn()
        .map_err(|error| NotStarted(command.get_program().display().to_string(), error))?;
    let pid = child.id() as libc::pid_t;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        // SAFETY: the set and `info` are valid, and the pid is that of our child, not yet waited for.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let signal = libc::sigwaitinfo(&watched, &mut info);
            // The terminal sends its keys to the whole group, so the child has had those.
            let from_keyboard =
                info.si_code == libc::SI_KERNEL && [libc::SIGINT, libc::SIGQUIT].contains(&signal);
            if PASSED_ON.contains(&signal)
                && !(from_keyboard && libc::getpgid(pid) == libc::getpgrp())
            {
                libc::kill(pid, signal);
            }
        }
    }
}

/// Dies of the child's signal, if it died of one.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    // SAFETY: the arguments are valid. A core dump of ours would replace the program's.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set_of([signal]), std::ptr::null_mut());
        libc::raise(signal);
    }
    ExitCode::from(128 + signal as u8)
}
