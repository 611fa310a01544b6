//! One GPU's queue: the work that has been launched, and whose times are not settled yet.

use super::model::{Model, Node};
use super::options::StallKind;
use super::timeline::Stretch;
use gputrail_sim_common::workload::{Work, WorkKind};

/// A stall on the GPU strikes a kernel that is longer than this.
const MAIN_KERNEL_NS: u64 = 100_000;

struct Queued {
    node: Node,
    /// The earliest time at which it can start.
    ready: u64,
    /// How long the GPU idles before it, though it is ready.
    gap: u64,
    /// The stall that has struck it, and its length.
    stall: Option<(StallKind, u64)>,
}

/// A stall that a GPU has had.
pub struct Struck {
    pub kind: StallKind,
    pub start: u64,
    pub length: u64,
}

/// The times of a GPU's step.
#[derive(Default)]
pub struct Settled {
    /// The start and the end of each piece of work, with its ticket.
    pub times: Vec<(u32, [u64; 2])>,
    /// How much longer than their own lengths its collectives took.
    pub waited: u64,
    pub struck: Option<Struck>,
}

pub struct Device {
    pub rank: u32,
    /// A stall, with its length, for the next work that it fits.
    pub due: Option<(StallKind, u64)>,
    stage_group: u64,
    stray: Option<Work>,
    jitter: fastrand::Rng,
    queued: Vec<Queued>,
    /// When the work of the last step ends.
    pub free: u64,
}

impl Device {
    pub fn new(rank: u32, model: &Model, seed: u64) -> Self {
        Self {
            rank,
            due: None,
            stage_group: model.stage_group,
            stray: model.stray,
            jitter: fastrand::Rng::with_seed(seed ^ u64::from(rank + 1) << 32),
            queued: Vec::new(),
            free: 0,
        }
    }

    /// Queues one call's nodes, with tickets after `last_ticket`. Gives the work to submit.
    pub fn queue(&mut self, nodes: &[Node], is_graph: bool, last_ticket: u32) -> Vec<Work> {
        let mut submitted = Vec::new();
        for (index, (mut node, ticket)) in nodes.iter().copied().zip(last_ticket + 1..).enumerate()
        {
            if node.group == 0 {
                node.work.duration = node.work.duration * self.jitter.u64(97..=103) / 100;
            }
            let is_main = node.work.kind == WorkKind::Kernel && node.work.duration > MAIN_KERNEL_NS;
            let stall = self.due.take_if(|(kind, _)| match kind {
                StallKind::Mismatch => node.group == self.stage_group,
                StallKind::Graph => is_graph && index == nodes.len() / 2 && index > 0,
                _ => is_main,
            });
            let mut gap = 0;
            match (stall, self.stray) {
                (Some((StallKind::Graph, length)), _) => gap = length,
                (Some((StallKind::Mismatch, length)), Some(stray)) => {
                    node.work = Work { duration: length, ..stray }
                }
                (Some((_, length)), _) => node.work.duration += length,
                (None, _) => {}
            }
            node.work.ticket = ticket;
            submitted.push(node.work);
            self.queued.push(Queued { node, ready: 0, gap, stall });
        }
        submitted
    }

    /// Says when the last `count` that were queued can start.
    pub fn release(&mut self, count: usize, ready: u64) {
        for queued in self.queued.iter_mut().rev().take(count) {
            queued.ready = ready;
        }
    }

    pub fn stretches(&self) -> Vec<Stretch> {
        let mut stretches = Vec::new();
        let mut free = self.free;
        for part in self.queued.split_inclusive(|queued| queued.node.group != 0) {
            let mut stretch = Stretch { earliest: std::mem::take(&mut free), ..Stretch::default() };
            for &Queued { node: Node { work, group }, ready, gap, .. } in part {
                let own = gap + if group == 0 { work.duration } else { 0 };
                stretch.busy += own;
                stretch.earliest = stretch.earliest.max(ready) + own;
                stretch.group = group;
                stretch.length = if group == 0 { 0 } else { work.duration };
            }
            stretches.push(stretch);
        }
        stretches
    }

    /// The times of the work, given those at which its collectives end. They stop at the first that has none.
    pub fn times(&self, ends: &[u64]) -> Settled {
        let mut settled = Settled::default();
        let mut ends = ends.iter();
        let mut free = self.free;
        for &Queued { node: Node { work, group }, ready, gap, stall } in &self.queued {
            let start = free.max(ready) + gap;
            free = start + work.duration;
            if group != 0 {
                let Some(&end) = ends.next() else { break };
                settled.waited += end - free;
                free = end;
            }
            settled.times.push((work.ticket, [start, free]));
            if let Some((kind, length)) = stall {
                settled.struck = Some(Struck { kind, start: start - gap, length });
            }
        }
        settled
    }

    /// Like `times`, and empties the queue.
    pub fn settle(&mut self, ends: &[u64]) -> Settled {
        let settled = self.times(ends);
        self.free = settled.times.last().map_or(self.free, |(_, [_, end])| *end);
        self.queued.clear();
        settled
    }
}
