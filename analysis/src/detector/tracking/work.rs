//! A piece of GPU work as the detector holds it.

use super::kernels::Key;
use crate::events::{Work, WorkKind};
use crate::names::{NameId, Names};
use crate::spans::Span;
use gputrail_model::kinds::KernelKind;

#[derive(Clone, Copy)]
pub struct HeldWork {
    pub start: u64,
    pub end: u64,
    /// 0 if it has none.
    pub submission: u64,
    pub name: NameId,
    /// Stands for the graph that it is or belongs to. 0 if there is none.
    pub graph: u32,
    /// Tells which of two unfinished nodes of a graph comes first.
    pub node: u32,
    /// The low bits of its stream's number, which as a rule tell a GPU's streams apart.
    pub stream: u8,
    pub kind: WorkKind,
    pub kernel: KernelKind,
    /// If so, it ends where it was last seen.
    pub is_unfinished: bool,
}

impl HeldWork {
    #[inline]
    pub fn new(work: &Work, names: &Names) -> Self {
        let kernel = match work.kind {
            WorkKind::Kernel => names.traits(work.span.name).kernel,
            WorkKind::Copy | WorkKind::Memset | WorkKind::Graph => KernelKind::Compute,
        };
        Self::of_kind(work, kernel)
    }

    /// For a caller that knows the kind of kernel already.
    #[inline(always)]
    pub fn of_kind(work: &Work, kernel: KernelKind) -> Self {
        let graph = match work.graph {
            Some(id) => (id as u32).saturating_add(1),
            None => u32::from(work.kind == WorkKind::Graph),
        };
        Self {
            start: work.span.start,
            end: work.span.end.max(work.span.start),
            submission: work.submission.unwrap_or(0),
            name: work.span.name,
            graph,
            node: work.graph_node.unwrap_or(0) as u32,
            stream: work.stream.unwrap_or(0) as u8,
            kind: work.kind,
            kernel,
            is_unfinished: work.is_unfinished,
        }
    }

    pub fn span(&self) -> Span {
        Span::unnamed(self.start, self.end)
    }

    pub fn length(&self) -> u64 {
        self.end - self.start
    }

    pub fn key(&self) -> Key {
        (self.name, if self.kind == WorkKind::Graph { self.graph } else { 0 })
    }

    pub fn is_transfer(&self) -> bool {
        matches!(self.kind, WorkKind::Copy | WorkKind::Memset)
    }

    /// A whole graph hides its exchanges, but ends together with its peers' graphs.
    pub fn ends_with_peers(&self) -> bool {
        self.kernel.is_exchange() || self.kind == WorkKind::Graph
    }
}
