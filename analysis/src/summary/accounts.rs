//! The part of a summary that says where each GPU's time went.

use super::steps::Tally;
use crate::account::ledger::{GAPS_LISTED, Ledger};
use crate::account::sweep::Sweep;
use crate::events::{Call, ProcessId, Work};
use crate::findings::{self, Unit};
use crate::host_state::HostState;
use crate::names::Names;
use crate::report::{GapRow, IdleRow, RankRow, Recorded, Report, StepRow, UnitSteps};
use crate::selection::Selection;
use crate::spans::{Span, Timed};
use crate::unrecorded::Unrecorded;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// For the logs of all GPUs together.
const MAX_LOG_BYTES: usize = 32 << 20;
const MAX_STEP_ROWS: usize = 1 << 16;

#[derive(Default)]
pub struct Accounts {
    pub selection: Selection,
    /// By process.
    sweeps: Vec<Sweep<Ledger>>,
}

impl Accounts {
    pub fn add_process(&mut self, process: ProcessId) {
        self.sweeps.push(Sweep::new(self.selection.times(process).map(<[Span]>::to_vec)));
    }

    /// Gives whether the work is selected.
    #[inline]
    pub fn work(&mut self, work: &Work, names: &Names) -> bool {
        let sweep = &mut self.sweeps[work.process.index()];
        if !sweep.has_lane(work.gpu) && self.selection.has_process(work.process) {
            sweep.add_lane(work.gpu, Ledger::default());
        }
        let is_selected = self.selection.has_work(work, names);
        sweep.work(work, is_selected, names);
        is_selected
    }

    /// Gives whether the call is selected.
    #[inline]
    pub fn call(&mut self, call: &Call, names: &Names) -> bool {
        self.sweeps[call.process.index()].call(call, names);
        self.selection.take_call(call)
    }

    /// Gives whether the range is selected.
    pub fn range(&mut self, process: ProcessId, range: Span, names: &Names) -> bool {
        self.sweeps[process.index()].range(range, names);
        self.selection.has_moment(process, range.start)
    }

    pub fn unrecorded(&mut self, process: ProcessId) -> &mut Unrecorded {
        &mut self.sweeps[process.index()].unrecorded
    }

    pub fn has_too_many_excerpts(&self) -> bool {
        self.sweeps.iter().any(|sweep| sweep.unrecorded.inexact_from().is_some())
    }

    pub fn end_file(&mut self, names: &Names) {
        for sweep in &mut self.sweeps {
            sweep.end_file(names);
        }
    }

    pub fn share_memory(&mut self, names: &Names) {
        Sweep::share_memory(&mut self.sweeps, names);
        let lanes = self.sweeps.iter_mut().flat_map(|sweep| &mut sweep.lanes);
        let mut logs: Vec<_> = lanes.map(|lane| &mut lane.observer.log).collect();
        let share = MAX_LOG_BYTES / logs.len().max(1);
        for log in logs.iter_mut().filter(|log| log.held_bytes() > share) {
            log.stop();
        }
    }

    /// For each GPU that the process has used, if it is selected.
    pub fn ledgers(&self, process: ProcessId) -> impl Iterator<Item = (u32, &Ledger)> {
        self.sweeps[process.index()].lanes.iter().map(|lane| (lane.gpu, &lane.observer))
    }

    /// Adds to a report that has its ranks, its stalls and its collectives, and takes out of it what is
    /// not selected. `steps` gives those of a process on a GPU.
    pub fn complete<'a>(
        &self,
        report: &mut Report,
        steps: impl Fn(ProcessId, u32) -> Option<&'a Tally>,
        names: &Names,
    ) {
        for rank in &mut report.ranks {
            rank.breakdown = self.ledgers(rank.process).map(|(_, ledger)| ledger.breakdown()).sum();
        }
        report.breakdown = report.ranks.iter().map(|rank| rank.breakdown).sum();
        report.idle = idle_rows(&self.units(&report.ranks));
        report.idle_gaps = gap_rows(&self.units(&report.ranks), names);
        for unit in self.units(&report.ranks) {
            let Unit { rank, gpu, ledger } = unit;
            let steps = steps(rank.process, gpu);
            let unrecorded = &self.sweeps[rank.process.index()].unrecorded;
            // A step's other work is not in the log, and would pass for idle time.
            if let Some(steps) = steps.filter(|_| !self.selection.keeps_to_ranges()) {
                let mut first = apart(steps.spans.clone());
                first.truncate(MAX_STEP_ROWS / report.gpus.len().max(1));
                report.step_breakdown.extend(step_rows(&unit, &first, unrecorded));
            }
            let spans = apart(steps.map(|steps| steps.sample.steps()).unwrap_or_default());
            report.unit_steps.push(UnitSteps {
                process: rank.process,
                gpu,
                rank: rank.rank,
                whole: Recorded { span: ledger.extent.span(), length: ledger.breakdown().total_ns },
                steps: spans.into_iter().map(|span| recorded(span, unrecorded)).collect(),
            });
        }
        self.add_findings(report, names);
        report.ranks.retain(|rank| self.selection.has_process(rank.process));
    }

    fn add_findings(&self, report: &mut Report, names: &Names) {
        let selected = report.ranks.iter().filter(|rank| self.selection.has_process(rank.process));
        let selected: BTreeSet<_> = selected.map(|rank| rank.rank).collect();
        if self.selection.keeps_to_ranges() {
            // These are sums over the whole run.
            report.recurring.clear();
            report.collectives = None;
            for rank in &mut report.ranks {
                rank.arrived_last = 0;
                rank.late_ns = 0;
            }
            report.stalls.retain(|stall| self.selection.meets(stall.process, stall.span()));
            report.stall_count = report.stalls.len() as u64;
        }
        // The stalls of the other ranks are still there, since the selected ones waited for them.
        let mut findings = findings::find(report, &self.units(&report.ranks), names);
        findings.retain(|finding| selected.contains(&finding.rank));
        report.findings = findings;
        report.recurring.retain(|group| selected.contains(&group.rank));
        let listed = report.stalls.len();
        report.stalls.retain(|stall| self.selection.has_process(stall.process));
        if report.stalls.len() < listed {
            report.stall_count = report.stalls.len() as u64;
        }
    }

    fn units<'a>(&'a self, ranks: &'a [RankRow]) -> Vec<Unit<'a>> {
        let of_rank = |rank: &'a RankRow| {
            self.ledgers(rank.process).map(move |(gpu, ledger)| Unit { rank, gpu, ledger })
        };
        ranks.iter().flat_map(of_rank).collect()
    }
}

/// Puts steps in order, and ends each no later than the next begins.
fn apart(mut steps: Vec<Span>) -> Vec<Span> {
    steps.sort_by_key(|step| step.start);
    for next in 1..steps.len() {
        steps[next - 1].end = steps[next - 1].end.min(steps[next].start);
    }
    steps.retain(|step| step.length() > 0);
    steps
}

fn recorded(span: Span, unrecorded: &Unrecorded) -> Recorded {
    Recorded { span, length: span.length() - unrecorded.time_in(span) }
}

fn step_rows(unit: &Unit, steps: &[Span], unrecorded: &Unrecorded) -> Vec<StepRow> {
    let rows = steps.iter().zip(unit.ledger.log.cover(steps)).map(|(&step, coverage)| StepRow {
        rank: unit.rank.rank,
        gpu_id: unit.gpu,
        start_ns: step.start,
        breakdown: coverage.breakdown(recorded(step, unrecorded).length),
        process: unit.rank.process,
    });
    rows.collect()
}

fn idle_rows(units: &[Unit]) -> Vec<IdleRow> {
    let mut rows =
        Vec::from(HostState::ALL.map(|host_in| IdleRow { host_in, count: 0, time_ns: 0 }));
    for unit in units {
        for (row, gaps) in rows.iter_mut().zip(unit.ledger.states) {
            row.count += gaps.count;
            row.time_ns = row.time_ns.saturating_add(gaps.time_ns);
        }
    }
    rows.retain(|row| row.count > 0);
    rows.sort_by_key(|row| Reverse(row.time_ns));
    rows
}

fn gap_rows(units: &[Unit], names: &Names) -> Vec<GapRow> {
    let mut gaps = Vec::new();
    for unit in units {
        gaps.extend(unit.ledger.longest_gaps.items().iter().map(|gap| (unit, gap)));
    }
    gaps.sort_by_key(|(_, gap)| (Reverse(gap.length()), gap.span.start));
    let rows = gaps.into_iter().take(GAPS_LISTED).map(|(unit, gap)| GapRow {
        rank: unit.rank.rank,
        gpu_id: unit.gpu,
        start_ns: gap.span.start,
        duration_ns: gap.length(),
        host_in: gap.state,
        call: gap.call.map(|call| names.owned(call)),
    });
    rows.collect()
}
