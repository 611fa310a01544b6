//! The session state machine, and the only caller of the vendors' control functions.
//!
//! A vendor holds a buffer back while it has an unfinished record. So a flush, a stop or a save
//! first waits here, against a deadline, for the buffers that were out when it was asked for. Only
//! then does its marker set off behind them.
//!
//! Taking a buffer by force loses its unfinished records for every session. While sessions go on,
//! that is done only for the look-back, which must show a hang, and only if nothing is finishing.

use crate::pipeline::backend::{Command, FLUSH_PATIENCE, Vendor};
use crate::pipeline::batch::{Marker, TakeSaved};
use crate::pipeline::outlet::Outlet;
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind, Loss};
use gputrail_model::session::SessionId;
use gputrail_model::time::MILLISECOND;

/// Bounds what a killed process loses.
const FLUSH_PERIOD: u64 = 250 * MILLISECOND;
const RETRY_PERIOD: u64 = 10 * MILLISECOND;
const STOP_PATIENCE: u64 = 800 * MILLISECOND;
/// A save takes the GPU for hung once nothing has finished for this long, or for the hang's limit.
const SAVE_HANG_LIMIT: u64 = 3000 * MILLISECOND;
/// The limit on a hang just after another rank has ended, since a launcher soon kills those who wait.
const HANG_LIMIT_AFTER_AN_END: u64 = 200 * MILLISECOND;
/// That limit holds for this long.
const AFTERMATH_OF_AN_END: u64 = 2000 * MILLISECOND;
/// Buffers can come back after a forced flush has returned, on a thread that may be kept waiting.
const FORCED_PATIENCE: u64 = 2000 * MILLISECOND;
/// The same after the last stop, where exit may be waiting.
const LAST_FORCED_PATIENCE: u64 = 500 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// No session, and nothing on at any vendor.
    Dormant,
    Recording,
    /// The last session has stopped, and running work gets time to finish.
    Draining {
        until: u64,
    },
    /// That time ran out, and the vendors were told to hand over all they have.
    Forced {
        until: u64,
    },
}

/// What waits for the vendors.
enum Purpose {
    Drain(#[expect(dead_code, reason = "dropping it answers")] Reply),
    Flush(SessionId, Reply),
    Stop { id: SessionId, started: u64, reply: Reply },
    Save(TakeSaved),
}

struct Barrier {
    purpose: Purpose,
    asked: u64,
    deadline: u64,
}

pub struct Control {
    state: State,
    /// Set by exit or a failure: no session starts any more.
    ended: bool,
    vendors: Vec<Box<dyn Vendor>>,
    sessions: Vec<Session>,
    /// When each of `sessions` was started here.
    start_times: Vec<u64>,
    barriers: Vec<Barrier>,
    next_flush: u64,
    next_progress: u64,
    hang_limit: Option<u64>,
    /// When another rank last ended.
    peer_ended: Option<u64>,
    /// When the vendors were forced, while what they hand over may still be on its way.
    forced: Option<u64>,
    /// Whether a look-back session has started.
    looks_back: bool,
}

impl Control {
    /// `hang_limit` is how long work may stay unfinished before the look-back is shown it.
    pub fn new(hang_limit: Option<u64>) -> Self {
        Self {
            state: State::Dormant,
            ended: false,
            vendors: Vec::new(),
            sessions: Vec::new(),
            start_times: Vec::new(),
            barriers: Vec::new(),
            next_flush: 0,
            next_progress: 0,
            hang_limit,
            peer_ended: None,
            forced: None,
            looks_back: false,
        }
    }

    /// When a `Tick` is due. A dormant process needs none.
    pub fn deadline(&self) -> Option<u64> {
        (self.state != State::Dormant).then_some(self.next_flush)
    }

    pub fn step(&mut self, command: Command, now: u64, send: &mut impl FnMut(Marker)) {
        let is_dormant = self.state == State::Dormant;
        match command {
            Command::Attach(vendor, _reply) => self.attach(vendor),
            Command::Start(..) if self.ended => {}
            Command::Start(session, outlet, reply) => self.start(session, outlet, reply, now, send),
            Command::Flush(id, reply) if self.sessions.iter().any(|session| session.id == id) => {
                self.wait(Purpose::Flush(id, reply), now, FLUSH_PATIENCE);
            }
            Command::Flush(id, reply) => self.join_stop(id, reply),
            Command::Stop(id, reply) => self.stop(id, reply, now),
            Command::Drain(..) if is_dormant => {}
            Command::Drain(patience, reply) => self.wait(Purpose::Drain(reply), now, patience),
            Command::Save(take) if is_dormant => send(Marker::Save(take, false)),
            Command::Save(take) => self.wait(Purpose::Save(take), now, STOP_PATIENCE),
            Command::PeerEnded => self.peer_ended = Some(now),
            Command::Exit(reply) => self.exit(reply, now),
            Command::Abandon => self.abandon(send),
            Command::Tick => {}
        }
        if self.state != State::Dormant {
            self.advance(now, send);
        }
    }

    /// Turns the vendors off at once. It reads no clock, so it works after any panic.
    pub fn abandon(&mut self, send: &mut impl FnMut(Marker)) {
        self.ended = true;
        self.start_times.clear();
        let stopped = std::mem::take(&mut self.sessions);
        self.enable();
        self.go_dormant(send);
        for session in stopped {
            send(Marker::Stop(session.id, Reply::default()));
        }
    }

    fn attach(&mut self, mut vendor: Box<dyn Vendor>) {
        vendor.enable(self.wanted());
        if self.state == State::Dormant {
            vendor.release();
        }
        self.vendors.push(vendor);
    }

    fn start(
        &mut self,
        session: Session,
        outlet: Option<Box<dyn Outlet>>,
        reply: Reply,
        now: u64,
        send: &mut impl FnMut(Marker),
    ) {
        self.sessions.push(session.clone());
        self.start_times.push(now);
        self.looks_back |= session.interest.meets(Interest::LOOKBACK);
        self.state = State::Recording;
        self.begin_period(now);
        self.enable();
        send(Marker::Start(session, outlet, reply));
    }

    fn wanted(&self) -> Interest {
        self.sessions.iter().map(Session::needs).collect()
    }

    fn enable(&mut self) {
        let wanted = self.wanted();
        for vendor in &mut self.vendors {
            vendor.prepare(&self.sessions);
        }
        for vendor in &mut self.vendors {
            vendor.enable(wanted);
        }
    }

    fn begin_period(&mut self, now: u64) {
        for vendor in &mut self.vendors {
            vendor.begin_period(now);
        }
    }

    fn wait(&mut self, purpose: Purpose, now: u64, patience: u64) {
        self.barriers.push(Barrier { purpose, asked: now, deadline: now + patience });
        self.next_flush = now;
    }

    fn force(&mut self, now: u64, send: &mut impl FnMut(Marker)) {
        if self.looks_back {
            send(Marker::Forcing(now));
        }
        for vendor in &mut self.vendors {
            vendor.force_flush();
        }
        self.forced = Some(now);
    }

    fn stop(&mut self, id: SessionId, reply: Reply, now: u64) {
        let Some(index) = self.sessions.iter().position(|session| session.id == id) else {
            return self.join_stop(id, reply);
        };
        self.sessions.remove(index);
        let started = self.start_times.remove(index);
        self.begin_period(now);
        self.enable();
        self.wait(Purpose::Stop { id, started, reply }, now, STOP_PATIENCE);
        if self.sessions.is_empty() {
            self.state = State::Draining { until: now + STOP_PATIENCE };
        }
    }

    /// Answers a request about a session that is already stopping together with that stop.
    fn join_stop(&mut self, id: SessionId, reply: Reply) {
        for barrier in &mut self.barriers {
            if let Purpose::Stop { id: stopping, reply: first, .. } = &mut barrier.purpose
                && *stopping == id
            {
                let both = (first.clone(), reply.clone());
                *first = Reply::new(move || drop(both));
            }
        }
    }

    fn exit(&mut self, reply: Reply, now: u64) {
        self.ended = true;
        let mut all = Vec::new();
        for barrier in &self.barriers {
            if let Purpose::Stop { id, .. } = barrier.purpose {
                all.push(id);
            }
        }
        all.extend(self.sessions.iter().map(|session| session.id));
        for id in all {
            self.stop(id, reply.clone(), now);
        }
    }

    fn holding_since(&self) -> Option<u64> {
        self.vendors.iter().filter_map(|vendor| vendor.holding_since()).min()
    }

    fn complete_until(&self) -> Option<u64> {
        self.vendors.iter().filter_map(|vendor| vendor.complete_until()).min()
    }

    fn flush_vendors(&mut self) {
        for vendor in &mut self.vendors {
            vendor.flush();
        }
        if !self.vendors.iter().any(|vendor| vendor.holds_counters()) {
            for vendor in &mut self.vendors {
                vendor.counters_are_free();
            }
        }
    }

    fn advance(&mut self, now: u64, send: &mut impl FnMut(Marker)) {
        let is_due = now >= self.next_flush;
        if is_due {
            self.flush_vendors();
        }
        match self.state {
            State::Dormant => {}
            State::Recording if is_due => self.go_on_recording(now, send),
            State::Recording => {}
            _ if self.holding_since().is_none() => self.go_dormant(send),
            State::Draining { until } if now >= until => {
                self.force(now, send);
                self.state = State::Forced { until: now + LAST_FORCED_PATIENCE };
            }
            State::Forced { until } if now >= until => self.go_dormant(send),
            State::Draining { .. } | State::Forced { .. } => {}
        }
        if is_due {
            let is_waiting = !self.barriers.is_empty() || self.forced.is_some();
            self.next_flush = now + if is_waiting { RETRY_PERIOD } else { FLUSH_PERIOD };
        }
    }

    fn go_on_recording(&mut self, now: u64, send: &mut impl FnMut(Marker)) {
        let stuck_since =
            self.vendors.iter_mut().filter_map(|vendor| vendor.stuck_since(now)).min();
        if self.forced.is_none() && stuck_since.is_some_and(|since| self.is_hang(since, now)) {
            self.force(now, send);
        }
        if let Some(forced) = self.forced {
            let has_all_come = self.holding_since().is_none_or(|since| since > forced);
            if has_all_come || now >= forced + FORCED_PATIENCE {
                self.forced = None;
            }
        }
        let mut waiting = Vec::new();
        for barrier in std::mem::take(&mut self.barriers) {
            if self.must_wait(&barrier, stuck_since, now) {
                waiting.push(barrier);
            } else {
                self.pass(barrier, send);
            }
        }
        self.barriers = waiting;
        // The recorder takes what came before a progress marker for all that forcing gave. So none is
        // sent while forced records may still be on their way.
        if self.forced.is_none() && now >= self.next_progress {
            self.next_progress = now + FLUSH_PERIOD;
            send(Marker::Progress(self.complete_until().unwrap_or(now)));
        }
    }

    fn is_hang(&self, stuck_since: u64, now: u64) -> bool {
        let is_saving =
            self.barriers.iter().any(|barrier| matches!(barrier.purpose, Purpose::Save(_)));
        let save_limit = is_saving.then_some(SAVE_HANG_LIMIT);
        let has_lost_peer = self.peer_ended.is_some_and(|time| now < time + AFTERMATH_OF_AN_END);
        let longest = if has_lost_peer { HANG_LIMIT_AFTER_AN_END } else { u64::MAX };
        let hang_limit = self.hang_limit.map(|limit| limit.min(longest));
        let limit = hang_limit.into_iter().chain(save_limit).min();
        limit.is_some_and(|limit| now.saturating_sub(stuck_since) >= limit)
    }

    fn is_held(&self, barrier: &Barrier) -> bool {
        self.holding_since().is_some_and(|since| since <= barrier.asked)
    }

    fn unreported(&self, from: u64, until: u64) -> Vec<Loss> {
        self.vendors.iter().flat_map(|vendor| vendor.unreported(from, until)).collect()
    }

    fn must_wait(&self, barrier: &Barrier, stuck_since: Option<u64>, now: u64) -> bool {
        let has_time = now < barrier.deadline;
        match barrier.purpose {
            Purpose::Drain(_) | Purpose::Flush(..) => has_time && self.is_held(barrier),
            Purpose::Stop { started, .. } => {
                has_time
                    && (self.is_held(barrier)
                        || !self.unreported(started, barrier.asked).is_empty())
            }
            Purpose::Save(_) => {
                // Until something finishes, this may turn out to be a hang, which the file must show.
                let may_hang = stuck_since.is_some_and(|since| since <= barrier.asked)
                    && now < barrier.asked + SAVE_HANG_LIMIT;
                self.forced.is_some() || self.is_held(barrier) && (has_time || may_hang)
            }
        }
    }

    /// Sends a barrier's marker while other sessions go on.
    fn pass(&self, barrier: Barrier, send: &mut impl FnMut(Marker)) {
        let is_held = self.is_held(&barrier);
        // A buffer that is still out may hold the calls of work that waits in correlation. A flush then
        // lets that work wait on, so that it still gets its range.
        let owed_to_flush = if is_held { 0 } else { barrier.asked };
        match barrier.purpose {
            Purpose::Drain(_) => {}
            Purpose::Flush(id, reply) => {
                send(Marker::Asked(owed_to_flush));
                send(Marker::Flush(id, reply));
            }
            Purpose::Stop { id, started, reply } => {
                let mut losses = self.unreported(started, barrier.asked);
                if is_held {
                    losses.push(Loss { kind: Kind::Unknown, cause: Cause::HeldBack, count: 1 });
                }
                for loss in losses {
                    send(Marker::Lost(id, loss));
                }
                send(Marker::Asked(barrier.asked));
                send(Marker::Stop(id, reply));
            }
            Purpose::Save(take) => {
                send(Marker::Asked(barrier.asked));
                send(Marker::Save(take, is_held));
            }
        }
    }

    fn go_dormant(&mut self, send: &mut impl FnMut(Marker)) {
        for vendor in &mut self.vendors {
            vendor.release();
        }
        for barrier in self.barriers.drain(..) {
            match barrier.purpose {
                Purpose::Drain(_) => {}
                Purpose::Flush(id, reply) => send(Marker::Flush(id, reply)),
                Purpose::Stop { id, reply, .. } => send(Marker::Stop(id, reply)),
                Purpose::Save(take) => send(Marker::Save(take, false)),
            }
        }
        self.state = State::Dormant;
        self.forced = None;
    }
}
