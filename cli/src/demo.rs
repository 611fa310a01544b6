//! `gputrail demo`: the whole path, with only the GPU simulated.

use crate::{injection, record};
use anyhow::{Result, ensure};
use gputrail_cli::report;
use std::path::PathBuf;
use std::process::{Command, Stdio};

#[derive(clap::Args)]
pub struct Options {
    /// The vendor to simulate
    #[arg(long, value_parser = ["cuda", "hip"], ignore_case = true, default_value = "cuda")]
    vendor: String,
    /// The trace to write. Its report goes beside it, as text
    #[arg(short, long, value_name = "FILE", default_value = "demo.pftrace")]
    output: PathBuf,
}

pub fn run(options: &Options) -> Result<String> {
    crate::say(
        "recording two ranks of a simulated inference server for 2 s; rank 1 stalls for 300 ms",
    );
    let mut server = Command::new(injection::beside_us("gputrail-sim")?);
    server
        .args([
            "serve",
            "--ranks=2",
            "--seconds=2",
            "--stall=1:1s:300ms:host",
            "--vendor",
            &options.vendor,
        ])
        .stdout(Stdio::null());
    let status = record::record(&mut server, &options.output, &Default::default())?;
    ensure!(status.success(), "the simulated server failed: {status}");
    let text = report::render(&report::read(&options.output)?);
    let text_path = options.output.with_added_extension("txt");
    std::fs::write(&text_path, &text)?;
    Ok(format!(
        "{text}\nThis report is in {}. Open {} at https://ui.perfetto.dev\n",
        text_path.display(),
        options.output.display()
    ))
}
