//! The C programs of `tests/hosts`, on either simulated vendor.

use super::trace::Trace;
use super::{Owned, ROOT, built, isolated, succeed, text, wait_until};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    Cuda,
    Hip,
}

impl Vendor {
    pub fn pick<T>(self, cuda: T, hip: T) -> T {
        if self == Self::Cuda { cuda } else { hip }
    }

    pub fn prefix(self) -> &'static str {
        self.pick("cuda", "hip")
    }

    pub fn counter_source(self) -> &'static str {
        self.pick("gpu.counters.nv", "gpu.counters.amd")
    }

    pub fn work_source(self) -> &'static str {
        self.pick("gpu.renderstages.nv", "gpu.renderstages.amd")
    }
}

/// Compiles a file of `tests/hosts`, once for each set of options.
pub fn compile(source: &str, options: &[&str]) -> PathBuf {
    type Program = Arc<OnceLock<PathBuf>>;
    static COMPILED: LazyLock<Mutex<HashMap<String, Program>>> = LazyLock::new(Mutex::default);
    let key = format!("{source} {options:?}");
    // The table is not locked while compiling, so only the tests that need this program wait for it.
    let program = COMPILED.lock().unwrap().entry(key.clone()).or_default().clone();
    program.get_or_init(|| run_compiler(source, options, &key)).clone()
}

fn run_compiler(source: &str, options: &[&str], key: &str) -> PathBuf {
    let hash = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, key);
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{hash:x}"));
    std::fs::create_dir_all(&directory).unwrap();
    // Renamed into place, in case another test process is running the old one.
    let draft = directory.join(std::process::id().to_string());
    let program = directory.join(Path::new(source).file_stem().unwrap());
    let mut compiler = Command::new(if source.ends_with(".cc") { "c++" } else { "cc" });
    compiler.args(["-O2", "-Wall", "-Werror", "-pthread", "-rdynamic", "-o"]).arg(&draft);
    compiler.args(source.ends_with(".c").then_some("-std=gnu17"));
    compiler.arg(Path::new(ROOT).join("tests/hosts").join(source)).args(options).arg("-ldl");
    succeed(&mut compiler);
    std::fs::rename(draft, &program).unwrap();
    program
}

pub fn compile_library(source: &str) -> PathBuf {
    compile(source, &["-shared", "-fPIC"])
}

pub const INJECTION_VARIABLES: [&str; 3] =
    ["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH", "ROCP_TOOL_LIBRARIES"];

/// A program with the library injected, recording into a directory of its own.
pub struct Host {
    pub command: Command,
    pub directory: TempDir,
}

impl Host {
    pub fn new(vendor: Vendor, program: impl AsRef<OsStr>) -> Self {
        let (mut command, directory) = (isolated(program), tempfile::tempdir().unwrap());
        command.env(
            "SIM_LIBRARY",
            built(vendor.pick("libgputrail_sim_cuda.so", "libgputrail_sim_rocprofiler.so")),
        );
        command
            .env("SIM_PREFIX", vendor.prefix())
            .envs(INJECTION_VARIABLES.map(|name| (name, built("libgputrail.so"))));
        command
            .env("GPUTRAIL_OUTPUT", directory.path().join("%p.pftrace"))
            .current_dir(directory.path());
        Self { command, directory }
    }

    /// See `tests/hosts/script.c`.
    pub fn script(vendor: Vendor) -> Self {
        Self::new(vendor, compile("script.c", &[]))
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn without(mut self, names: &[&str]) -> Self {
        for name in names {
            self.command.env_remove(name);
        }
        self
    }

    pub fn args<S: AsRef<OsStr>>(mut self, arguments: impl IntoIterator<Item = S>) -> Self {
        self.command.args(arguments);
        self
    }

    /// Lets other users into its directory.
    pub fn enterable(self) -> Self {
        std::fs::set_permissions(&self.directory, PermissionsExt::from_mode(0o1777)).unwrap();
        self
    }

    pub fn dormant(self) -> Self {
        self.without(&["GPUTRAIL_OUTPUT"])
    }

    /// The same program with no tool.
    pub fn untraced(&self) -> Self {
        let (mut command, directory) =
            (Command::new(self.command.get_program()), tempfile::tempdir().unwrap());
        let variables = self.command.get_envs().filter_map(|(name, value)| Some((name, value?)));
        command
            .args(self.command.get_args())
            .env_clear()
            .envs(variables)
            .current_dir(directory.path());
        Self { command, directory }.without(&INJECTION_VARIABLES).without(&["LD_PRELOAD"])
    }

    pub fn start(mut self) -> Running {
        let stderr = std::fs::File::create(self.directory.path().join("stderr")).unwrap();
        let mut child = self
            .command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr)
            .spawn()
            .unwrap();
        Running {
            stdout: BufReader::new(child.stdout.take().unwrap()),
            child: Owned(child),
            directory: self.directory,
        }
    }

    /// Runs the commands, which `;` separates, and checks that the program's output and exit status
    /// are those of a run with no tool.
    #[track_caller]
    pub fn run(self, commands: impl AsRef<[u8]>) -> Finished {
        let [untraced, traced] = [self.untraced(), self].map(|host| host.run_alone(&commands));
        assert_eq!(
            (&traced.stdout, traced.status),
            (&untraced.stdout, untraced.status),
            "{}",
            traced.stderr
        );
        assert!(untraced.stderr.is_empty(), "{}", untraced.stderr);
        traced
    }

    pub fn run_alone(self, commands: impl AsRef<[u8]>) -> Finished {
        let mut running = self.start();
        running.send(commands);
        running.finish()
    }
}

pub struct Running {
    pub child: Owned,
    stdout: BufReader<ChildStdout>,
    pub directory: TempDir,
}

impl Running {
    pub fn send(&mut self, commands: impl AsRef<[u8]>) {
        let lines = commands
            .as_ref()
            .split(|&byte| byte == b';')
            .flat_map(|command| [command.trim_ascii_start(), b"\n"]);
        // A program that takes no commands may have ended already.
        let _ = self.child.0.stdin.as_mut().unwrap().write_all(&lines.collect::<Vec<_>>().concat());
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(
            self.stdout.read_line(&mut line).unwrap() > 0,
            "the program ended: {}",
            self.stderr()
        );
        line.trim_end().to_owned()
    }

    /// Runs the commands, waits for their GPU work, and gives the program's status.
    pub fn step(&mut self, commands: &str) -> serde_json::Value {
        self.send(format!("{commands}; sync; status"));
        serde_json::from_str(&self.line()).unwrap()
    }

    pub fn stderr(&self) -> String {
        text(&std::fs::read(self.directory.path().join("stderr")).unwrap())
    }

    /// Gives all of stderr once it has these words. A line may come after what it tells of.
    #[track_caller]
    pub fn wait_to_say(&self, words: &str) -> String {
        wait_until(&format!("stderr has {words:?}"), || self.stderr().contains(words));
        self.stderr()
    }

    /// Needs `INJECTION_VERBOSE`.
    #[track_caller]
    pub fn wait_for_sessions(&self, count: usize) {
        let latest = || {
            self.stderr()
                .lines()
                .rev()
                .find_map(|line| line.strip_prefix("gputrail: sessions recording: ")?.parse().ok())
        };
        wait_until(&format!("{count} sessions record"), || latest() == Some(count));
    }

    pub fn finish(mut self) -> Finished {
        drop(self.child.0.stdin.take());
        let status = self.child.wait();
        let stdout = std::io::read_to_string(&mut self.stdout).unwrap();
        Finished {
            status,
            stdout,
            stderr: self.stderr(),
            pid: self.child.0.id(),
            directory: self.directory,
        }
    }
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub pid: u32,
    pub directory: TempDir,
}

impl Finished {
    pub fn trace(&self) -> Trace {
        Trace(self.directory.path().join(format!("{}.pftrace", self.pid)))
    }

    pub fn other_traces(&self) -> Vec<Trace> {
        let paths =
            std::fs::read_dir(self.directory.path()).unwrap().map(|entry| entry.unwrap().path());
        paths
            .filter(|path| {
                path.extension().is_some_and(|extension| extension == "pftrace")
                    && *path != self.trace().0
            })
            .map(Trace)
            .collect()
    }

    #[track_caller]
    pub fn quiet(self) -> Self {
        assert!(
            self.status.success() && self.stderr.is_empty(),
            "{}: {}",
            self.status,
            self.stderr
        );
        self
    }

    /// Checks that the program succeeded, and that stderr is one line with all these words.
    #[track_caller]
    pub fn said(self, words: &[&str]) -> Self {
        let fits =
            self.stderr.lines().count() == 1 && words.iter().all(|word| self.stderr.contains(word));
        assert!(
            self.status.success() && fits,
            "{}: wanted one line with {words:?}, got: {}",
            self.status,
            self.stderr
        );
        self
    }
}

/// A `gputrail capture` that has said that it records.
pub struct Capture {
    process: Owned,
    /// Kept open, for the lines that follow.
    _stderr: BufReader<std::process::ChildStderr>,
    /// Up to the line that says so.
    pub said: String,
    trace: Trace,
}

impl Capture {
    pub fn of(host: &Running, name: &str) -> Self {
        let mut command = super::gputrail();
        command.args(["capture", &host.child.0.id().to_string()]);
        Self::start(command, Trace(host.directory.path().join(name)))
    }

    /// For a group of one process.
    pub fn of_group(group: &str, beside: &Running) -> Self {
        let mut command = super::gputrail();
        command.arg("capture").env("GPUTRAIL_GROUP", group);
        Self::start(command, Trace(beside.directory.path().join("captured")))
    }

    fn start(mut command: Command, trace: Trace) -> Self {
        command.args(["-d", "1h", "-o"]).arg(&trace.0);
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let process = Owned(child);
        let mut said = String::new();
        while !said.contains("recording 1 process") {
            assert!(stderr.read_line(&mut said).unwrap() > 0, "{said}");
        }
        Self { process, _stderr: stderr, said, trace }
    }

    pub fn stop(mut self) -> Trace {
        self.process.signal(libc::SIGINT);
        assert!(self.process.wait().success());
        self.trace
    }
}
