//! Tells the counters actor of sessions and flushes, on control's thread.

use super::mailbox::MAILBOX_PATIENCE;
use super::measurer::Measurer;
use crate::pipeline::backend::Vendor;
use crate::pipeline::meter::Order;
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use gputrail_model::counters::Mode;
use gputrail_model::interest::Interest;

/// The counters actor, as control sees it: one more vendor, which holds records back.
pub struct CounterLink {
    measurer: &'static Measurer,
    sessions: Vec<Session>,
    /// Whether the actor waits for `Order::Resume`.
    is_paused: bool,
}

impl CounterLink {
    pub fn new(measurer: &'static Measurer) -> Self {
        Self { measurer, sessions: Vec::new(), is_paused: false }
    }

    fn counts(&self, mode: Mode) -> bool {
        self.sessions.iter().any(|session| session.counts(mode).is_some())
    }
}

impl Vendor for CounterLink {
    fn prepare(&mut self, sessions: &[Session]) {
        let counting = sessions.iter().filter(|session| session.counters.is_some());
        let id = |session: &Session| session.id;
        if counting.clone().map(id).eq(self.sessions.iter().map(id)) {
            return;
        }
        if !self.sessions.iter().any(|session| session.needs().meets(Interest::ENCLOSING)) {
            self.measurer.enclosing.clear();
        }
        let was_sampling = self.counts(Mode::Periodic);
        self.sessions = counting.cloned().collect();
        self.is_paused |= self.counts(Mode::PerKernel);
        let (done, answer) = flume::bounded::<()>(0);
        let unfinished = self.measurer.mailbox.begin();
        let reply = Reply::new(move || drop((done, unfinished)));
        self.measurer.mailbox.send(Order::Sessions(self.sessions.clone()), reply);
        // Sampling must have stopped before a vendor turns to kernels.
        if was_sampling && self.counts(Mode::PerKernel) {
            let _ = answer.recv_timeout(MAILBOX_PATIENCE);
        }
    }

    fn enable(&mut self, _: Interest) {}

    fn counters_are_free(&mut self) {
        if self.is_paused && !self.counts(Mode::PerKernel) {
            let is_sent = self.measurer.mailbox.send(Order::Resume, Reply::default());
            self.is_paused = !is_sent;
        }
    }

    fn flush(&mut self) {
        if self.counts(Mode::Periodic) && self.measurer.mailbox.is_empty() {
            self.measurer.mailbox.order(Order::Flush);
        }
    }

    fn holding_since(&self) -> Option<u64> {
        self.measurer.mailbox.unfinished_since()
    }

    fn release(&mut self) {
        self.measurer.clear();
    }
}
