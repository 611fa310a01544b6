//! The session state machine, and the only caller of the vendors' control functions.
//!
//! A vendor holds a buffer back while it has an unfinished record. So a flush or a stop first waits
//! here, against a deadline, for the buffers that were out when it was asked for. Only then does
//! its marker set off behind them. Only for the look-back, which must show a hang, are they then
//! taken by force while sessions go on.

use crate::backend::{Command, Vendor};
use crate::host::clock::MILLISECOND;
use crate::interest::Interest;
use crate::loss::{Cause, Kind, Loss};
use crate::session::{Marker, Reply, Session, SessionId};

/// Bounds what a killed process loses.
const FLUSH_PERIOD: u64 = 250 * MILLISECOND;
const RETRY_PERIOD: u64 = 10 * MILLISECOND;
const FLUSH_PATIENCE: u64 = 100 * MILLISECOND;
const STOP_PATIENCE: u64 = 800 * MILLISECOND;
/// Buffers can come back after a forced flush has returned, on a thread that may be kept waiting.
const FORCED_PATIENCE: u64 = 2000 * MILLISECOND;
/// The same after the last stop, where exit may be waiting.
const LAST_FORCED_PATIENCE: u64 = 500 * MILLISECOND;
/// A buffer of a GPU that is never idle looks like a hang's. Each look that follows another closely
/// waits twice as long, up to this many times the hang's limit.
const MAX_BACKOFF: u64 = 16;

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

struct Barrier {
    asked: u64,
    deadline: u64,
    /// None for a request that only waits for the vendors.
    marker: Option<Marker>,
    _reply: Reply,
    force: Force,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Force {
    Never,
    AtDeadline,
    Done,
}

/// Watches for a buffer that stays out so long that its work may hang.
struct Suspicion {
    limit: u64,
    backoff: u64,
    /// When the oldest buffer was handed out, and when it was first seen to be the oldest.
    oldest: Option<(u64, u64)>,
    last_look: u64,
}

impl Suspicion {
    fn is_time_to_look(&mut self, holding_since: Option<u64>, now: u64) -> bool {
        let same = self.oldest.filter(|&(since, _)| Some(since) == holding_since);
        self.oldest = same.or(holding_since.map(|since| (since, now)));
        let patience = self.limit.saturating_mul(self.backoff);
        if now > self.last_look.saturating_add(patience.saturating_mul(4)) {
            self.backoff = 1;
        }
        let is_time = self.oldest.is_some_and(|(_, seen)| now - seen >= patience);
        if is_time {
            (self.oldest, self.last_look, self.backoff) =
                (None, now, MAX_BACKOFF.min(2 * self.backoff));
        }
        is_time
    }
}

pub struct Control {
    state: State,
    /// Set by exit or a failure: no session starts any more.
    ended: bool,
    vendors: Vec<Box<dyn Vendor>>,
    sessions: Vec<Session>,
    barriers: Vec<Barrier>,
    next_flush: u64,
    suspicion: Option<Suspicion>,
    /// Whether a look-back session has started.
    looks_back: bool,
}

impl Control {
    /// `hang` is how long work may stay unfinished before the look-back is shown it.
    pub fn new(hang: Option<u64>) -> Self {
        Self {
            state: State::Dormant,
            ended: false,
            vendors: vec![],
            sessions: vec![],
            barriers: vec![],
            next_flush: 0,
            suspicion: hang.map(|limit| Suspicion {
                limit,
                backoff: 1,
                oldest: None,
                last_look: 0,
            }),
            looks_back: false,
        }
    }

    /// When a `Tick` is due. A dormant process needs none.
    pub fn deadline(&self) -> Option<u64> {
        (self.state != State::Dormant).then_some(self.next_flush)
    }

    pub fn step(&mut self, command: Command, now: u64, send: &mut impl FnMut(Marker)) {
        match command {
            Command::Attach(vendor) => self.attach(vendor),
            Command::Start(..) if self.ended => {}
            Command::Start(session, outlet) => {
                self.sessions.push(session.clone());
                self.looks_back |= session.interest.meets(Interest::LOOKBACK);
                self.state = State::Recording;
                self.enable();
                send(Marker::Start(session, outlet));
            }
            Command::Flush(id, reply) if self.sessions.iter().any(|session| session.id == id) => {
                self.wait(now, FLUSH_PATIENCE, Some(Marker::Flush(id, reply)), Reply::default());
            }
            Command::Flush(id, reply) => self.join_stop(id, reply),
            Command::Stop(id, reply) => self.stop(id, reply, now),
            Command::Drain(_) if self.state == State::Dormant => {}
            Command::Drain(reply) => self.wait(now, STOP_PATIENCE, None, reply),
            Command::Save(take) if self.state == State::Dormant => send(Marker::Save(take)),
            Command::Save(take) => self.force_after(now, STOP_PATIENCE, Some(Marker::Save(take))),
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
        let stops: Vec<_> = self.sessions.drain(..).map(|session| session.id).collect();
        self.enable();
        self.go_dormant(send);
        stops.into_iter().for_each(|id| send(Marker::Stop(id, Reply::default())));
    }

    fn attach(&mut self, mut vendor: Box<dyn Vendor>) {
        vendor.enable(self.wanted());
        if self.state == State::Dormant {
            vendor.release();
        }
        self.vendors.push(vendor);
    }

    fn wanted(&self) -> Interest {
        self.sessions.iter().map(Session::needs).collect()
    }

    fn enable(&mut self) {
        let wanted = self.wanted();
        self.vendors.iter_mut().for_each(|vendor| vendor.prepare(&self.sessions));
        self.vendors.iter_mut().for_each(|vendor| vendor.enable(wanted));
    }

    fn wait(&mut self, now: u64, patience: u64, marker: Option<Marker>, reply: Reply) {
        let (deadline, force) = (now + patience, Force::Never);
        self.barriers.push(Barrier { asked: now, deadline, marker, _reply: reply, force });
        self.next_flush = now;
    }

    fn force_after(&mut self, now: u64, patience: u64, marker: Option<Marker>) {
        self.wait(now, patience, marker, Reply::default());
        self.barriers.last_mut().into_iter().for_each(|barrier| barrier.force = Force::AtDeadline);
    }

    fn force(&mut self, now: u64, send: &mut impl FnMut(Marker)) {
        if self.looks_back {
            send(Marker::Forcing(now));
        }
        self.vendors.iter_mut().for_each(|vendor| vendor.force_flush());
    }

    fn stop(&mut self, id: SessionId, reply: Reply, now: u64) {
        let Some(index) = self.sessions.iter().position(|session| session.id == id) else {
            return self.join_stop(id, reply);
        };
        self.sessions.remove(index);
        self.enable();
        self.wait(now, STOP_PATIENCE, Some(Marker::Stop(id, reply)), Reply::default());
        if self.sessions.is_empty() {
            self.state = State::Draining { until: now + STOP_PATIENCE };
        }
    }

    /// Answers a request about a session that is already stopping together with that stop.
    fn join_stop(&mut self, id: SessionId, reply: Reply) {
        for barrier in &mut self.barriers {
            if let Some(Marker::Stop(stopping, first)) = &mut barrier.marker
                && *stopping == id
            {
                let both = (first.clone(), reply.clone());
                *first = Reply::new(move || drop(both));
            }
        }
    }

    fn exit(&mut self, reply: Reply, now: u64) {
        self.ended = true;
        let stopping = self.barriers.iter().filter_map(|barrier| match barrier.marker {
            Some(Marker::Stop(id, _)) => Some(id),
            _ => None,
        });
        let all: Vec<_> = stopping.chain(self.sessions.iter().map(|session| session.id)).collect();
        all.into_iter().for_each(|id| self.stop(id, reply.clone(), now));
    }

    fn advance(&mut self, now: u64, send: &mut impl FnMut(Marker)) {
        let due = now >= self.next_flush;
        if due {
            self.vendors.iter_mut().for_each(|vendor| vendor.flush());
            if !self.vendors.iter().any(|vendor| vendor.holds_counters()) {
                self.vendors.iter_mut().for_each(|vendor| vendor.counters_are_free());
            }
        }
        let holding_since = self.vendors.iter().filter_map(|vendor| vendor.holding_since()).min();
        match self.state {
            State::Dormant => {}
            State::Recording => {
                self.pass_barriers(holding_since, now, send);
                if due && self.looks_back {
                    self.report_progress(holding_since, now, send);
                }
            }
            _ if holding_since.is_none() => self.go_dormant(send),
            State::Draining { until } if now >= until => {
                self.force(now, send);
                self.state = State::Forced { until: now + LAST_FORCED_PATIENCE };
            }
            State::Forced { until } if now >= until => self.go_dormant(send),
            State::Draining { .. } | State::Forced { .. } => {}
        }
        if due {
            self.next_flush =
                now + if self.barriers.is_empty() { FLUSH_PERIOD } else { RETRY_PERIOD };
        }
    }

    fn pass_barriers(
        &mut self,
        holding_since: Option<u64>,
        now: u64,
        send: &mut impl FnMut(Marker),
    ) {
        let is_held = |barrier: &Barrier| holding_since.is_some_and(|since| since <= barrier.asked);
        let must_force = |barrier: &Barrier| {
            barrier.force == Force::AtDeadline && now >= barrier.deadline && is_held(barrier)
        };
        if self.barriers.iter().any(must_force) {
            self.force(now, send);
            for barrier in
                self.barriers.iter_mut().filter(|barrier| barrier.force == Force::AtDeadline)
            {
                // Buffers that were handed out since it asked are forced too, and may come late.
                (barrier.force, barrier.asked, barrier.deadline) =
                    (Force::Done, now, now + FORCED_PATIENCE);
            }
        }
        for barrier in
            self.barriers.extract_if(.., |barrier| now >= barrier.deadline || !is_held(barrier))
        {
            // Taking the buffer by force would cost the other sessions their running work.
            if let Some(Marker::Stop(id, _)) = barrier.marker
                && is_held(&barrier)
            {
                send(Marker::Lost(
                    id,
                    Loss { kind: Kind::Unknown, cause: Cause::HeldBack, count: 1 },
                ));
            }
            if let Some(Marker::Flush(..) | Marker::Save(_)) = barrier.marker {
                send(Marker::Asked(barrier.asked));
            }
            barrier.marker.into_iter().for_each(&mut *send);
        }
    }

    /// Not while what was forced may still be on its way, since it is gathered up to this marker.
    fn report_progress(
        &mut self,
        holding_since: Option<u64>,
        now: u64,
        send: &mut impl FnMut(Marker),
    ) {
        if self.barriers.iter().any(|barrier| barrier.force != Force::Never) {
            return;
        }

        send(Marker::Progress(holding_since.unwrap_or(now)));
        if self.suspicion.as_mut().is_some_and(|hang| hang.is_time_to_look(holding_since, now)) {
            self.force_after(now, 0, None);
        }
    }

    fn go_dormant(&mut self, send: &mut impl FnMut(Marker)) {
        self.vendors.iter_mut().for_each(|vendor| vendor.release());
        self.barriers.drain(..).filter_map(|barrier| barrier.marker).for_each(send);
        self.state = State::Dormant;
    }
}
