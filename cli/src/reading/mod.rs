//! The commands that work on finished traces.

mod merge;
mod open;

use anyhow::{Context, Result, bail};
use gputrail_cli::report;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Summarise a trace: stalls, steps, idle gaps, collectives, kernels, counters and loss
    Report(ReportOptions),
    /// Show a trace in the Perfetto UI, by serving it once on loopback
    Open(open::Options),
    /// Join traces, from several hosts too, into one archive on one timeline
    Merge(merge::Options),
}

#[derive(clap::Args)]
pub struct ReportOptions {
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

/// Gives what to print.
pub fn run(command: &Command) -> Result<String> {
    match command {
        Command::Report(options) => report(options),
        Command::Open(options) => open::run(options).map(|()| String::new()),
        Command::Merge(options) => merge::run(options).map(|()| String::new()),
    }
}

fn report(ReportOptions { file, json, html }: &ReportOptions) -> Result<String> {
    let (trace, page) = match (file, html) {
        (Some(trace), Some(page)) => (trace, page.as_ref()),
        // In `report --html FILE`, the trace has been taken for the option's value.
        (None, Some(Some(trace))) => (trace, None),
        (Some(trace), None) if *json => {
            return Ok(serde_json::to_string_pretty(&report::read(trace)?)? + "\n");
        }
        (Some(trace), None) => return Ok(report::render(&report::read(trace)?)),
        (None, _) => bail!("name the trace to report on"),
    };
    let text = report::page(trace)?;
    let Some(page) = page else { return Ok(text) };
    crate::output::refuse_trace(page, "the page")?;
    std::fs::write(page, text).with_context(|| format!("cannot write {}", page.display()))?;
    crate::say(format!("wrote {}", page.display()));
    Ok(String::new())
}
