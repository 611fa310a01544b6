//! Chooses which of a unit's rhythms is its step, and turns that rhythm's beats into steps.
//!
//! The host's waits come first, since a server must wait for each step's tokens. The GPU's own
//! rhythm overrules them if the host waits in every layer, or only once in many steps.

use super::kernels::{Kernels, Key, Role};
use super::rests::Rests;
use super::syncs::Syncs;
use super::work::HeldWork;
use crate::detector::thresholds::Pace;
use crate::detector::update::Step;
use crate::report::StepSource;
use crate::spans::{Span, Timed};
use gputrail_model::kinds::KernelKind;
use gputrail_model::time::{MILLISECOND, SECOND};
use std::collections::VecDeque;

const BEATS_KEPT: usize = 128;
/// Fewer steps have no usual length.
const MIN_STEPS: usize = 4;
/// The pace follows this many of the last steps, since load changes it.
const PACE_STEPS: usize = 32;
const BETWEEN_ELECTIONS: u64 = 50 * MILLISECOND;
const BEATS_BETWEEN_ELECTIONS: usize = 48;
/// A rhythm that is faster than this may be that of the layers.
const MIN_WHOLE_STEP: u64 = 2 * MILLISECOND;
/// A graph with fewer kernels is a piece of a step.
const MIN_WHOLE_GRAPH_KERNELS: u64 = 8;
/// A whole graph is taken to hold kernels of this length.
const TYPICAL_KERNEL: u64 = 10_000;
/// The layers of one long prefill repeat too, so a rhythm of that kind must have lasted longer.
const MIN_TIME_OF_LAYERS: u64 = 250 * MILLISECOND;
/// A host that has not waited for this many beats of another rhythm, or for this long, does not
/// wait in every step.
const MAX_BEATS_WITHOUT_WAIT: usize = 32;
const MAX_TIME_WITHOUT_WAIT: u64 = 2 * SECOND;
/// A host that has waited before gets this many times as long.
const PATIENCE_AFTER_A_WAIT: usize = 4;
/// Nor does one whose waits are this many of the GPU's own steps apart.
const STEPS_BETWEEN_RARE_WAITS: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Syncs,
    Marker,
    Graphs,
    /// The step is a range, which the tracker reports.
    Ranges,
}

#[derive(Clone, Copy)]
struct Rhythm {
    source: Source,
    pace: Pace,
}

#[derive(Default)]
struct Beats {
    times: VecDeque<u64>,
    count: u64,
}

impl Beats {
    fn add(&mut self, time: u64) {
        self.count += 1;
        if self.times.len() == BEATS_KEPT {
            self.times.pop_front();
        }
        self.times.push_back(time);
    }

    /// Whether a rhythm of these beats has filled more time than one long prefill's layers would.
    fn outlast_a_prefill(&self, rhythm: &Rhythm) -> bool {
        self.count.saturating_mul(rhythm.pace.step) >= MIN_TIME_OF_LAYERS
    }
}

#[derive(Default)]
pub struct Cadence {
    pub kernels: Kernels,
    syncs: Syncs,
    marks: Beats,
    graphs: Beats,
    /// Both are halved at each election, so that they tell of late.
    kernels_in_graphs: u64,
    kernels_outside_graphs: u64,
    graphs_of_late: u64,
    pub rests: Rests,
    /// The median of the range that would be the step if the GPU had no rhythm.
    range_pace: Option<Pace>,
    is_range_declared: bool,
    ranges_since_wait: usize,
    /// Whether it sends to or receives from single peers.
    is_stage: bool,
    has_peers: bool,
    pub first_kernel: Option<u64>,
    last_kernel: u64,
    /// Whether the recording has ended, so that there is nothing more to wait for.
    pub is_finished: bool,
    elected: Option<Rhythm>,
    series: u32,
    /// The steps before this time have been given out.
    given_until: u64,
    pub steady_from: Option<u64>,
    next_election: u64,
    beats_since_election: usize,
}

impl Cadence {
    pub fn pace(&self) -> Option<Pace> {
        self.elected.map(|rhythm| rhythm.pace)
    }

    pub fn source(&self) -> Option<Source> {
        self.elected.map(|rhythm| rhythm.source)
    }

    /// True if the kernel begins a step.
    #[inline]
    pub fn add_kernel(&mut self, key: Key, span: Span, kind: KernelKind) -> bool {
        let is_exchange = kind.is_exchange();
        self.is_stage |= kind.is_one_way();
        self.has_peers |= is_exchange;
        self.note_kernel_times(span.start, span.start);
        if !is_exchange {
            self.syncs.add_kernel(key.0, span.length());
        }
        match self.kernels.add(key, span.start, span.length(), is_exchange) {
            Role::Ordinary => return false,
            Role::Marker => self.marks.add(span.start),
            Role::NewMarker => {
                self.marks = Beats::default();
                for start in self.kernels.recent_starts(key) {
                    self.marks.add(start);
                }
            }
        }
        self.beat(Source::Marker)
    }

    /// Takes a kernel that is no exchange, unless it may begin a step. Its time is yet to be noted.
    #[inline(always)]
    pub fn add_if_ordinary(&mut self, work: &HeldWork) -> bool {
        let is_ordinary = self.kernels.add_if_ordinary(work.key(), work.start, work.length());
        if is_ordinary {
            self.syncs.add_kernel(work.name, work.length());
        }
        is_ordinary
    }

    #[inline]
    pub fn note_kernel_times(&mut self, first_start: u64, last_start: u64) {
        self.first_kernel.get_or_insert(first_start);
        self.last_kernel = last_start;
    }

    #[inline]
    pub fn count_kernels(&mut self, count: u64, are_in_graph: bool) {
        self.syncs.count_kernels(count);
        if are_in_graph {
            self.kernels_in_graphs += count;
        } else {
            self.kernels_outside_graphs += count;
        }
    }

    /// A graph whose nodes were not traced stands for many kernels.
    pub fn count_whole_graph(&mut self, length: u64) {
        self.syncs.count_kernels(length / TYPICAL_KERNEL);
        self.kernels_in_graphs += 16 * MIN_WHOLE_GRAPH_KERNELS;
    }

    pub fn had_graphs_before(&self, time: u64) -> bool {
        let Beats { times, count } = &self.graphs;
        *count > times.len() as u64 || times.front().is_some_and(|&first| first < time)
    }

    /// True if the graph begins a step.
    pub fn add_graph(&mut self, time: u64) -> bool {
        self.syncs.add_graph();
        self.graphs.add(time);
        self.graphs_of_late += 1;
        self.beat(Source::Graphs)
    }

    /// True if the host's wait ends a step.
    pub fn add_sync(&mut self, time: u64) -> bool {
        self.ranges_since_wait = 0;
        let ends_step = self.syncs.cut(time);
        ends_step && (self.beat(Source::Syncs) || self.elected.is_none())
    }

    /// `median` is that of the range which has just ended. True if the range is the step.
    pub fn add_range(&mut self, median: u64, is_declared: bool) -> bool {
        if is_declared || !self.is_range_declared {
            self.range_pace = Some(Pace { step: median, is_whole: true });
            self.is_range_declared = is_declared;
            self.ranges_since_wait = self.ranges_since_wait.saturating_add(1);
        }
        if self.elected.is_none() || (is_declared && self.source() != Some(Source::Ranges)) {
            self.elect();
        }
        is_declared == self.is_range_declared && self.beat(Source::Ranges)
    }

    fn beat(&mut self, source: Source) -> bool {
        let is_elected = self.source() == Some(source);
        if is_elected || source == Source::Syncs {
            self.beats_since_election += 1;
        }
        is_elected
    }

    #[inline]
    pub fn election_time(&self) -> u64 {
        if self.beats_since_election >= BEATS_BETWEEN_ELECTIONS { 0 } else { self.next_election }
    }

    #[inline]
    pub fn is_election_due(&self, now: u64) -> bool {
        now >= self.election_time()
    }

    /// Elects a rhythm, and gives the steps that end by the time `settled`.
    pub fn settle(&mut self, now: u64, settled: u64, steps: &mut Vec<Step>) {
        self.next_election = now.saturating_add(BETWEEN_ELECTIONS);
        self.beats_since_election = 0;
        self.elect();
        if self.graphs_of_late > BEATS_KEPT as u64 || self.kernels_outside_graphs > 1 << 16 {
            self.kernels_in_graphs /= 2;
            self.kernels_outside_graphs /= 2;
            self.graphs_of_late /= 2;
        }
        let Some(rhythm) = self.elected else { return };
        let source = self.public_source(rhythm.source);
        for (span, length) in self.rests.steps(&self.beats(rhythm.source), self.has_peers) {
            if span.start >= self.given_until && span.end <= settled {
                self.give(span, length, source, steps);
            }
        }
    }

    /// Gives a range as a step.
    pub fn give(&mut self, span: Span, length: u64, source: StepSource, steps: &mut Vec<Step>) {
        let Some(Rhythm { pace, .. }) = self.elected else { return };
        self.given_until = span.end;
        self.steady_from.get_or_insert(span.end);
        steps.push(Step { span, length, pace, source, series: self.series });
    }

    pub fn has_given(&self, span: Span) -> bool {
        span.end <= self.given_until
    }

    fn public_source(&self, source: Source) -> StepSource {
        match source {
            Source::Syncs if self.syncs.usual_graphs() == 1 => StepSource::GraphLaunches,
            Source::Syncs => StepSource::Waits,
            Source::Graphs => StepSource::GraphLaunches,
            Source::Marker if self.kernels.marker.is_some_and(|marker| marker.is_exchange) => {
                StepSource::Collectives
            }
            Source::Marker => StepSource::Kernels,
            Source::Ranges => StepSource::Ranges,
        }
    }

    fn elect(&mut self) {
        let Some(winner) = self.winner() else { return };
        let is_new_series = self.elected.is_some_and(|last| {
            let (old, new) = (last.pace.step, winner.pace.step);
            let has_changed =
                last.source != winner.source || last.pace.is_whole != winner.pace.is_whole;
            let may_have_changed = has_changed || winner.source == Source::Marker;
            (may_have_changed && (new / 2 > old || old / 2 > new))
                || (has_changed && self.is_range_declared)
        });
        if is_new_series {
            self.series += 1;
            if self.elected.is_some_and(|last| winner.pace.step > last.pace.step)
                || self.is_range_declared
            {
                self.given_until = 0;
            }
        }
        self.elected = Some(winner);
    }

    fn winner(&self) -> Option<Rhythm> {
        let by_ranges = self.range_pace.map(|pace| Rhythm { source: Source::Ranges, pace });
        if self.is_range_declared {
            return by_ranges;
        }
        let by_syncs = self.rhythm(Source::Syncs);
        let by_marker = self.rhythm(Source::Marker);
        let by_graphs = self.rhythm(Source::Graphs);
        let is_deep = self.kernels.marker.is_some_and(|marker| marker.is_deep);
        let deep = by_marker.filter(|rhythm| is_deep && rhythm.pace.step >= MIN_WHOLE_STEP);
        let whole_graphs = by_graphs.filter(|rhythm| {
            self.are_graphs_whole()
                && rhythm.pace.step >= MIN_WHOLE_STEP
                && by_marker.is_none_or(|marker| marker.pace.step / 2 < rhythm.pace.step)
        });
        let own = whole_graphs.or(deep);
        match (by_syncs, own) {
            (Some(syncs), Some(own)) if self.overrules(own, syncs) => return Some(own),
            (Some(syncs), _) => return Some(syncs),
            (None, Some(own)) => {
                return Some(own).filter(|own| self.has_given_up_waits(own.source));
            }
            (None, None) => {}
        }
        let layers = by_marker.filter(|layers| self.marks.outlast_a_prefill(layers));
        let graphs = by_graphs.filter(|graphs| {
            self.graphs.outlast_a_prefill(graphs)
                && layers.is_none_or(|layers| layers.pace.step / 2 < graphs.pace.step)
        });
        let part = graphs.or(layers).map(|rhythm| Rhythm {
            pace: Pace { is_whole: rhythm.source == Source::Graphs, ..rhythm.pace },
            ..rhythm
        });
        // A range around a launch alone, or around a whole request, must not set the pace.
        let fits = |ranges: &Rhythm| {
            by_graphs.is_none()
                && by_marker.is_none_or(|marker| ranges.pace.step >= marker.pace.step / 2)
        };
        by_ranges.filter(fits).or(part).filter(|rhythm| self.has_given_up_waits(rhythm.source))
    }

    fn overrules(&self, own: Rhythm, syncs: Rhythm) -> bool {
        // A stage of a pipeline runs many batches in a step, and they are no steps themselves.
        let waits_seldom = own.pace.step < syncs.pace.step / STEPS_BETWEEN_RARE_WAITS
            && self.beats_between_waits(own.source) >= STEPS_BETWEEN_RARE_WAITS as usize
            && !self.is_stage;
        let waits_in_layers = syncs.pace.step < MIN_WHOLE_STEP
            && own.pace.step / 3 > syncs.pace.step
            && self.syncs.usual_graphs() == 0;
        let has_stopped_waiting =
            self.beats_since_wait(own.source) >= MAX_BEATS_WITHOUT_WAIT * PATIENCE_AFTER_A_WAIT;
        waits_seldom || waits_in_layers || (has_stopped_waiting && !self.is_stage)
    }

    fn beats_since_wait(&self, source: Source) -> usize {
        if source == Source::Ranges {
            return self.ranges_since_wait;
        }
        let last_wait = self.syncs.last_wait().unwrap_or(0);
        self.beats(source).into_iter().filter(|&beat| beat > last_wait).count()
    }

    /// In the last whole step by the host's waits.
    fn beats_between_waits(&self, source: Source) -> usize {
        let [.., start, end] = self.beats(Source::Syncs)[..] else { return 0 };
        let beats = self.beats(source);
        // A full list may have lost its earlier beats.
        let count = beats.iter().filter(|beat| (start..end).contains(beat)).count();
        if beats.len() == BEATS_KEPT && beats[0] > start { BEATS_KEPT } else { count }
    }

    /// The waits take a few steps to show their rhythm, and no other is taken until they have had them.
    fn has_given_up_waits(&self, source: Source) -> bool {
        let since = self.syncs.last_wait().or(self.first_kernel).unwrap_or(u64::MAX);
        let patience = if self.syncs.last_wait().is_some() { PATIENCE_AFTER_A_WAIT } else { 1 };
        self.source().is_some_and(|elected| elected != Source::Syncs)
            || (self.is_finished && self.elected.is_none())
            || (self.syncs.has_had_many() && self.elected.is_none())
            || self.beats_since_wait(source) >= MAX_BEATS_WITHOUT_WAIT * patience
            || self.last_kernel.saturating_sub(since) / patience as u64 >= MAX_TIME_WITHOUT_WAIT
    }

    fn are_graphs_whole(&self) -> bool {
        self.kernels_in_graphs >= MIN_WHOLE_GRAPH_KERNELS * self.graphs_of_late
            && self.kernels_in_graphs >= 9 * self.kernels_outside_graphs
    }

    fn beats(&self, source: Source) -> Vec<u64> {
        match source {
            Source::Syncs => self.syncs.step_ends().collect(),
            Source::Marker => self.marks.times.iter().copied().collect(),
            Source::Graphs => self.graphs.times.iter().copied().collect(),
            Source::Ranges => Vec::new(),
        }
    }

    fn rhythm(&self, source: Source) -> Option<Rhythm> {
        let beats = self.beats(source);
        if beats.len() <= MIN_STEPS {
            return None;
        }
        let latest = &beats[beats.len().saturating_sub(PACE_STEPS + 1)..];
        let mut lengths: Vec<_> = self
            .rests
            .steps(latest, self.has_peers)
            .into_iter()
            .map(|(_, length)| length)
            .collect();
        lengths.sort_unstable();
        // A little below the median, so that a stall in every other step is not the pace.
        let step = lengths[lengths.len() * 2 / 5].max(1);
        Some(Rhythm { source, pace: Pace { step, is_whole: true } })
    }
}
