//! `gputrail report`: one pass over a trace, in memory that does not grow with its length.

mod busy;
mod events;
mod message;
mod names;
pub mod packets;
mod stalls;
mod summary;
mod text;

pub use summary::Report;
pub use text::{counted, render, size};

use anyhow::{Context, Result};
use std::path::Path;

pub fn read(path: &Path) -> Result<Report> {
    let report = std::fs::File::open(path).map_err(Into::into).and_then(read_from);
    report.with_context(|| format!("cannot report on {}", path.display()))
}

pub fn read_from(trace: impl std::io::Read) -> Result<Report> {
    let mut reader = events::Reader::default();
    let damage = packets::for_each(trace, |packet| reader.packet(packet))?;
    Ok(reader.finish(damage))
}
