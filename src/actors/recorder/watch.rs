//! The connection to `gputrail watch`, which fetches every rank's window when one rank has a trigger.
//!
//! A trigger is kept here until the watch has settled it, so a watch that is killed costs no file.

use gputrail_protocol::control::socket::{Address, Connection};
use gputrail_protocol::control::watch::{FromWatch, ToWatch};
use gputrail_protocol::incident::Incident;
use gputrail_protocol::settings::WatchKey;
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

pub struct Watch {
    /// None if the process does not run under a watch.
    key: Option<WatchKey>,
    /// The name of our control socket, through which the watch fetches the window.
    socket: String,
    connection: Option<Connection>,
    /// The triggers that the watch has been told of and has not answered yet.
    unsettled: VecDeque<Incident>,
    /// The triggers that were unsettled when the connection broke.
    abandoned: Vec<Incident>,
}

impl Watch {
    pub fn new(key: Option<WatchKey>, socket: String) -> Self {
        Self { key, socket, connection: None, unsettled: VecDeque::new(), abandoned: Vec::new() }
    }

    /// False if there is no watch to join.
    pub fn join(&mut self) -> bool {
        self.connection = self.connect();
        self.connection.is_some()
    }

    fn connect(&self) -> Option<Connection> {
        let key = self.key.as_ref()?;
        let connection = Connection::to_trusted(&Address::of_watch(&key.name)).ok()?;
        let join = ToWatch::Join { secret: key.secret.clone(), socket: self.socket.clone() };
        connection.say(&join.to_string()).ok()?;
        Some(connection)
    }

    /// How many triggers still wait for the watch's answer.
    pub fn unsettled(&self) -> usize {
        self.unsettled.len()
    }

    /// The triggers that the watch will never save, and that this process must save itself.
    pub fn take_abandoned(&mut self) -> Vec<Incident> {
        std::mem::take(&mut self.abandoned)
    }

    /// False if there is no watch, or no longer.
    pub fn tell(&mut self, message: &ToWatch) -> bool {
        if self.send(message) {
            return true;
        }
        // The program may have closed our descriptor while the watch is still there.
        self.disconnect();
        self.join() && self.send(message)
    }

    /// Passes a trigger on. False if there is no watch to take it.
    pub fn report(&mut self, incident: &Incident) -> bool {
        self.read_answers();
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

    /// Waits until the watch lets the process exit. It may need our window for another rank's trigger.
    pub fn leave(&mut self, patience: Duration) {
        let deadline = Instant::now() + patience;
        if !self.tell(&ToWatch::Leaving) {
            return;
        }
        loop {
            match self.read_answer(deadline.saturating_duration_since(Instant::now())) {
                Some(FromWatch::Settled) => {}
                Some(FromWatch::Go) | None => return,
            }
        }
    }

    fn send(&self, message: &ToWatch) -> bool {
        let Some(connection) = &self.connection else { return false };
        connection.say(&message.to_string()).is_ok()
    }

    fn read_answer(&mut self, patience: Duration) -> Option<FromWatch> {
        match self.connection.as_ref()?.line(patience) {
            Ok(line) => {
                let answer = FromWatch::parse(&line)?;
                if answer == FromWatch::Settled {
                    self.unsettled.pop_front();
                }
                Some(answer)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Err(_) => {
                self.disconnect();
                None
            }
        }
    }

    fn disconnect(&mut self) {
        self.connection = None;
        self.abandoned.extend(self.unsettled.drain(..));
    }
}
