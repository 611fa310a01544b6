//! The one file that the parts of several processes end up in.

use super::endings::{self, Holds};
use super::parts::{self, Part};
use super::placing::{self, Kind, Version};
use crate::messages::say;
use crate::wrapper;
use anyhow::{Context, Result, ensure};
use gputrail_analysis::report::Report;
use gputrail_cli::report;
use gputrail_model::loss::Cause;
use gputrail_model::units::{counted, size};
use gputrail_protocol::host::identity;
use gputrail_protocol::trace_file::ends;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// A trace up to this size is read back for its loss, which takes a second or two.
const CHECKED_BYTES: u64 = 32 << 20;

const CUT_SHORT: &str = "a process has not written its records, since it was killed, called _exit or \
    is still running. Those of its last 2 s are then missing";

/// What a finished trace may take the place of.
#[derive(PartialEq)]
pub enum Replaces {
    /// The file that is there when the command starts, unless that is of another kind.
    Anything,
    AnythingButATrace,
}

pub struct Written {
    /// None if nothing was recorded, and the file that was there is left as it was.
    pub path: Option<PathBuf>,
    /// None if the trace was not read back.
    pub report: Option<Report>,
}

pub struct Destination {
    pub path: PathBuf,
    /// As the user gave it.
    shown: PathBuf,
    replaceable: Option<Version>,
    /// Beside the trace, where a recording that is killed leaves what it has.
    pub parts: TempDir,
    /// Begins the name of each part.
    pub part_prefix: String,
    /// A pipe or a device, which is written to and not replaced.
    pub is_stream: bool,
}

impl Destination {
    /// Fails now, rather than after a long run.
    pub fn prepare(output: &Path, replaces: Replaces) -> Result<Self> {
        let prepare = || {
            ensure!(output != "-", "name a file, or /dev/stdout");
            ensure!(
                !output.is_dir() && !output.as_os_str().as_bytes().ends_with(b"/"),
                "that names a directory; name a file"
            );
            let is_stream = output.metadata().is_ok_and(|found| !found.is_file());
            let path = output.canonicalize().or_else(|_| std::path::absolute(output))?;
            let directory = path
                .parent()
                .filter(|_| !is_stream)
                .map_or_else(std::env::temp_dir, Path::to_owned);
            ensure!(directory.is_dir(), "the directory {} does not exist", directory.display());
            let mut builder = tempfile::Builder::new();
            builder.prefix("gputrail-parts-").permissions(PermissionsExt::from_mode(0o700));
            let parts = builder.tempdir_in(directory)?;
            let may_replace = replaces == Replaces::Anything || !placing::holds_trace(&path);
            let replaceable = Version::of(&path).filter(|_| may_replace);
            let shown = output.to_owned();
            Ok(Self { path, shown, replaceable, parts, part_prefix: String::new(), is_stream })
        };
        if replaces == Replaces::Anything || !placing::holds_trace(output) {
            placing::refuse_other_kind(output, Kind::Trace)?;
        }
        let destination =
            prepare().with_context(|| format!("cannot write {}", output.display()))?;
        endings::say_if_misleading(output, Holds::Trace);
        Ok(destination)
    }

    /// Lets the processes of a command that drops root's privileges write their parts. Nobody else
    /// can list the directory, and a file counts as a part only if it has a secret in its name.
    pub fn admit_other_users(&mut self) {
        if identity::user() == 0 {
            self.part_prefix = format!("{:016x}-", identity::random());
            // Some file systems have no modes.
            let _ = std::fs::set_permissions(self.parts.path(), PermissionsExt::from_mode(0o1733));
        }
    }

    /// The path for a part that holds what was seen from outside the processes.
    pub fn outside_part(&self, name: &str) -> PathBuf {
        self.parts.path().join(format!("{}{name}.{}", self.part_prefix, parts::OUTSIDE))
    }

    /// The processes that are still writing their parts.
    pub fn writers(&self) -> Vec<libc::pid_t> {
        parts::writers(self.parts.path(), &self.part_prefix).unwrap_or_default()
    }

    /// Joins the parts. `why_empty` is told whether there are any, if none holds an event.
    pub fn finish(self, why_empty: impl FnOnce(bool) -> &'static str) -> Result<Written> {
        let shown = self.shown.display();
        let directory = self.parts.path().display().to_string();
        ensure!(
            self.parts.path().exists(),
            "{shown} is not written: {directory}, which held the trace, has been removed"
        );
        let parts = parts::list(self.parts.path(), &self.part_prefix);
        let is_worth_keeping =
            parts.as_ref().map_or(true, |parts| parts.iter().any(|part| part.has_events));
        let written = parts.and_then(|parts| {
            if !is_worth_keeping {
                let mut processes = parts.iter().filter(|part| part.is_process).peekable();
                let has_parts = processes.peek().is_some();
                let is_cut = processes.any(|part| part.ends_early);
                say(format!(
                    "the trace is empty: {}",
                    if is_cut { CUT_SHORT } else { why_empty(has_parts) }
                ));
                if self.path.metadata().is_ok_and(|found| found.len() > 0) {
                    say(format!("{shown} is left as it was"));
                    return Ok(Written { path: None, report: None });
                }
            }
            self.write(&parts)
        });
        if written.is_err() && is_worth_keeping {
            let _ = self.parts.keep();
            return written.context(format!(
                "each process's trace is kept in {directory}, but {shown} could not be written"
            ));
        }
        written.with_context(|| format!("cannot write {shown}"))
    }

    fn write(&self, parts: &[Part]) -> Result<Written> {
        if self.is_stream {
            // Whoever tells us to end while we write this does not want to wait for its reader.
            let on_progress = || {
                if !wrapper::is_hurried() {
                    wrapper::note_progress();
                }
            };
            parts::join(parts, &mut File::options().write(true).open(&self.path)?, on_progress)?;
            return Ok(Written { path: Some(self.path.clone()), report: None });
        }
        let mut whole = tempfile::NamedTempFile::new_in(self.parts.path())?;
        if parts.is_empty() {
            whole.write_all(&[ends::header(), ends::footer()].concat())?;
        }
        parts::join(parts, whole.as_file_mut(), wrapper::note_progress)?;
        let bytes = whole.as_file().metadata()?.len();
        let (path, shown) = self.place(whole)?;
        let processes = parts.iter().filter(|part| part.is_process).count();
        let processes = counted(processes as u64, "process", "processes");
        say(format!("wrote {} ({processes}, {})", shown.display(), size(bytes)));
        Ok(Written { report: read_back(&path, bytes), path: Some(path) })
    }

    /// Gives the file's path, and the same as it is to be shown.
    pub fn place(&self, file: tempfile::NamedTempFile) -> Result<(PathBuf, PathBuf)> {
        let path = placing::place(file, &self.path, self.replaceable.as_ref())?;
        if path == self.path {
            return Ok((path, self.shown.clone()));
        }
        say(format!("{} is taken, and is left as it is", self.shown.display()));
        Ok((path.clone(), path))
    }
}

/// Says what a trace that was just written lacks. None if it is too large to read now.
pub fn read_back(path: &Path, bytes: u64) -> Option<Report> {
    if bytes > CHECKED_BYTES || wrapper::is_hurried() {
        return None;
    }
    let found = report::read_from(wrapper::Progressing(File::open(path).ok()?)).ok()?;
    for warning in &found.warnings {
        say(warning);
    }
    if found.lost > 0 {
        let lost = counted(found.lost, "record was", "records were");
        let was_overloaded = found.losses.iter().any(|loss| loss.cause == Cause::Overload.name());
        let advice =
            if was_overloaded { ", and a larger GPUTRAIL_MEMORY helps with bursts" } else { "" };
        say(format!("{lost} lost; `gputrail report` says why{advice}"));
    }
    Some(found)
}
