//! The records that travel between actors together, and the markers that travel in order with them.
//!
//! Each place that must handle every kind of record takes a batch apart by a pattern without `..`.
//! So a new kind of record is a new field here, and the compiler then names those places.

use crate::pipeline::outlet::Outlet;
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use gputrail_model::loss::Loss;
use gputrail_model::records::{Call, Edge, Mark, Measured, OutOfBand, Range, Unfinished, Work};
use gputrail_model::session::{Extent, SessionId};

/// The unit that travels between actors. A few go round, so their vectors are allocated once.
#[derive(Default)]
pub struct Batch {
    pub work: Vec<Work>,
    pub calls: Vec<Call>,
    pub edges: Vec<Edge>,
    pub ranges: Vec<Range>,
    pub marks: Vec<Mark>,
    pub losses: Vec<Loss>,
    pub out_of_band: Vec<OutOfBand>,
    pub measured: Vec<Measured>,
    pub unfinished: Vec<Unfinished>,
    /// For the session that has chosen ranges, in place of the records above. Correlation fills it.
    pub excerpt: Option<Box<Batch>>,
    /// With a marker: when ingest saw it. The later actors' clocks run ahead of what they know.
    pub as_of: u64,
    /// Takes effect after the records above.
    pub marker: Option<Marker>,
}

impl Batch {
    pub fn records(&self) -> usize {
        let Self {
            work,
            calls,
            edges,
            ranges,
            marks,
            losses,
            out_of_band,
            measured,
            unfinished,
            excerpt: _,
            as_of: _,
            marker: _,
        } = self;
        work.len()
            + calls.len()
            + edges.len()
            + ranges.len()
            + marks.len()
            + losses.len()
            + out_of_band.len()
            + measured.len()
            + unfinished.len()
    }

    pub fn clear(&mut self) {
        let Self {
            work,
            calls,
            edges,
            ranges,
            marks,
            losses,
            out_of_band,
            measured,
            unfinished,
            excerpt,
            as_of: _,
            marker,
        } = self;
        // Dropping takes a call for each record, which costs twice as much as this look.
        if work.iter().all(Work::is_plain) {
            for plain in work.drain(..) {
                std::mem::forget(plain);
            }
        }
        work.clear();
        calls.clear();
        edges.clear();
        ranges.clear();
        marks.clear();
        losses.clear();
        out_of_band.clear();
        measured.clear();
        unfinished.clear();
        *excerpt = None;
        *marker = None;
    }
}

/// The look-back window as it was at one moment. Any thread may read it.
pub trait Saved: Send {
    /// Gives `each` the records, and about when they came, until it says false.
    fn replay(self: Box<Self>, extent: Extent, each: &mut dyn FnMut(&mut Batch, u64) -> bool);
}

/// Runs on the recorder's thread, so it must not wait.
pub type TakeSaved = Box<dyn FnOnce(Box<dyn Saved>) + Send + Sync>;

/// An order from control, which each actor obeys once it has handled all the records before it.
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
