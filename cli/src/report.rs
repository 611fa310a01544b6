//! From a trace to its report: this joins `import`, the analysis and `render`.

use crate::import;
use crate::render::page;
use crate::render::pictures::Pictures;
use anyhow::{Context, Result, ensure};
use gputrail_analysis::names::Names;
use gputrail_analysis::report::Report;
use gputrail_analysis::summary::Summary;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

pub fn read(path: &Path) -> Result<Report> {
    let report = File::open(path).map_err(Into::into).and_then(read_from);
    report.with_context(|| format!("cannot report on {}", path.display()))
}

pub fn read_from(trace: impl Read) -> Result<Report> {
    let (summary, names) = import::read(trace, Summary::default())?;
    Ok(summary.finish(&names))
}

/// The report as one self-contained page.
pub fn page(path: &Path) -> Result<String> {
    let title = path.file_name().unwrap_or_default().to_string_lossy();
    let page = File::open(path).map_err(Into::into).and_then(|file| {
        ensure!(
            file.metadata()?.is_file(),
            "--html reads the trace twice, so it needs a plain file"
        );
        page_from(file, &title)
    });
    page.with_context(|| format!("cannot report on {}", path.display()))
}

/// Where the stalls are is known only at the end, so a second pass collects what lies around them.
pub fn page_from(mut trace: impl Read + Seek, title: &str) -> Result<String> {
    let report = read_from(&mut trace)?;
    let mut pictures = Pictures::around_stalls(&report);
    let mut names = Names::default();
    if !report.stalls.is_empty() {
        trace.rewind()?;
        (pictures, names) = import::read(trace, pictures)?;
    }
    Ok(page::render(title, &report, &pictures, &names))
}
