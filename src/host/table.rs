//! Descriptor tables of our own.
//!
//! A thread that opens files or sockets first leaves the host's table. The host can then neither
//! close our descriptors nor run out of its own through us, and its children inherit none. Threads
//! that such a thread starts share its table. The price is that it cannot reach stderr or a GPU's
//! driver, so it has the thread `gputrail-host` do that.

use super::errands::Errands;
use super::threads::{self, Latch};
use crate::sync::Published;
use std::ffi::c_int;
use std::time::Duration;

const STANDARD_STREAMS: [c_int; 3] = [libc::STDIN_FILENO, libc::STDOUT_FILENO, libc::STDERR_FILENO];

#[derive(Default)]
struct HostThread {
    latch: Latch,
    errands: Errands,
}

/// Replaced in a forked child, before any thread there leaves the host's table.
static HOST_THREAD: Published<HostThread> = Published::empty();

/// Starts the thread that stays in the host's table. Only for a thread that is in it.
pub fn start_host_thread() -> Result<(), String> {
    let thread: &'static HostThread = Box::leak(Box::default());
    threads::spawn_behind(&thread.latch, "host", threads::STACK_BYTES, || thread.errands.run())?;
    HOST_THREAD.set(thread);
    Ok(())
}

/// Runs `errand` in the host's table. None if that takes longer than `patience`.
pub fn in_hosts<T: Send + 'static>(
    patience: Duration,
    errand: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if !is_our_own() {
        return Some(errand());
    }
    host_errands()?.ask(patience, errand)
}

/// Has `errand` run in the host's table, and does not wait for it.
pub fn send_to_hosts(errand: impl FnOnce() + Send + 'static) {
    if !is_our_own() {
        errand();
    } else if let Some(errands) = host_errands() {
        errands.send(errand);
    }
}

fn host_errands() -> Option<&'static Errands> {
    let thread = HOST_THREAD.get()?;
    thread.latch.open();
    Some(&thread.errands)
}

/// Gives this thread an empty table, unless it has left the host's already. Where the kernel or a
/// sandbox refuses, it stays in the host's, and `Descriptor` is the only guard.
pub fn leave_hosts() {
    if is_our_own() || !unshare_and_close() {
        return;
    }
    // Whatever writes to these numbers must not reach a trace or a socket.
    for _ in STANDARD_STREAMS {
        // SAFETY: the path is a C string.
        unsafe { libc::open(c"/".as_ptr(), libc::O_PATH | libc::O_CLOEXEC) };
    }
}

fn unshare_and_close() -> bool {
    // SAFETY: the calls take plain numbers, and close only this thread's copies.
    unsafe {
        // Linux has this call from 5.9.
        if libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) == 0 {
            return true;
        }
        if libc::unshare(libc::CLONE_FILES) != 0 {
            return false;
        }
        for stream in STANDARD_STREAMS {
            libc::close(stream);
        }
        let listed = std::fs::read_dir("/proc/thread-self/fd").into_iter().flatten().flatten();
        let copies: Vec<c_int> =
            listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        for copy in copies {
            libc::close(copy);
        }
    }
    true
}

/// Whether the calling thread's table is one of ours. Threads of Perfetto's SDK share one without
/// our knowing them, so it is told by the stand-in for stderr.
pub fn is_our_own() -> bool {
    // SAFETY: the call takes plain numbers.
    let flags = unsafe { libc::fcntl(libc::STDERR_FILENO, libc::F_GETFL) };
    flags >= 0 && flags & libc::O_PATH != 0
}
