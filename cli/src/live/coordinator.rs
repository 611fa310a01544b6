//! The heart of `gputrail watch`: on any rank's trigger, it fetches every rank's window into one file.
//!
//! A rank that exits says so and waits. It is held for a moment, in case another is about to report
//! the same incident, and gives its window before it goes if one is pending.

use super::client;
use crate::{parts, say};
use anyhow::Result;
use gputrail::attach::protocol::{News, Request};
use gputrail::attach::socket::{Address, Connection};
use gputrail::host::clock::{self, MILLISECOND};
use gputrail::session::Extent;
use gputrail::sinks::incidents::Incidents;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;
use tempfile::TempDir;

const HOLD: u64 = 400 * MILLISECOND;
const TICK: Duration = Duration::from_millis(10);

pub enum Message {
    News(News, Connection),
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
    /// For the pending incident.
    parts: Option<TempDir>,
    fetches: Vec<(Address, JoinHandle<Result<()>>)>,
}

impl Coordinator {
    pub fn new(
        name: String,
        directory: PathBuf,
        incidents: Incidents,
        announce: Sender<(String, PathBuf)>,
    ) -> Self {
        let (leavers, parts, fetches) = Default::default();
        Self { name, directory, incidents, announce, leavers, parts, fetches }
    }

    pub fn run(&mut self, messages: &Receiver<Message>) {
        loop {
            let is_busy = self.incidents.pending.is_some() || !self.leavers.is_empty();
            let message = if is_busy {
                messages.recv_timeout(TICK)
            } else {
                messages.recv().map_err(Into::into)
            };
            match message {
                Ok(Message::News(News::Fired(incident), _)) => self.incidents.offer(incident),
                Ok(Message::News(News::Leaving { pid }, connection)) => {
                    self.leavers.push(Leaver { pid, since: clock::now(), connection })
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
                    self.fetch(address.clone(), self.incidents.extent(now), Some(connection));
                }
            }
        } else if members
            .iter()
            .all(|member| self.leavers.iter().any(|leaver| leaver.pid == member.pid))
        {
            self.leavers.clear();
        } else {
            self.leavers.retain(|leaver| now < leaver.since + HOLD);
        }
    }

    fn fetch(&mut self, address: Address, extent: Extent, held: Option<Connection>) {
        let make_parts = || {
            std::fs::create_dir_all(&self.directory)?;
            tempfile::Builder::new().prefix(".gputrail-parts-").tempdir_in(&self.directory)
        };
        let parts = self
            .parts
            .take()
            .map_or_else(make_parts, Ok)
            .map(|parts| self.parts.insert(parts).path().to_owned());
        if self.fetches.iter().all(|(known, _)| *known != address) {
            let asked = address.clone();
            let fetch = move || {
                let (_held, parts) = (held, parts?);
                let (connection, _) = client::ask(&asked, Request::Save(extent))?;
                client::receive(&connection, &asked, &parts, Duration::ZERO)
            };
            self.fetches.push((address, std::thread::spawn(fetch)));
        }
    }

    fn save(&mut self) {
        if self.incidents.pending.is_none() {
            return;
        }
        let extent = self.incidents.extent(clock::now());
        self.members().into_iter().for_each(|address| self.fetch(address, extent, None));
        for (address, fetch) in self.fetches.drain(..) {
            if let Ok(Err(error)) = fetch.join() {
                say(format!("the incident's trace lacks process {}: {error}", address.pid));
            }
        }
        let directory = self.parts.take();
        let saved = self.incidents.save(extent.until, |mut file| {
            let parts = directory
                .as_ref()
                .map_or(Ok(Vec::new()), |directory| parts::list(directory.path()));
            let joined = parts.and_then(|parts| {
                anyhow::ensure!(!parts.is_empty(), "no process gave its window");
                parts::join(&parts, &mut file)
            });
            joined.map_err(std::io::Error::other)
        });
        match saved {
            Some((line, Some(path))) => drop(self.announce.send((line, path))),
            Some((line, None)) => say(line),
            None => {}
        }
    }
}
