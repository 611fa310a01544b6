//! The shipped actors on threads of their own, joined by the shipped links.

use crate::stand_ins::{
    Log, Program, SESSION, Seen, attach_stubborn_vendor, start_lookback, start_with_sink,
};
use crate::{model, model_within};
use crossbeam_channel::{Receiver, Sender, bounded};
use gputrail_loom_tests::actors::control::Control;
use gputrail_loom_tests::actors::ingest::{Downstream, Ingest};
use gputrail_loom_tests::actors::recorder::window::Window;
use gputrail_loom_tests::actors::recorder::{Event, Recorder};
use gputrail_loom_tests::links::{MarkerLink, Ring, RingStart};
use gputrail_loom_tests::pipeline::backend::{Command, Delivery};
use gputrail_loom_tests::pipeline::batch::Batch;
use gputrail_loom_tests::pipeline::reply::Reply;
use gputrail_loom_tests::pipeline::session::Session;
use gputrail_loom_tests::sync::Writer;
use gputrail_model::interest::Interest;
use gputrail_model::session::Extent;
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::settings::trigger::Triggers;
use loom::thread::{self, JoinHandle};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const NOW: u64 = 1;
/// loom's usual stack is too small for the actors when they are built without optimisation.
const STACK_BYTES: usize = 64 << 10;

fn spawn(body: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    thread::Builder::new().stack_size(STACK_BYTES).spawn(body).unwrap()
}

struct IntoRing(RingStart);

impl Downstream for IntoRing {
    fn pass(&mut self, batch: &mut Batch) {
        self.0.pass(batch);
    }

    fn publish(&mut self, _: &[Session]) {}
}

/// Steps both actors on this thread, as the library does for its first session.
fn obey(command: Command, control: &mut Control, ingest: &mut Ingest, out: &mut impl Downstream) {
    control.step(command, NOW, &mut |marker| ingest.step(Delivery::Marker(marker), NOW, out));
}

fn spawn_ingest(
    mut ingest: Ingest,
    inbox: Receiver<Delivery>,
    mut out: impl Downstream + Send + 'static,
) -> JoinHandle<()> {
    spawn(move || {
        while let Ok(delivery) = inbox.recv() {
            ingest.step(delivery, NOW, &mut out);
        }
    })
}

/// A reply that a thread can wait for. If it never comes, loom reports a deadlock.
fn awaited(request: &'static str, log: Log, answers: &Sender<()>) -> Reply {
    let answers = answers.clone();
    Reply::new(move || {
        log.add(Seen::Answered(request));
        if !std::thread::panicking() {
            let _ = answers.send(());
        }
    })
}

#[test]
fn a_dropped_marker_is_answered_and_its_session_still_stops() {
    static STOP_WAS_DROPPED: AtomicBool = AtomicBool::new(false);
    static STOP_GOT_THROUGH: AtomicBool = AtomicBool::new(false);
    model(|| {
        let (program, mut ingest) = Program::load();
        let mut log = program.log;
        let mut control = Control::new(None);
        obey(start_with_sink(), &mut control, &mut ingest, &mut log);
        let (deliveries, inbox) = bounded(2);
        let ingest = spawn_ingest(ingest, inbox, log);

        let mut link = MarkerLink::new(deliveries);
        assert!(program.push(&mut Writer::new(), 1));
        control.step(Command::Flush(SESSION, log.reply("flush")), NOW, &mut |it| link.send(it));
        control.step(Command::Stop(SESSION, log.reply("stop")), NOW, &mut |it| link.send(it));
        let was_dropped = link.has_missed_stops();
        assert!(!was_dropped || log.has(Seen::Answered("stop")));
        while link.has_missed_stops() {
            thread::yield_now();
            link.repeat_missed_stops();
        }
        drop(link);
        ingest.join().unwrap();

        assert_eq!(program.gate.open_bits(), 0);
        log.expect_order(&[Seen::Start, Seen::Record(1), Seen::Stop]);
        log.expect_order(&[Seen::Record(1), Seen::Flush, Seen::Answered("flush")]);
        if was_dropped {
            STOP_WAS_DROPPED.store(true, Relaxed);
        } else {
            STOP_GOT_THROUGH.store(true, Relaxed);
            log.expect_order(&[Seen::Stop, Seen::Answered("stop")]);
        }
    });
    assert!(STOP_WAS_DROPPED.load(Relaxed) && STOP_GOT_THROUGH.load(Relaxed));
}

#[test]
fn a_session_with_a_sink_reaches_the_last_stage_and_is_answered_there() {
    model_within(2, || {
        let (program, mut ingest) = Program::load();
        let log = program.log;
        let (start, mut ring) = Ring::begin(3);
        let fork = ring.add_fork();
        let last = ring.close();
        let recorder = spawn(move || fork.run(|_| {}));
        let emitter = spawn(move || {
            last.run(|batch| {
                log.add_batch(batch);
                batch.marker = None;
            })
        });

        let (answers, answered) = bounded(1);
        let mut out = IntoRing(start);
        let mut control = Control::new(None);
        obey(start_with_sink(), &mut control, &mut ingest, &mut out);
        assert!(program.push(&mut Writer::new(), 1));
        let stop = Command::Stop(SESSION, awaited("stop", log, &answers));
        obey(stop, &mut control, &mut ingest, &mut out);
        answered.recv().unwrap();
        log.expect_order(&[Seen::Start, Seen::Record(1), Seen::Stop, Seen::Answered("stop")]);

        drop(out);
        recorder.join().unwrap();
        emitter.join().unwrap();
    });
}

#[test]
fn exit_is_answered_after_the_last_actor_has_panicked() {
    model(|| {
        let (program, mut ingest) = Program::load();
        let (start, ring) = Ring::begin(2);
        let last = ring.close();
        let emitter = spawn(move || last.run_empty());

        let (answers, answered) = bounded(1);
        let mut out = IntoRing(start);
        let mut control = Control::new(None);
        obey(start_with_sink(), &mut control, &mut ingest, &mut out);
        let exit = Command::Exit(awaited("exit", program.log, &answers));
        obey(exit, &mut control, &mut ingest, &mut out);
        answered.recv().unwrap();
        assert_eq!(program.gate.open_bits(), 0);

        drop(out);
        emitter.join().unwrap();
    });
}

#[derive(Clone, Copy)]
enum Turn {
    Save,
    Stop,
    Exit,
    /// Time passes until control is dormant.
    Wait,
}

fn recorder(log: Log) -> Recorder {
    let window = Window::new(Interest::RANGES, 60 * SECOND, 1 << 20, 0);
    let tell = move |event| {
        if let Event::Stopped(_reply) = event {
            log.add(Seen::Stop);
        }
    };
    Recorder::new(SESSION, window, Triggers::default(), Box::new(tell))
}

fn save(log: Log, reply: Reply) -> Command {
    Command::Save(Box::new(move |window| {
        window.replay(Extent { from: 0, until: u64::MAX }, &mut |batch, _| {
            for mark in &batch.marks {
                log.add(Seen::Saved(mark.time));
            }
            true
        });
        drop(reply);
    }))
}

/// Control, ingest and the recorder each have a thread, and the vendor holds a buffer back.
fn save_stop_and_exit(turns: &[Turn]) {
    let (program, mut ingest) = Program::load();
    let log = program.log;
    let (start, mut ring) = Ring::begin(2);
    let fork = ring.add_fork();
    let mut out = IntoRing(start);
    let mut control = Control::new(None);
    control.step(attach_stubborn_vendor(), NOW, &mut |_| unreachable!());

    let (deliveries, inbox) = bounded(16);
    let mut link = MarkerLink::new(deliveries);
    let mut first_markers = Vec::new();
    control.step(start_lookback(), NOW, &mut |marker| first_markers.push(marker));
    ingest.step(Delivery::Marker(first_markers.remove(0)), NOW, &mut out);
    assert!(program.push(&mut Writer::new(), 1));
    let ingest = spawn_ingest(ingest, inbox, out);
    let recorder = spawn(move || {
        let mut recorder = recorder(log);
        fork.run(|batch| recorder.step(batch, NOW));
    });

    let (answers, answered) = bounded(3);
    let mut now = NOW;
    for turn in turns {
        let command = match turn {
            Turn::Save => save(log, awaited("save", log, &answers)),
            Turn::Stop => Command::Stop(SESSION, awaited("stop", log, &answers)),
            Turn::Exit => Command::Exit(awaited("exit", log, &answers)),
            Turn::Wait => {
                while let Some(deadline) = control.deadline() {
                    assert!(deadline < 2 * SECOND, "the stop never ends");
                    // One tick reaches the deadline, where the real period would take eighty.
                    now = deadline + 800 * MILLISECOND;
                    control.step(Command::Tick, now, &mut |marker| link.send(marker));
                }
                continue;
            }
        };
        control.step(command, now, &mut |marker| link.send(marker));
    }
    for _request in 0..3 {
        answered.recv().unwrap();
    }
    log.expect_order(&[Seen::Saved(1), Seen::Answered("save")]);
    log.expect_order(&[Seen::Stop, Seen::Answered("stop")]);
    log.expect_order(&[Seen::Stop, Seen::Answered("exit")]);
    assert_eq!(program.gate.open_bits(), 0);

    drop((link, ring));
    ingest.join().unwrap();
    recorder.join().unwrap();
}

/// The mailbox puts racing requests in some order. These are a save before, between and after the
/// other two, and one that comes when all is over.
#[test]
fn a_save_gets_the_window_whatever_a_stop_and_an_exit_do() {
    use Turn::*;
    for turns in [
        [Save, Stop, Exit, Wait],
        [Exit, Save, Stop, Wait],
        [Stop, Exit, Save, Wait],
        [Exit, Stop, Wait, Save],
    ] {
        model_within(2, move || save_stop_and_exit(&turns));
    }
}

#[test]
fn a_marker_that_skips_the_emitter_is_answered_at_once() {
    model(|| {
        let (program, mut ingest) = Program::load();
        let (start, mut ring) = Ring::begin(2);
        let fork = ring.add_fork();
        let recorder = spawn(move || fork.run(|_| {}));

        let (answers, answered) = bounded(1);
        let mut out = IntoRing(start);
        let mut control = Control::new(None);
        obey(start_lookback(), &mut control, &mut ingest, &mut out);
        let exit = Command::Exit(awaited("exit", program.log, &answers));
        obey(exit, &mut control, &mut ingest, &mut out);
        answered.recv().unwrap();
        assert_eq!(program.gate.open_bits(), 0);

        drop(out);
        recorder.join().unwrap();
    });
}
