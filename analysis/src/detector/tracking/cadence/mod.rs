//! Collects the beats of each of a unit's rhythms, and turns those of the elected one into steps.

mod election;

use super::kernels::{Kernels, Key, Role};
use super::rests::Rests;
use super::syncs::Syncs;
use super::work::HeldWork;
use crate::detector::thresholds::Pace;
use crate::detector::update::Step;
use crate::report::StepSource;
use crate::spans::{Span, Timed};
use gputrail_model::kinds::KernelKind;
use gputrail_model::time::MILLISECOND;
use std::collections::VecDeque;

const BEATS_KEPT: usize = 128;
const BETWEEN_ELECTIONS: u64 = 50 * MILLISECOND;
const BEATS_BETWEEN_ELECTIONS: usize = 48;
/// A graph with fewer kernels is a piece of a step.
const MIN_WHOLE_GRAPH_KERNELS: u64 = 8;
/// A whole graph is taken to hold kernels of this length.
const TYPICAL_KERNEL: u64 = 10_000;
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
    /// How many steps a profiler has marked with its ranges.
    declared_steps: usize,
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
        if !is_declared && self.declared_steps > 0 {
            return false;
        }
        self.range_pace = Some(Pace { step: median, is_whole: true });
        self.ranges_since_wait = self.ranges_since_wait.saturating_add(1);
        self.declared_steps += usize::from(is_declared);
        if self.declared_steps == 1 {
            self.series += 1;
            self.given_until = 0;
        }
        if self.elected.is_none() || self.declared_steps == 1 {
            self.elect();
        }
        self.beat(Source::Ranges)
    }

    fn declared_pace(&self) -> Option<Pace> {
        self.range_pace.filter(|_| self.declared_steps > 0)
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
        let Some(rhythm) = self.elected.filter(|_| self.declared_steps == 0) else { return };
        let source = self.public_source(rhythm.source);
        for (span, length) in self.rests.steps(&self.beats(rhythm.source), self.has_peers) {
            if span.start >= self.given_until && span.end <= settled {
                self.give(span, length, source, steps);
            }
        }
    }

    /// Gives a range as a step.
    pub fn give(&mut self, span: Span, length: u64, source: StepSource, steps: &mut Vec<Step>) {
        let Some(pace) = self.declared_pace().or(self.pace()) else { return };
        self.given_until = span.end;
        self.steady_from.get_or_insert(span.end);
        let is_declared = self.declared_steps > 0;
        steps.push(Step { span, length, pace, source, is_declared, series: self.series });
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

    fn beats(&self, source: Source) -> Vec<u64> {
        match source {
            Source::Syncs => self.syncs.step_ends().collect(),
            Source::Marker => self.marks.times.iter().copied().collect(),
            Source::Graphs => self.graphs.times.iter().copied().collect(),
            Source::Ranges => Vec::new(),
        }
    }
}
