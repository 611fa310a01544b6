//! Long work on another stream than the steps'. It holds a unit up only if something waits for it.
//!
//! A trace shows no events between streams. But what has waited goes on as soon as the work has ended.

use super::{Long, Unit};
use crate::detector::tracking::work::HeldWork;
use gputrail_model::time::MILLISECOND;

/// A stream or a host that has waited for work goes on within this time of its end.
const RELEASE: u64 = MILLISECOND;
/// So many kernels in a row on another stream are sure to make that the main one.
const MAX_LEAD: u32 = 64;

/// The stream that has most of the recent kernels, apart from exchanges.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MainStream {
    pub number: u8,
    lead: u32,
}

impl MainStream {
    #[inline(always)]
    pub fn count(&mut self, stream: u8) {
        if stream == self.number || self.lead == 0 {
            self.number = stream;
            self.lead = MAX_LEAD.min(self.lead + 1);
        } else {
            self.lead -= 1;
        }
    }
}

impl Long {
    /// An exchange is never ignored, since its wait tells of other units.
    pub(super) fn may_be_ignored(&self) -> bool {
        self.is_on_side_stream && !self.work.kernel.is_exchange()
    }
}

impl Unit {
    pub(super) fn is_on_side_stream(&self, work: &HeldWork) -> bool {
        self.cadence.pace().is_some() && work.stream != self.main_stream.number
    }

    /// Whether work only follows other long work on its side stream.
    pub(super) fn continues_side_work(&self, work: &HeldWork) -> bool {
        self.long.iter().any(|long| {
            long.may_be_ignored()
                && long.work.stream == work.stream
                && work.start.abs_diff(long.work.end) <= RELEASE
        })
    }

    /// Side work has held nothing up if the main stream ends a long gap while it still runs.
    pub(super) fn pass_side_work(&mut self, next: &HeldWork) {
        let gap = next.start.saturating_sub(self.free.unwrap_or(u64::MAX));
        if gap >= self.shortest_episode() && !self.is_on_side_stream(next) {
            for long in &mut self.long {
                long.is_passed |= long.is_on_side_stream && !long.work.is_unfinished;
            }
        }
    }

    /// When its stream's long work has all ended.
    fn end_of_chain(&self, long: &Long) -> u64 {
        let chain = self.long.iter().filter(|other| other.work.stream == long.work.stream);
        chain.map(|other| other.work.end).fold(long.work.end, u64::max)
    }

    /// From this time on, it is known whether anything has waited for a piece of work.
    pub(super) fn verdict_time(&self, long: &Long) -> u64 {
        if !long.may_be_ignored() {
            return long.work.end;
        }
        self.end_of_chain(long).saturating_add(RELEASE + 1)
    }

    /// Whether a unit that goes on at the time `now` has waited for work that has ended.
    pub(super) fn has_waited_for(&self, long: &Long, now: u64) -> bool {
        if !long.may_be_ignored() {
            return true;
        }
        let mut ends = [long.work.end, self.end_of_chain(long)].into_iter();
        let Some(end) = ends.find(|&end| end <= now && now - end <= RELEASE) else { return false };
        // Other work that ran until about then shows that the unit was not waiting for this.
        let holds_up = |other: &&Long| !other.is_on_side_stream && !other.work.kernel.is_one_way();
        let other_ends = self.long.iter().filter(holds_up).map(|other| other.work.end);
        let busy_until = other_ends.chain([self.last_main_end]).max().unwrap_or(0);
        long.work.length() < self.shortest_episode()
            || end.saturating_sub(busy_until) >= long.work.length() / 4
    }
}
