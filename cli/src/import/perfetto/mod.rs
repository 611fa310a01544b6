//! Perfetto's traces. `packets` unpacks a file, and `reader` turns each packet into events.

pub mod clocks;
pub mod guest;
mod host;
mod interned;
pub mod origin;
mod packet;
pub mod packets;
mod reader;
pub mod residents;
mod sequence;

use anyhow::Result;
use gputrail_analysis::events::{Consumer, Event, Flaw};
use gputrail_analysis::feed::Feed;
use std::io::Read;

/// Reads the traces of one recording. Their machines' clocks and its limits hold across them.
#[derive(Default)]
pub struct Importer {
    unpacker: packets::Unpacker,
    reader: reader::Reader,
}

impl Importer {
    /// Returns a sentence if the trace could not be read to its end.
    pub fn read(
        &mut self,
        trace: impl Read,
        feed: &mut Feed<impl Consumer>,
    ) -> Result<Option<String>> {
        let damage = self.unpacker.for_each(trace, |packet| self.reader.packet(packet, feed));
        // What was read counts even after an error, since a cut-off archive still gets a report.
        self.reader.end_file(feed)?;
        damage
    }

    pub fn finish(self, feed: &mut Feed<impl Consumer>) -> Result<()> {
        if self.reader.has_unclosed_files() {
            feed.send(Event::Flaw(Flaw::EndsEarly))?;
        }
        Ok(())
    }
}
