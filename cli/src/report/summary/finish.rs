//! Turns the sums into a report.

use super::{Summary, Table, Total};
use crate::report::findings::{
    GpuRow, LossRow, RankRow, Report, Row, StepTimes, ThreadTrace, Trigger,
};
use crate::report::names::{NameId, Names};
use crate::report::process::{ProcessId, Rank, Stepping};
use crate::report::sentence::Narrator;
use crate::report::spans::{Span, Timed};
use crate::report::stalls::Evidence;
use crate::report::steps::Steps;
use crate::report::{collectives, idle};
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::vocabulary::RANGE_SEPARATOR;
use gputrail_model::vocabulary::range_family;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::collections::BTreeMap;

impl Summary {
    pub fn finish(mut self) -> Report {
        let (labels, simulated) = (
            self.processes.iter().map(|process| process.rank).collect::<Vec<_>>(),
            self.is_simulated(),
        );
        let mut ranks = self.take_ranks();
        let (names, extent) = (&self.names, self.extent.span());
        let collectives = collectives::match_ranks(&mut ranks, names);
        let (steps, step_points) = pooled_steps(&ranks, names).unzip();
        let usual = |span, has_ended| self.usual_length(span, has_ended);
        let times = steps.as_ref().map(|steps| steps.times);
        let evidence = Evidence {
            ranks: &ranks,
            names,
            steps: times,
            end: extent.end,
            was_triggered: !self.triggers.is_empty(),
            usual: &usual,
        };
        let narrator =
            Narrator { evidence: &evidence, start: extent.start, has_gaps: self.has_gaps };
        let rank_of = |process: ProcessId| {
            let rank = ranks.iter().find(|rank| rank.id == process);
            rank.map(|rank| rank.number).or(labels[process.0 as usize])
        };
        let mut triggers: Vec<_> = self
            .triggers
            .iter()
            .map(|&(process, time_ns, trigger, reason)| Trigger {
                rank: rank_of(process),
                time_ns,
                trigger: names.owned(trigger),
                reason: names.owned(reason),
            })
            .collect();
        triggers.sort_by_key(|trigger| trigger.time_ns);
        let thread_traces = self.thread_traces.iter().map(|&(process, span)| ThreadTrace {
            rank: rank_of(process),
            start_ns: span.start,
            duration_ns: span.length(),
        });
        let lateness = collectives.as_ref().map_or(&[][..], |found| &found.arrived_last);
        let losses = self.loss_rows();
        let rows =
            |table: &Table| sorted(table.iter().map(|(&name, total)| total.row(names.owned(name))));
        let kernels = self.kernels.iter().map(|(&name, total)| Row {
            counters: self.counters.of_kernel(name, names),
            ..total.row(names.owned(name))
        });
        Report {
            start_ns: extent.start,
            duration_ns: extent.length(),
            simulated,
            warnings: self.warnings(&losses),
            hosts: self.hosts(),
            triggers,
            stalls: evidence.stalls().iter().map(|found| narrator.stall(found)).collect(),
            steps,
            step_points: step_points.unwrap_or_default(),
            ranks: rank_rows(&ranks, lateness, names),
            gpus: self.gpu_rows(&ranks),
            idle: idle::totals(&ranks),
            idle_gaps: idle::longest_gaps(&ranks, names),
            top_kernels: sorted(kernels),
            transfers: rows(&self.transfers),
            api: rows(&self.api),
            ranges: with_outer_ranges(&self.ranges, names),
            samples: self.counters.samples(names, |machine| self.one_of_several_hosts(machine)),
            thread_traces: thread_traces.collect(),
            collectives,
            losses,
            ..self.report
        }
    }

    /// In order of their numbers.
    fn take_ranks(&mut self) -> Vec<Rank> {
        let (processes, names) = (std::mem::take(&mut self.processes), &self.names);
        let paths = self.ranges.keys().map(|&path| names.text(path));
        let with_work: FxHashSet<_> =
            paths.flat_map(|path| path.split(RANGE_SEPARATOR).take(16)).map(range_family).collect();
        let has_work = |name| with_work.contains(names.text(name));
        let end = self.extent.span().end;
        let ranks = (0..)
            .zip(processes)
            .filter_map(|(id, process)| process.into_rank(ProcessId(id), end, names, has_work));
        let mut ranks: Vec<_> = ranks
            .map(|rank| Rank { host: self.one_of_several_hosts(rank.machine), ..rank })
            .collect();
        ranks.sort_by_key(|rank| (rank.number, rank.machine, rank.pid));
        ranks
    }

    fn host_name(&self, machine: u32) -> Option<String> {
        let name = self.machines.get(&machine).and_then(|machine| machine.name.clone());
        name.or_else(|| (self.machines.len() > 1).then(|| format!("machine {machine}")))
    }

    fn one_of_several_hosts(&self, machine: u32) -> Option<String> {
        self.host_name(machine).filter(|_| self.machines.len() > 1)
    }

    fn hosts(&self) -> Vec<String> {
        let mut hosts: Vec<_> = self.machines.keys().filter_map(|&id| self.host_name(id)).collect();
        hosts.sort();
        hosts
    }

    fn is_simulated(&self) -> bool {
        let mut programs = self.processes.iter().filter_map(|process| process.name);
        self.models.values().any(|&model| self.names.text(model).contains("(simulated)"))
            || programs.any(|name| self.names.text(name) == "gputrail-sim")
    }

    /// The mean of the other finished instances of a kernel, a copy or a call, if there are several.
    fn usual_length(&self, span: Span, has_ended: bool) -> Option<u64> {
        let all = [&self.kernels, &self.transfers, &self.api]
            .into_iter()
            .find_map(|table| table.get(&span.name))?;
        let mut left_out = self.unfinished.get(&span.name).copied().unwrap_or_default();
        if has_ended {
            left_out.add(1, span.length());
        }
        let count = all.count.checked_sub(left_out.count).filter(|&count| count > 1)?;
        Some(all.time.saturating_sub(left_out.time) / count)
    }

    fn gpu_rows(&self, ranks: &[Rank]) -> Vec<GpuRow> {
        let (text, mut rows) = (|name: NameId| self.names.owned(name), Vec::new());
        for rank in ranks {
            rows.extend(rank.lanes.iter().map(|lane| GpuRow {
                gpu_id: lane.gpu,
                model: self.models.get(&(rank.machine, lane.gpu)).copied().map(text),
                host: rank.host.clone(),
                pid: rank.pid,
                process: rank.name.map(text),
                rank: rank.is_labelled.then_some(rank.number),
                busy_ns: lane.busy_ns.min(lane.extent.span().length()),
                span_ns: lane.extent.span().length(),
            }));
        }
        rows.sort_by(|a, b| (&a.host, a.gpu_id, a.pid).cmp(&(&b.host, b.gpu_id, b.pid)));
        rows
    }

    fn loss_rows(&self) -> Vec<LossRow> {
        let row = |(&(kind, cause), &count)| LossRow {
            kind: self.names.owned(kind),
            cause: self.names.owned(cause),
            count,
        };
        let mut losses: Vec<_> = self.losses.iter().map(row).collect();
        losses.sort_by(|a, b| (b.count, &a.kind, &a.cause).cmp(&(a.count, &b.kind, &b.cause)));
        losses
    }

    fn warnings(&self, losses: &[LossRow]) -> Vec<String> {
        let counts_buffers = |loss: &LossRow| {
            loss.kind == Kind::Unknown.name()
                && [Cause::HeldBack, Cause::Unreadable]
                    .iter()
                    .any(|cause| loss.cause == cause.name())
        };
        let warnings = [
            (
                self.has_gaps,
                "The daemon's buffer wrapped or overflowed, so some events are missing and not counted.",
            ),
            (
                self.unclosed_files > 0,
                "A process's trace ends early: it was killed, called _exit or is still running, or its file could not be written.",
            ),
            (
                losses.iter().any(counts_buffers),
                "Whole buffers of the vendor's were lost and count as one record each, so the loss is at least as shown.",
            ),
            (
                self.has_unknown_clocks,
                "Some events are on a clock that no snapshot describes, and are not counted.",
            ),
            (
                self.mixes_boots,
                "The trace joins files from several machines or boots as if they shared a clock; `gputrail merge` aligns them.",
            ),
            (
                self.files_overlap,
                "Two files hold the same process at the same time, so what they share counts twice; merge one file of each process.",
            ),
            (
                self.counters.has_overflowed,
                "The trace has too many kernels and counters, so some counters are left out.",
            ),
        ];
        let applying = warnings.into_iter().filter(|(applies, _)| *applies);
        let stopped = self.stopped.map(|why| {
            format!("Tracing stopped in a process while it ran on: {}.", self.names.text(why))
        });
        let texts = applying.map(|(_, text)| text.to_owned());
        self.damage.iter().cloned().chain(stopped).chain(texts).collect()
    }
}

impl Total {
    fn row(&self, name: String) -> Row {
        Row {
            name,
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
fn with_outer_ranges(innermost: &Table, names: &Names) -> Vec<Row> {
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
