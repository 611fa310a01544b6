//! Reads the stalls that one file has seen.

use super::tally::{Counted, View};
use crate::import::journal::{self, Entry};
use crate::import::perfetto::packets::{Ending, Frames};
use crate::{import, report};
use anyhow::{Result, ensure};
use gputrail_analysis::report::Report;
use gputrail_analysis::summary::Summary;
use gputrail_model::units::counted;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// Enough of a trace to name its process and its GPU.
const OPENING_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct Source {
    pub views: Vec<View>,
    pub hosts: Vec<String>,
    pub is_simulated: bool,
    pub warnings: Vec<String>,
    /// The incident files that a journal names, as canonical paths.
    pub named_files: Vec<PathBuf>,
}

pub fn read_journal(path: &Path) -> Result<Source> {
    // A watch sees only its own host, so two hosts' lines can tell of one stall.
    let mut by_host = BTreeMap::<Option<String>, View>::new();
    let mut files = HashMap::<String, Option<PathBuf>>::new();
    let unreadable = journal::read(File::open(path)?, |Entry { stall, file }| {
        let file = file.and_then(|file| {
            files.entry(file).or_insert_with_key(|file| find_file(path, Path::new(file))).clone()
        });
        by_host.entry(stall.host.clone()).or_default().stalls.push(Counted::new(stall, file));
    })?;
    ensure!(unreadable == 0 || !by_host.is_empty(), "no line of it is a stall");
    for view in by_host.values_mut() {
        drop_repeats(&mut view.stalls);
    }
    let mut warnings = Vec::new();
    if unreadable > 0 {
        let lines = counted(unreadable, "line is", "lines are");
        warnings.push(format!("{lines} cut off or damaged, and left out."));
    }
    Ok(Source {
        hosts: by_host.keys().flatten().cloned().collect(),
        views: by_host.into_values().collect(),
        is_simulated: false,
        warnings,
        named_files: files.into_values().flatten().flat_map(|file| file.canonicalize()).collect(),
    })
}

/// Copies of a journal that were joined into one file repeat lines. The longest of each stall is kept.
fn drop_repeats(stalls: &mut Vec<Counted>) {
    let identity = |Counted { stall, began, .. }: &Counted| {
        (*began, stall.start_ns, stall.pid, stall.rank, stall.gpu_id)
    };
    stalls.sort_unstable_by_key(|found| (identity(found), Reverse(found.stall.duration_ns)));
    stalls.dedup_by_key(|found| identity(found));
}

/// The directory may have been copied from another machine, and the quota removes files.
fn find_file(journal: &Path, named: &Path) -> Option<PathBuf> {
    let beside = journal.with_file_name(named.file_name()?);
    [beside, named.to_owned()].into_iter().find(|path| path.is_file())
}

/// If a journal names the file, it has the file's stalls too, so a whole file's events are not read.
pub fn read_trace(path: &Path, is_journaled: bool) -> Result<Source> {
    if is_journaled && is_whole(File::open(path)?) {
        let opening = report::read_from(File::open(path)?.take(OPENING_BYTES))?;
        return Ok(Source { is_simulated: opening.simulated, ..Source::default() });
    }
    let (summary, names) = import::read(File::open(path)?, Summary::for_stalls())?;
    Ok(from_report(path, summary.finish(&names)))
}

fn is_whole(trace: File) -> bool {
    let mut frames = Frames::new(trace);
    loop {
        if let Err(ending) = frames.next_packet() {
            return matches!(ending, Ending::Whole);
        }
    }
}

fn from_report(path: &Path, report: Report) -> Source {
    // A report names hosts in its rows only if it has several.
    let named = |host: Option<String>| host.or_else(|| report.hosts.first().cloned());
    let mut view = View::default();
    view.processes.extend(report.ranks.into_iter().map(|rank| (named(rank.host), rank.pid)));
    for mut stall in report.stalls {
        stall.host = named(stall.host);
        view.stalls.push(Counted::new(stall, Some(path.to_owned())));
    }
    Source {
        views: vec![view],
        hosts: report.hosts,
        is_simulated: report.simulated,
        warnings: report.warnings,
        named_files: Vec::new(),
    }
}
