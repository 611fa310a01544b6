//! Adds a trace's events up, within limits on memory.

mod finish;

use super::clocks::MachineClocks;
use super::counters::Counters;
use super::findings::Report;
use super::interned::Args;
use super::names::{NameId, Names};
use super::packets::Rejection;
use super::process::{Process, ProcessId};
use super::spans::{Extent, Span, Timed};
use super::window::{Track, Window};
use gputrail_model::names::printable;
use rustc_hash::FxHashMap;

/// Machines, processes, GPUs of processes, kinds of loss, triggers and thread traces, each.
const MAX_ROWS: usize = 4096;
const TOO_MANY: Rejection = Rejection::Refused(
    "it has over 4,096 machines or processes, or as many uses of a GPU by a process",
);
/// Over all processes. The first two are shared out when they are reached.
const MAX_TIMELINE_BYTES: usize = 64 << 20;
const MAX_COLLECTIVE_BYTES: usize = 32 << 20;
const MAX_EVIDENCE_BYTES: usize = 128 << 20;
const PACKETS_BETWEEN_CHECKS: u64 = 1 << 16;
const MAX_HOST_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Kernel,
    Copy,
    Memset,
}

pub struct Work<'a> {
    pub stage: Stage,
    pub span: Span,
    pub process: ProcessId,
    pub gpu: u32,
    pub args: &'a Args,
}

#[derive(Default, Clone, Copy)]
struct Total {
    count: u64,
    time: u64,
    bytes: u64,
    failed: u64,
}

impl Total {
    fn add(&mut self, count: u64, time: u64) {
        self.count = self.count.saturating_add(count);
        self.time = self.time.saturating_add(time);
    }
}

type Table = FxHashMap<NameId, Total>;

#[derive(Default)]
pub struct Machine {
    pub clocks: MachineClocks,
    name: Option<String>,
    boot_id: Option<NameId>,
}

#[derive(Default)]
pub struct Summary {
    pub names: Names,
    pub counters: Counters,
    /// The stretches of time to draw.
    pub windows: Vec<Window>,
    pub damage: Vec<String>,
    pub has_gaps: bool,
    pub has_unknown_clocks: bool,
    pub unclosed_files: i64,
    mixes_boots: bool,
    files_overlap: bool,
    report: Report,
    extent: Extent,
    machines: FxHashMap<u32, Machine>,
    /// By machine and GPU.
    models: FxHashMap<(u32, u32), NameId>,
    processes: Vec<Process>,
    /// By machine and pid.
    process_ids: FxHashMap<(u32, u32), ProcessId>,
    lanes: usize,
    kernels: Table,
    transfers: Table,
    unfinished: Table,
    api: Table,
    ranges: Table,
    losses: FxHashMap<(NameId, NameId), u64>,
    /// With the time, the trigger and the reason.
    triggers: Vec<(ProcessId, u64, NameId, NameId)>,
    thread_traces: Vec<(ProcessId, Span)>,
    /// Why the first process that stopped tracing did so.
    stopped: Option<NameId>,
    packets: u64,
}

impl Summary {
    #[inline]
    pub fn machine(&mut self, id: u32) -> Result<&mut Machine, Rejection> {
        if self.machines.len() > MAX_ROWS {
            return Err(TOO_MANY);
        }
        Ok(self.machines.entry(id).or_default())
    }

    pub fn host(&mut self, machine: u32, name: &[u8]) -> Result<(), Rejection> {
        if !name.is_empty() {
            self.machine(machine)?.name.get_or_insert_with(|| printable(name, MAX_HOST_BYTES));
        }
        Ok(())
    }

    pub fn boot(&mut self, machine: u32, boot_id: &[u8]) -> Result<(), Rejection> {
        if !boot_id.is_empty() {
            let id = self.names.label(boot_id);
            self.mixes_boots |= *self.machine(machine)?.boot_id.get_or_insert(id) != id;
        }
        Ok(())
    }

    pub fn process(&mut self, machine: u32, pid: u32) -> Result<ProcessId, Rejection> {
        self.machine(machine)?;
        if self.processes.len() > MAX_ROWS {
            return Err(TOO_MANY);
        }
        Ok(*self.process_ids.entry((machine, pid)).or_insert_with(|| {
            self.processes.push(Process::new(machine, pid));
            ProcessId(self.processes.len() as u32 - 1)
        }))
    }

    pub fn describe(&mut self, id: ProcessId, name: &[u8], rank: Option<u32>) {
        let process = &mut self.processes[id.0 as usize];
        process.name = (!name.is_empty()).then(|| self.names.label(name)).or(process.name);
        process.rank = rank.or(process.rank);
    }

    pub fn gpu(&mut self, machine: u32, id: u32, model: &[u8]) {
        if !model.is_empty() && self.models.len() < MAX_ROWS {
            self.models.insert((machine, id), self.names.label(model));
        }
    }

    #[inline]
    fn place(&mut self, process: ProcessId, track: Track, span: Span) {
        self.extent.cover(span);
        self.windows.iter_mut().for_each(|window| window.add(process, track, span, &self.names));
    }

    pub fn work(&mut self, Work { stage, span, process, gpu, args }: Work) {
        let (table, count) = match stage {
            Stage::Kernel => (&mut self.kernels, &mut self.report.kernels),
            Stage::Copy => (&mut self.transfers, &mut self.report.copies),
            Stage::Memset => (&mut self.transfers, &mut self.report.memsets),
        };
        let pieces = args.copies.max(1);
        *count = count.saturating_add(pieces);
        let total = table.entry(span.name).or_default();
        total.add(pieces, span.length());
        total.bytes = total.bytes.saturating_add(args.bytes);
        if stage == Stage::Kernel {
            self.report.kernel_time_ns = self.report.kernel_time_ns.saturating_add(span.length());
            self.counters.kernel(span.name, &args.counters);
        }
        if let Some(range) = args.range {
            self.ranges.entry(range).or_default().add(pieces, span.length());
        }
        self.place(process, if args.is_unfinished { Track::Unfinished } else { Track::Work }, span);
        let process = &mut self.processes[process.0 as usize];
        let lanes = process.timeline.lanes.len();
        if args.is_unfinished {
            self.report.unfinished += 1;
            self.unfinished.entry(span.name).or_default().add(1, span.length());
            process.unfinished_work(gpu, span, args.graph_node, &self.names);
        } else {
            process.work(gpu, span, &self.names);
        }
        self.lanes += process.timeline.lanes.len() - lanes;
    }

    pub fn call_began(&mut self, name: NameId, time: u64, failed: bool) {
        self.report.api_calls += 1;
        let total = self.api.entry(name).or_default();
        total.count += 1;
        total.failed += u64::from(failed);
        self.extent.cover(Span::unnamed(time, time));
    }

    pub fn call_ended(&mut self, process: ProcessId, span: Span) {
        self.api.entry(span.name).or_default().add(0, span.length());
        self.place(process, Track::Calls, span);
        self.processes[process.0 as usize].timeline.call(span, &self.names);
    }

    pub fn range(&mut self, process: ProcessId, span: Span) {
        let span = Span { name: self.names.family(span.name), ..span };
        self.place(process, Track::Ranges, span);
        self.processes[process.0 as usize].ranges.add(span);
    }

    pub fn range_left_open(&mut self, process: ProcessId, name: NameId, start: u64) {
        let span = Span { start, end: u64::MAX, name: self.names.family(name) };
        self.windows
            .iter_mut()
            .for_each(|window| window.add(process, Track::Ranges, span, &self.names));
        self.processes[process.0 as usize].range_left_open(span.name, start);
    }

    pub fn end_file(&mut self) {
        self.processes.iter_mut().for_each(|process| self.files_overlap |= process.end_file());
    }

    pub fn loss(&mut self, process: ProcessId, kind: &[u8], cause: &[u8], count: u64) {
        let sum = self.losses.entry((self.names.label(kind), self.names.label(cause))).or_default();
        (*sum, self.report.lost) =
            (sum.saturating_add(count), self.report.lost.saturating_add(count));
        self.processes[process.0 as usize].has_loss = true;
    }

    pub fn trigger(&mut self, process: ProcessId, time: u64, trigger: &[u8], reason: &[u8]) {
        self.extent.cover(Span::unnamed(time, time));
        if self.triggers.len() < MAX_ROWS {
            self.triggers.push((
                process,
                time,
                self.names.label(trigger),
                self.names.label(reason),
            ));
        }
    }

    pub fn tracing_stopped(&mut self, process: ProcessId, reason: &[u8]) {
        self.stopped = self.stopped.or(Some(self.names.label(reason)));
        self.processes[process.0 as usize].has_loss = true;
    }

    pub fn thread_trace(&mut self, process: ProcessId, span: Span) {
        self.extent.cover(span);
        if self.thread_traces.len() < MAX_ROWS {
            self.thread_traces.push((process, span));
        }
    }

    /// Called for each packet.
    #[inline]
    pub fn check_size(&mut self) -> Result<(), Rejection> {
        if self.lanes.max(self.losses.len()) > MAX_ROWS {
            return Err(TOO_MANY);
        }
        self.packets += 1;
        if self.packets.is_multiple_of(PACKETS_BETWEEN_CHECKS) {
            self.share_memory()
        } else {
            Ok(())
        }
    }

    #[cold]
    fn share_memory(&mut self) -> Result<(), Rejection> {
        let held = |bytes: fn(&Process) -> usize| self.processes.iter().map(bytes).sum::<usize>();
        if held(Process::evidence_bytes) > MAX_EVIDENCE_BYTES {
            return Err(Rejection::Refused("it has too many processes with too many range names"));
        }
        let timelines = held(|process| process.timeline.held_bytes());
        let collectives = held(|process| process.collectives.held_bytes());
        // A quarter, so that lists can double and it is still a while until the next time.
        let share = |budget: usize, lists: usize| budget / 4 / size_of::<Span>() / lists;
        let processes = self.processes.len();
        for process in &mut self.processes {
            if timelines > MAX_TIMELINE_BYTES {
                process
                    .timeline
                    .shrink(share(MAX_TIMELINE_BYTES, processes + self.lanes), &self.names);
            }
            if collectives > MAX_COLLECTIVE_BYTES {
                process.collectives.thin(share(MAX_COLLECTIVE_BYTES, processes));
            }
        }
        Ok(())
    }
}
