//! What is kept of one process while the trace is read, and the rank that it then becomes.

use super::collectives::Collectives;
use super::steps::{Ranges, Step, Steps};
use super::timeline::{Lane, MIN_CAUSE_NS, Timeline};
use crate::events::ProcessId;
use crate::names::{NameId, Names};
use crate::report::{Percentiles, StepSource};
use crate::spans::{Extent, Longest, Span, Timed};

const LONG_SPANS_KEPT: usize = 512;
const MAX_OPEN_RANGES: usize = 256;

/// The work that had not finished when the trace was saved.
#[derive(Clone, Copy)]
pub struct Unfinished {
    /// What was running. The rest only waits behind it.
    pub first: Span,
    pub gpu: u32,
    graph_node: u64,
    /// The name of a collective among it.
    pub collective: Option<NameId>,
}

#[derive(Default)]
pub struct Process {
    pub machine: u32,
    pub pid: u32,
    pub name: Option<NameId>,
    pub rank: Option<u32>,
    pub has_loss: bool,
    /// Its work in the file that is being read, and in the last one that had any.
    file: Extent,
    earlier_file: Span,
    pub timeline: Timeline,
    pub ranges: Ranges,
    pub collectives: Collectives,
    /// Collectives, and all other work.
    pub long_waits: Longest<Span, LONG_SPANS_KEPT>,
    pub long_work: Longest<Span, LONG_SPANS_KEPT>,
    pub unfinished: Option<Unfinished>,
    open_ranges: Vec<(NameId, u64)>,
}

impl Process {
    pub fn new(machine: u32, pid: u32) -> Self {
        Self { machine, pid, ..Self::default() }
    }

    #[inline]
    pub fn work(&mut self, gpu: u32, work: Span, names: &Names) {
        self.file.cover(work);
        let is_collective = names.traits(work.name).is_collective();
        if is_collective {
            self.collectives.add(work);
        }
        if work.length() >= MIN_CAUSE_NS {
            if is_collective { &mut self.long_waits } else { &mut self.long_work }.add(work);
        }
        self.timeline.work(gpu, work, names);
    }

    pub fn unfinished_work(&mut self, gpu: u32, work: Span, graph_node: u64, names: &Names) {
        self.timeline.lane(gpu);
        let found = Unfinished { first: work, gpu, graph_node, collective: None };
        let known = self.unfinished.get_or_insert(found);
        // A window can hold work that was last seen running long before it was saved.
        if work.end < known.first.start {
            return;
        } else if work.start > known.first.end {
            *known = found;
        } else if (work.start, graph_node) < (known.first.start, known.graph_node) {
            *known = Unfinished { collective: known.collective, ..found };
        }
        if names.traits(work.name).is_collective() {
            known.collective.get_or_insert(work.name);
        }
    }

    /// Whether the file that has ended repeats time that the one before it holds.
    pub fn end_file(&mut self) -> bool {
        let file = std::mem::take(&mut self.file).span();
        file.length() > 0 && std::mem::replace(&mut self.earlier_file, file).overlap(file) > 0
    }

    pub fn range_left_open(&mut self, name: NameId, start: u64) {
        if self.open_ranges.len() < MAX_OPEN_RANGES {
            self.open_ranges.push((name, start));
        }
    }

    /// Apart from the records that the timeline holds and the collectives, which can both shrink.
    pub fn evidence_bytes(&self) -> usize {
        let Timeline { lanes, graphs, collectives, .. } = &self.timeline;
        let gaps: usize = lanes.iter().map(|lane| lane.long_gaps.held_bytes()).sum();
        let steps =
            self.ranges.held_bytes() + graphs.steps.held_bytes() + collectives.steps.held_bytes();
        gaps + steps + self.long_waits.held_bytes() + self.long_work.held_bytes()
    }

    /// None if it ran no GPU work. Ranges that are open last until `end`.
    pub fn into_rank(
        mut self,
        id: ProcessId,
        end: u64,
        names: &Names,
        has_work: impl Fn(NameId) -> bool,
    ) -> Option<Rank> {
        if let Some(Unfinished { first, gpu, .. }) = self.unfinished {
            self.timeline.work(gpu, first, names);
            // The GPU went on for longer than this was seen to run, so it has ended after all.
            if self.timeline.lane(gpu).extent.span().end > first.end.saturating_add(first.length())
            {
                self.unfinished = None;
            }
        }
        self.timeline.finish(names);
        self.long_waits.sort();
        self.long_work.sort();
        let ranges = self.ranges.into_step(has_work).map(|(name, mut steps)| {
            for &(_, start) in self.open_ranges.iter().filter(|open| open.0 == name) {
                let span = Span::unnamed(start, end);
                steps.add_unfinished(Step { span, length: span.length() });
            }
            (StepSource::Ranges, Some(name), steps)
        });
        let cadences = [
            (StepSource::GraphLaunches, None, self.timeline.graphs.steps),
            (StepSource::Collectives, None, self.timeline.collectives.steps),
        ];
        let stepping = ranges.into_iter().chain(cadences).find(|(.., steps)| steps.repeat());
        let stepping = stepping.map(|(source, range, mut steps)| {
            steps.slowest.sort();
            Stepping { source, range, times: steps.lengths.percentiles(), steps }
        });
        let first_gpu = self.timeline.lanes.iter().map(|lane| lane.gpu).min()?;
        Some(Rank {
            id,
            number: self.rank.unwrap_or(first_gpu),
            is_labelled: self.rank.is_some(),
            machine: self.machine,
            host: None,
            pid: self.pid,
            name: self.name,
            has_loss: self.has_loss,
            last_launch: self.timeline.last_launch,
            lanes: self.timeline.lanes,
            stepping,
            collectives: self.collectives,
            long_waits: self.long_waits,
            long_work: self.long_work,
            unfinished: self.unfinished,
        })
    }
}

/// What a rank's steps are taken from, and the steps.
pub struct Stepping {
    pub source: StepSource,
    pub range: Option<NameId>,
    pub times: Percentiles,
    pub steps: Steps,
}

/// A process that ran GPU work. Its lists have the longest first.
pub struct Rank {
    pub id: ProcessId,
    /// From its label, or else its first GPU.
    pub number: u32,
    pub is_labelled: bool,
    pub machine: u32,
    /// Only in a trace from several.
    pub host: Option<String>,
    pub pid: u32,
    pub name: Option<NameId>,
    pub has_loss: bool,
    pub last_launch: u64,
    pub lanes: Vec<Lane>,
    pub stepping: Option<Stepping>,
    pub collectives: Collectives,
    pub long_waits: Longest<Span, LONG_SPANS_KEPT>,
    pub long_work: Longest<Span, LONG_SPANS_KEPT>,
    pub unfinished: Option<Unfinished>,
}
