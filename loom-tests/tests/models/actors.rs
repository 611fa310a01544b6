//! The shipped control and ingest actors, on a thread of their own, against the program's threads.
//! loom's channel stands in for the mailbox, and a list for the actors after ingest.

use crate::{leak, model};
use gputrail_loom_tests::actors::control::Control;
use gputrail_loom_tests::actors::ingest::{Downstream, Ingest};
use gputrail_loom_tests::pipeline::backend::{Command, Decoder, Delivery, Header, Source, Vendor};
use gputrail_loom_tests::pipeline::batch::{Batch, Marker};
use gputrail_loom_tests::pipeline::outlet::{Outlet};
use gputrail_loom_tests::pipeline::reply::{Reply};
use gputrail_loom_tests::pipeline::session::{Session};
use gputrail_loom_tests::sync::{Gate, Lanes, Writer};
use gputrail_model::interest::Interest;
use gputrail_model::names::Labels;
use gputrail_model::records::Edge;
use gputrail_model::session::SessionId;
use gputrail_protocol::settings::Tier;
use loom::sync::mpsc::{Receiver, channel};
use loom::thread;
use std::sync::Mutex;

const SESSION: SessionId = SessionId(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Seen {
    Record(u64),
    Start,
    Flush,
    Stop,
    Answered(&'static str),
}

/// loom runs one thread at a time, so this lock never waits and orders nothing that loom sees.
#[derive(Clone, Copy)]
struct Log(&'static Mutex<Vec<Seen>>);

impl Log {
    fn add(self, seen: Seen) {
        self.0.lock().unwrap().push(seen);
    }

    fn reply(self, request: &'static str) -> Reply {
        Reply::new(move || self.add(Seen::Answered(request)))
    }

    #[track_caller]
    fn expect_order(self, order: &[Seen]) {
        let all = self.0.lock().unwrap().clone();
        assert_eq!(all.into_iter().filter(|seen| order.contains(seen)).collect::<Vec<_>>(), order);
    }
}

impl Downstream for Log {
    fn pass(&mut self, batch: &mut Batch) {
        batch.edges.iter().for_each(|edge| {
            if let Edge::End { id, .. } = edge {
                self.add(Seen::Record(*id))
            }
        });
        match &batch.marker {
            Some(Marker::Start(..)) => self.add(Seen::Start),
            Some(Marker::Flush(..)) => self.add(Seen::Flush),
            Some(Marker::Stop(..)) => self.add(Seen::Stop),
            _ => {}
        }
        batch.clear();
    }

    fn publish(&mut self, _: &[Session]) {}
}

struct Numbers;

impl Decoder for Numbers {
    fn lane_record(&mut self, _: Header, words: &[u64], _: &mut Labels, out: &mut Batch) {
        out.edges.push(Edge::End { time: 0, id: words[0] });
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

/// Holds a buffer until it is forced to give it up.
struct Stubborn(bool);

impl Vendor for Stubborn {
    fn enable(&mut self, _: Interest) {}
    fn force_flush(&mut self) {
        self.0 = false;
    }
    fn holding_since(&self) -> Option<u64> {
        self.0.then_some(0)
    }
}

#[derive(Clone, Copy)]
struct Program {
    gate: &'static Gate,
    lanes: &'static Lanes,
    log: Log,
}

impl Program {
    /// As a callback does it. False if the gate is closed.
    fn push(self, writer: &mut Writer, number: u64) -> bool {
        let label = Header { source: Source::Ranges, kind: 0, detail: 0, thread: 1 }.pack();
        self.gate.open_bits() != 0 && writer.push(self.lanes, 0, label, &[number], &[])
    }
}

struct Actors {
    control: Control,
    ingest: Ingest,
    log: Log,
    now: u64,
}

impl Actors {
    fn new() -> (Self, Program) {
        let (gate, lanes, log) = (
            leak(Gate::closed()),
            leak(Lanes::new(&[Tier { count: 1, words: 8 }])),
            Log(leak(Mutex::default())),
        );
        let ingest = Ingest::new(
            gate,
            lanes,
            leak(Default::default()),
            [(); 4].map(|()| Box::new(Numbers) as _),
            Labels::new(0),
            100,
        );
        (Self { control: Control::new(None), ingest, log, now: 1 }, Program { gate, lanes, log })
    }

    fn step(&mut self, command: Command) {
        self.control.step(command, self.now, &mut |marker| {
            self.ingest.step(Delivery::Marker(marker), self.now, &mut self.log)
        });
    }

    fn start(&mut self) {
        self.step(Command::Start(
            Session {
                id: SESSION,
                trace: 1,
                interest: Interest::RANGES,
                started: 0,
                counters: None,
            },
            Some(Box::new(Nowhere)),
            Reply::default(),
        ));
    }

    fn serve(&mut self, mailbox: &Receiver<Command>, commands: usize) {
        for _ in 0..commands {
            self.ingest.step(Delivery::Poll, self.now, &mut self.log);
            self.step(mailbox.recv().unwrap());
        }
    }
}

#[test]
fn a_record_let_through_the_gate_comes_after_its_sessions_start() {
    model(|| {
        let (mut actors, program) = Actors::new();
        let callback = thread::spawn(move || program.push(&mut Writer::new(), 1));
        actors.start();
        let pushed = callback.join().unwrap();
        actors.step(Command::Stop(SESSION, Reply::default()));
        let order = if pushed {
            &[Seen::Start, Seen::Record(1), Seen::Stop][..]
        } else {
            &[Seen::Start, Seen::Stop]
        };
        program.log.expect_order(order);
        assert_eq!(program.gate.open_bits(), 0);
    });
}

#[test]
fn all_that_was_pushed_before_a_flush_goes_before_its_reply() {
    model(|| {
        let ((mut actors, program), (commands, mailbox)) = (Actors::new(), channel());
        actors.start();
        let application = thread::spawn(move || {
            let mut writer = Writer::new();
            assert!(program.push(&mut writer, 1) && program.push(&mut writer, 2));
            assert!(commands.send(Command::Flush(SESSION, program.log.reply("flush"))).is_ok());
            assert!(program.push(&mut writer, 3));
        });
        actors.serve(&mailbox, 1);
        application.join().unwrap();
        actors.step(Command::Stop(SESSION, Reply::default()));
        program.log.expect_order(&[
            Seen::Record(1),
            Seen::Record(2),
            Seen::Flush,
            Seen::Answered("flush"),
        ]);
        program.log.expect_order(&[Seen::Record(1), Seen::Record(2), Seen::Record(3), Seen::Stop]);
    });
}

#[test]
fn stop_flush_and_exit_are_each_answered_after_the_data() {
    model(|| {
        let ((mut actors, program), (commands, mailbox)) = (Actors::new(), channel());
        actors.step(Command::Attach(Box::new(Stubborn(true)), Reply::default()));
        actors.start();
        assert!(program.push(&mut Writer::new(), 1));
        let reply = |request| program.log.reply(request);
        let requests = [
            Command::Stop(SESSION, reply("stop")),
            Command::Flush(SESSION, reply("flush")),
            Command::Exit(reply("exit")),
        ];
        let senders = requests.map(|request| {
            let commands = commands.clone();
            thread::spawn(move || assert!(commands.send(request).is_ok()))
        });
        (0..3).for_each(|_| actors.step(mailbox.recv().unwrap()));
        senders.into_iter().for_each(|sender| sender.join().unwrap());
        while let Some(deadline) = actors.control.deadline() {
            assert!(deadline < 2_000_000_000, "the stop never ends");
            // Two ticks reach the deadline, where the real period would take eighty.
            actors.now = deadline + 400_000_000;
            actors.step(Command::Tick);
        }
        for request in ["stop", "exit"] {
            program.log.expect_order(&[Seen::Record(1), Seen::Stop, Seen::Answered(request)]);
        }
        program.log.expect_order(&[Seen::Record(1), Seen::Answered("flush")]);
        assert_eq!(program.gate.open_bits(), 0);
    });
}
