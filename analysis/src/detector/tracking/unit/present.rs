//! What a unit tells of itself: what it has found, and the episode that it is in.

use super::{Long, Unit};
use crate::detector::episode::{Ending, Episode, Starvation, State};
use crate::detector::tracking::starvation::Host;
use crate::detector::tracking::work::HeldWork;
use crate::detector::update::UnitUpdate;
use crate::spans::{Span, Timed};

impl Unit {
    /// Gives what has been found. `running` is the work that the vendor lists as unfinished.
    pub fn update(&mut self, now: u64, running: &[HeldWork], host: &Host) -> UnitUpdate {
        let fresh = UnitUpdate { gpu: self.gpu(), ..UnitUpdate::default() };
        let mut update = std::mem::replace(&mut self.found, fresh);
        let listed = running.iter().map(|work| self.begin_long(work));
        let mut unfinished: Vec<_> = self.long.iter().copied().chain(listed).collect();
        unfinished.retain(|long| long.work.is_unfinished && !self.is_resident(long));
        for Long { work, .. } in &unfinished {
            self.count_unfinished(work, now, &mut update);
        }
        let is_busy = !unfinished.is_empty() || self.covered_until() > Some(now);
        update.idle_since = self.free.filter(|_| !is_busy);
        update.ongoing = self.ongoing(now, &unfinished, update.idle_since, host);
        // Unfinished work may be the exchange that ends a detour.
        if unfinished.is_empty() {
            update.ongoing_detour = self.ongoing_detour(now, update.idle_since, host);
        }
        update.pace = self.cadence.pace();
        update.first_launch =
            self.cadence.first_kernel.zip(host.calls.last_launcher(host.unit, now));
        update.last_exchange = self.last_exchange;
        update.steady_from = self.cadence.steady_from;
        update.step_range = update.pace.and_then(|pace| host.ranges.name_of_step(pace));
        update
    }

    /// A hang is time with work too, and may never end.
    fn count_unfinished(&mut self, work: &HeldWork, now: u64, update: &mut UnitUpdate) {
        let until = work.end.min(now);
        let count = |sum: &mut u64, counted_until: &mut u64| {
            let fresh = until.saturating_sub(work.start.max(*counted_until));
            if fresh > 0 {
                *sum = sum.saturating_add(fresh);
                *counted_until = until;
            }
        };
        count(&mut update.busy_ns, &mut self.counted_until);
        if work.kernel.is_exchange() {
            count(&mut update.exchange_ns, &mut self.waits_counted_until);
        }
    }

    fn ongoing_detour(&self, now: u64, idle_since: Option<u64>, host: &Host) -> Option<Episode> {
        let open_gap = idle_since.map_or(0, |since| now.saturating_sub(since));
        let mut episode = self.detour_until(now, open_gap, host)?;
        if let State::Detour(detour) = &mut episode.state {
            host.explain(&[episode.span], episode.pace, &mut detour.starvation);
        }
        Some(Episode { ending: Ending::Ongoing, ..episode })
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
                follows_wait: self.has_waited_since_last_kernel(),
                is_queued,
                is_within_graph: self.graphs.is_unfinished(self.last_submission),
                ..Starvation::default()
            };
            host.explain(&[gap], self.cadence.pace(), &mut starvation);
            self.episode(gap, State::Starved(starvation))
        } else if self.is_working_long() && self.cadence.pace().is_some() {
            self.long_step(Span::unnamed(self.step.start, now))
        } else {
            return None;
        };
        episode.ending = Ending::Ongoing;
        episode.range = host.name_of_step_range(episode.span, episode.pace);
        Some(episode)
    }
}
