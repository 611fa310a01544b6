//! Turns a run into what each process records, and gives that to the report and to the live judge.

use crate::engine::{HANG, Run};
use crate::machine::{self, MS, SECOND};
use crate::shape::{Course, Fault, Shape};
use gputrail_analysis::detector::{Announcement, Live, Member, Narrator, Tracker};
use gputrail_analysis::events::{Absence, AbsenceKind, Call, Event, ProcessId, Range, Work};
use gputrail_analysis::feed::Feed;
use gputrail_analysis::names::{NameId, Names};
use gputrail_analysis::report::Report;
use gputrail_analysis::spans::Span;
use gputrail_analysis::summary::Summary;
use gputrail_analysis::witness::Witness;
use gputrail_model::range_family::range_family;
use rustc_hash::FxHashMap;

/// How often a running process tells what it has found, and how far behind it is then.
const TICK: u64 = 250 * MS;
const LAG: u64 = 100 * MS;

pub struct Recording<'a> {
    shape: &'a Shape,
    restart: u64,
    /// When the file is saved.
    pub end: u64,
    /// These three are in order of their ends.
    work: Vec<machine::Work>,
    calls: Vec<machine::Call>,
    ranges: Vec<machine::Range>,
    /// The work that can still be running when a process next tells of itself.
    long_work: Vec<machine::Work>,
    absences: Vec<machine::Absence>,
    /// The units that lost the work behind a forced buffer.
    lossy: Vec<usize>,
    is_cut_short: bool,
}

/// Finds a name's id by its address, which is quicker than by its text.
#[derive(Default)]
struct Ids(FxHashMap<(usize, usize), NameId>);

impl Ids {
    fn of(&mut self, prefix: &str, name: &'static str, names: &mut Names) -> NameId {
        let key = (name.as_ptr() as usize, name.len());
        *self.0.entry(key).or_insert_with(|| names.id(format!("{prefix}{name}").as_bytes()))
    }
}

impl<'a> Recording<'a> {
    pub fn of(shape: &'a Shape, run: &Run) -> Self {
        let machine = &run.machine;
        let mut recording = Self {
            shape,
            restart: run.restart,
            end: machine.units.iter().map(|unit| unit.host).max().unwrap_or(0),
            work: machine.work.clone(),
            calls: machine.calls.clone(),
            ranges: machine.ranges.clone(),
            absences: machine.absences.clone(),
            long_work: Vec::new(),
            lossy: Vec::new(),
            is_cut_short: false,
        };
        let began = run.stalls.first().map_or(0, |stall| stall.start);
        match shape.stall.map(|stall| stall.course) {
            Some(Course::Hangs) => {
                recording.end = began + 2 * HANG + SECOND;
                recording.is_cut_short = true;
            }
            Some(Course::EndsUnseen) => recording.force(began + HANG + 300 * MS),
            _ => {}
        }
        recording.work.sort_by_key(|work| work.end);
        let long_work = recording.work.iter().filter(|work| work.end - work.start > LAG / 2);
        recording.long_work = long_work.copied().collect();
        recording.calls.sort_by_key(|call| call.end);
        recording.ranges.sort_by_key(|range| range.end);
        recording
    }

    /// CUPTI gives up what has been stuck for long, and never tells of it or of what is queued behind.
    fn force(&mut self, time: u64) {
        let is_stuck = |work: &machine::Work| {
            work.stream == 0 && work.start + SECOND < time && time < work.end
        };
        self.lossy = self.work.iter().filter(|work| is_stuck(work)).map(|work| work.unit).collect();
        self.work.retain_mut(|work| {
            if is_stuck(work) {
                work.end = time;
                work.is_unfinished = true;
            }
            !(self.lossy.contains(&work.unit) && work.launched < time && time < work.start)
        });
    }

    pub fn rank(&self, unit: usize) -> u32 {
        if self.shape.is_one_process { 0 } else { unit as u32 }
    }

    /// A rank has two, of which the second is for after a restart.
    fn process(&self, unit: usize, time: u64) -> ProcessId {
        ProcessId(2 * self.rank(unit) + u32::from(time > self.restart))
    }

    fn processes(&self) -> impl Iterator<Item = ProcessId> + use<> {
        (0..2 * (self.rank(self.shape.units() - 1) + 1)).map(ProcessId)
    }

    /// A process that is absent when the file is saved gives nothing of its own.
    fn is_missing(&self, unit: usize) -> bool {
        let is_absent = |it: &machine::Absence| it.unit == unit && it.end > self.end;
        self.absences.iter().any(is_absent)
    }

    fn work_event(&self, work: &machine::Work, now: u64, name: NameId) -> Work<'static> {
        Work {
            process: self.process(work.unit, work.start),
            gpu: work.unit as u32,
            kind: work.kind,
            span: Span { start: work.start, end: work.end.min(now), name },
            stream: Some(work.stream as u64),
            graph: work.graph,
            graph_node: None,
            submission: Some(work.submission).filter(|&id| id != 0),
            range: None,
            count: 1,
            bytes: 0,
            is_pageable: false,
            is_unfinished: work.is_unfinished || work.end > now,
            counters: &[],
        }
    }

    fn call_event(&self, call: &machine::Call, ids: &mut Ids, names: &mut Names) -> Call {
        let name = ids.of(if self.shape.is_hip { "hip" } else { "cuda" }, call.name, names);
        Call {
            process: self.process(call.unit, call.start),
            thread: call.unit as u64,
            span: Span { start: call.start, end: call.end, name },
            submission: Some(call.submission),
            has_failed: false,
        }
    }

    fn absence_event(&self, absence: &machine::Absence, now: u64) -> Absence {
        Absence {
            process: self.process(absence.unit, absence.start),
            kind: absence.kind,
            // It is noticed a moment later.
            span: Span::unnamed(absence.start + 2 * MS, absence.end.min(now)),
            is_over: absence.end <= now,
            idle_before: 0,
        }
    }

    pub fn report(&self) -> Report {
        let mut feed = Feed::new(Summary::default());
        let mut ids = Ids::default();
        for process in self.processes() {
            feed.process(0, 100 + process.0).unwrap();
            feed.send(Event::Rank { process, rank: process.0 / 2 }).unwrap();
        }
        for work in self.work.iter().filter(|it| it.start < self.end && !self.is_missing(it.unit)) {
            let name = ids.of("", work.name, &mut feed.names);
            feed.send(Event::Work(self.work_event(work, self.end, name))).unwrap();
        }
        for call in self.calls.iter().filter(|it| it.end <= self.end && !self.is_missing(it.unit)) {
            let call = self.call_event(call, &mut ids, &mut feed.names);
            feed.send(Event::Call(call)).unwrap();
        }
        for range in
            self.ranges.iter().filter(|it| it.start < self.end && !self.is_missing(it.unit))
        {
            let is_open = range.end > self.end;
            let name = feed.names.id(range.name.as_bytes());
            let span = Span {
                start: range.start,
                end: if is_open { range.start } else { range.end },
                name,
            };
            let range = Range {
                process: self.process(range.unit, range.end),
                thread: range.unit as u64,
                span,
            };
            feed.send(if is_open { Event::OpenRange(range) } else { Event::Range(range) }).unwrap();
        }
        for absence in &self.absences {
            feed.send(Event::Absence(self.absence_event(absence, self.end))).unwrap();
        }
        let (kind, cause) = (feed.names.label(b"kernel"), feed.names.label(b"untimed"));
        for &unit in &self.lossy {
            let process = self.process(unit, self.end);
            feed.send(Event::Loss { process, kind, cause, count: 1 }).unwrap();
        }
        if self.is_cut_short {
            let (process, trigger) = (self.process(0, self.end), feed.names.label(b"hang"));
            feed.send(Event::Trigger { process, time: self.end, trigger, reason: trigger })
                .unwrap();
        }
        feed.send(Event::EndOfFile).unwrap();
        let (summary, names) = feed.finish();
        summary.finish(&names)
    }

    /// All that `watch` would announce, with the time at which it would.
    pub fn watch(&self, witness: &dyn Witness) -> Vec<(u64, Announcement)> {
        let mut watch = Watch {
            recording: self,
            live: Live::new(HANG, None, Narrator::default()),
            trackers: self.processes().map(|_| Tracker::new(1 << 14)).collect(),
            names: Names::default(),
            ids: Ids::default(),
            sent: [0; 3],
            has_left: vec![false; self.processes().count()],
        };
        let mut stalls = Vec::new();
        let first = self.work.iter().map(|work| work.start).min().unwrap_or(0);
        let last = if self.is_cut_short { self.end } else { self.end + TICK };
        for now in (first..last + TICK).step_by(TICK as usize) {
            watch.deliver(now);
            watch.tell(now);
            let mut announcements = watch.live.poll(now, witness);
            if now >= last && !self.is_cut_short {
                announcements.extend(watch.live.flush(now, witness));
            }
            stalls.extend(announcements.into_iter().map(|announcement| (now, announcement)));
        }
        stalls
    }
}

struct Watch<'a> {
    recording: &'a Recording<'a>,
    live: Live,
    trackers: Vec<Tracker>,
    names: Names,
    ids: Ids,
    /// How much of the work, the calls and the ranges has been delivered.
    sent: [usize; 3],
    has_left: Vec<bool>,
}

impl Watch<'_> {
    fn deliver(&mut self, now: u64) {
        let recording = self.recording;
        for work in recording.work[self.sent[0]..].iter().take_while(|work| work.end <= now) {
            let name = self.ids.of("", work.name, &mut self.names);
            let work = recording.work_event(work, now, name);
            self.trackers[work.process.index()].add_work(&work, &self.names);
            self.sent[0] += 1;
        }
        for call in recording.calls[self.sent[1]..].iter().take_while(|call| call.end <= now) {
            let call = recording.call_event(call, &mut self.ids, &mut self.names);
            self.trackers[call.process.index()].add_call(&call, &self.names);
            self.sent[1] += 1;
        }
        for range in recording.ranges[self.sent[2]..].iter().filter(|range| range.start <= now) {
            let tracker = &mut self.trackers[recording.process(range.unit, range.end).index()];
            let (thread, family) = (range.unit as u64, range_family(&range.name));
            if range.end <= now {
                let span = Span::unnamed(range.start, range.end);
                tracker.add_range(thread, span, &family, &self.names);
                self.sent[2] += 1;
            } else {
                tracker.add_open_range(thread, range.start, &family);
            }
        }
    }

    fn tell(&mut self, now: u64) {
        let recording = self.recording;
        let unsent = recording.long_work.iter().filter(|work| work.end > now);
        let running: Vec<_> = unsent.filter(|work| work.start <= now).collect();
        for process in recording.processes() {
            let is_own = |unit: usize, time: u64| recording.process(unit, time) == process;
            let is_second_life = process.0 % 2 == 1;
            if self.has_left[process.index()] || (is_second_life && now <= recording.restart) {
                continue;
            }
            let rank = process.0 / 2;
            let has_loss = recording.lossy.iter().any(|&unit| is_own(unit, now));
            self.live.describe(Member {
                process,
                rank,
                is_labelled: true,
                has_loss,
                ..Member::default()
            });
            let absence =
                recording.absences.iter().find(|it| is_own(it.unit, it.start) && it.start < now);
            let is_killed = absence.is_some_and(|it| it.kind == AbsenceKind::Ended);
            if let Some(absence) = absence.filter(|_| !is_killed) {
                self.live.note_absence(recording.absence_event(absence, now));
            }
            let tracker = &mut self.trackers[process.index()];
            let mut complete = now - LAG;
            for work in running.iter().filter(|work| is_own(work.unit, work.start)) {
                // CUPTI shows nothing of unfinished work until it has hung.
                if recording.shape.is_hip || (now > work.start + HANG && !work.is_unfinished) {
                    let name = self.ids.of("", work.name, &mut self.names);
                    tracker.add_running(&recording.work_event(work, now, name), &self.names);
                } else if work.stream == 0 {
                    complete = complete.min(work.start);
                }
            }
            let mut update = tracker.update(complete, &self.names);
            if absence.is_none_or(|it| it.end <= now) {
                self.live.update(process, &mut update);
            }
            let has_ended = !is_second_life && now > recording.restart;
            if is_killed || has_ended {
                self.has_left[process.index()] = true;
                self.live.leave(process, absence.map_or(now, |it| it.start + 2 * MS));
            }
        }
    }
}

/// Whether a fault is the host's.
pub fn is_on_host(fault: Fault) -> bool {
    !matches!(fault, Fault::LongKernel | Fault::LongCopy | Fault::GapInGraph | Fault::Mismatch)
}
