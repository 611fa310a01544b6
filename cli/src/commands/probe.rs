//! Runs vendors' code in a child, since some releases crash when there is no driver.

use anyhow::{Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{Read, Seek};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

/// A driver can take many seconds to start, and a sick one never does.
const PATIENCE: Duration = Duration::from_secs(60);

/// As `apart`, for a probe that can fail by itself, and a caller that treats both failures alike.
pub fn answer<T: Serialize + DeserializeOwned>(
    probe: impl FnOnce() -> Result<T, String>,
) -> Result<T, String> {
    apart(probe).map_err(|how| how.to_string())?
}

/// The error says how the child ended. The caller must have no other thread.
pub fn apart<T: Serialize + DeserializeOwned>(probe: impl FnOnce() -> T) -> Result<T> {
    let mut answer = tempfile::tempfile()?;
    // SAFETY: this process has one thread, so the child may do anything.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: the calls take plain numbers. A crash here is expected, and needs no core file.
        unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(libc::SIGSEGV, libc::SIG_DFL);
            // What the vendor prints must not end up in our JSON.
            libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
        }
        // A driver that the probe starts would load a tool, and ours would begin to record.
        for name in crate::wrapper::injection::LOADERS {
            // SAFETY: the child has one thread.
            unsafe { std::env::remove_var(name) };
        }
        let written = serde_json::to_vec(&probe())
            .is_ok_and(|json| std::io::Write::write_all(&mut answer, &json).is_ok());
        // SAFETY: the call has no preconditions. The vendor's exit handlers may crash too.
        unsafe { libc::_exit((!written).into()) };
    }
    anyhow::ensure!(child > 0, std::io::Error::last_os_error());
    let began = Instant::now();
    let mut status = 0;
    // SAFETY: the pid is that of our child, not yet waited for.
    while unsafe { libc::waitpid(child, &mut status, libc::WNOHANG) } == 0 {
        if began.elapsed() > PATIENCE {
            // SAFETY: as above.
            unsafe { libc::kill(child, libc::SIGKILL) };
            return Err(anyhow!("it gave no answer within {} s", PATIENCE.as_secs()));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    let mut json = Vec::new();
    answer.rewind()?;
    answer.read_to_end(&mut json)?;
    serde_json::from_slice(&json)
        .map_err(|_| anyhow!("it crashed ({})", ExitStatus::from_raw(status)))
}
