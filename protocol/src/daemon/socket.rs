//! Where Perfetto's daemon listens, by the rule of its SDK, which has no call to ask.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;

pub const VARIABLE: &str = "PERFETTO_PRODUCER_SOCK_NAME";

/// What the variable says, if it is set.
pub struct DaemonSocket(Option<OsString>);

impl DaemonSocket {
    pub fn from_environment() -> Self {
        Self(std::env::var_os(VARIABLE))
    }

    pub fn name(&self) -> &OsStr {
        match &self.0 {
            Some(name) => name,
            // The dot can be reached only by someone who may enter the directory.
            None if Path::new("/run/perfetto/.").exists() => {
                "/run/perfetto/traced-producer.sock".as_ref()
            }
            None => "/tmp/perfetto-producer".as_ref(),
        }
    }

    /// The name, if it is a network address.
    pub fn remote(&self) -> Option<&str> {
        let name = self.name().to_str().filter(|name| !name.starts_with('@'))?;
        name.rsplit_once(':')?.1.parse::<i32>().is_ok().then_some(name)
    }

    /// Whether a daemon listens there. A frozen one can keep the caller waiting.
    pub fn is_listening(&self) -> io::Result<bool> {
        let connected = match self.remote() {
            // Only the SDK can reach a virtual machine's host.
            Some(address) if address.starts_with("vsock://") => Ok(()),
            Some(address) => TcpStream::connect(address).map(drop),
            None => self.local_address().and_then(|at| UnixStream::connect_addr(&at)).map(drop),
        };
        match connected {
            Ok(()) => Ok(true),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => Ok(false),
                _ => Err(error),
            },
        }
    }

    fn local_address(&self) -> io::Result<SocketAddr> {
        match self.name().as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(self.name()),
        }
    }
}
