//! What a watch knows of its processes: what they tell of themselves, and whether they can still run.
//! It has the stall detector judge them all together.

use super::groups::CollectiveEnds;
use super::logbook::{Logbook, Subject, write_unrecorded};
use super::members::Joiner;
use super::observer::{Observer, Progress};
use super::process_state::{self, ProcessState};
use crate::host::witness::LiveWitness;
use gputrail_analysis::bulletin::Bulletin;
use gputrail_analysis::detector::thresholds::Pace;
use gputrail_analysis::detector::update::Update;
use gputrail_analysis::detector::{Announcement, Live, Member};
use gputrail_analysis::events::{Absence, AbsenceKind, ProcessId};
use gputrail_analysis::spans::Span;
use gputrail_model::session::Extent;
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::control::socket::Address;
use gputrail_protocol::host::clock;
use gputrail_protocol::incident::Incident;
use std::collections::BTreeMap;
use std::sync::Arc;

/// How often each process's state is read, and how often the detector judges.
pub const LOOK_PERIOD: u64 = 50 * MILLISECOND;
const JUDGING_PERIOD: u64 = 100 * MILLISECOND;
/// A process that can run sends a bulletin more often than this.
const SILENCE: u64 = 400 * MILLISECOND;
/// A process whose descriptor was closed under it joins again within this time.
const REJOINING: u64 = SECOND;
/// A process that outlives its connection by this much had only stopped tracing.
const LONGEST_EXIT: u64 = 10 * SECOND;
/// When many ranks end together, each of the others is told only this often.
const WARNING_PERIOD: u64 = SECOND;
/// Two boot clocks that seem closer than this are one, read at different moments.
const SAME_CLOCK: u64 = 50 * MILLISECOND;

/// One GPU as one process uses it.
#[derive(Default)]
pub struct Unit {
    pub pace: Option<Pace>,
    /// When its last work ended. None while it has unfinished work.
    pub idle_since: Option<u64>,
    collective_ends: CollectiveEnds,
    group: Option<u64>,
    has_exchanged: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Running,
    /// It has been seen in a tracer's hands at every look since then, which may be chance.
    Traced {
        since: u64,
    },
    Stopped {
        since: u64,
    },
    /// Its connection is over.
    HungUp {
        since: u64,
    },
    Ended,
}

pub struct Process {
    pub subject: Arc<Subject>,
    pub address: Address,
    /// In the watch's namespace. None if it has none there.
    pub pid: Option<u32>,
    /// By GPU.
    pub units: BTreeMap<u32, Unit>,
    /// The time of which its units tell.
    pub complete: u64,
    presence: Presence,
    last_heard: u64,
    /// When the last of its episodes was told of.
    last_episode: u64,
    next_warning: u64,
}

impl Process {
    /// From its label, or else its first GPU.
    fn rank(&self) -> u32 {
        self.address.rank.or(self.units.keys().next().copied()).unwrap_or(0)
    }

    /// The groups' numbers would not do, since each unit's may be a second out of date.
    fn may_wait_for(&self, other: &Self) -> bool {
        self.exchanging().any(|own| other.exchanging().any(|its| own.may_share_group_with(its)))
    }

    fn exchanging(&self) -> impl Iterator<Item = &CollectiveEnds> {
        self.units.values().filter(|unit| unit.has_exchanged).map(|unit| &unit.collective_ends)
    }

    fn member(&self, has_loss: bool) -> Member {
        Member {
            process: self.subject.id,
            rank: self.rank(),
            is_labelled: self.address.rank.is_some(),
            pid: self.address.pid,
            has_loss,
            ..Member::default()
        }
    }

    fn look(&self, now: u64) -> Presence {
        let state = self.pid.map(process_state::of);
        let is_silent = now.saturating_sub(self.last_heard) > SILENCE;
        let is_frozen = || is_silent && self.pid.is_some_and(process_state::is_frozen);
        match (self.presence, state) {
            (Presence::HungUp { .. }, Some(ProcessState::Gone)) => Presence::Ended,
            (Presence::HungUp { since }, None) if now >= since + REJOINING => Presence::Ended,
            (Presence::HungUp { .. } | Presence::Ended, _) => self.presence,
            (Presence::Stopped { .. }, Some(ProcessState::Stopped | ProcessState::Traced)) => {
                self.presence
            }
            (Presence::Stopped { .. }, _) if is_frozen() => self.presence,
            (_, Some(ProcessState::Stopped)) => Presence::Stopped { since: now },
            (Presence::Traced { since }, Some(ProcessState::Traced)) if is_silent => {
                Presence::Stopped { since: since.max(self.last_heard) }
            }
            (Presence::Traced { .. }, Some(ProcessState::Traced)) => self.presence,
            (_, Some(ProcessState::Traced)) => Presence::Traced { since: now },
            // Nothing tells when it was frozen.
            _ if is_frozen() => Presence::Stopped { since: self.last_heard },
            _ => Presence::Running,
        }
    }
}

pub struct Ranks {
    /// One that has ended stays for as long as the detector may name it.
    processes: Vec<Process>,
    next_id: u32,
    live: Live,
    witness: LiveWitness,
    logbook: Logbook,
    observer: Observer,
    next_look: u64,
    next_judging: u64,
}

impl Ranks {
    pub fn new(live: Live, witness: LiveWitness, observer: Observer) -> Self {
        Self {
            processes: Vec::new(),
            next_id: 0,
            live,
            witness,
            logbook: Logbook::default(),
            observer,
            next_look: 0,
            next_judging: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    fn index_of(&self, address: &Address) -> Option<usize> {
        self.processes
            .iter()
            .position(|it| it.address == *address && it.presence != Presence::Ended)
    }

    pub fn join(&mut self, Joiner { address, pid, introduction }: Joiner, now: u64) {
        self.observer.joined(&address);
        if let Some(index) = self.index_of(&address) {
            return self.change_presence(index, Presence::Running, now);
        }
        let shift = introduction.wall_offset.wrapping_sub(clock::wall_offset()) as i64;
        let subject = Arc::new(Subject {
            id: ProcessId(self.next_id),
            pid: address.pid,
            rank: address.rank,
            name: introduction.name,
            track: introduction.track,
            shift: if shift.unsigned_abs() < SAME_CLOCK { 0 } else { shift },
        });
        self.witness.add_process(subject.id, subject.pid, subject.track);
        self.next_id = self.next_id.wrapping_add(1);
        let process = Process {
            subject,
            address,
            pid,
            units: BTreeMap::new(),
            complete: now,
            presence: Presence::Running,
            last_heard: now,
            last_episode: 0,
            next_warning: 0,
        };
        self.live.describe(process.member(false));
        self.processes.push(process);
    }

    pub fn hear(&mut self, address: &Address, mut bulletin: Bulletin, now: u64) {
        let Some(index) = self.index_of(address) else { return };
        let process = &mut self.processes[index];
        bulletin.shift(process.subject.shift);
        let covered_ns = bulletin.update.complete.saturating_sub(process.complete);
        process.complete += covered_ns;
        process.last_heard = now;
        for (update, figures) in bulletin.update.units.iter().zip(&bulletin.figures) {
            let unit = process.units.entry(update.gpu).or_default();
            if let Some((time, thread)) = update.first_launch {
                self.witness.note_first_launch(process.subject.id, thread, time);
            }
            unit.has_exchanged |= update.exchange_ns > 0;
            unit.pace = update.pace;
            unit.idle_since = update.idle_since;
            unit.collective_ends.extend(&figures.collective_ends);
            if !update.episodes.is_empty()
                || (update.ongoing.is_some() && update.idle_since.is_none())
            {
                process.last_episode = now;
            }
        }
        self.live.describe(process.member(bulletin.has_loss));
        self.live.update(process.subject.id, &mut bulletin.update);

        for (update, figures) in bulletin.update.units.iter().zip(&bulletin.figures) {
            if !figures.collective_ends.is_empty() {
                self.regroup(index, update.gpu);
            }
            let process = &self.processes[index];
            let progress = Progress {
                rank: process.rank(),
                gpu_id: update.gpu,
                group: process.units[&update.gpu].group,
                steps: &figures.step_lengths,
                covered_ns,
                busy_ns: update.busy_ns,
                waiting_ns: update.exchange_ns,
                lost: bulletin.lost,
            };
            self.observer.progress(address, &progress);
        }
    }

    /// A group has the number of its first unit.
    fn regroup(&mut self, index: usize, gpu: u32) {
        let own = &self.processes[index].units[&gpu].collective_ends;
        let group = self.processes.iter().find_map(|process| {
            let mut units = process.units.iter();
            let (&gpu, _) = units.find(|(_, unit)| unit.collective_ends.agree_with(own))?;
            Some(u64::from(process.subject.id.0) << u32::BITS | u64::from(gpu))
        });
        self.processes[index].units.entry(gpu).or_default().group = group;
    }

    /// The process will tell no more, so no verdict waits for it.
    pub fn fall_silent(&mut self, address: &Address) {
        let Some(index) = self.index_of(address) else { return };
        let mut last = Update { complete: u64::MAX, ..Update::default() };
        self.live.update(self.processes[index].subject.id, &mut last);
    }

    pub fn hang_up(&mut self, address: &Address, now: u64) {
        self.observer.left(address);
        self.fall_silent(address);
        if let Some(index) = self.index_of(address) {
            self.change_presence(index, Presence::HungUp { since: now }, now);
        }
    }

    /// The processes that may wait for this one, and that have not just been told of another's end.
    pub fn peers_to_warn(&mut self, address: &Address, now: u64) -> Vec<Address> {
        let Some(ended) = self.index_of(address) else { return Vec::new() };
        let mut peers = Vec::new();
        for index in (0..self.processes.len()).filter(|&index| index != ended) {
            let process = &self.processes[index];
            if now >= process.next_warning && process.may_wait_for(&self.processes[ended]) {
                peers.push(process.address.clone());
                self.processes[index].next_warning = now + WARNING_PERIOD;
            }
        }
        peers
    }

    /// Since when the process has been stopped, if it is.
    pub fn stopped_since(&self, address: &Address) -> Option<u64> {
        match self.processes[self.index_of(address)?].presence {
            Presence::Stopped { since } => Some(since),
            _ => None,
        }
    }

    /// When the process last told of anything that could be a part of a stall.
    pub fn last_episode(&self, address: &Address) -> u64 {
        self.index_of(address).map_or(0, |index| self.processes[index].last_episode)
    }

    /// Gives the stalls that can be announced by now. With `is_last`, none waits for a process to tell more.
    pub fn poll(&mut self, now: u64, is_last: bool) -> Vec<Announcement> {
        if is_last || now >= self.next_look {
            self.next_look = now + LOOK_PERIOD;
            for index in 0..self.processes.len() {
                self.change_presence(index, self.processes[index].look(now), now);
            }
        }
        if !is_last && now < self.next_judging {
            return Vec::new();
        }
        self.next_judging = now + JUDGING_PERIOD;
        self.live.set_wall_clock(clock::wall_offset());
        let witness = &self.witness;
        let found =
            if is_last { self.live.flush(now, witness) } else { self.live.poll(now, witness) };
        let absences = self.live.absences();
        self.processes.retain(|process| {
            process.presence != Presence::Ended
                || absences.iter().any(|absence| absence.process == process.subject.id)
        });
        self.witness.tidy(|id| self.processes.iter().any(|process| process.subject.id == id));
        found
    }

    fn change_presence(&mut self, index: usize, presence: Presence, now: u64) {
        let process = &mut self.processes[index];
        let before = std::mem::replace(&mut process.presence, presence);
        let id = process.subject.id;
        match (before, presence) {
            _ if before == presence => {}
            (Presence::Stopped { since }, _) | (_, Presence::Stopped { since }) => {
                let is_over = matches!(before, Presence::Stopped { .. });
                let span = Span::unnamed(since, now);
                let kind = AbsenceKind::Stopped;
                let stop = Absence { process: id, kind, span, is_over, idle_before: 0 };
                self.live.note_absence(stop);
                self.logbook.add_absence(&process.subject, stop);
            }
            (Presence::HungUp { since }, Presence::Ended) => {
                let time = if now - since < LONGEST_EXIT { since } else { now };
                let end = self.live.leave(id, time);
                // A program's helpers may load the library too, and come and go.
                if !process.units.is_empty() {
                    self.logbook.add_absence(&process.subject, end);
                }
            }
            _ => {}
        }
    }

    /// Marks a trigger on the process that its stall is put down to.
    pub fn mark(&mut self, process: ProcessId, incident: &Incident) {
        if let Some(process) = self.processes.iter().find(|it| it.subject.id == process) {
            self.logbook.add_trigger(&process.subject, incident);
        }
    }

    /// Adds the packets that say that a trace lacks this span of a process.
    pub fn write_unrecorded(&self, address: &Address, span: Span, out: &mut Vec<u8>) {
        if let Some(process) = self.processes.iter().find(|it| it.address == *address) {
            write_unrecorded(out, &process.subject, span);
        }
    }

    /// The logbook's packets for a trace, of the processes with these `pids`, or with none, of all.
    pub fn packets(&self, extent: Extent, pids: &[u32]) -> Vec<u8> {
        // The detector keeps an absence while it lasts, and an end while anyone may wait for it.
        self.logbook.packets(extent, pids, |old| {
            let mut kept = self.live.absences().iter();
            kept.any(|it| (it.process, it.span.start) == (old.process, old.span.start))
        })
    }
}
