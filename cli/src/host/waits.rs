//! What a thread that does not run is waiting for.

use super::procfs::SmallFile;
use gputrail_analysis::host_facts::State;
use std::path::{Path, PathBuf};

#[cfg(target_arch = "x86_64")]
mod older_calls {
    pub const POLL: i64 = libc::SYS_poll;
    pub const SELECT: i64 = libc::SYS_select;
    pub const EPOLL_WAIT: i64 = libc::SYS_epoll_wait;
    pub const VFORK: i64 = libc::SYS_vfork;
}

/// Newer architectures lack these, so each has a number that no call has.
#[cfg(not(target_arch = "x86_64"))]
mod older_calls {
    pub const POLL: i64 = -2;
    pub const SELECT: i64 = -3;
    pub const EPOLL_WAIT: i64 = -4;
    pub const VFORK: i64 = -5;
}

/// The kernel's number for a thread that is in no call.
const NO_CALL: i64 = -1;

/// Parts of the names of the kernel's waits, for when the call itself may not be read.
const CHANNELS: [(&str, State); 12] = [
    ("futex", State::Lock),
    ("nanosleep", State::Sleep),
    ("pipe_read", State::Pipe),
    ("pipe_write", State::Send),
    ("poll", State::Receive),
    ("select", State::Receive),
    ("accept", State::Receive),
    ("unix_stream", State::Receive),
    ("wait_woken", State::Receive),
    ("do_wait", State::Child),
    ("folio_wait", State::File),
    ("io_schedule", State::File),
];

pub enum Wait {
    /// On this address, which tells the GIL from other locks.
    Futex(u64),
    Other(State),
    /// It has woken since its state was read.
    Over,
}

pub struct Waits {
    directory: PathBuf,
    call: SmallFile,
}

/// The call's number, and its first two arguments.
fn parse_call(text: &str) -> Option<(i64, [u64; 2])> {
    let mut words = text.split_ascii_whitespace();
    let number = words.next()?.parse().ok()?;
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    Some((number, [argument()?, argument()?]))
}

impl Waits {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), call: SmallFile::new(directory.join("syscall")) }
    }

    pub fn read(&mut self) -> Wait {
        match self.call.read(|text| Some(parse_call(text))) {
            Some(Some((libc::SYS_futex, [address, _]))) => Wait::Futex(address),
            Some(Some((number, arguments))) => Wait::Other(self.in_call(number, arguments)),
            Some(None) => Wait::Over,
            None => Wait::Other(self.by_channel().unwrap_or(State::Blocked)),
        }
    }

    fn by_channel(&self) -> Option<State> {
        let channel = std::fs::read_to_string(self.directory.join("wchan")).ok()?;
        CHANNELS.iter().find(|(part, _)| channel.contains(part)).map(|&(_, state)| state)
    }

    fn in_call(&self, number: i64, [first, second]: [u64; 2]) -> State {
        use older_calls::*;
        match number {
            NO_CALL => State::Faulting,
            libc::SYS_nanosleep | libc::SYS_clock_nanosleep => State::Sleep,
            // With no descriptors they only sleep, as `time.sleep` does before Python 3.11.
            SELECT | libc::SYS_pselect6 if first == 0 => State::Sleep,
            POLL | libc::SYS_ppoll if second == 0 => State::Sleep,
            SELECT | libc::SYS_pselect6 | POLL | libc::SYS_ppoll => State::Receive,
            EPOLL_WAIT | libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => State::Receive,
            libc::SYS_accept
            | libc::SYS_accept4
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_recvmmsg => State::Receive,
            libc::SYS_msgrcv | libc::SYS_mq_timedreceive => State::Receive,
            libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => State::Send,
            libc::SYS_read | libc::SYS_readv => match self.kind_of(first) {
                Descriptor::File => State::File,
                Descriptor::Pipe if first != 0 => State::Pipe,
                Descriptor::Pipe | Descriptor::Stream => State::Receive,
            },
            libc::SYS_write | libc::SYS_writev => match self.kind_of(first) {
                Descriptor::File => State::File,
                Descriptor::Pipe | Descriptor::Stream => State::Send,
            },
            libc::SYS_pread64
            | libc::SYS_preadv
            | libc::SYS_preadv2
            | libc::SYS_pwrite64
            | libc::SYS_pwritev => State::File,
            libc::SYS_openat
            | libc::SYS_close
            | libc::SYS_newfstatat
            | libc::SYS_statx
            | libc::SYS_getdents64 => State::File,
            libc::SYS_fsync
            | libc::SYS_fdatasync
            | libc::SYS_sync
            | libc::SYS_msync
            | libc::SYS_io_getevents => State::File,
            libc::SYS_flock | libc::SYS_fcntl | libc::SYS_semop | libc::SYS_semtimedop => {
                State::Lock
            }
            libc::SYS_ioctl if self.is_gpu(first) => State::Driver,
            libc::SYS_wait4 | libc::SYS_waitid | VFORK => State::Child,
            _ => self.by_channel().unwrap_or(State::Blocked),
        }
    }

    /// A descriptor is judged by this text, since a `stat` of the file would hang with the thread.
    fn link(&self, descriptor: u64) -> Vec<u8> {
        let link = std::fs::read_link(self.directory.join(format!("fd/{descriptor}")));
        link.unwrap_or_default().into_os_string().into_encoded_bytes()
    }

    fn is_gpu(&self, descriptor: u64) -> bool {
        let link = self.link(descriptor);
        ["/dev/nvidia", "/dev/kfd", "/dev/dri/"]
            .iter()
            .any(|start| link.starts_with(start.as_bytes()))
    }

    fn kind_of(&self, descriptor: u64) -> Descriptor {
        let link = self.link(descriptor);
        let streams = ["socket:", "anon_inode:", "/dev/pts/", "/dev/tty"];
        if streams.iter().any(|start| link.starts_with(start.as_bytes())) {
            return Descriptor::Stream;
        }
        let is_named_pipe = || matches!(self.by_channel(), Some(State::Pipe | State::Send));
        if link.starts_with(b"pipe:") || is_named_pipe() {
            Descriptor::Pipe
        } else {
            Descriptor::File
        }
    }
}

enum Descriptor {
    File,
    Pipe,
    /// A socket, a terminal or an event.
    Stream,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_in(call: Option<String>, channel: &str) -> Option<State> {
        let thread = tempfile::tempdir().unwrap();
        std::fs::create_dir(thread.path().join("fd")).unwrap();
        for (descriptor, link) in ["pipe:[1]", "pipe:[2]", "/data/a", "/dev/kfd"].iter().enumerate()
        {
            std::os::unix::fs::symlink(link, thread.path().join(format!("fd/{descriptor}")))
                .unwrap();
        }
        std::fs::write(thread.path().join("wchan"), channel).unwrap();
        if let Some(call) = call {
            std::fs::write(thread.path().join("syscall"), call).unwrap();
        }
        match Waits::new(thread.path()).read() {
            Wait::Other(state) => Some(state),
            Wait::Futex(_) | Wait::Over => None,
        }
    }

    #[test]
    fn a_wait_is_told_by_its_call_and_descriptor_or_else_by_its_channel() {
        for (call, descriptor, channel, state) in [
            (libc::SYS_read, 0, "", State::Receive),
            (libc::SYS_read, 1, "", State::Pipe),
            (libc::SYS_read, 2, "", State::File),
            (libc::SYS_read, 2, "pipe_read", State::Pipe),
            (libc::SYS_write, 1, "", State::Send),
            (libc::SYS_ioctl, 3, "", State::Driver),
            (libc::SYS_ioctl, 2, "", State::Blocked),
            (NO_CALL, 0, "", State::Faulting),
        ] {
            assert_eq!(
                wait_in(Some(format!("{call} {descriptor:#x} 0x1\n")), channel),
                Some(state)
            );
        }
        // Yama forbids reading the call.
        assert_eq!(wait_in(None, "__futex_wait"), Some(State::Lock));
        assert_eq!(wait_in(None, "hrtimer_nanosleep"), Some(State::Sleep));
        assert_eq!(wait_in(None, "0"), Some(State::Blocked));
    }
}
