//! The directory of incident files, and the quota over them all.

use crate::host::clock;
use crate::host::identity;
use crate::incident::Incident;
use crate::settings::OUTPUT;
use crate::trace_file::preamble::BOOT_ID_KEY;
use gputrail_model::time::MILLISECOND;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A file's name is the prefix, the time as `20261225-143000.123`, a process id and the suffix.
pub const PREFIX: &str = "incident-";
const SUFFIX: &str = ".pftrace";
const UNFINISHED_SUFFIX: &str = ".partial";

/// Until then, another process may still be writing an unfinished file.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// Writes an incident's trace. It may be run more than once.
pub type Fill<'a> = &'a mut dyn FnMut(&mut dyn Write) -> io::Result<()>;

#[derive(Clone)]
pub struct IncidentDirectory {
    pub path: PathBuf,
    pub quota: u64,
}

/// What became of an incident.
pub struct Outcome {
    pub line: String,
    pub file: Option<PathBuf>,
}

struct ByteCount(u64);

impl Write for ByteCount {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl IncidentDirectory {
    /// The line to say if no file could be saved as things stand. Makes no directory.
    pub fn foreseen_failure(&self) -> Option<String> {
        let error = check_writable(&self.path).err()?;
        Some(format!("incidents cannot be saved in {} ({OUTPUT}): {error}", self.path.display()))
    }

    /// Writes the incident's file. The oldest files make room for it, in the quota and on the disk.
    pub fn save(&self, incident: &Incident, fill: Fill) -> Outcome {
        let wall_time = clock::to_wall(incident.time);
        let mut written = self.write(wall_time, fill);
        if let Err(error) = &written
            && is_full(error)
        {
            let mut needed = ByteCount(0);
            if fill(&mut needed).is_ok() && self.make_room(needed.0, error) {
                written = self.write(wall_time, fill);
            }
        }
        let reason = &incident.reason;
        let line = match &written {
            Ok(path) if self.keep_quota(path) => format!("saved {}: {reason}", path.display()),
            Ok(path) => {
                format!("saved {}, which alone is over the quota: {reason}", path.display())
            }
            Err(error) => format!("cannot save into {} ({reason}): {error}", self.path.display()),
        };
        Outcome { line, file: written.ok() }
    }

    fn write(&self, wall_time: u64, fill: Fill) -> io::Result<PathBuf> {
        fs::create_dir_all(&self.path)?;
        let (path, draft, mut file) = self.claim_name(wall_time)?;
        let written = fill(&mut file).and_then(|()| fs::rename(&draft, &path));
        if written.is_err() {
            let _ = fs::remove_file(&draft);
        }
        written.map(|()| path)
    }

    /// Processes in other containers may have our id and our time. Whoever makes the draft has the name.
    fn claim_name(&self, mut wall_time: u64) -> io::Result<(PathBuf, PathBuf, File)> {
        loop {
            let path = self.path.join(file_name(wall_time));
            let draft = path.with_extension(&UNFINISHED_SUFFIX[1..]);
            match File::options().write(true).create_new(true).mode(0o600).open(&draft) {
                Ok(_) if path.symlink_metadata().is_ok() => fs::remove_file(&draft)?,
                Ok(file) => return Ok((path, draft, file)),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
            wall_time += MILLISECOND;
        }
    }

    /// With their sizes, the oldest first.
    fn our_files(&self) -> Vec<(PathBuf, u64)> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let mut ours: Vec<_> =
            entries.filter_map(|entry| Some((entry.path(), size_if_ours(&entry)?))).collect();
        ours.sort();
        ours
    }

    /// Removes our oldest files after `error`, unless even all of them would not make room for `bytes`.
    pub fn make_room(&self, bytes: u64, error: &io::Error) -> bool {
        // A user's quota does not show in the free space.
        let mut free =
            if error.kind() == ErrorKind::StorageFull { free_bytes(&self.path) } else { 0 };
        let ours = self.our_files();
        if ours.is_empty() || free + ours.iter().map(|(_, size)| size).sum::<u64>() < bytes {
            return false;
        }
        // A window that is saved again has grown a little.
        let wanted = bytes + bytes / 8;
        for (path, size) in ours {
            if fs::remove_file(path).is_ok() {
                free += size;
            }
            if free >= wanted {
                break;
            }
        }
        true
    }

    /// Removes our oldest files, but never `newest`. False if the rest still do not fit.
    fn keep_quota(&self, newest: &Path) -> bool {
        let ours = self.our_files();
        let mut bytes: u64 = ours.iter().map(|(_, bytes)| bytes).sum();
        for (path, size) in ours.iter().filter(|(path, _)| path != newest) {
            if bytes > self.quota && fs::remove_file(path).is_ok() {
                bytes -= size;
            }
        }
        bytes <= self.quota
    }
}

fn free_bytes(directory: &Path) -> u64 {
    let Ok(path) = CString::new(directory.as_os_str().as_bytes()) else { return 0 };
    // SAFETY: zeroed bytes are a valid `statvfs`, and stay so if the call fails.
    let found = unsafe {
        let mut found: libc::statvfs = std::mem::zeroed();
        libc::statvfs(path.as_ptr(), &mut found);
        found
    };
    found.f_bavail.saturating_mul(found.f_frsize)
}

/// Judges the nearest directory on the way that exists.
fn check_writable(directory: &Path) -> io::Result<()> {
    // The final dot makes a file fail as "not a directory".
    let inside = CString::new(directory.join(".").as_os_str().as_bytes())?;
    // SAFETY: the path is a C string that outlives the call.
    if unsafe { libc::access(inside.as_ptr(), libc::W_OK | libc::X_OK) } == 0 {
        return Ok(());
    }
    match (io::Error::last_os_error(), directory.parent()) {
        (error, Some(parent)) if error.kind() == io::ErrorKind::NotFound => check_writable(parent),
        (error, _) => Err(error),
    }
}

/// In UTC, so that names sort by time.
fn file_name(wall_time: u64) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(wall_time);
    let time = humantime::format_rfc3339_millis(time).to_string();
    let time = time.replace(['-', ':', 'Z'], "").replace('T', "-");
    format!("{PREFIX}{time}-{}{SUFFIX}", std::process::id())
}

fn is_our_name(name: &str) -> bool {
    let Some(rest) = name.strip_prefix(PREFIX) else { return false };
    let Some(stem) = rest.strip_suffix(SUFFIX).or(rest.strip_suffix(UNFINISHED_SUFFIX)) else {
        return false;
    };
    let shape = stem.replace(|letter: char| letter.is_ascii_digit(), "0");
    let Some(pid) = shape.strip_prefix("00000000-000000.000-") else { return false };
    !pid.is_empty() && pid.bytes().all(|byte| byte == b'0')
}

/// A file is ours by its name, its owner and its first packets, all three.
fn size_if_ours(entry: &fs::DirEntry) -> Option<u64> {
    let name = entry.file_name().into_string().ok()?;
    if !is_our_name(&name) {
        return None;
    }
    let user = identity::user();
    let found = entry.metadata().ok().filter(|found| found.is_file() && found.uid() == user)?;
    let is_unfinished = name.ends_with(UNFINISHED_SUFFIX);
    if is_unfinished && found.modified().ok()?.elapsed().ok()? < ABANDONED_AFTER {
        return None;
    }
    let mut beginning = Vec::new();
    File::open(entry.path()).ok()?.take(512).read_to_end(&mut beginning).ok()?;
    let mut pieces = beginning.windows(BOOT_ID_KEY.len());
    pieces.any(|piece| piece == BOOT_ID_KEY.as_bytes()).then_some(found.len())
}
