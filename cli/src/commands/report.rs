//! `gputrail report`.

use crate::messages::{print, say};
use crate::output::placing;
use anyhow::{Context, Result, bail};
use gputrail_cli::{render, report};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Options {
    /// A trace written by gputrail or by a Perfetto daemon, or an archive from `merge`
    #[arg(required_unless_present = "html")]
    file: Option<PathBuf>,
    /// Print JSON, with whole lists
    #[arg(long)]
    json: bool,
    /// Make one self-contained page with plots, and write it to PAGE or else print it
    #[arg(long, value_name = "PAGE", conflicts_with = "json")]
    html: Option<Option<PathBuf>>,
}

pub fn run(options: &Options) -> Result<()> {
    let text = match (&options.file, &options.html) {
        (Some(trace), Some(Some(page))) => return write_page(trace, page),
        (Some(trace), Some(None)) => report::page(trace)?,
        // In `report --html FILE`, the trace has been taken for the option's value.
        (None, Some(Some(trace))) => report::page(trace)?,
        (Some(trace), None) if options.json => render::json::render(&report::read(trace)?)?,
        (Some(trace), None) => render::text::render(&report::read(trace)?),
        (None, _) => bail!("name the trace to report on"),
    };
    Ok(print(&text)?)
}

fn write_page(trace: &Path, page: &Path) -> Result<()> {
    let text = report::page(trace)?;
    placing::refuse_trace(page, "the page")?;
    std::fs::write(page, text).with_context(|| format!("cannot write {}", page.display()))?;
    say(format!("wrote {}", page.display()));
    Ok(())
}
