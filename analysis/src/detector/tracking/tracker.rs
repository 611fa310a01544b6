//! Follows one process. Its records come only roughly in order of time, so they are held, sorted
//! and then swept into its units.

use super::backlog::Backlog;
use super::calls::{Calls, HeldCall, unit_bit};
use super::ranges::{HeldRange, Ranges};
use super::starvation::Host;
use super::unit::Unit;
use super::work::HeldWork;
use crate::detector::update::Update;
use crate::events::{Call, Work, WorkKind};
use crate::names::Names;
use crate::spans::Span;
use gputrail_model::kinds::{CallKind, RangeKind};

/// In a process with several GPUs, one piece of work in this many is traced to its thread.
const ASSOCIATED_SHARE: usize = 64;
const MAX_OPEN_RANGES: usize = 256;

/// What a thread did that may end or begin a step.
#[derive(Clone, Copy)]
enum Beat {
    Sync { time: u64, thread: u64 },
    GraphLaunch { time: u64, thread: u64 },
    Range(HeldRange),
}

impl Beat {
    fn time(&self) -> u64 {
        match self {
            Self::Sync { time, .. } | Self::GraphLaunch { time, .. } => *time,
            Self::Range(range) => range.span.end,
        }
    }
}

/// A unit, with the work that waits to be swept into it.
struct Queue {
    unit: Unit,
    held: Backlog,
    /// The unfinished work that the vendor has listed since the last update.
    running: Vec<HeldWork>,
}

pub struct Tracker {
    queues: Vec<Queue>,
    beats: Vec<Beat>,
    calls: Calls,
    ranges: Ranges,
    open_ranges: Vec<HeldRange>,
    /// Of each kind of record, between this many and twice as many are held at most. Work is the bulk,
    /// and is swept once there is 1.5 times as much.
    kept: usize,
    /// The count of calls at which they are swept, whether or not more may come before them.
    calls_limit: usize,
    swept_until: u64,
}

impl Tracker {
    /// A record may come up to `kept` records after its turn.
    pub fn new(kept: usize) -> Self {
        Self {
            queues: Vec::new(),
            beats: Vec::new(),
            calls: Calls::default(),
            ranges: Ranges::default(),
            open_ranges: Vec::new(),
            kept,
            calls_limit: 2 * kept,
            swept_until: 0,
        }
    }

    #[inline(always)]
    fn queue(&mut self, gpu: u32) -> &mut Queue {
        let known = self.queues.iter().position(|queue| queue.unit.gpu() == gpu);
        let index = known.unwrap_or_else(|| self.add_queue(gpu));
        &mut self.queues[index]
    }

    #[cold]
    fn add_queue(&mut self, gpu: u32) -> usize {
        let unit = Unit::new(gpu);
        self.queues.push(Queue { unit, held: Backlog::default(), running: Vec::new() });
        self.queues.len() - 1
    }

    /// Work that is unfinished comes this way only if it will never come again.
    #[inline(always)]
    pub fn add_work(&mut self, work: &Work, names: &Names) {
        self.queue(work.gpu).held.add(HeldWork::new(work, names));
        self.make_room(work.gpu, names);
    }

    /// As `add_work`, for many of one GPU's records at once. Says how many they were. `make_room` must follow.
    #[inline(always)]
    pub fn add_all_work(&mut self, gpu: u32, work: impl Iterator<Item = HeldWork>) -> usize {
        let held = &mut self.queue(gpu).held;
        let before = held.count();
        for work in work {
            held.add(work);
        }
        held.count() - before
    }

    /// Sweeps the oldest records if a GPU has too many.
    #[inline(always)]
    pub fn make_room(&mut self, gpu: u32, names: &Names) {
        if self.queue(gpu).held.count() > self.kept + self.kept / 2 {
            self.shrink(self.kept, names);
        }
    }

    /// For work that the vendor lists as unfinished, and that will come again when it has ended.
    /// It counts for the next update alone.
    pub fn add_running(&mut self, work: &Work, names: &Names) {
        let running = HeldWork { is_unfinished: true, ..HeldWork::new(work, names) };
        self.queue(work.gpu).running.push(running);
    }

    /// Takes a kernel's launch if it is one of a burst, as most are. If not, it is for `add_lone_call`.
    #[inline(always)]
    pub fn add_to_burst(&mut self, thread: u64, launch: Span, submission: Option<u64>) -> bool {
        self.calls.extend_burst(thread, launch, submission.unwrap_or(0), self.queues.len())
    }

    #[inline]
    pub fn add_call(&mut self, call: &Call, names: &Names) {
        let is_launch = names.traits(call.span.name).call == CallKind::Launch;
        if !(is_launch && self.add_to_burst(call.thread, call.span, call.submission)) {
            self.add_lone_call(call, names);
        }
    }

    /// Takes a call that does not continue a burst.
    pub fn add_lone_call(&mut self, call: &Call, names: &Names) {
        let Call { thread, span: Span { start, end, name }, .. } = *call;
        let kind = names.traits(name).call;
        if kind.waits_for_gpu() {
            self.beats.push(Beat::Sync { time: end, thread });
        } else if kind == CallKind::GraphLaunch {
            self.beats.push(Beat::GraphLaunch { time: start, thread });
        }
        let submission = call.submission.unwrap_or(0);
        self.calls.add(HeldCall {
            start,
            end,
            thread,
            submission,
            last_submission: submission,
            name,
            kind,
        });
        if self.calls.count() >= self.calls_limit {
            self.shrink(self.kept, names);
        }
    }

    /// `family` is the range's name without its ids.
    #[inline]
    pub fn add_range(&mut self, thread: u64, span: Span, family: &str, names: &Names) {
        let family = self.ranges.family_key(family);
        self.beats.push(Beat::Range(HeldRange { span, thread, family }));
        if self.beats.len() >= 2 * self.kept {
            self.shrink(self.kept, names);
        }
    }

    /// For a range that has not ended. It counts for the next update alone.
    pub fn add_open_range(&mut self, thread: u64, start: u64, family: &str) {
        if self.open_ranges.len() < MAX_OPEN_RANGES {
            let family = self.ranges.family_key(family);
            self.open_ranges.push(HeldRange {
                span: Span::unnamed(start, u64::MAX),
                thread,
                family,
            });
        }
    }

    pub fn held_bytes(&self) -> usize {
        let bytes = |queue: &Queue| queue.held.held_bytes() + queue.unit.held_bytes();
        let work: usize = self.queues.iter().map(bytes).sum();
        work + self.calls.held_bytes() + self.beats.capacity() * size_of::<Beat>()
    }

    /// Sweeps all but the latest `kept` records of each kind.
    pub fn shrink(&mut self, kept: usize, names: &Names) {
        self.sort();
        let work = self.queues.iter().filter_map(|queue| queue.held.start_before(kept));
        let beats = self.beats.len().checked_sub(kept + 1).map(|index| self.beats[index].time());
        let calls = self.calls.end_before(kept);
        if let Some(until) = work.chain(beats).chain(calls).max() {
            self.sweep(until, kept, names);
        }
    }

    /// Gives what has been found. All records that ended before `complete` have come.
    pub fn update(&mut self, complete: u64, names: &Names) -> Update {
        self.sort();
        self.sweep(complete, self.kept, names);
        self.for_each_unit(names, |queue, host| queue.unit.advance(complete, host));
        self.collect(complete, names)
    }

    /// Gives the steps and the episodes that are settled so far, to make room.
    pub fn take_settled(&mut self, names: &Names) -> Update {
        let mut update = self.collect(self.swept_until, names);
        for unit in &mut update.units {
            unit.ongoing = None;
            unit.ongoing_detour = None;
        }
        update
    }

    /// Gives the rest, for a recording that ends at the time `end`.
    pub fn finish(mut self, end: u64, names: &Names) -> Update {
        self.sort();
        self.sweep(u64::MAX, usize::MAX / 4, names);
        self.for_each_unit(names, |queue, host| queue.unit.finish(end, host));
        self.collect(end, names)
    }

    fn collect(&mut self, now: u64, names: &Names) -> Update {
        let mut update = Update { complete: now, units: Vec::new() };
        self.for_each_unit(names, |queue, host| {
            // Work that has begun since shows that the GPU is neither idle nor stuck.
            let has_gone_on = queue.held.count() > 0;
            let mut unit = queue.unit.update(now, &std::mem::take(&mut queue.running), host);
            if has_gone_on {
                unit.idle_since = None;
            }
            update.complete = update.complete.min(queue.unit.complete_until(now));
            update.units.push(unit);
        });
        self.open_ranges.clear();
        update
    }

    fn for_each_unit(&mut self, names: &Names, mut each: impl FnMut(&mut Queue, &Host)) {
        let Self { calls, ranges, open_ranges, .. } = self;
        for (index, queue) in self.queues.iter_mut().enumerate() {
            each(queue, &Host { calls, ranges, open_ranges, names, unit: unit_bit(index) });
        }
    }

    fn sort(&mut self) {
        for queue in &mut self.queues {
            queue.held.close_run();
        }
        self.beats.sort_by_key(Beat::time);
        self.calls.sort();
    }

    /// Hands the sorted records up to the time `until` to the units, in order.
    fn sweep(&mut self, until: u64, kept: usize, names: &Names) {
        if self.queues.len() > 1 {
            self.associate_threads(until);
        }
        let mut beats = std::mem::take(&mut self.beats);
        for beat in beats.drain(..beats.partition_point(|beat| beat.time() <= until)) {
            if let Some(before) = beat.time().checked_sub(1) {
                self.sweep_work(before, names);
            }
            self.sweep_beat(beat, names);
        }
        self.beats = beats;
        self.sweep_work(until, names);
        self.swept_until = self.swept_until.max(until);

        self.beats.shrink_to(self.beats.len().max(kept) * 2);
        let needed_from = self.queues.iter().map(|queue| queue.unit.needs_calls_from()).min();
        self.calls.forget(needed_from.unwrap_or(until), until, kept / 2);
        self.calls_limit = self.calls.count() + self.kept;
        self.calls_limit = self.calls_limit.max(2 * self.kept);
    }

    fn associate_threads(&mut self, until: u64) {
        for (index, queue) in self.queues.iter().enumerate() {
            let due = queue.held.due(until).flatten();
            let kernels =
                due.filter(|work| matches!(work.kind, WorkKind::Kernel | WorkKind::Graph));
            for work in kernels.step_by(ASSOCIATED_SHARE) {
                self.calls.associate(work.submission, work.start, unit_bit(index));
            }
        }
    }

    fn sweep_work(&mut self, until: u64, names: &Names) {
        self.for_each_unit(names, |Queue { unit, held, .. }, host| {
            held.sweep(until, |run| unit.add_run(run, host));
        });
    }

    fn sweep_beat(&mut self, beat: Beat, names: &Names) {
        match beat {
            Beat::Sync { time, thread } => self.for_each_unit(names, |queue, host| {
                if host.calls.may_wait_for(thread, host.unit) {
                    queue.unit.add_sync(time, host);
                }
            }),
            Beat::GraphLaunch { time, thread } => self.for_each_unit(names, |queue, host| {
                if host.calls.feeds(thread, host.unit) {
                    queue.unit.add_graph_launch(time, host);
                }
            }),
            Beat::Range(range) => self.sweep_range(range, names),
        }
    }

    fn sweep_range(&mut self, range: HeldRange, names: &Names) {
        let launches = || {
            if self.calls.has_had_any {
                return self.calls.launches_in(range.thread, range.span);
            }
            let mut starts = self.queues.iter().filter_map(|queue| queue.unit.last_kernel_start());
            starts.any(|start| start >= range.span.start)
        };
        if self.ranges.sweep(range, launches).is_none() {
            return;
        }
        self.for_each_unit(names, |queue, host| {
            let Some(family) = host.ranges.family(range.family) else { return };
            // A profiler marks the steps of all the GPUs on one thread.
            if family.kind == RangeKind::Step || host.is_own(&range) {
                queue.unit.add_range(family, host);
            }
        });
    }
}
