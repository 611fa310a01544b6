//! `gputrail demo`: the flight recorder's whole path, with only the GPUs simulated.

use crate::host;
use crate::messages::say;
use crate::output::destination::{Destination, Replaces};
use crate::output::placing;
use crate::watch::observer::Outlets;
use crate::watch::{self, Voice};
use crate::wrapper::{Wrapper, injection};
use anyhow::{Context, Result, ensure};
use gputrail_cli::{render, report};
use gputrail_protocol::settings::{COOLDOWN, LOOKBACK, QUOTA, TRIGGER, to_environment};
use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use tempfile::TempPath;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Vendor {
    #[value(alias = "nvidia")]
    Cuda,
    #[value(alias = "amd", alias = "rocm")]
    Hip,
}

impl Vendor {
    fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
        }
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// The vendor to simulate
    #[arg(long, value_enum, ignore_case = true, default_value = "cuda")]
    vendor: Vendor,
    /// The incident's trace. Its report goes beside it, as text and as a page
    #[arg(short, long, value_name = "FILE", default_value = "demo.pftrace")]
    output: PathBuf,
}

pub fn run(options: &Options) -> Result<String> {
    let mut wrapper = Wrapper::begin();
    let destination = Destination::prepare(&options.output, Replaces::AnythingButATrace)?;
    ensure!(!destination.is_stream, "{} is not a plain file", options.output.display());
    let mut server = Command::new(injection::beside_us("gputrail-sim")?);
    server.args(["serve", "--ranks=8", "--seconds=3", "--stall=3:1500ms:500ms:host", "--vendor"]);
    server.arg(options.vendor.name()).stdout(Stdio::null());
    say("watching eight ranks of a simulated inference server for 3 s; one of them will stall");
    // A busy machine adds stalls of its own, and no cool-down after one may hide the planned one.
    let variables = [
        LOOKBACK.assign("30s"),
        TRIGGER.assign("default"),
        COOLDOWN.assign("0"),
        QUOTA.assign("1GiB"),
    ];
    let variables: Result<Vec<_>, _> = variables.into_iter().collect();
    let variables = to_environment(&variables.map_err(anyhow::Error::msg)?);
    let status = watch::watch(
        &mut wrapper,
        &mut server,
        destination.parts.path(),
        variables,
        Outlets::default(),
        host::Options { reads_stacks: false, idle_in: Vec::new() },
        Voice::Silent,
    )?;
    ensure!(status.success(), "the simulated server failed: {status}");

    let files = destination.parts.path().read_dir()?.map(|entry| Ok(entry?.path()));
    let files = files.collect::<Result<Vec<PathBuf>>>()?.into_iter();
    let incidents = files.filter(|file| file.extension().is_some_and(|ending| ending == "pftrace"));
    let latest = incidents.max().context("no trigger fired")?;
    let latest =
        tempfile::NamedTempFile::from_parts(File::open(&latest)?, TempPath::try_from_path(latest)?);
    let (path, shown) = destination.place(latest)?;
    let text = render::text::render(&report::read(&path)?);
    let [text_path, page_path] = ["txt", "html"].map(|ending| shown.with_added_extension(ending));
    for (beside, contents) in [(&text_path, &text), (&page_path, &report::page(&path)?)] {
        placing::refuse_trace(beside, "the report")?;
        std::fs::write(beside, contents)?;
    }
    Ok(format!(
        "{text}\nThis report is in {}, and with plots in {}. `gputrail open {}` shows the trace.\n",
        text_path.display(),
        page_path.display(),
        shown.display()
    ))
}
