//! Turns the look-back window into a trace.

use crate::actors::emitter::Emitter;
use crate::backend::Command;
use crate::host::descriptor::Descriptor;
use crate::proto::Process;
use crate::records::{Aside, Batch, Note};
use crate::session::{Extent, Marker, Reply, Session};
use crate::sinks::file::Direct;
use crate::tap::Tap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

const PIPELINE_PATIENCE: Duration = Duration::from_secs(10);

/// Writes the window, on the caller's thread.
#[derive(Clone)]
pub struct Saver {
    pub length: u64,
    pub tap: &'static Tap,
    pub process: Process,
    pub session: Session,
}

impl Saver {
    pub fn save(
        &self,
        extent: Extent,
        mark: Option<Note>,
        output: Arc<Descriptor>,
    ) -> io::Result<()> {
        let (give, taken) = flume::bounded(1);
        let _ = self
            .tap
            .commands
            .try_send(Command::Save(Box::new(move |saved| drop(give.try_send(saved)))));
        let saved = taken
            .recv_timeout(PIPELINE_PATIENCE)
            .map_err(|_| io::Error::other("the pipeline does not answer"))?;
        let (memory, file) = (self.tap.memory, Direct::new(output)?);
        let mut emitter = Emitter::new(
            self.process.clone(),
            memory.sink_queue().chunk_bytes,
            memory.interned_entries(),
        );
        let start = Marker::Start(self.session.clone(), Some(Box::new(file.clone())));
        emitter.step(&mut Batch { marker: Some(start), ..Batch::default() }, 0);
        saved.replay(extent, &mut |batch, time| {
            emitter.step(batch, time);
            !file.has_failed()
        });
        let asides = mark.map(Aside::Note).into_iter().collect();
        let stop = Marker::Stop(self.session.id, Reply::default());
        emitter.step(&mut Batch { asides, marker: Some(stop), ..Batch::default() }, extent.until);
        file.result()
    }
}
