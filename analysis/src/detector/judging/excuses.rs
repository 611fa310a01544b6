//! The waits that are for another unit's ordinary work, or for its requests.

use super::links::{are_near, same_moment};
use super::suspect::Waiter;
use crate::detector::episode::{Ending, Episode, State};
use crate::detector::job::{Job, UnitHistory, UnitId};
use crate::spans::{Span, Timed};

fn filling(unit: &UnitHistory, span: Span) -> impl Iterator<Item = &Episode> {
    unit.during(span).filter(move |episode| episode.span.fills(span))
}

/// Whether these long steps computed for a good part of a span. The stages of a pipeline take turns.
fn account_for<'a>(steps: impl Iterator<Item = &'a Episode>, span: Span) -> bool {
    let working = steps.filter(|episode| episode.state == State::Working);
    working.fold(0, |sum: u64, step| sum.saturating_add(step.lost)) >= (span.length() / 3).max(1)
}

/// Whether units ran a prefill, or the like, for most of a span.
pub fn is_in_long_step(job: &Job, span: Span) -> bool {
    account_for(job.units.values().flat_map(|unit| filling(unit, span)), span)
}

/// Whether a wait ended with the exchange that another unit came to from a long run of ordinary work.
pub fn ends_with_work_alone(job: &Job, waiter: &Waiter) -> bool {
    let wait = waiter.episode;
    let has_released = |((process, _), unit): (&UnitId, &UnitHistory)| {
        let machine = job.members.get(process).map(|member| member.machine);
        let moment = same_moment(waiter.scale.step, machine == Some(waiter.party.member.machine));
        let runs = filling(unit, wait.span).filter(|other| other.state == State::WorkingAlone);
        runs.filter_map(|run| run.next_exchange).any(|end| end.abs_diff(wait.span.end) <= moment)
    };
    wait.ending == Ending::Seen && job.units.iter().any(has_released)
}

/// Whether a whole graph ended with other units' prefill.
pub fn ends_with_a_prefill(job: &Job, graph: &Episode, step: u64) -> bool {
    // One long kernel or graph makes a step long too, and is no prefill.
    let is_busy = |unit: &UnitHistory| {
        filling(unit, graph.span).any(|other| matches!(other.state, State::Busy(_)))
    };
    let others = job.units.values().filter(|unit| !is_busy(unit));
    let steps = others.flat_map(|unit| filling(unit, graph.span)).filter(|other| {
        other.ending == Ending::Seen && are_near(other.span.end, graph.span.end, step)
    });
    graph.ending == Ending::Seen && account_for(steps, graph.span)
}

/// Whether an episode ended just after a receive that a unit of its own group had posted early.
pub fn follows_an_early_receive(job: &Job, episode: &Episode, step: u64) -> bool {
    let excuses = |other: &Episode| {
        let left = other.previous_exchange.zip(episode.previous_exchange);
        matches!(&other.state, State::Waiting(wait) if wait.is_posted_early())
            && left.is_some_and(|(one, other)| one.abs_diff(other) <= same_moment(step, true))
            && other.ending == Ending::Seen
            && other.span.end.saturating_add(same_moment(step, true)) < episode.span.end
            && are_near(other.span.end, episode.span.end, step)
    };
    let mut others = job.units.values().flat_map(|unit| filling(unit, episode.span));
    episode.ending == Ending::Seen && others.any(excuses)
}
