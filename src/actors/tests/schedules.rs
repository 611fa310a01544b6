//! The four actors, stepped in seeded random orders on simulated time, with a vendor that holds
//! records back and sinks that refuse chunks.

use crate::actors::control::Control;
use crate::actors::correlation::Correlation;
use crate::actors::emitter::Emitter;
use crate::actors::ingest::{Downstream, Ingest};
use crate::pipeline::backend::{Command, Decoder, Delivery, Filled, Header, Source, Vendor};
use crate::pipeline::batch::Batch;
use crate::pipeline::outlet::Outlet;
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::proto::fixtures::{call, kernel_run, launch_function, process};
use crate::sync::{Gate, Lanes, Losses, Pool, Writer};
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::names::Labels;
use gputrail_model::records::Function;
use gputrail_model::session::SessionId;
use gputrail_model::time::{MILLISECOND, SECOND};
use gputrail_protocol::settings::Tier;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

const EVERYTHING: Interest = Interest::CUDA_WORK.with(Interest::CUDA_RUNTIME);

/// What the test and its stand-ins share.
#[derive(Default)]
struct World {
    now: u64,
    enabled: bool,
    subscribed: bool,
    /// Each kernel has a buffer of its own, which is held until this time.
    held: Vec<(usize, u64)>,
    deliveries: VecDeque<Delivery>,
    sinks_are_full: bool,
    /// By session: its bytes, and whether it is closed.
    traces: Vec<(Vec<u8>, bool)>,
    unanswered: usize,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<World>>, &'static Pool, &'static Losses);

impl Shared {
    fn world(&self) -> std::sync::MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    fn hand_over(&self, forced: bool) {
        let world = &mut *self.world();
        assert!(
            !forced || !world.enabled,
            "a forced flush would cost a running session its kernels"
        );
        for (index, due) in world.held.extract_if(.., |&mut (_, due)| forced || due <= world.now) {
            if due > world.now {
                self.1.give_back(index);
                self.2.add(Kind::Kernel, Cause::Untimed, 1);
            } else {
                // SAFETY: the buffer was lent, and nothing writes to it any more.
                world.deliveries.push_back(Delivery::Buffer(unsafe {
                    Filled::new(Source::Cuda, self.1, index, 16)
                }));
            }
        }
    }

    /// `check` runs when the request is answered.
    fn reply(&self, check: impl FnOnce(&World) + Send + Sync + 'static) -> Reply {
        let shared = self.clone();
        self.world().unanswered += 1;
        Reply::new(move || {
            if !std::thread::panicking() {
                shared.world().unanswered -= 1;
                check(&shared.world());
            }
        })
    }
}

impl Vendor for Shared {
    fn enable(&mut self, wanted: Interest) {
        let world = &mut *self.world();
        world.enabled = wanted != Interest::NONE;
        world.subscribed |= world.enabled;
    }
    fn flush(&mut self) {
        self.hand_over(false);
    }
    fn force_flush(&mut self) {
        self.hand_over(true);
    }
    fn holding_since(&self) -> Option<u64> {
        self.1.lent().min()
    }
    fn release(&mut self) {
        self.world().subscribed = false;
    }
}

struct Sink(Shared, usize);

impl Outlet for Sink {
    fn sequence(&self) -> Option<u32> {
        Some(1)
    }
    fn needs_restart(&mut self, is_cheap: bool) -> bool {
        is_cheap
    }
    fn is_behind(&self) -> bool {
        self.0.world().sinks_are_full
    }
    fn offer(&mut self, chunk: &mut Vec<u8>) -> bool {
        let has_room = !self.is_behind();
        if has_room {
            self.0.world().traces[self.1].0.append(chunk);
        }
        has_room
    }
    fn flush(&mut self, _: Reply) {}
    fn close(&mut self, mut chunk: Vec<u8>, _: Reply) {
        let trace = &mut self.0.world().traces[self.1];
        trace.0.append(&mut chunk);
        trace.1 = true;
    }
}

/// A record is a time and an id: a call in a lane, a kernel in a buffer.
struct Records(&'static Function);

impl Decoder for Records {
    fn lane_record(&mut self, _: Header, words: &[u64], _: &mut Labels, out: &mut Batch) {
        out.calls.push(call(words[0], words[0] + 1, words[1], self.0));
    }
    fn buffer(&mut self, bytes: &[u8], out: &mut Batch) {
        let [time, id] = [0, 1].map(|word| u64::from_ne_bytes(bytes.as_chunks().0[word]));
        // With no stream, it waits for its call.
        out.work.push(gputrail_model::records::Work {
            stream: None,
            ..kernel_run(time, time + 1, id, [1; 3])
        });
    }
}

#[derive(Default)]
struct Link(VecDeque<Batch>, Vec<SessionId>);

impl Downstream for Link {
    fn pass(&mut self, batch: &mut Batch) {
        self.0.push_back(std::mem::take(batch));
    }
    fn publish(&mut self, sessions: &[Session]) {
        self.1 = sessions.iter().map(|session| session.id).collect();
    }
}

struct Run {
    shared: Shared,
    gate: &'static Gate,
    lanes: &'static Lanes,
    writer: Writer,
    mailbox: VecDeque<Command>,
    control: Control,
    ingest: Ingest,
    to_correlation: Link,
    correlation: Correlation,
    to_emitter: VecDeque<Batch>,
    emitter: Emitter,
    launches: u64,
    /// By session: the launches while it was recording and not yet asked to stop, and whether it was.
    owed: Vec<(u64, bool)>,
}

/// The calls, and the kernels, that are written or counted as lost.
fn accounted(trace: &[u8]) -> (u64, u64) {
    let Ok(report) = gputrail_cli::report::read_from(trace) else { return (0, 0) };
    assert!(
        report.warnings.iter().all(|warning| warning.starts_with("Whole buffers")),
        "{:?}",
        report.warnings
    );
    let lost = |kind: &str| {
        report.losses.iter().filter(|loss| loss.kind == kind).map(|loss| loss.count).sum::<u64>()
    };
    (report.api_calls + lost("api_calls"), report.kernels + lost("kernels"))
}

impl Run {
    fn new() -> Self {
        fn leak<T>(value: T) -> &'static T {
            Box::leak(Box::new(value))
        }
        let shared = Shared(Arc::default(), leak(Pool::new(64, 2)), leak(Losses::default()));
        let (gate, lanes, function) = (
            leak(Gate::closed()),
            leak(Lanes::new(&[Tier { count: 1, words: 16 }])),
            launch_function(),
        );
        Self {
            ingest: Ingest::new(
                gate,
                lanes,
                shared.2,
                [(); 4].map(|()| Box::new(Records(function)) as _),
                Labels::new(0),
                4,
            ),
            mailbox: [Command::Attach(Box::new(shared.clone()), Reply::default())].into(),
            shared,
            gate,
            lanes,
            writer: Writer::new(),
            control: Control::new(None),
            to_correlation: Link::default(),
            correlation: Correlation::new(4096),
            to_emitter: VecDeque::new(),
            emitter: Emitter::new(process(), 300, 6),
            launches: 0,
            owed: Vec::new(),
        }
    }

    /// Steps one of the four, with a message or at its deadline. False if it had nothing to do.
    fn step_actor(&mut self, actor: u32) -> bool {
        let now = self.shared.world().now;
        let is_due = |deadline: Option<u64>| deadline.is_some_and(|deadline| deadline <= now);
        match actor {
            0 => self
                .mailbox
                .pop_front()
                .or(is_due(self.control.deadline()).then_some(Command::Tick))
                .map(|command| {
                    self.control.step(command, now, &mut |marker| {
                        self.shared.world().deliveries.push_back(Delivery::Marker(marker))
                    });
                }),
            1 => {
                let delivery = self
                    .shared
                    .world()
                    .deliveries
                    .pop_front()
                    .or(is_due(self.ingest.deadline()).then_some(Delivery::Poll));
                delivery.map(|delivery| self.ingest.step(delivery, now, &mut self.to_correlation))
            }
            2 => self.to_correlation.0.pop_front().map(|mut batch| {
                self.correlation.step(&mut batch, now);
                self.to_emitter.push_back(batch);
            }),
            _ => self.to_emitter.pop_front().map(|mut batch| self.emitter.step(&mut batch, now)),
        }
        .is_some()
    }

    fn settle(&mut self) {
        while (0..4).filter(|&actor| self.step_actor(actor)).count() > 0 {}
    }

    fn launch(&mut self, duration: u64) {
        let now = self.shared.world().now;
        if self.gate.open_bits() == 0 || !self.shared.world().enabled {
            return;
        }
        self.launches += 1;
        self.to_correlation
            .1
            .iter()
            .for_each(|id| self.owed[id.0 as usize].0 += u64::from(!self.owed[id.0 as usize].1));
        let label = Header { source: Source::Ranges, kind: 0, detail: 0, thread: 1 }.pack();
        if !self.writer.push(self.lanes, 0, label, &[now, self.launches], &[]) {
            self.shared.2.add(Kind::Call, Cause::Overload, 1);
        }
        let Some(index) = self.shared.1.lend(now) else {
            return self.shared.2.add(Kind::Kernel, Cause::VendorDropped, 1);
        };
        self.shared
            .1
            .buffer(index)
            .iter()
            .zip([now, self.launches])
            .for_each(|(word, value)| word.store(value, Relaxed));
        self.shared.world().held.push((index, now + duration));
    }

    fn start(&mut self) {
        let index = self.owed.len();
        self.owed.push((0, false));
        self.shared.world().traces.push(Default::default());
        let session = Session {
            id: SessionId(index as u64),
            trace: index as u64,
            interest: EVERYTHING,
            started: self.shared.world().now,
            counters: None,
        };
        self.mailbox.push_back(Command::Start(
            session,
            Some(Box::new(Sink(self.shared.clone(), index))),
            Reply::default(),
        ));
    }

    fn flush(&mut self, index: usize) {
        let (calls, _) = self.owed[index];
        let reply = self.shared.reply(move |world| {
            assert!(world.sinks_are_full || accounted(&world.traces[index].0).0 >= calls)
        });
        self.mailbox.push_back(Command::Flush(SessionId(index as u64), reply));
    }

    fn stop(&mut self, index: usize) {
        if !std::mem::replace(&mut self.owed[index].1, true) {
            let reply = self.shared.reply(move |world| assert!(world.traces[index].1));
            self.mailbox.push_back(Command::Stop(SessionId(index as u64), reply));
        }
    }
}

#[test]
fn any_schedule_conserves_records_and_answers_in_time() {
    let mut all_launches = 0;
    for seed in 0..300 {
        let (mut run, mut random) = (Run::new(), fastrand::Rng::with_seed(seed));
        run.shared.world().now = SECOND;
        // In half the runs the first session lasts to the end, and must then account for everything.
        let first_to_stop = usize::from(seed % 2 == 0);
        run.start();
        for _ in 0..1500 {
            let session = random.usize(..run.owed.len());
            match random.u32(..200) {
                0..2 => run.start(),
                2..6 if session >= first_to_stop => run.stop(session),
                6..9 if !run.owed[session].1 => run.flush(session),
                9 => run.shared.world().sinks_are_full ^= true,
                10..40 => run.launch(
                    [0, MILLISECOND, 300 * MILLISECOND, 100 * SECOND]
                        [random.usize(..3) + usize::from(random.u8(..50) == 0)],
                ),
                40..60 => run.shared.world().now += random.u64(..40 * MILLISECOND),
                _ => _ = run.step_actor(random.u32(..4)),
            }
        }
        let asked = run.shared.world().now;
        let reply = run.shared.reply(move |world| assert!(world.now - asked < 2 * SECOND));
        run.mailbox.push_back(Command::Exit(reply));
        run.settle();
        while let Some(deadline) = run.control.deadline() {
            assert!(deadline < asked + 2 * SECOND, "seed {seed}");
            run.shared.world().now = deadline;
            run.settle();
        }

        let world = run.shared.world();
        assert!(world.unanswered == 0 && !world.subscribed && world.held.is_empty(), "seed {seed}");
        assert_eq!(
            (run.gate.open_bits(), run.ingest.deadline(), run.shared.1.free()),
            (0, None, 64),
            "seed {seed}"
        );
        for (index, ((trace, closed), (owed, _))) in world.traces.iter().zip(&run.owed).enumerate()
        {
            let (calls, kernels) = accounted(trace);
            assert!(
                *closed && (*owed..=run.launches).contains(&calls) && kernels <= run.launches,
                "seed {seed}, session {index}"
            );
            assert!(
                index >= first_to_stop || (calls, kernels) == (run.launches, run.launches),
                "seed {seed}"
            );
        }
        all_launches += run.launches;
    }
    assert!(all_launches > 30_000);
}
