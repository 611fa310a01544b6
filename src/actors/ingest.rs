//! Turns lanes and vendor buffers into batches of records, and opens and closes the gate.
//!
//! The gate opens only behind a session's start marker, and a flush or stop marker is passed on
//! only behind all that the lanes hold. So no record can miss a session that it was pushed for.

use crate::pipeline::backend::{Decoders, Delivery, Header};
use crate::pipeline::batch::{Batch, Marker};
use crate::pipeline::session::Session;
use crate::sync::{Gate, Lanes, Losses, Reader};
use gputrail_model::interest::Interest;
use gputrail_model::names::Labels;
use gputrail_model::time::MILLISECOND;

/// Nobody wakes ingest, so it polls: often enough to find most of a batch, since a poll starts
/// with cold caches however little it finds.
const BUSY_PERIOD: u64 = 2 * MILLISECOND;
const IDLE_PERIOD: u64 = 32 * MILLISECOND;
/// Records are gathered this long, and an empty batch then tells the later actors the time.
const BATCH_PERIOD: u64 = 100 * MILLISECOND;
/// With no record for this long, nothing waits for a deadline, and the time is told only this often.
const REST_PERIOD: u64 = 1000 * MILLISECOND;

/// The actors after ingest.
pub trait Downstream {
    /// Sends `batch` on and leaves an empty one. It may wait for one to come back; lanes and
    /// buffers then fill, and loss is counted there.
    fn pass(&mut self, batch: &mut Batch);
    /// Announces the sessions that the gate is now open for.
    fn publish(&mut self, sessions: &[Session]);
}

pub struct Ingest {
    gate: &'static Gate,
    reader: Reader,
    losses: &'static Losses,
    decoders: Decoders,
    labels: Labels,
    sessions: Vec<Session>,
    batch: Batch,
    batch_records: usize,
    batch_due: u64,
    /// When a batch last held records, and when one was last passed on.
    last_busy: u64,
    last_pass: u64,
    period: u64,
    next_poll: u64,
}

impl Ingest {
    pub fn new(
        gate: &'static Gate,
        lanes: &'static Lanes,
        losses: &'static Losses,
        decoders: Decoders,
        labels: Labels,
        batch_records: usize,
    ) -> Self {
        Self {
            gate,
            reader: Reader::new(lanes),
            losses,
            decoders,
            labels,
            sessions: Vec::new(),
            batch: Batch::default(),
            batch_records,
            batch_due: 0,
            last_busy: 0,
            last_pass: 0,
            period: BUSY_PERIOD,
            next_poll: 0,
        }
    }

    /// When a `Poll` is due. A dormant process needs none.
    pub fn deadline(&self) -> Option<u64> {
        (!self.sessions.is_empty()).then_some(self.next_poll)
    }

    pub fn step(&mut self, delivery: Delivery, now: u64, out: &mut impl Downstream) {
        match delivery {
            Delivery::Buffer(buffer) => {
                buffer.keep_ahead();
                self.reader.keep_ahead();
                // The lanes come first, so that correlation knows the ranges around this buffer's calls.
                self.read_lanes(now, out);
                self.decoders[buffer.source as usize].buffer(&buffer, &mut self.batch);
                drop(buffer);
                if self.batch.records() >= self.batch_records / 4 * 3 {
                    self.pass(now, out);
                }
            }
            Delivery::Marker(marker) => self.mark(marker, now, out),
            Delivery::Poll => {
                self.reader.keep_ahead();
                self.read_lanes(now, out);
                // Passed between polls, a batch holds the calls of its work, which then need not wait.
                if self.batch.records() >= self.batch_records / 2 {
                    self.pass(now, out);
                }
            }
        }
        if now >= self.batch_due && !self.is_resting(now) {
            self.pass(now, out);
        }
    }

    fn is_resting(&self, now: u64) -> bool {
        self.batch.records() == 0
            && now > self.last_busy + REST_PERIOD
            && now < self.last_pass + REST_PERIOD
    }

    fn mark(&mut self, mut marker: Marker, now: u64, out: &mut impl Downstream) {
        // Only the look-back needs to be told the time while no record comes.
        let lookback =
            self.sessions.iter().find(|it| it.interest.meets(Interest::LOOKBACK)).map(|it| it.id);
        let looks_back = lookback.is_some();
        if matches!(marker, Marker::Progress(_)) && !looks_back && self.is_resting(now) {
            return;
        }
        if let Marker::Stop(id, _) = marker {
            self.sessions.retain(|session| session.id != id);
            self.set_gate(out);
        }
        // The look-back takes a fresh list of the running work with each of these markers. The list is
        // made before the lanes are read, so the end of work that finishes meanwhile comes with it.
        let ends_lookback = matches!(marker, Marker::Stop(id, _) if Some(id) == lookback);
        if ends_lookback || (looks_back && matches!(marker, Marker::Progress(_) | Marker::Save(..)))
        {
            for decoder in &mut self.decoders {
                decoder.list_unfinished(now, &mut self.batch);
            }
        }
        self.read_lanes(now, out);
        let started = match &mut marker {
            Marker::Start(session, _, reply) => Some((session.clone(), std::mem::take(reply))),
            _ => None,
        };
        if started.is_some() && self.sessions.is_empty() {
            // What was gathered so far is left over from an earlier session.
            self.losses.take(drop);
            self.batch.clear();
        }
        self.batch.marker = Some(marker);
        self.batch.as_of = now;
        self.pass(now, out);
        if let Some((session, reply)) = started {
            self.sessions.push(session);
            self.set_gate(out);
            self.period = BUSY_PERIOD;
            self.next_poll = now + BUSY_PERIOD;
            // The start is answered only now that the gate is open.
            drop(reply);
        }
    }

    fn set_gate(&mut self, out: &mut impl Downstream) {
        self.gate.set(self.sessions.iter().map(Session::needs).collect::<Interest>().0);
        out.publish(&self.sessions);
    }

    fn read_lanes(&mut self, now: u64, out: &mut impl Downstream) {
        self.reader.mark();
        // The decoders catch up after the mark, so they know all that the marked records refer to.
        for decoder in &mut self.decoders {
            decoder.refresh(now, &mut self.batch);
        }
        let mut found = 0;
        // A lane's record makes one of a batch's at most.
        let mut room = self.batch_records.saturating_sub(self.batch.records());
        self.reader.drain(|label, records| {
            let source = Header::unpack(label).source;
            let decoder = &mut self.decoders[source as usize];
            let count =
                decoder.lane_records(source, records, room, &mut self.labels, &mut self.batch);
            found += count as u64;
            room -= count;
            if room == 0 {
                out.pass(&mut self.batch);
                room = self.batch_records;
            }
        });
        if found > 0 {
            self.last_busy = now;
        }
        let fitting = self.period * (self.batch_records as u64 / 4 * 3) / u64::max(found, 1);
        self.period = fitting.min(self.period * 2).clamp(BUSY_PERIOD, IDLE_PERIOD);
        self.next_poll = now + self.period;
    }

    fn pass(&mut self, now: u64, out: &mut impl Downstream) {
        self.losses.take(|loss| self.batch.losses.push(loss));
        if self.batch.records() > 0 {
            self.last_busy = now;
        }
        out.pass(&mut self.batch);
        self.last_pass = now;
        self.batch_due = now + BATCH_PERIOD;
    }
}
