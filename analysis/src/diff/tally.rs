//! Adds up what each GPU and its host did in the steps that are compared.

use super::noise::Sums;
use super::result::ChangeKind;
use super::sampling::{Sample, Slot, UnitSample};
use crate::account::coverage::{Activity, Coverage};
use crate::account::gaps::Gap;
use crate::account::sweep::{HeldWork, Observer, Sweep};
use crate::events::{Consumer, Event, ProcessId, TooLarge, Work};
use crate::names::{NameId, Names};
use crate::spans::{Span, Timed, parts_in};
use gputrail_model::range_family::range_family;
use gputrail_model::vocabulary::RANGE_SEPARATOR;
use rustc_hash::FxHashMap;

/// For all GPUs together, about 128 MiB. A GPU's names beyond its share count as one.
const MAX_ROWS: usize = 1 << 18;
const MIN_ROWS_OF_UNIT: usize = 256;
const MAX_PATH_DEPTH: usize = 16;
const EVENTS_BETWEEN_CHECKS: u64 = 1 << 15;

/// The time and the count of one thing, by `Class` of step.
#[derive(Clone, Default)]
pub(super) struct Row {
    pub times: [Sums; 2],
    pub counts: [u64; 2],
}

impl Row {
    pub fn add(&mut self, slot: Slot, time_ns: u64) {
        let sum = &mut self.times[slot.class as usize][slot.batch];
        *sum = sum.saturating_add(time_ns);
    }

    pub fn absorb(&mut self, other: &Row) {
        for (sum, more) in self.times.as_flattened_mut().iter_mut().zip(other.times.as_flattened())
        {
            *sum = sum.saturating_add(*more);
        }
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more;
        }
    }
}

pub(super) struct UnitTally<'a> {
    pub sample: &'a UnitSample,
    pub rows: FxHashMap<(ChangeKind, NameId), Row>,
    /// For each step.
    pub coverages: Vec<Coverage>,
    max_rows: usize,
}

impl UnitTally<'_> {
    /// A span gives each step the part of its time that lies in it, and counts in the one it starts in.
    fn add(&mut self, kind: ChangeKind, span: Span) {
        let has_room =
            self.rows.len() < self.max_rows || self.rows.contains_key(&(kind, span.name));
        let name = if has_room { span.name } else { NameId::OTHERS };
        for (index, part) in parts_in(&self.sample.steps, span) {
            let slot = self.sample.slots[index];
            let row = self.rows.entry((kind, name)).or_default();
            row.add(slot, part.length());
            row.counts[slot.class as usize] += u64::from(part.start == span.start);
        }
    }
}

impl Observer for UnitTally<'_> {
    fn work(&mut self, work: &HeldWork) {
        let kind =
            if work.activity == Activity::Copy { ChangeKind::Copy } else { ChangeKind::Kernel };
        self.add(kind, work.span);
        for (index, part) in parts_in(&self.sample.steps, work.span) {
            self.coverages[index].add(part, work.activity);
        }
    }

    fn gap(&mut self, gap: &Gap, _: &Names) {
        if !gap.cause.is_starvation() {
            return self.add(ChangeKind::IdleQueued, gap.span);
        }
        for piece in gap.pieces {
            let (kind, name) = match (piece.call, piece.range) {
                (Some(call), _) => (ChangeKind::IdleInCall, call),
                (None, Some(range)) => (ChangeKind::IdleInRange, range),
                (None, None) => (ChangeKind::Idle, NameId::UNNAMED),
            };
            self.add(kind, Span { name, ..piece.span });
        }
    }
}

/// Takes the same events as the report that its sample was made of.
pub struct Tally<'a> {
    pub(super) sample: &'a Sample,
    /// By process.
    sweeps: Vec<Sweep<UnitTally<'a>>>,
    /// The ranges in each path.
    paths: FxHashMap<NameId, Vec<NameId>>,
    events: u64,
}

impl<'a> Tally<'a> {
    pub fn new(sample: &'a Sample) -> Self {
        Self { sample, sweeps: Vec::new(), paths: FxHashMap::default(), events: 0 }
    }

    pub(super) fn units(&self) -> impl Iterator<Item = &UnitTally<'a>> {
        self.sweeps.iter().flat_map(|sweep| &sweep.lanes).map(|lane| &lane.observer)
    }

    fn add_process(&mut self, process: ProcessId) {
        let max_rows = (MAX_ROWS / self.sample.units.len().max(1)).max(MIN_ROWS_OF_UNIT);
        let mut sweep = Sweep::new(None);
        for sample in self.sample.units.iter().filter(|unit| unit.process == process) {
            let coverages = vec![Coverage::default(); sample.steps.len()];
            sweep.add_lane(
                sample.gpu,
                UnitTally { sample, rows: FxHashMap::default(), coverages, max_rows },
            );
        }
        self.sweeps.push(sweep);
    }

    fn add_work(&mut self, work: &Work, names: &mut Names) {
        let sweep = &mut self.sweeps[work.process.index()];
        sweep.work(work, true, names);
        let lane = sweep.lanes.iter_mut().find(|lane| lane.gpu == work.gpu);
        if let (Some(lane), Some(path)) = (lane, work.range) {
            for &name in self.paths.entry(path).or_insert_with(|| ranges_in(path, names)).iter() {
                lane.observer.add(ChangeKind::RangeWork, Span { name, ..work.span });
            }
        }
    }

    fn add_host_time(&mut self, process: ProcessId, kind: ChangeKind, span: Span) {
        for lane in &mut self.sweeps[process.index()].lanes {
            lane.observer.add(kind, span);
        }
    }
}

fn ranges_in(path: NameId, names: &mut Names) -> Vec<NameId> {
    let text = names.owned(path);
    let ranges = text.split(RANGE_SEPARATOR).take(MAX_PATH_DEPTH);
    let mut families: Vec<_> = ranges.map(|name| names.id(range_family(name).as_bytes())).collect();
    families.sort_unstable();
    families.dedup();
    families
}

impl Consumer for Tally<'_> {
    fn take(&mut self, event: Event, names: &mut Names) -> Result<(), TooLarge> {
        match event {
            Event::Process { process, .. } => self.add_process(process),
            Event::Work(work) => self.add_work(&work, names),
            Event::Call(call) => {
                self.add_host_time(call.process, ChangeKind::Call, call.span);
                self.sweeps[call.process.index()].call(&call, names);
            }
            Event::Range(range) => {
                let span = Span { name: names.family(range.span.name), ..range.span };
                self.add_host_time(range.process, ChangeKind::Range, span);
                self.sweeps[range.process.index()].range(span, names);
            }
            Event::Unrecorded { process, span } => {
                self.sweeps[process.index()].unrecorded.add(span)
            }
            Event::EndOfFile => {
                for sweep in &mut self.sweeps {
                    sweep.end_file(names);
                }
            }
            _ => {}
        }
        self.events += 1;
        if self.events.is_multiple_of(EVENTS_BETWEEN_CHECKS) {
            Sweep::share_memory(&mut self.sweeps, names);
        }
        Ok(())
    }
}
