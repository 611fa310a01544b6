//! Finds the traces and the journals among the paths that were named.

use crate::import::archive::{drop_merges_of_others, holds_incidents, is_archive};
use crate::import::holds_profile;
use anyhow::{Context, Result};
use gputrail_kineto::Opened;
use gputrail_protocol::trace_file::preamble::BOOT_ID_KEY;
use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Enough for a directory for each job and host.
const MAX_DEPTH: usize = 4;
const TRACE_ENDINGS: [&str; 2] = [".pftrace", ".perfetto-trace"];
/// A file that is still being written, or whose writer was killed.
const UNFINISHED_ENDING: &str = ".partial";
/// How a journal's line begins, and a key that comes early in it.
const LINE_START: &[u8] = br#"{"rank":"#;
const STALL_KEY: &[u8] = br#""side":"#;

/// Each file is listed once, however many paths lead to it.
#[derive(Debug, Default)]
pub struct Inputs {
    pub traces: Vec<PathBuf>,
    pub journals: Vec<PathBuf>,
    /// Archives of a `watch`'s directory.
    pub archives: Vec<PathBuf>,
    pub warnings: Vec<String>,
    /// Whether a directory holds JSON, which may be PyTorch's profiles.
    has_json: bool,
    /// Devices and inodes.
    seen: HashSet<(u64, u64)>,
}

/// None if the paths are one recording: a single trace or archive, or the profiles of one run.
pub fn inputs(paths: &[PathBuf]) -> Result<Option<Inputs>> {
    let is_one_file = matches!(paths, [only] if !only.is_dir() && !is_journal(only) && !is_archive_of_incidents(only));
    if is_one_file || paths.iter().any(|path| !is_journal(path) && holds_profile(path)) {
        return Ok(None);
    }
    let inputs = Inputs::find(paths)?;
    Ok((inputs.count() > 0 || !inputs.has_json).then_some(inputs))
}

impl Inputs {
    /// A file that is named is taken whatever it holds. In a directory, other files are passed over.
    fn find(paths: &[PathBuf]) -> Result<Self> {
        let mut inputs = Self::default();
        for path in paths {
            let cannot = || format!("cannot report on {}", path.display());
            let found = path.metadata().with_context(cannot)?;
            if !inputs.is_new(&found) {
                continue;
            }
            if found.is_dir() {
                inputs.search(path, 1).with_context(cannot)?;
            } else if is_journal(path) {
                inputs.journals.push(path.clone());
            } else {
                inputs.add_trace(path.clone());
            }
        }
        Ok(inputs)
    }

    pub fn count(&self) -> usize {
        self.traces.len() + self.journals.len() + self.archives.len()
    }

    fn add_trace(&mut self, path: PathBuf) {
        if is_archive_of_incidents(&path) {
            self.archives.push(path);
        } else {
            self.traces.push(path);
        }
    }

    fn is_new(&mut self, found: &Metadata) -> bool {
        self.seen.insert((found.dev(), found.ino()))
    }

    fn search(&mut self, directory: &Path, depth: usize) -> std::io::Result<()> {
        let entries = directory.read_dir()?.map(|entry| Ok(entry?.path()));
        let mut paths = entries.collect::<std::io::Result<Vec<_>>>()?;
        drop_merges_of_others(&mut paths);
        paths.sort();
        for path in paths {
            let name = lowercase_name(&path);
            // The quota may have removed a file since it was listed.
            let Ok(found) = path.metadata() else { continue };
            if is_passed_over(&name) {
                continue;
            }
            self.has_json |= depth == 1 && name.trim_end_matches(".gz").ends_with(".json");
            if found.is_dir() && self.is_new(&found) {
                self.descend(&path, depth + 1);
            } else if found.is_file() && is_journal_among_others(&name, &beginning(&path)) {
                if self.is_new(&found) {
                    self.journals.push(path);
                }
            } else if found.is_file() && is_trace(&name, &beginning(&path)) && self.is_new(&found) {
                self.add_trace(path);
            }
        }
        Ok(())
    }

    fn descend(&mut self, directory: &Path, depth: usize) {
        let shown = directory.display();
        if depth > MAX_DEPTH {
            self.warnings
                .push(format!("{shown} lies too deep, and is left out unless it is named."));
        } else if let Err(error) = self.search(directory, depth) {
            self.warnings.push(format!("{shown} is left out: {error}."));
        }
    }
}

pub(super) fn lowercase_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// None for what is not a plain file, since a pipe can be read only once.
fn open(path: &Path) -> Option<Opened<'static>> {
    path.is_file().then(|| File::open(path).and_then(Opened::new).ok())?
}

fn beginning(path: &Path) -> Vec<u8> {
    open(path).map(|file| file.opening).unwrap_or_default()
}

fn is_archive_of_incidents(path: &Path) -> bool {
    open(path).is_some_and(|file| is_archive(&file.opening) && holds_incidents(file.contents))
}

fn is_journal(path: &Path) -> bool {
    is_journal_by(&lowercase_name(path), &beginning(path))
}

/// Judges by the name, or by how `gputrail watch` begins a line.
fn is_journal_by(name: &str, beginning: &[u8]) -> bool {
    name.trim_end_matches(".gz").ends_with(".jsonl") || beginning.starts_with(LINE_START)
}

/// For a file that was not named. A job's directory may hold other lines of JSON, such as its losses.
pub(super) fn is_journal_among_others(name: &str, beginning: &[u8]) -> bool {
    let is_renamed = beginning.starts_with(LINE_START)
        && beginning.windows(STALL_KEY.len()).any(|piece| piece == STALL_KEY);
    is_renamed || (name.starts_with("stalls") && is_journal_by(name, beginning))
}

/// An incident that is to be kept from the quota may have been given any name.
pub(super) fn is_trace(name: &str, beginning: &[u8]) -> bool {
    let mut pieces = beginning.windows(BOOT_ID_KEY.len());
    TRACE_ENDINGS.iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending))
        || is_archive(beginning)
        || pieces.any(|piece| piece == BOOT_ID_KEY.as_bytes())
}

/// Whether a file is hidden, or is not whole yet.
pub(super) fn is_passed_over(name: &str) -> bool {
    name.starts_with('.') || name.ends_with(UNFINISHED_ENDING)
}
