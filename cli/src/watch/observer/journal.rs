//! Appends each stall to the journal. It has a thread of its own, since a disk can hang.
//!
//! Several watches may share the file, so each line is written under a lock and nothing is kept open.
//! A stall that goes on gets its line at once, in case the watch is killed. That line ends in spaces,
//! which leave room to write it over as the stall grows and ends, so every stall has exactly one.

use super::ledger::SharedLedger;
use crate::messages::say;
use crate::wrapper;
use gputrail_analysis::detector::lengthened;
use gputrail_analysis::report::Stall;
use gputrail_cli::import::journal::{Entry, MAX_LINE_BYTES, NAME, OLDER_NAME};
use gputrail_protocol::incident::directory::{IncidentDirectory, is_full};
use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender};

const MAX_ROOM: u64 = 64 << 20;
const SPARE_BYTES: usize = 256;
/// Beyond this many stalls that go on, the line of the oldest stays as it is.
const MAX_OPEN_LINES: usize = 256;

/// The part of a directory's quota that is set aside for the journal.
pub fn room(quota: u64) -> u64 {
    (quota / 8).min(MAX_ROOM)
}

pub enum Order {
    Add(Box<Entry>),
    Revise {
        told: Box<Stall>,
        latest: Box<Stall>,
    },
    /// The sender is dropped once all before it is written.
    Finish(Sender<()>),
}

/// The line of a stall that goes on.
struct OpenLine {
    entry: Entry,
    offset: u64,
    bytes: Vec<u8>,
}

pub struct Journal {
    directory: IncidentDirectory,
    room: u64,
    open_lines: VecDeque<OpenLine>,
}

impl Journal {
    pub fn new(directory: IncidentDirectory, room: u64) -> Self {
        Self { directory, room, open_lines: VecDeque::new() }
    }

    pub fn run(mut self, orders: Receiver<Order>, ledger: &SharedLedger) {
        let mut is_failing = false;
        for order in orders {
            let written = match order {
                Order::Add(entry) => self.add(*entry),
                Order::Revise { told, latest } => self.revise(&told, *latest),
                Order::Finish(unfinished) => return drop(unfinished),
            };
            wrapper::note_progress();
            if let Err(error) = &written {
                ledger.lock().journal_failures += 1;
                if !is_failing {
                    let path = self.directory.path.join(NAME);
                    say(format!("cannot write {}: {error}", path.display()));
                }
            }
            is_failing = written.is_err();
        }
    }

    pub fn add(&mut self, entry: Entry) -> io::Result<()> {
        let mut bytes = serde_json::to_vec(&entry)?;
        if !entry.stall.ended {
            bytes.resize(bytes.len() + SPARE_BYTES, b' ');
        }
        bytes.push(b'\n');
        let offset = match self.append(&bytes) {
            Err(error)
                if is_full(&error) && self.directory.make_room(bytes.len() as u64, &error) =>
            {
                self.append(&bytes)
            }
            appended => appended,
        }?;
        if !entry.stall.ended {
            if self.open_lines.len() == MAX_OPEN_LINES {
                self.open_lines.pop_front();
            }
            self.open_lines.push_back(OpenLine { entry, offset, bytes });
        }
        Ok(())
    }

    /// Gives the line's offset.
    fn append(&self, line: &[u8]) -> io::Result<u64> {
        fs::create_dir_all(&self.directory.path)?;
        let path = self.directory.path.join(NAME);
        loop {
            let mut file = open_locked(&path, File::options().append(true).create(true))?;
            let length = mend_last_line(&mut file)?;
            if length > 0 && length + line.len() as u64 > self.room / 2 {
                fs::rename(&path, self.directory.path.join(OLDER_NAME))?;
                continue;
            }
            if let Err(error) = file.write_all(line) {
                // Half a line is taken back.
                let _ = file.set_len(length);
                return Err(error);
            }
            return Ok(length);
        }
    }

    pub fn revise(&mut self, told: &Stall, latest: Stall) -> io::Result<()> {
        let identity = |stall: &Stall| (stall.pid, stall.rank, stall.gpu_id, stall.start_ns);
        let index =
            self.open_lines.iter().position(|line| identity(&line.entry.stall) == identity(told));
        let Some(line) = index.and_then(|index| self.open_lines.remove(index)) else {
            return Ok(());
        };
        let (entry, mut bytes) = revised_line(&line, latest)?;
        bytes.resize(line.bytes.len() - 1, b' ');
        bytes.push(b'\n');
        let written = self.write_over(&line, &bytes);
        if !entry.stall.ended {
            let revised = OpenLine { entry, offset: line.offset, bytes };
            self.open_lines.push_back(if written.is_ok() { revised } else { line });
        }
        written
    }

    /// It writes nothing if the line has been rotated away, or changed by someone else.
    fn write_over(&self, line: &OpenLine, bytes: &[u8]) -> io::Result<()> {
        for name in [NAME, OLDER_NAME] {
            let path = self.directory.path.join(name);
            let Ok(file) = open_locked(&path, File::options().write(true)) else { continue };
            let mut found = vec![0; line.bytes.len()];
            if file.read_exact_at(&mut found, line.offset).is_ok() && found == line.bytes {
                return file.write_all_at(bytes, line.offset);
            }
        }
        Ok(())
    }
}

/// As much of the latest verdict as fits the line. Its length and its end always do.
fn revised_line(line: &OpenLine, latest: Stall) -> io::Result<(Entry, Vec<u8>)> {
    let told = &line.entry.stall;
    let encode = |stall| -> io::Result<_> {
        let entry = Entry { stall, file: line.entry.file.clone() };
        let bytes = serde_json::to_vec(&entry)?;
        Ok((entry, bytes))
    };
    let with_told_verdict = Stall { ended: latest.ended, ..lengthened(told, latest.duration_ns) };
    let with_told_stack =
        Stall { stack: told.stack.clone(), thread: told.thread.clone(), ..latest.clone() };
    for stall in [latest, with_told_stack] {
        let (entry, bytes) = encode(stall)?;
        if bytes.len() < line.bytes.len() {
            return Ok((entry, bytes));
        }
    }
    encode(with_told_verdict)
}

/// Opens the file that has the name once its lock is ours. Another watch may rename it meanwhile.
fn open_locked(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    // Others may be able to write into the directory, and must not make us write elsewhere, or wait.
    options.read(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    loop {
        let file = options.open(path)?;
        let opened = file.metadata()?;
        if !opened.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        // Where the file system has no locks, appending still keeps lines whole.
        let _ = file.lock();
        if path.symlink_metadata().is_ok_and(|named| named.ino() == opened.ino()) {
            return Ok(file);
        }
    }
}

/// Makes the file end with a whole line, since a writer may have been killed within one. Gives its length.
fn mend_last_line(file: &mut File) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let mut last = [b'\n'];
    if length > 0 {
        file.read_exact_at(&mut last, length - 1)?;
    }
    if last == [b'\n'] {
        return Ok(length);
    }
    let tail_start = length.saturating_sub(MAX_LINE_BYTES as u64);
    let mut tail = vec![0; (length - tail_start) as usize];
    file.read_exact_at(&mut tail, tail_start)?;
    let line = tail.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    let parsed = serde_json::from_slice::<serde::de::IgnoredAny>(line);
    if line.starts_with(b"{") && parsed.is_err_and(|error| error.is_eof()) {
        let whole_lines = length - line.len() as u64;
        file.set_len(whole_lines)?;
        return Ok(whole_lines);
    }
    file.write_all(b"\n")?;
    Ok(length + 1)
}
