//! Marks the time between the work of two chosen ranges, which would look like an idle GPU or a stall.
//!
//! Work comes out of order, so a time is marked only once no work can come that lies in it.

use gputrail_model::interest::Interest;
use gputrail_model::names::Name;
use gputrail_model::records::Note;
use gputrail_model::vocabulary::UNRECORDED_EVENT;
use std::collections::BTreeMap;

/// Beyond this many that wait, all are taken for complete.
const MAX_STRETCHES: usize = 8192;

/// A stretch is a time in which a chosen range was open, and is known by its start.
pub struct LeftOut {
    /// By stretch: when the first of its work starts, and when the last ends.
    waiting: BTreeMap<u64, (u64, u64)>,
    /// Of the work that no longer waits: its latest stretch, and its latest end.
    latest: Option<(u64, u64)>,
    name: Name,
}

impl LeftOut {
    pub fn new() -> Self {
        Self { waiting: BTreeMap::new(), latest: None, name: Name::new(UNRECORDED_EVENT) }
    }

    pub fn add_work(&mut self, stretch: u64, start: u64, end: u64) {
        let (first_start, last_end) = self.waiting.entry(stretch).or_insert((start, end));
        *first_start = start.min(*first_start);
        *last_end = end.max(*last_end);
    }

    /// All work that starts before `complete` has come.
    pub fn take_marks(&mut self, complete: u64) -> Vec<Note> {
        let complete = if self.waiting.len() > MAX_STRETCHES { u64::MAX } else { complete };
        let mut due: Vec<_> =
            self.waiting.extract_if(.., |_, (start, _)| *start <= complete).collect();
        // A later range's work may run first, on another stream.
        due.sort_unstable_by_key(|&(_, (start, _))| start);
        let mut marks = Vec::new();
        for (stretch, (start, end)) in due {
            let (latest_stretch, latest_end) = self.latest.unwrap_or((stretch, end));
            if stretch > latest_stretch && start > latest_end {
                marks.push(Note {
                    concerns: Interest::ALL,
                    name: self.name.clone(),
                    start: latest_end,
                    end: Some(start),
                    args: Vec::new(),
                });
            }
            self.latest = Some((latest_stretch.max(stretch), latest_end.max(end)));
        }
        marks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_mark_covers_the_work_of_a_later_range_that_runs_first() {
        let mut left_out = LeftOut::new();
        for (stretch, start) in [(1, 0), (2, 200), (3, 100)] {
            left_out.add_work(stretch, start, start + 50);
        }
        let marks = left_out.take_marks(u64::MAX);
        assert!(marks.iter().map(|mark| (mark.start, mark.end)).eq([(50, Some(100))]));
    }

    #[test]
    fn only_the_time_between_stretches_is_marked_in_whatever_order_work_comes() {
        let mut random = fastrand::Rng::with_seed(7);
        // Each stretch has five pieces of work in its first half.
        let mut starts: Vec<u64> = (0..1000).step_by(10).filter(|time| time % 100 < 50).collect();
        for some in starts.chunks_mut(17) {
            random.shuffle(some);
        }
        let mut left_out = LeftOut::new();
        let mut marks = Vec::new();
        for (index, &start) in starts.iter().enumerate() {
            left_out.add_work(start / 100, start, start + 10);
            let to_come = starts[index + 1..].iter().min();
            marks.extend(
                left_out.take_marks(to_come.map_or(u64::MAX, |&next| next.saturating_sub(1))),
            );
        }
        let marked = marks.iter().map(|mark| (mark.start, mark.end));
        assert!(marked.eq((1..10).map(|next| (next * 100 - 50, Some(next * 100)))));
    }
}
