//! What surrounds the shipped actors in their models: a program, a vendor, a sink, and a log of all
//! that happens.

use crate::leak;
use gputrail_loom_tests::actors::ingest::{Downstream, Ingest};
use gputrail_loom_tests::pipeline::backend::{Command, Decoder, Header, Source, Vendor};
use gputrail_loom_tests::pipeline::batch::{Batch, Marker};
use gputrail_loom_tests::pipeline::outlet::Outlet;
use gputrail_loom_tests::pipeline::reply::Reply;
use gputrail_loom_tests::pipeline::session::Session;
use gputrail_loom_tests::sync::{Gate, Lanes, Writer};
use gputrail_model::interest::Interest;
use gputrail_model::names::{Labels, Name};
use gputrail_model::records::{Label, Mark};
use gputrail_model::session::SessionId;
use gputrail_protocol::settings::Tier;
use std::sync::Mutex;

pub const SESSION: SessionId = SessionId(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seen {
    Record(u64),
    Start,
    Flush,
    Stop,
    /// A record in a saved window.
    Saved(u64),
    Answered(&'static str),
}

/// loom runs one thread at a time, so this lock never waits and orders nothing that loom sees.
#[derive(Clone, Copy)]
pub struct Log(&'static Mutex<Vec<Seen>>);

impl Log {
    pub fn add(self, seen: Seen) {
        self.0.lock().unwrap().push(seen);
    }

    pub fn add_batch(self, batch: &Batch) {
        for mark in &batch.marks {
            self.add(Seen::Record(mark.time));
        }
        match &batch.marker {
            Some(Marker::Start(..)) => self.add(Seen::Start),
            Some(Marker::Flush(..)) => self.add(Seen::Flush),
            Some(Marker::Stop(..)) => self.add(Seen::Stop),
            _ => {}
        }
    }

    pub fn reply(self, request: &'static str) -> Reply {
        Reply::new(move || self.add(Seen::Answered(request)))
    }

    pub fn has(self, seen: Seen) -> bool {
        self.0.lock().unwrap().contains(&seen)
    }

    /// Each of these was seen once, and in this order.
    #[track_caller]
    pub fn expect_order(self, order: &[Seen]) {
        let mut all = self.0.lock().unwrap().clone();
        all.retain(|seen| order.contains(seen));
        assert_eq!(all, order);
    }
}

impl Downstream for Log {
    fn pass(&mut self, batch: &mut Batch) {
        self.add_batch(batch);
        batch.clear();
    }

    fn publish(&mut self, _: &[Session]) {}
}

/// A record is a number, and becomes a mark at that time.
struct Numbers;

impl Decoder for Numbers {
    fn lane_record(&mut self, _: Header, words: &[u64], _: &mut Labels, out: &mut Batch) {
        let label = Label { name: Name::new("mark"), domain: None };
        let category = Interest::RANGES;
        out.marks.push(Mark { time: words[0], thread: 1, category, label, detail: None });
    }
}

struct Nowhere;

impl Outlet for Nowhere {
    fn sequence(&self) -> Option<u32> {
        None
    }
    fn needs_restart(&mut self, _: bool) -> bool {
        false
    }
    fn is_behind(&self) -> bool {
        false
    }
    fn offer(&mut self, _: &mut Vec<u8>) -> bool {
        false
    }
    fn flush(&mut self, _: Reply) {}
    fn close(&mut self, _: Vec<u8>, _: Reply) {}
}

fn session(interest: Interest) -> Session {
    Session { id: SESSION, trace: 1, interest, started: 0, counters: None, ranges: None }
}

pub fn start_with_sink() -> Command {
    Command::Start(session(Interest::RANGES), Some(Box::new(Nowhere)), Reply::default())
}

pub fn start_lookback() -> Command {
    Command::Start(session(Interest::RANGES.with(Interest::LOOKBACK)), None, Reply::default())
}

/// Holds a buffer until it is forced to give it up.
struct Stubborn {
    is_holding: bool,
}

impl Vendor for Stubborn {
    fn enable(&mut self, _: Interest) {}
    fn force_flush(&mut self) {
        self.is_holding = false;
    }
    fn holding_since(&self) -> Option<u64> {
        self.is_holding.then_some(0)
    }
}

pub fn attach_stubborn_vendor() -> Command {
    Command::Attach(Box::new(Stubborn { is_holding: true }), Reply::default())
}

#[derive(Clone, Copy)]
pub struct Program {
    pub gate: &'static Gate,
    lanes: &'static Lanes,
    pub log: Log,
}

impl Program {
    pub fn load() -> (Self, Ingest) {
        let gate = leak(Gate::closed());
        let lanes = leak(Lanes::new(&[Tier { count: 1, words: 8 }]));
        let decoders = Source::ALL.map(|_| Box::new(Numbers) as _);
        let losses = leak(Default::default());
        let ingest = Ingest::new(gate, lanes, losses, decoders, Labels::new(0), 100);
        (Self { gate, lanes, log: Log(leak(Mutex::default())) }, ingest)
    }

    /// As a callback does it. False if the gate is closed.
    pub fn push(self, writer: &mut Writer, number: u64) -> bool {
        let label = Header { source: Source::Ranges, kind: 0, detail: 0, thread: 1 }.pack();
        self.gate.open_bits() != 0 && writer.push(self.lanes, 0, label, &[number], &[])
    }
}
