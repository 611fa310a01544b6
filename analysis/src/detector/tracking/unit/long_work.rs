//! The work of a unit that is long enough to be an episode, unless other work flows past it.

use super::{Long, Unit};
use crate::detector::episode::{Ending, Episode, LongWork, PrecededBy, State, Wait};
use crate::detector::thresholds::RESIDENT_STEPS;
use crate::detector::tracking::drafts::Draft;
use crate::detector::tracking::rests::RestKind;
use crate::detector::tracking::starvation::Host;
use crate::detector::tracking::work::HeldWork;
use crate::spans::Span;
use gputrail_model::kinds::KernelKind;

/// With no steps to count, work is resident once this many kernels have begun while it runs.
const RESIDENT_KERNELS: u64 = 256;

impl Unit {
    pub(super) fn begin_long(&self, work: &HeldWork) -> Long {
        let step = self.whole_step();
        let is_recent = |spell: &Span| {
            spell.end >= self.step.start || work.start.saturating_sub(spell.end) < step
        };
        Long {
            work: *work,
            usual: self.cadence.kernels.usual(work.key()),
            previous_exchange: self.last_exchange,
            previous_exchange_name: self.last_exchange_name,
            kernels_before: self.kernels,
            follows: self.last_kernel_end,
            is_only_prepared: self.has_only_prepared(),
            follows_wait: self.last_sync >= self.last_exchange.unwrap_or(0),
            spell: self.last_spell.filter(is_recent),
            is_on_side_stream: self.is_on_side_stream(work),
            is_passed: false,
        }
    }

    /// Whether other work flows past it.
    pub(super) fn is_resident(&self, long: &Long) -> bool {
        let has_no_steps = self.cadence.pace().is_none_or(|pace| !pace.is_whole);
        let earlier_step_end = self.past.ends[RESIDENT_STEPS - 1];
        (long.work.start < earlier_step_end && earlier_step_end < long.work.end)
            || (has_no_steps && self.kernels - long.kernels_before > RESIDENT_KERNELS)
    }

    /// When the GPU has no more work, apart from what is resident.
    pub(super) fn covered_until(&self) -> Option<u64> {
        let running = self.long.iter().filter(|long| !long.is_passed && !self.is_resident(long));
        running.map(|long| long.work.end).chain(self.free).max()
    }

    /// The unit has gone on at the time `now`, so work whose end was never told has ended too.
    pub(super) fn retire(&mut self, now: u64, host: &Host) {
        while let Some(index) = self.long.iter().position(|long| long.work.end <= now) {
            let long = self.long.remove(index);
            if long.work.is_unfinished {
                self.end_long(long, now, host);
            } else if self.has_waited_for(&long, now) {
                self.end_long(long, long.work.end, host);
            }
        }
    }

    /// The unit has not gone on by the time `now`, which is `u64::MAX` at the end of a recording.
    pub(super) fn retire_finished(&mut self, now: u64, host: &Host) {
        while let Some(index) = self
            .long
            .iter()
            .position(|long| !long.work.is_unfinished && self.verdict_time(long) <= now)
        {
            let long = self.long.remove(index);
            if !long.may_be_ignored() || now == u64::MAX {
                self.end_long(long, long.work.end, host);
            }
        }
    }

    fn end_long(&mut self, long: Long, end: u64, host: &Host) {
        if self.is_resident(&long) || (long.is_passed && long.may_be_ignored()) {
            return;
        }
        let work = long.work;
        self.free = self.free.max(Some(end));
        if !long.is_on_side_stream {
            self.last_main_end = self.last_main_end.max(end);
        }
        let is_episode = work.length() >= self.shortest_episode();
        self.note_if_slow(&long, is_episode, host);
        if is_episode {
            let ending = if work.is_unfinished { Ending::Unseen } else { Ending::Seen };
            let draft = Draft::new(self.long_episode(&long, ending, host));
            if !work.kernel.is_exchange() {
                self.step.long_compute = self.step.long_compute.saturating_add(work.length());
            }
            self.add_draft(Draft { key: Some(work.key()), ..draft }, host);
        }
        if !work.kernel.is_exchange() {
            self.add_compute(work.length(), work.end);
        } else if (work.kernel != KernelKind::Collective && self.opens_step(&long))
            || (work.kernel == KernelKind::Broadcast && long.is_only_prepared)
        {
            self.add_rest(work.span(), work.length(), RestKind::Receive);
        }
    }

    fn opens_step(&self, long: &Long) -> bool {
        let middle = long.work.start + long.work.length() / 2;
        let has_had_syncs = self.last_sync > 0;
        !has_had_syncs || (long.follows..=middle).contains(&self.last_sync)
    }

    fn what_preceded(&self, long: &Long) -> PrecededBy {
        if self.opens_step(long) {
            PrecededBy::Nothing
        } else if long.is_only_prepared {
            PrecededBy::BriefKernels
        } else {
            PrecededBy::Work
        }
    }

    pub(super) fn long_episode(&self, long: &Long, ending: Ending, host: &Host) -> Episode {
        let Long { work, usual, spell, .. } = *long;
        let name = host.names.owned(work.name);
        let state = if work.kernel.is_exchange() {
            State::Waiting(Wait {
                name,
                kind: work.kernel,
                usual,
                longest: work.length(),
                previous_name: long.previous_exchange_name.map(|name| host.names.owned(name)),
                preceded_by: self.what_preceded(long),
                is_awaited: ending == Ending::Ongoing && self.opening.may_be_awaited(&work),
            })
        } else {
            let Long { is_on_side_stream, follows_wait, .. } = *long;
            State::Busy(LongWork {
                usual,
                is_on_side_stream,
                follows_wait,
                ..LongWork::new(name, work.kind)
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
