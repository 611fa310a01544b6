//! Joins records by id: work to the call that submitted it, that call to the ranges around it,
//! a nested call to its outer one, the two ends of a range, and a kernel to its counters.
//!
//! Records come in any order, so one may wait here for its partner. It waits for `PATIENCE`, and
//! beyond that for as long as the vendor holds back a buffer that the partner may be in; but not once
//! its queue is full. It then goes on as it is: correlation adds to records, and loses none.

mod excerpt;
mod left_out;
mod origins;
mod ranges;
mod readings;
mod recent;
mod scopes;

use crate::pipeline::batch::{Batch, Marker};
use crate::pipeline::session::Session;
use excerpt::Excerpt;
use gputrail_model::interest::Interest;
use gputrail_model::records::{Call, Direction, Layer, Operation, Unfinished, Work};
use gputrail_model::time::MILLISECOND;
use origins::{Origin, Origins};
use ranges::Ranges;
use readings::{Readings, Urgency};
use recent::Recent;
use std::collections::VecDeque;

const PATIENCE: u64 = 300 * MILLISECOND;
/// For work that needs its call for its stream. That call is sure to be traced, but may be slow to return.
const SLOW_CALL_PATIENCE: u64 = 1200 * MILLISECOND;

pub struct Correlation {
    ranges: Ranges,
    readings: Readings,
    origins: Origins,
    outer_calls: Recent<()>,
    waiting_work: VecDeque<(u64, Work)>,
    waiting_calls: VecDeque<(u64, Call)>,
    max_waiting: usize,
    sessions: Vec<Session>,
    /// While a session has chosen ranges.
    excerpt: Option<Excerpt>,
    excerpt_bytes: usize,
    /// From the latest `Marker::Progress`.
    complete: u64,
    /// From a `Marker::Asked`, until the marker that it announces.
    asked: Option<u64>,
}

impl Correlation {
    /// Its tables hold about `bytes`, and a third more while a session has chosen ranges.
    pub fn new(bytes: usize) -> Self {
        Self {
            ranges: Ranges::new(bytes / 3),
            readings: Readings::default(),
            origins: Origins::new(bytes / 2),
            outer_calls: Recent::new(bytes / 12),
            waiting_work: VecDeque::new(),
            waiting_calls: VecDeque::new(),
            max_waiting: bytes / 8 / size_of::<(u64, Work)>(),
            sessions: Vec::new(),
            excerpt: None,
            excerpt_bytes: bytes / 3,
            complete: 0,
            asked: None,
        }
    }

    pub fn step(&mut self, batch: &mut Batch, now: u64) {
        let at_barrier =
            matches!(batch.marker, Some(Marker::Flush(..) | Marker::Stop(..) | Marker::Save(..)));
        match batch.marker {
            Some(Marker::Progress(complete)) => self.complete = complete,
            Some(Marker::Asked(time)) => self.asked = Some(time),
            _ => {}
        }
        // A marker is owed the records from up to this time.
        let owed = at_barrier.then(|| self.asked.take().unwrap_or(u64::MAX));
        self.ranges.pair(batch, now, at_barrier);
        self.learn(&mut batch.calls, now);
        self.release_inner_calls(&mut batch.calls, now, owed);
        self.join_work(&mut batch.work, now);
        if let Some(owed) = owed {
            self.release_work(&mut batch.work, owed);
        }
        if let Some(Marker::Progress(complete)) = &mut batch.marker {
            // The later actors have not seen the work that waits here.
            let waiting = self.waiting_work.iter().map(|(_, work)| work.start);
            *complete = waiting.fold(*complete, u64::min);
        }
        self.join_unfinished(&mut batch.unfinished);
        let mut urgency = if at_barrier { Urgency::Flush } else { Urgency::None };
        match &batch.marker {
            Some(Marker::Start(session, ..)) => self.start(session),
            Some(Marker::Stop(id, _)) => {
                self.sessions.retain(|session| session.id != *id);
                if !self.any_session_wants(Interest::KERNEL_COUNTERS) {
                    urgency = Urgency::End;
                }
            }
            _ => {}
        }
        self.readings.join(batch, now, urgency);
        if let Some(excerpt) = &mut self.excerpt {
            batch.excerpt = Some(Box::new(excerpt.step(batch, self.ranges.unfinished())));
        }
        if matches!(batch.marker, Some(Marker::Stop(..))) {
            self.forget_what_no_session_needs();
        }
    }

    fn start(&mut self, session: &Session) {
        if let Some(globs) = &session.ranges {
            self.excerpt = Some(Excerpt::new(globs.clone(), self.excerpt_bytes));
        }
        self.sessions.push(session.clone());
    }

    fn any_session_wants(&self, interest: Interest) -> bool {
        self.sessions.iter().any(|session| session.interest.meets(interest))
    }

    /// Unfinished work never waits for its call.
    fn join_unfinished(&mut self, unfinished: &mut [Unfinished]) {
        for Unfinished { work, .. } in unfinished {
            let Some(submission) = work.submission else { continue };
            let Some(origin) = self.origins.get_mut(submission) else { continue };
            work.range = origin.range.clone();
            work.stream = work.stream.or(origin.hints.stream);
        }
    }

    fn forget_what_no_session_needs(&mut self) {
        if self.sessions.iter().all(|session| session.ranges.is_none()) {
            self.excerpt = None;
        }
        if !self.any_session_wants(Interest::RANGES) && self.excerpt.is_none() {
            // Nobody sees the ends that come while the gate is closed.
            self.ranges.clear();
        }
        if self.sessions.is_empty() {
            self.origins.clear();
            self.outer_calls.clear();
        }
    }

    /// Whether work must be matched with its call, on any platform.
    fn ranges_in_use(&self) -> bool {
        self.ranges.in_use() || self.excerpt.is_some()
    }

    /// Notes what the calls tell of other records, and has the inner ones wait for their outer.
    #[inline(never)]
    fn learn(&mut self, calls: &mut Vec<Call>, now: u64) {
        if let Some(excerpt) = &mut self.excerpt {
            excerpt.learn(calls);
        }
        let ranges_in_use = self.ranges_in_use();
        let mut has_inner = false;
        for call in calls.iter() {
            has_inner |= call.function.layer == Layer::Inner;
            let Some(submission) = call.submission else { continue };
            if call.function.layer == Layer::Outer {
                self.outer_calls.insert(submission, ());
            }
            // With nothing to pass on, work does not wait for its call.
            let passes_on = ranges_in_use || call.function.platform.calls_tell_more;
            if call.function.may_submit && passes_on {
                let range = self.ranges.around(call.thread, call.start);
                self.origins.insert(submission, call.hints, range);
            }
        }
        if has_inner {
            let inner = |call: &mut Call| call.function.layer == Layer::Inner;
            self.waiting_calls.extend(calls.extract_if(.., inner).map(|call| (now, call)));
        }
    }

    fn release_inner_calls(&mut self, calls: &mut Vec<Call>, now: u64, owed: Option<u64>) {
        while let Some(&(since, call)) = self.waiting_calls.front() {
            let is_nested =
                call.submission.is_some_and(|id| self.outer_calls.get_mut(id).is_some());
            if !is_nested {
                let is_overdue = now >= since + PATIENCE && self.complete > since;
                let is_owed = owed.is_some_and(|owed| call.start.min(since) <= owed);
                if !is_overdue && !is_owed && self.waiting_calls.len() <= self.max_waiting {
                    break;
                }
                calls.push(call);
            }
            self.waiting_calls.pop_front();
        }
    }

    #[inline(never)]
    fn join_work(&mut self, work: &mut Vec<Work>, now: u64) {
        let ranges_in_use = self.ranges_in_use();
        let origins = &mut self.origins;
        // As a rule none must wait, and a search is quicker than an extraction.
        let mut first = 0;
        while work.get_mut(first).is_some_and(|work| !must_wait(origins, work, ranges_in_use)) {
            first += 1;
        }
        let waiting = work.extract_if(first.., |work| must_wait(origins, work, ranges_in_use));
        self.waiting_work.extend(waiting.map(|work| (now, work)));
        loop {
            let is_crowded = self.waiting_work.len() > self.max_waiting;
            let is_ready = |(since, work): &mut (u64, Work)| {
                let patience = if work.stream.is_none() { SLOW_CALL_PATIENCE } else { PATIENCE };
                let is_overdue = now >= *since + patience && self.complete > *since;
                join(&mut self.origins, work) || is_overdue || is_crowded
            };
            let Some((_, released)) = self.waiting_work.pop_front_if(is_ready) else { break };
            work.push(released);
        }
    }

    /// The calls of work that is newer than `owed` were not waited for, so that work stays.
    fn release_work(&mut self, out: &mut Vec<Work>, owed: u64) {
        self.waiting_work.retain_mut(|(since, work)| {
            let stays = !join(&mut self.origins, work) && work.start.min(*since) > owed;
            if !stays {
                out.push(work.clone());
            }
            stays
        });
    }
}

/// Joins the work if it can. If not, says whether it needs its call.
#[inline(always)]
fn must_wait(origins: &mut Origins, work: &mut Work, ranges_in_use: bool) -> bool {
    !join(origins, work) && (ranges_in_use || work.stream.is_none())
}

/// Adds what the submitting call knows. False if that call may be yet to come.
#[inline(always)]
fn join(origins: &mut Origins, work: &mut Work) -> bool {
    let Some(submission) = work.submission else { return true };
    let Some(Origin { hints, range }) = origins.get_mut(submission) else { return false };
    work.range.clone_from(range);
    work.stream = work.stream.or(hints.stream);
    if let Operation::Copy { direction: direction @ Direction::Unknown, .. } = &mut work.operation {
        *direction = hints.direction.unwrap_or(Direction::Unknown);
    }
    if let Operation::Copy { bytes, .. } | Operation::Memset { bytes } = &mut work.operation {
        // A call may be carried out in pieces. Its size is given to one, so that sums stay right.
        *bytes = bytes.or(hints.bytes.take().map(u64::from));
    }
    true
}
