//! `gputrail report`.

use crate::messages::{print, print_json, say};
use crate::output::placing;
use anyhow::{Context, Result};
use gputrail_cli::digest::{self, Inputs};
use gputrail_cli::run::Run;
use gputrail_cli::{render, report};
use indicatif::{ProgressBar, ProgressStyle};
use std::path::{Path, PathBuf};

const CAUSES_SHOWN: usize = 10;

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
}

pub fn run(options: &Options) -> Result<()> {
    let (paths, page) = match (&options.paths[..], &options.html) {
        // In `report --html FILE`, the trace has been taken for the option's value.
        ([], Some(Some(trace))) => (std::slice::from_ref(trace), None),
        (paths, html) => (paths, html.as_ref().and_then(Option::as_deref)),
    };
    if let Some(inputs) = digest::inputs(paths)? {
        return report_digest(options, paths, &inputs, page);
    }
    let run = Run::of(paths)?;
    let text = match page {
        Some(page) => return write_page(&report::page_of(&run)?, page),
        None if options.html.is_some() => report::page_of(&run)?,
        None if options.json => render::json::render(&report::of(&run)?)?,
        None => render::text::render(&report::of(&run)?),
    };
    Ok(print(&text)?)
}

fn report_digest(
    options: &Options,
    paths: &[PathBuf],
    inputs: &Inputs,
    page: Option<&Path>,
) -> Result<()> {
    // It is drawn only on a terminal.
    let style =
        ProgressStyle::with_template("gputrail: {pos} of {len} files {wide_bar} {eta} left")?;
    let progress = ProgressBar::new(inputs.count() as u64).with_style(style);
    progress.tick();
    let digest = digest::read(inputs, || progress.inc(1));
    progress.finish_and_clear();
    let digest = digest?;

    let as_page = || render::digest::page::render(&Run::title_of(paths), &digest, CAUSES_SHOWN);
    match page {
        Some(page) => write_page(&as_page(), page),
        None if options.html.is_some() => Ok(print(&as_page())?),
        None if options.json => Ok(print_json(&digest)?),
        None => Ok(print(&render::digest::text::render(&digest, CAUSES_SHOWN))?),
    }
}

fn write_page(text: &str, page: &Path) -> Result<()> {
    placing::refuse_trace(page, "the page")?;
    std::fs::write(page, text).with_context(|| format!("cannot write {}", page.display()))?;
    say(format!("wrote {}", page.display()));
    Ok(())
}
