//! The connection to `gputrail watch`, which judges all ranks' bulletins together, and fetches every
//! rank's window for a trigger.
//!
//! A trigger is kept here until the watch has settled it, so a watch that is killed costs no file.
//! Nothing here waits for a watch that is slow or stopped, except a process that exits.

use super::outbox::Outbox;
use gputrail_protocol::control::socket::{Address, Connection};
use gputrail_protocol::control::watch::{FromWatch, Introduction, ToWatch};
use gputrail_protocol::incident::Incident;
use gputrail_protocol::settings::WatchKey;
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

/// How often a process that exits tries to send what the watch has had no room for.
const SENDING_PERIOD: Duration = Duration::from_millis(20);

/// What has come of the connection since it was last asked.
#[derive(Default)]
pub struct Outcome {
    /// Whether the watch has begun to save a stall.
    pub is_saving: bool,
    pub has_peer_ended: bool,
    /// The triggers that the watch will never save, and that this process must save itself.
    pub abandoned: Vec<Incident>,
}

pub struct Watch {
    /// None if the process does not run under a watch.
    key: Option<WatchKey>,
    introduction: Introduction,
    connection: Option<Connection>,
    outbox: Outbox,
    /// The triggers that the watch knows of and has not answered yet.
    unsettled: VecDeque<Incident>,
    outcome: Outcome,
}

impl Watch {
    pub fn new(key: Option<WatchKey>, introduction: Introduction) -> Self {
        Self {
            key,
            introduction,
            connection: None,
            outbox: Outbox::default(),
            unsettled: VecDeque::new(),
            outcome: Outcome::default(),
        }
    }

    pub fn is_expected(&self) -> bool {
        self.key.is_some()
    }

    /// False if there is no watch to join.
    pub fn join(&mut self) -> bool {
        let Some(key) = &self.key else { return false };
        self.connection = Connection::to_trusted(&Address::of_watch(&key.name)).ok();
        let introduction = self.introduction.clone();
        self.send(&ToWatch::Join { secret: key.secret.clone(), introduction })
    }

    /// How many triggers still wait for the watch's answer.
    pub fn unsettled(&self) -> usize {
        self.unsettled.len()
    }

    pub fn take_outcome(&mut self) -> Outcome {
        std::mem::take(&mut self.outcome)
    }

    /// False if there is no watch, or no longer.
    pub fn tell(&mut self, message: &ToWatch) -> bool {
        self.read_answers();
        // The program may have closed our descriptor while the watch is still there.
        self.send(message) || (self.join() && self.send(message))
    }

    /// Passes a trigger on. False if there is no watch to take it.
    pub fn report(&mut self, incident: &Incident) -> bool {
        let is_told = self.tell(&ToWatch::Fired(incident.clone()));
        if is_told {
            self.unsettled.push_back(incident.clone());
        }
        is_told
    }

    /// Reads the answers that have come, and waits for none.
    pub fn read_answers(&mut self) {
        while self.read_answer(Duration::ZERO).is_some() {}
    }

    /// Waits until the watch lets the process exit. It may need our window for another rank's
    /// trigger. False if there is no watch.
    pub fn leave(&mut self, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        self.tell(&ToWatch::Leaving);
        while self.flush() {
            let answer = self.read_answer(SENDING_PERIOD);
            if answer == Some(FromWatch::Go) || Instant::now() >= deadline {
                return true;
            }
        }
        false
    }

    fn send(&mut self, message: &ToWatch) -> bool {
        if self.connection.is_some() {
            self.outbox.add(message);
        }
        self.flush()
    }

    fn flush(&mut self) -> bool {
        let Some(connection) = &self.connection else { return false };
        let is_connected = self.outbox.send(|bytes| connection.write_now(bytes)).is_ok();
        if !is_connected {
            self.disconnect();
        }
        is_connected
    }

    fn read_answer(&mut self, patience: Duration) -> Option<FromWatch> {
        let line = match self.connection.as_ref()?.line(patience) {
            Ok(line) => line,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
            Err(_) => {
                self.disconnect();
                return None;
            }
        };
        let answer = FromWatch::parse(&line)?;
        match &answer {
            FromWatch::Saving(incident) => {
                self.outcome.is_saving = true;
                self.unsettled.push_back(incident.clone());
            }
            FromWatch::Settled => drop(self.unsettled.pop_front()),
            FromWatch::PeerEnded => self.outcome.has_peer_ended = true,
            FromWatch::Go => {}
        }
        Some(answer)
    }

    fn disconnect(&mut self) {
        self.connection = None;
        self.outbox = Outbox::default();
        self.outcome.abandoned.extend(self.unsettled.drain(..));
    }
}
