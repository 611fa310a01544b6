//! `gputrail report`.

use crate::messages::{print, say};
use crate::output::placing;
use anyhow::{Context, Result};
use gputrail_cli::run::Run;
use gputrail_cli::{render, report};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Options {
    /// Traces, archives from `merge`, PyTorch profiles (plain or gzip), or directories of them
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
    let (run, page) = match (&options.paths[..], &options.html) {
        // In `report --html FILE`, the trace has been taken for the option's value.
        ([], Some(Some(trace))) => (Run::of(&[trace])?, None),
        (paths, html) => (Run::of(paths)?, html.as_ref().and_then(Option::as_deref)),
    };
    let text = match page {
        Some(page) => return write_page(&run, page),
        None if options.html.is_some() => report::page_of(&run)?,
        None if options.json => render::json::render(&report::of(&run)?)?,
        None => render::text::render(&report::of(&run)?),
    };
    Ok(print(&text)?)
}

fn write_page(run: &Run, page: &Path) -> Result<()> {
    let text = report::page_of(run)?;
    placing::refuse_trace(page, "the page")?;
    std::fs::write(page, text).with_context(|| format!("cannot write {}", page.display()))?;
    say(format!("wrote {}", page.display()));
    Ok(())
}
