//! From a run to its report: this joins `import`, the analysis and `render`.

use crate::import;
use crate::render::page;
use crate::render::pictures::Pictures;
use crate::render::table::ROWS_SHOWN;
use crate::run::Run;
use anyhow::{Result, bail, ensure};
use gputrail_analysis::report::Report;
use gputrail_analysis::selection::{RangeFinder, Selection};
use gputrail_analysis::summary::Summary;
use gputrail_model::names::{MAX_LABEL_BYTES, printable};
use std::io::{Read, Seek};
use std::ops::RangeInclusive;
use std::path::Path;

/// How many names or ranks an error lists.
const MAX_SUGGESTED: usize = 16;

/// What a report is to keep to. The default is the whole run.
#[derive(Default)]
pub struct Focus {
    pub ranks: Vec<RangeInclusive<u32>>,
    /// A glob.
    pub range: Option<String>,
}

impl Focus {
    pub fn is_whole_run(&self) -> bool {
        self.ranks.is_empty() && self.range.is_none()
    }
}

pub fn read(path: &Path) -> Result<Report> {
    of(&Run::of(&[path])?, &Focus::default())
}

pub fn read_from(trace: impl Read) -> Result<Report> {
    let (summary, names) = import::read(trace, Summary::default())?;
    Ok(summary.finish(&names))
}

pub fn of(run: &Run, focus: &Focus) -> Result<Report> {
    let (selection, sentence) = select(run, focus)?;
    let (summary, names) = run.read(Summary::of(selection))?;
    Ok(Report { selection: sentence, ..summary.finish(&names) })
}

/// Finds what is in focus, and gives a sentence that says what that is.
fn select(run: &Run, focus: &Focus) -> Result<(Selection, Option<String>)> {
    let mut selection = Selection::default();
    if focus.is_whole_run() {
        return Ok((selection, None));
    }
    run.ensure_rereadable(if focus.range.is_some() { "--range" } else { "--rank" })?;
    let finder = focus.range.as_deref().map(RangeFinder::new);
    let ((summary, finder), names) = run.read((Summary::default(), finder))?;
    let whole = summary.finish(&names);
    let mut limits = Vec::new();
    if !focus.ranks.is_empty() {
        for wanted in &focus.ranks {
            if !whole.ranks.iter().any(|rank| wanted.contains(&rank.rank)) {
                let known = listed(whole.ranks.iter().map(|rank| rank.rank.to_string()));
                bail!("{} has no rank {}; it has {known}", run.title, spelt(wanted));
            }
        }
        let ranks = whole
            .ranks
            .iter()
            .filter(|rank| focus.ranks.iter().any(|wanted| wanted.contains(&rank.rank)));
        selection.keep_to_processes(ranks.map(|rank| rank.process));
        limits.push(format!("rank {}", listed(focus.ranks.iter().map(spelt))));
    }
    if let (Some(glob), Some(finder)) = (&focus.range, finder) {
        let glob = printable(glob.as_bytes(), MAX_LABEL_BYTES);
        let known = listed(whole.range_times.iter().map(|range| format!("\"{}\"", range.name)));
        ensure!(finder.has_found_any(), "{} has no range \"{glob}\"; it has {known}", run.title);
        selection.keep_to_ranges(finder);
        limits.push(format!("what was launched while the range \"{glob}\" was open"));
    }
    Ok((selection, Some(format!("This report keeps to {}.", limits.join(", and to ")))))
}

fn spelt(ranks: &RangeInclusive<u32>) -> String {
    if ranks.start() == ranks.end() {
        ranks.start().to_string()
    } else {
        format!("{}-{}", ranks.start(), ranks.end())
    }
}

fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    let count = items.len();
    let first = items.take(MAX_SUGGESTED).collect::<Vec<_>>().join(", ");
    match count {
        0 => "none".to_owned(),
        1..=MAX_SUGGESTED => first,
        _ => format!("{first} and {} more", count - MAX_SUGGESTED),
    }
}

/// The report as one self-contained page.
pub fn page(path: &Path) -> Result<String> {
    page_of(&Run::of(&[path])?, &Focus::default(), ROWS_SHOWN)
}

/// Where the steps and the stalls are is known only at the end, so another pass collects what lies there.
pub fn page_of(run: &Run, focus: &Focus, top: usize) -> Result<String> {
    run.ensure_rereadable("--html")?;
    let report = of(run, focus)?;
    let (pictures, names) = run.read(Pictures::new(&report))?;
    Ok(page::render(&run.title, &report, &pictures, &names, top))
}

/// As `page`, for a trace that is in no file.
pub fn page_from(mut trace: impl Read + Seek, title: &str) -> Result<String> {
    let report = read_from(&mut trace)?;
    trace.rewind()?;
    let (pictures, names) = import::read(trace, Pictures::new(&report))?;
    Ok(page::render(title, &report, &pictures, &names, ROWS_SHOWN))
}
