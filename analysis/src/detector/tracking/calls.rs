//! A process's recent calls, kept to tell what its host did while a GPU had no work.

use crate::detector::episode::CallRun;
use crate::names::{NameId, Names};
use crate::spans::{Span, Timed};
use gputrail_model::kinds::CallKind;
use rustc_hash::FxHashMap;

/// Work is seldom launched further ahead of the GPU than this many calls.
const MIN_KEPT: usize = 2048;
/// Programs make calls such as `cudaGetDevice` all the time, even while they are idle.
const MIN_OTHER_CALL: u64 = 50_000;
/// A call may return after the work that it launched has begun. This many more are looked at.
const LATE_CALLS: usize = 32;
const MAX_THREADS: usize = 1024;
/// Most calls are quick launches in a row. Those that lie within this time are held as one.
const MAX_BURST: u64 = 250_000;
const MAX_LAUNCH_IN_BURST: u64 = 50_000;
/// So many threads' calls may be mixed in one short stretch of time.
const MIXED_THREADS: usize = 8;

#[derive(Clone, Copy)]
pub struct HeldCall {
    pub start: u64,
    pub end: u64,
    pub thread: u64,
    /// 0 if it has none.
    pub submission: u64,
    /// That of its last launch, if it is a burst of them. Otherwise the same.
    pub last_submission: u64,
    pub name: NameId,
    pub kind: CallKind,
}

impl HeldCall {
    #[inline]
    fn is_burst(&self) -> bool {
        self.last_submission != self.submission
    }

    #[inline]
    fn is_quick_launch(&self) -> bool {
        self.kind == CallKind::Launch
            && (self.is_burst() || self.end - self.start < MAX_LAUNCH_IN_BURST)
    }

    fn span(&self) -> Span {
        Span { start: self.start, end: self.end, name: self.name }
    }
}

/// The units of a process, each as the bit of its number.
pub type Units = u64;

pub fn unit_bit(index: usize) -> Units {
    1 << (index % Units::BITS as usize)
}

#[derive(Default)]
pub struct Calls {
    /// In order of their ends, once `sort` has run.
    held: Vec<HeldCall>,
    /// How many of those, from the first, are known to be in order.
    sorted: usize,
    /// Those of `held` that neither launch nor wait, likewise in order. Each short gap asks for them.
    others: Vec<HeldCall>,
    /// The threads that launch work, with the units that each is known to feed.
    launchers: FxHashMap<u64, Units>,
    last_launcher: Option<u64>,
    pub has_had_any: bool,
}

impl Calls {
    /// Joins a launch to its thread's last, if the two are part of one burst. `units` is how many GPUs
    /// the process has.
    #[inline(always)]
    pub fn extend_burst(
        &mut self,
        thread: u64,
        launch: Span,
        submission: u64,
        units: usize,
    ) -> bool {
        if units > 1 && self.launchers.len() > 1 {
            // `associate` needs each launch by itself.
            return false;
        }
        let last = match self.held.last_mut() {
            Some(last) if last.thread == thread => Some(last),
            _ => self.unsorted_last_of(thread),
        };
        let Some(last) = last else { return false };
        let continues = last.is_quick_launch()
            && launch.length() < MAX_LAUNCH_IN_BURST
            && last.submission != 0
            && submission > last.last_submission
            && launch.start >= last.end
            && launch.end - last.start <= MAX_BURST;
        if continues {
            last.end = launch.end;
            last.last_submission = submission;
        }
        continues
    }

    #[inline(never)]
    fn unsorted_last_of(&mut self, thread: u64) -> Option<&mut HeldCall> {
        let mut latest = self.held[self.sorted..].iter_mut().rev().take(MIXED_THREADS);
        latest.find(|call| call.thread == thread)
    }

    pub fn add(&mut self, call: HeldCall) {
        self.has_had_any = true;
        match call.kind {
            CallKind::Poll => return,
            CallKind::Other if call.end - call.start < MIN_OTHER_CALL => return,
            kind if kind.launches() && self.last_launcher != Some(call.thread) => {
                self.last_launcher = Some(call.thread);
                if self.launchers.len() >= MAX_THREADS {
                    self.launchers.clear();
                }
                self.launchers.entry(call.thread).or_default();
            }
            _ => {}
        }
        if call.kind != CallKind::Wait && !call.kind.launches() {
            self.others.push(call);
        }
        self.held.push(call);
    }

    pub fn sort(&mut self) {
        let (sorted, new) = self.held.split_at(self.sorted);
        let Some(earliest) = new.iter().map(|call| call.end).min() else { return };
        let unmoved = sorted.partition_point(|call| call.end <= earliest);
        self.held[unmoved..].sort_by_key(|call| call.end);
        self.sorted = self.held.len();
        self.others.sort_by_key(|call| call.end);
    }

    pub fn count(&self) -> usize {
        self.held.len()
    }

    pub fn held_bytes(&self) -> usize {
        (self.held.capacity() + self.others.capacity()) * size_of::<HeldCall>()
    }

    /// When the call ended that has `later` calls after it.
    pub fn end_before(&self, later: usize) -> Option<u64> {
        Some(self.held[self.held.len().checked_sub(later + 1)?].end)
    }

    /// Forgets the calls well before `needed_from`, and all but `most` of those before `swept`.
    pub fn forget(&mut self, needed_from: u64, swept: u64, most: usize) {
        let unneeded = self.first_after(needed_from).saturating_sub(MIN_KEPT.min(most));
        let count = unneeded.max(self.first_after(swept).saturating_sub(most));
        self.held.drain(..count);
        self.sorted = self.sorted.saturating_sub(count);
        let oldest = self.held.first().map_or(u64::MAX, |call| call.end);
        self.others.drain(..self.others.partition_point(|call| call.end < oldest));
        self.others.shrink_to(self.others.len().max(most) * 2);
        self.held.shrink_to(self.held.len().max(most) * 2);
    }

    fn first_after(&self, time: u64) -> usize {
        self.held.partition_point(|call| call.end <= time)
    }

    /// Whether a thread launches work on a unit, as far as is known.
    pub fn feeds(&self, thread: u64, unit: Units) -> bool {
        self.launchers.get(&thread).is_some_and(|&units| units == 0 || units & unit != 0)
    }

    /// Whether a thread's waits may be for a unit's steps. Some engines wait on a thread that
    /// launches nothing.
    pub fn may_wait_for(&self, thread: u64, unit: Units) -> bool {
        self.launchers.get(&thread).is_none_or(|&units| units == 0 || units & unit != 0)
    }

    /// The call that launched work which started at `start`. Several threads' submissions are mixed, so
    /// a burst may be another thread's, from the same moment.
    pub fn launch_of(&self, submission: u64, start: u64) -> Option<HeldCall> {
        let end = self.held.len().min(self.first_after(start) + LATE_CALLS);
        let recent = self.held[..end].iter().rev().take(MIN_KEPT + LATE_CALLS);
        recent.copied().find(|call| {
            submission != 0 && (call.submission..=call.last_submission).contains(&submission)
        })
    }

    /// Learns which thread feeds a unit from one piece of its work.
    pub fn associate(&mut self, submission: u64, start: u64, unit: Units) {
        let tells_thread = |call: &HeldCall| !call.is_burst() || self.launchers.len() == 1;
        let thread = self.launch_of(submission, start).filter(tells_thread).map(|call| call.thread);
        if let Some(units) = thread.and_then(|thread| self.launchers.get_mut(&thread)) {
            *units |= unit;
        }
    }

    /// The calls that overlap a span, in order of their ends.
    fn during(&self, span: Span) -> impl DoubleEndedIterator<Item = &HeldCall> {
        let end = self.held.len().min(self.first_after(span.end) + LATE_CALLS);
        let calls = &self.held[self.first_after(span.start).min(end)..end];
        calls.iter().filter(move |call| call.start < span.end)
    }

    /// Whether a thread launched work within a span.
    pub fn launches_in(&self, thread: u64, span: Span) -> bool {
        // Only the ends of a burst are known to be launches.
        let is_within =
            |call: &HeldCall| !call.is_burst() || call.start >= span.start || call.end <= span.end;
        self.during(span)
            .any(|call| call.thread == thread && call.kind.launches() && is_within(call))
    }

    /// Whether kernels were launched on a unit within a span.
    pub fn has_launch_in(&self, unit: Units, span: Span) -> bool {
        self.during(span).any(|call| call.kind.launches() && self.feeds(call.thread, unit))
    }

    /// How much of a span the threads that feed a unit spent in calls.
    pub fn time_in_calls(&self, unit: Units, span: Span) -> u64 {
        let own = self.during(span).filter(|call| self.feeds(call.thread, unit));
        own.fold(0u64, |sum, call| sum.saturating_add(call.span().overlap(span))).min(span.length())
    }

    /// The same, without launches and waits.
    pub fn time_in_other_calls(&self, unit: Units, span: Span) -> u64 {
        let later = &self.others[self.others.partition_point(|call| call.end <= span.start)..];
        let ended = later.iter().take_while(|call| call.end <= span.end).count();
        // Each thread may be in one more as the span ends.
        let calls = later.iter().take(ended + MIXED_THREADS);
        let own = calls.filter(|call| call.start < span.end && self.feeds(call.thread, unit));
        own.fold(0, |sum, call| sum.saturating_add(call.span().overlap(span)))
    }

    /// The thread that last launched work on a unit before a time.
    pub fn last_launcher(&self, unit: Units, time: u64) -> Option<u64> {
        let earlier = self.held[..self.first_after(time)].iter().rev().take(MIN_KEPT);
        let mut launchers = earlier.filter(|call| call.kind.launches()).map(|call| call.thread);
        launchers.find(|&thread| self.feeds(thread, unit))
    }

    /// The last call in a span that loaded code.
    pub fn last_load(&self, unit: Units, span: Span) -> Option<NameId> {
        let is_load = |call: &&HeldCall| call.kind == CallKind::ModuleLoad;
        let load = self.during(span).filter(is_load).rfind(|call| self.feeds(call.thread, unit));
        load.map(|call| call.name)
    }

    /// The parts of calls within a span that keep a unit's host busy. A wait does not, since it is
    /// the GPU that it waits for.
    fn busy(&self, unit: Units, span: Span) -> impl Iterator<Item = (Span, &HeldCall)> {
        let counts = move |call: &&HeldCall| {
            call.kind != CallKind::Wait && !call.is_burst() && self.feeds(call.thread, unit)
        };
        self.during(span).filter(counts).map(move |call| (call.span().within(span), call))
    }

    /// The longest stretch of a gap that calls fill by a third or more.
    pub fn dense_run(&self, unit: Units, gap: Span, names: &Names) -> Option<CallRun> {
        let mut best = (0, Span::default());
        let mut score = 0u64;
        let mut run = Span::unnamed(gap.start, gap.start);
        for (call, _) in self.busy(unit, gap) {
            let pause = call.start.saturating_sub(run.end);
            if pause >= score {
                score = 0;
                run = Span::unnamed(call.start, call.start);
            } else {
                score -= pause;
            }
            let fresh = call.end.saturating_sub(call.start.max(run.end));
            score = score.saturating_add(fresh.saturating_mul(2));
            run = Span::unnamed(run.start.min(call.start), run.end.max(call.end));
            if score > best.0 {
                best = (score, run);
            }
        }
        self.describe(unit, &[best.1], names)
    }

    /// The calls in many gaps, if they fill a third of them.
    pub fn scattered_run(&self, unit: Units, gaps: &[Span], names: &Names) -> Option<CallRun> {
        let lost: u64 = gaps.iter().map(Timed::length).sum();
        let calls = gaps.iter().flat_map(|&gap| self.busy(unit, gap));
        let in_calls = calls.fold(0u64, |sum, (call, _)| sum.saturating_add(call.length()));
        self.describe(unit, gaps, names).filter(|_| in_calls >= lost / 3)
    }

    fn describe(&self, unit: Units, spans: &[Span], names: &Names) -> Option<CallRun> {
        #[derive(Default)]
        struct Tally {
            time: u64,
            count: u32,
            longest: u64,
            last_start: Option<u64>,
            kind: CallKind,
        }
        let mut tallies = FxHashMap::<NameId, Tally>::default();
        for (part, call) in spans.iter().flat_map(|&span| self.busy(unit, span)) {
            let tally = tallies.entry(call.name).or_default();
            tally.time = tally.time.saturating_add(part.length());
            // A call may reach into two gaps.
            tally.count += u32::from(tally.last_start.replace(call.start) != Some(call.start));
            tally.longest = tally.longest.max(part.length());
            tally.kind = call.kind;
        }
        let (name, tally) = tallies.into_iter().max_by_key(|(name, tally)| (tally.time, *name))?;
        Some(CallRun {
            span: Span::unnamed(spans.first()?.start, spans.last()?.end),
            name: names.owned(name),
            kind: tally.kind,
            count: if tally.longest > tally.time / 2 { 1 } else { tally.count },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three threads launch in turn, and thread 2 alone feeds the second unit.
    fn mixed_launches(units: usize) -> Calls {
        let mut calls = Calls::default();
        for submission in 1..=600 {
            let (thread, start) = (submission % 3, submission * 2000);
            let span = Span::unnamed(start, start + 1000);
            if !calls.extend_burst(thread, span, submission, units) {
                calls.add(HeldCall {
                    start,
                    end: span.end,
                    thread,
                    submission,
                    last_submission: submission,
                    name: NameId::default(),
                    kind: CallKind::Launch,
                });
            }
        }
        calls.sort();
        for submission in (2..=600).step_by(3) {
            calls.associate(submission, submission * 2000 + 1500, unit_bit(1));
        }
        calls
    }

    #[test]
    fn several_threads_launches_are_held_as_bursts_that_still_tell_when_each_was() {
        let calls = mixed_launches(1);
        assert!(calls.count() <= 18, "{}", calls.count());
        for submission in 1..=600 {
            let launch = calls.launch_of(submission, submission * 2000 + 1500).unwrap();
            assert!(launch.end.abs_diff(submission * 2000) <= MAX_BURST);
        }
    }

    #[test]
    fn a_burst_never_ties_a_thread_to_another_threads_unit() {
        for units in [1, 2] {
            let calls = mixed_launches(units);
            assert_eq!((calls.launchers[&0], calls.launchers[&1]), (0, 0));
        }
        assert_eq!(mixed_launches(2).launchers[&2], unit_bit(1));
    }
}
