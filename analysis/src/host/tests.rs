use super::evidence::{Evidence, Who};
use crate::gauges::Gauge;
use crate::host_facts::{Activity, Fact, Frame, MAX_FRAMES, Stack, State};
use crate::report::Reason;
use crate::spans::Span;
use crate::witness::{Standing, Testimony};
use gputrail_model::time::MILLISECOND;
use std::sync::Arc;

const RANK: u32 = 10;
const SCHEDULER: u32 = 20;
const PERIOD: u64 = 25;
const STEP: &str = "forward model.py:5 < serve main.py:20";
const QUEUE: &str = "Condition.wait /usr/lib/python3.12/threading.py:355 < Queue.get /usr/lib/python3.12/queue.py:171 \
     < serve main.py:18";

fn span(start: u64, end: u64) -> Span {
    Span::unnamed(start * MILLISECOND, end * MILLISECOND)
}

/// From text such as `inner file.py:1 < outer file.py:2`.
fn stack(text: &str) -> Stack {
    let frame = |text: &str| {
        let (function, place) = text.split_once(' ')?;
        let (file, line) = place.rsplit_once(':')?;
        Some(Arc::new(Frame {
            function: function.into(),
            file: file.into(),
            line: line.parse().ok()?,
        }))
    };
    text.split(" < ").filter_map(frame).collect()
}

/// Times are in milliseconds. A thread's id is its process's pid, or a little more.
#[derive(Default)]
struct Scene(Evidence);

impl Scene {
    fn add(&mut self, tid: u32, [start, end]: [u64; 2], state: State, frames: &str) -> &mut Self {
        let pid = tid / 10 * 10;
        let process = u64::from(pid) << 32;
        self.0.add(Fact::Process { process, pid, name: "python3".into() });
        self.0.add(Fact::Thread {
            process,
            tid,
            name: format!("t{tid}"),
            track: process + u64::from(tid),
        });
        let Span { start, end, .. } = span(start, end);
        let last_seen = end.saturating_sub(PERIOD * MILLISECOND).max(start);
        let activity = Activity { start, last_seen, end, state, stack: stack(frames) };
        self.0.add(Fact::Activity { process, tid, activity });
        self
    }

    /// A thread that has woken between any two samples.
    fn repeat(
        &mut self,
        tid: u32,
        [start, end]: [u64; 2],
        state: State,
        frames: &str,
    ) -> &mut Self {
        for time in (start..end).step_by(PERIOD as usize) {
            self.add(tid, [time, time + PERIOD], state, frames);
        }
        self
    }

    fn step(&mut self, times: [u64; 2]) -> &mut Self {
        self.repeat(RANK, times, State::Sleep, STEP)
    }

    fn who() -> Who {
        Who { pid: RANK, track: None, thread: Some(RANK.into()) }
    }

    fn ask(&mut self, start: u64, end: u64) -> Testimony {
        self.0.testify(Self::who(), span(start, end)).unwrap()
    }

    /// The rank steps for 2 s, and then does this for 300 ms.
    fn after_steps(state: State, frames: &str) -> Self {
        let mut scene = Self::default();
        scene.step([0, 2000]).add(RANK, [2000, 2300], state, frames).step([2300, 3000]);
        scene
    }

    /// The rank stays at one place for each of these lengths, with 200 ms of steps between them.
    fn spells(state: State, lengths: &[u64]) -> Vec<Standing> {
        let mut scene = Self::default();
        let mut time = 0;
        let mut standing_of = |&length: &u64| {
            let start = time + 200;
            scene.step([time, start]).add(RANK, [start, start + length], state, "own a.py:1");
            time = start + length;
            scene.ask(start, time).standing
        };
        lengths.iter().map(&mut standing_of).collect()
    }
}

#[test]
fn each_state_has_its_reason_its_standing_and_the_programs_own_frame() {
    use Standing::*;
    let event = "Condition.wait /opt/lib/python3.10/threading.py:1 < load a.py:7 < serve a.py:1";
    let loader = "Queue.get /l/lib/python3.11/queue.py:1 < _get_data /v/site-packages/torch/utils/data/d.py:2 \
                  < train a.py:3";
    let engine =
        "spin /v/site-packages/vllm/a.py:1 < Queue.acquire_read /v/site-packages/vllm/b.py:2";
    let comprehension = "trim.<locals>.<listcomp> /srv/cache.py:89 < trim /srv/cache.py:88";
    for (state, frames, reason, standing, clause) in [
        (
            State::Collecting,
            comprehension,
            Reason::Gc,
            Stalled,
            "Python's garbage collector ran, from trim (cache.py:88)",
        ),
        (
            State::Running,
            "spin a.py:3",
            Reason::Running,
            Unfamiliar,
            "it was running in spin (a.py:3)",
        ),
        (State::Lock, event, Reason::Lock, Unfamiliar, "it waited for a lock in load (a.py:7)"),
        (State::Lock, loader, Reason::Lock, Stalled, "it waited for a lock in train (a.py:3)"),
        (State::Lock, QUEUE, Reason::Lock, Idle, "it waited for a lock in serve (main.py:18)"),
        (State::Running, engine, Reason::Running, Idle, "it was running in spin (a.py:1)"),
        (
            State::Sleep,
            "_next_request a.py:1",
            Reason::Sleep,
            Idle,
            "it slept in _next_request (a.py:1)",
        ),
        (
            State::Sleep,
            "trim_idle a.py:1",
            Reason::Sleep,
            Unfamiliar,
            "it slept in trim_idle (a.py:1)",
        ),
        (
            State::File,
            "save a.py:1",
            Reason::Io,
            Stalled,
            "it was reading or writing a file in save (a.py:1)",
        ),
        (State::Sleep, "", Reason::Sleep, Untold, "it slept"),
        (State::Receive, "", Reason::Io, Untold, "it waited to read"),
        (State::Starved, "", Reason::CpuStarved, Stalled, "it waited for a CPU"),
        (State::Faulting, "", Reason::PageFaults, Stalled, "it was held up by page faults"),
        (State::Stopped, "", Reason::Stopped, Stalled, "it was stopped"),
    ] {
        let seen = Scene::after_steps(state, frames).ask(2000, 2300);
        assert_eq!((seen.reason, seen.standing, &*seen.clause), (reason, standing, clause));
        assert_eq!(seen.stack.map_or(0, |stack| stack.len()), stack(frames).len());
    }
}

#[test]
fn the_gil_and_a_collection_are_put_down_to_the_holder() {
    for (held, reason, clause) in [
        (State::Running, Reason::Gil, "the thread t11 held Python's GIL, in parse (a.py:9)"),
        (State::Collecting, Reason::Gc, "Python's garbage collector ran, from parse (a.py:9)"),
    ] {
        let mut scene = Scene::after_steps(State::Gil(11), STEP);
        let seen = scene.add(11, [1990, 2300], held, "parse a.py:9").ask(2000, 2300);
        assert_eq!(
            (seen.reason, seen.standing, &*seen.clause),
            (reason, Standing::Stalled, clause)
        );
        assert_eq!(seen.thread.as_deref(), Some("t11"));
    }
    let mut polling = Scene::default();
    polling.repeat(RANK, [0, 1000], State::Gil(11), QUEUE).add(
        11,
        [0, 1000],
        State::Running,
        "f a.py:1",
    );
    assert_eq!(polling.ask(100, 900).standing, Standing::Idle);
}

#[test]
fn a_stack_is_cut_back_to_the_call_that_most_samples_share() {
    let mut scene = Scene::default();
    for (time, helper) in (0..).step_by(25).zip(["a", "b", "c", "a", "b", "c"]) {
        let frames = format!("{helper} h.py:1 < rebuild r.py:4 < serve main.py:2");
        scene.add(RANK, [time, time + 25], State::Running, &frames);
    }
    assert_eq!(scene.ask(0, 150).clause, "it was running in rebuild (r.py:4)");
}

#[test]
fn stacks_that_are_too_deep_to_be_kept_whole_name_the_innermost_function() {
    let mut scene = Scene::default();
    for (time, calls) in (0..).step_by(25).zip([0, 1, 2, 0, 1, 2]) {
        let mut frames = vec!["lex h.py:1"];
        frames.extend(vec!["parse h.py:5"; calls]);
        frames.resize(MAX_FRAMES, "down r.py:4");
        scene.add(RANK, [time, time + 25], State::Running, &frames.join(" < "));
    }
    assert_eq!(scene.ask(0, 150).clause, "it was running in lex (h.py:1)");
}

#[test]
fn a_scheduler_that_stalls_is_found_and_a_client_that_pauses_is_not() {
    let ask = |state, frames, is_always| {
        let mut scene = Scene::after_steps(State::Lock, QUEUE);
        if is_always {
            scene.repeat(SCHEDULER, [0, 3000], state, frames);
        }
        scene.repeat(SCHEDULER, [0, 2000], State::Receive, "feed s.py:3");
        scene.add(SCHEDULER, [2000, 2300], state, frames).ask(2000, 2300)
    };
    let seen = ask(State::Collecting, "plan s.py:8 < feed s.py:4", false);
    let clause = "it waited for process 20 (python3), where Python's garbage collector ran, from plan (s.py:8)";
    assert_eq!((seen.standing, &*seen.clause), (Standing::Stalled, clause));
    assert_eq!(
        ask(State::Sleep, "plan s.py:8 < feed s.py:4", false).standing,
        Standing::Unfamiliar
    );
    assert_eq!(ask(State::Sleep, "feed s.py:6", false).standing, Standing::Idle);
    let mut new_client = Scene::after_steps(State::Lock, QUEUE);
    new_client.repeat(SCHEDULER, [1850, 2000], State::Sleep, "send c.py:3");
    new_client.add(SCHEDULER, [2000, 2300], State::Sleep, "send c.py:1");
    assert_eq!(new_client.ask(2000, 2300).standing, Standing::Idle);
    assert_eq!(ask(State::Running, "crunch s.py:1", true).standing, Standing::Idle);
}

#[test]
fn a_launcher_that_has_just_begun_to_wait_for_its_ranks_is_not_their_scheduler() {
    let mut scene = Scene::after_steps(State::Pipe, "load a.py:1");
    scene.repeat(SCHEDULER, [1000, 1600], State::Running, "start l.py:1");
    scene.add(SCHEDULER, [1600, 2300], State::Child, "launch l.py:2");
    assert_eq!(scene.ask(2000, 2300).clause, "it waited to read from a pipe in load (a.py:1)");
}

#[test]
fn a_stall_at_the_end_of_an_idle_spell_is_told_apart() {
    let mut scene = Scene::default();
    scene.add(RANK, [0, 5000], State::Lock, QUEUE).add(RANK, [5000, 5200], State::Collecting, STEP);
    let seen = scene.ask(10, 5200);
    assert_eq!((seen.reason, seen.span), (Reason::Gc, span(5000, 5200)));
}

#[test]
fn own_idle_places_are_learnt_and_a_stall_that_recurs_is_not() {
    use Standing::{Idle, Unfamiliar};
    let at_start = |is_watched| {
        let mut scene = Scene::default();
        if is_watched {
            scene.0.add(Fact::Watched);
        }
        scene.add(RANK, [0, 200], State::Pipe, "take a.py:1 < serve a.py:5").step([200, 1000]);
        scene.0.note_first_launch(Scene::who(), 200 * MILLISECOND);
        scene.add(RANK, [1000, 1500], State::Pipe, "take a.py:1 < serve a.py:5");
        scene.add(RANK, [1500, 2000], State::Pipe, "take a.py:1 < serve a.py:9");
        [scene.ask(1000, 1499).standing, scene.ask(1500, 2000).standing]
    };
    assert_eq!(at_start(false), [Idle, Unfamiliar]);
    assert_eq!(at_start(true), [Unfamiliar; 2]);
    let varied = Scene::spells(State::Running, &[100, 400, 250, 300, 120]);
    assert_eq!(varied, [Unfamiliar, Unfamiliar, Unfamiliar, Idle, Idle]);
    assert_eq!(Scene::spells(State::Sleep, &[6000, 300]), [Unfamiliar, Idle]);
    assert_eq!(Scene::spells(State::Running, &[6000, 6000]), [Unfamiliar; 2]);
    assert_eq!(Scene::spells(State::Sleep, &[300, 320, 280, 300, 310, 290]), [Unfamiliar; 6]);
    assert_eq!(Scene::spells(State::Collecting, &[100, 400, 250, 300]), [Standing::Stalled; 4]);

    let mut named = Scene::after_steps(State::Running, "spin a.py:1 < Pool.Drain a.py:2");
    named.0.add(Fact::IdleIn("dra*".into()));
    assert_eq!(named.ask(2000, 2300).standing, Idle);
    let mut napping = Scene::default();
    assert_eq!(
        napping.repeat(RANK, [0, 200], State::Sleep, "nap a.py:1").ask(0, 200).standing,
        Idle
    );
}

#[test]
fn waiting_for_a_cpu_is_the_reason_only_if_little_was_done_or_a_quota_ran_out() {
    let mut scene = Scene::default();
    scene.add(RANK, [0, 100], State::Running, "f a.py:1").add(
        RANK,
        [100, 250],
        State::Starved,
        "f a.py:1",
    );
    assert_eq!(scene.ask(0, 250).reason, Reason::Running);
    assert_eq!(scene.ask(70, 250).clause, "it waited for a CPU in f (a.py:1)");
    scene.0.add(Fact::Throttled { process: u64::from(RANK) << 32, time: 260 * MILLISECOND });
    assert_eq!(
        scene.ask(0, 250).clause,
        "it was throttled by its cgroup's CPU limit, in f (a.py:1)"
    );
}

#[test]
fn a_gpus_throttling_and_faults_are_told_only_near_their_time() {
    let mut evidence = Evidence::default();
    for second in 0..20u32 {
        let clock = if (5..7).contains(&second) { 6e8 } else { 19.8e8 };
        let faults = f64::from(second >= 15);
        let values = [(Gauge::Clock, clock), (Gauge::PowerCap, 1.0), (Gauge::Xids, faults)];
        for (gauge, value) in values.into_iter().chain([(Gauge::LastXid, 79.0 * faults)]) {
            let time = u64::from(second) * 1000 * MILLISECOND;
            evidence.add(Fact::Reading { gpu: 3, gauge, time, value });
        }
    }
    let clause = |gpu, start| evidence.gauges.clause(gpu, span(start, start + 300));
    assert_eq!(clause(3, 5200).unwrap(), "GPU 3 was throttled to 600 MHz by its power cap");
    assert_eq!(clause(3, 14_200).unwrap(), "GPU 3 raised Xid 79");
    assert_eq!([clause(3, 10_200), clause(3, 17_200), clause(2, 5200)], [None, None, None]);
}

#[test]
fn the_oldest_samples_make_room() {
    let mut scene = Scene::default();
    scene.step([0, 100_000]);
    let limit = scene.0.bytes() / 3;
    assert!(scene.0.fit(limit) && scene.0.bytes() <= limit);
    assert!(scene.0.testify(Scene::who(), span(0, 1000)).is_none());
    assert_eq!(scene.ask(99_000, 100_000).reason, Reason::Sleep);
}
