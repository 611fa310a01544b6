//! What this process was started with, and the command must get in turn. Rust's runtime changes
//! some of it before `main`.

use super::signals;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

const STANDARD_STREAMS: [libc::c_int; 3] =
    [libc::STDIN_FILENO, libc::STDOUT_FILENO, libc::STDERR_FILENO];
/// The signals whose dispositions we or the runtime change.
const CHANGED: [libc::c_int; 2] = [libc::SIGPIPE, libc::SIGCHLD];

#[derive(Clone, Copy)]
struct Inherited {
    mask: libc::sigset_t,
    ignored: libc::sigset_t,
    is_closed: [bool; STANDARD_STREAMS.len()],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

fn is_ignored_now(signal: libc::c_int) -> bool {
    // SAFETY: zeroed bytes are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

#[ctor::ctor(unsafe)]
fn remember() {
    INHERITED.get_or_init(|| Inherited {
        mask: signals::change_mask(libc::SIG_BLOCK, &signals::set_of([])),
        ignored: signals::set_of((1..libc::SIGRTMIN()).filter(|&signal| is_ignored_now(signal))),
        // SAFETY: the call takes plain numbers.
        is_closed: STANDARD_STREAMS.map(|stream| unsafe { libc::fcntl(stream, libc::F_GETFD) } < 0),
    });
}

pub fn was_ignored(signal: libc::c_int) -> bool {
    // SAFETY: the set is valid.
    INHERITED
        .get()
        .is_some_and(|inherited| unsafe { libc::sigismember(&inherited.ignored, signal) } == 1)
}

pub fn pass_on(command: &mut Command) {
    let Some(&Inherited { mask, is_closed, .. }) = INHERITED.get() else { return };
    let disposition = |signal| if was_ignored(signal) { libc::SIG_IGN } else { libc::SIG_DFL };
    let dispositions = CHANGED.map(|signal| (signal, disposition(signal)));
    // SAFETY: the child makes only calls that are safe after a fork.
    unsafe {
        command.pre_exec(move || {
            for (signal, disposition) in dispositions {
                libc::signal(signal, disposition);
            }
            for (stream, is_closed) in STANDARD_STREAMS.into_iter().zip(is_closed) {
                if is_closed {
                    libc::close(stream);
                }
            }
            libc::sigprocmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut());
            Ok(())
        });
    }
}
