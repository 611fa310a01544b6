//! What each actor's thread does: it waits for a message or a deadline, and steps its actor.

use super::links::{self, Fork, MarkerLink, RingStart, Stage};
use crate::actors::control::Control;
use crate::actors::correlation::Correlation;
use crate::actors::counters::{Counters, Results};
use crate::actors::emitter::Emitter;
use crate::actors::ingest::{Downstream, Ingest};
use crate::actors::recorder::Recorder;
use crate::actors::tally::Tally;
use crate::host::threads::{contained, locked};
use crate::host::waiting::wait_until;
use crate::host::{log, table};
use crate::pipeline::backend::{Command, Delivery};
use crate::pipeline::batch::Batch;
use crate::pipeline::meter::{Envelope, Order};
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::tap::{self, Tap};
use crossbeam_channel::Receiver;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::records::OutOfBand;
use gputrail_model::time::SECOND;
use gputrail_protocol::control::status::Figures;
use gputrail_protocol::host::clock;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How often a dormant control repeats a stop that found ingest's inbox full.
const MISSED_STOP_PERIOD: u64 = SECOND;

fn until(deadline: u64) -> Duration {
    Duration::from_nanos(deadline.saturating_sub(clock::now()))
}

/// None if the deadline comes first.
fn receive<T>(mailbox: &flume::Receiver<T>, deadline: Option<u64>) -> Option<T> {
    match deadline {
        Some(deadline) => mailbox.recv_timeout(until(deadline)).ok(),
        None => mailbox.recv().ok(),
    }
}

/// Takes the messages of an actor that has ended. Dropping one answers it, or frees its buffer.
fn discard<T>(messages: impl IntoIterator<Item = T>) {
    for message in messages {
        drop(message);
    }
}

pub fn control(mut control: Control, mailbox: &flume::Receiver<Command>, mut ingest: MarkerLink) {
    contained(|| {
        loop {
            let retry = ingest.has_missed_stops().then(|| clock::now() + MISSED_STOP_PERIOD);
            let command = receive(mailbox, control.deadline().or(retry)).unwrap_or(Command::Tick);
            // The allocator can only shut the gate, so the vendors are turned off from here.
            if tap::GATE.is_shut() {
                return;
            }
            ingest.repeat_missed_stops();
            control.step(command, clock::now(), &mut |marker| ingest.send(marker));
        }
    });
    contained(|| control.abandon(&mut |marker| ingest.send(marker)));
    drop(control);
    discard(mailbox);
}

/// The later actors and the callbacks, as ingest reaches them.
pub struct AfterIngest {
    pub ring: RingStart,
    pub tap: &'static Tap,
}

impl Downstream for AfterIngest {
    fn pass(&mut self, batch: &mut Batch) {
        self.ring.pass(batch);
    }

    fn publish(&mut self, sessions: &[Session]) {
        self.tap.sessions.store(Arc::new(sessions.to_vec()));
        log::note(format!("sessions recording: {}", sessions.len()));
    }
}

pub fn ingest(mut ingest: Ingest, inbox: &Receiver<Delivery>, mut downstream: AfterIngest) {
    let gathering = downstream.tap.memory.gathering();
    contained(move || {
        loop {
            let delivery = links::receive(inbox, ingest.deadline().map(until));
            let was_buffer = matches!(delivery, Some(Delivery::Buffer(_)));
            ingest.step(delivery.unwrap_or(Delivery::Poll), clock::now(), &mut downstream);
            // More buffers gather during this nap, so that not each of them has to wake the thread.
            if was_buffer && inbox.is_empty() {
                std::thread::sleep(ingest.deadline().map_or(Duration::ZERO, until).min(gathering));
            }
        }
    });
    discard(inbox);
}

impl Results for &Tap {
    fn send(&mut self, record: OutOfBand) {
        let Err(refused) = self.out_of_band.try_send(record) else { return };
        // Only samples are counted here. Correlation counts a kernel whose values never come.
        if let OutOfBand::Samples(samples) = refused.into_inner() {
            self.lose(Cause::Overload, samples.len() as u64);
        }
    }

    fn lose(&mut self, cause: Cause, count: u64) {
        self.losses.add(Kind::Counters, cause, count);
    }

    fn say(&mut self, line: String) {
        log::say(line);
    }
}

pub fn counters(orders: &flume::Receiver<Envelope>, mut tap: &Tap) {
    contained(|| {
        let mut counters = Counters::default();
        loop {
            let envelope = receive(orders, counters.deadline());
            let (order, reply) = envelope.unwrap_or((Order::Tick, Reply::default()));
            counters.step(order, clock::now(), &mut tap);
            drop(reply);
        }
    });
    discard(orders);
}

pub fn correlation(mut correlation: Correlation, stage: &Stage, figures: &Mutex<Figures>) {
    let mut tally = Tally::default();
    stage.run(|batch| {
        let now = clock::now();
        correlation.step(batch, now);
        tally.step(batch, now, &mut locked(figures));
    });
}

pub fn recorder(mut recorder: Recorder, fork: &Fork, figures: &Mutex<Figures>) {
    fork.run(|batch| {
        let now = clock::now();
        recorder.step(batch, now);
        let window = &recorder.window;
        locked(figures).window = Some((now.saturating_sub(window.since), window.bytes()));
    });
}

/// The emitter pauses for up to `sink_patience` for sinks that are merely slower than a burst. The
/// lanes and the vendors' buffers hold the records meanwhile.
pub fn emitter(
    mut emitter: Emitter,
    stage: &Stage,
    figures: &Mutex<Figures>,
    sink_patience: Duration,
) {
    contained(move || {
        // The emitter opens files in /proc for the names of threads.
        table::leave_hosts();
        let mut sinks_are_stuck = false;
        stage.run(|batch| {
            let patience = if sinks_are_stuck { Duration::ZERO } else { sink_patience };
            let has_room = || !emitter.all_sinks_are_nearly_full();
            sinks_are_stuck = !wait_until(Instant::now() + patience, has_room);
            emitter.step(batch, clock::now());
            let refused = emitter.take_refused();
            if refused > 0 {
                locked(figures).lost += refused;
            }
        });
        emitter.close(clock::now());
    });
    stage.run_empty();
}
