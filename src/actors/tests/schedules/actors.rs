//! All six actors, with plain queues between them, so that any one can be stepped at any time.

use super::meter::OrderLink;
use super::world::{Records, Shared, leak};
use crate::actors::control::Control;
use crate::actors::correlation::Correlation;
use crate::actors::counters::Counters;
use crate::actors::emitter::Emitter;
use crate::actors::ingest::{Downstream, Ingest};
use crate::actors::recorder::Recorder;
use crate::pipeline::backend::{Command, Delivery, Source};
use crate::pipeline::batch::Batch;
use crate::pipeline::meter::Order;
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::proto::fixtures::{launch_function, process};
use crate::sync::{Gate, Lanes};
use gputrail_model::loss::Kind;
use gputrail_model::names::Labels;
use gputrail_model::records::OutOfBand;
use gputrail_model::session::SessionId;
use gputrail_protocol::settings::Tier;
use std::collections::VecDeque;

const FIRST_SESSION: SessionId = SessionId(0);

#[derive(Clone, Copy)]
pub enum Actor {
    Control,
    Counters,
    Ingest,
    Correlation,
    Recorder,
    Emitter,
}

impl Actor {
    pub const ALL: [Self; 6] = [
        Self::Control,
        Self::Counters,
        Self::Ingest,
        Self::Correlation,
        Self::Recorder,
        Self::Emitter,
    ];
}

#[derive(Default)]
pub struct AfterIngest {
    batches: VecDeque<Batch>,
    /// The sessions that the gate is open for.
    pub sessions: Vec<Session>,
}

impl Downstream for AfterIngest {
    fn pass(&mut self, batch: &mut Batch) {
        self.batches.push_back(std::mem::take(batch));
    }

    fn publish(&mut self, sessions: &[Session]) {
        self.sessions = sessions.to_vec();
    }
}

pub struct Actors {
    shared: Shared,
    pub gate: &'static Gate,
    pub lanes: &'static Lanes,
    pub mailbox: VecDeque<Command>,
    pub control: Control,
    pub counters: Counters,
    pub ingest: Ingest,
    pub after_ingest: AfterIngest,
    correlation: Correlation,
    to_recorder: VecDeque<Batch>,
    pub recorder: Option<Recorder>,
    to_emitter: VecDeque<Batch>,
    emitter: Emitter,
    /// The first session's readings that have reached the emitter, or that it was told are lost.
    pub readings: u64,
}

impl Actors {
    /// Every table and chunk is tiny, so that a short run meets its bound.
    pub fn new(shared: &Shared) -> Self {
        let gate = leak(Gate::closed());
        let lanes = leak(Lanes::new(&[Tier { count: 1, words: 16 }]));
        let function = launch_function();
        let decoders =
            Source::ALL.map(|_| Box::new(Records { shared: shared.clone(), function }) as _);
        let order_link = OrderLink { shared: shared.clone(), counting: Vec::new() };
        shared.order(Order::Attach(Box::new(shared.clone())));
        let hang_limit = shared.world().hang_limit;
        Self {
            shared: shared.clone(),
            gate,
            lanes,
            mailbox: VecDeque::from([
                Command::Attach(Box::new(order_link), Reply::default()),
                Command::Attach(Box::new(shared.clone()), Reply::default()),
            ]),
            control: Control::new(hang_limit),
            counters: Counters::default(),
            ingest: Ingest::new(gate, lanes, shared.losses, decoders, Labels::new(0), 4),
            after_ingest: AfterIngest::default(),
            correlation: Correlation::new(4096),
            to_recorder: VecDeque::new(),
            recorder: None,
            to_emitter: VecDeque::new(),
            emitter: Emitter::new(process(), 300, 6),
            readings: 0,
        }
    }

    /// Steps an actor with a message, or at its deadline. None if it had nothing to do.
    pub fn step(&mut self, actor: Actor) -> Option<()> {
        let now = self.shared.now();
        let is_due = |deadline: Option<u64>| deadline.is_some_and(|deadline| deadline <= now);
        match actor {
            Actor::Control => {
                let tick = is_due(self.control.deadline()).then_some(Command::Tick);
                let command = self.mailbox.pop_front().or(tick)?;
                self.control.step(command, now, &mut |marker| {
                    self.shared.world().deliveries.push_back(Delivery::Marker(marker))
                });
            }
            Actor::Counters => {
                let tick = is_due(self.counters.deadline()).then_some((now, Order::Tick));
                let (_, order) = self.shared.world().orders.pop_front().or(tick)?;
                self.counters.step(order, now, &mut self.shared);
            }
            Actor::Ingest => {
                let poll = is_due(self.ingest.deadline()).then_some(Delivery::Poll);
                let delivery = self.shared.world().deliveries.pop_front().or(poll)?;
                self.ingest.step(delivery, now, &mut self.after_ingest);
            }
            Actor::Correlation => {
                let mut batch = self.after_ingest.batches.pop_front()?;
                self.correlation.step(&mut batch, now);
                self.to_recorder.push_back(batch);
            }
            Actor::Recorder => {
                let mut batch = self.to_recorder.pop_front()?;
                if let Some(recorder) = &mut self.recorder {
                    recorder.step(&mut batch, now);
                }
                self.to_emitter.push_back(batch);
            }
            Actor::Emitter => {
                let mut batch = self.to_emitter.pop_front()?;
                self.readings += first_sessions_readings(&batch);
                self.emitter.step(&mut batch, now);
            }
        }
        Some(())
    }

    /// Steps the actors until none has anything to do.
    pub fn settle(&mut self) {
        while Actor::ALL.into_iter().filter_map(|actor| self.step(actor)).count() > 0 {}
    }
}

/// With those that are counted as lost.
pub fn first_sessions_readings(batch: &Batch) -> u64 {
    let mut readings: Vec<_> = batch.measured.iter().flat_map(|it| &it.readings).collect();
    for record in &batch.out_of_band {
        if let OutOfBand::Samples(samples) = record {
            readings.extend(samples.iter().map(|sample| &sample.reading));
        }
    }
    readings.retain(|reading| reading.view.session == FIRST_SESSION);
    readings.len() as u64 + lost(batch, Kind::Counters)
}

pub fn lost(batch: &Batch, kind: Kind) -> u64 {
    batch.losses.iter().filter(|loss| loss.kind == kind).map(|loss| loss.count).sum()
}
