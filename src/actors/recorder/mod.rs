//! The flight recorder. It fills the look-back window, and feeds the stall detector.
//!
//! ```text
//! batches --> Recorder --bulletins, limits--> Incidents --> gputrail watch, or
//!             (window) --snapshot-----------> Saver     --> an incident's file, or a client's socket
//! ```
//!
//! `Recorder` never waits, because the batches pass through it. The others run on other threads.

mod first_collectives;
mod limits;
mod name_table;
mod running;
mod tracking;
pub mod window;

// These are behind `Incidents` and `Saver`, which the loom models do without.
#[cfg(not(loom))]
pub mod incidents;
#[cfg(not(loom))]
mod outbox;
#[cfg(not(loom))]
pub mod own_stalls;
#[cfg(not(loom))]
pub mod saver;
#[cfg(not(loom))]
mod watch;

use crate::pipeline::batch::{Batch, Marker, TakeSaved};
use crate::pipeline::reply::Reply;
use gputrail_analysis::bulletin::Bulletin;
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind, Loss};
use gputrail_model::names::{Name, printable};
use gputrail_model::records::Note;
use gputrail_model::session::SessionId;
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_model::vocabulary::{Arg, TRIGGER_EVENT};
use gputrail_protocol::incident::Incident;
use gputrail_protocol::settings::LookbackSettings;
use gputrail_protocol::settings::trigger::{Limit, Subject, Triggers};
use running::{REPORTING_LAG, Running};
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use tracking::{Present, Tracking};
use window::Window;

/// The window is kept this much longer than asked, for the time it takes to notice a trigger.
const NOTICING: u64 = 2 * SECOND;
/// A hang's file reaches back from when the hang began, as far as this allows.
const MAX_HANG_KEPT: u64 = 3600 * SECOND;
/// Triggers that fire closer together are one.
const MIN_SPACING: u64 = 200 * MILLISECOND;
/// What can be written in the time that exit waits.
const MAX_RECORDS_AT_EXIT: usize = 1_000_000;
const MAX_OPEN_RANGES: usize = 256;
const MAX_REASON_BYTES: usize = 400;

/// What the recorder tells `Incidents`.
pub enum Event {
    /// A limit has been passed.
    Fired(Incident),
    Bulletin(Bulletin),
    /// The process is about to exit, and waits for the reply.
    Stopped(Reply),
}

pub struct Recorder {
    session: SessionId,
    pub window: Window,
    triggers: Triggers,
    /// None if nothing needs the stall detector, and after the stop.
    tracking: Option<Tracking>,
    running: Running,
    /// The serials of the open ranges that a trigger has fired for.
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

/// An empty window that reaches far enough back for any file that these settings can ask for.
pub fn window_for(settings: &LookbackSettings, interest: Interest, now: u64) -> Window {
    let hang = settings.triggers.hang.unwrap_or(0).min(MAX_HANG_KEPT);
    let max_age = settings.length + hang + settings.after + NOTICING;
    Window::new(interest, max_age, settings.bytes, now)
}

impl Recorder {
    /// `tell` must not wait.
    pub fn new(
        session: SessionId,
        window: Window,
        triggers: Triggers,
        tell: Box<dyn FnMut(Event) + Send>,
    ) -> Self {
        Self {
            session,
            window,
            tracking: triggers.need_steps().then(|| Tracking::new(&triggers)),
            triggers,
            running: Running::default(),
            reported: FxHashSet::default(),
            quiet_until: 0,
            has_stopped: false,
            tell,
        }
    }

    /// `gputrail watch` counts steps and stalls, whatever the triggers are.
    pub fn track_in_any_case(&mut self) {
        self.tracking.get_or_insert_with(|| Tracking::new(&self.triggers));
    }

    /// Takes the batch's marker if it is a save, and leaves any other for the emitter.
    pub fn step(&mut self, batch: &mut Batch, now: u64) {
        let mut found = Vec::new();
        if !self.has_stopped {
            self.observe(batch, now, &mut found);
        }
        let as_of = batch.as_of;
        let mut stop_reply = None;
        match &batch.marker {
            Some(Marker::Forcing(time)) => self.running.forced = Some(*time),
            Some(Marker::Progress(complete)) => {
                self.running.settle(&mut self.window, as_of);
                let complete = complete.saturating_sub(REPORTING_LAG);
                self.running.complete = complete;
                if let Some(tracking) = &mut self.tracking {
                    let present = present(&mut self.running, &self.window, complete);
                    (self.tell)(Event::Bulletin(tracking.update(&present, &mut found)));
                }
                // A trigger in the quiet time would be dropped, and its cause never looked at again.
                if now >= self.quiet_until {
                    self.find_unfinished_work(complete, &mut found);
                    self.find_unfinished_ranges(as_of, &mut found);
                }
            }
            Some(Marker::Lost(id, loss)) if *id == self.session => self.window.lose(*loss),
            Some(Marker::Stop(id, reply)) if *id == self.session => {
                self.running.settle(&mut self.window, as_of);
                self.running.place_all(&self.window);
                if let Some(tracking) = self.tracking.take() {
                    let present = present(&mut self.running, &self.window, as_of);
                    (self.tell)(Event::Bulletin(tracking.finish(&present, &mut found)));
                }
                self.has_stopped = true;
                stop_reply = Some(reply.clone());
            }
            _ => {}
        }
        self.fire_first(found, now);
        if let Some(reply) = stop_reply {
            (self.tell)(Event::Stopped(reply));
        }
        match batch.marker.take() {
            Some(Marker::Save(take, is_held)) => self.save(take, is_held, as_of, now),
            other => batch.marker = other,
        }
    }

    fn fire_first(&mut self, found: Vec<Incident>, now: u64) {
        if now < self.quiet_until {
            return;
        }
        let Some(mut incident) = found.into_iter().next() else { return };
        incident.reason = printable(incident.reason.as_bytes(), MAX_REASON_BYTES);
        incident.time = incident.time.min(now);
        self.quiet_until = now + MIN_SPACING;
        self.window.note(mark(&incident));
        (self.tell)(Event::Fired(incident));
    }

    fn save(&mut self, take: TakeSaved, is_held: bool, as_of: u64, now: u64) {
        // No list comes after the stop's.
        if !self.has_stopped {
            self.running.settle(&mut self.window, as_of);
        }
        let running = self.running.listed(&self.window);
        let max_records = if self.has_stopped { MAX_RECORDS_AT_EXIT } else { usize::MAX };
        let mut snapshot = self.window.save(running, max_records, now);
        if is_held {
            snapshot.lose(Loss { kind: Kind::Unknown, cause: Cause::HeldBack, count: 1 });
        }
        take(Box::new(snapshot));
    }

    fn observe(&mut self, batch: &Batch, now: u64, found: &mut Vec<Incident>) {
        self.window.add(batch, now);
        let passed = self.running.observe(batch, &mut self.window);
        if let Some(tracking) = &mut self.tracking {
            for head in passed {
                tracking.add_passed(&head.work);
            }
            tracking.observe(batch, now);
        }
        for limit in &self.triggers.limits {
            found.extend(limits::find_over(limit, batch, &self.reported));
        }
    }

    /// Finds running work that is over a kernel's limit. All records from before the time
    /// `complete` have come.
    fn find_unfinished_work(&mut self, complete: u64, found: &mut Vec<Incident>) {
        for limit in self.triggers.limits.iter().filter(|it| it.subject == Subject::Kernel) {
            for head in self.running.longer_than(limit.limit, complete, &self.window) {
                let work = &head.work;
                if !head.is_reported && limits::matches_kernel(limit, work) {
                    let name = work.operation.name();
                    found.push(limits::still_going(
                        limit,
                        name,
                        work.start,
                        work.end.max(complete),
                    ));
                    head.is_reported = true;
                }
            }
        }
    }

    /// Finds the ranges that have been open for too long at the time `as_of`.
    fn find_unfinished_ranges(&mut self, as_of: u64, found: &mut Vec<Incident>) {
        let mut reported = FxHashSet::default();
        for range in self.window.open_ranges() {
            let name = range.label.name.text();
            let age = as_of.saturating_sub(range.start);
            let is_over = |limit: &&Limit| {
                limit.subject == Subject::Range && age > limit.limit && limit.glob.matches(name)
            };
            if self.reported.contains(&range.serial) {
                reported.insert(range.serial);
            } else if let Some(limit) = self.triggers.limits.iter().find(is_over) {
                found.push(limits::still_going(limit, name, range.start, as_of));
                reported.insert(range.serial);
            }
        }
        self.reported = reported;
    }
}

fn present<'a>(running: &'a mut Running, window: &'a Window, complete: u64) -> Present<'a> {
    let mut open_ranges: Vec<_> = window.open_ranges().collect();
    // The detector takes only so many, and a step's range is a recent one on a thread.
    open_ranges.sort_unstable_by_key(|range| (range.thread.is_none(), Reverse(range.serial)));
    open_ranges.truncate(MAX_OPEN_RANGES);
    Present { complete, running: running.heads(window), open_ranges }
}
