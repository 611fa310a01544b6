//! Says why a process gave its GPU no work.
//!
//! The thread that launches is asked first. If it only waited, whatever feeds it may have stalled: an
//! engine's scheduler is often another thread or a process with no GPU, and its workers wait for it
//! just as they wait for requests.

use super::evidence::{Evidence, Process, Thread, Who};
use super::verdict::{Inquiry, Verdict};
use super::{places, words};
use crate::host_facts::{Frame, State};
use crate::report::Reason;
use crate::spans::{Span, Timed};
use crate::witness::{Standing, Testimony};
use gputrail_model::time::{MILLISECOND, SECOND};

/// A stall at the end of a wait for requests counts from this length on.
const SHORTEST_AFTER_IDLING: u64 = 75 * MILLISECOND;
/// A thread may feed the ranks if it woke this often in the second before they ran dry.
const WAKES_OF_A_FEEDER: usize = 3;
/// The ranks may have this much work queued when what feeds them stalls.
const QUEUED_WORK: u64 = 250 * MILLISECOND;
/// What a thread had been doing for this long even before that did not hold the ranks up.
const ONSET: u64 = 50 * MILLISECOND;

fn second_before(time: u64) -> Span {
    Span::unnamed(time.saturating_sub(SECOND), time)
}

fn wakes_before(thread: &Thread, time: u64) -> usize {
    thread.during(second_before(time)).count()
}

/// For a process whose calls are not known: the thread that has been liveliest, or else the first.
fn likely_launcher(process: &Process, time: u64) -> Option<u32> {
    let threads = process.threads.iter().rev();
    threads.max_by_key(|(_, thread)| wakes_before(thread, time)).map(|(&tid, _)| tid)
}

fn own_frame<'a>(verdict: &Verdict<'a>) -> Option<&'a Frame> {
    verdict.stack.get(places::own_position(verdict.stack)).map(|frame| &**frame)
}

fn is_same_function(one: &Frame, other: &Frame) -> bool {
    one.function == other.function && one.file == other.file
}

fn is_same_activity(one: &Verdict, other: &Verdict) -> bool {
    let is_same_place = match (own_frame(one), own_frame(other)) {
        (Some(one), Some(other)) => is_same_function(one, other),
        _ => true,
    };
    one.state == other.state && is_same_place
}

/// Whether the thread was mostly seen outside this frame's function in the second before `time`.
fn is_new_to(thread: &Thread, own: &Frame, time: u64) -> bool {
    let earlier = thread.during(second_before(time)).filter(|activity| !activity.stack.is_empty());
    let (inside, outside): (Vec<_>, Vec<_>) = earlier
        .partition(|activity| activity.stack.iter().any(|frame| is_same_function(frame, own)));
    outside.len() > inside.len()
}

/// The thread's verdict, if it kept step with the ranks and was held up just while they had no work.
fn stall_of_feeder<'a>(inquiry: &Inquiry<'a, '_>, span: Span) -> Option<Verdict<'a>> {
    if wakes_before(inquiry.thread, span.start) < WAKES_OF_A_FEEDER {
        return None;
    }
    let mut verdict = inquiry.verdict(span)?;
    let is_suspect = matches!(verdict.standing, Standing::Stalled | Standing::Unfamiliar);
    if !is_suspect || verdict.time <= span.length() / 2 {
        return None;
    }
    let before = second_before(span.start.saturating_sub(QUEUED_WORK));
    let just_before = Span::unnamed(before.end.saturating_sub(ONSET), before.end);
    let settled = span.end.saturating_add(QUEUED_WORK);
    let after = Span::unnamed(settled, settled.saturating_add(QUEUED_WORK));
    let goes_on = [before, just_before, after].map(|around| {
        inquiry.verdict(around).is_some_and(|other| {
            is_same_activity(&verdict, &other) && other.time > around.length() / 2
        })
    });
    // A client that pauses between its requests does so in the function that sends them.
    let is_wait =
        matches!(verdict.state, State::Sleep | State::Lock | State::Pipe | State::Blocked);
    let is_own_pace = is_wait
        && own_frame(&verdict).is_some_and(|own| !is_new_to(inquiry.thread, own, span.start));
    if goes_on.contains(&true) || is_own_pace {
        return None;
    }
    // Only the timing ties this thread to the ranks. That is enough where it cannot have been a wait.
    if !matches!(verdict.state, State::Collecting | State::Gil(_) | State::Stopped) {
        verdict.standing = Standing::Unfamiliar;
    }
    Some(verdict)
}

fn thread_name(process: &Process, tid: u32) -> String {
    let name = process.threads.get(&tid).map(|thread| &thread.name);
    name.filter(|name| !name.is_empty()).cloned().unwrap_or_else(|| tid.to_string())
}

fn put_in_words(process: &Process, verdict: &Verdict, subject: &str) -> Testimony {
    let thread = thread_name(process, verdict.tid);
    let frames = verdict.stack.iter().map(|frame| Frame::clone(frame));
    Testimony {
        standing: verdict.standing,
        reason: words::reason(verdict.state),
        span: verdict.span,
        clause: words::clause(verdict, subject, &thread),
        thread: (!verdict.stack.is_empty()).then_some(thread),
        stack: (!verdict.stack.is_empty()).then(|| frames.collect()),
    }
}

fn of_ending(time: u64, span: Span) -> Testimony {
    Testimony {
        // Most processes end because their work is done.
        standing: Standing::Untold,
        reason: Reason::Ended,
        span: Span::unnamed(time, span.end).within(span),
        clause: "its process had ended".into(),
        thread: None,
        stack: None,
    }
}

/// A testimony, and the thread whose samples it rests on.
struct Finding {
    track: u64,
    tid: u32,
    testimony: Testimony,
}

impl Evidence {
    /// What kept a process from giving its GPU work during `span`. It learns from what it is asked.
    pub fn testify(&mut self, who: Who, span: Span) -> Option<Testimony> {
        let (track, tid) = self.identify(who)?;
        let process = self.processes.get(&track)?;
        if let Some(ended) = process.ended.filter(|&ended| ended <= span.start.midpoint(span.end)) {
            return Some(of_ending(ended, span));
        }
        let tid = tid
            .or(process.launchers.last().copied())
            .or_else(|| likely_launcher(process, span.start))?;
        let Finding { track, tid, mut testimony } = self.find(track, tid, span)?;
        if testimony.standing == Standing::Unfamiliar {
            let activities = self.processes.get(&track)?.threads.get(&tid)?.sampled_in(span);
            if self.idle_places.learn_from_spell(activities, span) {
                testimony.standing = Standing::Idle;
            }
        }
        Some(testimony)
    }

    fn inquiry<'a>(&'a self, process: &'a Process, tid: u32) -> Option<Inquiry<'a, 'a>> {
        let thread = process.threads.get(&tid)?;
        Some(Inquiry { process, tid, thread, idle_places: &self.idle_places })
    }

    fn find(&self, track: u64, tid: u32, span: Span) -> Option<Finding> {
        let process = self.processes.get(&track)?;
        let inquiry = self.inquiry(process, tid)?;
        let verdict = inquiry.verdict(span)?;
        let own = |verdict| Finding { track, tid, testimony: put_in_words(process, verdict, "it") };
        if verdict.standing == Standing::Stalled {
            return Some(own(&verdict));
        }
        // A thread that waits for a lock is told of as such, and not by whichever thread holds it.
        let is_idle = verdict.standing == Standing::Idle;
        let may_feed = |other_track: u64, other: &Process, other_tid: u32| {
            if other_track == track {
                is_idle && other_tid != tid
            } else {
                other.launchers.is_empty()
            }
        };
        // One that computes or takes one long sleep in a new place is more likely the cause itself.
        let is_suspect = verdict.standing == Standing::Unfamiliar
            && matches!(verdict.state, State::Running | State::Sleep);
        let is_better =
            |feeder: &Finding| !is_suspect || feeder.testimony.standing == Standing::Stalled;
        if let Some(feeder) = self.stalled_feeder(track, span, may_feed).filter(is_better) {
            return Some(feeder);
        }
        // A request may have come, and then been held up.
        let rest = inquiry.after_idling(span);
        let late =
            (is_idle && rest.length() >= SHORTEST_AFTER_IDLING).then(|| inquiry.verdict(rest));
        let late = late.flatten().filter(|late| late.standing == Standing::Stalled);
        Some(own(late.as_ref().unwrap_or(&verdict)))
    }

    fn stalled_feeder(
        &self,
        rank_track: u64,
        span: Span,
        may_feed: impl Fn(u64, &Process, u32) -> bool,
    ) -> Option<Finding> {
        let mut suspects = Vec::new();
        for (&track, process) in &self.processes {
            for &tid in process.threads.keys().filter(|&&tid| may_feed(track, process, tid)) {
                let verdict = stall_of_feeder(&self.inquiry(process, tid)?, span);
                suspects.extend(verdict.map(|verdict| (track, process, tid, verdict)));
            }
        }
        let (track, process, tid, verdict) = suspects
            .into_iter()
            .max_by_key(|(.., verdict)| (verdict.standing == Standing::Stalled, verdict.time))?;
        let subject = format!("the thread {}", thread_name(process, tid));
        let mut testimony = put_in_words(process, &verdict, &subject);
        testimony.clause = if track == rank_track {
            format!("it waited while {}", testimony.clause)
        } else {
            let Process { pid, name, .. } = process;
            format!("it waited for process {pid} ({name}), where {}", testimony.clause)
        };
        Some(Finding { track, tid, testimony })
    }
}
