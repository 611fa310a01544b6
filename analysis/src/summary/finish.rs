//! Turns the sums into a report.

use super::process::{Rank, pooled_steps};
use super::skew;
use super::steps::Tally;
use super::sums::{Summary, Total, Totals};
use crate::detector;
use crate::events::ProcessId;
use crate::names::Names;
use crate::report::{Breakdown, GpuRow, LossRow, RankRow, Report, Row, ThreadTrace, Trigger, utc};
use crate::spans::Timed;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::vocabulary::RANGE_SEPARATOR;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const STALLS_LISTED: usize = 128;

impl Summary {
    /// `names` are those that the events came with.
    pub fn finish(mut self, names: &Names) -> Report {
        self.end_file(names);
        let stalls = self.take_stalls(names);
        let simulated = self.is_simulated(names);
        let mut rank_numbers: Vec<_> = self.processes.iter().map(|process| process.rank).collect();
        let mut ranks = self.take_ranks();
        for rank in &ranks {
            rank_numbers[rank.id.index()] = Some(rank.number);
        }
        let collectives =
            if self.is_for_stalls { None } else { skew::match_ranks(&mut ranks, names) };
        let lateness = collectives.as_ref().map_or(&[][..], |found| &found.arrived_last);
        let (steps, step_points) = pooled_steps(ranks.iter()).unzip();
        let losses = self.loss_rows(names);
        let mut report = Report {
            start_ns: self.extent.span().start,
            start_time: self
                .wall_clock
                // A trace with no event has no start.
                .filter(|_| self.extent.span().end > 0)
                .and_then(|offset| utc(self.extent.span().start.wrapping_add(offset))),
            duration_ns: self.extent.span().length(),
            simulated,
            warnings: self.warnings(&losses, names),
            hosts: self.hosts(),
            triggers: self.trigger_rows(&rank_numbers, names),
            stall_count: stalls.len() as u64,
            recurring: detector::recurring(&stalls, self.extent.span().length()),
            stalls,
            steps,
            step_points: step_points.unwrap_or_default(),
            has_stacks: self.witness.has_stacks,
            ranks: rank_rows(&ranks, lateness),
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
        if !self.is_for_stalls {
            self.accounts.complete(
                &mut report,
                |process, gpu| steps_of(&ranks, process, gpu),
                names,
            );
            report.stalls.truncate(STALLS_LISTED);
        }
        report
    }

    /// Turns the processes that ran GPU work into ranks, in order of their numbers.
    fn take_ranks(&mut self) -> Vec<Rank> {
        let mut ranks = Vec::new();
        for (id, process) in (0..).zip(std::mem::take(&mut self.processes)) {
            let host = self.one_of_several_hosts(process.machine);
            ranks.extend(process.into_rank(ProcessId(id), host));
        }
        ranks.sort_by_key(|rank| (rank.number, rank.machine, rank.pid));
        ranks
    }

    fn host_name(&self, machine: u32) -> Option<String> {
        match self.machines.get(&machine).and_then(|machine| machine.name.clone()) {
            None if self.machines.len() > 1 => Some(format!("machine {machine}")),
            name => name,
        }
    }

    pub(super) fn one_of_several_hosts(&self, machine: u32) -> Option<String> {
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
                self.witness.has_forgotten,
                "There are too many samples of the hosts to keep, so the earliest stalls have no stack.",
            ),
            (
                flaws.files_overlap,
                "Two files hold the same process at the same time, so what they share counts twice; merge one file of each process.",
            ),
            (
                flaws.has_dropped_episodes,
                "The trace has too many long gaps, waits and kernels, so the shortest stalls may be left out.",
            ),
            (
                self.accounts.has_too_many_excerpts(),
                "The trace has too many chosen ranges, so the steps, gaps and stalls of the later ones are left out.",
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

fn steps_of(ranks: &[Rank], process: ProcessId, gpu: u32) -> Option<&Tally> {
    ranks.iter().find(|rank| rank.id == process)?.steps.get(&gpu)?.best()
}

fn rank_rows(ranks: &[Rank], lateness: &[(u64, u64)]) -> Vec<RankRow> {
    let lateness = lateness.iter().copied().chain(std::iter::repeat((0, 0)));
    let rows = ranks.iter().zip(lateness).map(|(rank, (arrived_last, late_ns))| RankRow {
        rank: rank.number,
        named_by: if rank.is_labelled { "label" } else { "gpu" },
        host: rank.host.clone(),
        pid: rank.pid,
        steps: pooled_steps([rank].into_iter()).map(|(times, _)| times),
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
