//! The files under `/proc` that the sampler reads again and again.

use gputrail_model::names::printable;
use gputrail_model::time::MILLISECOND;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The unit of the times in `stat`, on every architecture that has a GPU.
const TICK: u64 = 10 * MILLISECOND;
const MAX_KEPT_OPEN: u64 = 4096;
/// Each of the files fits.
const FILE_BYTES: usize = 1024;
const MAX_COMMAND_BYTES: usize = 64;

/// Relaxed: it guards no memory.
static KEPT_OPEN: AtomicU64 = AtomicU64::new(0);

/// Three quarters of the descriptors are left for saving an incident.
fn may_keep_open() -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for the write.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit.rlim_cur >= 256 && KEPT_OPEN.load(Relaxed) < MAX_KEPT_OPEN.min(limit.rlim_cur / 4)
}

/// It stays open if it may, since opening costs several times as much as reading.
pub struct SmallFile {
    path: PathBuf,
    file: Option<File>,
}

impl SmallFile {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), file: None }
    }

    pub fn read<T>(&mut self, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let mut bytes = [0; FILE_BYTES];
        let length = match &self.file {
            Some(file) => file.read_at(&mut bytes, 0).ok()?,
            None => {
                let file = File::open(&self.path).ok()?;
                let length = file.read_at(&mut bytes, 0).ok()?;
                if may_keep_open() {
                    KEPT_OPEN.fetch_add(1, Relaxed);
                    self.file = Some(file);
                }
                length
            }
        };
        parse(&String::from_utf8_lossy(&bytes[..length]))
    }
}

impl Drop for SmallFile {
    fn drop(&mut self) {
        KEPT_OPEN.fetch_sub(self.file.is_some().into(), Relaxed);
    }
}

/// A thread's `stat`, or a process's.
#[derive(Clone, Default)]
pub struct Stat {
    pub command: String,
    pub state: u8,
    pub parent: u32,
    pub faults: u64,
    pub user_time: u64,
    pub kernel_time: u64,
    /// Where its code and its stack begin, which changes when it runs another program.
    pub image: [u64; 2],
}

impl Stat {
    pub fn parse(text: &str) -> Option<Self> {
        // The command may hold any character, brackets included.
        let (command, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = [""; 26];
        for (place, field) in fields.iter_mut().zip(rest.split(' ')) {
            *place = field;
        }
        // The manual numbers the fields from 1, and the state is its third.
        let number = |position: usize| fields[position - 3].parse::<u64>().ok();
        Some(Self {
            command: printable(command.as_bytes(), MAX_COMMAND_BYTES),
            state: *fields[0].as_bytes().first()?,
            parent: number(4)? as u32,
            faults: number(10)? + number(12)?,
            user_time: number(14)? * TICK,
            kernel_time: number(15)? * TICK,
            image: [number(26)?, number(28)?],
        })
    }

    pub fn is_runnable(&self) -> bool {
        self.state == b'R'
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.state, b'T' | b't')
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }
}

/// A thread's `schedstat`.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Schedule {
    pub ran: u64,
    /// A wait for a CPU is added only when it ends.
    pub waited: u64,
    /// How often it has been given a CPU.
    pub turns: u64,
}

impl Schedule {
    /// None on a kernel that does not keep these, and gives zeroes.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split_ascii_whitespace().map(|number| number.parse().ok());
        let found =
            Self { ran: numbers.next()??, waited: numbers.next()??, turns: numbers.next()?? };
        (found.turns > 0).then_some(found)
    }
}

/// The number after `key`, in a file with a key and a number on each line.
pub fn value(text: &str, key: &str) -> Option<u64> {
    let line = text.lines().find_map(|line| line.strip_prefix(key))?;
    line.split_ascii_whitespace().next_back()?.parse().ok()
}

/// The id that a process or thread has in its own namespace, and so in its trace.
pub fn own_id(directory: &Path) -> Option<u32> {
    let status = std::fs::read(directory.join("status")).ok()?;
    value(&String::from_utf8_lossy(&status), "NSpid:").map(|id| id as u32)
}

/// The processes in `/proc`, or the threads in a `task`.
pub fn ids_in(directory: impl AsRef<Path>) -> Option<Vec<u32>> {
    let entries = std::fs::read_dir(directory).ok()?.flatten();
    Some(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}
