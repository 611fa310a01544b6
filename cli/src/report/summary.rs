//! Adds a trace's events up into a report.

use super::busy::Busy;
use super::names::{NameId, Names};
use super::packets::Rejection;
use super::stalls::{Evidence, Span, Stall};
use gputrail::loss::{Cause, Kind};
use gputrail::vocabulary::RANGE_SEPARATOR;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Processes, GPUs of processes, and kinds of loss, each.
const MAX_ROWS: usize = 4096;
/// Intervals and spans kept over all processes: about 64 MiB.
const MAX_HELD: usize = 4 << 20;
const EVENTS_BETWEEN_CHECKS: u64 = 1 << 16;

/// Its JSON keys are a public interface. Each list is sorted, with the most time first.
#[derive(Serialize, Default, Debug)]
pub struct Report {
    pub kernels: u64,
    pub copies: u64,
    pub memsets: u64,
    pub api_calls: u64,
    pub kernel_time_ns: u64,
    pub lost: u64,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub simulated: bool,
    /// Why the figures may not cover the whole recording.
    pub warnings: Vec<String>,
    pub stalls: Vec<Stall>,
    pub gpus: Vec<GpuRow>,
    pub top_kernels: Vec<Row>,
    pub transfers: Vec<Row>,
    pub api: Vec<Row>,
    /// By path. A range's time is that of the GPU work launched in it, inner ranges included.
    pub ranges: Vec<Row>,
    pub losses: Vec<LossRow>,
}

#[derive(Serialize, Default, Debug, Clone)]
pub struct Row {
    pub name: String,
    pub count: u64,
    pub time_ns: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub bytes: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub failed: u64,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Row {
    fn add(&mut self, count: u64, time: u64) {
        self.count += count;
        self.time_ns = self.time_ns.saturating_add(time);
    }
}

/// One process's use of one GPU.
#[derive(Serialize, Debug)]
pub struct GpuRow {
    pub gpu_id: u32,
    pub model: Option<String>,
    pub pid: u32,
    pub process: Option<String>,
    pub rank: Option<u32>,
    pub busy_ns: u64,
    /// From its first work to its last.
    pub span_ns: u64,
}

#[derive(Serialize, Debug)]
pub struct LossRow {
    pub kind: String,
    pub cause: String,
    pub count: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Kernel,
    Copy,
    Memset,
}

pub struct Work {
    pub stage: Stage,
    pub name: NameId,
    pub pid: u32,
    pub gpu: u32,
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    pub range: Option<NameId>,
}

#[derive(Default, Clone, Copy)]
struct Extent(Option<(u64, u64)>);

impl Extent {
    fn cover(&mut self, start: u64, end: u64) {
        self.0 =
            Some(self.0.map_or((start, end), |(first, last)| (first.min(start), last.max(end))));
    }

    fn length(self) -> u64 {
        self.0.map_or(0, |(first, last)| last - first)
    }
}

#[derive(Default)]
struct Process {
    name: Option<NameId>,
    rank: Option<u32>,
    evidence: Evidence,
}

type Table = FxHashMap<NameId, Row>;

#[derive(Default)]
pub struct Summary {
    pub names: Names,
    pub has_gaps: bool,
    pub unclosed_files: i64,
    report: Report,
    extent: Extent,
    models: FxHashMap<u32, NameId>,
    processes: FxHashMap<u32, Process>,
    /// By GPU and process.
    uses: FxHashMap<(u32, u32), (Busy, Extent)>,
    kernels: Table,
    transfers: Table,
    api: Table,
    ranges: Table,
    losses: FxHashMap<(NameId, NameId), u64>,
    events: u64,
}

impl Summary {
    pub fn process(&mut self, pid: u32, name: &[u8], rank: Option<u32>) {
        let process = self.processes.entry(pid).or_default();
        process.name = (!name.is_empty()).then(|| self.names.id(name)).or(process.name);
        process.rank = rank.or(process.rank);
    }

    pub fn gpu(&mut self, id: u32, model: &[u8]) {
        if !model.is_empty() {
            self.models.insert(id, self.names.id(model));
        }
    }

    pub fn work(&mut self, work: Work) {
        let Work { name, start, end, .. } = work;
        let (table, count) = match work.stage {
            Stage::Kernel => (&mut self.kernels, &mut self.report.kernels),
            Stage::Copy => (&mut self.transfers, &mut self.report.copies),
            Stage::Memset => (&mut self.transfers, &mut self.report.memsets),
        };
        *count += 1;
        let row = table.entry(name).or_default();
        row.add(1, end - start);
        row.bytes = row.bytes.saturating_add(work.bytes);
        if work.stage == Stage::Kernel {
            self.report.kernel_time_ns = self.report.kernel_time_ns.saturating_add(end - start);
            self.processes.entry(work.pid).or_default().evidence.kernel(Span { start, end, name });
        }
        work.range
            .into_iter()
            .for_each(|range| self.ranges.entry(range).or_default().add(1, end - start));
        let (busy, extent) = self.uses.entry((work.gpu, work.pid)).or_default();
        busy.add(start, end);
        extent.cover(start, end);
        self.extent.cover(start, end);
    }

    pub fn call_began(&mut self, name: NameId, time: u64, failed: bool) {
        self.report.api_calls += 1;
        let row = self.api.entry(name).or_default();
        row.count += 1;
        row.failed += u64::from(failed);
        self.extent.cover(time, time);
    }

    pub fn call_ended(&mut self, name: NameId, start: u64, end: u64) {
        self.api.entry(name).or_default().add(0, end - start);
        self.extent.cover(start, end);
    }

    pub fn range(&mut self, pid: u32, name: NameId, start: u64, end: u64) {
        self.processes.entry(pid).or_default().evidence.range(Span { start, end, name });
        self.extent.cover(start, end);
    }

    pub fn loss(&mut self, kind: &[u8], cause: &[u8], count: u64) {
        let sum = self.losses.entry((self.names.id(kind), self.names.id(cause))).or_default();
        (*sum, self.report.lost) =
            (sum.saturating_add(count), self.report.lost.saturating_add(count));
    }

    /// Called for each packet.
    pub fn check_size(&mut self) -> Result<(), Rejection> {
        if self.processes.len().max(self.uses.len()).max(self.losses.len()) > MAX_ROWS {
            return Err(Rejection::Refused(
                "it has over 4,096 processes, or as many uses of a GPU by a process",
            ));
        }
        self.events += 1;
        if self.events.is_multiple_of(EVENTS_BETWEEN_CHECKS) {
            if self.processes.values().map(|process| process.evidence.held()).sum::<usize>()
                > MAX_HELD
            {
                return Err(Rejection::Refused(
                    "it has too many processes with too many range names",
                ));
            }
            if self.uses.values().map(|(busy, _)| busy.held()).sum::<usize>() > MAX_HELD {
                let share = MAX_HELD / 4 / self.uses.len();
                self.uses.values_mut().for_each(|(busy, _)| busy.compact(share));
            }
        }
        Ok(())
    }

    pub fn finish(mut self, damage: Option<String>) -> Report {
        let names = &self.names;
        let text = |name: NameId| names.text(name).to_owned();
        let mut gpus = Vec::new();
        for (&(gpu_id, pid), (busy, extent)) in &mut self.uses {
            let (process, span_ns) = (self.processes.entry(pid).or_default(), extent.length());
            let (model, busy_ns) =
                (self.models.get(&gpu_id).copied().map(text), busy.total().min(span_ns));
            gpus.push(GpuRow {
                gpu_id,
                model,
                pid,
                process: process.name.map(text),
                rank: process.rank,
                busy_ns,
                span_ns,
            });
        }
        gpus.sort_by_key(|row| (row.gpu_id, row.pid));

        let mut stalls = Vec::new();
        for (pid, process) in &self.processes {
            let used = || gpus.iter().filter(|row| row.pid == *pid);
            let gaps: Vec<_> = used().map(|row| &self.uses[&(row.gpu_id, *pid)].0.gaps).collect();
            let rank = process.rank.or(used().next().map(|row| row.gpu_id));
            stalls.extend(
                rank.into_iter().flat_map(|rank| process.evidence.stalls(rank, &gaps, names)),
            );
        }
        stalls.sort_by_key(|stall| (Reverse(stall.duration_ns), stall.start_ns));

        let rows = |table: Table| {
            sorted(table.into_iter().map(|(name, row)| Row { name: text(name), ..row }))
        };
        let loss = |((kind, cause), count)| LossRow { kind: text(kind), cause: text(cause), count };
        let mut losses: Vec<_> = self.losses.into_iter().map(loss).collect();
        losses.sort_by(|a, b| (b.count, &a.kind, &a.cause).cmp(&(a.count, &b.kind, &b.cause)));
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
        ];
        Report {
            start_ns: self.extent.0.map_or(0, |(first, _)| first),
            duration_ns: self.extent.length(),
            simulated: self.models.values().any(|&model| names.text(model).contains("(simulated)"))
                || self.processes.values().any(|process| {
                    process.name.is_some_and(|name| names.text(name) == "gputrail-sim")
                }),
            warnings: damage
                .into_iter()
                .chain(
                    warnings
                        .into_iter()
                        .filter(|(applies, _)| *applies)
                        .map(|(_, text)| text.to_owned()),
                )
                .collect(),
            top_kernels: rows(self.kernels),
            transfers: rows(self.transfers),
            api: rows(self.api),
            ranges: with_outer_ranges(&self.ranges, names),
            stalls,
            gpus,
            losses,
            ..self.report
        }
    }
}

fn sorted(rows: impl Iterator<Item = Row>) -> Vec<Row> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| (b.time_ns, &a.name).cmp(&(a.time_ns, &b.name)));
    rows
}

/// Adds each path's work to the ranges around it too.
fn with_outer_ranges(innermost: &Table, names: &Names) -> Vec<Row> {
    const MAX_PATHS: usize = 1 << 16;
    let mut rows: Vec<_> = innermost.iter().map(|(&path, row)| (names.text(path), row)).collect();
    rows.sort_by_key(|&(path, row)| (Reverse(row.time_ns), path));
    let mut paths = BTreeMap::<&str, Row>::new();
    for (path, row) in rows {
        for outer in path.match_indices(RANGE_SEPARATOR).map(|(end, _)| &path[..end]).chain([path])
        {
            if paths.len() < MAX_PATHS || paths.contains_key(outer) {
                paths.entry(outer).or_default().add(row.count, row.time_ns);
            }
        }
    }
    sorted(paths.into_iter().map(|(path, row)| Row { name: path.to_owned(), ..row }))
}
