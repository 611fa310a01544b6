//! Finds a process's interpreter and its threads' names, with py-spy. Nothing here stops the process.

use super::interpreter::{Addresses, Interpreter, Reading};
use super::layout::{self, Layout, SUPPORTED};
use super::memory::Memory;
use gputrail_protocol::host::identity;
use py_spy::config::{LineNo, LockingStrategy};
use py_spy::python_process_info::PythonProcessInfo;
use py_spy::{Config, PythonSpy, StackTrace};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Why a process's stacks cannot be read.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// The level of `kernel.yama.ptrace_scope`.
    Yama(u32),
    OtherUser,
    Forbidden,
    Version(String),
    /// It may only be starting, so this is worth another try.
    Unreadable(String),
    Torn,
}

impl Obstacle {
    /// What is wrong, and what to do.
    pub fn explain(&self) -> (String, String) {
        let use_supported = format!("use {SUPPORTED}");
        match self {
            Self::Yama(3..) => (
                "kernel.yama.ptrace_scope is 3, which lets no process read another".into(),
                "set it to 1 or less in /etc/sysctl.d, and reboot".into(),
            ),
            Self::Yama(level) => (
                format!("kernel.yama.ptrace_scope is {level}"),
                "set it to 1 or less, or give gputrail CAP_SYS_PTRACE".into(),
            ),
            Self::OtherUser => (
                "it is another user's, or has made itself undumpable".into(),
                "run gputrail as that user, or give it CAP_SYS_PTRACE".into(),
            ),
            Self::Forbidden => (
                "its memory may not be read".into(),
                "give gputrail CAP_SYS_PTRACE, or allow it in the security policy".into(),
            ),
            Self::Version(version) => (format!("it is Python {version}"), use_supported),
            Self::Unreadable(why) => (format!("its interpreter is unknown ({why})"), use_supported),
            Self::Torn => ("its frames keep reading as nonsense".into(), use_supported),
        }
    }

    fn of_denial(pid: u32) -> Self {
        // The files of a process that is undumpable are root's.
        let owner = std::fs::metadata(format!("/proc/{pid}/mem")).map(|file| file.uid());
        let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        match yama.ok().and_then(|level| level.trim().parse().ok()) {
            Some(level @ 2..) => Self::Yama(level),
            _ if owner.is_ok_and(|owner| owner != identity::user()) => Self::OtherUser,
            _ => Self::Forbidden,
        }
    }
}

fn unreadable(why: impl std::fmt::Display) -> Obstacle {
    Obstacle::Unreadable(why.to_string())
}

/// py-spy reads memory that changes under it, and can panic on what it finds.
fn guarded<T>(call: impl FnOnce() -> anyhow::Result<T>) -> Result<T, Obstacle> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|_| Obstacle::Torn)?.map_err(unreadable)
}

/// Whether the process has a Python in it, as its program or as a library.
pub fn is_python(pid: u32, command: &str) -> bool {
    let is_interpreter =
        |name: &[u8]| name.starts_with(b"python") || name.starts_with(b"libpython");
    match std::fs::read(format!("/proc/{pid}/maps")) {
        Ok(maps) => maps
            .split(|&byte| byte == b'\n')
            .any(|line| line.rsplit(|&byte| byte == b'/').next().is_some_and(is_interpreter)),
        Err(_) => is_interpreter(command.as_bytes()),
    }
}

pub fn attach(pid: u32) -> Result<(PythonSpy, Interpreter), Obstacle> {
    let mut memory = Memory::open(pid).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => Obstacle::of_denial(pid),
        _ => unreadable(error),
    })?;
    let config = Config {
        blocking: LockingStrategy::NonBlocking,
        lineno: LineNo::NoLine,
        collect_thread_names: true,
        full_filenames: true,
        ..Config::default()
    };
    let mut spy = guarded(|| PythonSpy::new(pid.cast_signed(), &config))?;
    let layout = layout::of_version(spy.version.major, spy.version.minor)
        .ok_or_else(|| Obstacle::Version(spy.version.to_string()))?;
    let addresses = addresses(&spy, &layout, &mut memory)?;
    let mut interpreter = Interpreter::new(memory, layout, addresses);
    let traces = guarded(|| spy.get_stack_traces())?;
    if !traces.iter().any(|trace| agrees(&mut interpreter, trace)) {
        return Err(unreadable(format_args!("Python {}, with another layout", spy.version)));
    }
    Ok((spy, interpreter))
}

fn addresses(spy: &PythonSpy, layout: &Layout, memory: &mut Memory) -> Result<Addresses, Obstacle> {
    let not_started = || unreadable("it has not started");
    let found = Some(spy.addresses.threadstate_address as u64).filter(|&address| address != 0);
    let distance = if layout.is_gil_in_runtime { layout::gil::SIZE + 8 } else { 0 };
    let gil = found.and_then(|found| found.checked_sub(distance)).ok_or_else(not_started)?;
    let (threads, collecting) = match layout.interpreter {
        layout::Interpreter::Fixed { threads, collecting } => (threads, collecting),
        layout::Interpreter::Listed { threads, collector, collecting } => {
            let binaries = guarded(|| PythonProcessInfo::new(&spy.process))?;
            let runtime = *binaries.get_symbol("_PyRuntime").ok_or_else(not_started)?;
            let mut listed = |field| memory.word(runtime, field).ok_or_else(not_started);
            if listed(layout::IS_FREE_THREADED)? != 0 {
                return Err(Obstacle::Version(format!("{}, free-threaded", spy.version)));
            }
            (listed(threads)?, listed(collector)?.wrapping_add(listed(collecting)?))
        }
    };
    let base = spy.addresses.interpreter_address as u64;
    Ok(Addresses {
        gil,
        first_thread: base.wrapping_add(threads),
        collecting: base.wrapping_add(collecting),
    })
}

/// Whether our reading of a thread has a frame of py-spy's. The thread runs on between the two.
fn agrees(interpreter: &mut Interpreter, trace: &StackTrace) -> bool {
    let tid = interpreter.thread_with_ident(trace.thread_id);
    let Some(Reading::Stack { stack, .. }) = tid.map(|tid| interpreter.stack(tid)) else {
        return false;
    };
    let is_theirs = |function: &str| trace.frames.iter().any(|frame| frame.name == function);
    stack.iter().any(|frame| is_theirs(&frame.function))
}

/// The names that `threading` has for the threads, by their idents.
pub fn thread_names(spy: &mut PythonSpy) -> Option<Vec<(u64, String)>> {
    // A new thread may have the ident of one that has ended.
    spy.python_thread_names.clear();
    let traces = guarded(|| spy.get_stack_traces()).ok()?;
    Some(
        traces
            .into_iter()
            .filter_map(|trace| Some((trace.thread_id, trace.thread_name?)))
            .collect(),
    )
}
