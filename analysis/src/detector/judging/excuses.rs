//! The waits that are for another unit's ordinary work, or for its requests.

use super::links::are_near;
use crate::detector::episode::{Ending, Episode, State};
use crate::detector::job::{Job, UnitHistory};
use crate::spans::Span;

/// Whether some unit ran a prefill, or the like, for most of a span.
pub fn is_in_long_step(job: &Job, span: Span) -> bool {
    let mut episodes = job.units.values().flat_map(|unit| unit.during(span));
    episodes.any(|episode| episode.state == State::Working && episode.span.fills(span))
}

/// Whether an episode ended with another unit's prefill, or just after a receive that was posted early.
pub fn is_excused_by_a_peer(job: &Job, episode: &Episode, step: u64) -> bool {
    let excuses = |unit: &UnitHistory| {
        let filling = || unit.during(episode.span).filter(|other| other.span.fills(episode.span));
        // One long kernel or graph makes a step long too, and is no prefill.
        let is_busy = filling().any(|other| matches!(other.state, State::Busy(_)));
        let is_ordinary = |other: &Episode| match &other.state {
            State::Working => !is_busy,
            State::Waiting(wait) => wait.is_posted_early() && other.span.end < episode.span.end,
            State::Starved(_) | State::Busy(_) => false,
        };
        let ends_with_it = |other: &Episode| {
            other.ending == Ending::Seen && are_near(other.span.end, episode.span.end, step)
        };
        filling().any(|other| is_ordinary(other) && ends_with_it(other))
    };
    episode.ending == Ending::Seen && job.units.values().any(excuses)
}
