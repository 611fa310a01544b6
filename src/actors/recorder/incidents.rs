//! Acts on the recorder's triggers. It tells the daemon, and it has `gputrail watch` save every
//! rank's window, or else saves this process's window itself once the cool-down allows.
//!
//! It waits for the disk and for the watch, so it has a thread apart from the recorder's.

use super::saver::Saver;
use super::watch::Watch;
use crate::host::log;
use gputrail_model::time::MILLISECOND;
use gputrail_protocol::control::watch::ToWatch;
use gputrail_protocol::host::{clock, identity};
use gputrail_protocol::incident::Incident;
use gputrail_protocol::incident::directory::IncidentDirectory;
use gputrail_protocol::incident::schedule::Schedule;
use gputrail_protocol::settings::{LookbackSettings, OUTPUT};
use std::path::PathBuf;
use std::time::Duration;

/// Triggers beyond this many unread or unsettled would fall into the cool-down anyway.
pub const MAX_TRIGGERS: usize = 64;
/// How often the watch is listened to while it owes an answer.
const LISTEN_PERIOD: u64 = 50 * MILLISECOND;
/// This is within the time that exit waits for us.
const LEAVING_PATIENCE: Duration = Duration::from_millis(1700);

pub struct Incidents {
    saver: Saver,
    watch: Watch,
    directory: Option<IncidentDirectory>,
    schedule: Schedule,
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
        Self {
            saver,
            watch: Watch::new(settings.watch.clone(), socket.to_owned()),
            directory: directory.map(|path| IncidentDirectory { path, quota: settings.quota }),
            schedule: Schedule::new(settings.clone()),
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

    /// When `tick` is due.
    pub fn deadline(&self, now: u64) -> Option<u64> {
        let listen = (self.watch.unsettled() > 0).then_some(now + LISTEN_PERIOD);
        self.schedule.due().into_iter().chain(listen).min()
    }

    /// Takes the watch's answers, and saves if that is due.
    pub fn tick(&mut self, now: u64) {
        self.watch.read_answers();
        self.schedule_abandoned();
        if self.schedule.due().is_some_and(|due| due <= now) {
            self.save(now);
        }
    }

    /// Has the watch say this, once for all its ranks.
    pub fn advise(&mut self, advice: String) {
        self.watch.tell(&ToWatch::Advice(advice));
    }

    pub fn on_trigger(&mut self, mut incident: Incident) {
        let who = match identity::rank() {
            Some(rank) => format!("rank {rank}"),
            None => format!("process {}", std::process::id()),
        };
        incident.reason = format!("on {who}, {}", incident.reason);
        let is_new = incident.time >= self.quiet_until;
        if is_new {
            self.quiet_until = incident.time + self.cooldown;
            (self.tell_daemon)();
        }
        if self.watch.unsettled() == MAX_TRIGGERS || self.watch.report(&incident) {
            return;
        }
        self.schedule_abandoned();
        if self.directory.is_some() {
            self.schedule.offer(incident);
        } else if is_new {
            let reason = incident.reason;
            log::say(format!("{reason}; nothing is saved, since {OUTPUT} names no directory"));
        }
    }

    /// Saves what is still to be saved, since the process is about to exit.
    pub fn finish(&mut self) {
        self.watch.leave(LEAVING_PATIENCE);
        self.schedule_abandoned();
        self.save(clock::now());
    }

    fn schedule_abandoned(&mut self) {
        for incident in self.watch.take_abandoned() {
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
    }
}
