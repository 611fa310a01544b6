//! One GPU as one process uses it: its work in order of time, cut into steps and episodes.

mod detour;
mod gaps;
mod long_work;
mod opening;
mod present;
mod routine;
mod side_work;
mod slow_kernels;
mod steps;

use crate::detector::episode::Resumption;
use crate::detector::thresholds::{MIN_EPISODE, Pace};
use crate::detector::tracking::cadence::{Cadence, Source};
use crate::detector::tracking::drafts::Drafts;
use crate::detector::tracking::graphs::Graphs;
use crate::detector::tracking::ranges::Family;
use crate::detector::tracking::starvation::Host;
use crate::detector::tracking::step::{OpenStep, PastSteps};
use crate::detector::tracking::warm_up::WarmUp;
use crate::detector::tracking::work::HeldWork;
use crate::detector::update::UnitUpdate;
use crate::events::WorkKind;
use crate::names::NameId;
use crate::report::StepSource;
use crate::spans::{Span, Timed};
use detour::SinceExchange;
use gputrail_model::kinds::{KernelKind, RangeKind};
use opening::Opening;
use side_work::MainStream;
use slow_kernels::Slowest;

/// Shorter copies are no progress: a loop that reads values one by one makes thousands.
const MIN_COPY: u64 = 100_000;
/// Shorter gaps and waits are the ordinary cost of launching and exchanging.
const MIN_PIECE: u64 = 500_000;
/// A shorter gap than `MIN_PIECE` may count from this length, by what the host did in it.
const MIN_SHORT_GAP: u64 = 50_000;
const MAX_LONG_WORK: usize = 64;

/// Work that is long enough to be an episode, with how things stood when it began.
#[derive(Clone, Copy)]
struct Long {
    work: HeldWork,
    usual: Option<u64>,
    previous_exchange: Option<u64>,
    previous_exchange_name: Option<NameId>,
    /// The unit's count of kernels before it.
    kernels_before: u64,
    /// When the last kernel before it ended.
    follows: u64,
    is_only_prepared: bool,
    /// Whether the host had waited for the GPU since `previous_exchange`.
    follows_wait: bool,
    spell: Option<Span>,
    is_on_side_stream: bool,
    /// Whether the main stream stood still for long, and then went on without it.
    is_passed: bool,
}

#[derive(Default)]
pub struct Unit {
    cadence: Cadence,
    /// What has been found since the last update.
    found: UnitUpdate,
    /// When all work but `long` has ended. None before the first.
    free: Option<u64>,
    long: Vec<Long>,
    drafts: Drafts,
    step: OpenStep,
    slowest: Option<Slowest>,
    past: PastSteps,
    kernels: u64,
    /// How many of those came before its last long gap, if a copy ended that.
    kernels_before_copies: Option<u64>,
    last_kernel_start: u64,
    /// Of a kernel that is no exchange.
    last_kernel_end: u64,
    main_stream: MainStream,
    /// When its last long work ended.
    last_main_end: u64,
    warm_up: WarmUp,
    last_submission: u64,
    graphs: Graphs,
    last_exchange: Option<u64>,
    last_exchange_name: Option<NameId>,
    since_exchange: SinceExchange,
    last_sync: u64,
    opening: Opening,
    /// The last time in which it may have waited for requests.
    last_spell: Option<Span>,
    /// How far `busy_ns` has been counted.
    counted_until: u64,
    /// How far `exchange_ns` has been counted for an exchange that had not ended.
    waits_counted_until: u64,
}

impl Unit {
    pub fn new(gpu: u32) -> Self {
        Self { found: UnitUpdate { gpu, ..UnitUpdate::default() }, ..Self::default() }
    }

    pub fn gpu(&self) -> u32 {
        self.found.gpu
    }

    pub fn last_kernel_start(&self) -> Option<u64> {
        (self.kernels > 0).then_some(self.last_kernel_start)
    }

    pub fn held_bytes(&self) -> usize {
        size_of::<Self>() + self.step.held_bytes()
    }

    /// The time from which calls may still be needed.
    pub fn needs_calls_from(&self) -> u64 {
        let spans = self.drafts.spans().chain(self.step.gaps.extent());
        spans.map(|span| span.start).chain(self.free).min().unwrap_or(u64::MAX)
    }

    /// The time before which every episode that has ended has been found.
    pub fn complete_until(&self, now: u64) -> u64 {
        self.drafts.spans().map(|span| span.end).fold(now, u64::min)
    }

    fn shortest_episode(&self) -> u64 {
        self.cadence.pace().map_or(MIN_EPISODE, Pace::shortest_episode)
    }

    /// It has no end while the unit has no steps.
    fn whole_step(&self) -> u64 {
        self.cadence.pace().map_or(u64::MAX, Pace::whole_step)
    }

    fn has_only_prepared(&self) -> bool {
        self.opening.has_only_prepared(self.whole_step())
    }

    /// Takes the next work in order of its start. `add_routine` must do the same for its kernels.
    fn add_work(&mut self, work: &HeldWork, host: &Host) {
        let fresh = work.end.saturating_sub(work.start.max(self.counted_until));
        self.found.busy_ns = self.found.busy_ns.saturating_add(fresh);
        self.counted_until = self.counted_until.max(work.end);
        if work.is_transfer() {
            if work.length() < MIN_COPY {
                return;
            }
            self.since_exchange.add_copy(work, fresh, self.is_on_side_stream(work));
        }
        let is_long = work.length() >= MIN_EPISODE || work.is_unfinished;
        // Side work that only follows other side work says nothing of whether the unit has gone on.
        let goes_on =
            !(is_long && self.long.len() < MAX_LONG_WORK && self.continues_side_work(work));
        if goes_on {
            self.end_what_precedes(work, host);
        }
        let is_long = is_long && self.long.len() < MAX_LONG_WORK;
        if is_long {
            self.long.push(self.begin_long(work));
        }
        if goes_on {
            self.free = self.free.max(Some(if is_long { work.start } else { work.end }));
            self.last_submission = work.submission;
        }
        if !work.is_transfer() {
            self.add_kernel(work, is_long, host);
        }
        if goes_on && (!self.drafts.is_empty() || self.cadence.is_election_due(work.start)) {
            self.pass_time(work.start, host);
        }
    }

    /// Ends the long work and the gap that `work` comes after.
    fn end_what_precedes(&mut self, work: &HeldWork, host: &Host) {
        let mut covered = self.free;
        if !self.long.is_empty() {
            self.retire(work.start, host);
            self.pass_side_work(work);
            covered = self.covered_until();
        }
        let gap = Span::unnamed(covered.unwrap_or(work.start), work.start);
        if gap.length() < MIN_SHORT_GAP {
            return;
        }
        self.since_exchange.add_gap(gap, work);
        if gap.length() >= MIN_PIECE {
            self.add_gap(gap, work, host);
        } else {
            self.add_short_gap(gap, host);
        }
    }

    #[inline]
    fn add_kernel(&mut self, work: &HeldWork, is_long: bool, host: &Host) {
        let mut begins_step = false;
        if work.graph != 0 && self.graphs.add(work) {
            begins_step = self.cadence.add_graph(work.start);
        }
        if work.kind == WorkKind::Graph {
            self.cadence.count_whole_graph(work.length());
        } else {
            self.cadence.count_kernels(1, work.graph != 0);
        }
        if !work.is_unfinished {
            begins_step |= self.cadence.add_kernel(work.key(), work.span(), work.kernel);
        }
        if begins_step {
            self.end_step(work.start, host);
        }
        self.count_kernels(1, work.start, work.start);
        if work.ends_with_peers() {
            self.end_detour(work, host);
        } else {
            self.since_exchange.add_kernel(work.length());
        }
        if work.kernel.is_exchange() {
            self.add_exchange(work);
        } else {
            self.main_stream.count(work.stream);
            if !is_long {
                self.add_compute(work.length(), work.end);
            }
        }
        if work.ends_with_peers() && !work.is_unfinished {
            self.last_exchange = Some(work.end);
            self.last_exchange_name = Some(work.name);
            self.step.gaps.next_exchange.get_or_insert(work.end);
            self.step.slow.next_exchange.get_or_insert(work.end);
            self.drafts.note_exchange_end(work.end);
        }
    }

    #[inline]
    fn count_kernels(&mut self, count: u64, first_start: u64, last_start: u64) {
        self.kernels += count;
        self.last_kernel_start = last_start;
        self.step.kernels += count;
        self.step.first_kernel.get_or_insert(first_start);
    }

    #[inline]
    fn add_compute(&mut self, length: u64, end: u64) {
        self.step.compute = self.step.compute.saturating_add(length);
        self.opening.add_compute(length);
        self.last_kernel_end = self.last_kernel_end.max(end);
    }

    fn add_exchange(&mut self, work: &HeldWork) {
        let uncounted = work.end.saturating_sub(work.start.max(self.waits_counted_until));
        self.found.exchange_ns = self.found.exchange_ns.saturating_add(uncounted);
        self.opening.add_exchange(work);
        if self.kernels_before_copies == Some(self.kernels - 1) {
            self.drafts.note_resumption(Resumption::after_copies(work.kernel));
        }
        if work.length() < MIN_PIECE {
            return;
        }
        if self.step.longest_wait.is_none_or(|longest| longest.length() < work.length()) {
            self.step.longest_wait = Some(*work);
        }
        // A wait before the step's first compute may be one for requests.
        let may_await_request = self.step.compute == 0
            || (work.kernel != KernelKind::Collective && self.has_only_prepared());
        if work.length() < self.shortest_episode() && !may_await_request {
            self.step.waits.add(work.span(), self.last_exchange);
        }
    }

    /// The host has launched a graph. That counts only where the work bears no graph's id.
    pub fn add_graph_launch(&mut self, time: u64, host: &Host) {
        if !self.graphs.has_had_any() && self.cadence.add_graph(time) {
            self.retire_finished(time, host);
            self.end_step(time, host);
        }
    }

    /// The host has waited for the GPU until `time`.
    pub fn add_sync(&mut self, time: u64, host: &Host) {
        self.retire(time, host);
        // An exchange is awaited if no kernel has begun since its end, or only brief ones.
        let is_brief = self.has_only_prepared();
        let since = if is_brief { self.last_sync } else { u64::MAX };
        self.drafts.note_sync(self.last_kernel_start.min(since));
        self.last_sync = time;
        self.opening.add_sync(is_brief);
        if self.cadence.add_sync(time) {
            self.end_step(time, host);
        } else {
            self.step.has_sync_among_gaps |=
                !self.step.gaps.spans.is_empty() || self.drafts.has_gap_in(&self.step);
        }
        self.pass_time(time, host);
    }

    /// A range has ended that may be the step.
    pub fn add_range(&mut self, family: &Family, host: &Host) {
        let is_declared = family.kind == RangeKind::Step;
        if !is_declared && self.cadence.source() == Some(Source::Syncs) {
            return;
        }
        let is_elected = self.cadence.add_range(family.median(), is_declared);
        if !is_elected && !is_declared {
            return;
        }
        for &span in &family.recent {
            if !self.cadence.has_given(span) {
                self.cadence.give(span, span.length(), StepSource::Ranges, &mut self.found.steps);
            }
        }
        if let Some(last) = family.recent.back().filter(|_| is_elected) {
            self.retire_finished(last.end, host);
            self.end_step(last.end, host);
        }
    }

    /// All work that ended before `now` has come.
    pub fn advance(&mut self, now: u64, host: &Host) {
        self.retire_finished(now, host);
        self.pass_time(now, host);
        self.settle_steps(now);
    }

    /// Nothing more will come.
    pub fn finish(&mut self, now: u64, host: &Host) {
        self.cadence.is_finished = true;
        self.retire_finished(u64::MAX, host);
        self.add_episodes_of_step(self.free.unwrap_or(0), host);
        for draft in self.drafts.take_all() {
            self.complete(draft, host);
        }
        self.settle_steps(now);
    }
}
