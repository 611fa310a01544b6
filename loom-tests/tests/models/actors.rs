//! The shipped control and ingest actors, on one thread, against the program's threads. loom's
//! channel stands in for the mailbox, and a log for the actors after ingest.

use crate::model;
use crate::stand_ins::{Log, Program, SESSION, Seen, attach_stubborn_vendor, start_with_sink};
use gputrail_loom_tests::actors::control::Control;
use gputrail_loom_tests::actors::ingest::Ingest;
use gputrail_loom_tests::pipeline::backend::{Command, Delivery};
use gputrail_loom_tests::pipeline::reply::Reply;
use gputrail_loom_tests::sync::Writer;
use loom::sync::mpsc::{Receiver, channel};
use loom::thread;

struct Actors {
    control: Control,
    ingest: Ingest,
    log: Log,
    now: u64,
}

impl Actors {
    fn new() -> (Self, Program) {
        let (program, ingest) = Program::load();
        (Self { control: Control::new(None), ingest, log: program.log, now: 1 }, program)
    }

    fn step(&mut self, command: Command) {
        self.control.step(command, self.now, &mut |marker| {
            self.ingest.step(Delivery::Marker(marker), self.now, &mut self.log)
        });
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
        actors.step(start_with_sink());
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
        let (mut actors, program) = Actors::new();
        let (commands, mailbox) = channel();
        actors.step(start_with_sink());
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
        let (mut actors, program) = Actors::new();
        let (commands, mailbox) = channel();
        actors.step(attach_stubborn_vendor());
        actors.step(start_with_sink());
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
        for _ in &senders {
            actors.step(mailbox.recv().unwrap());
        }
        for sender in senders {
            sender.join().unwrap();
        }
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
