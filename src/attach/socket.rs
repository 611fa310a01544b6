//! Local sockets in Linux's abstract namespace. They leave no file behind, however a process ends.
//! Anyone can connect to one, so both ends check who the other is.

use crate::host::descriptor::Descriptor;
use crate::host::identity;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const DEFAULT_GROUP: &str = "default";
const MAX_LINE_BYTES: usize = 2048;
/// A process that takes no connection for this long is stopped, with its queue full.
const CONNECT_PATIENCE: Duration = Duration::from_secs(1);

/// A process's control socket, named `gputrail/GROUP/WATCH/PID.RANDOM`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub pid: u32,
    pub group: String,
    /// Empty under no `gputrail watch`.
    pub watch: String,
    pub name: String,
}

impl Address {
    /// The random part keeps others from taking the name first.
    pub fn ours(group: &str, watch: Option<&str>) -> String {
        let (watch, random) = (watch.unwrap_or_default(), identity::random() as u32);
        format!("gputrail/{group}/{watch}/{}.{random:x}", std::process::id())
    }

    pub fn of_watch(watch: &str) -> String {
        format!("gputrail-watch/{watch}")
    }

    fn parse(name: &str) -> Option<Self> {
        let ["gputrail", group, watch, last] = name.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let pid = last.split_once('.')?.0.parse().ok()?;
        Some(Self { pid, group: group.into(), watch: watch.into(), name: name.into() })
    }

    /// Those in this network namespace, by pid.
    pub fn all() -> io::Result<Vec<Self>> {
        // A reading can skip a socket if another one is closed meanwhile.
        let table = [std::fs::read("/proc/net/unix")?, std::fs::read("/proc/net/unix")?].concat();
        let table = String::from_utf8_lossy(&table);
        let mut all: Vec<_> =
            table.lines().filter_map(|line| Self::parse(line.split_once(" @")?.1)).collect();
        // Each connection is listed under its listener's name.
        all.sort();
        all.dedup();
        Ok(all)
    }
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub struct Listener(pub Descriptor);

impl Listener {
    pub fn bind(name: &str) -> io::Result<Self> {
        Ok(Self(Descriptor::new(UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?)))
    }

    /// Waits for a client that is this user or root. It fails only once the socket is gone.
    pub fn accept(&self) -> io::Result<Connection> {
        loop {
            let (listener, none) = (self.0.file()?.as_raw_fd(), std::ptr::null_mut());
            // SAFETY: the descriptor is ours, and no address is asked for.
            match checked(unsafe { libc::accept4(listener, none, none.cast(), libc::SOCK_CLOEXEC) })
            {
                Ok(accepted) => {
                    // SAFETY: the descriptor is new, and nobody else's.
                    let client = Connection::new(unsafe { OwnedFd::from_raw_fd(accepted) });
                    if client.peer_user().is_ok_and(|user| user == 0 || user == identity::user()) {
                        return Ok(client);
                    }
                    let _ = client.say("error it admits only its own user and root");
                }
                // Out of descriptors or memory, perhaps only for now.
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
    }
}

/// Dropping it ends the exchange, even if a forked child has a copy of the descriptor.
pub struct Connection(pub Arc<Descriptor>);

impl Connection {
    fn new(socket: OwnedFd) -> Self {
        Self(Arc::new(Descriptor::new(socket)))
    }

    /// Refuses a socket of another user than root, unless we are root.
    pub fn to(name: &str) -> io::Result<Self> {
        // SAFETY: the call takes plain numbers, and its result is nobody else's.
        let connection = Self::new(unsafe {
            let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC;
            OwnedFd::from_raw_fd(checked(libc::socket(libc::AF_UNIX, kind, 0))?)
        });
        connection.set_patience(CONNECT_PATIENCE)?;
        // SAFETY: zeroed bytes are a valid address.
        let mut address: libc::sockaddr_un = unsafe { std::mem::zeroed() };
        address.sun_family = libc::AF_UNIX as _;
        let path = address.sun_path.get_mut(1..=name.len()).ok_or(ErrorKind::InvalidInput)?;
        path.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as _);
        let length = size_of::<libc::sa_family_t>() + 1 + name.len();
        // SAFETY: the address is at least `length` bytes.
        checked(unsafe {
            libc::connect(connection.raw()?, (&raw const address).cast(), length as _)
        })?;
        match (connection.peer_user()?, identity::user()) {
            (0, _) | (_, 0) => Ok(connection),
            (theirs, ours) if theirs == ours => Ok(connection),
            _ => Err(ErrorKind::PermissionDenied.into()),
        }
    }

    fn raw(&self) -> io::Result<libc::c_int> {
        Ok(self.0.file()?.as_raw_fd())
    }

    fn peer_user(&self) -> io::Result<u32> {
        let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: 0 };
        let (place, mut length) = ((&raw mut peer).cast(), size_of::<libc::ucred>() as _);
        // SAFETY: `peer` is valid for `length` bytes.
        checked(unsafe {
            libc::getsockopt(self.raw()?, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut length)
        })?;
        Ok(peer.uid)
    }

    fn set_timeout(&self, option: libc::c_int, time: Duration) -> io::Result<()> {
        // Zero would mean for ever.
        let time = time.max(Duration::from_millis(1));
        let time =
            libc::timeval { tv_sec: time.as_secs() as _, tv_usec: time.subsec_micros().into() };
        let (place, length) = ((&raw const time).cast(), size_of_val(&time) as _);
        // SAFETY: `time` is valid for `length` bytes.
        checked(unsafe { libc::setsockopt(self.raw()?, libc::SOL_SOCKET, option, place, length) })
            .map(drop)
    }

    /// How long each read and write may wait.
    pub fn set_patience(&self, time: Duration) -> io::Result<()> {
        self.set_timeout(libc::SO_RCVTIMEO, time)?;
        self.set_timeout(libc::SO_SNDTIMEO, time)
    }

    pub fn set_read_patience(&self, time: Duration) -> io::Result<()> {
        self.set_timeout(libc::SO_RCVTIMEO, time)
    }

    /// Never waits: the first line always fits.
    pub fn say(&self, line: &str) -> io::Result<()> {
        let (line, flags) = (format!("{line}\n"), libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT);
        // SAFETY: the line is valid for its length.
        checked(unsafe { libc::send(self.raw()?, line.as_ptr().cast(), line.len(), flags) } as _)
            .map(drop)
    }

    /// Reads one line and no further, within `patience` in all.
    pub fn line(&self, patience: Duration) -> io::Result<String> {
        let (deadline, mut line, mut byte) = (Instant::now() + patience, Vec::new(), [0]);
        while line.len() < MAX_LINE_BYTES {
            let left =
                deadline.checked_duration_since(Instant::now()).ok_or(ErrorKind::WouldBlock)?;
            self.set_read_patience(left)?;
            (&*self.0).read_exact(&mut byte)?;
            if byte == *b"\n" {
                return Ok(crate::names::printable(line.trim_ascii(), MAX_LINE_BYTES));
            }
            line.extend(byte);
        }
        Err(ErrorKind::InvalidData.into())
    }

    /// Tells the other end that we will write no more.
    pub fn finish_writing(&self) {
        self.shut_down(libc::SHUT_WR);
    }

    /// Has reads end after what has arrived, those that wait on other threads too.
    pub fn finish_reading(&self) {
        self.shut_down(libc::SHUT_RD);
    }

    fn shut_down(&self, direction: libc::c_int) {
        // SAFETY: the call takes plain numbers.
        let _ = self.raw().map(|socket| unsafe { libc::shutdown(socket, direction) });
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the call takes plain numbers.
        let _ = self.raw().map(|socket| unsafe { libc::shutdown(socket, libc::SHUT_RDWR) });
    }
}
