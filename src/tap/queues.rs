//! The ends of the actors' queues, and all else of the pipeline that callbacks reach.

use super::condition::Condition;
use crate::host::waiting::Answer;
use crate::pipeline::backend::{Command, Delivery};
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::sync::{Lanes, Losses, Published};
use arc_swap::ArcSwap;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::records::OutOfBand;
use gputrail_protocol::settings::Memory;
use std::time::Duration;

pub(super) static TAP: Published<Tap> = Published::empty();

/// One process's pipeline, as callbacks see it. It is never freed.
pub struct Tap {
    pub lanes: Lanes,
    pub losses: Losses,
    pub memory: Memory,
    pub deliveries: crossbeam_channel::Sender<Delivery>,
    pub commands: flume::Sender<Command>,
    /// Those that the gate is open for.
    pub sessions: ArcSwap<Vec<Session>>,
    /// It locks, so it is for what is rare or was asked for explicitly. Ingest polls it.
    pub out_of_band: flume::Sender<OutOfBand>,
    pub condition: Condition,
}

impl Tap {
    /// Sends a command and waits for its reply, or for `patience`. Never on a launch path.
    pub fn request(&self, command: impl FnOnce(Reply) -> Command, patience: Duration) -> bool {
        let answer = Answer::default();
        let theirs = answer.clone();
        self.send(command(Reply::new(move || theirs.give(()))));
        answer.take_within(patience).is_some()
    }

    /// The mailbox is full only if control is stuck in a vendor. Dropping the command then answers it.
    pub fn send(&self, command: Command) {
        let _ = self.commands.try_send(command);
    }
}

#[inline]
pub fn current() -> Option<&'static Tap> {
    TAP.get()
}

/// Counts records that a callback could not push.
#[cold]
pub fn lose(kind: Kind, cause: Cause, count: u64) {
    if let Some(tap) = current() {
        tap.losses.add(kind, cause, count);
    }
}
