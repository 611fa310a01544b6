//! A measured program's process, seen from outside.

use crate::support::host::Host;
use crate::support::{Owned, text};
use serde_json::Value;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdout, Stdio};
use std::time::Duration;

/// A process has worked off its backlog once it uses less than a tenth of a core for this long.
const QUIET: Duration = Duration::from_millis(80);

pub struct Process {
    child: Owned,
    stdout: BufReader<ChildStdout>,
    directory: tempfile::TempDir,
}

impl Process {
    pub fn start(Host { mut command, directory }: Host) -> Self {
        let stderr = std::fs::File::create(directory.path().join("stderr")).unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr);
        let mut child = Owned(command.spawn().unwrap());
        Self { stdout: BufReader::new(child.0.stdout.take().unwrap()), child, directory }
    }

    pub fn id(&self) -> u32 {
        self.child.0.id()
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn read(&mut self) -> Result<Value, String> {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        serde_json::from_str(&line)
            .map_err(|_| self.end().err().unwrap_or(format!("the program printed {line:?}")))
    }

    pub fn go(&mut self) {
        // If it has died, the next `read` says so.
        let _ = self.child.0.stdin.as_mut().unwrap().write_all(b"\n");
    }

    pub fn end(&mut self) -> Result<(), String> {
        drop(self.child.0.stdin.take());
        let status = self.child.wait();
        let said = text(&std::fs::read(self.directory().join("stderr")).unwrap());
        let last = said.lines().last().unwrap_or_default();
        if status.success() { Ok(()) } else { Err(format!("the program died ({status}) {last}")) }
    }

    /// Of all its threads, ended ones included.
    pub fn cpu(&self) -> Duration {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: both places are valid for the writes.
        let is_read = unsafe {
            libc::clock_getcpuclockid(self.id() as i32, &mut clock) == 0
                && libc::clock_gettime(clock, &mut time) == 0
        };
        assert!(is_read, "a child that has not been waited for has a CPU clock");
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// Waits until it is quiet.
    pub fn settled_cpu(&self) -> Duration {
        let mut before = self.cpu();
        loop {
            std::thread::sleep(QUIET);
            let now = self.cpu();
            if now - std::mem::replace(&mut before, now) < QUIET / 10 {
                return now;
            }
        }
    }

    /// The most that has been resident. Not a number once it has died.
    pub fn peak_mib(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
        kib.unwrap_or(f64::NAN) / 1024.0
    }
}
