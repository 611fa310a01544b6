//! A recording, and the markers that start, flush and stop it in order with the data.

use crate::pipeline::batch::Batch;
use gputrail_model::counters::Mode;
use gputrail_model::counters::request::{KernelFilter, Request};
use gputrail_model::interest::Interest;
use gputrail_model::loss::Loss;
use gputrail_model::session::{Extent, SessionId};
use std::sync::Arc;

/// A file being written, or one data source of one daemon trace.
#[derive(Clone, Debug)]
pub struct Session {
    pub id: SessionId,
    /// Shared by the sessions that end up in one trace.
    pub trace: u64,
    pub interest: Interest,
    pub started: u64,
    pub counters: Option<Arc<Request>>,
}

impl Session {
    /// The trace of a session that shares it with none. The daemon counts its own up from 1.
    pub fn own_trace(id: SessionId) -> u64 {
        !id.0
    }

    pub fn counts(&self, mode: Mode) -> Option<&Request> {
        self.counters.as_deref().filter(|request| request.mode() == mode)
    }

    /// What must be on for it. A kernel's counters are placed by the kernel's times.
    pub fn needs(&self) -> Interest {
        let filter = self.counters.as_ref().and_then(|request| request.kernels.as_ref());
        let implied = [
            (Interest::CUDA_WORK, self.interest.meets(Interest::CUDA_KERNEL_COUNTERS)),
            (Interest::HIP_WORK, self.interest.meets(Interest::HIP_KERNEL_COUNTERS)),
            (Interest::ENCLOSING, filter.is_some_and(KernelFilter::needs_ranges)),
            (
                Interest::HIP_MINOR_CALLS,
                self.interest.meets(Interest::HIP_RUNTIME)
                    && !self.interest.meets(Interest::MAJOR_CALLS_ONLY),
            ),
        ];
        self.interest
            .with(implied.into_iter().filter_map(|(what, is)| is.then_some(what)).collect())
    }
}

/// Tells whoever asked that their request is over, when its last clone is dropped. No failure can
/// therefore leave them waiting.
#[derive(Clone, Default)]
pub struct Reply {
    _on_drop: Option<Arc<OnDrop>>,
}

struct OnDrop(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Reply {
    pub fn new(done: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self { _on_drop: Some(Arc::new(OnDrop(Some(Box::new(done))))) }
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        if let Some(done) = self.0.take() {
            done();
        }
    }
}

/// A chunk ends with the record that crosses its size. All have one capacity, so that the allocator
/// can use the room of any for any other.
pub fn empty_chunk(bytes: usize) -> Vec<u8> {
    Vec::with_capacity(bytes / 16 * 17)
}

/// The emitter's end of a sink. No method waits.
pub trait Outlet: Send + Sync {
    /// The number to put on packets, where no daemon does.
    fn sequence(&self) -> Option<u32>;
    /// Whether to intern everything anew. `is_cheap` says that this would add little to the trace.
    fn needs_restart(&mut self, is_cheap: bool) -> bool;
    /// Whether the next batch might not fit.
    fn is_nearly_full(&self) -> bool {
        false
    }
    /// Whether chunks are queueing, so that a small one had better wait.
    fn is_behind(&self) -> bool;
    /// Takes whole packets and leaves `chunk` empty, or says no because the queue is full.
    fn offer(&mut self, chunk: &mut Vec<u8>) -> bool;
    fn flush(&mut self, reply: Reply);
    /// Takes the last packets, for which the queue keeps room.
    fn close(&mut self, chunk: Vec<u8>, reply: Reply);
}

/// The look-back window as it was at one moment. Any thread may read it.
pub trait Saved: Send {
    /// Gives `each` the records, and about when they came, until it says false.
    fn replay(self: Box<Self>, extent: Extent, each: &mut dyn FnMut(&mut Batch, u64) -> bool);
}

/// Runs on the emitter's thread, so it must not wait.
pub type TakeSaved = Box<dyn FnOnce(Box<dyn Saved>) + Send + Sync>;

pub enum Marker {
    /// The look-back's session has no outlet. Ingest drops the reply once the gate is open.
    Start(Session, Option<Box<dyn Outlet>>, Reply),
    Flush(SessionId, Reply),
    /// A loss that concerns this session alone.
    Lost(SessionId, Loss),
    Stop(SessionId, Reply),
    /// The vendors hold back no record from before this time, and have listed what is running.
    Progress(u64),
    /// The vendors are about to be forced, at this time, to hand over what is unfinished.
    Forcing(u64),
    /// The flush or save that follows was asked for at this time, and is owed nothing later.
    Asked(u64),
    /// With whether a vendor still holds back records that the save is owed.
    Save(TakeSaved, bool),
}
