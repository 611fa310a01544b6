//! The records that travel between actors together.

use crate::pipeline::session::Marker;
use gputrail_model::loss::Loss;
use gputrail_model::records::{Aside, Call, Edge, Mark, Measured, Range, Unfinished, Work};

/// The unit that travels between actors. A few go round, so their vectors are allocated once.
#[derive(Default)]
pub struct Batch {
    pub work: Vec<Work>,
    pub calls: Vec<Call>,
    pub edges: Vec<Edge>,
    pub ranges: Vec<Range>,
    pub marks: Vec<Mark>,
    pub losses: Vec<Loss>,
    pub asides: Vec<Aside>,
    pub measured: Vec<Measured>,
    pub unfinished: Vec<Unfinished>,
    /// With a marker: when ingest saw it. The later actors' clocks run ahead of what they know.
    pub as_of: u64,
    /// Takes effect after the records above.
    pub marker: Option<Marker>,
}

impl Batch {
    pub fn records(&self) -> usize {
        self.work.len()
            + self.calls.len()
            + self.edges.len()
            + self.ranges.len()
            + self.marks.len()
            + self.losses.len()
            + self.asides.len()
            + self.unfinished.len()
    }

    pub fn clear(&mut self) {
        let Self {
            work,
            calls,
            edges,
            ranges,
            marks,
            losses,
            asides,
            measured,
            unfinished,
            as_of: _,
            marker,
        } = self;
        work.clear();
        calls.clear();
        edges.clear();
        ranges.clear();
        marks.clear();
        losses.clear();
        asides.clear();
        measured.clear();
        unfinished.clear();
        *marker = None;
    }
}
