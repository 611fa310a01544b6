//! The heart of `gputrail watch`: on any rank's trigger, it fetches every rank's window.
//!
//! It is one loop that starts no thread and waits on nothing but sockets. A rank that exits says so
//! and waits. It is held for a moment, in case another is about to report the same incident, and gives
//! its window before it goes if one is pending. A rank that is killed says nothing, so the last seconds
//! of each are also fetched as soon as the trigger is heard of.

use super::members::{Members, News};
use super::observer::Observer;
use super::spool::Spool;
use super::writer::Fetched;
use crate::client::exchange::{self, Exchange};
use crate::messages::say;
use crate::wrapper;
use gputrail_model::session::Extent;
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::control::request::Request;
use gputrail_protocol::control::socket;
use gputrail_protocol::control::socket::Address;
use gputrail_protocol::control::watch::FromWatch;
use gputrail_protocol::host::clock;
use gputrail_protocol::incident::Incident;
use gputrail_protocol::incident::directory::IncidentDirectory;
use gputrail_protocol::incident::schedule::Schedule;
use std::collections::VecDeque;
use std::io::PipeReader;
use std::os::fd::AsRawFd;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

/// How far back the early fetch reaches.
const EARLY_REACH: u64 = 5 * SECOND;
const HOLD: u64 = 400 * MILLISECOND;
const TICK: Duration = Duration::from_millis(10);
/// Incidents beyond this many that wait for the disk are left pending.
const MAX_UNWRITTEN: usize = 16;
const MAX_ADVICE: usize = 8;

/// The fetching for one incident.
#[derive(Default)]
struct Round {
    /// None while its aftermath is waited for.
    incident: Option<Incident>,
    early: Vec<Exchange<Spool>>,
    whole: Vec<Exchange<Spool>>,
    /// A rank for each trigger that this incident's file settles.
    owed: Vec<Address>,
}

impl Round {
    fn is_fetching(&self) -> bool {
        !self.early.iter().chain(&self.whole).all(Exchange::is_over)
    }

    fn has_asked(&self, address: &Address) -> bool {
        self.whole.iter().any(|exchange| exchange.address == *address)
    }
}

/// The coordinator's ends of its links.
pub struct Links {
    /// Reaches its end when the command does.
    pub command: PipeReader,
    pub to_writer: Sender<Fetched>,
    /// For each incident that the writer was given, whether its file was written.
    pub written: Receiver<bool>,
    pub observer: Observer,
}

/// What a watch has come to.
pub struct Summary {
    pub has_watched: bool,
    pub ignored_triggers: u64,
}

pub struct Coordinator {
    members: Members,
    schedule: Schedule,
    directory: IncidentDirectory,
    links: Links,
    pending: Round,
    /// The incidents that were due, oldest first.
    fetching: VecDeque<Round>,
    /// What the writer's incidents owe.
    writing: VecDeque<Vec<Address>>,
    /// With when each said so.
    leavers: Vec<(Address, u64)>,
    advice: Vec<String>,
    says_advice: bool,
    has_command_ended: bool,
}

impl Coordinator {
    pub fn new(
        members: Members,
        schedule: Schedule,
        directory: IncidentDirectory,
        links: Links,
        says_advice: bool,
    ) -> Self {
        Self {
            members,
            schedule,
            directory,
            links,
            pending: Round::default(),
            fetching: VecDeque::new(),
            writing: VecDeque::new(),
            leavers: Vec::new(),
            advice: Vec::new(),
            says_advice,
            has_command_ended: false,
        }
    }

    pub fn run(mut self) -> Summary {
        loop {
            self.wait();
            let now = clock::now();
            for news in self.members.news() {
                self.hear(news, now);
            }
            let is_due =
                self.schedule.due().is_some_and(|due| due <= now || self.has_command_ended);
            if is_due && self.fetching.len() + self.writing.len() < MAX_UNWRITTEN {
                self.fetch_pending(now);
            }
            self.advance_rounds();
            self.see_off_leavers(now);
            if self.has_command_ended && !self.has_incidents() {
                return Summary {
                    has_watched: self.members.has_had_any,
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
        if socket::wait_for_any(&mut watched, is_busy.then_some(TICK)).is_err() {
            std::thread::sleep(TICK);
        }
        self.has_command_ended |= watched[0].revents != 0;
    }

    fn hear(&mut self, news: News, now: u64) {
        match news {
            News::Joined(rank) => self.links.observer.joined(&rank),
            News::Left(rank) => self.links.observer.left(&rank),
            News::Fired(rank, incident) => self.on_trigger(rank, incident, now),
            News::Leaving(rank) => self.leavers.push((rank, now)),
            News::Advice(advice) => {
                if self.says_advice
                    && !self.advice.contains(&advice)
                    && self.advice.len() < MAX_ADVICE
                {
                    say(&advice);
                    self.advice.push(advice);
                }
            }
        }
    }

    fn fetch(&self, rank: &Address, extent: Extent) -> Exchange<Spool> {
        Exchange::begin(rank.clone(), Request::Save(extent), Spool::new(&self.directory))
    }

    fn on_trigger(&mut self, rank: Address, incident: Incident, now: u64) {
        let was_pending = self.schedule.due().is_some();
        self.schedule.offer(incident);
        // Answers go in order, so a trigger that gets no file waits for the files before it.
        let latest =
            self.fetching.back_mut().map(|round| &mut round.owed).or(self.writing.back_mut());
        match (self.schedule.due(), latest) {
            (Some(_), _) => self.pending.owed.push(rank),
            (None, Some(owed)) => owed.push(rank),
            (None, None) => self.members.tell(&rank, FromWatch::Settled),
        }
        if !was_pending && self.schedule.due().is_some_and(|due| due > now) {
            let from = self.schedule.extent(now).from.max(now.saturating_sub(EARLY_REACH));
            let extent = Extent { from, until: now };
            self.pending.early =
                self.members.addresses().map(|rank| self.fetch(rank, extent)).collect();
        }
    }

    fn fetch_pending(&mut self, now: u64) {
        let Some((incident, extent)) = self.schedule.take(now) else { return };
        let mut round = std::mem::take(&mut self.pending);
        for rank in self.members.addresses() {
            if !round.has_asked(rank) {
                round.whole.push(self.fetch(rank, extent));
            }
        }
        round.incident = Some(incident);
        self.fetching.push_back(round);
    }

    fn advance_rounds(&mut self) {
        for round in self.fetching.iter_mut().chain([&mut self.pending]) {
            exchange::advance_all(&mut round.early);
            exchange::advance_all(&mut round.whole);
            if round.is_fetching() {
                // Each exchange has a deadline.
                wrapper::note_progress();
            }
            if wrapper::is_hurried() {
                for exchange in round.early.iter_mut().chain(&mut round.whole) {
                    exchange.give_up();
                }
            }
        }
        while let Some(round) = self.fetching.pop_front_if(|round| !round.is_fetching()) {
            let Round { incident: Some(incident), early, whole, owed } = round else { continue };
            if self.links.to_writer.send(Fetched { incident, early, whole }).is_ok() {
                self.writing.push_back(owed);
            }
        }
        for is_written in self.links.written.try_iter() {
            if !is_written {
                self.schedule.cancel_cooldown();
            }
            for rank in self.writing.pop_front().unwrap_or_default() {
                self.members.tell(&rank, FromWatch::Settled);
            }
        }
    }

    fn see_off_leavers(&mut self, now: u64) {
        let is_leaving = |rank: &Address| self.leavers.iter().any(|(leaver, _)| leaver == rank);
        let are_all_leaving = self.members.addresses().all(is_leaving);
        let is_pending = self.schedule.due().is_some();
        for (rank, since) in std::mem::take(&mut self.leavers) {
            if is_pending && !self.pending.has_asked(&rank) {
                self.pending.whole.push(self.fetch(&rank, self.schedule.extent(now)));
            }
            let mut exchanges =
                self.fetching.iter().chain([&self.pending]).flat_map(|round| &round.whole);
            let is_giving =
                exchanges.any(|exchange| exchange.address == rank && !exchange.is_over());
            let may_be_needed = !is_pending && !are_all_leaving && now < since + HOLD;
            if is_giving || may_be_needed {
                self.leavers.push((rank, since));
            } else {
                self.members.tell(&rank, FromWatch::Go);
            }
        }
    }
}
