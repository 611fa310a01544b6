//! Reads the stalls that one file has seen.

use super::WithoutStall;
use super::inputs::{is_journal_among_others, is_passed_over, is_trace, lowercase_name};
use super::tally::{Counted, View};
use crate::import::archive;
use crate::import::journal::{self, Entry};
use crate::import::perfetto::packets::{Ending, Frames};
use crate::{import, report};
use anyhow::{Result, ensure};
use gputrail_analysis::report::Report;
use gputrail_analysis::summary::Summary;
use gputrail_kineto::Opened;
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
    pub is_journal: bool,
    pub views: Vec<View>,
    pub hosts: Vec<String>,
    pub is_simulated: bool,
    pub warnings: Vec<String>,
    /// The incident files that a journal names, as canonical paths.
    pub named_files: Vec<PathBuf>,
    pub without_stall: Option<WithoutStall>,
}

pub fn read_journal(path: &Path) -> Result<Source> {
    journal_from(path, Opened::new(File::open(path)?)?.contents)
}

fn journal_from(path: &Path, contents: impl Read) -> Result<Source> {
    // A watch sees only its own host, so two hosts' lines can tell of one stall.
    let mut by_host = BTreeMap::<Option<String>, View>::new();
    let mut files = HashMap::<String, Option<PathBuf>>::new();
    let unreadable = journal::read(contents, |Entry { stall, file }| {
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
        is_journal: true,
        warnings,
        named_files: files.into_values().flatten().flat_map(|file| file.canonicalize()).collect(),
        ..Source::default()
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
    let packed = beside.with_added_extension("gz");
    [beside, packed, named.to_owned()].into_iter().find(|path| path.is_file())
}

/// If a journal names the file, it has the file's stalls too, so a whole file's events are not read.
pub fn read_trace(path: &Path, is_journaled: bool) -> Result<Source> {
    if is_journaled && is_whole(File::open(path)?) {
        let opening = report::read_from(File::open(path)?.take(OPENING_BYTES))?;
        return Ok(Source { is_simulated: opening.simulated, ..Source::default() });
    }
    trace_from(path, File::open(path)?)
}

fn trace_from(path: &Path, contents: impl Read) -> Result<Source> {
    let (summary, names) = import::read(contents, Summary::for_stalls())?;
    Ok(from_report(path, summary.finish(&names)))
}

/// Gives `each` the journals and the traces in an archive, with paths that lead through it. Returns
/// sentences about damage.
pub fn read_archive(
    path: &Path,
    mut each: impl FnMut(&Path, Result<Source>),
) -> Result<Vec<String>> {
    archive::for_each_member(Opened::new(File::open(path)?)?.contents, |name, member| {
        let Opened { opening, contents, .. } = Opened::new(member)?;
        let inner = path.join(name.trim_start_matches("./").trim_start_matches('/'));
        let name = lowercase_name(&inner);
        if is_passed_over(&name) {
            return Ok(None);
        }
        if is_journal_among_others(&name, &opening) {
            each(&inner, journal_from(&inner, contents));
        } else if is_trace(&name, &opening) {
            each(&inner, trace_from(&inner, contents));
        }
        Ok(None)
    })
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
    let trigger = report.triggers.first();
    let without_stall = report.stalls.is_empty().then(|| WithoutStall {
        file: Some(path.to_owned()),
        trigger: trigger.map(|fired| fired.trigger.clone()),
        reason: trigger.map(|fired| fired.reason.clone()),
    });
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
        without_stall,
        ..Source::default()
    }
}
