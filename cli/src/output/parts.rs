//! Joins the files that the processes of one recording wrote.
//!
//! Each is a packet sequence of its own with ids that no other repeats, so they can follow one
//! another. Their clock snapshots must not go back in time, so the earliest comes first.

use crate::wrapper::Progressing;
use anyhow::Result;
use gputrail_cli::import::perfetto::packets::{
    Ending, Frames, boot_time, closes_file, compressed_part,
};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub struct Part {
    path: PathBuf,
    started: u64,
    length: u64,
    pub has_events: bool,
    pub ends_early: bool,
    /// False if the command wrote it, of what it saw from outside.
    pub is_process: bool,
}

/// The extension of a part that no traced process wrote.
pub const OUTSIDE: &str = "outside";

/// How much is copied between two notes of progress. A pipe's reader may be slow.
const FILE_STRIDE: u64 = 4 << 20;
const PIPE_STRIDE: u64 = 16 << 10;

fn paths(directory: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())
            && entry.file_type()?.is_file()
        {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}

/// A part may belong to another user, who must not make us read some other file, or wait.
fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

/// The processes that are writing in `directory`. Each holds a lock on its file.
pub fn writers(directory: &Path, prefix: &str) -> Result<Vec<libc::pid_t>> {
    Ok(paths(directory, prefix)?.iter().filter_map(|path| lock_holder(path)).collect())
}

fn lock_holder(path: &Path) -> Option<libc::pid_t> {
    let file = open(path).ok()?;
    // SAFETY: zeroed bytes are a valid `flock`, and mean the whole file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = libc::F_RDLCK as _;
    // SAFETY: the file is open, and `lock` outlives the call.
    let has_answered = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETLK, &mut lock) } == 0;
    (has_answered && lock.l_type != libc::F_UNLCK as libc::c_short).then_some(lock.l_pid)
}

/// What a process's trace holds, as far as its packets are whole.
pub struct Contents {
    pub started: u64,
    /// Of the whole packets. A killed process may have left half of one more.
    pub length: u64,
    pub has_events: bool,
    /// Whether it lacks the packet with which a process ends its trace.
    pub ends_early: bool,
}

impl Contents {
    /// None if it does not even have its first packet.
    pub fn of(trace: impl Read) -> io::Result<Option<Self>> {
        let mut frames = Frames::new(trace);
        let Ok(Some(started)) = frames.next_packet().map(boot_time) else { return Ok(None) };
        let mut has_events = false;
        let mut ends_early = true;
        loop {
            match frames.next_packet() {
                Ok(packet) => {
                    has_events |= compressed_part(packet).is_some();
                    ends_early = !closes_file(packet);
                }
                Err(Ending::Unreadable(error)) => return Err(error),
                Err(_) => break,
            }
        }
        Ok(Some(Self { started, length: frames.offset(), has_events, ends_early }))
    }
}

pub fn list(directory: &Path, prefix: &str) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    for path in paths(directory, prefix)? {
        if let Some(Contents { started, length, has_events, ends_early }) =
            Contents::of(Progressing(open(&path)?))?
        {
            let is_process = path.extension().is_none_or(|extension| extension != OUTSIDE);
            let has_events = has_events && is_process;
            parts.push(Part { path, started, length, has_events, ends_early, is_process });
        }
    }
    parts.sort_by_key(|part| part.started);
    Ok(parts)
}

/// A process may still be writing its part, so all are copied and none is changed.
pub fn join(parts: &[Part], whole: &mut File, on_progress: fn()) -> Result<()> {
    let stride = if whole.metadata()?.is_file() { FILE_STRIDE } else { PIPE_STRIDE };
    for part in parts {
        let mut file = open(&part.path)?;
        for offset in (0..part.length).step_by(stride as usize) {
            io::copy(&mut file.by_ref().take(stride.min(part.length - offset)), whole)?;
            on_progress();
        }
    }
    Ok(())
}
