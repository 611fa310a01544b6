//! Hosts and GPUs on simulated time. Operations are added in an order in which they could run.

use gputrail_analysis::events::{AbsenceKind, WorkKind};

pub const US: u64 = 1000;
pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;
const ORIGIN: u64 = 1000 * SECOND;
pub const MAIN_STREAM: usize = 0;
pub const SIDE_STREAM: usize = 1;

#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub unit: usize,
    pub stream: usize,
    pub start: u64,
    pub end: u64,
    pub name: &'static str,
    pub kind: WorkKind,
    pub submission: u64,
    pub launched: u64,
    pub graph: Option<u64>,
    pub is_unfinished: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub unit: usize,
    pub start: u64,
    pub end: u64,
    /// Without the vendor's prefix.
    pub name: &'static str,
    pub submission: u64,
}

#[derive(Clone, Debug)]
pub struct Range {
    pub unit: usize,
    pub start: u64,
    pub end: u64,
    pub name: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Absence {
    pub unit: usize,
    pub kind: AbsenceKind,
    pub start: u64,
    pub end: u64,
}

/// A GPU, and the thread that feeds it.
#[derive(Clone)]
pub struct Unit {
    pub host: u64,
    pub free: [u64; 2],
    /// The graph that is being launched, with its submission and its start on the GPU.
    graph: Option<(u64, u64, u64)>,
    open_ranges: Vec<(u64, String)>,
}

/// An exchange that one unit has launched.
#[derive(Clone, Copy)]
pub struct Posted(Work);

pub struct Machine {
    pub units: Vec<Unit>,
    pub work: Vec<Work>,
    pub calls: Vec<Call>,
    pub ranges: Vec<Range>,
    pub absences: Vec<Absence>,
    /// Whether a graph is recorded as one piece of work.
    hides_nodes: bool,
    submissions: u64,
}

impl Machine {
    pub fn new(units: usize, hides_nodes: bool) -> Self {
        let unit = Unit { host: ORIGIN, free: [ORIGIN; 2], graph: None, open_ranges: Vec::new() };
        Self {
            units: vec![unit; units],
            work: Vec::new(),
            calls: Vec::new(),
            ranges: Vec::new(),
            absences: Vec::new(),
            hides_nodes,
            submissions: 0,
        }
    }

    pub fn call(&mut self, unit: usize, name: &'static str, length: u64) -> u64 {
        self.submissions += 1;
        let start = self.units[unit].host;
        let submission = self.submissions;
        self.calls.push(Call { unit, start, end: start + length, name, submission });
        self.units[unit].host += length + US;
        submission
    }

    pub fn pause(&mut self, unit: usize, length: u64) {
        self.units[unit].host += length;
    }

    pub fn pause_until(&mut self, unit: usize, time: u64) {
        self.units[unit].host = self.units[unit].host.max(time);
    }

    /// The host waits in a call until the GPU has reached `time`.
    pub fn wait_until(&mut self, unit: usize, name: &'static str, time: u64) {
        let length = time.saturating_sub(self.units[unit].host) + 4 * US;
        self.call(unit, name, length);
    }

    pub fn synchronize(&mut self, unit: usize) {
        self.wait_until(unit, "StreamSynchronize", self.units[unit].free[MAIN_STREAM]);
    }

    pub fn begin_graph(&mut self, unit: usize, graph: u64) {
        let submission = self.call(unit, "GraphLaunch", 40 * US);
        let start = self.units[unit].host.max(self.units[unit].free[MAIN_STREAM]) + US;
        self.units[unit].graph = Some((graph, submission, start));
    }

    pub fn end_graph(&mut self, unit: usize) {
        let Some((graph, submission, start)) = self.units[unit].graph.take() else { return };
        if self.hides_nodes {
            self.work.push(Work {
                unit,
                stream: MAIN_STREAM,
                start,
                end: self.units[unit].free[MAIN_STREAM],
                name: "Graph",
                kind: WorkKind::Graph,
                submission,
                launched: self.units[unit].host,
                graph: Some(graph),
                is_unfinished: false,
            });
        }
    }

    fn submit(&mut self, unit: usize, stream: usize, name: &'static str, kind: WorkKind) -> Work {
        let call = if kind == WorkKind::Kernel { "LaunchKernel" } else { "MemcpyAsync" };
        let (graph, submission) = match self.units[unit].graph {
            Some((graph, submission, _)) => (Some(graph), submission),
            None => (None, self.call(unit, call, 6 * US)),
        };
        let launched = self.units[unit].host;
        let start = launched.max(self.units[unit].free[stream]) + US;
        Work {
            unit,
            stream,
            start,
            end: start,
            name,
            kind,
            submission,
            launched,
            graph,
            is_unfinished: false,
        }
    }

    fn record(&mut self, work: Work) {
        self.units[work.unit].free[work.stream] = work.end;
        if !(self.hides_nodes && work.graph.is_some()) {
            self.work.push(work);
        }
    }

    /// Gives the kernel's start.
    pub fn kernel(&mut self, unit: usize, stream: usize, name: &'static str, length: u64) -> u64 {
        let work = self.submit(unit, stream, name, WorkKind::Kernel);
        self.record(Work { end: work.start + length, ..work });
        work.start
    }

    pub fn copy(&mut self, unit: usize, name: &'static str, length: u64) -> u64 {
        self.copy_on(unit, MAIN_STREAM, name, length)
    }

    pub fn copy_on(&mut self, unit: usize, stream: usize, name: &'static str, length: u64) -> u64 {
        let work = self.submit(unit, stream, name, WorkKind::Copy);
        self.record(Work { end: work.start + length, ..work });
        work.start
    }

    pub fn post(&mut self, unit: usize, name: &'static str) -> Posted {
        Posted(self.submit(unit, MAIN_STREAM, name, WorkKind::Kernel))
    }

    /// The exchange ends `length` after its last unit arrives, and on each within a few
    /// microseconds. Gives that arrival.
    pub fn meet(&mut self, posts: &[Posted], length: u64, random: &mut fastrand::Rng) -> u64 {
        let arrival = posts.iter().map(|posted| posted.0.start).max().unwrap_or(0);
        for Posted(work) in posts {
            self.record(Work { end: arrival + length + random.u64(..10 * US), ..*work });
        }
        arrival
    }

    /// Ranges take no time, so that a job is the same with and without them.
    pub fn push(&mut self, unit: usize, name: String) {
        let unit = &mut self.units[unit];
        unit.open_ranges.push((unit.host - 1, name));
    }

    pub fn pop(&mut self, unit: usize) {
        if let Some((start, name)) = self.units[unit].open_ranges.pop() {
            self.ranges.push(Range { unit, start, end: self.units[unit].host - 1, name });
        }
    }
}
