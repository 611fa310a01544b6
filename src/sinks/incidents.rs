//! The directory of incident files: when the next one is due, and the quota over them all.

use crate::host::clock::{self, SECOND};
use crate::host::identity;
use crate::proto::preamble::BOOT_ID_KEY;
use crate::session::Extent;
use crate::settings::{LookbackSettings, OUTPUT};
use crate::trigger::Incident;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A file's name is the prefix, the time as `20261225-143000.123`, a process id and the suffix.
const PREFIX: &str = "incident-";
const SUFFIX: &str = ".pftrace";
const UNFINISHED_SUFFIX: &str = ".partial";

/// Until then, another process may still be writing an unfinished file.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

pub struct Incidents {
    directory: PathBuf,
    settings: LookbackSettings,
    /// The incident whose aftermath is being waited for.
    pub pending: Option<Incident>,
    saved_until: u64,
    quiet_until: u64,
    saved_a_hang: bool,
    last_ignored: u64,
    /// How many triggers the cool-down has swallowed, taking those within a second for one.
    pub ignored: u64,
}

impl Incidents {
    pub fn new(directory: PathBuf, settings: LookbackSettings) -> Self {
        let (pending, saved_until, quiet_until, saved_a_hang, last_ignored, ignored) =
            Default::default();
        Self {
            directory,
            settings,
            pending,
            saved_until,
            quiet_until,
            saved_a_hang,
            last_ignored,
            ignored,
        }
    }

    /// The line to say if no file could be saved as things stand. Makes no directory.
    pub fn foreseen_failure(&self) -> Option<String> {
        let error = check_writable(&self.directory).err()?;
        Some(format!(
            "incidents cannot be saved in {} ({OUTPUT}): {error}",
            self.directory.display()
        ))
    }

    pub fn offer(&mut self, incident: Incident) {
        if self.pending.is_some() || incident.time <= self.saved_until {
            return;
        }
        // A hang fires only once, and often follows a slow step.
        if incident.time >= self.quiet_until || incident.is_hang() && !self.saved_a_hang {
            self.pending = Some(incident);
        } else if incident.time > self.last_ignored + SECOND {
            (self.ignored, self.last_ignored) = (self.ignored + 1, incident.time);
        }
    }

    /// When to save the pending incident.
    pub fn due(&self) -> Option<u64> {
        Some(self.pending.as_ref()?.time.saturating_add(self.settings.after))
    }

    /// What to save of the pending incident.
    pub fn extent(&self, now: u64) -> Extent {
        let began = |incident: &Incident| {
            let lasted = self.settings.triggers.hang.filter(|_| incident.is_hang());
            incident.time.saturating_sub(lasted.unwrap_or(0))
        };
        let time = self.pending.as_ref().map_or(now, began);
        Extent { from: time.saturating_sub(self.settings.length), until: now }
    }

    /// Has `fill` write the pending incident's file, up to the time `until`, and makes room for it.
    /// Gives the line to say, and the file if it was written.
    pub fn save(
        &mut self,
        until: u64,
        fill: impl FnOnce(File) -> io::Result<()>,
    ) -> Option<(String, Option<PathBuf>)> {
        let incident = self.pending.take()?;
        self.saved_a_hang = incident.is_hang();
        let (path, reason) = (self.directory.join(file_name(incident.time)), incident.reason);
        let draft = path.with_extension(&UNFINISHED_SUFFIX[1..]);
        let write = || {
            fs::create_dir_all(&self.directory)?;
            let file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
            let written = fill(file).and_then(|()| fs::rename(&draft, &path));
            written.inspect_err(|_| drop(fs::remove_file(&draft)))
        };
        let written = write();
        (self.saved_until, self.quiet_until) = (until, clock::now() + self.settings.cooldown);
        let line = match &written {
            Ok(()) if self.keep_quota(&path) => format!("saved {}: {reason}", path.display()),
            Ok(()) => format!("saved {}, which alone is over the quota: {reason}", path.display()),
            Err(error) => format!("cannot save {} ({reason}): {error}", path.display()),
        };
        Some((line, written.ok().map(|()| path)))
    }

    /// Removes our oldest files, but never `newest`. False if the rest still do not fit.
    fn keep_quota(&self, newest: &Path) -> bool {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let mut ours: Vec<_> =
            entries.filter_map(|entry| Some((entry.path(), size_if_ours(&entry)?))).collect();
        ours.sort();
        let mut bytes: u64 = ours.iter().map(|(_, bytes)| bytes).sum();
        for (path, size) in ours.iter().filter(|(path, _)| path != newest) {
            if bytes > self.settings.quota && fs::remove_file(path).is_ok() {
                bytes -= size;
            }
        }
        bytes <= self.settings.quota
    }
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
fn file_name(boot_time: u64) -> String {
    let ago = Duration::from_nanos(clock::now().saturating_sub(boot_time));
    let time = humantime::format_rfc3339_millis(SystemTime::now() - ago).to_string();
    let time = time.replace(['-', ':', 'Z'], "").replace('T', "-");
    format!("{PREFIX}{time}-{}{SUFFIX}", std::process::id())
}

fn is_our_name(name: &str) -> Option<bool> {
    let rest = name.strip_prefix(PREFIX)?;
    let stem = rest.strip_suffix(SUFFIX).or_else(|| rest.strip_suffix(UNFINISHED_SUFFIX))?;
    let shape = stem.replace(|letter: char| letter.is_ascii_digit(), "0");
    let pid = shape.strip_prefix("00000000-000000.000-")?;
    Some(!pid.is_empty() && pid.bytes().all(|byte| byte == b'0'))
}

/// A file is ours by its name, its owner and its first packets, all three.
fn size_if_ours(entry: &fs::DirEntry) -> Option<u64> {
    is_our_name(entry.file_name().to_str()?)?.then_some(())?;
    let user = identity::user();
    let found = entry.metadata().ok().filter(|found| found.is_file() && found.uid() == user)?;
    let is_unfinished = entry.file_name().to_str()?.ends_with(UNFINISHED_SUFFIX);
    if is_unfinished && found.modified().ok()?.elapsed().ok()? < ABANDONED_AFTER {
        return None;
    }
    let mut beginning = Vec::new();
    File::open(entry.path()).ok()?.take(512).read_to_end(&mut beginning).ok()?;
    let mut pieces = beginning.windows(BOOT_ID_KEY.len());
    pieces.any(|piece| piece == BOOT_ID_KEY.as_bytes()).then_some(found.len())
}
