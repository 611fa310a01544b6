//! Joins the files that the processes of one recording wrote.
//!
//! Each is a packet sequence of its own with ids that no other repeats, so they can follow one
//! another. Their clock snapshots must not go back in time, so the earliest comes first.

use anyhow::Result;
use gputrail_cli::report::packets::{Ending, Frames, boot_time, compressed_part};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

pub struct Part {
    path: PathBuf,
    started: u64,
    /// Of the whole packets. A killed process may have left half of one more.
    length: u64,
    pub has_events: bool,
}

fn paths(directory: &Path) -> Result<Vec<PathBuf>> {
    Ok(std::fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?)
}

/// The processes that are writing in `directory`. Each holds a lock on its file.
pub fn writers(directory: &Path) -> Result<Vec<libc::pid_t>> {
    let holder = |path: PathBuf| {
        let file = File::open(path).ok()?;
        // SAFETY: zeroed bytes are a valid `flock` that means the whole file, and the file is open.
        unsafe {
            let mut lock: libc::flock = std::mem::zeroed();
            lock.l_type = libc::F_RDLCK as _;
            (libc::fcntl(file.as_raw_fd(), libc::F_GETLK, &mut lock) == 0
                && lock.l_type != libc::F_UNLCK as libc::c_short)
                .then_some(lock.l_pid)
        }
    };
    Ok(paths(directory)?.into_iter().filter_map(holder).collect())
}

pub fn list(directory: &Path) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    for path in paths(directory)? {
        let mut frames = Frames::new(File::open(&path)?);
        let Ok(Some(started)) = frames.next_packet().map(boot_time) else { continue };
        let mut has_events = false;
        let ending = loop {
            match frames.next_packet() {
                Ok(packet) => has_events |= compressed_part(packet).is_some(),
                Err(ending) => break ending,
            }
        };
        if let Ending::Unreadable(error) = ending {
            return Err(error.into());
        }
        parts.push(Part { path, started, length: frames.offset(), has_events });
    }
    parts.sort_by_key(|part| part.started);
    Ok(parts)
}

/// A process may still be writing its part, so all are copied and none is changed.
pub fn join(parts: &[Part], whole: &mut File) -> Result<()> {
    for part in parts {
        io::copy(&mut File::open(&part.path)?.take(part.length), whole)?;
    }
    Ok(())
}
