//! What has passed the emitter, for `gputrail status`.

use crate::pipeline::batch::Batch;
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::figures::{Counts, Figures};
use std::collections::VecDeque;

const READING_PERIOD: u64 = 250 * MILLISECOND;
/// Rates are taken over this long, since vendors deliver in bursts.
const RATE_PERIOD: u64 = 2 * SECOND;

#[derive(Default)]
pub struct Tally {
    pub figures: Figures,
    readings: VecDeque<(u64, Counts)>,
}

impl Tally {
    pub fn count(&mut self, batch: &Batch) {
        let Figures { totals: [work, calls, ranges], lost, gpus, .. } = &mut self.figures;
        *work += batch.work.iter().map(|work| work.operation.count()).sum::<u64>();
        *work += batch.measured.len() as u64;
        *calls += batch.calls.len() as u64;
        *ranges += (batch.ranges.len() + batch.marks.len()) as u64;
        *lost += batch.losses.iter().map(|loss| loss.count).sum::<u64>();
        let forced = batch.unfinished.iter().filter(|unfinished| !unfinished.comes_again);
        *lost += forced.map(|unfinished| unfinished.work.operation.count()).sum::<u64>();
        // A sample of each batch finds every GPU that is in real use.
        for work in batch.work.iter().step_by(17) {
            if let Err(place) = gpus.binary_search(&work.gpu.id) {
                gpus.insert(place, work.gpu.id);
            }
        }
    }

    /// Brings the rates up to date. False if it is too soon for that.
    pub fn read(&mut self, now: u64) -> bool {
        if self.readings.back().is_some_and(|&(time, _)| now < time + READING_PERIOD) {
            return false;
        }
        let totals = self.figures.totals;
        self.readings.retain(|&(time, _)| time + RATE_PERIOD >= now);
        self.figures.per_second = self.readings.front().map_or([0; 3], |&(time, then)| {
            std::array::from_fn(|kind| {
                (u128::from(totals[kind] - then[kind]) * u128::from(SECOND)
                    / u128::from(now - time)) as u64
            })
        });
        self.readings.push_back((now, totals));
        true
    }
}
