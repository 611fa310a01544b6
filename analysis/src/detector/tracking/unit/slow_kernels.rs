//! A few slow kernels or long copies in one step. They are one stall, if the step's other layers took their usual time.

use super::{Long, Unit};
use crate::detector::episode::{Ending, Episode, LongWork, State};
use crate::detector::thresholds::MIN_EXCESS;
use crate::detector::tracking::drafts::Draft;
use crate::detector::tracking::starvation::Host;
use crate::events::WorkKind;

fn is_slow(work: &LongWork, length: u64) -> bool {
    let is_slow = match work.kind {
        WorkKind::Kernel => work.usual.is_some_and(|usual| length / MIN_EXCESS >= usual),
        WorkKind::Copy | WorkKind::Memset => true,
        WorkKind::Graph => false,
    };
    is_slow && !work.is_on_side_stream
}

/// The slowest kernel of a step, which gives the stall its name.
pub struct Slowest {
    long: Long,
    work: LongWork,
}

impl Unit {
    /// Takes long work that has ended. `has_draft` says that it is an episode by itself.
    pub(super) fn note_if_slow(&mut self, long: &Long, has_draft: bool, host: &Host) {
        let Episode { span, lost, state, .. } = self.long_episode(long, Ending::Seen, host);
        let State::Busy(work) = state else { return };
        if long.work.is_unfinished || !is_slow(&work, lost) {
            return;
        }
        self.step.slow.next_exchange = None;
        if !has_draft {
            self.step.slow.add(span, long.previous_exchange);
            self.step.long_compute = self.step.long_compute.saturating_add(lost);
        }
        if self.slowest.as_ref().is_none_or(|slowest| slowest.long.work.length() < lost) {
            self.slowest = Some(Slowest { long: *long, work });
        }
    }

    /// For a long step that has ended.
    pub(super) fn add_slow_kernels_of_step(&mut self, host: &Host) {
        let Some(Slowest { long, work }) = self.slowest.take() else { return };
        let key = long.work.key();
        let siblings = self.cadence.kernels.lengths_since(key, self.step.start, long.work.start);
        let pace = self.cadence.pace();
        let is_rest_usual = if long.work.is_transfer() {
            self.step.has_usual_rest(pace)
        } else {
            self.step.has_usual_layers(&siblings, pace)
        };
        if !is_rest_usual {
            return;
        }
        self.drafts.give_up(&mut self.step.slow, |episode| {
            episode.span.start >= self.step.start
                && matches!(&episode.state, State::Busy(work) if is_slow(work, episode.lost))
        });
        if let Some(episode) = self.scattered(&self.step.slow, State::Busy(work)) {
            self.add_draft(Draft { key: Some(key), ..Draft::new(episode) }, host);
        }
    }
}
