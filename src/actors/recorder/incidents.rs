//! Acts on what the recorder finds. It passes bulletins and triggers to `gputrail watch`, which saves
//! every rank's window. With no watch it judges the bulletins here, and saves this process's window
//! once the cool-down allows. Either way it tells the daemon.
//!
//! It waits for the disk and for the watch, so it has a thread apart from the recorder's.

use super::own_stalls::{Found, OwnStalls};
use super::saver::Saver;
use super::watch::Watch;
use crate::host::log;
use crate::pipeline::backend::Command;
use gputrail_analysis::bulletin::Bulletin;
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::control::status::Judged;
use gputrail_protocol::control::watch::{Introduction, ToWatch};
use gputrail_protocol::host::clock;
use gputrail_protocol::incident::Incident;
use gputrail_protocol::incident::directory::IncidentDirectory;
use gputrail_protocol::incident::schedule::{Fate, Schedule};
use gputrail_protocol::incident::throttle::Throttle;
use gputrail_protocol::settings::{LookbackSettings, OUTPUT};
use std::path::PathBuf;
use std::time::Duration;

/// Triggers beyond this many unread or unsettled would fall into the cool-down anyway.
pub const MAX_TRIGGERS: usize = 64;
/// How often the watch is listened to while it owes an answer.
const LISTEN_PERIOD: u64 = 50 * MILLISECOND;
/// This is within the time that exit waits for us.
const LEAVING_PATIENCE: Duration = Duration::from_millis(1700);
/// The watch waits for all ranks, so its verdict may come this much later than our own.
const WATCHS_DELAY: u64 = 3 * SECOND;

pub struct Incidents {
    saver: Saver,
    watch: Watch,
    own_stalls: OwnStalls,
    /// The last stall that was left to the watch, and until when it is saved here if the watch dies.
    entrusted: Option<(Found, u64)>,
    directory: Option<IncidentDirectory>,
    schedule: Schedule,
    /// Of the stall that the pending file is for.
    pending_sentence: Option<String>,
    throttle: Throttle,
    cooldown: u64,
    /// Until this time a trigger is not passed to the daemon, and we do not say that nothing is saved.
    quiet_until: u64,
    tell_daemon: fn(),
}

impl Incidents {
    /// `socket` is the name of this process's control socket.
    pub fn new(
        settings: &LookbackSettings,
        directory: Option<PathBuf>,
        saver: Saver,
        socket: &str,
        tell_daemon: fn(),
    ) -> Self {
        let process = &saver.process;
        let introduction = Introduction {
            socket: socket.to_owned(),
            track: process.track(),
            wall_offset: clock::wall_offset(),
            name: process.name.clone().unwrap_or_default(),
        };
        Self {
            watch: Watch::new(settings.watch.clone(), introduction),
            own_stalls: OwnStalls::new(&settings.triggers, process.pid, process.rank),
            saver,
            entrusted: None,
            directory: directory.map(|path| IncidentDirectory { path, quota: settings.quota }),
            schedule: Schedule::new(settings.clone()),
            pending_sentence: None,
            throttle: Throttle::default(),
            cooldown: settings.cooldown,
            quiet_until: 0,
            tell_daemon,
        }
    }

    /// Joins the watch. With none, it says now if saving is bound to fail, and not at the first incident.
    pub fn begin(&mut self) {
        if self.watch.join() {
            return;
        }
        if let Some(line) = self.directory.as_ref().and_then(IncidentDirectory::foreseen_failure) {
            log::say(line);
        }
    }

    pub fn judged(&self) -> Option<Judged> {
        self.own_stalls.judged
    }

    /// When `tick` is due.
    pub fn deadline(&self, now: u64) -> Option<u64> {
        let listen = (self.watch.unsettled() > 0).then_some(now + LISTEN_PERIOD);
        self.schedule.due().into_iter().chain(listen).min()
    }

    /// Takes the watch's answers, and saves if that is due.
    pub fn tick(&mut self, now: u64) {
        if self.watch.unsettled() > 0 {
            self.watch.read_answers();
        }
        self.follow_watch();
        if self.schedule.due().is_some_and(|due| due <= now) {
            self.save(now);
        }
        if let Some(line) = self.throttle.summary(now) {
            log::say(line);
        }
    }

    /// Has the watch say this, once for all its ranks.
    pub fn advise(&mut self, advice: String) {
        self.watch.tell(&ToWatch::Advice(advice));
    }

    pub fn on_bulletin(&mut self, bulletin: Bulletin, now: u64) {
        let bytes = self.watch.is_expected().then(|| bulletin.encode()).flatten();
        let is_watched = bytes.is_some_and(|bytes| self.watch.tell(&ToWatch::Bulletin(bytes)));
        // Under a watch too, so that its death leaves no gap in what is known here.
        let found = self.own_stalls.judge(bulletin, now);
        if is_watched {
            let latest = found.into_iter().last().map(|found| (found, now + WATCHS_DELAY));
            self.entrusted = latest.or(self.entrusted.take());
            return;
        }
        self.follow_watch();
        self.on_stalls(found, now);
    }

    pub fn on_trigger(&mut self, mut incident: Incident) {
        let who = match self.saver.process.rank {
            Some(rank) => format!("rank {rank}"),
            None => format!("process {}", self.saver.process.pid),
        };
        incident.reason = format!("on {who}, {}", incident.reason);
        let is_new = self.pass_to_daemon(&incident);
        if self.watch.unsettled() >= MAX_TRIGGERS || self.watch.report(&incident) {
            return;
        }
        self.follow_watch();
        if self.directory.is_some() {
            self.schedule.offer(incident);
        } else if is_new {
            say_unsaved(&incident.reason);
        }
    }

    /// Saves what is still to be saved, since the process is about to exit.
    pub fn finish(&mut self) {
        let is_watched = self.watch.leave(LEAVING_PATIENCE);
        self.follow_watch();
        let now = clock::now();
        if !is_watched {
            let found = self.own_stalls.finish(now);
            self.on_stalls(found, now);
        }
        self.save(now);
        if let Some(line) = self.throttle.summary(u64::MAX) {
            log::say(line);
        }
    }

    /// False in the quiet time after the last that was passed on.
    fn pass_to_daemon(&mut self, incident: &Incident) -> bool {
        let is_new = incident.time >= self.quiet_until;
        if is_new {
            self.quiet_until = incident.time + self.cooldown;
            (self.tell_daemon)();
        }
        is_new
    }

    /// For when there is no watch, or no longer.
    fn on_stalls(&mut self, found: Vec<Found>, now: u64) {
        let entrusted = self.entrusted.take().filter(|&(_, until)| now < until);
        for stall in entrusted.map(|(found, _)| found).into_iter().chain(found) {
            self.on_stall(stall, now);
        }
    }

    fn on_stall(&mut self, Found { incident, sentence }: Found, now: u64) {
        let length = incident.time - incident.began();
        self.saver.mark(&incident);
        if self.schedule.offer(incident) != Fate::NewFile {
            if self.throttle.admits(length, now) {
                log::say(sentence);
            }
            return;
        }
        (self.tell_daemon)();
        if self.directory.is_some() {
            self.pending_sentence = Some(sentence);
        } else {
            say_unsaved(sentence.trim_end_matches('.'));
        }
    }

    fn follow_watch(&mut self) {
        let outcome = self.watch.take_outcome();
        if outcome.is_saving {
            (self.tell_daemon)();
            self.entrusted = None;
        }
        if outcome.has_peer_ended {
            self.saver.tap.send(Command::PeerEnded);
        }
        for incident in outcome.abandoned {
            // The recorder has marked its own triggers, and the watch would have marked its stalls.
            if incident.harm.is_some() {
                self.saver.mark(&incident);
            }
            self.schedule.offer(incident);
        }
    }

    fn save(&mut self, now: u64) {
        let Some((incident, extent)) = self.schedule.take(now) else { return };
        let Some(directory) = &self.directory else { return };
        let outcome = directory.save(&incident, &mut |file| self.saver.save(extent, None, file));
        if outcome.file.is_none() {
            self.schedule.cancel_cooldown();
        }
        log::say(outcome.line);
        if let Some(sentence) = self.pending_sentence.take() {
            log::say(sentence);
        }
    }
}

fn say_unsaved(what: &str) {
    log::say(format!("{what}; nothing is saved, since {OUTPUT} names no directory"));
}
