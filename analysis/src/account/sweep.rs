//! Puts a process's work, calls and ranges back in order of time, and finds the gaps in the work.
//!
//! Vendors deliver records out of order, so the latest are held and only the earliest are swept.

use super::coverage::Activity;
use super::gaps::{Explainer, Gap, Neighbours};
use super::launches::{HostCall, Launches};
use crate::events::{Call, Work};
use crate::names::Names;
use crate::spans::{Span, Timed, parts_in};
use crate::unrecorded::Unrecorded;
use std::cmp::Reverse;

/// Of a GPU's work, of the calls and of the ranges, this many stay after a sweep.
const KEPT: usize = 1 << 16;
const MAX_HELD: usize = KEPT + KEPT / 2;
/// Of the calls and ranges that are forgotten, this many of the longest stay: their gaps may be yet
/// to come.
const LONG_ONES_KEPT: usize = 256;
/// For all processes together.
const MAX_HELD_BYTES: usize = 64 << 20;

/// Is told of one GPU's work and gaps, in order.
pub trait Observer {
    fn work(&mut self, work: &HeldWork);
    fn gap(&mut self, gap: &Gap, names: &Names);
}

#[derive(Clone, Copy)]
pub struct HeldWork {
    pub span: Span,
    pub activity: Activity,
    pub is_pageable: bool,
    /// Work that is not selected keeps the GPU busy, but no observer is told of it.
    is_selected: bool,
    /// 0 if it has none.
    submission: u64,
}

/// A process's use of one GPU.
pub struct Lane<O> {
    pub gpu: u32,
    pub observer: O,
    held: Vec<HeldWork>,
    /// Of the work that has been swept, that which ends last.
    last: Option<HeldWork>,
    work_since_starved: u32,
}

impl<O: Observer> Lane<O> {
    #[inline]
    fn advance(
        &mut self,
        work: HeldWork,
        has_other_gpus: bool,
        host: &mut Explainer,
        selected: Option<&[Span]>,
        unrecorded: &Unrecorded,
        names: &Names,
    ) {
        if let Some(last) = self.last.filter(|last| last.span.end < work.span.start) {
            let gap = Span::unnamed(last.span.end, work.span.start);
            let around = Neighbours {
                submission: work.submission,
                has_pageable_copy: last.is_pageable || work.is_pageable,
                work_since_starved: self.work_since_starved,
                has_other_gpus,
            };
            let whole = [gap];
            let counted = if unrecorded.meets(gap) { &[] } else { selected.unwrap_or(&whole) };
            for (_, part) in parts_in(counted, gap) {
                let gap = host.explain(part, &around, names);
                if gap.cause.is_starvation() {
                    self.work_since_starved = 0;
                }
                self.observer.gap(&gap, names);
            }
        }
        self.work_since_starved = self.work_since_starved.saturating_add(1);
        if self.last.is_none_or(|last| last.span.end <= work.span.end) {
            self.last = Some(work);
        }
        if work.is_selected {
            self.observer.work(&work);
        }
    }
}

pub struct Sweep<O> {
    pub lanes: Vec<Lane<O>>,
    /// If there are any, only what lies in these counts as a gap. They are in order and apart.
    selected: Option<Vec<Span>>,
    calls: Vec<HostCall>,
    ranges: Vec<Span>,
    /// Calls before this have been forgotten, but for the long ones.
    complete_from: u64,
    pub unrecorded: Unrecorded,
}

impl<O: Observer> Sweep<O> {
    pub fn new(selected: Option<Vec<Span>>) -> Self {
        Self {
            lanes: Vec::new(),
            selected,
            calls: Vec::new(),
            ranges: Vec::new(),
            complete_from: 0,
            unrecorded: Unrecorded::default(),
        }
    }

    pub fn has_lane(&self, gpu: u32) -> bool {
        self.lanes.iter().any(|lane| lane.gpu == gpu)
    }

    pub fn add_lane(&mut self, gpu: u32, observer: O) {
        self.lanes.push(Lane {
            gpu,
            observer,
            held: Vec::new(),
            last: None,
            work_since_starved: u32::MAX,
        });
    }

    /// Work on a GPU that has no lane is left out.
    #[inline]
    pub fn work(&mut self, work: &Work, is_selected: bool, names: &Names) {
        let Some(lane) = self.lanes.iter_mut().find(|lane| lane.gpu == work.gpu) else { return };
        lane.held.push(HeldWork {
            span: work.span,
            activity: Activity::of(work, names),
            is_pageable: work.is_pageable,
            is_selected,
            submission: work.submission.unwrap_or(0),
        });
        if lane.held.len() >= MAX_HELD {
            self.sweep(KEPT, names);
        }
    }

    #[inline]
    pub fn call(&mut self, call: &Call, names: &Names) {
        let submission = call.submission.unwrap_or(0);
        self.calls.push(HostCall { span: call.span, thread: call.thread, submission });
        if self.calls.len() >= MAX_HELD {
            self.sweep(KEPT, names);
        }
    }

    pub fn range(&mut self, range: Span, names: &Names) {
        self.ranges.push(range);
        if self.ranges.len() >= MAX_HELD {
            self.sweep(KEPT, names);
        }
    }

    /// Sweeps all that is held. The time up to the next file was not recorded, and so is no gap.
    pub fn end_file(&mut self, names: &Names) {
        if self.lanes.iter().all(|lane| lane.held.is_empty()) {
            return;
        }
        self.sweep(0, names);
        self.calls = Vec::new();
        self.ranges = Vec::new();
        self.complete_from = 0;
        for lane in &mut self.lanes {
            lane.held = Vec::new();
            lane.last = None;
        }
    }

    /// Gives each an equal share of the memory, if together they hold more than is allowed.
    pub fn share_memory(sweeps: &mut [Self], names: &Names) {
        if sweeps.iter().map(Self::held_bytes).sum::<usize>() <= MAX_HELD_BYTES {
            return;
        }
        let holding = sweeps.iter().filter(|sweep| sweep.held_bytes() > 0);
        let lists: usize = holding.map(|sweep| sweep.lanes.len() + 2).sum();
        // They get a quarter of the budget, so that they can double and still be within it.
        let kept = MAX_HELD_BYTES / 4 / size_of::<HeldWork>() / lists;
        for sweep in sweeps {
            sweep.sweep(kept, names);
            sweep.calls.shrink_to(kept);
            sweep.ranges.shrink_to(kept);
            for lane in &mut sweep.lanes {
                lane.held.shrink_to(kept);
            }
        }
    }

    fn held_bytes(&self) -> usize {
        let work: usize = self.lanes.iter().map(|lane| lane.held.capacity()).sum();
        work * size_of::<HeldWork>()
            + self.calls.capacity() * size_of::<HostCall>()
            + self.ranges.capacity() * size_of::<Span>()
    }

    /// Sweeps all but the latest `kept` of each GPU's work, and the work of the calls that must go.
    fn sweep(&mut self, kept: usize, names: &Names) {
        self.calls.sort_by_key(|call| call.span.start);
        self.ranges.sort_by_key(|range| (range.start, Reverse(range.end)));
        let old_calls = self.calls.len().saturating_sub(kept);
        let old_ranges = self.ranges.len().saturating_sub(kept);
        let last_old_call = self.calls[..old_calls].last().map_or(0, |call| call.span.start);
        let horizon =
            self.ranges[..old_ranges].last().map_or(0, |range| range.start).max(last_old_call);
        let launches = Launches::new(&self.calls, names);
        let has_other_gpus = self.lanes.len() > 1;
        let selected = self.selected.as_deref();
        for lane in &mut self.lanes {
            let mut host = Explainer::new(&self.calls, &self.ranges, &launches, self.complete_from);
            let mut held = std::mem::take(&mut lane.held);
            held.sort_by_key(|work| work.span.start);
            let before_horizon = held.partition_point(|work| work.span.start < horizon);
            for work in held.drain(..before_horizon.max(held.len().saturating_sub(kept))) {
                lane.advance(work, has_other_gpus, &mut host, selected, &self.unrecorded, names);
            }
            lane.held = held;
        }
        // The gap after the last work that was swept began before the horizon, and needs its calls.
        let forgotten_until = forget(&mut self.calls, old_calls.saturating_sub(kept / 16));
        self.complete_from = self.complete_from.max(forgotten_until);
        forget(&mut self.ranges, old_ranges.saturating_sub(kept / 16));
    }
}

/// Forgets the first `count` of a sorted list but for the longest, and gives the last one's start.
fn forget<T: Timed>(items: &mut Vec<T>, count: usize) -> u64 {
    if count <= LONG_ONES_KEPT {
        return 0;
    }
    let last_start = items[count - 1].span().start;
    items[..count].select_nth_unstable_by_key(LONG_ONES_KEPT, |item| Reverse(item.length()));
    items.drain(LONG_ONES_KEPT..count);
    last_start
}
