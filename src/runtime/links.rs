//! The links between the actors' threads. `loom-tests/` compiles this file too.
//!
//! ```text
//! control --markers--> ingest --> correlation --> [recorder] --> emitter
//!                         ^------- the same few batches go round ---'
//! ```
//!
//! A marker carries the reply to a request, and dropping it answers. So wherever a marker cannot go
//! on, it is dropped at once.

use crate::pipeline::backend::Delivery;
use crate::pipeline::batch::{Batch, Marker};
use crate::pipeline::reply::Reply;
use crossbeam_channel::{Receiver, Select, Sender, bounded};
use gputrail_model::session::SessionId;
use std::time::Duration;

/// How long control waits for room in ingest's inbox, which fills only if ingest is stuck.
const INBOX_PATIENCE: Duration = Duration::from_secs(5);

/// The next message, or None once `patience` is over or the senders are gone.
///
/// `recv` would spin and yield before it sleeps, which costs more than the sleep. A `Select` does not.
pub fn receive<T>(link: &Receiver<T>, patience: Option<Duration>) -> Option<T> {
    let mut select = Select::new();
    select.recv(link);
    let ready = match patience {
        Some(patience) => select.select_timeout(patience).ok()?,
        None => select.select(),
    };
    ready.recv(link).ok()
}

/// Control's end of ingest's inbox.
pub struct MarkerLink {
    inbox: Sender<Delivery>,
    /// The sessions whose stop was dropped. Ingest keeps the gate open for them until it hears.
    missed_stops: Vec<SessionId>,
}

impl MarkerLink {
    pub fn new(inbox: Sender<Delivery>) -> Self {
        Self { inbox, missed_stops: Vec::new() }
    }

    /// Drops the marker if the inbox stays full.
    pub fn send(&mut self, marker: Marker) {
        let Err(refused) = self.inbox.send_timeout(Delivery::Marker(marker), INBOX_PATIENCE) else {
            return;
        };
        if let Delivery::Marker(Marker::Stop(id, _)) = refused.into_inner() {
            self.missed_stops.push(id);
        }
    }

    pub fn has_missed_stops(&self) -> bool {
        !self.missed_stops.is_empty()
    }

    /// Sends those that there is room for now.
    pub fn repeat_missed_stops(&mut self) {
        self.missed_stops.retain(|&id| {
            let stop = Marker::Stop(id, Reply::default());
            self.inbox.try_send(Delivery::Marker(stop)).is_err()
        });
    }
}

/// Builds the ring of links that the batches go round. Any link can hold all the batches, so only
/// ingest ever waits, and it waits for one to come back.
pub struct Ring {
    batches: usize,
    /// What the next stage will read.
    open_end: Receiver<Batch>,
    to_ingest: Sender<Batch>,
}

impl Ring {
    pub fn begin(batches: usize) -> (RingStart, Self) {
        let (next, open_end) = bounded(batches);
        let (to_ingest, returned) = bounded(batches);
        // Ingest holds the first batch from the start.
        for _ in 1..batches {
            let _ = to_ingest.try_send(Batch::default());
        }
        (RingStart { next, returned, spare: Vec::new() }, Self { batches, open_end, to_ingest })
    }

    pub fn add_stage(&mut self) -> Stage {
        let (next, open_end) = bounded(self.batches);
        Stage { input: std::mem::replace(&mut self.open_end, open_end), next }
    }

    /// Adds a stage that can also send batches straight back to ingest.
    pub fn add_fork(&mut self) -> Fork {
        Fork { stage: self.add_stage(), to_ingest: self.to_ingest.clone() }
    }

    /// Adds the last stage.
    pub fn close(self) -> Stage {
        Stage { input: self.open_end, next: self.to_ingest }
    }
}

/// Ingest's two ends of the ring.
pub struct RingStart {
    next: Sender<Batch>,
    returned: Receiver<Batch>,
    /// The last to come back is used first, so that a light load keeps to two warm batches.
    spare: Vec<Batch>,
}

impl RingStart {
    /// Sends `batch` on, and leaves an empty one in its place.
    pub fn pass(&mut self, batch: &mut Batch) {
        self.spare.extend(self.returned.try_iter());
        // Both calls fail only after a later actor has panicked, and tracing is off by then.
        let _ = self.next.send(std::mem::take(batch));
        *batch = self.spare.pop().or_else(|| receive(&self.returned, None)).unwrap_or_default();
        batch.clear();
    }
}

/// The links of an actor that the batches pass through.
pub struct Stage {
    input: Receiver<Batch>,
    next: Sender<Batch>,
}

impl Stage {
    /// Has `step` handle each batch, until the actor before is gone.
    pub fn run(&self, mut step: impl FnMut(&mut Batch)) {
        while let Some(mut batch) = receive(&self.input, None) {
            step(&mut batch);
            let _ = self.next.send(batch);
        }
    }

    /// Stands in for an actor that has panicked. Ingest would wait for ever if the batches stopped.
    pub fn run_empty(&self) {
        self.run(|batch| batch.marker = None);
    }
}

/// The recorder's links. While no session has a sink, the batches skip the emitter, which sleeps.
pub struct Fork {
    stage: Stage,
    to_ingest: Sender<Batch>,
}

impl Fork {
    /// As `Stage::run`.
    pub fn run(&self, mut step: impl FnMut(&mut Batch)) {
        let mut sessions_with_sinks = Vec::new();
        while let Some(mut batch) = receive(&self.stage.input, None) {
            step(&mut batch);
            if let Some(Marker::Start(session, Some(_), _)) = &batch.marker {
                sessions_with_sinks.push(session.id);
            }
            if sessions_with_sinks.is_empty() {
                // Its records are in this thread's cache, and the marker's answer must not wait
                // until ingest uses this batch again.
                batch.clear();
                let _ = self.to_ingest.send(batch);
                continue;
            }
            if let Some(Marker::Stop(id, _)) = &batch.marker {
                sessions_with_sinks.retain(|session| session != id);
            }
            let _ = self.stage.next.send(batch);
        }
    }
}
