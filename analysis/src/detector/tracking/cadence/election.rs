//! Chooses which of a unit's rhythms is its step.
//!
//! The host's waits come first, since a server must wait for each step's tokens. The GPU's own
//! rhythm overrules them if the host waits in every layer, or only once in many steps. A profiler's
//! steps are reported as they are, but set the pace only if each is about one step of the program's.

use super::{BEATS_KEPT, Beats, Cadence, MIN_WHOLE_GRAPH_KERNELS, Rhythm, Source};
use crate::detector::thresholds::Pace;
use gputrail_model::time::{MILLISECOND, SECOND};

/// Fewer steps have no usual length.
const MIN_STEPS: usize = 4;
/// The pace follows this many of the last steps, since load changes it.
const PACE_STEPS: usize = 32;
/// A rhythm that is faster than this may be that of the layers.
const MIN_WHOLE_STEP: u64 = 2 * MILLISECOND;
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
/// A profiler's step that is this many times the program's own holds idle spells or many steps.
const STEPS_IN_LOOSE_RANGE: u64 = 4;
/// In fewer of a profiler's steps, the passes of a rank with peers may be a pipeline's batches.
const DECLARED_STEPS_TO_COMPARE: usize = 8;

impl Rhythm {
    /// Whether its steps are of another scale, and not only longer or shorter with the load.
    fn begins_series_after(self, last: Self) -> bool {
        let (old, new) = (last.pace.step, self.pace.step);
        let has_changed = last.source != self.source || last.pace.is_whole != self.pace.is_whole;
        (has_changed || self.source == Source::Marker) && (new / 2 > old || old / 2 > new)
    }
}

impl Beats {
    /// Whether a rhythm of these beats has filled more time than one long prefill's layers would.
    fn outlast_a_prefill(&self, rhythm: &Rhythm) -> bool {
        self.count.saturating_mul(rhythm.pace.step) >= MIN_TIME_OF_LAYERS
    }
}

impl Cadence {
    pub(super) fn elect(&mut self) {
        let Some(winner) = self.winner() else { return };
        if let Some(last) = self.elected.replace(winner)
            && self.declared_steps == 0
            && winner.begins_series_after(last)
        {
            self.series += 1;
            if winner.pace.step > last.pace.step {
                self.given_until = 0;
            }
        }
    }

    fn winner(&self) -> Option<Rhythm> {
        let Some(declared) = self.declared_pace() else { return self.programs_rhythm() };
        let is_far_faster = |own: &Rhythm| own.pace.step <= declared.step / STEPS_IN_LOOSE_RANGE;
        let has_seen_enough = !self.has_peers || self.declared_steps >= DECLARED_STEPS_TO_COMPARE;
        let passes = self.deep(self.rhythm(Source::Marker)).filter(|_| has_seen_enough);
        // The host's waits alone may be those of layers.
        let has_faster_passes =
            self.syncs.usual_graphs() > 0 || passes.as_ref().is_some_and(is_far_faster);
        let own = self.programs_rhythm().filter(|own| has_faster_passes && is_far_faster(own));
        own.or(Some(Rhythm { source: Source::Ranges, pace: declared }))
    }

    fn programs_rhythm(&self) -> Option<Rhythm> {
        let by_syncs = self.rhythm(Source::Syncs);
        let by_marker = self.rhythm(Source::Marker);
        let by_graphs = self.rhythm(Source::Graphs);
        let whole_graphs = by_graphs.filter(|rhythm| {
            self.are_graphs_whole()
                && rhythm.pace.step >= MIN_WHOLE_STEP
                && by_marker.is_none_or(|marker| marker.pace.step / 2 < rhythm.pace.step)
        });
        let own = whole_graphs.or(self.deep(by_marker));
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
        let by_ranges = self.range_pace.map(|pace| Rhythm { source: Source::Ranges, pace });
        by_ranges.filter(fits).or(part).filter(|rhythm| self.has_given_up_waits(rhythm.source))
    }

    /// The marker's rhythm, if each of its periods is a pass through a model's layers.
    fn deep(&self, by_marker: Option<Rhythm>) -> Option<Rhythm> {
        let is_deep = self.kernels.marker.is_some_and(|marker| marker.is_deep);
        by_marker.filter(|rhythm| is_deep && rhythm.pace.step >= MIN_WHOLE_STEP)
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
