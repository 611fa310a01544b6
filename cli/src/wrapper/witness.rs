//! Tells a signal that was sent to us alone from one that the command has had too.
//!
//! Nothing in a signal says whether it went to one process, or to a group, a cgroup or all that match
//! a name. So a second child stands where the command does and does nothing but get signals. It has
//! the command's arguments and not our name, so that `pkill` picks it exactly when it picks the command.

use super::signals::{self, Signal};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const NAME: &std::ffi::CStr = c"signal-witness";
/// The witness answers at once, unless it is starved or stopped.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);
/// A signal that nobody has asked about for this long did not come to us.
const MEMORY: Duration = Duration::from_secs(3);
const LOOK_PERIOD: Duration = Duration::from_secs(1);

pub struct Witness {
    connection: UnixStream,
    pub pid: libc::pid_t,
}

impl Witness {
    /// The caller has blocked all signals, and the witness inherits that.
    pub fn start(watched: &Command) -> io::Result<Self> {
        let (connection, theirs) = UnixStream::pair()?;
        connection.set_read_timeout(Some(ANSWER_PATIENCE))?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(NAME.to_string_lossy().as_ref())
            .arg(watched.get_program())
            .args(watched.get_args());
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        command.env_clear().current_dir("/");
        // SAFETY: the child makes only calls that are safe after a fork.
        unsafe {
            command.pre_exec(|| {
                signals::change_mask(libc::SIG_BLOCK, &signals::all());
                // The command's pipes must close when it closes them.
                libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
                Ok(())
            });
        }
        let pid = command.spawn()?.id() as libc::pid_t;
        Ok(Self { connection, pid })
    }

    pub fn has_had(&mut self, signal: Signal) -> io::Result<bool> {
        let question = [signal.number.to_ne_bytes(), signal.sender.to_ne_bytes()];
        self.connection.write_all(question.as_flattened())?;
        let mut answer = [0];
        self.connection.read_exact(&mut answer)?;
        Ok(answer == [1])
    }
}

pub fn is_this_process() -> bool {
    std::env::args_os().next().is_some_and(|name| name.as_encoded_bytes() == NAME.to_bytes())
}

/// The witness's whole life. It ends when we do.
pub fn serve() -> io::Result<()> {
    // SAFETY: the name is a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, NAME.as_ptr()) };
    let mut connection = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    connection.set_read_timeout(Some(LOOK_PERIOD))?;
    let mut had: Vec<(Signal, Instant)> = Vec::new();
    loop {
        let mut question = [[0; 4]; 2];
        let read = connection.read_exact(question.as_flattened_mut());
        had.retain(|(_, time)| time.elapsed() < MEMORY);
        while let Some(signal) = signals::take(&signals::all(), Duration::ZERO) {
            had.push((signal, Instant::now()));
        }
        match read {
            Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
            read => read?,
        }
        let [number, sender] = question.map(i32::from_ne_bytes);
        let found = had.iter().position(|&(signal, _)| signal == Signal { number, sender });
        if let Some(index) = found {
            had.remove(index);
        }
        connection.write_all(&[found.is_some().into()])?;
    }
}
