//! One GPU as one process uses it: its work in order of time, cut into steps and episodes.
//!
//! An episode is found when it ends, and then kept as a draft until its step is over. By then the
//! calls and ranges around it have ended, and the exchange that others waited in.

use super::cadence::{Cadence, Rest, Source, plain_key};
use super::episode::{Ending, Episode, LongWork, Position, Starvation, State, Wait};
use super::kernels::Key;
use super::ranges::Family;
use super::starvation::Host;
use super::thresholds::{MIN_EPISODE, MIN_IDLE_SPELL, Pace, RESIDENT_STEPS};
use super::update::UnitUpdate;
use crate::events::WorkKind;
use crate::names::NameId;
use crate::report::StepSource;
use crate::spans::{Span, Timed};
use gputrail_model::kinds::{KernelKind, RangeKind};
use gputrail_model::time::MILLISECOND;

/// Shorter copies are no progress: a loop that reads values one by one makes thousands.
const MIN_COPY: u64 = 100_000;
/// Shorter gaps and waits are the ordinary cost of launching and exchanging.
const MIN_PIECE: u64 = 500_000;
const MAX_PIECES: usize = 4096;
const MAX_LONG_WORK: usize = 64;
const MAX_DRAFTS: usize = 64;
/// A draft waits this many steps for the end of its own, within these bounds.
const DRAFT_STEPS: u64 = 3;
const MIN_DRAFT_WAIT: u64 = 50 * MILLISECOND;
const MAX_DRAFT_WAIT: u64 = 600 * MILLISECOND;
/// With no steps to count, work is resident once this many kernels have begun while it runs.
const RESIDENT_KERNELS: u64 = 256;

/// A kernel, a copy or a graph, as it waits for its turn.
#[derive(Clone, Copy)]
pub struct HeldWork {
    pub start: u64,
    pub end: u64,
    /// 0 if it has none.
    pub submission: u64,
    pub name: NameId,
    /// The graph that it is or belongs to, or 0.
    pub graph: u32,
    /// Tells which of two unfinished nodes of a graph comes first.
    pub node: u32,
    pub kind: WorkKind,
    pub kernel: KernelKind,
    /// If so, it ends where it was last seen.
    pub is_unfinished: bool,
}

impl HeldWork {
    fn span(&self) -> Span {
        Span::unnamed(self.start, self.end)
    }

    fn key(&self) -> Key {
        if self.kind == WorkKind::Graph { (self.name, self.graph) } else { plain_key(self.name) }
    }

    fn is_transfer(&self) -> bool {
        matches!(self.kind, WorkKind::Copy | WorkKind::Memset)
    }
}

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
    resumed: u64,
    spell: Option<Span>,
}

struct Draft {
    episode: Episode,
    /// The gaps of a starved one.
    gaps: Vec<Span>,
    /// The kernel of a busy one.
    key: Option<Key>,
    is_step_over: bool,
}

/// What has happened since the last step ended.
#[derive(Default)]
struct OpenStep {
    start: u64,
    first_kernel: Option<u64>,
    kernels: u64,
    /// How long its kernels ran, without exchanges and the work that is an episode.
    compute: u64,
    gaps: Vec<Span>,
    waits: Vec<Span>,
    /// The last exchange before the first of `gaps`, and before the first of `waits`.
    exchange_before_gaps: Option<u64>,
    exchange_before_waits: Option<u64>,
    /// The first exchange after the last of `gaps`.
    exchange_after_gaps: Option<u64>,
    longest_wait: Option<HeldWork>,
    first_long_gap: Option<Span>,
    /// Whether the host has waited between its gaps.
    has_sync_among_gaps: bool,
}

#[derive(Default)]
pub struct Unit {
    pub cadence: Cadence,
    /// What has been found since the last update.
    found: UnitUpdate,
    /// When all work but `long` has ended. None before the first.
    free: Option<u64>,
    long: Vec<Long>,
    drafts: Vec<Draft>,
    step: OpenStep,
    /// When the last few steps ended, the latest first.
    step_ends: [u64; RESIDENT_STEPS],
    /// The kernels in the last few steps, the latest first.
    step_kernels: [u64; 5],
    step_computes: [u64; 5],
    kernels: u64,
    last_kernel_end: u64,
    last_kernel_start: u64,
    last_submission: u64,
    last_graph_submission: Option<u64>,
    has_graph_ids: bool,
    last_exchange: Option<u64>,
    last_sync: u64,
    resumed: u64,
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
        let pieces = self.step.gaps.capacity() + self.step.waits.capacity();
        size_of::<Self>() + pieces * size_of::<Span>()
    }

    /// The time from which calls may still be needed.
    pub fn needs_calls_from(&self) -> u64 {
        let drafts = self.drafts.iter().map(|draft| draft.episode.span.start);
        let pieces = self.step.gaps.first().map(|gap| gap.start);
        drafts.chain(pieces).chain(self.free).min().unwrap_or(u64::MAX)
    }

    fn shortest_episode(&self) -> u64 {
        self.cadence.pace().map_or(MIN_EPISODE, Pace::shortest_episode)
    }

    /// Takes the next work in order of its start.
    #[inline]
    pub fn add_work(&mut self, work: &HeldWork, host: &Host) {
        let length = work.end - work.start;
        self.found.busy_ns += work.end.saturating_sub(work.start.max(self.counted_until));
        self.counted_until = self.counted_until.max(work.end);
        if work.is_transfer() && length < MIN_COPY {
            return;
        }
        let mut covered = self.free.unwrap_or(work.start);
        if !self.long.is_empty() {
            self.retire(work.start, host);
            covered = self.covered_until().unwrap_or(work.start);
        }
        if work.start.saturating_sub(covered) >= MIN_PIECE {
            self.add_gap(Span::unnamed(covered, work.start), work, host);
        }
        let is_long = length >= MIN_EPISODE || work.is_unfinished;
        if is_long && self.long.len() < MAX_LONG_WORK {
            self.long.push(self.begin_long(work));
            self.free = self.free.max(Some(work.start));
        } else {
            self.free = self.free.max(Some(work.end));
        }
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
        let is_exchange = work.kernel.is_exchange();
        let mut begins_step = false;
        if work.graph != 0 && self.last_graph_submission != Some(work.submission) {
            self.has_graph_ids = true;
            self.last_graph_submission = Some(work.submission);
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
        if is_exchange {
            self.add_exchange(work);
        } else if !is_long {
            self.step.compute += work.end - work.start;
            self.last_kernel_end = self.last_kernel_end.max(work.end);
        }
        // A whole graph hides its exchanges, but ends together with its peers' graphs.
        if (is_exchange || work.kind == WorkKind::Graph) && !work.is_unfinished {
            self.note_exchange_end(work);
        }
    }

    fn add_exchange(&mut self, work: &HeldWork) {
        let length = work.end - work.start;
        self.found.exchange_ns = self.found.exchange_ns.saturating_add(length);
        if length >= MIN_PIECE {
            let is_piece = length < self.shortest_episode();
            let step = &mut self.step;
            if step.waits.is_empty() {
                step.exchange_before_waits = self.last_exchange;
            }
            if step.longest_wait.is_none_or(|longest| longest.end - longest.start < length) {
                step.longest_wait = Some(*work);
            }
            if is_piece {
                add_piece(&mut step.waits, work.span());
            }
        }
    }

    fn note_exchange_end(&mut self, work: &HeldWork) {
        // An exchange on another stream may still be running, and is not the last until it ends.
        self.last_exchange = Some(work.end);
        self.step.exchange_after_gaps.get_or_insert(work.end);
        for draft in &mut self.drafts {
            if work.end >= draft.episode.span.end {
                draft.episode.next_exchange.get_or_insert(work.end);
            }
        }
    }

    /// A graph launch whose work bears no graph's id.
    pub fn add_graph_launch(&mut self, time: u64, host: &Host) {
        if !self.has_graph_ids && self.cadence.add_graph(time) {
            self.retire(time, host);
            self.end_step(time, host);
        }
    }

    /// The host has waited for the GPU until `time`.
    pub fn add_sync(&mut self, time: u64, host: &Host) {
        for draft in &mut self.drafts {
            if let State::Waiting(wait) = &mut draft.episode.state {
                wait.is_awaited |= self.last_kernel_start < draft.episode.span.end;
            }
        }
        self.retire_before_sync(time, host);
        self.last_sync = time;
        if self.cadence.add_sync(time) {
            self.end_step(time, host);
        } else {
            self.step.has_sync_among_gaps |= !self.step.gaps.is_empty();
        }
        self.pass_time(time, host);
    }

    fn retire_before_sync(&mut self, time: u64, host: &Host) {
        let drafts_before = self.drafts.len();
        self.retire(time, host);
        for draft in self.drafts.iter_mut().skip(drafts_before) {
            if let State::Waiting(wait) = &mut draft.episode.state {
                wait.is_awaited = true;
            }
        }
    }

    /// A range has ended that may be the step.
    pub fn add_range(&mut self, family: &Family, host: &Host) {
        let is_declared = family.kind == RangeKind::Step;
        if self.cadence.source() == Some(Source::Syncs) && !is_declared {
            return;
        }
        if !self.cadence.add_range(family.median(), is_declared) {
            return;
        }
        for &span in &family.recent {
            if !self.cadence.has_given(span) {
                self.cadence.give(span, span.length(), StepSource::Ranges, &mut self.found.steps);
            }
        }
        if let Some(last) = family.recent.back() {
            self.retire(last.end, host);
            self.end_step(last.end, host);
        }
    }

    fn begin_long(&self, work: &HeldWork) -> Long {
        Long {
            work: *work,
            usual: self.cadence.kernels.usual(work.key()),
            previous_exchange: self.last_exchange,
            kernels_before: self.kernels,
            follows: self.last_kernel_end,
            resumed: self.resumed,
            spell: self.step.first_long_gap,
        }
    }

    /// Whether other work flows past it.
    fn is_resident(&self, long: &Long) -> bool {
        let has_no_steps = self.cadence.pace().is_none_or(|pace| !pace.is_whole);
        let steps_during = self.step_ends[RESIDENT_STEPS - 1];
        (steps_during > long.work.start && steps_during < long.work.end)
            || (has_no_steps && self.kernels - long.kernels_before > RESIDENT_KERNELS)
    }

    /// When the GPU has no more work, apart from what is resident.
    fn covered_until(&self) -> Option<u64> {
        let running = self.long.iter().filter(|long| !self.is_resident(long));
        running.map(|long| long.work.end).chain(self.free).max()
    }

    /// Makes episodes of the long work that has ended by `now`.
    fn retire(&mut self, now: u64, host: &Host) {
        while let Some(index) = self.long.iter().position(|long| long.work.end <= now) {
            let long = self.long.remove(index);
            if self.is_resident(&long) {
                continue;
            }
            // Work whose end was never told has ended by the time that the unit goes on.
            let end = if long.work.is_unfinished { now } else { long.work.end };
            self.free = self.free.max(Some(end));
            if long.work.span().length() >= self.shortest_episode() {
                let ending = if long.work.is_unfinished { Ending::Unseen } else { Ending::Seen };
                let episode = self.long_episode(&long, ending, host);
                self.add_draft(episode, Vec::new(), Some(long.work.key()), host);
            } else if !long.work.kernel.is_exchange() && !long.work.is_transfer() {
                self.step.compute += long.work.span().length();
            }
            if long.work.kernel.is_exchange() {
                self.note_posted_receive(&long);
            } else if !long.work.is_transfer() {
                self.last_kernel_end = self.last_kernel_end.max(end);
            }
        }
    }

    fn opens_step(&self, long: &Long) -> bool {
        let middle = long.work.start + long.work.span().length() / 2;
        let has_seen_syncs = self.last_sync > 0;
        !has_seen_syncs || (long.follows..=middle).contains(&self.last_sync)
    }

    fn note_posted_receive(&mut self, long: &Long) {
        let span = long.work.span();
        let may_be_receive = long.work.kernel != KernelKind::Collective;
        if may_be_receive && span.length() >= MIN_IDLE_SPELL && self.opens_step(long) {
            self.cadence.add_rest(Rest { span, is_wait: true });
            self.resumed = span.end;
        }
    }

    fn long_episode(&self, long: &Long, ending: Ending, host: &Host) -> Episode {
        let Long { work, usual, .. } = *long;
        let name = host.names.owned(work.name);
        let state = if work.kernel.is_exchange() {
            State::Waiting(Wait {
                name,
                kind: work.kernel,
                usual,
                opens_step: self.opens_step(long),
                is_awaited: false,
                resumed: long.resumed,
            })
        } else {
            let company = self.step.compute;
            State::Busy(LongWork {
                name,
                kind: work.kind,
                usual,
                company,
                sibling: None,
                spell: long.spell,
                is_beside_exchange: false,
            })
        };
        let is_own_exchange = work.kernel.is_exchange() || work.kind == WorkKind::Graph;
        Episode {
            ending,
            previous_exchange: long.previous_exchange,
            next_exchange: (is_own_exchange && ending == Ending::Seen).then_some(work.end),
            ..self.episode(work.span(), state)
        }
    }

    fn episode(&self, span: Span, state: State) -> Episode {
        Episode {
            span,
            ending: Ending::Seen,
            lost: span.length(),
            pieces: 1,
            pace: self.cadence.pace(),
            range: None,
            previous_exchange: self.last_exchange,
            next_exchange: None,
            state,
        }
    }

    fn usual_step_kernels(&self) -> u64 {
        median(self.step_kernels)
    }

    /// Whether the GPU has run a good part of a step's kernels, and the host has not waited since.
    fn is_within_step(&self) -> bool {
        let usual = self.usual_step_kernels();
        // A host that runs ahead has its wait return just after the next step's first kernel begins.
        let is_part = self.step.kernels * 8 >= usual && self.step.kernels * 8 <= usual * 7;
        self.cadence.source() == Some(Source::Syncs)
            && is_part
            && self.last_sync < self.last_kernel_start
            && self.step.first_long_gap.is_none()
    }

    /// What the GPU's own timeline shows of a gap that begins now.
    fn starvation(&self) -> Starvation {
        let is_within_step = self.is_within_step();
        Starvation {
            position: if is_within_step { Position::WithinStep } else { Position::BetweenSteps },
            ..Starvation::default()
        }
    }

    fn add_gap(&mut self, gap: Span, next: &HeldWork, host: &Host) {
        // A running job's drafts would have been completed by now, and a file's must agree.
        if !self.drafts.is_empty() {
            self.pass_time(gap.end, host);
        }
        if self.found.longest_gap.is_none_or(|longest| longest.length() < gap.length()) {
            self.found.longest_gap = Some(gap);
        }
        if gap.length() >= MIN_IDLE_SPELL {
            let outside_calls = gap.length() - host.calls.time_in_calls(host.unit, gap);
            if outside_calls >= MIN_IDLE_SPELL {
                let span = Span::unnamed(gap.start, gap.start + outside_calls);
                self.cadence.add_rest(Rest { span, is_wait: false });
            }
        }
        if self.cadence.pace().is_none_or(|pace| gap.length() >= pace.step) {
            self.resumed = gap.end;
        }
        self.step.exchange_after_gaps = None;
        if gap.length() < self.shortest_episode() {
            if self.step.gaps.is_empty() {
                self.step.exchange_before_gaps = self.last_exchange;
            }
            add_piece(&mut self.step.gaps, gap);
            return;
        }
        let launch = host.calls.launch_of(next.submission, next.start);
        let is_queued = match launch {
            Some(call) => call.end < gap.start + gap.length() / 2,
            None => next.submission != 0 && next.submission == self.last_submission,
        };
        let resumes_with_exchange = next.kernel.is_exchange();
        let starvation = Starvation { is_queued, resumes_with_exchange, ..self.starvation() };
        self.step.first_long_gap.get_or_insert(gap);
        self.add_draft(self.episode(gap, State::Starved(starvation)), vec![gap], None, host);
    }

    fn add_draft(&mut self, episode: Episode, gaps: Vec<Span>, key: Option<Key>, host: &Host) {
        if self.drafts.len() == MAX_DRAFTS {
            let oldest = self.drafts.remove(0);
            self.complete(oldest, host);
        }
        self.drafts.push(Draft { episode, gaps, key, is_step_over: false });
    }

    fn end_step(&mut self, time: u64, host: &Host) {
        let mut step =
            std::mem::replace(&mut self.step, OpenStep { start: time, ..OpenStep::default() });
        let open_drafts = self.drafts.iter().filter(|draft| !draft.is_step_over);
        let long_compute =
            open_drafts.filter(|draft| matches!(draft.episode.state, State::Busy(_)));
        let long_compute: u64 = long_compute.map(|draft| draft.episode.lost).sum();
        for draft in self.drafts.iter_mut().filter(|draft| !draft.is_step_over) {
            draft.is_step_over = true;
            if let State::Busy(work) = &mut draft.episode.state {
                work.company = step.compute + long_compute - draft.episode.lost;
                let start = draft.episode.span.start;
                let kernels = &self.cadence.kernels;
                work.sibling =
                    draft.key.and_then(|key| kernels.longest_since(key, step.start, start));
            }
        }
        if self.cadence.pace().is_some_and(|pace| pace.is_whole) {
            self.add_episodes_of(&mut step, time, host);
        }
        self.step_ends.rotate_right(1);
        self.step_ends[0] = time;
        self.step_kernels.rotate_right(1);
        self.step_kernels[0] = step.kernels;
        self.step_computes.rotate_right(1);
        self.step_computes[0] = step.compute + long_compute;
        // The vectors are kept, so that a step allocates nothing.
        step.gaps.clear();
        step.waits.clear();
        self.step.gaps = step.gaps;
        self.step.waits = step.waits;
    }

    /// Finds what made a step long, if that came in many pieces.
    fn add_episodes_of(&mut self, step: &mut OpenStep, end: u64, host: &Host) {
        let shortest = self.shortest_episode();
        if end.saturating_sub(step.start) < shortest {
            return;
        }
        self.gather_pieces(step);
        // A stage of a pipeline has only its share of a long step.
        if step.compute >= shortest.min(median(self.step_computes).saturating_mul(3)) {
            let working = self.episode(Span::unnamed(step.start, end), State::Working);
            self.found.episodes.push(working);
        }
        if let Some(scattered) = self.scattered(&step.gaps, State::Working) {
            let usual = self.usual_step_kernels();
            let is_one_step = step.kernels <= usual + usual / 2 && !step.has_sync_among_gaps;
            let is_within_step = is_one_step && self.cadence.source() == Some(Source::Syncs);
            let position =
                if is_within_step { Position::WithinStep } else { Position::BetweenSteps };
            let episode = Episode {
                previous_exchange: step.exchange_before_gaps,
                next_exchange: step.exchange_after_gaps,
                state: State::Starved(Starvation { position, ..Starvation::default() }),
                ..scattered
            };
            self.drafts.push(Draft {
                episode,
                gaps: step.gaps.clone(),
                key: None,
                is_step_over: true,
            });
        }
        if let Some(longest) = step.longest_wait {
            let wait = Wait {
                name: host.names.owned(longest.name),
                kind: longest.kernel,
                usual: None,
                opens_step: false,
                is_awaited: false,
                resumed: 0,
            };
            if let Some(mut episode) = self.scattered(&step.waits, State::Waiting(wait)) {
                episode.previous_exchange = step.exchange_before_waits;
                episode.next_exchange = Some(episode.span.end);
                self.found.episodes.push(episode);
            }
        }
    }

    /// Where no one gap or wait took half of a step's lost time, the long ones are pieces too.
    fn gather_pieces(&mut self, step: &mut OpenStep) {
        let first_kernel = step.first_kernel.unwrap_or(u64::MAX);
        let is_gap =
            |it: &Episode| matches!(it.state, State::Starved(_)) && it.span.start >= first_kernel;
        let is_wait = |it: &Episode| {
            matches!(it.state, State::Waiting(_))
                && it.span.start > first_kernel
                && it.ending == Ending::Seen
        };
        if let Some(first) = take_as_pieces(&mut self.drafts, is_gap, &mut step.gaps) {
            step.exchange_before_gaps = first.previous_exchange;
        }
        if let Some(first) = take_as_pieces(&mut self.drafts, is_wait, &mut step.waits) {
            step.exchange_before_waits = first.previous_exchange;
        }
    }

    /// The episode that pieces make, if they are long enough together.
    fn scattered(&self, pieces: &[Span], state: State) -> Option<Episode> {
        let lost: u64 = pieces.iter().map(Timed::length).sum();
        let span = Span::unnamed(pieces.first()?.start, pieces.last()?.end);
        let count = pieces.len() as u32;
        let episode = Episode { lost, pieces: count, ..self.episode(span, state) };
        (lost >= self.shortest_episode()).then_some(episode)
    }

    /// Completes the drafts that have waited long enough, and gives the steps that are settled.
    fn pass_time(&mut self, now: u64, host: &Host) {
        let has_exchanges = self.last_exchange.is_some();
        let is_ready = |draft: &Draft| {
            let Episode { span, pace, next_exchange, .. } = &draft.episode;
            let steps = pace.map_or(0, |pace| pace.whole_step().saturating_mul(DRAFT_STEPS));
            let is_overdue = now.saturating_sub(span.end) >= steps.max(MIN_DRAFT_WAIT);
            let has_all = draft.is_step_over && (next_exchange.is_some() || !has_exchanges);
            // A step's range ends a little after the host's wait does.
            let is_range_over = now.saturating_sub(self.step_ends[0]) >= MIN_DRAFT_WAIT
                || self.step_ends[1] > span.end;
            let is_in_step = !draft.is_step_over && self.covered_until() > Some(now);
            (has_all && is_range_over) || (is_overdue && !is_in_step && self.has_waited(draft, now))
        };
        let ready: Vec<_> = self.drafts.iter().map(is_ready).collect();
        let mut ready = ready.into_iter();
        let done: Vec<_> = self.drafts.extract_if(.., |_| ready.next() == Some(true)).collect();
        for draft in done {
            self.complete(draft, host);
        }
        if self.cadence.is_election_due(now) {
            self.settle_steps(now);
        }
    }

    /// A long step, such as a prefill, keeps its drafts until it ends or its GPU has been idle.
    fn has_waited(&self, draft: &Draft, now: u64) -> bool {
        // The next gap may be another piece of the same stall.
        let patience = draft.episode.lost.saturating_mul(2).clamp(MIN_DRAFT_WAIT, MAX_DRAFT_WAIT);
        let is_idle = self.free.is_none_or(|free| now.saturating_sub(free) >= patience);
        draft.is_step_over || is_idle || draft.episode.pace.is_none_or(|pace| !pace.is_whole)
    }

    fn settle_steps(&mut self, now: u64) {
        let settled = self.drafts.iter().map(|draft| draft.episode.span.start).min();
        self.cadence.settle(now, settled.unwrap_or(u64::MAX), &mut self.found.steps);
    }

    fn complete(&mut self, Draft { mut episode, gaps, is_step_over, .. }: Draft, host: &Host) {
        episode.pace = episode.pace.or(self.cadence.pace());
        episode.range = host.name_of_step_range(episode.span, episode.pace);
        match &mut episode.state {
            State::Starved(starvation) => {
                host.explain(&gaps, episode.pace, starvation);
                if starvation.position != Position::BetweenSteps {
                    self.cadence.remove_rest(starvation.in_step);
                }
            }
            State::Busy(work) if !is_step_over => work.company = self.step.compute,
            State::Busy(_) | State::Waiting(_) | State::Working => {}
        }
        self.found.episodes.push(episode);
    }

    /// All work that ended before `now` has come.
    pub fn advance(&mut self, now: u64, host: &Host) {
        // Unfinished work lasts until the unit is seen to go on.
        if self.long.iter().all(|long| !long.work.is_unfinished) {
            self.retire(now, host);
        }
        self.pass_time(now, host);
        self.settle_steps(now);
    }

    /// Nothing more will come.
    pub fn finish(&mut self, now: u64, host: &Host) {
        self.cadence.is_finished = true;
        let (unfinished, finished) = self.long.iter().partition(|long| long.work.is_unfinished);
        self.long = finished;
        self.retire(u64::MAX, host);
        self.long = unfinished;
        for draft in std::mem::take(&mut self.drafts) {
            self.complete(draft, host);
        }
        self.settle_steps(now);
    }

    /// The time before which every episode that has ended has been found.
    pub fn complete_until(&self, now: u64) -> u64 {
        self.drafts.iter().map(|draft| draft.episode.span.end).fold(now, u64::min)
    }

    /// Gives what has been found. `running` is the work that the vendor lists as unfinished.
    pub fn update(&mut self, now: u64, running: &[HeldWork], host: &Host) -> UnitUpdate {
        let fresh = UnitUpdate { gpu: self.gpu(), ..UnitUpdate::default() };
        let mut update = std::mem::replace(&mut self.found, fresh);
        let listed = running.iter().map(|work| self.begin_long(work));
        let mut unfinished: Vec<_> = self.long.iter().copied().chain(listed).collect();
        unfinished.retain(|long| long.work.is_unfinished && !self.is_resident(long));
        // Work that was last seen before the GPU's last kernel began may have ended long ago.
        unfinished.retain(|long| long.work.end >= self.last_kernel_start);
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
        let mut episode = if let Some(first) =
            unfinished.iter().min_by_key(|long| (long.work.start, long.work.node))
        {
            let mut episode = self.long_episode(first, Ending::Ongoing, host);
            if let State::Busy(work) = &mut episode.state {
                work.is_beside_exchange =
                    unfinished.iter().any(|long| long.work.kernel.is_exchange());
            }
            episode
        } else if let Some(gap) = gap.filter(|gap| gap.length() >= shortest) {
            let is_queued = host.calls.has_launch_in(host.unit, gap);
            let mut starvation = Starvation { is_queued, ..self.starvation() };
            host.explain(&[gap], self.cadence.pace(), &mut starvation);
            self.episode(gap, State::Starved(starvation))
        } else {
            self.episode(Span::unnamed(self.step.start, now), State::Working)
        };
        if episode.state == State::Working && self.step.compute < shortest {
            episode.lost = 0;
        }
        episode.ending = Ending::Ongoing;
        episode.range = host.name_of_step_range(episode.span, episode.pace);
        (episode.lost >= shortest).then_some(episode)
    }
}

/// Past the limit, a piece is joined to the one before it.
fn add_piece(pieces: &mut Vec<Span>, piece: Span) {
    let is_full = pieces.len() == MAX_PIECES;
    match pieces.last_mut() {
        Some(last) if is_full || piece.start < last.end => last.end = last.end.max(piece.end),
        _ => pieces.push(piece),
    }
}

fn median(mut values: [u64; 5]) -> u64 {
    values.sort_unstable();
    values[values.len() / 2]
}

/// Moves the drafts of one kind among the pieces, unless one of them is most of the whole. Gives
/// the first of them if it is the first piece.
fn take_as_pieces(
    drafts: &mut Vec<Draft>,
    is_of_kind: impl Fn(&Episode) -> bool,
    pieces: &mut Vec<Span>,
) -> Option<Episode> {
    let lengths =
        || drafts.iter().filter(|draft| is_of_kind(&draft.episode)).map(|it| it.episode.lost);
    let total = lengths().chain(pieces.iter().map(Timed::length)).fold(0, u64::saturating_add);
    if lengths().max()? >= total / 5 * 3 {
        return None;
    }
    let taken: Vec<_> = drafts.extract_if(.., |draft| is_of_kind(&draft.episode)).collect();
    pieces.extend(taken.iter().map(|draft| draft.episode.span));
    pieces.sort_by_key(|piece| piece.start);
    let first = taken.into_iter().next()?.episode;
    (first.span.start == pieces[0].start).then_some(first)
}
