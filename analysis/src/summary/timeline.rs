//! A process's work and calls, put back in order of time: how long each GPU was busy, its idle gaps,
//! and the rhythm of graph launches and collectives.
//!
//! Vendors deliver records out of order, so the latest are held and only the earlier half is swept.

use super::calls::{Calls, Gap};
use super::steps::Cadence;
use crate::host_state::HostState;
use crate::names::Names;
use crate::spans::{Extent, Longest, Span, Timed};

/// Of a GPU's work, and of the calls, between this many and twice as many are held.
const KEPT: usize = 1 << 16;
/// Shorter ones are the GPU's own turnaround between two kernels.
const MIN_GAP_NS: u64 = 20_000;
/// This long with the GPU idle and the host in no call is taken for a wait for requests, and is in no step.
const MIN_IDLE_SPELL_NS: u64 = 20_000_000;
/// Shorter work and gaps cannot fill half of the shortest stall.
pub const MIN_CAUSE_NS: u64 = 2_500_000;
/// Many, so that a server's idle spells do not crowd out a stall that is shorter than they are.
const LONG_GAPS_KEPT: usize = 4096;

/// A process's use of one GPU.
#[derive(Default)]
pub struct Lane {
    pub gpu: u32,
    pub extent: Extent,
    /// Those that could explain a stall.
    pub long_gaps: Longest<Gap, LONG_GAPS_KEPT>,
    held: Vec<Span>,
    /// The start of the last work that was swept, and when the GPU is free after it.
    swept: Option<(u64, u64)>,
}

impl Lane {
    /// Takes the next work in order, and gives the gap before it.
    fn advance(&mut self, work: Span) -> Option<Span> {
        let (latest, free) = self.swept.unwrap_or((work.start, work.start));
        self.swept = Some((latest.max(work.start), free.max(work.end)));
        Some(Span::unnamed(free, work.start)).filter(|gap| gap.length() >= MIN_GAP_NS)
    }

    fn note(&mut self, gap: Gap) {
        if gap.length() >= MIN_CAUSE_NS {
            self.long_gaps.add(gap);
        }
    }
}

#[derive(Default)]
pub struct Timeline {
    /// Steps are counted on the first.
    pub lanes: Vec<Lane>,
    pub graphs: Cadence,
    pub collectives: Cadence,
    /// When the last call that launches work began.
    pub last_launch: u64,
    calls: Calls,
    graph_launches: Vec<u64>,
}

impl Timeline {
    pub fn lane(&mut self, gpu: u32) -> &mut Lane {
        let index = self.lanes.iter().position(|lane| lane.gpu == gpu).unwrap_or_else(|| {
            self.lanes.push(Lane { gpu, ..Lane::default() });
            self.lanes.len() - 1
        });
        &mut self.lanes[index]
    }

    pub fn work(&mut self, gpu: u32, work: Span, names: &Names) {
        let lane = self.lane(gpu);
        lane.extent.cover(work);
        lane.held.push(work);
        if lane.held.len() >= 2 * KEPT {
            self.sweep(KEPT, names);
        }
    }

    pub fn call(&mut self, call: Span, names: &Names) {
        let traits = names.traits(call.name);
        if traits.host_state() == HostState::Launch {
            self.last_launch = self.last_launch.max(call.start);
        }
        if traits.call == gputrail_model::kinds::CallKind::GraphLaunch
            && self.graph_launches.len() < 2 * KEPT
        {
            self.graph_launches.push(call.start);
        }
        self.calls.held.push(call);
        if self.calls.held.len() >= 2 * KEPT {
            self.sweep(KEPT, names);
        }
    }

    pub fn held_bytes(&self) -> usize {
        let work: usize = self.lanes.iter().map(|lane| lane.held.capacity()).sum();
        (work + self.calls.held.capacity()) * size_of::<Span>()
            + self.graph_launches.capacity() * size_of::<u64>()
    }

    /// Holds no more than about `kept` of each kind from here, until more come.
    pub fn shrink(&mut self, kept: usize, names: &Names) {
        self.sweep(kept, names);
        self.lanes.iter_mut().for_each(|lane| lane.held.shrink_to(kept));
        self.calls.held.shrink_to(kept);
        self.graph_launches.drain(..self.graph_launches.len().saturating_sub(kept));
        self.graph_launches.shrink_to(kept);
    }

    pub fn finish(&mut self, names: &Names) {
        self.shrink(0, names);
        for lane in &mut self.lanes {
            lane.long_gaps.sort();
        }
        let end = self.lanes.first().map_or(0, |lane| lane.extent.span().end);
        self.graphs.finish(end);
        self.collectives.finish(end);
    }

    /// Sweeps all but the latest `kept` of each GPU's work, and the work of the calls that must go.
    fn sweep(&mut self, kept: usize, names: &Names) {
        self.calls.sort();
        self.graph_launches.sort_unstable();
        let old_calls = self.calls.held.len().saturating_sub(kept);
        let horizon = self.calls.held[..old_calls].last().map_or(0, |call| call.start);
        let mut launches = &self.graph_launches[..];
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let (mut held, mut host) = (std::mem::take(&mut lane.held), self.calls.sweep());
            held.sort_by_key(|work| work.start);
            let count = held.partition_point(|work| work.start < horizon);
            for work in held.drain(..count.max(held.len().saturating_sub(kept))) {
                let gap = lane.advance(work).map(|gap| host.explain(gap, names));
                gap.into_iter().for_each(|gap| lane.note(gap));
                if index > 0 {
                    continue;
                }
                if let Some(spell) = gap.filter(|gap| gap.outside_calls_ns >= MIN_IDLE_SPELL_NS) {
                    self.graphs.rest(spell.outside_calls_ns);
                    self.collectives.rest(spell.outside_calls_ns);
                }
                while let Some((&launch, rest)) =
                    launches.split_first().filter(|(launch, _)| **launch <= work.start)
                {
                    self.graphs.beat(launch);
                    launches = rest;
                }
                if names.traits(work.name).is_collective() {
                    self.collectives.beat(work.start);
                }
            }
            lane.held = held;
        }
        self.graph_launches.drain(..self.graph_launches.len() - launches.len());
        // The gap after the last work that was swept began before the horizon, and needs its calls.
        self.calls.forget(old_calls - old_calls / 16);
    }
}
