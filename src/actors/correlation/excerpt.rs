//! Picks out what happens while a range of a chosen name is open, for a session that wants only that.
//!
//! A range cannot start the vendor's tracing, since its thread would have to wait for that. So all is
//! traced, and is sorted out here. GPU work counts at the time of the call that submitted it, however
//! late it runs. The range may be open on any thread, since frameworks launch from helper threads, as
//! PyTorch does in a backward pass.

use super::left_out::LeftOut;
use super::recent::Recent;
use crate::pipeline::batch::{Batch, Marker};
use gputrail_model::counters::Sample;
use gputrail_model::records::{Call, Mark, Measured, OutOfBand, Range, RangeEnd, Unfinished, Work};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use wildmatch::WildMatch;

/// What an entry of a `BTreeMap` weighs here, roughly.
const STRETCH_BYTES: usize = 32;

enum Record {
    Work(Work),
    Measured(Measured),
    Unfinished(Unfinished),
    Call(Call),
    Range(Range),
    Mark(Mark),
    Sample(Sample),
}

/// A record, and the time by which it is judged.
type Held = (u64, Record);

pub struct Excerpt {
    globs: Arc<[WildMatch]>,
    /// The start and the end of each stretch in which a chosen range was open. None overlaps another.
    stretches: BTreeMap<u64, u64>,
    max_stretches: usize,
    /// When each recent submission was made.
    submitted: Recent<u64>,
    /// A call can come a batch before the range around it, if that is in another thread's lane. So
    /// records wait for the next marker, which travels behind all lanes, or until there are too many.
    held: VecDeque<Held>,
    max_held: usize,
    left_out: LeftOut,
}

impl Excerpt {
    /// Its tables hold about `bytes`.
    pub fn new(globs: Arc<[WildMatch]>, bytes: usize) -> Self {
        Self {
            globs,
            stretches: BTreeMap::new(),
            max_stretches: bytes / 4 / STRETCH_BYTES,
            submitted: Recent::new(bytes / 4),
            held: VecDeque::new(),
            max_held: bytes / 2 / size_of::<Held>(),
            left_out: LeftOut::new(),
        }
    }

    /// Must see each call before its work, also a call that is then hidden or made to wait.
    pub fn learn(&mut self, calls: &[Call]) {
        for call in calls.iter().filter(|call| call.function.may_submit) {
            if let Some(submission) = call.submission {
                self.submitted.insert(submission, call.start);
            }
        }
    }

    /// Takes copies of a batch's records, and gives those so far that belong to the excerpt. `open`
    /// are the ranges that have not ended.
    pub fn step<'a>(&mut self, batch: &Batch, open: impl Iterator<Item = &'a Range>) -> Batch {
        let mut out = Batch::default();
        self.hold(batch, &mut out);
        let open_since = open.filter(|range| self.is_chosen(range)).map(|range| range.start).min();
        let kept = if batch.marker.is_some() { 0 } else { self.max_held };
        while self.held.len() > kept
            && let Some((time, record)) = self.held.pop_front()
        {
            let open = open_since.filter(|&since| since <= time);
            let Some(stretch) = open.into_iter().chain(self.stretch_around(time)).min() else {
                continue;
            };
            if let Record::Work(work) | Record::Measured(Measured { work, .. }) = &record {
                self.left_out.add_work(stretch, work.start, work.end);
            }
            record.add_to(&mut out);
        }
        let complete = match batch.marker {
            Some(Marker::Progress(complete)) => complete,
            Some(Marker::Stop(..)) => u64::MAX,
            _ => 0,
        };
        out.out_of_band.extend(self.left_out.take_marks(complete).into_iter().map(OutOfBand::Note));
        out
    }

    fn is_chosen(&self, range: &Range) -> bool {
        self.globs.iter().any(|glob| glob.matches(range.label.name.text()))
    }

    fn hold(&mut self, batch: &Batch, out: &mut Batch) {
        // The emitter shares out the losses, to this session as to any other.
        let Batch {
            work,
            calls,
            edges: _,
            ranges,
            marks,
            losses: _,
            out_of_band,
            measured,
            unfinished,
            excerpt: _,
            as_of: _,
            marker: _,
        } = batch;
        for work in work {
            let time = self.time_of(work);
            self.held.push_back((time, Record::Work(work.clone())));
        }
        for measured in measured {
            let time = self.time_of(&measured.work);
            self.held.push_back((time, Record::Measured(measured.clone())));
        }
        for unfinished in unfinished {
            let time = self.time_of(&unfinished.work);
            self.held.push_back((time, Record::Unfinished(unfinished.clone())));
        }
        for call in calls {
            self.held.push_back((call.start, Record::Call(*call)));
        }
        for range in ranges {
            if let RangeEnd::At(end) = range.end
                && self.is_chosen(range)
            {
                self.add_stretch(range.start, end);
            }
            self.held.push_back((range.start, Record::Range(range.clone())));
        }
        for mark in marks {
            self.held.push_back((mark.time, Record::Mark(mark.clone())));
        }
        for record in out_of_band {
            match record {
                OutOfBand::Samples(samples) => {
                    for sample in samples {
                        self.held.push_back((sample.end, Record::Sample(sample.clone())));
                    }
                }
                // What gputrail says of the recording is kept, whenever it happened.
                OutOfBand::Note(_) | OutOfBand::Stopped(_) => out.out_of_band.push(record.clone()),
                // Correlation has joined these to their kernels.
                OutOfBand::Launching(_) | OutOfBand::Measured(..) => {}
            }
        }
    }

    /// Work whose call is unknown is judged by its own start.
    fn time_of(&mut self, work: &Work) -> u64 {
        let known = work.submission.and_then(|submission| self.submitted.get_mut(submission));
        known.map_or(work.start, |time| *time)
    }

    fn add_stretch(&mut self, mut start: u64, mut end: u64) {
        while let Some((&other_start, &other_end)) = self.stretches.range(..=end).next_back()
            && other_end >= start
        {
            self.stretches.remove(&other_start);
            start = start.min(other_start);
            end = end.max(other_end);
        }
        self.stretches.insert(start, end);
        if self.stretches.len() > self.max_stretches {
            self.stretches.pop_first();
        }
    }

    /// Gives its start.
    fn stretch_around(&self, time: u64) -> Option<u64> {
        let (&start, &end) = self.stretches.range(..=time).next_back()?;
        (time <= end).then_some(start)
    }
}

impl Record {
    fn add_to(self, batch: &mut Batch) {
        match self {
            Self::Work(work) => batch.work.push(work),
            Self::Measured(measured) => batch.measured.push(measured),
            Self::Unfinished(unfinished) => batch.unfinished.push(unfinished),
            Self::Call(call) => batch.calls.push(call),
            Self::Range(range) => batch.ranges.push(range),
            Self::Mark(mark) => batch.marks.push(mark),
            Self::Sample(sample) => batch.out_of_band.push(OutOfBand::Samples(vec![sample])),
        }
    }
}
