//! Reads recordings from files, and turns them into the events that an analysis takes.

pub mod archive;
pub mod journal;
pub mod perfetto;

use anyhow::Result;
use gputrail_analysis::events::{Consumer, Event, Flaw};
use gputrail_analysis::feed::Feed;
use gputrail_analysis::names::Names;
use std::io::Read;

/// Gives `consumer` the events of a trace, or of every trace in an archive.
pub fn read<C: Consumer>(input: impl Read, consumer: C) -> Result<(C, Names)> {
    let mut feed = Feed::new(consumer);
    let mut perfetto = perfetto::Importer::default();
    let damage = archive::for_each_trace(input, |trace| perfetto.read(trace, &mut feed))?;
    perfetto.finish(&mut feed)?;
    for sentence in &damage {
        feed.send(Event::Flaw(Flaw::Damage(sentence)))?;
    }
    Ok(feed.finish())
}
