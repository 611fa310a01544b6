//! The evidence as the live detector's witness.
//!
//! The detector asks about every recent gap ten times a second, and an idle server's gap has no end.
//! So answers are kept, and given again until there may be a better one.

use super::Host;
use gputrail_analysis::events::ProcessId;
use gputrail_analysis::host::evidence::Who;
use gputrail_analysis::spans::{Span, Timed};
use gputrail_analysis::witness::{Standing, Testimony, Witness};
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::host::clock;
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// The samples from this long after a gap still bear on it.
const SETTLING: u64 = 600 * MILLISECOND;
/// A gap this long is looked at again only once in `REVIEW_PERIOD`.
const LONG_GAP: u64 = 2 * SECOND;
const REVIEW_PERIOD: u64 = SECOND;
/// The ranks' news is up to this old, so a gap that ends later may still go on.
const RECENT: u64 = 400 * MILLISECOND;
/// A stall has been sampled well enough by then, however long it hangs.
const LONGEST_HURRY: u64 = 5 * SECOND;

/// A process, its thread, and the start of a gap.
type Question = (ProcessId, Option<u64>, u64);

struct Answer {
    testimony: Option<Testimony>,
    /// The end of the gap, as it was asked about.
    until: u64,
    made: u64,
    is_wanted: bool,
}

impl Answer {
    fn is_good_for(&self, span: Span, now: u64) -> bool {
        let is_settled = self.until == span.end && self.made >= span.end.saturating_add(SETTLING);
        is_settled || (span.length() >= LONG_GAP && now < self.made + REVIEW_PERIOD)
    }
}

pub struct LiveWitness {
    host: Host,
    processes: FxHashMap<ProcessId, Who>,
    answers: RefCell<FxHashMap<Question, Answer>>,
}

impl LiveWitness {
    pub fn new(host: Host) -> Self {
        Self { host, processes: FxHashMap::default(), answers: RefCell::default() }
    }

    /// `pid` and `track` are those that the process has in its own trace.
    pub fn add_process(&mut self, process: ProcessId, pid: u32, track: u64) {
        self.processes.insert(process, Who { pid, track: Some(track), thread: None });
    }

    pub fn note_first_launch(&self, process: ProcessId, thread: u64, time: u64) {
        if let Some(&who) = self.processes.get(&process) {
            self.host.evidence().note_first_launch(Who { thread: Some(thread), ..who }, time);
        }
    }

    /// Forgets the answers that have not been asked for since the last call, and the processes that
    /// are gone.
    pub fn tidy(&mut self, is_known: impl Fn(ProcessId) -> bool) {
        self.processes.retain(|&process, _| is_known(process));
        self.answers.get_mut().retain(|_, answer| std::mem::take(&mut answer.is_wanted));
    }

    fn ask(&self, who: Who, span: Span, now: u64) -> Answer {
        let testimony = self.host.evidence().testify(who, span);
        let standing = testimony.as_ref().map(|seen| seen.standing);
        if matches!(standing, Some(Standing::Stalled | Standing::Unfamiliar)) {
            let until = span.end.min(now).min(span.start.saturating_add(LONGEST_HURRY));
            self.host.hurry_until(until + RECENT);
        }
        Answer { testimony, until: span.end, made: now, is_wanted: true }
    }
}

impl Witness for LiveWitness {
    fn host(&self, process: ProcessId, thread: Option<u64>, span: Span) -> Option<Testimony> {
        let who = Who { thread, ..*self.processes.get(&process)? };
        let now = clock::now();
        let key = (process, thread, span.start);
        let mut answers = self.answers.borrow_mut();
        if answers.get(&key).is_none_or(|known| !known.is_good_for(span, now)) {
            answers.insert(key, self.ask(who, span, now));
        }
        let answer = answers.get_mut(&key)?;
        answer.is_wanted = true;
        let mut testimony = answer.testimony.clone()?;
        // What went on when the gap was last looked at is taken to go on still.
        if testimony.span.end == answer.until {
            testimony.span.end = span.end.max(testimony.span.start);
        }
        Some(testimony)
    }

    fn is_idle_range(&self, family: &str) -> bool {
        self.host.evidence().idle_places.is_named(family)
    }

    fn gpu(&self, _: ProcessId, gpu: u32, span: Span) -> Option<String> {
        self.host.evidence().gauges.clause(gpu, span)
    }
}
