//! Puts a finished file in its place, and never in that of a trace or of a file of another kind.

use super::endings::TRACE_ENDINGS;
use anyhow::{Result, ensure};
use gputrail_cli::import::archive::{BLOCK_BYTES, is_archive};
use gputrail_cli::import::perfetto::packets::{Frames, boot_time};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use tempfile::NamedTempFile;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// A file may be writable though its directory is not, or though it is mounted by itself.
const CANNOT_REPLACE: [ErrorKind; 3] =
    [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem, ErrorKind::ResourceBusy];

/// What is to be written.
#[derive(Clone, Copy)]
pub enum Kind {
    Trace,
    Archive,
    Page,
}

fn has_contents(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0)
}

fn first_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path)?.take(BLOCK_BYTES).read_to_end(&mut start)?;
    Ok(start)
}

fn begins_with_packet(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| Frames::new(file).next_packet().is_ok())
}

/// Other protobuf files begin with a packet too, so it takes more to replace a file as a trace.
fn begins_with_clocks(path: &Path) -> bool {
    let has_clocks = |packet| boot_time(packet).is_some();
    let mut frames = File::open(path).map(Frames::new);
    frames.as_mut().is_ok_and(|frames| frames.next_packet().is_ok_and(has_clocks))
}

/// Whether the file begins as a Perfetto trace, an archive or a profile does, however damaged the
/// rest is. One that cannot be read is taken for one.
pub fn holds_trace(path: &Path) -> bool {
    if !has_contents(path) {
        return false;
    }
    let Ok(start) = first_bytes(path) else { return true };
    let is_json = matches!(start.trim_ascii_start(), [b'{' | b'[', ..]);
    // A text whose first line is empty reads as a packet.
    let is_binary = start.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    is_json
        || start.starts_with(&GZIP_MAGIC)
        || is_archive(&start)
        || (is_binary && begins_with_packet(path))
}

pub fn refuse_trace(path: &Path, what: &str) -> Result<()> {
    ensure!(!holds_trace(path), refusal(path, "is a trace or holds JSON", what));
    Ok(())
}

/// A slip such as `record -o train.py` must not cost the script. So a file that holds something is
/// replaced only if its name or its first bytes show that it is of the new one's kind.
pub fn refuse_other_kind(path: &Path, kind: Kind) -> Result<()> {
    if !has_contents(path) {
        return Ok(());
    }
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let start = first_bytes(path).unwrap_or_default();
    let (what, is_same_kind) = match kind {
        Kind::Trace => {
            ("the trace", TRACE_ENDINGS.contains(&ending.as_str()) || begins_with_clocks(path))
        }
        Kind::Archive => ("the archive", ending == "tar"),
        Kind::Page => {
            let is_named = ["html", "htm"].contains(&ending.as_str());
            ("the page", is_named || start.starts_with(maud::DOCTYPE.0.as_bytes()))
        }
    };
    ensure!(is_same_kind, refusal(path, "is another kind of file", what));
    Ok(())
}

fn refusal(path: &Path, why: &str, what: &str) -> String {
    format!(
        "{} {why}, so {what} does not replace it; remove it, or name another file",
        path.display()
    )
}

/// A file as it was at one time.
#[derive(PartialEq)]
pub struct Version {
    device: u64,
    inode: u64,
    length: u64,
    modified: Option<SystemTime>,
}

impl Version {
    pub fn of(path: &Path) -> Option<Self> {
        let found = path.metadata().ok()?;
        let modified = found.modified().ok();
        Some(Self { device: found.dev(), inode: found.ino(), length: found.len(), modified })
    }
}

/// Writes a file so that a full disk leaves the old one as it was. A pipe or a device is only written to.
pub fn write_whole(path: &Path, contents: &[u8]) -> io::Result<()> {
    let Some(old) = path.metadata().ok().filter(|found| found.is_file()) else {
        return std::fs::write(path, contents);
    };
    let replace = || -> io::Result<()> {
        let path = path.canonicalize()?;
        let mut new = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        new.write_all(contents)?;
        new.as_file().set_permissions(old.permissions())?;
        new.persist(path)?;
        Ok(())
    };
    match replace() {
        Err(error) if CANNOT_REPLACE.contains(&error.kind()) => std::fs::write(path, contents),
        replaced => replaced,
    }
}

/// As `trace.2.pftrace` for `trace.pftrace`.
fn numbered(path: &Path, number: u32) -> PathBuf {
    let extension = path.extension().unwrap_or_default();
    path.with_extension(number.to_string()).with_added_extension(extension)
}

/// Moves `file` to `wanted` if that is free or is still `replaceable`, and else to a free name beside
/// it. Gives the name that it has got.
pub fn place(
    mut file: NamedTempFile,
    wanted: &Path,
    replaceable: Option<&Version>,
) -> io::Result<PathBuf> {
    if replaceable.is_some() {
        // Others that were told to replace the same file take turns, and then find it changed.
        let old = File::options().append(true).open(wanted);
        if let Ok(old) = &old {
            let _ = old.lock();
        }
        if Version::of(wanted).as_ref() == replaceable {
            file.persist(wanted)?;
            return Ok(wanted.to_owned());
        }
    }
    let mut path = wanted.to_owned();
    for number in 2.. {
        match file.persist_noclobber(&path) {
            Ok(_) => break,
            Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => file = refused.file,
            Err(refused) => return Err(refused.error),
        }
        path = numbered(wanted, number);
    }
    Ok(path)
}
