//! A real `traced` on private sockets, and sessions of it.

use super::host::{Host, Vendor};
use super::trace::Trace;
use super::{Owned, isolated, oracles, wait_until};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use tempfile::TempDir;

pub struct Daemon {
    pub process: Option<Owned>,
    programs: [PathBuf; 2],
    directory: TempDir,
    sessions: u32,
}

pub const LARGE_BUFFER: &str = "buffers { size_kb: 131072 fill_policy: DISCARD }";

pub fn source(name: &str, settings: &str) -> String {
    format!("data_sources {{ config {{ name: \"{name}\" {settings} }} }}")
}

/// A config for all that a file gets by default. It makes two sessions in the library.
pub fn everything(vendor: Vendor) -> String {
    source(vendor.work_source(), "")
        + &source("gpu.track_event", "track_event_config { enabled_categories: \"*\" }")
}

impl Daemon {
    pub fn not_started() -> Option<Self> {
        let programs = [oracles::perfetto_tool("traced")?, oracles::perfetto_tool("perfetto")?];
        Some(Self { process: None, programs, directory: tempfile::tempdir().unwrap(), sessions: 0 })
    }

    pub fn started() -> Option<Self> {
        let mut daemon = Self::not_started()?;
        daemon.start();
        Some(daemon)
    }

    fn socket(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn command(&self, program: usize) -> Command {
        let mut command = isolated(&self.programs[program]);
        command
            .env("PERFETTO_PRODUCER_SOCK_NAME", self.socket("producer"))
            .env("PERFETTO_CONSUMER_SOCK_NAME", self.socket("consumer"));
        command.stderr(Stdio::null());
        command
    }

    pub fn start(&mut self) {
        self.process = Some(Owned(self.command(0).spawn().unwrap()));
        wait_until("traced listens", || {
            ["producer", "consumer"]
                .iter()
                .all(|name| UnixStream::connect(self.socket(name)).is_ok())
        });
    }

    pub fn signal(&self, signal: i32) {
        self.process.as_ref().unwrap().signal(signal);
    }

    /// Points the host at this daemon, and has it tell of its sessions.
    pub fn serve(&self, host: Host) -> Host {
        host.env("PERFETTO_PRODUCER_SOCK_NAME", self.socket("producer"))
            .env("INJECTION_VERBOSE", "1")
    }

    /// The daemon's state, as protobuf.
    pub fn query(&self) -> String {
        super::text(&super::succeed(self.command(1).arg("--query-raw")).stdout)
    }

    pub fn record(&mut self, config: &str) -> Session {
        self.sessions += 1;
        let path = self.directory.path().join(format!("{}.pftrace", self.sessions));
        let mut command = self.command(1);
        command
            .args(["--txt", "-c", "-", "--notify-fd", "1", "-o"])
            .arg(&path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(config.as_bytes()).unwrap();
        let mut status = [1];
        std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut status)
            .expect("perfetto takes the config");
        let mut query = self.command(1);
        query.arg("--query-raw");
        Session { process: Owned(child), query, path }
    }
}

pub struct Session {
    pub process: Owned,
    query: Command,
    pub path: PathBuf,
}

impl Session {
    pub fn stop(mut self) -> Trace {
        // The daemon must first notice a producer that has just exited, or it waits for its flush.
        super::succeed(&mut self.query);
        self.process.signal(libc::SIGTERM);
        assert!(self.process.wait().success());
        Trace(self.path)
    }
}
