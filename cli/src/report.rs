//! From a run to its report: this joins `import`, the analysis and `render`.

use crate::import;
use crate::render::page;
use crate::render::pictures::Pictures;
use crate::run::Run;
use anyhow::Result;
use gputrail_analysis::report::Report;
use gputrail_analysis::summary::Summary;
use std::io::{Read, Seek};
use std::path::Path;

pub fn read(path: &Path) -> Result<Report> {
    of(&Run::of(&[path])?)
}

pub fn read_from(trace: impl Read) -> Result<Report> {
    let (summary, names) = import::read(trace, Summary::default())?;
    Ok(summary.finish(&names))
}

pub fn of(run: &Run) -> Result<Report> {
    let (summary, names) = run.read(Summary::default())?;
    Ok(summary.finish(&names))
}

/// The report as one self-contained page.
pub fn page(path: &Path) -> Result<String> {
    page_of(&Run::of(&[path])?)
}

/// Where the stalls are is known only at the end, so a second pass collects what lies around them.
pub fn page_of(run: &Run) -> Result<String> {
    run.ensure_rereadable("--html")?;
    let report = of(run)?;
    let (pictures, names) = run.read(Pictures::around_stalls(&report))?;
    Ok(page::render(&run.title, &report, &pictures, &names))
}

/// As `page_of`, for a trace that is in no file.
pub fn page_from(mut trace: impl Read + Seek, title: &str) -> Result<String> {
    let report = read_from(&mut trace)?;
    trace.rewind()?;
    let (pictures, names) = import::read(trace, Pictures::around_stalls(&report))?;
    Ok(page::render(title, &report, &pictures, &names))
}
