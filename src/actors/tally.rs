//! Counts the records that pass, for `gputrail status`.

use crate::pipeline::batch::Batch;
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::control::status::{Counts, Figures};
use std::collections::VecDeque;

const READING_PERIOD: u64 = 250 * MILLISECOND;
/// Rates are taken over this long, since vendors deliver in bursts.
const RATE_PERIOD: u64 = 2 * SECOND;
/// Looking at one piece of work in this many finds every GPU that is in real use.
const GPU_SAMPLE_STRIDE: usize = 17;

#[derive(Default)]
pub struct Tally {
    /// The totals at recent times, the oldest first.
    readings: VecDeque<(u64, Counts)>,
}

impl Tally {
    pub fn step(&mut self, batch: &Batch, now: u64, figures: &mut Figures) {
        count(batch, figures);
        if self.readings.back().is_none_or(|&(time, _)| now >= time + READING_PERIOD) {
            figures.per_second = self.rates(figures.totals, now);
        }
    }

    fn rates(&mut self, totals: Counts, now: u64) -> Counts {
        self.readings.retain(|&(time, _)| time + RATE_PERIOD >= now);
        let oldest = self.readings.front().copied();
        self.readings.push_back((now, totals));
        let Some((time, earlier)) = oldest else { return Counts::default() };
        std::array::from_fn(|kind| {
            let added = u128::from(totals[kind] - earlier[kind]);
            (added * u128::from(SECOND) / u128::from(now - time)) as u64
        })
    }
}

fn count(batch: &Batch, figures: &mut Figures) {
    // Correlation has made ranges of the edges, and out-of-band records are not the program's own doing.
    let Batch {
        work,
        calls,
        edges: _,
        ranges,
        marks,
        losses,
        out_of_band: _,
        measured,
        unfinished,
        excerpt: _,
        as_of: _,
        marker: _,
    } = batch;
    let [total_work, total_calls, total_ranges] = &mut figures.totals;
    *total_work += work.iter().map(|work| work.operation.count()).sum::<u64>();
    *total_work += measured.len() as u64;
    *total_calls += calls.len() as u64;
    *total_ranges += (ranges.len() + marks.len()) as u64;
    figures.lost += losses.iter().map(|loss| loss.count).sum::<u64>();
    for unfinished in unfinished.iter().filter(|unfinished| !unfinished.comes_again) {
        figures.lost += unfinished.work.operation.count();
    }
    for work in work.iter().step_by(GPU_SAMPLE_STRIDE) {
        if let Err(place) = figures.gpus.binary_search(&work.gpu.id) {
            figures.gpus.insert(place, work.gpu.id);
        }
    }
}
