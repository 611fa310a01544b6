//! What is kept of one process while the trace is read, and the rank that it then becomes.

use super::collectives::Collectives;
use super::steps::{Steps, Tally};
use crate::detector::episode::Episode;
use crate::detector::update::{StepRange, Update};
use crate::detector::{Tracker, UnitHistory};
use crate::events::{Call, ProcessId, Range, Work};
use crate::names::{NameId, Names};
use crate::report::StepTimes;
use crate::spans::{Extent, Span, Timed};
use crate::unrecorded::Unrecorded;
use std::collections::BTreeMap;

/// Vendors deliver records out of order. One may come this many records after its turn.
const RECORDS_KEPT: usize = 1 << 16;
/// An episode, with the names that it holds.
const EPISODE_BYTES: usize = size_of::<Episode>() + 64;

/// A process's use of one GPU.
#[derive(Default)]
pub struct Unit {
    pub history: UnitHistory,
    pub steps: Steps,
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
    /// The last time that the file which is being read leaves out.
    pub last_unrecorded: Option<Span>,
    /// For the file that is being read, since files may overlap and come in any order.
    tracker: Option<Box<Tracker>>,
    /// By GPU.
    pub units: BTreeMap<u32, Unit>,
    last_gpu: Option<u32>,
    pub collectives: Collectives,
}

impl Process {
    pub fn new(machine: u32, pid: u32) -> Self {
        Self { machine, pid, ..Self::default() }
    }

    #[inline]
    fn tracker(&mut self) -> &mut Tracker {
        self.tracker.get_or_insert_with(|| Box::new(Tracker::new(RECORDS_KEPT)))
    }

    #[inline]
    pub fn work(&mut self, work: &Work, names: &Names) {
        if self.last_gpu.replace(work.gpu) != Some(work.gpu) {
            self.units.entry(work.gpu).or_default();
        }
        if !work.is_unfinished {
            self.file.cover(work.span);
            if names.traits(work.span.name).is_collective() {
                self.collectives.add(work.gpu, work.span);
            }
        }
        self.tracker().add_work(work, names);
    }

    #[inline]
    pub fn call(&mut self, call: &Call, names: &Names) {
        self.tracker().add_call(call, names);
    }

    /// The range is named by its family.
    pub fn range(&mut self, range: Range, names: &Names) {
        if range.span.name != NameId::OTHERS {
            self.tracker().add_range(range.thread, range.span, names.text(range.span.name), names);
        }
    }

    /// The range is named by its family.
    pub fn open_range(&mut self, range: Range, names: &Names) {
        if range.span.name != NameId::OTHERS {
            self.tracker().add_open_range(
                range.thread,
                range.span.start,
                names.text(range.span.name),
            );
        }
    }

    fn keep(&mut self, update: Update, unrecorded: &Unrecorded) {
        for mut found in update.units {
            let unit = self.units.entry(found.gpu).or_default();
            unit.history.add(&mut found);
            for step in &found.steps {
                unit.steps.add(step, unrecorded);
            }
            unit.steps.range = found.step_range.or(unit.steps.range.take());
        }
    }

    /// The file's last event was at the time `end`. True if it repeats time that the one before holds.
    pub fn end_file(&mut self, end: u64, unrecorded: &Unrecorded, names: &Names) -> bool {
        let file = std::mem::take(&mut self.file).span();
        // With no work after it, that time is all that follows the process's window.
        let after_window = self.last_unrecorded.take().filter(|span| span.end >= file.end);
        let end = after_window.map_or(end, |span| span.start.min(end));
        if let Some(tracker) = self.tracker.take() {
            self.keep(tracker.finish(end, names), unrecorded);
            for unit in self.units.values_mut() {
                unit.steps.end_file();
            }
        }
        file.length() > 0 && std::mem::replace(&mut self.earlier_file, file).overlap(file) > 0
    }

    /// Takes what the tracker has found, so that it does not pile up there.
    pub fn collect(&mut self, unrecorded: &Unrecorded, names: &Names) {
        if let Some(update) = self.tracker.as_mut().map(|tracker| tracker.take_settled(names)) {
            self.keep(update, unrecorded);
        }
    }

    pub fn tracker_bytes(&self) -> usize {
        self.tracker.as_ref().map_or(0, |tracker| tracker.held_bytes())
    }

    /// Holds no more than about `kept` records of each kind from here, until more come.
    pub fn shrink_tracker(&mut self, kept: usize, names: &Names) {
        if let Some(tracker) = &mut self.tracker {
            tracker.shrink(kept, names);
        }
    }

    /// Of its steps and its episodes.
    pub fn evidence_bytes(&self) -> usize {
        let bytes =
            |unit: &Unit| unit.steps.held_bytes() + unit.history.episodes.len() * EPISODE_BYTES;
        self.units.values().map(bytes).sum()
    }

    /// Keeps each unit within about `bytes`. True if that has cost it episodes.
    pub fn shrink_evidence(&mut self, bytes: usize) -> bool {
        let mut has_dropped = false;
        for unit in self.units.values_mut() {
            unit.steps.keep_spans(bytes / 8 / size_of::<Span>());
            has_dropped |= unit.history.keep_longest(bytes / EPISODE_BYTES);
        }
        has_dropped
    }

    /// Its number as a rank: its label, or else its first GPU.
    pub fn number(&self) -> Option<u32> {
        self.rank.or(self.units.keys().next().copied())
    }

    /// None if it ran no GPU work.
    pub fn into_rank(self, id: ProcessId, host: Option<String>) -> Option<Rank> {
        Some(Rank {
            id,
            number: self.number().filter(|_| !self.units.is_empty())?,
            is_labelled: self.rank.is_some(),
            machine: self.machine,
            host,
            pid: self.pid,
            name: self.name,
            steps: self.units.into_iter().map(|(gpu, unit)| (gpu, unit.steps)).collect(),
            collectives: self.collectives,
        })
    }
}

/// A process that ran GPU work.
pub struct Rank {
    pub id: ProcessId,
    pub number: u32,
    pub is_labelled: bool,
    pub machine: u32,
    /// Only in a trace from several.
    pub host: Option<String>,
    pub pid: u32,
    pub name: Option<NameId>,
    /// By GPU.
    pub steps: BTreeMap<u32, Steps>,
    pub collectives: Collectives,
}

/// The steps of many units together, with the points to plot.
pub fn pooled_steps<'a>(
    ranks: impl Iterator<Item = &'a Rank>,
) -> Option<(StepTimes, Vec<(u64, u64)>)> {
    let mut pool = Tally::default();
    let mut range: Option<&StepRange> = None;
    for steps in ranks.flat_map(|rank| rank.steps.values()) {
        if let Some(best) = steps.best() {
            pool.pool(best);
            range = range.filter(|range| range.spans_step).or(steps.range.as_ref()).or(range);
        }
    }
    Some((pool.times(range)?, pool.points()))
}
