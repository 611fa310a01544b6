//! Stalls over the time of day: a point for each, as high as it was long and coloured by its cause.

use super::words;
use crate::digest::{Counted, Digest};
use gputrail_analysis::report::utc;
use gputrail_model::time::SECOND;
use gputrail_model::units::time;
use maud::{Markup, html};
use std::collections::BTreeMap;

/// The costliest causes have a colour each, and the rest share one.
pub const COLOURS: usize = 6;
/// Of the points that would lie on one another, only the longest stall of each colour is drawn.
const COLUMNS: f64 = 250.0;
const ROWS: f64 = 25.0;
const MAX_TICKS: u64 = 7;
const DAY: u64 = 86_400 * SECOND;
/// The round times between ticks, in seconds. Beyond them it is whole days.
const TICK_SECONDS: [u64; 16] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600];

pub fn colour(cause_index: usize) -> String {
    format!("cause-{}", cause_index.min(COLOURS))
}

/// Round times from before the first stall to after the last.
struct Axis {
    start: u64,
    step: u64,
    steps: u64,
}

impl Axis {
    fn around(first: u64, last: u64) -> Self {
        let least = (last - first) / (MAX_TICKS - 1);
        let round = TICK_SECONDS.iter().map(|seconds| seconds * SECOND).find(|&step| step > least);
        let step = round.unwrap_or((least / DAY + 1) * DAY);
        let start = first - first % step;
        Self { start, step, steps: (last - start) / step + 1 }
    }

    /// In percent.
    fn along(&self, moment: u64) -> f64 {
        100.0 * (moment - self.start) as f64 / (self.step * self.steps) as f64
    }

    /// Each with its time of day, and its date if that is new.
    fn ticks(&self) -> Vec<(f64, String, String)> {
        let clock_end = if self.step < 60 * SECOND { 19 } else { 16 };
        let mut ticks = Vec::new();
        let mut last_date = String::new();
        for moment in (0..=self.steps).map(|tick| self.start + tick * self.step) {
            let Some(time) = utc(moment) else { continue };
            let date = if time[..10] == last_date { "" } else { &time[..10] };
            ticks.push((self.along(moment), time[11..clock_end].to_owned(), date.to_owned()));
            last_date = time[..10].to_owned();
        }
        ticks
    }
}

fn decade(length: u64) -> f64 {
    (length.max(1) as f64).log10()
}

pub fn render(digest: &Digest) -> Markup {
    let dated: Vec<(u64, &Counted)> =
        digest.stalls.iter().filter_map(|found| Some((found.began?, found))).collect();
    let (Some(&(first, _)), Some(&(last, _))) = (dated.first(), dated.last()) else {
        return html! {};
    };
    let axis = Axis::around(first, last);
    let decades = || dated.iter().map(|(_, found)| decade(found.stall.duration_ns));
    let low = decades().fold(f64::MAX, f64::min).floor();
    let high = decades().fold(0.0, f64::max).floor() + 1.0;
    let height = |decade: f64| 100.0 * (decade - low) / (high - low);

    // The costliest cause comes last, and so is drawn on top.
    let mut points = BTreeMap::new();
    for &(began, found) in &dated {
        let left = axis.along(began);
        let bottom = height(decade(found.stall.duration_ns));
        let layer = COLOURS - found.cause_index.min(COLOURS);
        let cell = (layer, (left * COLUMNS / 100.0) as u32, (bottom * ROWS / 100.0) as u32);
        let point = points.entry(cell).or_insert((left, bottom, found));
        if bottom > point.1 {
            *point = (left, bottom, found);
        }
    }
    let ticks = axis.ticks();
    html! {
        h2 { "Stalls over the time of day, in UTC" }
        p.note {
            @for (index, cause) in digest.causes.iter().enumerate().take(COLOURS + 1) {
                span.legend {
                    span class={ "dot " (colour(index)) } {}
                    @if index < COLOURS { (words::name(cause)) } @else { "Other causes" }
                }
            }
        }
        div.night {
            div.field role="img" aria-label="The length of each stall against the time of day, on a logarithmic scale" {
                @for power in low as u32..=high as u32 {
                    div.rule style=(format!("bottom:{:.2}%", height(power.into()))) { span { (time(10u64.saturating_pow(power))) } }
                }
                @for (left, clock, date) in &ticks {
                    div.tick style=(format!("left:{left:.2}%")) { span { (clock) br; (date) } }
                }
                @for (left, bottom, found) in points.into_values() {
                    @let [began, cause, host, _, rank, length] = words::stall_row(found, digest);
                    i class={ "dot " (colour(found.cause_index)) } style=(format!("left:{left:.2}%;bottom:{bottom:.2}%"))
                        title=(format!("{began}: {length}, rank {rank} on {host}. {cause}")) {}
                }
            }
        }
    }
}
