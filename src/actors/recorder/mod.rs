//! The emitter's look-back session: it fills the window, and evaluates the triggers over it.

mod anatomy;
mod history;
mod running;
mod steps;
pub mod window;

use crate::actors::recorder::window::Window;
use crate::pipeline::batch::Batch;
use crate::pipeline::session::{Marker, Reply};
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind, Loss};
use gputrail_model::names::{Name, printable};
use gputrail_model::records::{Note, Operation, Range, RangeEnd, Work};
use gputrail_model::session::SessionId;
use gputrail_model::time::MILLISECOND;
use gputrail_model::units;
use gputrail_model::vocabulary;
use gputrail_model::vocabulary::{Arg, TRIGGER_EVENT};
use gputrail_protocol::trigger::{HANG, Incident, Limit, STEP, Subject, Triggers};
use running::Running;
use rustc_hash::FxHashSet;
use steps::Steps;

/// A vendor's thread may take this long to report work that has ended.
const REPORTING_LAG: u64 = 100 * MILLISECOND;
/// Triggers that fire closer together are one.
const MIN_SPACING: u64 = 200 * MILLISECOND;
/// What can be written in the time that exit waits.
const MAX_RECORDS_AT_EXIT: usize = 1_000_000;
const MAX_REASON_BYTES: usize = 400;

pub enum Event {
    Fired(Incident),
    /// The process is about to exit, and waits for the reply.
    Stopped(Reply),
}

pub struct Lookback {
    session: SessionId,
    pub window: Window,
    triggers: Triggers,
    steps: Steps,
    running: Running,
    /// The open ranges that a trigger has fired for.
    reported: FxHashSet<u64>,

    quiet_until: u64,
    has_stopped: bool,
    tell: Box<dyn FnMut(Event) + Send>,
}

/// The mark of a trigger in a trace.
pub fn mark(incident: &Incident) -> Note {
    Note {
        concerns: Interest::LOOKBACK,
        name: Name::new(TRIGGER_EVENT),
        start: incident.time,
        end: None,
        args: vec![
            (Arg::Trigger, incident.trigger.clone()),
            (Arg::Reason, incident.reason.clone()),
        ],
    }
}

fn name_of(work: &Work) -> &str {
    match &work.operation {
        Operation::Kernel { kernel, .. } => kernel.name.function.text(),
        Operation::Copy { direction, .. } => {
            gputrail_model::records::COPY_SLICES[*direction as usize]
        }
        Operation::Memset { .. } => vocabulary::MEMSET_SLICE,
    }
}

fn matches_kernel(limit: &Limit, work: &Work) -> bool {
    let Operation::Kernel { kernel, .. } = &work.operation else { return false };
    let names = [kernel.name.function.text(), &kernel.name.demangled, &kernel.name.symbol];
    names.into_iter().any(|name| limit.glob.matches(name))
}

fn took(limit: &Limit, name: &str, start: u64, end: u64) -> Incident {
    Incident {
        time: end,
        trigger: limit.to_string(),
        reason: format!("{name} took {}", units::time(end - start)),
    }
}

fn still_going(trigger: String, name: &str, start: u64, time: u64) -> Incident {
    Incident {
        time,
        trigger,
        reason: format!("{name} has not ended after {}", units::time(time - start)),
    }
}

impl Lookback {
    /// `tell` must not wait.
    pub fn new(
        session: SessionId,
        window: Window,
        triggers: Triggers,
        tell: Box<dyn FnMut(Event) + Send>,
    ) -> Self {
        let (steps, running, reported) = Default::default();
        let (quiet_until, has_stopped) = (0, false);
        Self { session, window, triggers, steps, running, reported, quiet_until, has_stopped, tell }
    }

    /// Takes the batch's marker if it is a save.
    pub fn step(&mut self, batch: &mut Batch, now: u64) {
        let mut found = Vec::new();
        if !self.has_stopped {
            self.observe(batch, now, &mut found);
        }
        let (mut stopped, as_of) = (None, batch.as_of);
        match &batch.marker {
            Some(Marker::Forcing(time)) => self.running.forced = Some(*time),
            Some(Marker::Progress(complete)) => {
                self.running.settle(&mut self.window, as_of);
                let complete = complete.saturating_sub(REPORTING_LAG);
                self.steps.settle(complete, &self.window, &mut found);
                // Whatever fired in the quiet time would be dropped, and never be looked at again.
                if now >= self.quiet_until {
                    self.find_unfinished(complete, as_of, &mut found);
                }
            }
            Some(Marker::Lost(id, loss)) if *id == self.session => self.window.lose(*loss),
            Some(Marker::Stop(id, reply)) if *id == self.session => {
                self.running.settle(&mut self.window, as_of);
                self.steps.settle(u64::MAX, &self.window, &mut found);
                (self.has_stopped, stopped) = (true, Some(Event::Stopped(reply.clone())));
            }
            _ => {}
        }
        let is_wanted = |incident: &Incident| self.triggers.step || incident.trigger != STEP;
        if let Some(incident) =
            found.into_iter().find(is_wanted).filter(|_| now >= self.quiet_until)
        {
            let reason = printable(incident.reason.as_bytes(), MAX_REASON_BYTES);
            let incident = Incident { reason, time: incident.time.min(now), ..incident };
            self.quiet_until = now + MIN_SPACING;
            self.window.note(mark(&incident));
            (self.tell)(Event::Fired(incident));
        }
        stopped.into_iter().for_each(&mut self.tell);
        if let Some(Marker::Save(take, is_held)) =
            batch.marker.take_if(|marker| matches!(marker, Marker::Save(..)))
        {
            self.running.settle(&mut self.window, as_of);
            let running = self.running.listed(&self.window);
            let max_records = if self.has_stopped { MAX_RECORDS_AT_EXIT } else { usize::MAX };
            let mut snapshot = self.window.save(running, max_records, now);
            if is_held {
                snapshot.lose(Loss { kind: Kind::Unknown, cause: Cause::HeldBack, count: 1 });
            }
            take(Box::new(snapshot));
        }
    }

    fn observe(&mut self, batch: &Batch, now: u64, found: &mut Vec<Incident>) {
        self.window.add(batch, now);
        self.running.observe(batch, &mut self.window);
        if self.triggers.step || self.triggers.hang.is_some() {
            self.steps.observe(batch);
        }
        let Self { triggers, reported, .. } = self;
        let is_new = |range: &Range| reported.is_empty() || !reported.contains(&range.serial);
        for limit in &triggers.limits {
            let is_long = |start: u64, end: u64| end - start > limit.limit;
            found.extend(match limit.subject {
                Subject::Range => batch.ranges.iter().find_map(|range| {
                    let (name, RangeEnd::At(end)) = (range.label.name.text(), range.end) else {
                        return None;
                    };
                    (is_long(range.start, end) && is_new(range) && limit.glob.matches(name))
                        .then(|| took(limit, name, range.start, end))
                }),
                Subject::Kernel => {
                    let mut all = batch
                        .work
                        .iter()
                        .chain(batch.measured.iter().map(|measured| &measured.work));
                    all.find(|work| is_long(work.start, work.end) && matches_kernel(limit, work))
                        .map(|work| took(limit, name_of(work), work.start, work.end))
                }
                Subject::Api => batch.calls.iter().find_map(|call| {
                    let name = call.function.name.text();
                    (is_long(call.start, call.end) && limit.glob.matches(name))
                        .then(|| took(limit, name, call.start, call.end))
                }),
            });
        }
    }

    /// Looks at what had not ended at the time `as_of`.
    fn find_unfinished(&mut self, complete: u64, as_of: u64, found: &mut Vec<Incident>) {
        let Self { window, triggers, steps, running, reported, .. } = self;
        let kernel_limits = triggers.limits.iter().filter(|limit| limit.subject == Subject::Kernel);
        let hang = triggers.hang.map(|limit| (limit, None));
        for (limit, only) in kernel_limits.map(|limit| (limit.limit, Some(limit))).chain(hang) {
            for head in running.longer_than(limit, complete, window) {
                let work = &head.work;
                if !head.is_reported && only.is_none_or(|limit| matches_kernel(limit, work)) {
                    let trigger = only.map_or(HANG.into(), Limit::to_string);
                    found.push(still_going(
                        trigger,
                        name_of(work),
                        work.start,
                        work.end.max(complete),
                    ));
                    head.is_reported = true;
                }
            }
        }
        let mut still_open = FxHashSet::default();
        for range in window.open_ranges() {
            let (name, age) = (range.label.name.text(), as_of.saturating_sub(range.start));
            let is_over = |limit: &&Limit| {
                limit.subject == Subject::Range && age > limit.limit && limit.glob.matches(name)
            };
            let is_hung = || {
                let silence = complete.saturating_sub(steps.last_work_end.max(range.start));
                triggers.hang.is_some_and(|hang| silence > hang)
                    && steps.limit_for(range).is_some_and(|limit| age >= limit)
            };
            if reported.contains(&range.serial) {
                still_open.insert(range.serial);
            } else if let Some(trigger) = triggers
                .limits
                .iter()
                .find(is_over)
                .map(Limit::to_string)
                .or_else(|| is_hung().then(|| HANG.into()))
            {
                found.push(still_going(trigger, name, range.start, as_of));
                still_open.insert(range.serial);
            }
        }
        *reported = still_open;
    }
}
