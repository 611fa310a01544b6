//! Local sockets in Linux's abstract namespace. They leave no file behind, however a process ends.
//! Anyone can connect to one, so both ends check who the other is.

use crate::host::descriptor::Descriptor;
use crate::host::identity;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub const DEFAULT_GROUP: &str = "default";
pub const MAX_LINE_BYTES: usize = 4096;
/// A process that takes no connection for this long is stopped, with its queue full.
const CONNECT_PATIENCE: Duration = Duration::from_secs(1);

/// A process's control socket, named `gputrail/GROUP/WATCH/PID.RANDOM.RANK`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub pid: u32,
    /// As its launcher gave it. It is in the name, which can be read while the process is stopped.
    pub rank: Option<u32>,
    pub group: String,
    /// Empty under no `gputrail watch`.
    pub watch: String,
    pub name: String,
}

impl Address {
    /// The random part keeps others from taking the name first.
    pub fn ours(group: &str, watch: Option<&str>) -> String {
        let (watch, random) = (watch.unwrap_or_default(), identity::random() as u32);
        let rank = identity::rank().map(|rank| format!(".{rank}")).unwrap_or_default();
        format!("gputrail/{group}/{watch}/{}.{random:x}{rank}", std::process::id())
    }

    pub fn of_watch(watch: &str) -> String {
        format!("gputrail-watch/{watch}")
    }

    /// Where a watch tells `gputrail status` what it knows of its processes.
    pub fn of_watch_status(watch: &str) -> String {
        format!("gputrail-watch/{watch}/status")
    }

    pub fn parse(name: &str) -> Option<Self> {
        let ["gputrail", group, watch, last] = name.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (pid, rest) = last.split_once('.')?;
        let pid = pid.parse().ok()?;
        let rank = rest.split_once('.').and_then(|(_, rank)| rank.parse().ok());
        Some(Self { pid, rank, group: group.into(), watch: watch.into(), name: name.into() })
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

/// Waits until one of `watched` is ready, or for `patience` if there is one.
pub fn wait_for_any(watched: &mut [libc::pollfd], patience: Option<Duration>) -> io::Result<()> {
    let time = patience.map(|patience| libc::timespec {
        tv_sec: patience.as_secs() as _,
        tv_nsec: patience.subsec_nanos().into(),
    });
    let timeout = time.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the list is valid for its length, and the time is valid or null.
    checked(unsafe {
        libc::ppoll(watched.as_mut_ptr(), watched.len() as _, timeout, std::ptr::null())
    })
    .map(drop)
}

pub fn readable(descriptor: &Descriptor) -> io::Result<libc::pollfd> {
    Ok(libc::pollfd { fd: descriptor.file()?.as_raw_fd(), events: libc::POLLIN, revents: 0 })
}

pub struct Listener(pub Descriptor);

impl Listener {
    pub fn bind(name: &str) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self(Descriptor::new(listener)))
    }

    /// Takes a client that is waiting, whoever it is.
    pub fn accept(&self) -> io::Result<Connection> {
        let listener = self.0.file()?.as_raw_fd();
        let no_address = std::ptr::null_mut();
        // SAFETY: the descriptor is ours, no address is asked for, and the result is nobody else's.
        let accepted = unsafe {
            let accepted =
                libc::accept4(listener, no_address, no_address.cast(), libc::SOCK_CLOEXEC);
            OwnedFd::from_raw_fd(checked(accepted)?)
        };
        Ok(Connection::new(accepted))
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
        let connection = Self::to_anyone(name)?;
        let is_allowed = identity::user() == 0 || connection.is_trusted();
        if is_allowed { Ok(connection) } else { Err(ErrorKind::PermissionDenied.into()) }
    }

    /// Refuses a socket of another user than root, even if we are root.
    pub fn to_trusted(name: &str) -> io::Result<Self> {
        let connection = Self::to_anyone(name)?;
        if connection.is_trusted() {
            Ok(connection)
        } else {
            Err(ErrorKind::PermissionDenied.into())
        }
    }

    /// Whether the other end is this user or root.
    pub fn is_trusted(&self) -> bool {
        self.peer().is_ok_and(|peer| peer.uid == 0 || peer.uid == identity::user())
    }

    /// The other end's process id in our own namespace. None if it has none there.
    pub fn peer_pid(&self) -> Option<u32> {
        self.peer().ok().map(|peer| peer.pid as u32).filter(|&pid| pid != 0)
    }

    fn to_anyone(name: &str) -> io::Result<Self> {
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
        for (place, byte) in path.iter_mut().zip(name.bytes()) {
            *place = byte as _;
        }
        let length = size_of::<libc::sa_family_t>() + 1 + name.len();
        // SAFETY: the address is at least `length` bytes.
        checked(unsafe {
            libc::connect(connection.raw()?, (&raw const address).cast(), length as _)
        })?;
        Ok(connection)
    }

    fn raw(&self) -> io::Result<libc::c_int> {
        Ok(self.0.file()?.as_raw_fd())
    }

    fn peer(&self) -> io::Result<libc::ucred> {
        let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: 0 };
        let (place, mut length) = ((&raw mut peer).cast(), size_of::<libc::ucred>() as _);
        // SAFETY: `peer` is valid for `length` bytes.
        checked(unsafe {
            libc::getsockopt(self.raw()?, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut length)
        })?;
        Ok(peer)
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

    /// Never waits. A line fails whole if the other end has left many unread.
    pub fn say(&self, line: &str) -> io::Result<()> {
        self.write_now(format!("{line}\n").as_bytes()).map(drop)
    }

    /// Writes what there is room for, and never waits.
    pub fn write_now(&self, bytes: &[u8]) -> io::Result<usize> {
        let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;
        // SAFETY: the bytes are valid for their length.
        let sent = unsafe { libc::send(self.raw()?, bytes.as_ptr().cast(), bytes.len(), flags) };
        usize::try_from(sent).map_err(|_| io::Error::last_os_error())
    }

    /// Reads one line and no further, within `patience` in all. The line is the other end's raw text.
    pub fn line(&self, patience: Duration) -> io::Result<String> {
        let deadline = Instant::now() + patience;
        let mut line = Vec::new();
        while line.len() < MAX_LINE_BYTES {
            let mut byte = [0];
            match self.read_now(&mut byte) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(_) if byte == *b"\n" => return Ok(String::from_utf8_lossy(&line).into_owned()),
                Ok(_) => line.extend(byte),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let left = deadline.checked_duration_since(Instant::now()).ok_or(error)?;
                    wait_for_any(&mut [readable(&self.0)?], Some(left))?;
                }
                Err(error) => return Err(error),
            }
        }
        Err(ErrorKind::InvalidData.into())
    }

    /// Reads what has arrived, and never waits.
    pub fn read_now(&self, bytes: &mut [u8]) -> io::Result<usize> {
        let place = bytes.as_mut_ptr().cast();
        // SAFETY: the bytes are valid for their length.
        let read = unsafe { libc::recv(self.raw()?, place, bytes.len(), libc::MSG_DONTWAIT) };
        usize::try_from(read).map_err(|_| io::Error::last_os_error())
    }

    /// Tells the other end that we will write no more.
    pub fn finish_writing(&self) {
        self.shut_down(libc::SHUT_WR);
    }

    fn shut_down(&self, direction: libc::c_int) {
        if let Ok(socket) = self.raw() {
            // SAFETY: the call takes plain numbers.
            unsafe { libc::shutdown(socket, direction) };
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shut_down(libc::SHUT_RDWR);
    }
}
