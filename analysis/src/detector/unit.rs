//! One GPU as one process uses it: its work in order of time, cut into steps and episodes.

use super::cadence::{Cadence, Source};
use super::drafts::{Draft, Drafts};
use super::episode::{Ending, Episode, LongWork, Position, Starvation, State, Wait};
use super::graphs::Graphs;
use super::ranges::Family;
use super::rests::RestKind;
use super::starvation::Host;
use super::step::{OpenStep, PastSteps, Pieces};
use super::thresholds::{MIN_EPISODE, MIN_IDLE_SPELL, Pace, RESIDENT_STEPS};
use super::update::UnitUpdate;
use super::work::HeldWork;
use crate::events::WorkKind;
use crate::report::StepSource;
use crate::spans::{Span, Timed};
use gputrail_model::kinds::{KernelKind, RangeKind};

/// Shorter copies are no progress: a loop that reads values one by one makes thousands.
const MIN_COPY: u64 = 100_000;
/// Shorter gaps and waits are the ordinary cost of launching and exchanging.
const MIN_PIECE: u64 = 500_000;
const MAX_LONG_WORK: usize = 64;
/// With no steps to count, work is resident once this many kernels have begun while it runs.
const RESIDENT_KERNELS: u64 = 256;
/// A step with this many times the usual compute is a prefill, or the like.
const PREFILL_FACTOR: u64 = 2;

/// Work that is long enough to be an episode, with how things stood when it began.
#[derive(Clone, Copy)]
struct Long {
    work: HeldWork,
    usual: Option<u64>,
    previous_exchange: Option<u64>,
    /// The unit's count of kernels before it.
    kernels_before: u64,
    /// When the last kernel before it ended.
    follows: u64,
    spell: Option<Span>,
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
    past: PastSteps,
    kernels: u64,
    last_kernel_start: u64,
    /// Of a kernel that is no exchange.
    last_kernel_end: u64,
    last_submission: u64,
    graphs: Graphs,
    last_exchange: Option<u64>,
    last_sync: u64,
    /// The last time in which it may have waited for requests.
    last_spell: Option<Span>,
    /// How far `busy_ns` has been counted.
    counted_until: u64,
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

    /// Takes the next work in order of its start.
    #[inline]
    pub fn add_work(&mut self, work: &HeldWork, host: &Host) {
        let fresh = work.end.saturating_sub(work.start.max(self.counted_until));
        self.found.busy_ns = self.found.busy_ns.saturating_add(fresh);
        self.counted_until = self.counted_until.max(work.end);
        if work.is_transfer() && work.length() < MIN_COPY {
            return;
        }
        let mut covered = self.free;
        if !self.long.is_empty() {
            self.retire(work.start, host);
            covered = self.covered_until();
        }
        let gap = Span::unnamed(covered.unwrap_or(work.start), work.start);
        if gap.length() >= MIN_PIECE {
            self.add_gap(gap, work, host);
        }
        let is_long = work.length() >= MIN_EPISODE || work.is_unfinished;
        let is_long = is_long && self.long.len() < MAX_LONG_WORK;
        if is_long {
            self.long.push(self.begin_long(work));
        }
        self.free = self.free.max(Some(if is_long { work.start } else { work.end }));
        if !work.is_transfer() {
            self.add_kernel(work, is_long, host);
        }
        self.last_submission = work.submission;
        if !self.drafts.is_empty() || self.cadence.is_election_due(work.start) {
            self.pass_time(work.start, host);
        }
    }

    #[inline]
    fn add_kernel(&mut self, work: &HeldWork, is_long: bool, host: &Host) {
        let mut begins_step = false;
        if work.graph != 0 && self.graphs.add(work) {
            begins_step = self.cadence.add_graph(work.start);
        }
        if work.kind == WorkKind::Graph {
            self.cadence.count_whole_graph();
        } else {
            self.cadence.count_kernel(work.graph != 0);
        }
        if !work.is_unfinished {
            begins_step |= self.cadence.add_kernel(work.key(), work.span(), work.kernel);
        }
        if begins_step {
            self.end_step(work.start, host);
        }
        self.kernels += 1;
        self.last_kernel_start = work.start;
        self.step.kernels += 1;
        self.step.first_kernel.get_or_insert(work.start);
        if work.kernel.is_exchange() {
            self.add_exchange(work);
        } else if !is_long {
            self.add_compute(work.span());
        }
        if work.ends_with_peers() && !work.is_unfinished {
            self.last_exchange = Some(work.end);
            self.step.exchange_after_gaps.get_or_insert(work.end);
            self.drafts.note_exchange_end(work.end);
        }
    }

    #[inline]
    fn add_compute(&mut self, span: Span) {
        self.step.compute = self.step.compute.saturating_add(span.length());
        self.last_kernel_end = self.last_kernel_end.max(span.end);
    }

    fn add_exchange(&mut self, work: &HeldWork) {
        self.found.exchange_ns = self.found.exchange_ns.saturating_add(work.length());
        if work.length() < MIN_PIECE {
            return;
        }
        if self.step.longest_wait.is_none_or(|longest| longest.length() < work.length()) {
            self.step.longest_wait = Some(*work);
        }
        // A wait before the step's first compute may be one for requests.
        if work.length() < self.shortest_episode() && self.step.compute > 0 {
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
        self.drafts.note_sync(self.last_kernel_start);
        self.last_sync = time;
        if self.cadence.add_sync(time) {
            self.end_step(time, host);
        } else {
            self.step.has_sync_among_gaps |= !self.step.gaps.spans.is_empty();
        }
        self.pass_time(time, host);
    }

    /// A range has ended that may be the step.
    pub fn add_range(&mut self, family: &Family, host: &Host) {
        let is_declared = family.kind == RangeKind::Step;
        let has_better = self.cadence.source() == Some(Source::Syncs) && !is_declared;
        if has_better || !self.cadence.add_range(family.median(), is_declared) {
            return;
        }
        for &span in &family.recent {
            if !self.cadence.has_given(span) {
                self.cadence.give(span, span.length(), StepSource::Ranges, &mut self.found.steps);
            }
        }
        if let Some(last) = family.recent.back() {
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

/// Long work.
impl Unit {
    fn begin_long(&self, work: &HeldWork) -> Long {
        let step = self.cadence.pace().map_or(u64::MAX, Pace::whole_step);
        let is_recent = |spell: &Span| {
            spell.end >= self.step.start || work.start.saturating_sub(spell.end) < step
        };
        Long {
            work: *work,
            usual: self.cadence.kernels.usual(work.key()),
            previous_exchange: self.last_exchange,
            kernels_before: self.kernels,
            follows: self.last_kernel_end,
            spell: self.last_spell.filter(is_recent),
        }
    }

    /// Whether other work flows past it.
    fn is_resident(&self, long: &Long) -> bool {
        let has_no_steps = self.cadence.pace().is_none_or(|pace| !pace.is_whole);
        let earlier_step_end = self.past.ends[RESIDENT_STEPS - 1];
        (long.work.start < earlier_step_end && earlier_step_end < long.work.end)
            || (has_no_steps && self.kernels - long.kernels_before > RESIDENT_KERNELS)
    }

    /// When the GPU has no more work, apart from what is resident.
    fn covered_until(&self) -> Option<u64> {
        let running = self.long.iter().filter(|long| !self.is_resident(long));
        running.map(|long| long.work.end).chain(self.free).max()
    }

    /// The unit has gone on at the time `now`, so work whose end was never told has ended too.
    fn retire(&mut self, now: u64, host: &Host) {
        while let Some(index) = self.long.iter().position(|long| long.work.end <= now) {
            let long = self.long.remove(index);
            self.end_long(long, if long.work.is_unfinished { now } else { long.work.end }, host);
        }
    }

    fn retire_finished(&mut self, now: u64, host: &Host) {
        let has_ended = |long: &Long| long.work.end <= now && !long.work.is_unfinished;
        while let Some(index) = self.long.iter().position(has_ended) {
            let long = self.long.remove(index);
            self.end_long(long, long.work.end, host);
        }
    }

    fn end_long(&mut self, long: Long, end: u64, host: &Host) {
        if self.is_resident(&long) {
            return;
        }
        let work = long.work;
        self.free = self.free.max(Some(end));
        if work.length() >= self.shortest_episode() {
            let ending = if work.is_unfinished { Ending::Unseen } else { Ending::Seen };
            let draft = Draft::new(self.long_episode(&long, ending, host));
            self.add_draft(Draft { key: Some(work.key()), ..draft }, host);
        }
        if !work.kernel.is_exchange() {
            self.add_compute(work.span());
        } else if work.kernel != KernelKind::Collective && self.opens_step(&long) {
            self.add_rest(work.span(), work.length(), RestKind::Receive);
        }
    }

    fn opens_step(&self, long: &Long) -> bool {
        let middle = long.work.start + long.work.length() / 2;
        let has_had_syncs = self.last_sync > 0;
        !has_had_syncs || (long.follows..=middle).contains(&self.last_sync)
    }

    fn long_episode(&self, long: &Long, ending: Ending, host: &Host) -> Episode {
        let Long { work, usual, spell, .. } = *long;
        let name = host.names.owned(work.name);
        let state = if work.kernel.is_exchange() {
            let opens_step = self.opens_step(long);
            State::Waiting(Wait { name, kind: work.kernel, usual, opens_step, is_awaited: false })
        } else {
            let kind = work.kind;
            State::Busy(LongWork {
                name,
                kind,
                usual,
                company: 0,
                sibling: None,
                is_beside_exchange: false,
            })
        };
        Episode {
            ending,
            spell,
            previous_exchange: long.previous_exchange,
            next_exchange: (work.ends_with_peers() && ending == Ending::Seen).then_some(work.end),
            ..self.episode(work.span(), state)
        }
    }
}

/// Gaps.
impl Unit {
    fn add_rest(&mut self, span: Span, rested: u64, kind: RestKind) {
        if rested >= MIN_IDLE_SPELL {
            self.cadence.rests.add(Span::unnamed(span.start, span.start + rested), kind);
        }
        if self.cadence.pace().is_none_or(|pace| span.length() >= pace.step) {
            self.last_spell = Some(span);
        }
    }

    fn add_gap(&mut self, gap: Span, next: &HeldWork, host: &Host) {
        // A running job's drafts would have been completed by now, and a file's must agree.
        self.complete_due_drafts(gap.end, host);
        if self.found.longest_gap.is_none_or(|longest| longest.length() < gap.length()) {
            self.found.longest_gap = Some(gap);
        }
        let is_spell = gap.length() >= MIN_IDLE_SPELL;
        let in_calls = if is_spell { host.calls.time_in_calls(host.unit, gap) } else { 0 };
        self.add_rest(gap, gap.length() - in_calls, RestKind::Gap);
        self.step.exchange_after_gaps = None;
        if gap.length() < self.shortest_episode() {
            if self.step.kernels > 0 {
                self.step.gaps.add(gap, self.last_exchange);
            }
            return;
        }
        let is_queued = match host.calls.launch_of(next.submission, next.start) {
            Some(call) => call.end < gap.start + gap.length() / 2,
            None => next.submission != 0 && next.submission == self.last_submission,
        };
        let starvation = Starvation {
            position: self.position(),
            is_queued,
            resumes_with_exchange: next.kernel.is_exchange(),
            ..Starvation::default()
        };
        self.step.kernels_before_gap = self.step.kernels;
        let draft = Draft::new(self.episode(gap, State::Starved(starvation)));
        self.add_draft(Draft { gaps: vec![gap], ..draft }, host);
    }

    /// A gap is within a step if the GPU has run a good part of one, and the host has not waited since.
    fn position(&self) -> Position {
        let usual = self.past.usual_kernels();
        // A host that runs ahead has not yet waited for the step before this one. Its last wait
        // returned just after a step's first kernel began.
        let in_step =
            if self.step.kernels > usual { self.step.kernels - usual } else { self.step.kernels };
        let since_gap = in_step.min(self.step.kernels - self.step.kernels_before_gap);
        let is_within = self.cadence.source() == Some(Source::Syncs)
            && since_gap * 8 >= usual
            && in_step * 8 <= usual * 7
            && self.last_sync < self.last_kernel_start;
        if is_within { Position::WithinStep } else { Position::BetweenSteps }
    }
}

/// Steps and drafts.
impl Unit {
    fn episode(&self, span: Span, state: State) -> Episode {
        Episode {
            span,
            ending: Ending::Seen,
            lost: span.length(),
            pieces: 1,
            pace: self.cadence.pace(),
            range: None,
            spell: None,
            previous_exchange: self.last_exchange,
            next_exchange: None,
            state,
        }
    }

    fn add_draft(&mut self, draft: Draft, host: &Host) {
        if let Some(oldest) = self.drafts.add(draft) {
            self.complete(oldest, host);
        }
    }

    fn end_step(&mut self, time: u64, host: &Host) {
        self.add_episodes_of_step(time, host);
        self.drafts.end_step(&self.step, time, &self.cadence.kernels);
        self.past.add(&self.step, time);
        self.step.restart(time);
    }

    /// A stage of a pipeline has only its share of a long step, so this compares with its own steps.
    fn is_working_long(&self) -> bool {
        let prefill = self.past.usual_compute().saturating_mul(PREFILL_FACTOR);
        self.step.compute > prefill.min(self.shortest_episode())
    }

    /// Finds what made a step long, if that came in many pieces.
    fn add_episodes_of_step(&mut self, end: u64, host: &Host) {
        let span = Span::unnamed(self.step.start, end);
        let has_steps = self.cadence.pace().is_some_and(|pace| pace.is_whole);
        if !has_steps || span.length() < self.shortest_episode() {
            return;
        }
        if self.is_working_long() {
            self.found.episodes.push(self.episode(span, State::Working));
        }
        self.drafts.give_up_pieces(&mut self.step);
        let usual = self.past.usual_kernels();
        let is_one_step = self.cadence.source() == Some(Source::Syncs)
            && self.step.kernels <= usual + usual / 2
            && !self.step.has_sync_among_gaps;
        let position = if is_one_step { Position::WithinStep } else { Position::BetweenSteps };
        let starved = State::Starved(Starvation { position, ..Starvation::default() });
        if let Some(episode) = self.scattered(&self.step.gaps, starved) {
            let draft =
                Draft::new(Episode { next_exchange: self.step.exchange_after_gaps, ..episode });
            self.add_draft(Draft { gaps: self.step.gaps.spans.clone(), ..draft }, host);
        }
        let Some(longest) = self.step.longest_wait else { return };
        let name = host.names.owned(longest.name);
        let wait =
            Wait { name, kind: longest.kernel, usual: None, opens_step: false, is_awaited: false };
        if let Some(episode) = self.scattered(&self.step.waits, State::Waiting(wait)) {
            self.found.episodes.push(Episode { next_exchange: Some(episode.span.end), ..episode });
        }
    }

    /// The episode that pieces make, if they are long enough together.
    fn scattered(&self, pieces: &Pieces, state: State) -> Option<Episode> {
        let are_many = pieces.spans.len() > 1;
        let extent =
            pieces.extent().filter(|_| are_many && pieces.total() >= self.shortest_episode())?;
        Some(Episode {
            lost: pieces.total(),
            pieces: pieces.spans.len() as u32,
            previous_exchange: pieces.previous_exchange,
            ..self.episode(extent, state)
        })
    }

    fn pass_time(&mut self, now: u64, host: &Host) {
        self.complete_due_drafts(now, host);
        if self.cadence.is_election_due(now) {
            self.settle_steps(now);
        }
    }

    fn complete_due_drafts(&mut self, now: u64, host: &Host) {
        if self.drafts.is_empty() {
            return;
        }
        let last_piece = self.step.gaps.extent().map_or(0, |extent| extent.end);
        for draft in self.drafts.take_due(now, last_piece, self.last_exchange.is_some()) {
            self.complete(draft, host);
        }
    }

    /// A step waits for the drafts in it, since they tell a stall from an idle spell.
    fn settle_steps(&mut self, now: u64) {
        let settled = self.drafts.spans().map(|span| span.start).min();
        self.cadence.settle(now, settled.unwrap_or(u64::MAX), &mut self.found.steps);
    }

    fn complete(&mut self, mut draft: Draft, host: &Host) {
        if draft.step_end.is_none() {
            draft.compare_with(&self.step, &self.cadence.kernels);
        }
        let Draft { mut episode, gaps, .. } = draft;
        episode.pace = episode.pace.or(self.cadence.pace());
        episode.range = host.name_of_step_range(episode.span, episode.pace);
        if let State::Starved(starvation) = &mut episode.state {
            host.explain(&gaps, episode.pace, starvation);
            if starvation.position != Position::BetweenSteps {
                self.cadence.rests.remove(starvation.in_step);
            }
        }
        self.found.episodes.push(episode);
    }
}

/// The present.
impl Unit {
    /// Gives what has been found. `running` is the work that the vendor lists as unfinished.
    pub fn update(&mut self, now: u64, running: &[HeldWork], host: &Host) -> UnitUpdate {
        let fresh = UnitUpdate { gpu: self.gpu(), ..UnitUpdate::default() };
        let mut update = std::mem::replace(&mut self.found, fresh);
        let listed = running.iter().map(|work| self.begin_long(work));
        let mut unfinished: Vec<_> = self.long.iter().copied().chain(listed).collect();
        unfinished.retain(|long| long.work.is_unfinished && !self.is_resident(long));
        let is_busy = !unfinished.is_empty() || self.covered_until() > Some(now);
        update.idle_since = self.free.filter(|_| !is_busy);
        update.ongoing = self.ongoing(now, &unfinished, update.idle_since, host);
        update.pace = self.cadence.pace();
        update.first_launch =
            self.cadence.first_kernel.zip(host.calls.last_launcher(host.unit, now));
        update.steady_from = self.cadence.steady_from;
        update.step_range = update.pace.and_then(|pace| host.ranges.name_of_step(pace));
        update
    }

    fn ongoing(
        &self,
        now: u64,
        unfinished: &[Long],
        idle_since: Option<u64>,
        host: &Host,
    ) -> Option<Episode> {
        let shortest = self.shortest_episode();
        let gap = idle_since.map(|since| Span::unnamed(since, now));
        // The first of the unfinished work is what runs. The rest only waits behind it.
        let first = unfinished.iter().min_by_key(|long| (long.work.start, long.work.node));
        let mut episode = if let Some(first) = first.filter(|long| long.work.length() >= shortest) {
            let mut episode = self.long_episode(first, Ending::Ongoing, host);
            if let State::Busy(work) = &mut episode.state {
                work.is_beside_exchange =
                    unfinished.iter().any(|long| long.work.kernel.is_exchange());
            }
            episode
        } else if let Some(gap) = gap.filter(|gap| gap.length() >= shortest) {
            let is_queued = host.calls.has_launch_in(host.unit, gap);
            let mut starvation = Starvation {
                position: self.position(),
                is_queued,
                is_within_graph: self.graphs.is_unfinished(self.last_submission),
                ..Starvation::default()
            };
            host.explain(&[gap], self.cadence.pace(), &mut starvation);
            self.episode(gap, State::Starved(starvation))
        } else if self.is_working_long() && self.cadence.pace().is_some() {
            self.episode(Span::unnamed(self.step.start, now), State::Working)
        } else {
            return None;
        };
        episode.ending = Ending::Ongoing;
        episode.range = host.name_of_step_range(episode.span, episode.pace);
        Some(episode)
    }
}
