//! The actors, stepped in seeded random orders on simulated time. Whatever the order, each record is
//! written or counted as lost, and each request is answered in time.

mod actors;
mod meter;
mod world;

use crate::actors::recorder::Recorder;
use crate::actors::recorder::window::Window;
use crate::pipeline::backend::{Command, Header, Source};
use crate::pipeline::batch::Saved;
use crate::pipeline::meter::{Collected, Enquiry, Order, Site};
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::proto::fixtures::PLATFORM;
use crate::sync::Writer;
use actors::{Actor, Actors, first_sessions_readings, lost};
use gputrail_model::counters::request::{CounterRequest, KernelFilter};
use gputrail_model::counters::{LaunchId, Mode};
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::records::OutOfBand;
use gputrail_model::session::{Extent, SessionId};
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::settings::trigger::Triggers;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use world::{BUFFERS, HeldBuffer, Shared, Sink, Trace};

const EXIT_PATIENCE: u64 = 2 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
enum FirstSession {
    /// It may be stopped like any other.
    Passing,
    /// It lasts until exit, and must then account for everything.
    Lasting,
    /// The same, with a window in place of a sink.
    Lookback,
}

/// What is written, or counted as lost.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Accounted {
    calls: u64,
    kernels: u64,
    readings: u64,
}

/// The calls and kernels of a trace.
fn in_trace(trace: &Trace) -> Accounted {
    let Ok(report) = gputrail_cli::report::read_from(&trace.bytes[..]) else {
        return Accounted::default();
    };
    let is_expected = |warning: &String| warning.starts_with("Whole buffers");
    assert!(report.warnings.iter().all(is_expected), "{:?}", report.warnings);
    let lost = |kind: Kind| {
        let losses = report.losses.iter().filter(|loss| loss.kind == kind.name());
        losses.map(|loss| loss.count).sum::<u64>()
    };
    let calls = report.api_calls + lost(Kind::Call);
    Accounted { calls, kernels: report.kernels + lost(Kind::Kernel), readings: 0 }
}

fn in_window(window: Box<dyn Saved>) -> Accounted {
    let mut found = Accounted::default();
    window.replay(Extent { from: 0, until: u64::MAX }, &mut |batch, _| {
        found.calls += batch.calls.len() as u64 + lost(batch, Kind::Call);
        found.kernels +=
            (batch.work.len() + batch.measured.len()) as u64 + lost(batch, Kind::Kernel);
        found.readings += first_sessions_readings(batch);
        true
    });
    found
}

#[derive(Default)]
struct Owed {
    /// While the session was recording, and had not been asked to stop.
    launches: u64,
    is_stopping: bool,
}

/// A save that was asked for, and the least that it must hold.
struct Save {
    window: mpsc::Receiver<Accounted>,
    calls: u64,
    kernels: u64,
}

struct Run {
    first: FirstSession,
    counters: Option<Mode>,
    shared: Shared,
    actors: Actors,
    writer: Writer,
    /// When each kernel that was launched ends.
    kernel_ends: Vec<u64>,
    /// By session.
    owed: Vec<Owed>,
    saves: Vec<Save>,
}

impl Run {
    fn new(first: FirstSession, counters: Option<Mode>) -> Self {
        let shared = Shared::new();
        shared.world().now = SECOND;
        shared.world().hang_limit = (first == FirstSession::Lookback).then_some(SECOND);
        let mut run = Self {
            first,
            counters,
            actors: Actors::new(&shared),
            shared,
            writer: Writer::new(),
            kernel_ends: Vec::new(),
            owed: Vec::new(),
            saves: Vec::new(),
        };
        run.start(counters);
        run.actors.settle();
        if counters == Some(Mode::PerKernel) {
            run.ask_for_plan();
        }
        run
    }

    fn launches(&self) -> u64 {
        self.kernel_ends.len() as u64
    }

    fn start(&mut self, counters: Option<Mode>) {
        let index = self.owed.len();
        self.owed.push(Owed::default());
        self.shared.world().traces.push(Trace::default());
        let counted = match counters {
            Some(Mode::PerKernel) => PLATFORM.kernel_counters,
            Some(Mode::Periodic) => PLATFORM.samples,
            None => Interest::NONE,
        };
        let request = |mode| CounterRequest {
            names: vec![meter::COUNTER.into()],
            ids: Vec::new(),
            kernels: (mode == Mode::PerKernel).then(KernelFilter::default),
            period: 10 * MILLISECOND,
        };
        let mut session = Session {
            id: SessionId(index as u64),
            trace: index as u64,
            interest: PLATFORM.work.with(Interest::CUDA_RUNTIME).with(counted),
            started: self.shared.now(),
            counters: counters.map(request).map(Arc::new),
            ranges: None,
        };
        let start = if index == 0 && self.first == FirstSession::Lookback {
            session.interest = session.interest.with(Interest::LOOKBACK);
            self.actors.recorder = Some(self.recorder_for(&session));
            Command::Start(session, None, Reply::default())
        } else {
            let sink = Sink { shared: self.shared.clone(), session: index };
            Command::Start(session, Some(Box::new(sink)), Reply::default())
        };
        self.actors.mailbox.push_back(start);
    }

    fn recorder_for(&self, session: &Session) -> Recorder {
        let window = Window::new(session.interest, 60 * SECOND, 4 << 20, session.started);
        Recorder::new(session.id, window, Triggers::default(), Box::new(drop))
    }

    fn ask_for_plan(&mut self) {
        let shared = self.shared.clone();
        self.shared.order(Order::Enquire(Enquiry {
            platform: &PLATFORM,
            site: Site::default(),
            symbol: Box::from(*b"k"),
            sessions: Arc::new(self.actors.after_ingest.sessions.clone()),
            answer: Box::new(move |plan| shared.world().plan = plan),
        }));
    }

    fn launch(&mut self, duration: u64) {
        if self.actors.gate.open_bits() == 0 || !self.shared.world().is_enabled {
            return;
        }
        let now = self.shared.now();
        self.kernel_ends.push(now + duration);
        let record = [now, self.launches()];
        for session in &self.actors.after_ingest.sessions {
            let owed = &mut self.owed[session.id.0 as usize];
            owed.launches += u64::from(!owed.is_stopping);
        }
        self.measure_launch();
        let label = Header { source: Source::Ranges, kind: 0, detail: 0, thread: 1 }.pack();
        if !self.writer.push(self.actors.lanes, 0, label, &record, &[]) {
            self.shared.losses.add(Kind::Call, Cause::Overload, 1);
        }
        let Some(index) = self.shared.pool.lend(now) else {
            return self.shared.losses.add(Kind::Kernel, Cause::VendorDropped, 1);
        };
        for (word, value) in self.shared.pool.buffer(index).iter().zip(record) {
            word.store(value, Relaxed);
        }
        self.shared.world().held.push(HeldBuffer { index, until: now + duration });
    }

    fn measure_launch(&mut self) {
        let program = self.shared.world().plan.as_ref().map(|plan| plan.program.clone());
        let Some(program) = program.filter(|_| !self.owed[0].is_stopping) else { return };
        let id = LaunchId(PLATFORM.api, self.launches() as u32);
        self.shared.world().readings += 1;
        self.shared.world().out_of_band.push(OutOfBand::Launching(id));
        let evaluate = Box::new(|| Ok(vec![vec![1.0]]));
        self.shared.order(Order::Evaluate(Collected { id, program, takers: vec![0], evaluate }));
    }

    fn flush(&mut self, index: usize) {
        let calls = self.owed[index].launches;
        let reply = self.shared.reply(move |world| {
            assert!(world.sinks_are_full || in_trace(&world.traces[index]).calls >= calls)
        });
        self.actors.mailbox.push_back(Command::Flush(SessionId(index as u64), reply));
    }

    fn stop(&mut self, index: usize) {
        self.owed[index].is_stopping = true;
        let reply = self.shared.reply(move |world| assert!(world.traces[index].is_closed));
        self.actors.mailbox.push_back(Command::Stop(SessionId(index as u64), reply));
    }

    fn save(&mut self) {
        let (give, window) = mpsc::channel();
        let now = self.shared.now();
        let kernels = self.kernel_ends.iter().filter(|&&end| end <= now).count() as u64;
        self.saves.push(Save { window, calls: self.launches(), kernels });
        let take = move |saved| give.send(in_window(saved)).unwrap();
        self.actors.mailbox.push_back(Command::Save(Box::new(take)));
    }

    fn do_anything(&mut self, random: &mut fastrand::Rng) {
        let session = random.usize(..self.owed.len());
        let is_live = !self.owed[session].is_stopping;
        let may_stop = session > 0 || self.first == FirstSession::Passing;
        let has_sink = session > 0 || self.first != FirstSession::Lookback;
        match random.u32(..270) {
            0..2 => self.start(self.counters.filter(|&it| it == Mode::Periodic && random.bool())),
            2..6 if is_live && may_stop => self.stop(session),
            6..9 if is_live && has_sink => self.flush(session),
            9 => self.shared.world().sinks_are_full ^= true,
            10 if self.first == FirstSession::Lookback => self.save(),
            11..41 => {
                let longest = if random.u8(..50) == 0 { 100 * SECOND } else { 0 };
                self.launch(random.choice([longest, MILLISECOND, 300 * MILLISECOND]).unwrap());
            }
            41..61 => self.shared.world().now += random.u64(..40 * MILLISECOND),
            _ => _ = self.actors.step(random.choice(Actor::ALL).unwrap()),
        }
    }

    fn exit(&mut self) {
        let asked = self.shared.now();
        let reply = self.shared.reply(move |world| assert!(world.now - asked < EXIT_PATIENCE));
        self.actors.mailbox.push_back(Command::Exit(reply));
        self.actors.settle();
        while let Some(deadline) = self.actors.control.deadline() {
            assert!(deadline < asked + EXIT_PATIENCE);
            self.shared.world().now = deadline;
            self.actors.settle();
        }
    }

    fn check_all_is_at_rest(&self) {
        let world = self.shared.world();
        assert!(world.unanswered == 0 && !world.is_subscribed && world.held.is_empty());
        assert_eq!(self.actors.gate.open_bits(), 0);
        assert_eq!((self.actors.ingest.deadline(), self.actors.counters.deadline()), (None, None));
        assert_eq!(self.shared.pool.free(), BUFFERS);
    }

    fn check_traces(&self) {
        let world = self.shared.world();
        let all = self.launches();
        let with_sinks = usize::from(self.first == FirstSession::Lookback)..self.owed.len();
        for session in with_sinks {
            assert!(world.traces[session].is_closed, "session {session}");
            let found = in_trace(&world.traces[session]);
            if session == 0 && self.first == FirstSession::Lasting {
                assert_eq!((found.calls, found.kernels), (all, all));
            }
            assert_within(found.calls, self.owed[session].launches..=all);
            assert_within(found.kernels, 0..=all);
        }
        if self.first != FirstSession::Passing {
            assert_eq!(self.actors.readings, world.readings);
        }
    }

    /// Also saves once more, now that all is over.
    fn check_saves(&mut self) {
        let all = self.launches();
        for save in self.saves.drain(..) {
            let found = save.window.try_recv().expect("a save was dropped");
            assert_within(found.calls, save.calls..=all);
            assert_within(found.kernels, save.kernels..=all);
        }
        self.save();
        self.actors.settle();
        let everything = Accounted { calls: all, kernels: all, readings: self.actors.readings };
        assert_eq!(self.saves[0].window.try_recv(), Ok(everything));
    }
}

#[track_caller]
fn assert_within(found: u64, expected: RangeInclusive<u64>) {
    assert!(expected.contains(&found), "{found} is not in {expected:?}");
}

#[test]
fn any_schedule_conserves_records_and_answers_in_time() {
    let mut launches = 0;
    let mut readings = [0; 3];
    let mut saves = 0;
    for seed in 0..300 {
        let first =
            [FirstSession::Passing, FirstSession::Lasting, FirstSession::Lookback][seed % 3];
        let counting = seed / 3 % 3;
        let counters = [None, Some(Mode::Periodic), Some(Mode::PerKernel)][counting];
        // The harness shows this only if the test fails.
        println!("seed {seed}: {first:?}, {counters:?}");
        let mut run = Run::new(first, counters);
        let mut random = fastrand::Rng::with_seed(seed as u64);
        for _ in 0..2000 {
            run.do_anything(&mut random);
        }
        run.exit();
        run.check_all_is_at_rest();
        run.check_traces();
        saves += run.saves.len();
        if first == FirstSession::Lookback {
            run.check_saves();
        }
        launches += run.launches();
        readings[counting] += run.actors.readings;
    }
    assert!(launches > 30_000 && saves > 500, "{launches} launches, {saves} saves");
    assert!(readings[1] > 10_000 && readings[2] > 10_000, "{readings:?}");
}
