//! `gputrail report`: one pass over a trace, in memory that does not grow with its length.
//!
//! `archive` and `packets` unpack the file, `events` reads each packet, and `summary` adds them up,
//! with a `process` for each rank. What compares the ranks (`stalls`, `collectives`) runs at the end.

mod archive;
mod calls;
pub mod clocks;
mod collectives;
mod counters;
mod events;
mod findings;
mod html;
mod idle;
mod interned;
mod message;
mod names;
mod numbers;
pub mod origin;
pub mod packets;
mod process;
mod sentence;
mod spans;
mod stalls;
mod steps;
mod summary;
mod tables;
mod text;
mod timeline;
mod units;
mod window;

pub use archive::is_archive;
pub use findings::Report;
pub use text::render;
pub use units::{counted, size, time};

use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use summary::Summary;

pub fn read(path: &Path) -> Result<Report> {
    let report = File::open(path).map_err(Into::into).and_then(read_from);
    report.with_context(|| format!("cannot report on {}", path.display()))
}

pub fn read_from(trace: impl Read) -> Result<Report> {
    Ok(summarise(trace, Summary::default())?.finish())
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
    let mut around = Summary::default();
    around.windows = window::around_stalls(&report);
    if !around.windows.is_empty() {
        trace.rewind()?;
        around = summarise(trace, around)?;
    }
    Ok(html::render(title, &report, &around.windows, &around.names))
}

fn summarise(input: impl Read, summary: Summary) -> Result<Summary> {
    let (mut reader, mut unpacker) = (events::Reader::new(summary), packets::Unpacker::default());
    let damage = archive::for_each_trace(input, |trace| {
        let damage = unpacker.for_each(trace, |packet| reader.packet(packet));
        reader.end_file();
        damage
    })?;
    let mut summary = reader.finish();
    summary.damage = damage;
    Ok(summary)
}
