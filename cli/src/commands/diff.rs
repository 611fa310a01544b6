//! `gputrail diff`.

use super::presenting::{deliver_page, parse_top};
use crate::messages::{print, say};
use anyhow::Result;
use gputrail_analysis::diff::{Diff, Verdict};
use gputrail_cli::render::table::ROWS_SHOWN;
use gputrail_cli::run::Run;
use gputrail_cli::{diff, render};
use std::path::PathBuf;
use std::process::ExitCode;

/// As with diff(1), so that a script can tell a slower run from a file that could not be read.
const PAST_THE_LIMIT: u8 = 1;
const TROUBLE: u8 = 2;

#[derive(clap::Args)]
pub struct Options {
    /// The run to compare with: a trace, an archive, a PyTorch profile, or a directory of its ranks' files
    before: PathBuf,
    /// The run to judge
    after: PathBuf,
    /// Print JSON, with whole lists
    #[arg(long)]
    json: bool,
    /// Make one self-contained page with plots, and write it to PAGE or else print it
    #[arg(long, value_name = "PAGE", conflicts_with = "json")]
    html: Option<Option<PathBuf>>,
    /// Exit with 1 if a step takes more than this much longer, as in 5%, unless that is noise
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_over: Option<f64>,
    /// Show this many changes [default: 10]
    #[arg(long, value_name = "N|all", value_parser = parse_top)]
    top: Option<usize>,
}

fn parse_percent(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let number = text.strip_suffix('%').unwrap_or(text).trim();
    let percent =
        number.parse::<f64>().ok().filter(|percent| percent.is_finite() && *percent >= 0.0);
    match percent {
        None => Err("a percentage such as 5% is needed".to_owned()),
        // Both 0.05 and 1.05 can be meant as 5%.
        Some(percent) if percent.fract() != 0.0 && !text.ends_with('%') => {
            Err(format!("it lacks a unit; write {number}% if that is meant"))
        }
        Some(percent) => Ok(percent),
    }
}

pub fn run(options: &Options) -> ExitCode {
    match compare(options) {
        Ok(diff) if options.fail_over.is_some_and(|limit| fails(&diff, limit)) => {
            PAST_THE_LIMIT.into()
        }
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => {
            say(format!("{error:#}"));
            TROUBLE.into()
        }
    }
}

fn compare(options: &Options) -> Result<Diff> {
    let before = Run::of(&[&options.before])?;
    let after = Run::of(&[&options.after])?;
    let mut diff = diff::of(&before, &after)?;
    let top = options.top.unwrap_or(ROWS_SHOWN);
    if let Some(page) = &options.html {
        let title = format!("From {} to {}", before.title, after.title);
        deliver_page(page.as_deref(), || Ok(render::diff::page(&title, &diff, top)))?;
    } else if options.json {
        if let Some(top) = options.top {
            diff.changes.truncate(top);
            diff.related.truncate(top);
        }
        print(&render::json::render(&diff)?)?;
    } else {
        print(&render::diff::text(&diff, top))?;
    }
    Ok(diff)
}

/// Says why, if the step is past the limit.
fn fails(diff: &Diff, limit_percent: f64) -> bool {
    let percent = 100.0 * (diff.step_ratio - 1.0);
    if percent <= limit_percent {
        return false;
    }
    let fact =
        format!("a step takes {percent:.1}% longer, which is over the limit of {limit_percent}%");
    if diff.verdict == Verdict::Unchanged {
        say(format!("{fact} but within the noise; more steps make the noise smaller"));
        return false;
    }
    say(fact);
    true
}
