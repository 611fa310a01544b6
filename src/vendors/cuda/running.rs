//! A record that is kept after its buffer has been let go, to show work that does not end.

use super::walk::Record;
use gputrail_sys::cupti::{CUpti_ActivityGraphTrace, CUpti_ActivityKernel9};

#[derive(Clone, Copy)]
pub enum Kept {
    Kernel(CUpti_ActivityKernel9),
    Graph(CUpti_ActivityGraphTrace),
}

// SAFETY: the records' pointers lead to strings that CUPTI keeps for any thread to read.
unsafe impl Send for Kept {}
// SAFETY: as above.
unsafe impl Sync for Kept {}

impl Kept {
    /// A copy with no times. None for the kinds of work that do not hang.
    pub fn of(record: Record) -> Option<Self> {
        match record {
            Record::Kernel(&kernel) => {
                Some(Self::Kernel(CUpti_ActivityKernel9 { start: 0, end: 0, ..kernel }))
            }
            Record::Graph(&graph) => {
                Some(Self::Graph(CUpti_ActivityGraphTrace { start: 0, end: 0, ..graph }))
            }
            _ => None,
        }
    }

    pub fn record(&self) -> Record<'_> {
        match self {
            Self::Kernel(kernel) => Record::Kernel(kernel),
            Self::Graph(graph) => Record::Graph(graph),
        }
    }

    pub fn is_same_work(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }

    fn identity(&self) -> (u32, u64, usize) {
        match self {
            Self::Kernel(kernel) => {
                (kernel.correlationId, kernel.graphNodeId, kernel.name as usize)
            }
            Self::Graph(graph) => (graph.correlationId, graph.graphId.into(), 0),
        }
    }
}

/// Work that has been the first unfinished piece on its stream since a time.
#[derive(Clone, Copy)]
pub struct Running {
    pub kept: Kept,
    pub since: u64,
}
