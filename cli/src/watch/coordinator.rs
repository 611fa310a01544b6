//! The heart of `gputrail watch`: on a stall, or on any rank's trigger, it fetches every rank's window.
//!
//! It is one loop that starts no thread and waits on nothing but sockets. A rank that exits says so
//! and waits. It is held for a moment, in case an incident is about to be found, and gives its window
//! before it goes if one is pending. A rank that is killed says nothing, so the last seconds of each
//! are also fetched as soon as a trigger fires.

use super::herald::Herald;
use super::members::{Members, News};
use super::ranks::{LOOK_PERIOD, Ranks};
use super::round::{Round, Sequel};
use super::snapshots::Snapshots;
use super::spool::Spool;
use super::writer::Fetched;
use crate::client::exchange::{self, Exchange};
use crate::wrapper;
use gputrail_analysis::alarms::incident_for;
use gputrail_analysis::detector::{Announcement, lengthened};
use gputrail_analysis::report::Stall;
use gputrail_analysis::spans::Span;
use gputrail_model::session::Extent;
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::control::request::Request;
use gputrail_protocol::control::socket::{self, Address, Connection};
use gputrail_protocol::control::watch::FromWatch;
use gputrail_protocol::host::clock;
use gputrail_protocol::incident::Incident;
use gputrail_protocol::incident::directory::{IncidentDirectory, Outcome};
use gputrail_protocol::incident::schedule::{Fate, Schedule};
use gputrail_protocol::settings::LookbackSettings;
use std::collections::VecDeque;
use std::io::PipeReader;
use std::os::fd::AsRawFd;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

/// How far back the early fetch reaches.
const EARLY_REACH: u64 = 5 * SECOND;
const HOLD: u64 = 400 * MILLISECOND;
/// For a rank that has just told of what may be a part of a stall, since the verdict waits for its peers.
const HOLD_FOR_VERDICT: u64 = SECOND;
/// A rank that has been stopped for this long is not waited for.
const STOPPED_PATIENCE: u64 = 500 * MILLISECOND;
const TICK: Duration = Duration::from_millis(10);
/// Incidents beyond this many that wait for the disk are left pending.
const MAX_UNWRITTEN: usize = 16;
/// Beyond this many that wait for one file, a stall is told at once.
const MAX_UNTOLD: usize = 256;
const MAX_ADVICE: usize = 8;

/// The coordinator's ends of its links.
pub struct Links {
    /// Reaches its end when the command does.
    pub command: PipeReader,
    pub to_writer: Sender<Fetched>,
    /// One for each incident that the writer was given.
    pub written: Receiver<Outcome>,
    pub snapshots: Snapshots,
}

/// What a watch has come to.
pub struct Summary {
    pub has_watched: bool,
    /// The pid of a process that still runs.
    pub outliver: Option<u32>,
    pub files: u64,
    pub ignored_triggers: u64,
}

pub struct Coordinator {
    members: Members,
    ranks: Ranks,
    herald: Herald,
    settings: LookbackSettings,
    schedule: Schedule,
    directory: IncidentDirectory,
    links: Links,
    pending: Round,
    /// The incidents that were due, oldest first.
    fetching: VecDeque<Round>,
    /// Those that the writer has.
    writing: VecDeque<Sequel>,
    /// With when each said so.
    leavers: Vec<(Address, u64)>,
    advice: Vec<String>,
    has_command_ended: bool,
}

impl Coordinator {
    pub fn new(
        members: Members,
        ranks: Ranks,
        herald: Herald,
        settings: LookbackSettings,
        directory: IncidentDirectory,
        links: Links,
    ) -> Self {
        Self {
            members,
            ranks,
            herald,
            schedule: Schedule::new(settings.clone()),
            settings,
            directory,
            links,
            pending: Round::default(),
            fetching: VecDeque::new(),
            writing: VecDeque::new(),
            leavers: Vec::new(),
            advice: Vec::new(),
            has_command_ended: false,
        }
    }

    pub fn run(mut self) -> Summary {
        loop {
            let had_command_ended = self.has_command_ended;
            self.wait();
            let now = clock::now();
            for news in self.members.news() {
                self.hear(news, now);
            }
            // Processes that outlive the command must not keep its watch from ending.
            if !had_command_ended {
                self.judge(now);
            }
            let is_due =
                self.schedule.due().is_some_and(|due| due <= now || self.has_command_ended);
            if is_due && self.fetching.len() + self.writing.len() < MAX_UNWRITTEN {
                self.fetch_pending(now);
            }
            self.advance_rounds(now);
            self.take_written(now);
            self.see_off_leavers(now);
            self.herald.sum_up(now);
            if self.has_command_ended && !self.has_incidents() {
                self.herald.sum_up(u64::MAX);
                return Summary {
                    has_watched: self.members.has_had_any,
                    outliver: self.members.addresses().next().map(|address| address.pid),
                    files: self.herald.files,
                    ignored_triggers: self.schedule.ignored,
                };
            }
        }
    }

    fn has_incidents(&self) -> bool {
        self.schedule.due().is_some() || !self.fetching.is_empty() || !self.writing.is_empty()
    }

    fn wait(&mut self) {
        let command = if self.has_command_ended { -1 } else { self.links.command.as_raw_fd() };
        let mut watched = vec![libc::pollfd { fd: command, events: libc::POLLIN, revents: 0 }];
        watched.extend(self.members.watched());
        for round in self.fetching.iter().chain([&self.pending]) {
            watched.extend(exchange::watched(&round.early).chain(exchange::watched(&round.whole)));
        }
        let is_busy = self.has_incidents() || !self.leavers.is_empty() || self.members.is_paused();
        let next_look = (!self.ranks.is_empty()).then_some(Duration::from_nanos(LOOK_PERIOD));
        if socket::wait_for_any(&mut watched, is_busy.then_some(TICK).or(next_look)).is_err() {
            std::thread::sleep(TICK);
        }
        self.has_command_ended |= watched[0].revents != 0;
    }

    fn hear(&mut self, news: News, now: u64) {
        match news {
            News::Joined(joiner) => self.ranks.join(joiner, now),
            News::Bulletin(rank, bulletin) => self.ranks.hear(&rank, bulletin, now),
            News::Left(rank) => {
                // CUPTI shows a wait only by force, which a rank would not use until the limit on a hang.
                for peer in self.ranks.peers_to_warn(&rank, now) {
                    self.members.tell(&peer, &FromWatch::PeerEnded);
                }
                self.ranks.hang_up(&rank, now);
            }
            News::Fired(rank, incident) => self.on_limit(rank, incident, now),
            News::Leaving(rank) => {
                self.ranks.fall_silent(&rank);
                self.leavers.push((rank, now));
            }
            News::Advice(advice) => {
                if !self.advice.contains(&advice) && self.advice.len() < MAX_ADVICE {
                    self.herald.say(&advice);
                    self.advice.push(advice);
                }
            }
            News::AsksForLogbook(client, pids) => self.give_logbook(client, &pids, now),
        }
    }

    fn give_logbook(&self, client: Connection, pids: &[u32], now: u64) {
        let extent = Extent { from: now.saturating_sub(self.settings.length), until: now };
        self.links.snapshots.answer(client, self.ranks.packets(extent, pids), extent);
    }

    fn are_all_leaving(&self) -> bool {
        let is_leaving = |rank: &Address| self.leavers.iter().any(|(leaver, _)| leaver == rank);
        !self.leavers.is_empty() && self.members.addresses().all(is_leaving)
    }

    fn judge(&mut self, now: u64) {
        let is_last = self.has_command_ended || self.are_all_leaving();
        for announcement in self.ranks.poll(now, is_last) {
            match announcement {
                Announcement::New(stall) => self.on_stall(stall, now),
                Announcement::Longer { start_ns, duration_ns } => {
                    match self.untold_hang(start_ns) {
                        Some(stall) => *stall = lengthened(stall, duration_ns),
                        None => self.herald.tell_length(start_ns, duration_ns),
                    }
                }
                Announcement::Ended(whole) => self.on_end(whole, now),
            }
        }
    }

    fn on_stall(&mut self, stall: Stall, now: u64) {
        let fate = self.fire_for(&stall, now);
        let sequel = self.latest_sequel().filter(|sequel| sequel.stalls.len() < MAX_UNTOLD);
        match sequel {
            Some(sequel) if fate != Fate::NoFile => sequel.stalls.push(stall),
            _ => self.herald.tell_stall(&stall, fate == Fate::LastFile, now),
        }
    }

    /// The stall that began at this time and goes on, if it still waits for its file.
    fn untold_hang(&mut self, start_ns: u64) -> Option<&mut Stall> {
        let rounds = self.fetching.iter_mut().chain([&mut self.pending]);
        let sequels = rounds.map(|round| &mut round.sequel).chain(&mut self.writing);
        let mut untold = sequels.flat_map(|sequel| &mut sequel.stalls);
        untold.find(|stall| !stall.ended && stall.start_ns == start_ns)
    }

    fn on_end(&mut self, whole: Stall, now: u64) {
        if let Some(stall) = self.untold_hang(whole.start_ns) {
            *stall = whole;
        } else if self.herald.tell_end(&whole) && self.fire_for(&whole, now) == Fate::NewFile {
            // A lone process that was stopped can give its window only now.
            self.pending.sequel.retold = Some(whole);
        }
    }

    /// Fires the trigger that a stall meets, if any does.
    fn fire_for(&mut self, stall: &Stall, now: u64) -> Fate {
        let able = self.members.addresses().filter(|rank| !is_stuck(&self.ranks, rank, now));
        let able: Vec<Address> = able.cloned().collect();
        let incident = incident_for(stall, &self.settings.triggers).filter(|_| !able.is_empty());
        let Some(incident) = incident else {
            return if self.schedule.due().is_some() { Fate::PendingFile } else { Fate::NoFile };
        };
        self.ranks.mark(stall.process, &incident);
        let fate = self.offer(incident.clone(), now);
        if fate == Fate::NewFile {
            // Each rank then fires Perfetto's trigger, and saves by itself if this watch is killed.
            for rank in able {
                self.members.tell(&rank, &FromWatch::Saving(incident.clone()));
                self.pending.sequel.owed.push(rank);
            }
        }
        fate
    }

    fn on_limit(&mut self, rank: Address, incident: Incident, now: u64) {
        self.offer(incident, now);
        // Answers go in order, so a trigger that gets no file waits for the files before it.
        match self.latest_sequel() {
            Some(sequel) => sequel.owed.push(rank),
            None => self.members.tell(&rank, &FromWatch::Settled),
        }
    }

    fn offer(&mut self, incident: Incident, now: u64) -> Fate {
        let fate = self.schedule.offer(incident);
        if fate == Fate::NewFile && self.schedule.due().is_some_and(|due| due > now) {
            let from = self.schedule.extent(now).from.max(now.saturating_sub(EARLY_REACH));
            let extent = Extent { from, until: now };
            self.pending.early_until = now;
            self.pending.early =
                self.members.addresses().map(|rank| self.fetch(rank, extent)).collect();
        }
        fate
    }

    /// That of the newest file that is not written yet.
    fn latest_sequel(&mut self) -> Option<&mut Sequel> {
        let pending = self.schedule.due().map(|_| &mut self.pending);
        let round = pending.or(self.fetching.back_mut());
        round.map(|round| &mut round.sequel).or(self.writing.back_mut())
    }

    fn fetch(&self, rank: &Address, extent: Extent) -> Exchange<Spool> {
        Exchange::begin(rank.clone(), Request::Save(extent), Spool::new(&self.directory))
    }

    fn fetch_pending(&mut self, now: u64) {
        let Some((incident, extent)) = self.schedule.take(now) else { return };
        let mut round = std::mem::take(&mut self.pending);
        for rank in self.members.addresses() {
            if !round.has_asked(rank) {
                round.whole.push(self.fetch(rank, extent));
            }
        }
        round.sequel.reason = incident.reason.clone();
        round.incident = Some((incident, extent));
        self.fetching.push_back(round);
    }

    fn advance_rounds(&mut self, now: u64) {
        for round in self.fetching.iter_mut().chain([&mut self.pending]) {
            exchange::advance_all(&mut round.early);
            exchange::advance_all(&mut round.whole);
            if round.is_fetching() {
                // Each exchange has a deadline.
                wrapper::note_progress();
            }
            for exchange in round.early.iter_mut().chain(&mut round.whole) {
                if wrapper::is_hurried() {
                    exchange.give_up();
                } else if is_stuck(&self.ranks, &exchange.address, now) {
                    exchange.fail("it is stopped");
                }
            }
        }
        while let Some(round) = self.fetching.pop_front_if(|round| !round.is_fetching()) {
            self.write(round);
        }
    }

    fn write(&mut self, mut round: Round) {
        let Some((incident, extent)) = round.incident.take() else { return };
        let mut logbook = self.ranks.packets(extent, &[]);
        let missing = Span::unnamed(round.early_until, extent.until);
        for rank in round.cut_short() {
            self.ranks.write_unrecorded(rank, missing, &mut logbook);
        }
        let Round { early, whole, sequel, .. } = round;
        if self.links.to_writer.send(Fetched { incident, extent, early, whole, logbook }).is_ok() {
            self.writing.push_back(sequel);
        }
    }

    fn take_written(&mut self, now: u64) {
        for outcome in self.links.written.try_iter() {
            if outcome.file.is_none() {
                self.schedule.cancel_cooldown();
            }
            let Sequel { reason, owed, stalls, retold } =
                self.writing.pop_front().unwrap_or_default();
            self.herald.tell_file(outcome, &reason, stalls, retold, now);
            for rank in owed {
                self.members.tell(&rank, &FromWatch::Settled);
            }
        }
    }

    fn see_off_leavers(&mut self, now: u64) {
        let are_all_leaving = self.are_all_leaving();
        let is_pending = self.schedule.due().is_some();
        for (rank, since) in std::mem::take(&mut self.leavers) {
            if is_pending && !self.pending.has_asked(&rank) {
                self.pending.whole.push(self.fetch(&rank, self.schedule.extent(now)));
            }
            let mut exchanges =
                self.fetching.iter().chain([&self.pending]).flat_map(|round| &round.whole);
            let is_giving =
                exchanges.any(|exchange| exchange.address == rank && !exchange.is_over());
            let held_until = (since + HOLD).max(self.ranks.last_episode(&rank) + HOLD_FOR_VERDICT);
            let may_be_needed = !is_pending && !are_all_leaving && now < held_until;
            if is_giving || may_be_needed {
                self.leavers.push((rank, since));
            } else {
                self.members.tell(&rank, &FromWatch::Go);
            }
        }
    }
}

fn is_stuck(ranks: &Ranks, rank: &Address, now: u64) -> bool {
    ranks.stopped_since(rank).is_some_and(|since| now >= since + STOPPED_PATIENCE)
}
