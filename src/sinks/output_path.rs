//! Turns `GPUTRAIL_OUTPUT` into an open file that is this process's alone.

use crate::host::log;
use gputrail_protocol::host::identity;
use std::ffi::OsString;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

const OWNER_ONLY: u32 = 0o600;
const MAX_ATTEMPTS: usize = 1000;

/// Opens `wanted`, or a name beside it with our pid if it holds data or another process has it.
pub fn claim(wanted: &Path) -> io::Result<File> {
    let pid = std::process::id();
    let is_directory = wanted.is_dir();
    let base = if is_directory { &wanted.join("gputrail.pftrace") } else { wanted };
    for attempt in usize::from(is_directory)..MAX_ATTEMPTS {
        let path = match attempt {
            0 => base.to_owned(),
            1 => with_infix(base, &pid.to_string()),
            _ => with_infix(base, &format!("{pid}-{attempt}")),
        };
        if let Some(file) = try_claim(&path)? {
            if attempt > 0 && !is_directory {
                log::say(format!(
                    "{} is taken, so this process writes {}",
                    wanted.display(),
                    path.display()
                ));
            }
            log::note(format!("recording to {}", path.display()));
            return Ok(file);
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}

fn with_infix(path: &Path, infix: &str) -> PathBuf {
    let mut extension = OsString::from(infix);
    if let Some(old) = path.extension() {
        extension.push(".");
        extension.push(old);
    }
    path.with_extension(extension)
}

fn try_claim(path: &Path) -> io::Result<Option<File>> {
    let mut options = OpenOptions::new();
    options.write(true).mode(OWNER_ONLY).custom_flags(libc::O_NOCTTY);
    let user = identity::user();
    match fs::metadata(path) {
        Ok(found) if found.is_file() && (found.len() > 0 || found.uid() != user) => {
            return Ok(None);
        }
        // An empty file of ours, as `mktemp` makes, or a pipe or a device.
        Ok(_) => &mut options,
        Err(_) => options.create_new(true),
    };
    let file = match options.open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(None),
        opened => opened?,
    };
    // All of a job's processes may write to `/dev/null`.
    let is_locked = lock(&file) || file.metadata()?.file_type().is_char_device();
    // Another process may have written it, and gone, before we had the lock.
    let found = file.metadata()?;
    if !is_locked || found.len() > 0 {
        return Ok(None);
    }
    if found.is_file() {
        // Some file systems have no modes.
        let _ = file.set_permissions(Permissions::from_mode(OWNER_ONLY));
    }
    Ok(Some(file))
}

/// Takes a lock that lasts as long as this process, and that a forked child does not inherit.
/// `gputrail record` reads it to see who is still writing. False if another process holds it.
fn lock(file: &File) -> bool {
    // SAFETY: zeroed bytes are a valid `flock`, and mean the whole file.
    let mut whole: libc::flock = unsafe { std::mem::zeroed() };
    whole.l_type = libc::F_WRLCK as _;
    // SAFETY: the descriptor is open, and `whole` outlives the call.
    let refused = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLK, &whole) } != 0;
    !(refused
        && matches!(io::Error::last_os_error().raw_os_error(), Some(libc::EAGAIN | libc::EACCES)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_infix_goes_before_the_extension() {
        assert_eq!(with_infix(Path::new("a.b/t.pftrace"), "7"), Path::new("a.b/t.7.pftrace"));
        assert_eq!(with_infix(Path::new("a.b/t"), "7"), Path::new("a.b/t.7"));
    }
}
