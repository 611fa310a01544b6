//! The one file that the parts of several processes end up in.

use crate::parts::{self, Part};
use crate::say;
use anyhow::{Context, Result, ensure};
use gputrail::loss::Cause;
use gputrail::sinks::preamble;
use gputrail_cli::report::{self, Report};
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// A trace up to this size is read back for its loss, which takes a second or two.
const CHECKED_BYTES: u64 = 32 << 20;

pub struct Destination {
    pub path: PathBuf,
    /// As the user gave it.
    shown: PathBuf,
    /// Beside the trace, where a recording that is killed leaves what it has.
    pub parts: TempDir,
    /// A pipe or a device, which is written to and not replaced.
    pub is_stream: bool,
}

impl Destination {
    /// Fails now, rather than after a long run.
    pub fn prepare(output: &Path) -> Result<Self> {
        let prepare = || {
            ensure!(output != "-", "name a file, or /dev/stdout");
            ensure!(
                !output.is_dir() && !output.as_os_str().as_bytes().ends_with(b"/"),
                "it is a directory; name a file"
            );
            let is_stream = output.metadata().is_ok_and(|found| !found.is_file());
            let path = output.canonicalize().or_else(|_| std::path::absolute(output))?;
            let directory = path
                .parent()
                .filter(|_| !is_stream)
                .map_or_else(std::env::temp_dir, Path::to_owned);
            ensure!(directory.is_dir(), "the directory {} does not exist", directory.display());
            let parts = tempfile::Builder::new().prefix("gputrail-parts-").tempdir_in(directory)?;
            Ok(Self { path, shown: output.to_owned(), parts, is_stream })
        };
        prepare().with_context(|| format!("cannot write {}", output.display()))
    }

    /// Joins the parts. `why_empty` is told whether there are any, if none holds an event.
    pub fn finish(self, why_empty: impl FnOnce(bool) -> &'static str) -> Result<Option<Report>> {
        let written = parts::list(self.parts.path()).and_then(|parts| {
            if !parts.iter().any(|part| part.has_events) {
                say(format!("the trace is empty: {}", why_empty(!parts.is_empty())));
                if self.path.metadata().is_ok_and(|found| found.len() > 0) {
                    say(format!("{} is left as it was", self.shown.display()));
                    return Ok(None);
                }
            }
            self.write(&parts)
        });
        written.with_context(|| {
            let (kept, shown) = (self.parts.keep(), self.shown.display());
            format!(
                "each process's trace is kept in {}, but {shown} could not be written",
                kept.display()
            )
        })
    }

    fn write(&self, parts: &[Part]) -> Result<Option<Report>> {
        if self.is_stream {
            return parts::join(parts, &mut File::options().write(true).open(&self.path)?)
                .map(|()| None);
        }
        let mut whole = tempfile::NamedTempFile::new_in(self.parts.path())?;
        if parts.is_empty() {
            whole.write_all(&[preamble::header(), preamble::footer()].concat())?;
        }
        parts::join(parts, whole.as_file_mut())?;
        let bytes = whole.persist(&self.path)?.metadata()?.len();
        let processes = report::counted(parts.len() as u64, "process", "processes");
        say(format!("wrote {} ({processes}, {})", self.shown.display(), report::size(bytes)));
        Ok(read_back(&self.path, bytes))
    }
}

/// Says what a trace that was just written lacks. None if it is too large to read now.
pub fn read_back(path: &Path, bytes: u64) -> Option<Report> {
    let found = (bytes <= CHECKED_BYTES).then(|| report::read(path))?.ok()?;
    found.warnings.iter().for_each(say);
    if found.lost > 0 {
        let lost = report::counted(found.lost, "record was", "records were");
        let was_overloaded = found.losses.iter().any(|loss| loss.cause == Cause::Overload.name());
        let advice =
            if was_overloaded { ", and a larger GPUTRAIL_MEMORY helps with bursts" } else { "" };
        say(format!("{lost} lost; `gputrail report` says why{advice}"));
    }
    Some(found)
}
