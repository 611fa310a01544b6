//! Feeds the stall detector with this process's records, and makes bulletins of what it finds.

use super::first_collectives::FirstCollectives;
use super::name_table::NameTable;
use super::running::{Head, REPORTING_LAG};
use crate::pipeline::batch::Batch;
use gputrail_analysis::alarms::PaceLimits;
use gputrail_analysis::bulletin::{Bulletin, UnitFigures};
use gputrail_analysis::detector::episode::{Episode, State};
use gputrail_analysis::detector::update::{UnitUpdate, Update};
use gputrail_analysis::detector::{HeldWork, Tracker};
use gputrail_analysis::events::{self, ProcessId, WorkKind};
use gputrail_analysis::spans::Span;
use gputrail_model::interest::Interest;
use gputrail_model::kinds::{CallKind, KernelKind};
use gputrail_model::names::{Cache, Name};
use gputrail_model::range_family::range_family;
use gputrail_model::records::{Call, Operation, Range, RangeEnd, Work};
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::incident::Incident;
use gputrail_protocol::settings::trigger::Triggers;
use std::collections::BTreeMap;

/// How far out of order records may come, counted in records of their kind.
const KEPT_RECORDS: usize = 16 << 10;
/// So much work is added before the detector is asked whether it holds too much.
const WORK_BETWEEN_SWEEPS: usize = 512;
const FAMILY_CACHE_BYTES: usize = 256 << 10;
/// The thread of the ranges that belong to none.
const NO_THREAD: u64 = u64::MAX;
/// For each GPU, in one bulletin.
const MAX_STEPS: usize = 16 << 10;
const MAX_EPISODES: usize = 256;
/// A loss casts doubt on the gaps of this long after it.
const LOSS_MEMORY: u64 = 10 * SECOND;
/// CUPTI keeps the buffer of a kernel that stays resident, and with it the records of the work that
/// was launched within about this time of that kernel.
const WITHHELD_REACH: u64 = 600 * MILLISECOND;
/// The gap that those leave is found only this late, once the buffer is no longer waited for.
const WITHHELD_AGE: u64 = 1500 * MILLISECOND;

/// What has not ended at the time of an update.
pub struct Present<'a> {
    /// All records that ended before this time have come.
    pub complete: u64,
    pub running: &'a [Head],
    pub open_ranges: Vec<&'a Range>,
}

/// What is remembered of one GPU from one update to the next.
#[derive(Default)]
struct Unit {
    steps_until: u64,
    /// The start of the unfinished work that it was stuck in at the last update.
    stuck_from: Option<u64>,
    /// The gaps that the detector had to find before all their records had come, for want of room.
    early_gaps: Vec<Episode>,
}

pub struct Tracking {
    tracker: Tracker,
    table: NameTable,
    /// By the id of a range's name.
    families: Cache<u64, Box<str>>,
    limits: PaceLimits,
    units: BTreeMap<u32, Unit>,
    first_collectives: FirstCollectives,
    complete: u64,
    lost: u64,
    doubt_until: u64,
}

impl Tracking {
    pub fn new(triggers: &Triggers) -> Self {
        Self {
            tracker: Tracker::new(KEPT_RECORDS),
            table: NameTable::default(),
            families: Cache::new(FAMILY_CACHE_BYTES),
            limits: PaceLimits::new(triggers),
            units: BTreeMap::new(),
            first_collectives: FirstCollectives::default(),
            complete: 0,
            lost: 0,
            doubt_until: 0,
        }
    }

    pub fn observe(&mut self, batch: &Batch, now: u64) {
        for (&gpu, unit) in &mut self.units {
            unit.early_gaps.retain(|gap| !has_work_in(batch, gpu, gap.span));
        }
        for some in batch.work.chunks(WORK_BETWEEN_SWEEPS) {
            self.add_work(some);
        }
        for measured in &batch.measured {
            self.add_work(std::slice::from_ref(&measured.work));
        }
        self.add_calls(&batch.calls);
        for range in &batch.ranges {
            if let RangeEnd::At(end) = range.end {
                let span = Span::unnamed(range.start, end);
                with_family(&mut self.families, &range.label.name, |family| {
                    self.tracker.add_range(thread_of(range), span, family, &self.table.names);
                });
            }
        }
        for loss in &batch.losses {
            self.lost += loss.count;
            if loss.kind.concerns().meets(Interest::WORK) {
                self.doubt_until = now + LOSS_MEMORY;
            }
        }
    }

    /// This loop and the next are functions of their own, so that each has the registers to itself.
    #[inline(never)]
    fn add_work(&mut self, mut rest: &[Work]) {
        while let Some(&Work { gpu, .. }) = rest.first() {
            let same_gpu = rest.iter().take_while(|work| std::ptr::eq(work.gpu, gpu));
            let held = same_gpu.map(|work| {
                let held = held_work(&mut self.table, work);
                if matches!(held.kernel, KernelKind::Collective | KernelKind::AnyExchange) {
                    self.first_collectives.note(gpu.id, work.end);
                }
                held
            });
            rest = &rest[self.tracker.add_all_work(gpu.id, held)..];
            self.tracker.make_room(gpu.id, &self.table.names);
        }
    }

    #[inline(never)]
    fn add_calls(&mut self, calls: &[Call]) {
        for call in calls {
            let span = Span::unnamed(call.start, call.end);
            let submission = call.submission.map(|submission| submission.0.get());
            // A launch in a burst needs no name.
            let is_launch = call.function.kind == CallKind::Launch;
            if !(is_launch && self.tracker.add_to_burst(call.thread.into(), span, submission)) {
                self.add_lone_call(call);
            }
        }
    }

    #[inline(never)]
    fn add_lone_call(&mut self, call: &Call) {
        let name = self.table.call(&call.function.name);
        let event = events::Call {
            process: ProcessId::default(),
            thread: call.thread.into(),
            span: Span { start: call.start, end: call.end.max(call.start), name },
            submission: call.submission.map(|submission| submission.0.get()),
            has_failed: call.result != 0,
        };
        self.tracker.add_lone_call(&event, &self.table.names);
    }

    /// The program has got past work whose end will never be told. Without it, the time in which
    /// its GPU was stuck would turn into a time with no work.
    pub fn add_passed(&mut self, work: &Work) {
        if self.units.get(&work.gpu.id).is_some_and(|unit| unit.stuck_from == Some(work.start)) {
            let event = work_event(&mut self.table, work, work.start, work.end.max(self.complete));
            self.tracker
                .add_work(&events::Work { is_unfinished: true, ..event }, &self.table.names);
        }
    }

    /// Adds to `found` the limits on steps and on idling that have been passed.
    pub fn update(&mut self, present: &Present, found: &mut Vec<Incident>) -> Bulletin {
        self.add_present(present);
        self.table.pass_time(self.complete);
        let update = self.tracker.update(self.complete, &self.table.names);
        self.bulletin(update, present, found)
    }

    /// The last update of a process.
    pub fn finish(mut self, present: &Present, found: &mut Vec<Incident>) -> Bulletin {
        self.add_present(present);
        let tracker = std::mem::replace(&mut self.tracker, Tracker::new(0));
        let update = tracker.finish(self.complete, &self.table.names);
        self.bulletin(update, present, found)
    }

    fn add_present(&mut self, present: &Present) {
        self.complete = self.complete.max(present.complete);
        for head in present.running {
            let Work { start, end, .. } = head.work;
            let event = if head.is_placed {
                // Listed work may have ended a moment before, with its report still to come.
                let lag = if head.comes_again { REPORTING_LAG } else { 0 };
                let last_seen = end.saturating_sub(lag).max(self.complete);
                work_event(&mut self.table, &head.work, start, last_seen)
            } else {
                // It may have been queued for most of its time, so it shows only that the GPU has work.
                work_event(&mut self.table, &head.work, end, end)
            };
            self.tracker.add_running(&event, &self.table.names);
        }
        for range in &present.open_ranges {
            with_family(&mut self.families, &range.label.name, |family| {
                self.tracker.add_open_range(thread_of(range), range.start, family);
            });
        }
    }

    fn bulletin(
        &mut self,
        mut update: Update,
        present: &Present,
        found: &mut Vec<Incident>,
    ) -> Bulletin {
        for unit in &mut update.units {
            self.tidy(unit, present);
        }
        self.limits.check(&update, found);
        let figures = update.units.iter_mut().map(|unit| self.take_figures(unit)).collect();
        Bulletin { update, figures, lost: self.lost, has_loss: self.complete < self.doubt_until }
    }

    /// Takes out what has been told before, and the gaps that are only missing records.
    fn tidy(&mut self, update: &mut UnitUpdate, present: &Present) {
        let is_withheld = |gap: Span| {
            let mut starts = present.running.iter().map(|head| head.work.start);
            gap.end + WITHHELD_AGE < self.complete
                && starts.any(|start| start.abs_diff(gap.start) < WITHHELD_REACH)
        };
        let unit = self.units.entry(update.gpu).or_default();
        update.episodes.append(&mut unit.early_gaps);
        update.episodes.retain(|episode| !(is_starved(episode) && is_withheld(episode.span)));
        update.episodes.drain(..update.episodes.len().saturating_sub(MAX_EPISODES));
        let is_early = |gap: &mut Episode| is_starved(gap) && gap.span.end > self.complete;
        unit.early_gaps.extend(update.episodes.extract_if(.., is_early));
        update.longest_gap.take_if(|gap| is_withheld(*gap));

        update.steps.retain(|step| step.span.end > unit.steps_until && !is_withheld(step.span));
        unit.steps_until = update.steps.last().map_or(unit.steps_until, |step| step.span.end);
        unit.stuck_from = update.ongoing.as_ref().map(|episode| episode.span.start);
    }

    fn take_figures(&mut self, update: &mut UnitUpdate) -> UnitFigures {
        let whole_steps =
            std::mem::take(&mut update.steps).into_iter().filter(|it| it.pace.is_whole);
        let step_lengths = whole_steps.map(|step| step.length).take(MAX_STEPS).collect();
        let collective_ends = self.first_collectives.take(update.gpu, self.complete);
        UnitFigures { step_lengths, collective_ends }
    }
}

fn has_work_in(batch: &Batch, gpu: u32, gap: Span) -> bool {
    let is_kernel = |work: &Work| matches!(work.operation, Operation::Kernel { .. });
    let is_within = |work: &Work| gap.start < work.start && work.end < gap.end;
    batch.work.iter().any(|work| is_within(work) && work.gpu.id == gpu && is_kernel(work))
}

fn is_starved(episode: &Episode) -> bool {
    matches!(episode.state, State::Starved(_))
}

fn thread_of(range: &Range) -> u64 {
    range.thread.map_or(NO_THREAD, u64::from)
}

#[inline]
fn with_family(families: &mut Cache<u64, Box<str>>, name: &Name, take: impl FnOnce(&str)) {
    if let Some(family) = families.get(&name.id()) {
        return take(family);
    }
    let family: Box<str> = range_family(name.text()).into();
    take(&family);
    let bytes = family.len();
    families.insert(name.id(), family, bytes);
}

/// Kernels are the bulk, and take a shorter way.
#[inline(always)]
fn held_work(table: &mut NameTable, work: &Work) -> HeldWork {
    let Work { start, end, .. } = *work;
    let Operation::Kernel { kernel, .. } = &work.operation else {
        return HeldWork::new(&work_event(table, work, start, end), &table.names);
    };
    let end = end.max(start);
    let (name, kind) = table.kernel(kernel, end - start);
    HeldWork::of_kind(&named_event(work, WorkKind::Kernel, Span { start, end, name }), kind)
}

#[inline(never)]
fn work_event(table: &mut NameTable, work: &Work, start: u64, end: u64) -> events::Work<'static> {
    let end = end.max(start);
    let (kind, name) = table.work(&work.operation, end - start);
    named_event(work, kind, Span { start, end, name })
}

#[inline(always)]
fn named_event(work: &Work, kind: WorkKind, span: Span) -> events::Work<'static> {
    let graph = match work.operation {
        Operation::Graph { id } => Some(id),
        _ => work.graph.map(|(graph, _)| graph),
    };
    events::Work {
        process: ProcessId::default(),
        gpu: work.gpu.id,
        kind,
        span,
        stream: work.stream.map(u64::from),
        graph: graph.map(u64::from),
        graph_node: work.graph.map(|(_, node)| node.get()),
        submission: work.submission.map(|submission| submission.0.get()),
        range: None,
        count: 1,
        bytes: 0,
        is_pageable: false,
        is_unfinished: false,
        counters: &[],
    }
}
