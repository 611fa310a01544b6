//! What fires a trigger in a process that has no watch, on simulated time.

use crate::actors::recorder::own_stalls::OwnStalls;
use crate::actors::recorder::window::Window;
use crate::actors::recorder::{Event, Recorder};
use crate::pipeline::batch::{Batch, Marker};
use crate::proto::fixtures::{GPU, PLATFORM};
use gputrail_model::interest::Interest;
use gputrail_model::kernel::{Kernel, SharedKernel};
use gputrail_model::kernel_name::KernelName;
use gputrail_model::kinds::CallKind;
use gputrail_model::names::{Name, unique_id};
use gputrail_model::records::*;
use gputrail_model::session::SessionId;
use gputrail_protocol::settings::parse_triggers;
use gputrail_protocol::settings::trigger::Triggers;
use std::sync::{Arc, LazyLock, mpsc};

const US: u64 = 1000;
const MS: u64 = 1000 * US;

const GRAPH_LAUNCH: usize = 0;
const MALLOC: usize = 1;
const SYNC: usize = 2;
const LAUNCH: usize = 3;

static FUNCTIONS: LazyLock<[Function; 4]> = LazyLock::new(|| {
    ["cudaGraphLaunch", "cudaMalloc", "cudaStreamSynchronize", "cudaLaunchKernel"].map(|name| {
        Function {
            name: Name::new(name),
            platform: &PLATFORM,
            category: Interest::CUDA_RUNTIME,
            layer: Layer::Outer,
            may_submit: true,
            kind: CallKind::of(name),
        }
    })
});

#[derive(Clone, Copy, Debug, PartialEq)]
enum Steps {
    Ranges,
    Graphs,
    Collectives,
}

struct Server {
    steps: Steps,
    lookback: Recorder,
    stalls: OwnStalls,
    events: mpsc::Receiver<Event>,
    batch: Batch,
    now: u64,
    serial: u64,
    random: fastrand::Rng,
}

impl Server {
    /// It has served 200 steps of about 10 ms.
    fn warm(steps: Steps) -> Self {
        Self::warm_with(steps, "default")
    }

    fn warm_with(steps: Steps, triggers: &str) -> Self {
        let mut server = Self::new(steps, parse_triggers(triggers).unwrap());
        server.decode(200);
        assert_eq!(server.fired(), "");
        server
    }

    fn new(steps: Steps, triggers: Triggers) -> Self {
        let ((tell, events), now) = (mpsc::channel(), 1000 * MS);
        let window = Window::new(Interest(u32::MAX), 30_000 * MS, 64 << 20, now);
        let tell = Box::new(move |event| tell.send(event).unwrap());
        let stalls = OwnStalls::new(&triggers, 1, Some(0));
        let lookback = Recorder::new(SessionId(1), window, triggers, tell);
        let (batch, random) = (Batch::default(), fastrand::Rng::with_seed(4));
        Self { steps, lookback, stalls, events, batch, now, serial: 0, random }
    }

    fn kernel(&mut self, name: &str, length: u64) {
        let name = Arc::new(KernelName::new(name.as_bytes()));
        let kernel = SharedKernel::Counted(Arc::new(Kernel {
            id: unique_id(),
            name,
            block: [1; 3],
            args: vec![],
            blocks_per_wave: None,
        }));
        self.serial += 1;
        if self.steps != Steps::Graphs {
            self.now += 2 * US;
            self.call(LAUNCH, self.now - US);
        }
        let (start, end) = (self.now, self.now + length);
        self.now = end;
        self.batch.work.push(Work {
            start,
            end,
            submission: SubmissionSpace::new(0).submission(self.serial),
            gpu: &GPU,
            queue: Queue::UNNAMED,
            context: 0,
            launch: 0,
            stream: Some(0),
            graph: None,
            range: (self.steps == Steps::Ranges).then(|| Name::new("step 1")),
            operation: Operation::Kernel { kernel, grid: [1; 3] },
        });
    }

    fn call(&mut self, function: usize, start: u64) {
        let (function, hints) = (&FUNCTIONS[function], WorkHints::default());
        self.batch.calls.push(Call {
            start,
            end: self.now,
            submission: None,
            function,
            thread: 1,
            result: 0,
            hints,
        });
    }

    fn range(&mut self, name: String, start: u64) {
        self.serial += 1;
        let (label, end) = (Label { name: Name::new(name), domain: None }, RangeEnd::At(self.now));
        self.batch.ranges.push(Range { serial: self.serial, thread: Some(1), label, start, end });
    }

    /// A usual step, with more in it.
    fn step(&mut self, more: impl FnOnce(&mut Self)) {
        let (start, jitter) = (self.now, self.random.u64(..2 * MS));
        match self.steps {
            Steps::Graphs => self.call(GRAPH_LAUNCH, start),
            Steps::Collectives => self.kernel("ncclAllReduce", 10 * US),
            Steps::Ranges => {}
        }
        self.kernel("gemm", 9 * MS + jitter);
        more(self);
        self.now += 10 * US;
        self.call(SYNC, self.now - 20 * US);
        if self.steps == Steps::Ranges {
            self.range(format!("step {}", self.serial), start);
        }
        self.now += 10 * US;
    }

    fn decode(&mut self, steps: usize) {
        (0..steps).for_each(|_| self.step(|_| {}));
    }

    fn fired(&mut self) -> String {
        self.decode(30);
        self.fired_by_now()
    }

    /// The reasons so far. The records come in any order.
    fn fired_by_now(&mut self) -> String {
        self.fired_with_lag(0)
    }

    fn fired_with_lag(&mut self, lag: u64) -> String {
        self.random.shuffle(&mut self.batch.work);
        self.random.shuffle(&mut self.batch.calls);
        (self.batch.marker, self.batch.as_of) = (Some(Marker::Progress(self.now)), self.now);
        self.lookback.step(&mut self.batch, self.now + lag);
        self.batch.clear();
        self.reasons()
    }

    fn reasons(&mut self) -> String {
        let mut reasons = String::new();
        for event in self.events.try_iter() {
            let stalls = match event {
                Event::Fired(limit) => {
                    reasons += &limit.reason;
                    continue;
                }
                Event::Bulletin(bulletin) => self.stalls.judge(bulletin, self.now),
                Event::Stopped(_) => self.stalls.finish(self.now),
            };
            reasons.extend(stalls.into_iter().map(|found| found.incident.reason));
        }
        reasons
    }
}

const ALL: [Steps; 3] = [Steps::Ranges, Steps::Graphs, Steps::Collectives];

#[test]
fn ten_steps_lost_in_a_kernel_or_a_call_fire() {
    for steps in ALL {
        let mut server = Server::warm(steps);
        server.step(|server| server.kernel("slow", 100 * MS));
        assert_eq!(server.fired(), "on rank 0, a stall in slow took 100 ms", "{steps:?}");
        server.step(|server| {
            server.now += 100 * MS;
            server.call(MALLOC, server.now - 100 * MS);
        });
        assert_eq!(server.fired(), "on rank 0, a stall in cudaMalloc took 100 ms", "{steps:?}");
    }
}

#[test]
fn a_host_that_stalls_in_no_call_is_seen_only_inside_a_range() {
    for steps in ALL {
        let mut server = Server::warm(steps);
        server.step(|server| server.now += 100 * MS);
        assert_eq!(server.fired().is_empty(), steps != Steps::Ranges);
    }
}

#[test]
fn a_stall_in_the_last_step_before_a_pause_fires() {
    for steps in ALL {
        let mut server = Server::warm(steps);
        server.step(|server| server.kernel("slow", 100 * MS));
        server.now += 2000 * MS;
        assert_ne!(server.fired_by_now(), "", "{steps:?}");
    }
}

#[test]
fn a_host_that_is_slow_all_through_a_step_fires() {
    let mut server = Server::warm(Steps::Ranges);
    server.step(|server| {
        for _ in 0..100 {
            server.now += 5 * MS;
            server.kernel("small", 10 * US);
        }
    });
    assert_eq!(server.fired(), "on rank 0, a stall took 500 ms");
}

#[test]
fn idle_spells_and_prefills_of_any_size_do_not_fire_and_hide_no_stall() {
    for steps in ALL {
        let mut server = Server::warm(steps);
        for round in 1..=6 {
            let spell = server.now;
            server.now += (100 * MS) << round;
            if steps == Steps::Ranges {
                (0..12).for_each(|_| server.range("poll".into(), server.now - US));
                server.range("poll".into(), spell);
            }
            assert_eq!(server.fired(), "", "{steps:?}");
        }
        // One is bound by its kernels and waits for them in a call, and one by its launches.
        server.step(|server| {
            let start = server.now;
            (0..400).for_each(|_| server.kernel("large", 2 * MS));
            server.call(SYNC, start);
        });
        server.step(|server| {
            for _ in 0..3000 {
                server.now += 40 * US;
                server.kernel("small", 5 * US);
            }
        });
        assert_eq!(server.fired(), "", "{steps:?}");
        server.step(|server| server.kernel("slow", 100 * MS));
        assert_ne!(server.fired(), "", "{steps:?}");
    }
}

#[test]
fn a_stall_that_keeps_coming_fires_every_time() {
    let mut server = Server::warm(Steps::Ranges);
    for _ in 0..20 {
        server.step(|server| {
            server.now += 200 * MS;
            server.call(MALLOC, server.now - 200 * MS);
        });
        assert!(server.fired().contains("took 200 ms"));
    }
}

#[test]
fn a_flood_of_names_hides_no_stall() {
    let mut server = Server::warm(Steps::Ranges);
    for _ in 0..400 {
        server.step(|server| {
            for _ in 0..30 {
                // These spell no id, and no word that says what a kernel is.
                let letters: String = (0..12).map(|_| server.random.char('t'..='z')).collect();
                let start = server.now;
                server.kernel(&letters, 5 * US);
                server.range(letters, start);
            }
        });
    }
    assert_eq!(server.fired(), "");
    server.step(|server| server.kernel("gemm", 300 * MS));
    assert_eq!(server.fired(), "on rank 0, a stall in gemm took 300 ms");
}

#[test]
fn limits_on_the_step_fire_on_any_step_that_is_over_them() {
    for (trigger, fires) in [
        ("step>50ms", [false, false, true]),
        ("step>3x", [false, true, true]),
        ("step>9x", [false; 3]),
    ] {
        let mut server = Server::warm_with(Steps::Graphs, trigger);
        let fired = [10, 30, 50].map(|more| {
            server.step(|server| (0..more).for_each(|_| server.kernel("prefill", MS)));
            server.fired().starts_with("a step took")
        });
        assert_eq!(fired, fires, "{trigger}");
        server.now += 900 * MS;
        assert_eq!(server.fired(), "", "an idle spell is no part of a step");
    }
}

#[test]
fn a_limit_on_idling_fires_once_for_each_spell() {
    let mut server = Server::warm_with(Steps::Graphs, "idle>200ms");
    server.now += 150 * MS;
    assert_eq!(server.fired(), "");
    server.now += 250 * MS;
    assert_eq!(server.fired(), "GPU 3 had no work for 250 ms");
    let mut idle_on = || {
        server.now += 500 * MS;
        server.fired_by_now()
    };
    assert_eq!([idle_on(), idle_on()], ["GPU 3 has had no work for 400 ms", ""]);
    assert_eq!(server.fired(), "");
}

#[test]
fn a_resident_kernel_is_no_hang_and_hides_no_stall() {
    for steps in ALL {
        let mut server = Server::warm(steps);
        server.kernel("resident", 0);
        let work = Work { stream: Some(9), ..server.batch.work.pop().unwrap() };
        let fired = |server: &mut Server| {
            server.batch.unfinished.push(Unfinished { work: work.clone(), comes_again: true });
            server.fired()
        };
        for idle in [0; 15].into_iter().chain([5000 * MS]) {
            server.now += idle;
            assert_eq!(fired(&mut server), "", "{steps:?}");
        }
        server.step(|server| server.kernel("slow", 100 * MS));
        assert_eq!(fired(&mut server), "on rank 0, a stall in slow took 100 ms", "{steps:?}");
    }
}

#[test]
fn a_few_quick_graph_launches_are_no_steps() {
    let mut server = Server::new(Steps::Graphs, Triggers::usual());
    for _ in 0..5 {
        for _ in 0..30 {
            server.call(GRAPH_LAUNCH, server.now);
            server.kernel("small", 700 * US);
        }
        server.kernel("large", 150 * MS);
    }
    assert_eq!(server.fired(), "");
}

#[test]
fn a_slow_last_step_fires_at_exit_only_if_steps_are_watched() {
    for step in [true, false] {
        let mut server = Server::new(Steps::Ranges, Triggers { step, ..Triggers::usual() });
        server.decode(50);
        server.step(|server| server.kernel("slow", 100 * MS));
        server.batch.marker = Some(Marker::Stop(SessionId(1), Default::default()));
        server.lookback.step(&mut server.batch, server.now);
        assert_eq!(!server.reasons().is_empty(), step);
    }
}

#[test]
fn the_pipelines_own_lag_is_no_running_time() {
    for subject in ["kernel", "range"] {
        let triggers = parse_triggers(&format!("{subject}:*>20ms")).unwrap();
        let mut server = Server::new(Steps::Ranges, triggers);
        server.kernel("short", MS);
        let work = server.batch.work.pop().unwrap();
        server.range("open".into(), work.start);
        server.batch.ranges[0].end = RangeEnd::NotYet;
        let mut still_running = |time, lag| {
            server.batch.unfinished.push(Unfinished { work: work.clone(), comes_again: true });
            server.now += time;
            server.fired_with_lag(lag)
        };
        assert_eq!(still_running(0, 400 * MS), "");
        assert!(still_running(500 * MS, 0).ends_with("has not ended after 501 ms"), "{subject}");
    }
}
