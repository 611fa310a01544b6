//! Starting a session so that nothing launched afterwards is missed, and stopping all for good.

use super::condition::Stopped;
use super::queues::Tap;
use crate::host::waiting::wait_until;
use crate::host::{log, memory, threads};
use crate::pipeline::backend::{Command, FLUSH_PATIENCE};
use crate::pipeline::outlet::Outlet;
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use gputrail_model::records::OutOfBand;
use gputrail_protocol::host::clock;
use std::time::{Duration, Instant};

/// The actors' threads that wait for the first session, and a sink's thread.
const THREADS_THAT_ALLOCATE: usize = 5;
/// A vendor starts threads of its own when it is first asked to trace.
const SPARE_THREADS: usize = 2;
/// For those threads' stacks, at the usual size.
const VENDORS_OWN_BYTES: usize = SPARE_THREADS * threads::DEEP_STACK_BYTES;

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
            && wait_until(deadline, || !self.condition.has_arriving_vendor())
            && self.condition.why_off().is_none()
    }

    /// Ends every session in good order, with the reason on stderr and in each trace.
    pub fn stop_for_good(&self, reason: String) {
        if self.condition.stopped.set(Stopped { time: clock::now(), reason }).is_err() {
            return;
        }
        if let Some(stopped) = self.condition.stopped.get() {
            log::say(format!("tracing is off: {}", stopped.reason));
            let _ = self.out_of_band.try_send(OutOfBand::Stopped(stopped.note()));
        }
        self.send(Command::Exit(Reply::default()));
    }
}
