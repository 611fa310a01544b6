//! Turns the look-back window into a trace.

use crate::actors::emitter::Emitter;
use crate::host::threads::locked;
use crate::host::waiting::Answer;
use crate::pipeline::backend::Command;
use crate::pipeline::batch::{Batch, Marker};
use crate::pipeline::outlet::Outlet;
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::proto::Process;
use crate::sinks::file::Compressor;
use crate::tap::{Stopped, Tap};
use gputrail_model::records::{Note, OutOfBand};
use gputrail_model::session::Extent;
use gputrail_protocol::incident::Incident;
use gputrail_protocol::trace_file::ends::header;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const PIPELINE_PATIENCE: Duration = Duration::from_secs(10);
const MAX_MARKS: usize = 256;

/// Writes the window, on the caller's thread.
#[derive(Clone)]
pub struct Saver {
    pub length: u64,
    pub tap: &'static Tap,
    pub process: Process,
    pub session: Session,
    /// Of the latest stalls, which are found after their records have passed the window.
    pub marks: Arc<Mutex<VecDeque<Note>>>,
}

/// An outlet that keeps the chunks until the saver takes them, after each step of its emitter.
#[derive(Clone, Default)]
struct Chunks(Arc<Mutex<Vec<Vec<u8>>>>);

impl Chunks {
    fn write(&self, compressor: &mut Compressor, output: &mut dyn Write) -> io::Result<()> {
        let chunks = std::mem::take(&mut *locked(&self.0));
        chunks.iter().try_for_each(|chunk| output.write_all(compressor.compress(chunk, false)?))
    }
}

impl Outlet for Chunks {
    fn sequence(&self) -> Option<u32> {
        Some(std::process::id())
    }

    fn needs_restart(&mut self, _is_cheap: bool) -> bool {
        false
    }

    /// So that only full chunks are written.
    fn is_behind(&self) -> bool {
        true
    }

    fn offer(&mut self, chunk: &mut Vec<u8>) -> bool {
        let empty = Vec::with_capacity(chunk.capacity());
        locked(&self.0).push(std::mem::replace(chunk, empty));
        true
    }

    fn flush(&mut self, _: Reply) {}

    fn close(&mut self, chunk: Vec<u8>, _: Reply) {
        locked(&self.0).push(chunk);
    }
}

impl Saver {
    /// Marks a trigger in every trace that is saved of its time.
    pub fn mark(&self, incident: &Incident) {
        let mut marks = locked(&self.marks);
        if marks.len() == MAX_MARKS {
            marks.pop_front();
        }
        marks.push_back(super::mark(incident));
    }

    pub fn save(
        &self,
        extent: Extent,
        mark: Option<Note>,
        output: &mut dyn Write,
    ) -> io::Result<()> {
        let answer = Answer::default();
        let theirs = answer.clone();
        self.tap.send(Command::Save(Box::new(move |saved| theirs.give(saved))));
        let saved = answer
            .take_within(PIPELINE_PATIENCE)
            .ok_or_else(|| io::Error::other("the pipeline does not answer"))?;

        let memory = self.tap.memory;
        let chunk_bytes = memory.sink_queue().chunk_bytes;
        let mut emitter =
            Emitter::new(self.process.clone(), chunk_bytes, memory.interned_entries());
        let chunks = Chunks::default();
        let mut compressor = Compressor::default();
        let outlet = Box::new(chunks.clone());
        let start = Marker::Start(self.session.clone(), Some(outlet), Reply::default());
        emitter.step(&mut Batch { marker: Some(start), ..Batch::default() }, 0);
        output.write_all(&header())?;

        let mut written = Ok(());
        saved.replay(extent, &mut |batch, time| {
            emitter.step(batch, time);
            written = chunks.write(&mut compressor, output);
            written.is_ok()
        });
        written?;

        let stopped = self.tap.condition.stopped.get().map(Stopped::note);
        let mut marks = locked(&self.marks).clone();
        marks.retain(|mark| (extent.from..=extent.until).contains(&mark.start));
        let out_of_band =
            marks.into_iter().chain(mark).chain(stopped).map(OutOfBand::Note).collect();
        let stop = Marker::Stop(self.session.id, Reply::default());
        emitter
            .step(&mut Batch { out_of_band, marker: Some(stop), ..Batch::default() }, extent.until);
        chunks.write(&mut compressor, output)?;
        output.write_all(compressor.compress(&[], true)?)
    }
}
