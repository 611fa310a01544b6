//! Puts a finished file in its place, and never in that of a trace.

use anyhow::{Result, ensure};
use gputrail_cli::import::archive::{BLOCK_BYTES, is_archive};
use gputrail_cli::import::perfetto::packets::Frames;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use tempfile::NamedTempFile;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Whether the file begins as a Perfetto trace, an archive or a profile does, however damaged the
/// rest is. One that cannot be read is taken for one.
pub fn holds_trace(path: &Path) -> bool {
    if !path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0) {
        return false;
    }
    let judge = || {
        let mut start = Vec::new();
        File::open(path)?.take(BLOCK_BYTES).read_to_end(&mut start)?;
        let is_json = matches!(start.trim_ascii_start(), [b'{' | b'[', ..]);
        let has_packet = Frames::new(File::open(path)?).next_packet().is_ok();
        io::Result::Ok(
            has_packet || is_json || start.starts_with(&GZIP_MAGIC) || is_archive(&start),
        )
    };
    judge().unwrap_or(true)
}

pub fn refuse_trace(path: &Path, what: &str) -> Result<()> {
    let shown = path.display();
    ensure!(
        !holds_trace(path),
        "{shown} is a trace, so {what} does not replace it; remove it, or name another file"
    );
    Ok(())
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
