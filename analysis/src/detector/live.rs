//! Judges a job while it runs, and announces each stall once.
//!
//! A stall is announced when every process has told of its time, since the last to tell may hold
//! the cause. A process that is stopped or stuck never tells, so the wait for it has a limit.

use super::episode::{Ending, State};
use super::job::{Job, Member};
use super::judging::finding::{Cause, Finding};
use super::judging::judge::judge;
use super::judging::links::overlap_much;
use super::sentence::{Narrator, lengthened};
use super::update::Update;
use crate::events::{Absence, AbsenceKind, ProcessId};
use crate::report::Stall;
use crate::spans::{Span, Timed};
use crate::witness::Witness;
use gputrail_model::time::{MILLISECOND, SECOND};
use std::collections::BTreeMap;

/// How long after its end a stall waits for the processes that have not told of that time. One that
/// is uncertain waits longer, since they may hold its cause.
const PATIENCE: u64 = 800 * MILLISECOND;
const PATIENCE_IN_DOUBT: u64 = 2500 * MILLISECOND;
/// A wait for a process that has ended is hopeless, and a launcher soon ends those who wait.
const HANG_AFTER_AN_END: u64 = SECOND / 2;
/// A stopped process that is killed may seem to run for this long first.
const DYING: u64 = SECOND / 2;
/// A stall that goes on is told of again each time that it has grown by this much.
const LENGTHENING: u64 = SECOND;
/// What has ended is judged for this long, and remembered for twice as long.
const HORIZON: u64 = 10 * SECOND;
/// For each unit. A job that has more within the horizon loses its oldest.
const MAX_EPISODES: usize = 2048;
const MAX_ABSENCES: usize = 1024;
const MAX_ANNOUNCED: usize = 8192;

#[derive(Clone, Debug)]
pub enum Announcement {
    /// A stall that has ended, or that has lasted for the limit on a hang.
    New(Stall),
    /// Such a stall still goes on. It may never be seen to end, since most hangs end in a kill.
    Longer { start_ns: u64, duration_ns: u64 },
    /// A stall that was announced while it lasted has ended. It keeps the `start_ns` that it had.
    Ended(Stall),
}

struct Announced {
    span: Span,
    processes: Vec<ProcessId>,
    /// None once it has ended. Until then, how it is to be told if it ends with no verdict of its own.
    open: Option<Stall>,
    /// The length that was last told.
    lost: u64,
}

impl Announced {
    fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// A finding that it covers may begin later, as that of a rank which has ended since does.
    fn lost_in_all(&self, finding: &Finding) -> u64 {
        finding.lost.saturating_add(finding.span.start.saturating_sub(self.span.start))
    }

    fn covers(&self, finding: &Finding) -> bool {
        let span =
            if self.is_open() { Span::unnamed(self.span.start, u64::MAX) } else { self.span };
        let is_later = self.is_open() && finding.span.start > self.span.end;
        // What was announced may turn out to be a small piece of a checkpoint.
        let is_far_longer = finding.pieces.is_none() && !span.fills(finding.span);
        !(is_later || is_far_longer)
            && overlap_much(span, finding.span)
            && processes(finding).any(|process| self.processes.contains(&process))
    }
}

fn processes(finding: &Finding) -> impl Iterator<Item = ProcessId> {
    let others = finding.waiting.iter().chain(&finding.alongside);
    others.chain([&finding.party]).map(|party| party.member.process)
}

pub struct Live {
    job: Job,
    /// For each process that still runs, the time up to which it has told of its episodes.
    complete: BTreeMap<ProcessId, u64>,
    /// When each process left that no longer runs.
    left: BTreeMap<ProcessId, u64>,
    announced: Vec<Announced>,
    /// How long a stall must have lasted to be announced before it ends.
    hang: u64,
    narrator: Narrator,
}

impl Live {
    /// `never_idle_for` is the length from which the operator calls any idle spell a stall.
    pub fn new(hang: u64, never_idle_for: Option<u64>, narrator: Narrator) -> Self {
        Self {
            job: Job { never_idle_for, goes_on: true, ..Job::default() },
            complete: BTreeMap::new(),
            left: BTreeMap::new(),
            announced: Vec::new(),
            hang,
            narrator,
        }
    }

    pub fn set_wall_clock(&mut self, offset: u64) {
        self.narrator.wall_clock = Some(offset);
    }

    /// Adds a process, or replaces what is known of it.
    pub fn describe(&mut self, member: Member) {
        self.job.members.insert(member.process, member);
    }

    /// Takes the episodes of an update, and leaves its steps.
    pub fn update(&mut self, process: ProcessId, update: &mut Update) {
        self.complete.insert(process, update.complete);
        for unit in &mut update.units {
            let history = self.job.units.entry((process, unit.gpu)).or_default();
            history.episodes.retain(|episode| episode.ending != Ending::Ongoing);
            history.add(unit);
        }
    }

    /// Adds an absence, or replaces the one of that process that began at the same time.
    pub fn note_absence(&mut self, absence: Absence) {
        let absences = &mut self.job.absences;
        absences.retain(|it| (it.process, it.span.start) != (absence.process, absence.span.start));
        if absences.len() == MAX_ABSENCES {
            absences.remove(0);
        }
        absences.push(absence);
    }

    /// The process has ended, in whatever way. Gives the absence that begins with that.
    pub fn leave(&mut self, process: ProcessId, now: u64) -> Absence {
        let idle_before = now.saturating_sub(self.idle_since(process, now).unwrap_or(now));
        self.complete.remove(&process);
        self.left.insert(process, now);
        for (_, unit) in self.job.units.iter_mut().filter(|((owner, _), _)| *owner == process) {
            unit.episodes.retain(|episode| episode.ending != Ending::Ongoing);
        }
        for absence in self.job.absences.iter_mut().filter(|it| it.process == process) {
            absence.is_over = true;
        }
        let span = Span::unnamed(now, now);
        let end = Absence { process, kind: AbsenceKind::Ended, span, is_over: false, idle_before };
        self.note_absence(end);
        end
    }

    /// When a process that has just ended was stopped, or left its last GPU without work.
    fn idle_since(&self, process: ProcessId, end: u64) -> Option<u64> {
        let episodes = self.job.units_of(process).flat_map(|(_, unit)| &unit.episodes);
        let gaps = episodes
            .filter(|it| it.ending == Ending::Ongoing && matches!(it.state, State::Starved(_)));
        let own = self.job.absences.iter().filter(|absence| absence.process == process);
        let stops = own.filter(|stop| stop.span.end.saturating_add(DYING) >= end);
        let last_gap = gaps.map(|gap| gap.span.start).max();
        stops.map(|stop| stop.span.start).chain(last_gap).min()
    }

    /// The absences that a file which is saved now should hold.
    pub fn absences(&self) -> &[Absence] {
        &self.job.absences
    }

    /// Gives the stalls that can be announced by now.
    pub fn poll(&mut self, now: u64, witness: &dyn Witness) -> Vec<Announcement> {
        self.announce(now, false, witness)
    }

    /// Gives the stalls that are left, without waiting for any process.
    pub fn flush(&mut self, now: u64, witness: &dyn Witness) -> Vec<Announcement> {
        self.announce(now, true, witness)
    }

    fn announce(&mut self, now: u64, is_final: bool, witness: &dyn Witness) -> Vec<Announcement> {
        self.forget(now);
        let is_absent =
            |process| self.job.absences.iter().any(|it| it.process == process && !it.is_over);
        let present = self.complete.iter().filter(|&(&process, _)| !is_absent(process));
        let complete = present.map(|(_, &time)| time).min().unwrap_or(u64::MAX);
        let mut findings = judge(&self.job, witness);
        findings.sort_by_key(|finding| finding.span.start);
        let mut announcements = Vec::new();
        for finding in findings.iter().filter(|it| it.span.end.saturating_add(HORIZON) > now) {
            let hang = match finding.cause {
                Cause::Absent(AbsenceKind::Ended) if is_final => 0,
                Cause::Absent(AbsenceKind::Ended) if finding.doubt.is_none() => {
                    self.hang.min(HANG_AFTER_AN_END)
                }
                _ => self.hang,
            };
            let is_ripe = is_final || is_ripe(finding, complete, now, hang);
            let known = self.announced.iter_mut().rfind(|known| known.covers(finding));
            match known {
                Some(known) if known.is_open() && finding.has_ended && is_ripe => {
                    let stall = self.narrator.stall(finding, witness);
                    // The longest waits for a process that has ended go when the waiters are killed.
                    let is_end = matches!(finding.cause, Cause::Absent(AbsenceKind::Ended));
                    let least = if is_end { known.lost } else { 0 };
                    let stall = lengthened(&stall, known.lost_in_all(finding).max(least));
                    announcements
                        .push(Announcement::Ended(Stall { start_ns: known.span.start, ..stall }));
                    known.span.end = finding.span.end;
                    known.open = None;
                }
                Some(known) if known.is_open() => {
                    known.span.end = known.span.end.max(finding.span.end);
                    let lost = known.lost_in_all(finding);
                    if lost >= known.lost.saturating_add(LENGTHENING) {
                        known.lost = lost;
                        announcements.push(Announcement::Longer {
                            start_ns: known.span.start,
                            duration_ns: lost,
                        });
                    }
                }
                Some(_) => {}
                None if is_ripe && (finding.has_ended || finding.span.length() >= hang) => {
                    announcements.push(Announcement::New(self.narrator.stall(finding, witness)));
                    let as_ended = || {
                        self.narrator
                            .stall(&Finding { has_ended: true, ..finding.clone() }, witness)
                    };
                    self.announced.push(Announced {
                        span: finding.span,
                        processes: processes(finding).collect(),
                        open: (!finding.has_ended).then(as_ended),
                        lost: finding.lost,
                    });
                }
                None => {}
            }
        }
        // A wait that was told as a hang may turn out to have been for ordinary work, and so be no finding.
        for known in self.announced.iter_mut().filter(|known| known.is_open()) {
            if !findings.iter().any(|finding| known.covers(finding))
                && have_gone_on(known, &self.job, &self.complete)
                && let Some(stall) = known.open.take()
            {
                announcements.push(Announcement::Ended(lengthened(&stall, known.span.length())));
            }
        }
        announcements
    }

    /// Drops what is too old to be a part of a new stall, and leaves the units tidy.
    fn forget(&mut self, now: u64) {
        let oldest = now.saturating_sub(2 * HORIZON);
        let episodes =
            self.job.units.iter().filter(|((process, _), _)| !self.left.contains_key(process));
        let has_waiters = episodes.flat_map(|(_, unit)| &unit.episodes).any(|episode| {
            episode.ending == Ending::Ongoing
                && matches!(episode.state, State::Waiting(_) | State::Busy(_))
        });
        // A process that has ended may be what others still wait for.
        let is_gone = |left: &mut u64| *left < oldest && !has_waiters;
        let excess = self.left.len().saturating_sub(MAX_ABSENCES);
        let mut gone: Vec<_> = self.left.extract_if(.., |_, left| is_gone(left)).collect();
        gone.extend((0..excess).filter_map(|_| self.left.pop_first()));
        for (process, _) in gone {
            self.job.members.remove(&process);
            self.job.units.retain(|(owner, _), _| *owner != process);
            self.job.absences.retain(|absence| absence.process != process);
        }
        self.job.absences.retain(|absence| !absence.is_over || absence.span.end >= oldest);
        for absence in self.job.absences.iter_mut().filter(|absence| !absence.is_over) {
            absence.span.end = absence.span.end.max(now);
        }
        for unit in self.job.units.values_mut() {
            unit.episodes.retain(|it| it.ending == Ending::Ongoing || it.span.end >= oldest);
            unit.episodes.drain(..unit.episodes.len().saturating_sub(MAX_EPISODES));
            unit.tidy();
        }
        self.announced.retain(|known| known.span.end >= oldest);
        self.announced.drain(..self.announced.len().saturating_sub(MAX_ANNOUNCED));
    }
}

/// Whether some of a stall's processes still run, and all of those are out of what they were in.
fn have_gone_on(stall: &Announced, job: &Job, complete: &BTreeMap<ProcessId, u64>) -> bool {
    let has_gone_on = |(&process, &told): (&ProcessId, &u64)| {
        let mut episodes = job.units_of(process).flat_map(|(_, unit)| &unit.episodes);
        told >= stall.span.end.saturating_add(PATIENCE)
            && !episodes.any(|it| it.ending == Ending::Ongoing && it.span.start < stall.span.end)
    };
    let running = || complete.iter().filter(|(process, _)| stall.processes.contains(process));
    running().next().is_some() && running().all(has_gone_on)
}

fn is_ripe(finding: &Finding, complete: u64, now: u64, hang: u64) -> bool {
    // A long kernel may be an exchange of an unknown kind, whose cause has yet to be told of.
    let may_wait = matches!(finding.cause, Cause::Work(_)) && finding.waiting.is_empty();
    let patience = if finding.doubt.is_some() || may_wait { PATIENCE_IN_DOUBT } else { PATIENCE };
    if !finding.has_ended {
        // The vendor tells of a wait that lasts only once it has passed the limit on a hang.
        let is_clear = finding.doubt.is_none() && !finding.waiting.is_empty();
        let since = finding.span.start.saturating_add(hang);
        return complete >= since
            || (is_clear && now >= since.saturating_add(PATIENCE))
            || now >= since.saturating_add(PATIENCE_IN_DOUBT);
    }
    // The waits for it end a few steps after it does.
    let settled = finding.span.end.saturating_add(finding.aftermath);
    complete >= settled || now >= settled.saturating_add(patience)
}
