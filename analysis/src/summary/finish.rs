//! Turns the sums into a report.

use super::process::{Rank, Stepping};
use super::sentence::Narrator;
use super::skew;
use super::stalls::Evidence;
use super::steps::Steps;
use super::sums::{Summary, Total, Totals};
use crate::events::ProcessId;
use crate::names::Names;
use crate::report::{
    Breakdown, GpuRow, LossRow, Percentiles, RankRow, Report, Row, Stall, StepTimes, ThreadTrace,
    Trigger, utc,
};
use crate::spans::{Span, Timed};
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::range_family::range_family;
use gputrail_model::vocabulary::RANGE_SEPARATOR;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Only a range this near the outside of a path counts as one that launches work.
const MAX_STEP_DEPTH: usize = 16;

impl Summary {
    /// `names` are those that the events came with.
    pub fn finish(mut self, names: &Names) -> Report {
        self.accounts.end_file(names);
        let simulated = self.is_simulated(names);
        let mut rank_numbers: Vec<_> = self.processes.iter().map(|process| process.rank).collect();
        let mut ranks = self.take_ranks(names);
        for rank in &ranks {
            rank_numbers[rank.id.index()] = Some(rank.number);
        }
        let collectives = skew::match_ranks(&mut ranks, names);
        let lateness = collectives.as_ref().map_or(&[][..], |found| &found.arrived_last);
        let (steps, step_points) = pooled_steps(&ranks, names).unzip();
        let losses = self.loss_rows(names);
        let stalls = self.stalls(&ranks, steps.as_ref().map(|steps| steps.times), names);
        let mut report = Report {
            start_ns: self.extent.span().start,
            start_time: self
                .wall_clock
                .and_then(|offset| utc(self.extent.span().start.wrapping_add(offset))),
            duration_ns: self.extent.span().length(),
            simulated,
            warnings: self.warnings(&losses, names),
            hosts: self.hosts(),
            triggers: self.trigger_rows(&rank_numbers, names),
            stall_count: stalls.len() as u64,
            stalls,
            steps,
            step_points: step_points.unwrap_or_default(),
            ranks: rank_rows(&ranks, lateness, names),
            gpus: self.gpu_rows(&ranks, names),
            top_kernels: self.kernel_rows(names),
            transfers: rows(&self.transfers, names),
            api: rows(&self.calls, names),
            ranges: with_outer_ranges(&self.ranges, names),
            range_times: self.range_lengths.rows(names),
            samples: self.counters.samples(names, |machine| self.one_of_several_hosts(machine)),
            thread_traces: self.thread_trace_rows(&rank_numbers),
            collectives,
            losses,
            ..self.report
        };
        self.accounts.complete(&mut report, |process, _| step_spans(&ranks, process), names);
        report
    }

    /// Turns the processes that ran GPU work into ranks, in order of their numbers.
    fn take_ranks(&mut self, names: &Names) -> Vec<Rank> {
        let mut ranges_with_work = FxHashSet::default();
        for &path in self.ranges.keys() {
            let ranges = names.text(path).split(RANGE_SEPARATOR).take(MAX_STEP_DEPTH);
            ranges_with_work.extend(ranges.map(range_family));
        }
        let has_work = |name| ranges_with_work.contains(names.text(name));
        let end = self.extent.span().end;
        let mut ranks = Vec::new();
        for (id, process) in (0..).zip(std::mem::take(&mut self.processes)) {
            if let Some(rank) = process.into_rank(ProcessId(id), end, names, has_work) {
                ranks.push(Rank { host: self.one_of_several_hosts(rank.machine), ..rank });
            }
        }
        ranks.sort_by_key(|rank| (rank.number, rank.machine, rank.pid));
        ranks
    }

    fn stalls(&self, ranks: &[Rank], steps: Option<Percentiles>, names: &Names) -> Vec<Stall> {
        let Span { start, end, .. } = self.extent.span();
        let usual = |span, has_ended| self.usual_length(span, has_ended);
        let was_triggered = !self.firings.is_empty();
        let evidence = Evidence { ranks, names, steps, end, was_triggered, usual: &usual };
        let narrator = Narrator {
            evidence: &evidence,
            start,
            wall_clock: self.wall_clock,
            has_gaps: self.flaws.has_gaps,
        };
        evidence.stalls().iter().map(|found| narrator.stall(found)).collect()
    }

    /// The mean of the other finished instances of a kernel, a copy or a call, if there are several.
    fn usual_length(&self, span: Span, has_ended: bool) -> Option<u64> {
        let all = [&self.kernels, &self.transfers, &self.calls]
            .into_iter()
            .find_map(|totals| totals.get(&span.name))?;
        let mut left_out = self.unfinished.get(&span.name).copied().unwrap_or_default();
        if has_ended {
            left_out.add(1, span.length());
        }
        let count = all.count.checked_sub(left_out.count).filter(|&count| count > 1)?;
        Some(all.time.saturating_sub(left_out.time) / count)
    }

    fn host_name(&self, machine: u32) -> Option<String> {
        match self.machines.get(&machine).and_then(|machine| machine.name.clone()) {
            None if self.machines.len() > 1 => Some(format!("machine {machine}")),
            name => name,
        }
    }

    fn one_of_several_hosts(&self, machine: u32) -> Option<String> {
        if self.machines.len() > 1 { self.host_name(machine) } else { None }
    }

    fn hosts(&self) -> Vec<String> {
        let mut hosts: Vec<_> = self.machines.keys().filter_map(|&id| self.host_name(id)).collect();
        hosts.sort();
        hosts
    }

    fn is_simulated(&self, names: &Names) -> bool {
        let mut programs = self.processes.iter().filter_map(|process| process.name);
        self.models.values().any(|&model| names.text(model).contains("(simulated)"))
            || programs.any(|name| names.text(name) == "gputrail-sim")
    }

    fn kernel_rows(&self, names: &Names) -> Vec<Row> {
        sorted(self.kernels.iter().map(|(&name, total)| {
            Row {
                signature: Some(names.signature(name))
                    .filter(|&whole| whole != names.text(name))
                    .map(str::to_owned),
                counters: self.counters.of_kernel(name, names),
                ..total.row(names.owned(name))
            }
        }))
    }

    /// `rank_numbers` has an entry for each process.
    fn trigger_rows(&self, rank_numbers: &[Option<u32>], names: &Names) -> Vec<Trigger> {
        let mut rows = Vec::new();
        for firing in &self.firings {
            rows.push(Trigger {
                rank: rank_numbers[firing.process.index()],
                time_ns: firing.time,
                trigger: names.owned(firing.trigger),
                reason: names.owned(firing.reason),
            });
        }
        rows.sort_by_key(|row| row.time_ns);
        rows
    }

    /// `rank_numbers` has an entry for each process.
    fn thread_trace_rows(&self, rank_numbers: &[Option<u32>]) -> Vec<ThreadTrace> {
        let rows = self.thread_traces.iter().map(|&(process, span)| ThreadTrace {
            rank: rank_numbers[process.index()],
            start_ns: span.start,
            duration_ns: span.length(),
        });
        rows.collect()
    }

    fn gpu_rows(&self, ranks: &[Rank], names: &Names) -> Vec<GpuRow> {
        let mut rows = Vec::new();
        for rank in ranks {
            for (gpu_id, ledger) in self.accounts.ledgers(rank.id) {
                let model = self.models.get(&(rank.machine, gpu_id));
                let breakdown = ledger.breakdown();
                rows.push(GpuRow {
                    gpu_id,
                    model: model.map(|&model| names.owned(model)),
                    host: rank.host.clone(),
                    pid: rank.pid,
                    process: rank.name.map(|name| names.owned(name)),
                    rank: rank.is_labelled.then_some(rank.number),
                    busy_ns: breakdown.busy_ns(),
                    span_ns: ledger.extent.span().length(),
                    breakdown,
                });
            }
        }
        rows.sort_by(|a, b| (&a.host, a.gpu_id, a.pid).cmp(&(&b.host, b.gpu_id, b.pid)));
        rows
    }

    fn loss_rows(&self, names: &Names) -> Vec<LossRow> {
        let mut rows = Vec::new();
        for (&(kind, cause), &count) in &self.losses {
            rows.push(LossRow { kind: names.owned(kind), cause: names.owned(cause), count });
        }
        rows.sort_by(|a, b| (b.count, &a.kind, &a.cause).cmp(&(a.count, &b.kind, &b.cause)));
        rows
    }

    fn warnings(&self, losses: &[LossRow], names: &Names) -> Vec<String> {
        let flaws = &self.flaws;
        let mut warnings = flaws.damage.clone();
        if let Some(reason) = flaws.stopped {
            let reason = names.text(reason);
            warnings.push(format!("Tracing stopped in a process while it ran on: {reason}."));
        }
        let sentences = [
            (
                flaws.has_gaps,
                "The daemon's buffer wrapped or overflowed, so some events are missing and not counted.",
            ),
            (
                flaws.ends_early,
                "A process's trace ends early: it was killed, called _exit or is still running, or its file could not be written.",
            ),
            (
                losses.iter().any(counts_buffers),
                "Whole buffers of the vendor's were lost and count as one record each, so the loss is at least as shown.",
            ),
            (
                flaws.has_unknown_clocks,
                "Some events are on a clock that no snapshot describes, and are not counted.",
            ),
            (
                flaws.mixes_boots,
                "The trace joins files from several machines or boots as if they shared a clock; `gputrail merge` aligns them.",
            ),
            (
                flaws.files_overlap,
                "Two files hold the same process at the same time, so what they share counts twice; merge one file of each process.",
            ),
            (
                self.counters.has_overflowed,
                "The trace has too many kernels and counters, so some counters are left out.",
            ),
        ];
        for (applies, sentence) in sentences {
            if applies {
                warnings.push(sentence.to_owned());
            }
        }
        warnings
    }
}

/// Whether a loss is of whole buffers, whose records nobody could count.
fn counts_buffers(loss: &LossRow) -> bool {
    let causes = [Cause::HeldBack.name(), Cause::Unreadable.name()];
    loss.kind == Kind::Unknown.name() && causes.contains(&loss.cause.as_str())
}

fn rows(totals: &Totals, names: &Names) -> Vec<Row> {
    sorted(totals.iter().map(|(&name, total)| total.row(names.owned(name))))
}

impl Total {
    fn row(&self, name: String) -> Row {
        Row {
            name,
            signature: None,
            count: self.count,
            time_ns: self.time,
            bytes: self.bytes,
            failed: self.failed,
            counters: Vec::new(),
        }
    }
}

fn step_times(stepping: &Stepping, names: &Names) -> StepTimes {
    StepTimes {
        source: stepping.source,
        range: stepping.range.map(|name| names.owned(name)),
        times: stepping.times,
    }
}

/// Over the ranks whose steps are of the best kind that any has, with the points to plot.
fn pooled_steps(ranks: &[Rank], names: &Names) -> Option<(StepTimes, Vec<(u64, u64)>)> {
    let all = || ranks.iter().filter_map(|rank| rank.stepping.as_ref());
    let (best, mut pool) = (all().min_by_key(|stepping| stepping.source)?, Steps::default());
    let alike =
        all().filter(|stepping| (stepping.source, stepping.range) == (best.source, best.range));
    alike.for_each(|stepping| pool.pool(&stepping.steps));
    Some((
        StepTimes { times: pool.lengths.percentiles(), ..step_times(best, names) },
        pool.points(),
    ))
}

fn step_spans(ranks: &[Rank], process: ProcessId) -> Vec<Span> {
    let stepping =
        ranks.iter().find(|rank| rank.id == process).and_then(|rank| rank.stepping.as_ref());
    let points = stepping.into_iter().flat_map(|stepping| stepping.steps.points());
    points.map(|(start, length)| Span::unnamed(start, start.saturating_add(length))).collect()
}

fn rank_rows(ranks: &[Rank], lateness: &[(u64, u64)], names: &Names) -> Vec<RankRow> {
    let lateness = lateness.iter().copied().chain(std::iter::repeat((0, 0)));
    let rows = ranks.iter().zip(lateness).map(|(rank, (arrived_last, late_ns))| RankRow {
        rank: rank.number,
        named_by: if rank.is_labelled { "label" } else { "gpu" },
        host: rank.host.clone(),
        pid: rank.pid,
        steps: rank.stepping.as_ref().map(|stepping| step_times(stepping, names)),
        arrived_last,
        late_ns,
        breakdown: Breakdown::default(),
        process: rank.id,
    });
    rows.collect()
}

fn sorted(rows: impl Iterator<Item = Row>) -> Vec<Row> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| (b.time_ns, &a.name).cmp(&(a.time_ns, &b.name)));
    rows
}

/// Adds each path's work to the ranges around it too.
fn with_outer_ranges(innermost: &Totals, names: &Names) -> Vec<Row> {
    const MAX_PATHS: usize = 1 << 16;
    let mut totals: Vec<_> =
        innermost.iter().map(|(&path, total)| (names.text(path), total)).collect();
    totals.sort_by_key(|&(path, total)| (Reverse(total.time), path));
    let mut paths = BTreeMap::<&str, Total>::new();
    for (path, total) in totals {
        for outer in path.match_indices(RANGE_SEPARATOR).map(|(end, _)| &path[..end]).chain([path])
        {
            if paths.len() < MAX_PATHS || paths.contains_key(outer) {
                paths.entry(outer).or_default().add(total.count, total.time);
            }
        }
    }
    sorted(paths.into_iter().map(|(path, total)| total.row(path.to_owned())))
}
