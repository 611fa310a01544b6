//! Adds events up, within limits on memory.

use super::accounts::Accounts;
use super::counters::Counters;
use super::process::Process;
use super::range_times::RangeLengths;
use crate::events::{
    Absence, Call, Consumer, Event, Flaw, ProcessId, Range, TooLarge, Work, WorkKind,
};
use crate::host::recorded::Recorded;
use crate::names::{NameId, Names};
use crate::report::Report;
use crate::selection::Selection;
use crate::spans::{Extent, Span, Timed};
use rustc_hash::FxHashMap;

/// The limit on each of these: GPUs, their uses by processes, kinds of loss, triggers, thread traces.
const MAX_ROWS: usize = 4096;
const TOO_MANY_ROWS: TooLarge =
    TooLarge("it has over 4,096 uses of a GPU by a process, or as many kinds of loss");
/// These three hold for all processes together. Each shrinks at its limit.
const MAX_TRACKER_BYTES: usize = 96 << 20;
const MAX_COLLECTIVE_BYTES: usize = 32 << 20;
const MAX_EVIDENCE_BYTES: usize = 96 << 20;
const SPANS_BETWEEN_CHECKS: u64 = 1 << 15;

#[derive(Default, Clone, Copy)]
pub struct Total {
    pub count: u64,
    pub time: u64,
    pub bytes: u64,
    pub failed: u64,
}

impl Total {
    pub fn add(&mut self, count: u64, time: u64) {
        self.count = self.count.saturating_add(count);
        self.time = self.time.saturating_add(time);
    }
}

pub type Totals = FxHashMap<NameId, Total>;

#[derive(Default)]
pub struct Machine {
    pub name: Option<String>,
    boot: Option<NameId>,
}

pub struct Firing {
    pub process: ProcessId,
    pub time: u64,
    pub trigger: NameId,
    pub reason: NameId,
}

/// Why the figures may not cover the whole recording.
#[derive(Default)]
pub struct Flaws {
    pub damage: Vec<String>,
    /// Why the first process that stopped tracing did so.
    pub stopped: Option<NameId>,
    pub has_gaps: bool,
    pub has_unknown_clocks: bool,
    pub ends_early: bool,
    pub mixes_boots: bool,
    pub files_overlap: bool,
    pub has_dropped_episodes: bool,
}

#[derive(Default)]
pub struct Summary {
    /// Only its counts are kept up to date. `finish` fills in the rest.
    pub(super) report: Report,
    pub(super) flaws: Flaws,
    pub(super) extent: Extent,
    /// The first offset that was given.
    pub(super) wall_clock: Option<u64>,
    pub(super) machines: FxHashMap<u32, Machine>,
    /// By machine and GPU.
    pub(super) models: FxHashMap<(u32, u32), NameId>,
    pub(super) processes: Vec<Process>,
    pub(super) kernels: Totals,
    pub(super) transfers: Totals,
    pub(super) calls: Totals,
    /// The GPU work that was launched in each path of ranges.
    pub(super) ranges: Totals,
    pub(super) range_lengths: RangeLengths,
    pub(super) accounts: Accounts,
    pub(super) counters: Counters,
    pub(super) witness: Recorded,
    /// By kind and cause.
    pub(super) losses: FxHashMap<(NameId, NameId), u64>,
    pub(super) firings: Vec<Firing>,
    pub(super) absences: Vec<Absence>,
    pub(super) is_for_stalls: bool,
    /// When the last event of the file that is being read ended.
    file_end: u64,
    pub(super) thread_traces: Vec<(ProcessId, Span)>,
    /// How many pairs of a process and a GPU there are.
    lanes: usize,
    /// How many pieces of work, calls and ranges have come.
    spans: u64,
}

impl Consumer for Summary {
    // Inlined, so that a source which knows the kind of event goes straight to its arm.
    #[inline(always)]
    fn take(&mut self, event: Event, names: &mut Names) -> Result<(), TooLarge> {
        match event {
            Event::Machine { machine } => {
                self.machines.entry(machine).or_default();
            }
            Event::HostName { machine, name } => {
                self.machines.entry(machine).or_default().name.get_or_insert_with(|| name.into());
            }
            Event::Boot { machine, id } => {
                let first = *self.machines.entry(machine).or_default().boot.get_or_insert(id);
                self.flaws.mixes_boots |= first != id;
            }
            Event::WallClock { offset } => {
                self.wall_clock.get_or_insert(offset);
            }
            Event::Unrecorded { process, span } => {
                self.accounts.unrecorded(process).add(span);
                self.process(process).last_unrecorded = Some(span);
            }
            Event::Absence(absence) => {
                self.cover(absence.span);
                if self.absences.len() < MAX_ROWS {
                    self.absences.push(absence);
                }
            }
            Event::Gpu { machine, gpu, model } => {
                if self.models.len() < MAX_ROWS {
                    self.models.insert((machine, gpu), model);
                }
            }
            Event::Process { process, machine, pid } => {
                self.processes.push(Process::new(machine, pid));
                self.accounts.add_process(process);
                self.witness.add_process(machine, pid);
            }
            Event::Host { machine, fact } => self.witness.add(machine, fact)?,
            Event::ProcessName { process, name } => self.process(process).name = Some(name),
            Event::Rank { process, rank } => self.process(process).rank = Some(rank),
            Event::Work(work) => self.add_work(&work, names)?,
            Event::Call(call) => self.add_call(&call, names)?,
            Event::OpenCall(call) => {
                self.cover(call.span);
                if self.accounts.selection.take_call(&call) {
                    self.count_call(&call);
                }
            }
            Event::Range(range) => self.add_range(range, names)?,
            Event::OpenRange(range) => {
                let span = Span { name: names.family(range.span.name), ..range.span };
                self.process(range.process).open_range(Range { span, ..range }, names);
            }
            Event::Sample(sample) => self.counters.add_sample(sample),
            Event::Trigger { process, time, trigger, reason } => {
                self.cover(Span::unnamed(time, time));
                if self.firings.len() < MAX_ROWS {
                    self.firings.push(Firing { process, time, trigger, reason });
                }
            }
            Event::ThreadTrace { process, span } => {
                self.cover(span);
                if self.thread_traces.len() < MAX_ROWS {
                    self.thread_traces.push((process, span));
                }
            }
            Event::Loss { process, kind, cause, count } => {
                self.process(process).has_loss = true;
                self.add_loss(kind, cause, count)?;
            }
            Event::TracingStopped { process, reason } => {
                self.process(process).has_loss = true;
                self.flaws.stopped.get_or_insert(reason);
            }
            Event::Flaw(Flaw::Gap) => self.flaws.has_gaps = true,
            Event::Flaw(Flaw::UnknownClock) => self.flaws.has_unknown_clocks = true,
            Event::Flaw(Flaw::EndsEarly) => self.flaws.ends_early = true,
            Event::Flaw(Flaw::Damage(sentence)) => self.flaws.damage.push(sentence.into()),
            Event::EndOfFile => self.end_file(names),
        }
        Ok(())
    }
}

impl Summary {
    /// Steps, stalls and collectives are still found from all the events.
    pub fn of(selection: Selection) -> Self {
        let mut summary = Self::default();
        summary.accounts.selection = selection;
        summary
    }

    /// Its report lists every stall. It is made faster, and has no totals, breakdown, skew or findings.
    pub fn for_stalls() -> Self {
        Self { is_for_stalls: true, ..Self::default() }
    }

    #[inline]
    fn cover(&mut self, span: Span) {
        self.extent.cover(span);
        self.file_end = self.file_end.max(span.end);
    }

    pub(super) fn end_file(&mut self, names: &Names) {
        self.accounts.end_file(names);
        let end = std::mem::take(&mut self.file_end);
        for (id, process) in (0..).zip(&mut self.processes) {
            let unrecorded = self.accounts.unrecorded(ProcessId(id));
            self.flaws.files_overlap |= process.end_file(end, unrecorded, names);
        }
    }

    fn process(&mut self, id: ProcessId) -> &mut Process {
        &mut self.processes[id.index()]
    }

    fn add_work(&mut self, work: &Work, names: &Names) -> Result<(), TooLarge> {
        self.cover(work.span);
        if !self.is_for_stalls && self.accounts.work(work, names) {
            self.count_work(work);
        }
        let process = &mut self.processes[work.process.index()];
        let units_before = process.units.len();
        process.work(work, names);
        self.lanes += process.units.len() - units_before;
        if self.lanes > MAX_ROWS {
            return Err(TOO_MANY_ROWS);
        }
        self.limit_memory(names)
    }

    fn count_work(&mut self, work: &Work) {
        let length = work.span.length();
        let report = &mut self.report;
        let (totals, count) = match work.kind {
            WorkKind::Kernel => (Some(&mut self.kernels), &mut report.kernels),
            WorkKind::Copy => (Some(&mut self.transfers), &mut report.copies),
            WorkKind::Memset => (Some(&mut self.transfers), &mut report.memsets),
            // A launch's unfinished kernels, of which none is known to be the one that runs.
            WorkKind::Graph if work.count > 1 => (None, &mut report.kernels),
            WorkKind::Graph => {
                report.graph_time_ns = report.graph_time_ns.saturating_add(length);
                (None, &mut report.graphs)
            }
        };
        *count = count.saturating_add(work.count);
        if let Some(totals) = totals {
            let total = totals.entry(work.span.name).or_default();
            total.add(work.count, length);
            total.bytes = total.bytes.saturating_add(work.bytes);
        }
        if work.kind == WorkKind::Kernel {
            report.kernel_time_ns = report.kernel_time_ns.saturating_add(length);
            self.counters.add_kernel(work.span.name, work.counters);
        }
        if let Some(range) = work.range {
            self.ranges.entry(range).or_default().add(work.count, length);
        }
        if work.is_unfinished {
            report.unfinished += 1;
        }
    }

    fn add_call(&mut self, call: &Call, names: &Names) -> Result<(), TooLarge> {
        self.cover(call.span);
        if !self.is_for_stalls && self.accounts.call(call, names) {
            self.count_call(call);
        }
        self.process(call.process).call(call, names);
        self.limit_memory(names)
    }

    fn count_call(&mut self, call: &Call) {
        self.report.api_calls += 1;
        let total = self.calls.entry(call.span.name).or_default();
        total.add(1, call.span.length());
        total.failed += u64::from(call.has_failed);
    }

    fn add_range(&mut self, range: Range, names: &mut Names) -> Result<(), TooLarge> {
        let Range { process, span, .. } = range;
        self.cover(span);
        let span = Span { name: names.family(span.name), ..span };
        if !self.is_for_stalls && self.accounts.range(process, span, names) {
            self.range_lengths.add(span);
        }
        self.process(process).range(Range { span, ..range }, names);
        self.limit_memory(names)
    }

    fn add_loss(&mut self, kind: NameId, cause: NameId, count: u64) -> Result<(), TooLarge> {
        self.report.lost = self.report.lost.saturating_add(count);
        let sum = self.losses.entry((kind, cause)).or_default();
        *sum = sum.saturating_add(count);
        if self.losses.len() > MAX_ROWS {
            return Err(TOO_MANY_ROWS);
        }
        Ok(())
    }

    fn limit_memory(&mut self, names: &Names) -> Result<(), TooLarge> {
        self.spans += 1;
        if self.spans.is_multiple_of(SPANS_BETWEEN_CHECKS) {
            return self.share_memory(names);
        }
        Ok(())
    }

    /// Gives each process an equal share of any budget that they have exceeded together.
    #[cold]
    fn share_memory(&mut self, names: &Names) -> Result<(), TooLarge> {
        self.accounts.share_memory(names);
        for (id, process) in (0..).zip(&mut self.processes) {
            process.collect(self.accounts.unrecorded(ProcessId(id)), names);
        }
        let held = |bytes: fn(&Process) -> usize| self.processes.iter().map(bytes).sum::<usize>();
        let evidence_bytes = held(Process::evidence_bytes);
        let tracker_bytes = held(Process::tracker_bytes);
        let collective_bytes = held(|process| process.collectives.held_bytes());
        let processes = self.processes.len();
        for process in &mut self.processes {
            if tracker_bytes > MAX_TRACKER_BYTES {
                process
                    .shrink_tracker(share(MAX_TRACKER_BYTES, 2 * (processes + self.lanes)), names);
            }
            if evidence_bytes > MAX_EVIDENCE_BYTES {
                let bytes = MAX_EVIDENCE_BYTES / 2 / self.lanes.max(1);
                self.flaws.has_dropped_episodes |= process.shrink_evidence(bytes);
            }
            if collective_bytes > MAX_COLLECTIVE_BYTES {
                process.collectives.thin(share(MAX_COLLECTIVE_BYTES, processes));
            }
        }
        Ok(())
    }
}

/// How many spans each list may keep. They get a quarter of the budget, so that they can double and
/// still be within it.
fn share(budget_bytes: usize, lists: usize) -> usize {
    budget_bytes / 4 / size_of::<Span>() / lists
}
