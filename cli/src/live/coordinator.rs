//! The heart of `gputrail watch`: on any rank's trigger, it fetches every rank's window into one file.
//!
//! A rank that exits says so and waits. It is held for a moment, in case another is about to report
//! the same incident, and gives its window before it goes if one is pending. A rank that is killed
//! says nothing, so the last seconds of each are also fetched as soon as the trigger is heard of.

use super::client::part_path;
use super::round::Round;
use crate::{parts, say};
use anyhow::{Context, Result, ensure};
use gputrail::attach::socket::{Address, Connection};
use gputrail::host::clock::{self, MILLISECOND, SECOND};
use gputrail::session::Extent;
use gputrail::sinks::incidents::Incidents;
use gputrail::trigger::Incident;
use std::fs::File;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

/// How far back the early fetch reaches.
const EARLY_REACH: u64 = 5 * SECOND;
const HOLD: u64 = 400 * MILLISECOND;
const TICK: Duration = Duration::from_millis(10);

pub enum Message {
    Fired(Incident),
    /// With its pid.
    Leaving(u32, Connection),
    CommandEnded,
}

struct Leaver {
    pid: u32,
    since: u64,
    /// Dropping it lets the process go.
    connection: Connection,
}

pub struct Coordinator {
    name: String,
    directory: PathBuf,
    pub incidents: Incidents,
    /// Takes each file that is saved, with the line that says so.
    announce: Sender<(String, PathBuf)>,
    leavers: Vec<Leaver>,
    /// For the pending incident, both.
    early: Round,
    whole: Round,
}

impl Coordinator {
    pub fn new(
        name: String,
        directory: PathBuf,
        incidents: Incidents,
        announce: Sender<(String, PathBuf)>,
    ) -> Self {
        let (leavers, early, whole) = Default::default();
        Self { name, directory, incidents, announce, leavers, early, whole }
    }

    pub fn run(&mut self, messages: &Receiver<Message>) {
        loop {
            let is_busy = self.incidents.pending.is_some() || !self.leavers.is_empty();
            let began = clock::now();
            let message = if is_busy {
                messages.recv_timeout(TICK)
            } else {
                messages.recv().map_err(Into::into)
            };
            match message {
                Ok(Message::Fired(incident)) => self.on_trigger(incident),
                Ok(Message::Leaving(pid, connection)) => {
                    self.leavers.push(Leaver { pid, since: clock::now(), connection })
                }
                // Only now is it known that no trigger from before `began` is still unread.
                Err(RecvTimeoutError::Timeout) if self.incidents.pending.is_none() => {
                    self.leavers.retain(|leaver| began < leaver.since + HOLD)
                }
                Err(RecvTimeoutError::Timeout) => {}
                Ok(Message::CommandEnded) | Err(RecvTimeoutError::Disconnected) => {
                    return self.save();
                }
            }
            self.see_off_leavers();
            if self.incidents.due().is_some_and(|due| due <= clock::now()) {
                self.save();
            }
        }
    }

    fn members(&self) -> Vec<Address> {
        let all = Address::all().unwrap_or_default().into_iter();
        all.filter(|address| address.watch == self.name).collect()
    }

    fn see_off_leavers(&mut self) {
        if self.leavers.is_empty() {
            return;
        }
        let (members, now) = (self.members(), clock::now());
        if self.incidents.pending.is_some() {
            for Leaver { pid, connection, .. } in std::mem::take(&mut self.leavers) {
                if let Some(address) = members.iter().find(|address| address.pid == pid) {
                    self.whole.fetch(
                        &self.directory,
                        address.clone(),
                        self.incidents.extent(now),
                        Some(connection),
                    );
                }
            }
        } else if members
            .iter()
            .all(|member| self.leavers.iter().any(|leaver| leaver.pid == member.pid))
        {
            self.leavers.clear();
        }
    }

    fn on_trigger(&mut self, incident: Incident) {
        let (was_pending, now) = (self.incidents.pending.is_some(), clock::now());
        self.incidents.offer(incident);
        if !was_pending && self.incidents.due().is_some_and(|due| due > now) {
            let extent = Extent {
                from: self.incidents.extent(now).from.max(now.saturating_sub(EARLY_REACH)),
                until: now,
            };
            for address in self.members() {
                self.early.fetch(&self.directory, address, extent, None);
            }
        }
    }

    /// Writes each rank's whole window, or else its early one.
    fn join(mut early: Round, mut whole: Round, file: &mut File) -> Result<()> {
        let (mut results, spares) = (whole.finish(), early.finish());
        let directory =
            whole.parts.as_ref().or(early.parts.as_ref()).context("no process is left")?.path();
        for (address, spare) in spares {
            let is_whole =
                |(known, result): &(Address, Result<()>)| *known == address && result.is_ok();
            if let (false, Ok(()), Some(early)) =
                (results.iter().any(is_whole), &spare, &early.parts)
            {
                std::fs::rename(part_path(early.path(), &address), part_path(directory, &address))?;
                say(format!(
                    "process {} ended or stopped after the trigger; the trace has its last seconds before",
                    address.pid
                ));
                results.retain(|(known, _)| *known != address);
            } else if results.iter().all(|(known, _)| *known != address) {
                results.push((address, spare));
            }
        }
        for (address, error) in
            results.into_iter().filter_map(|(address, result)| Some((address, result.err()?)))
        {
            say(format!("the incident's trace lacks process {}, or its end: {error}", address.pid));
        }
        let parts = parts::list(directory)?;
        ensure!(!parts.is_empty(), "no process gave its window");
        parts::join(&parts, file)
    }

    fn save(&mut self) {
        if self.incidents.pending.is_none() {
            return;
        }
        let extent = self.incidents.extent(clock::now());
        for address in self.members() {
            self.whole.fetch(&self.directory, address, extent, None);
        }
        let (early, whole) = (std::mem::take(&mut self.early), std::mem::take(&mut self.whole));
        let fill = |mut file| Self::join(early, whole, &mut file).map_err(std::io::Error::other);
        let saved = self.incidents.save(extent.until, fill);
        match saved {
            Some((line, Some(path))) => drop(self.announce.send((line, path))),
            Some((line, None)) => say(line),
            None => {}
        }
    }
}
