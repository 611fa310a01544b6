//! `gputrail report`.

use super::presenting::{deliver_page, parse_top};
use crate::messages::{print, print_json};
use anyhow::Result;
use gputrail_analysis::report::Report;
use gputrail_cli::digest::{self, Inputs};
use gputrail_cli::render::table::ROWS_SHOWN;
use gputrail_cli::render::text;
use gputrail_cli::report::{self, Focus};
use gputrail_cli::run::Run;
use indicatif::{ProgressBar, ProgressStyle};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Options {
    /// A trace or an archive from `merge`; the PyTorch profiles of one run; or, for a digest of their
    /// stalls, several traces or the directory of a `watch`
    #[arg(required_unless_present = "html", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print JSON, with whole lists
    #[arg(long)]
    json: bool,
    /// Make one self-contained page with plots, and write it to PAGE or else print it
    #[arg(long, value_name = "PAGE", conflicts_with = "json")]
    html: Option<Option<PathBuf>>,
    /// Show this many kernels, copies, calls and ranges [default: 10]
    #[arg(long, value_name = "N|all", value_parser = parse_top)]
    top: Option<usize>,
    /// Count only what was launched while a range of this name was open
    #[arg(long, value_name = "GLOB")]
    range: Option<String>,
    /// Count only these ranks, as in 3 or 0,4-7
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_ranks)]
    rank: Vec<RangeInclusive<u32>>,
}

fn parse_ranks(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("a rank such as 3, or ranks such as 0,4-7, are needed"),
    }
}

pub fn run(options: &Options) -> Result<()> {
    let (paths, page) = match (&options.paths[..], &options.html) {
        // In `report --html FILE`, the trace has been taken for the option's value.
        ([], Some(Some(trace))) => (std::slice::from_ref(trace), None),
        (paths, html) => (paths, html.as_ref().and_then(Option::as_deref)),
    };
    let focus = Focus { ranks: options.rank.clone(), range: options.range.clone() };
    let top = options.top.unwrap_or(ROWS_SHOWN);
    if let Some(inputs) = digest::inputs(paths)? {
        return report_digest(options, paths, &inputs, &focus, page);
    }
    let run = Run::of(paths)?;
    if options.html.is_some() {
        return deliver_page(page, || report::page_of(&run, &focus, top));
    }
    let mut report = report::of(&run, &focus)?;
    if !options.json {
        return Ok(print(&text::render_top(&report, top))?);
    }
    if let Some(top) = options.top {
        shorten_lists(&mut report, top);
    }
    Ok(print_json(&report)?)
}

fn report_digest(
    options: &Options,
    paths: &[PathBuf],
    inputs: &Inputs,
    focus: &Focus,
    page: Option<&Path>,
) -> Result<()> {
    // It is drawn only on a terminal.
    let style =
        ProgressStyle::with_template("gputrail: {pos} of {len} files {wide_bar} {eta} left")?;
    let progress = ProgressBar::new(inputs.count() as u64).with_style(style);
    progress.tick();
    let digest = digest::read(inputs, focus, || progress.inc(1));
    progress.finish_and_clear();
    let digest = digest?;

    let top = options.top.unwrap_or(ROWS_SHOWN);
    if options.html.is_some() {
        // So that `.` has a name.
        let whole_paths: Vec<PathBuf> = paths.iter().flat_map(|path| path.canonicalize()).collect();
        let title = format!("Stalls in {}", Run::title_of(&whole_paths));
        deliver_page(page, || Ok(digest::render::page::render(&title, &digest, top)))
    } else if options.json {
        Ok(print_json(&digest)?)
    } else {
        Ok(print(&digest::render::text::render(&digest, top))?)
    }
}

fn shorten_lists(report: &mut Report, top: usize) {
    for rows in
        [&mut report.top_kernels, &mut report.transfers, &mut report.api, &mut report.ranges]
    {
        rows.truncate(top);
    }
    report.range_times.truncate(top);
    report.idle_gaps.truncate(top);
}
