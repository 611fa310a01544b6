//! Starting a session so that nothing launched afterwards is missed, and stopping all for good.

use super::{GATE, Tap};
use crate::actors::control::FLUSH_PATIENCE;
use crate::host::threads::{self, Latch, locked};
use crate::host::waiting::wait_until;
use crate::host::{log, memory};
use crate::pipeline::backend::Command;
use crate::pipeline::session::{Outlet, Reply, Session};
use gputrail_model::interest::Interest;
use gputrail_model::names::Name;
use gputrail_model::records::{Aside, Note};
use gputrail_model::vocabulary::{Arg, STOPPED_EVENT};
use gputrail_protocol::host::clock;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

/// Those that the latch holds back, and a sink's.
const THREADS_THAT_ALLOCATE: usize = 5;
/// A vendor starts threads of its own when it is first asked to trace.
const SPARE_THREADS: usize = 2;
/// For those threads' stacks, at the usual size.
const VENDORS_OWN_BYTES: usize = SPARE_THREADS * threads::DEEP_STACK_BYTES;

/// Why tracing has stopped for good, and when.
pub struct Stopped {
    pub time: u64,
    pub reason: String,
}

impl Stopped {
    pub fn note(&self) -> Note {
        Note {
            concerns: Interest::ALL,
            name: Name::new(STOPPED_EVENT),
            start: self.time,
            end: None,
            args: vec![(Arg::Reason, self.reason.clone())],
        }
    }
}

/// How far the pipeline is able to record.
#[derive(Default)]
pub struct Condition {
    /// Holds the actors' threads back until the first session.
    pub awake: Latch,
    pub stopped: OnceLock<Stopped>,
    /// How many vendors are loading, and not yet in control's hands.
    arriving: Mutex<usize>,
    /// Why a vendor is not traced in the sessions that record now.
    refusal: Mutex<Option<String>>,
}

impl Condition {
    /// Why nothing can be recorded any more.
    pub fn why_off(&self) -> Option<&str> {
        match self.stopped.get() {
            Some(stopped) => Some(&stopped.reason),
            None => GATE.is_shut().then_some("an internal error, or a lack of memory"),
        }
    }

    pub fn set_refusal(&self, why: Option<String>) {
        *locked(&self.refusal) = why;
    }

    pub fn refusal(&self) -> Option<String> {
        locked(&self.refusal).clone()
    }

    /// No session counts as started until the result is dropped.
    pub fn vendor_arrives(&'static self) -> Reply {
        *locked(&self.arriving) += 1;
        Reply::new(|| *locked(&self.arriving) -= 1)
    }
}

impl Tap {
    /// Lets the actors run, if there is memory for them.
    pub fn wake(&self) -> Result<(), String> {
        if !self.condition.awake.is_open() {
            memory::check_spare(self.memory.tables(), THREADS_THAT_ALLOCATE)?;
            self.condition.awake.open();
        }
        Ok(())
    }

    /// Gets all that one more session needs, or says why not. `window_bytes` is what it will keep in
    /// memory.
    pub fn admit_session(&self, window_bytes: usize) -> Result<(), String> {
        if let Some(why) = self.condition.why_off() {
            return Err(format!("tracing is off: {why}"));
        }
        let queue = self.memory.sink_queue();
        let mut bytes = queue.chunks * queue.chunk_bytes + window_bytes;
        if !self.condition.awake.is_open() {
            bytes += self.memory.tables() + self.memory.all_vendor_buffers() + VENDORS_OWN_BYTES;
        }
        threads::check_spare(SPARE_THREADS)
            .and_then(|()| memory::check_spare(bytes, 0))
            .and_then(|()| self.wake())
            .map_err(|why| format!("a session cannot start: {why}"))
            .inspect_err(|line| log::say(line))
    }

    /// Starts a session that has been admitted. False if it does not record after `patience`.
    pub fn start_session(
        &self,
        session: Session,
        outlet: Box<dyn Outlet>,
        patience: Duration,
    ) -> bool {
        let deadline = Instant::now() + patience;
        // What the vendors hold for other sessions is fetched first, since it is no part of this one.
        self.request(|reply| Command::Drain(FLUSH_PATIENCE, reply), patience);
        let session = Session { started: clock::now(), ..session };
        let left = deadline.saturating_duration_since(Instant::now());
        self.request(|reply| Command::Start(session, Some(outlet), reply), left)
            && wait_until(deadline, || *locked(&self.condition.arriving) == 0)
            && self.condition.why_off().is_none()
    }

    /// Ends every session in good order, with the reason on stderr and in each trace.
    pub fn stop_for_good(&self, reason: String) {
        if self.condition.stopped.set(Stopped { time: clock::now(), reason }).is_err() {
            return;
        }
        if let Some(stopped) = self.condition.stopped.get() {
            log::say(format!("tracing is off: {}", stopped.reason));
            let _ = self.asides.try_send(Aside::Note(stopped.note()));
        }
        self.send(Command::Exit(Reply::default()));
    }
}
