//! Signals, taken one at a time by a thread that has blocked them.

use std::ffi::c_int;
use std::time::Duration;

/// The signals by which a terminal suspends a job.
pub const SUSPENDING: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

pub fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: zeroed bytes are an empty set.
    let mut set = unsafe { std::mem::zeroed() };
    for signal in signals {
        // SAFETY: `set` is valid.
        unsafe { libc::sigaddset(&mut set, signal) };
    }
    set
}

pub fn all() -> libc::sigset_t {
    let mut set = set_of([]);
    // SAFETY: `set` is valid.
    unsafe { libc::sigfillset(&mut set) };
    set
}

/// Gives the mask as it was.
pub fn change_mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut before = set_of([]);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}

#[derive(Clone, Copy, PartialEq)]
pub struct Signal {
    pub number: c_int,
    /// 0 for the kernel, or for a process outside our namespace.
    pub sender: libc::pid_t,
}

/// Takes a signal of `set`, which must be blocked. None if none comes within `patience`.
pub fn take(set: &libc::sigset_t, patience: Duration) -> Option<Signal> {
    let time =
        libc::timespec { tv_sec: patience.as_secs() as _, tv_nsec: patience.subsec_nanos().into() };
    // SAFETY: the set and the time are valid, and zeroed bytes are a valid `siginfo`.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let number = libc::sigtimedwait(set, &mut info, &time);
        (number > 0).then(|| Signal { number, sender: info.si_pid() })
    }
}

/// Has a signal do to this process what it does by default.
pub fn suffer(signal: c_int) {
    // SAFETY: the calls take plain numbers.
    unsafe {
        let disposition = libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        let mask = change_mask(libc::SIG_UNBLOCK, &set_of([signal]));
        change_mask(libc::SIG_SETMASK, &mask);
        libc::signal(signal, disposition);
    }
}
