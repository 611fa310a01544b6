//! `gputrail demo`: the flight recorder's whole path, with only the GPUs simulated.

use crate::injection;
use crate::live::watch;
use anyhow::{Context, Result, ensure};
use gputrail::settings::{COOLDOWN, LOOKBACK, QUOTA, TRIGGER};
use gputrail_cli::report;
use std::path::PathBuf;
use std::process::{Command, Stdio};

#[derive(clap::Args)]
pub struct Options {
    /// The vendor to simulate
    #[arg(long, value_parser = ["cuda", "hip"], ignore_case = true, default_value = "cuda")]
    vendor: String,
    /// The incident's trace. Its report goes beside it, as text and as a page
    #[arg(short, long, value_name = "FILE", default_value = "demo.pftrace")]
    output: PathBuf,
}

pub fn run(options: &Options) -> Result<String> {
    let destination = crate::destination::Destination::prepare(&options.output)?;
    ensure!(!destination.is_stream, "{} is not a plain file", options.output.display());
    let mut server = Command::new(injection::beside_us("gputrail-sim")?);
    server.args(["serve", "--ranks=8", "--seconds=3", "--stall=3:1500ms:500ms:host", "--vendor"]);
    server.arg(&options.vendor).stdout(Stdio::null());
    crate::say(
        "watching eight ranks of a simulated inference server for 3 s; one of them will stall",
    );
    // A busy machine adds stalls of its own, and no cool-down after one may hide the planned one.
    let variables = [(LOOKBACK, "30s"), (TRIGGER, "default"), (COOLDOWN, "0"), (QUOTA, "1GiB")];
    let variables = variables.map(|(name, value)| (name, value.into())).into();
    let status = watch::watch(&mut server, destination.parts.path(), variables, |_, _| {})?;
    ensure!(status.success(), "the simulated server failed: {status}");

    let files = destination.parts.path().read_dir()?.map(|entry| Ok(entry?.path()));
    let latest =
        files.collect::<Result<Vec<_>>>()?.into_iter().max().context("no trigger fired")?;
    std::fs::rename(latest, &destination.path)?;
    let text = report::render(&report::read(&destination.path)?);
    let [text_path, page_path] =
        ["txt", "html"].map(|ending| options.output.with_added_extension(ending));
    std::fs::write(&text_path, &text)?;
    std::fs::write(&page_path, report::page(&destination.path)?)?;
    Ok(format!(
        "{text}\nThis report is in {}, and with plots in {}. `gputrail open {}` shows the trace.\n",
        text_path.display(),
        page_path.display(),
        options.output.display()
    ))
}
