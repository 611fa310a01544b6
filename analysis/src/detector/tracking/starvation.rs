//! Works out what a unit's own process can tell of a time in which its GPU had no work.

use super::calls::{Calls, Units};
use super::ranges::{HeldRange, Ranges};
use crate::detector::episode::{Position, Starvation};
use crate::detector::thresholds::{MIN_EPISODE, Pace};
use crate::names::Names;
use crate::spans::{Span, Timed};
use gputrail_model::kinds::RangeKind;
use gputrail_model::time::MILLISECOND;

/// Between loading compiled code and launching it, a host spends at most this long, or a step.
const AFTER_LOAD: u64 = 20 * MILLISECOND;
const MAX_RANGES_NAMED: usize = 8;

/// The host's side of a process, as one of its units sees it.
pub struct Host<'a> {
    pub calls: &'a Calls,
    pub ranges: &'a Ranges,
    /// The ranges that have not ended. Each reaches to the present.
    pub open_ranges: &'a [HeldRange],
    pub names: &'a Names,
    pub unit: Units,
}

impl Host<'_> {
    /// Whether a range's thread feeds this unit, as far as is known.
    pub fn is_own(&self, range: &HeldRange) -> bool {
        !self.calls.has_had_any || self.calls.feeds(range.thread, self.unit)
    }

    fn ranges_around(&self, span: Span) -> impl Iterator<Item = HeldRange> {
        let open = self.open_ranges.iter().filter(move |range| range.span.overlap(span) > 0);
        let all = self.ranges.around(span).chain(open.copied());
        all.filter(|range| self.is_own(range))
    }

    /// The outermost range of a step that holds the most of a span.
    fn step_range(&self, span: Span, pace: Pace) -> Option<HeldRange> {
        let lies_in_step = |range: &HeldRange| {
            self.ranges.family(range.family).is_some_and(|family| family.lies_in_step(pace))
        };
        let ranges = self.ranges_around(span).filter(lies_in_step);
        let range = ranges.max_by_key(|range| (range.span.overlap(span), range.span.length()))?;
        (range.span.overlap(span) >= pace.shortest_episode()).then_some(range)
    }

    pub fn name_of_step_range(&self, span: Span, pace: Option<Pace>) -> Option<String> {
        let range = self.step_range(span, pace?)?;
        Some(self.ranges.family(range.family)?.name.clone())
    }

    /// Adds to what the GPU's timeline has shown. `gaps` is one gap, or the pieces of an episode.
    pub fn explain(&self, gaps: &[Span], pace: Option<Pace>, found: &mut Starvation) {
        let (Some(first), Some(last)) = (gaps.first(), gaps.last()) else { return };
        let whole = Span::unnamed(first.start, last.end);
        let shortest = pace.map_or(MIN_EPISODE, Pace::shortest_episode);
        found.has_calls = self.calls.has_had_any;
        found.in_step = whole;
        found.thread = self.calls.last_launcher(self.unit, whole.start + whole.length() / 2);
        let filling = self.ranges_around(whole).filter(|range| range.span.fills(whole));
        let named = |range: HeldRange| {
            Some((self.ranges.family(range.family)?.name.clone(), range.span.end))
        };
        found.ranges = filling.filter_map(named).take(MAX_RANGES_NAMED).collect();
        found.calls = match gaps {
            [gap] => self.calls.dense_run(self.unit, *gap, self.names),
            _ => self.calls.scattered_run(self.unit, gaps, self.names),
        };
        found.calls.take_if(|run| run.span.length() < shortest);
        let reach = pace.map_or(0, Pace::whole_step).max(AFTER_LOAD).min(whole.length() / 2);
        let load = self.calls.last_load(self.unit, Span::unnamed(whole.end - reach, whole.end));
        found.load = load.map(|name| self.names.owned(name));

        let range = pace.and_then(|pace| self.step_range(whole, pace));
        if let Some(range) = range.filter(|_| found.position == Position::BetweenSteps) {
            found.in_step = whole.within(range.span);
            found.position = self.position_in(range, found.in_step, found.follows_wait);
        }
    }

    fn position_in(&self, range: HeldRange, gap: Span, follows_wait: bool) -> Position {
        // The host may launch the next work just before the gap ends.
        let middle = gap.start + gap.length() / 2;
        let launches = |start, end| self.calls.launches_in(range.thread, Span::unnamed(start, end));
        let kind_of = |range: HeldRange| self.ranges.family(range.family).map(|family| family.kind);
        let waits = |around: HeldRange| {
            around.span.fills(gap) && kind_of(around) == Some(RangeKind::Waiting)
        };
        // The profiler's steps leave no time between them, so an idle spell lies in one too.
        let may_hold_spell = follows_wait && kind_of(range) == Some(RangeKind::Step);
        if self.ranges_around(gap).any(waits) {
            Position::BetweenSteps
        } else if !may_hold_spell
            && launches(range.span.start, middle)
            && launches(middle, range.span.end)
        {
            Position::WithinRange
        } else {
            Position::AtEdge
        }
    }
}
