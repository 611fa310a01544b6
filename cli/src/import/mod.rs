//! Reads recordings from files, and turns them into the events that an analysis takes.

pub mod archive;
pub mod journal;
mod member_names;
pub mod perfetto;
pub mod pytorch;

use anyhow::{Result, ensure};
use gputrail_analysis::events::{Consumer, Event, Flaw};
use gputrail_analysis::feed::Feed;
use gputrail_analysis::names::Names;
use gputrail_kineto::{Opened, Unsuitable};
use std::fs::File;
use std::io::Read;
use std::path::Path;

const MIXED_CLOCKS: &str = "PyTorch's profiles and Perfetto's traces are on different clocks; `gputrail merge` aligns them.";

/// Gives `consumer` the events of a trace or a profile, or of every one in an archive.
pub fn read<C: Consumer>(input: impl Read, consumer: C) -> Result<(C, Names)> {
    let mut import = Import::new(consumer);
    let damage = import.file(input)?;
    import.finish(&damage)
}

/// Whether a file begins as JSON does, plain or gzip. A pipe is left unread, and so does not.
pub fn holds_profile(path: &Path) -> bool {
    path.is_file() && File::open(path).and_then(Opened::new).is_ok_and(|file| file.is_json())
}

/// Reads the files of one recording, one after another.
pub struct Import<C> {
    feed: Feed<C>,
    perfetto: Option<perfetto::Importer>,
    pytorch: Option<pytorch::Importer>,
}

impl<C: Consumer> Import<C> {
    pub fn new(consumer: C) -> Self {
        Self { feed: Feed::new(consumer), perfetto: None, pytorch: None }
    }

    /// Returns sentences about what could not be read.
    pub fn file(&mut self, input: impl Read) -> Result<Vec<String>> {
        archive::for_each_trace(Opened::new(input)?.contents, |trace| {
            let trace = Opened::new(trace)?;
            ensure!(!trace.opening.is_empty(), Unsuitable::Damaged("the file is empty".into()));
            if trace.is_json() {
                let profile = pytorch::Profile::read(trace.contents)?;
                self.pytorch.get_or_insert_default().read(profile, &mut self.feed)
            } else {
                self.perfetto.get_or_insert_default().read(trace.contents, &mut self.feed)
            }
        })
    }

    /// `damage` is what the report is to warn of.
    pub fn finish(mut self, damage: &[String]) -> Result<(C, Names)> {
        if self.perfetto.is_some() && self.pytorch.is_some() {
            self.feed.send(Event::Flaw(Flaw::Damage(MIXED_CLOCKS)))?;
        }
        if let Some(mut pytorch) = self.pytorch {
            pytorch.read_postponed(&mut self.feed)?;
        }
        if let Some(perfetto) = self.perfetto {
            perfetto.finish(&mut self.feed)?;
        }
        for sentence in damage {
            self.feed.send(Event::Flaw(Flaw::Damage(sentence)))?;
        }
        Ok(self.feed.finish())
    }
}
