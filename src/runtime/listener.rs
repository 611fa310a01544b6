//! The listening end of the control socket, in a process that may close it or fork.

use crate::host::table;
use gputrail_protocol::control::socket::{self, Connection, Listener};
use gputrail_protocol::host::descriptor;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// How often a socket in the host's table is checked, and how long a lack of descriptors is waited out.
const RETRY_PERIOD: Duration = Duration::from_millis(500);

/// The listening descriptor and its inode, if it is in the host's table.
/// Relaxed: `in_forked_child` checks the one by the other.
static LISTENER: AtomicI32 = AtomicI32::new(-1);
static LISTENER_INODE: AtomicU64 = AtomicU64::new(0);

/// A child would keep the socket alive, with nobody to answer, once its parent is gone.
pub fn in_forked_child() {
    let listener = LISTENER.swap(-1, Relaxed);
    if descriptor::identity(listener)
        .is_some_and(|(_, inode)| inode == LISTENER_INODE.load(Relaxed))
    {
        // SAFETY: it is our descriptor, and the thread that owned it does not exist here.
        unsafe { libc::close(listener) };
    }
}

pub fn bind(name: &str) -> io::Result<Listener> {
    let listener = Listener::bind(name)?;
    if !table::is_our_own() {
        let raw = listener.0.file()?.as_raw_fd();
        LISTENER_INODE.store(descriptor::identity(raw).map_or(0, |(_, inode)| inode), Relaxed);
        LISTENER.store(raw, Relaxed);
    }
    Ok(listener)
}

/// Sleeps until a client comes. A socket that the host has closed is bound anew.
pub fn next_client(listener: &mut Listener, name: &str) -> Connection {
    loop {
        let Ok(readable) = socket::readable(&listener.0) else {
            match bind(name) {
                Ok(new) => *listener = new,
                Err(_) => std::thread::sleep(RETRY_PERIOD),
            }
            continue;
        };
        let patience = (!table::is_our_own()).then_some(RETRY_PERIOD);
        match socket::wait_for_any(&mut [readable], patience).and_then(|()| listener.accept()) {
            Ok(client) => return client,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => std::thread::sleep(RETRY_PERIOD),
        }
    }
}
