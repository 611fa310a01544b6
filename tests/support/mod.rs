//! Runs real processes with the real library injected. The benchmarks use this too.

pub mod daemon;
pub mod engine;
pub mod host;
pub mod http;
pub mod incidents;
pub mod oracles;
mod processor;
mod skips;
pub mod trace;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use crate::ROOT;

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A product of `cargo build --release`, which `cargo test` alone does not make.
pub fn built(name: &str) -> PathBuf {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
        succeed(
            Command::new(env!("CARGO"))
                .args(["build", "--release", "--target-dir"])
                .arg(target)
                .current_dir(ROOT),
        );
        target.join("release")
    });
    DIRECTORY.join(name)
}

/// Copies of the build and of the scripted program, for another user, to whom the checkout may be closed.
pub fn open_to_all() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    let libraries = ["", "_sim_cuda", "_sim_cupti", "_sim_nvml", "_sim_rocprofiler", "_sim_roctx"];
    // By `cp`, since a file that this process had open for writing could be held by another test's fork.
    let mut copy = Command::new("cp");
    copy.args(libraries.map(|name| built(&format!("libgputrail{name}.so"))));
    succeed(copy.arg(built("gputrail")).arg(host::compile("script.c", &[])).arg(directory.path()));
    succeed(Command::new("chmod").args(["-R", "a+rX"]).arg(directory.path()));
    directory
}

pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, text(&output.stderr));
    output
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn last_json_line(output: &str) -> serde_json::Value {
    serde_json::from_str(output.lines().last().unwrap_or_default())
        .unwrap_or_else(|error| panic!("{error}: {output}"))
}

/// A command that sees no setting of the person who runs the tests, and not their daemon.
pub fn isolated(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    let kept =
        ["PATH", "HOME"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(kept).env("PERFETTO_PRODUCER_SOCK_NAME", "/nonexistent/producer");
    // A shell has its background jobs ignore Ctrl-C, and their children would inherit that.
    // SAFETY: the call is safe after a fork.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, || {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        })
    };
    command
}

pub fn gputrail() -> Command {
    isolated(built("gputrail"))
}

#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A child that is ended with the test, however that ends.
pub struct Owned(pub std::process::Child);

impl Owned {
    pub fn signal(&self, signal: i32) {
        // SAFETY: the pid is that of our child, which has not been waited for.
        unsafe { libc::kill(self.0.id() as i32, signal) };
    }

    pub fn wait(&mut self) -> std::process::ExitStatus {
        wait_until("a process ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
