//! A small job in which a test stages one situation, and has it judged from a file and as it runs.

use crate::engine::Run;
use crate::first_and_last_words;
use crate::machine::{MAIN_STREAM, Machine, US};
use crate::recording::Recording;
use crate::shape::{self, Course, Fault, Shape};
use gputrail_analysis::report::{Report, Stall};
use gputrail_analysis::witness::{NoWitness, Witness};
use std::ops::Range;

pub const LAYERS: usize = 8;
pub const STEPS: usize = 90;
/// The step in which most scenes have their event.
pub const EVENT: usize = 60;

/// Ranks that step together, for about 8 ms a step.
pub struct Scene {
    pub machine: Machine,
    pub random: fastrand::Rng,
    /// When a hang begins, before whose end the recording is cut.
    pub hang: Option<u64>,
}

impl Scene {
    pub fn new(ranks: usize) -> Self {
        Self::on(Machine::new(ranks, false))
    }

    pub fn on(machine: Machine) -> Self {
        Self { machine, random: fastrand::Rng::with_seed(1), hang: None }
    }

    /// Plays the steps. `before` comes before each, and `gemm` gives that kernel's length by step,
    /// layer and rank.
    pub fn serve(
        ranks: usize,
        mut before: impl FnMut(&mut Self, usize),
        gemm: impl Fn(usize, usize, usize) -> Option<u64>,
    ) -> Self {
        let mut scene = Self::new(ranks);
        for step in 0..STEPS {
            before(&mut scene, step);
            for layer in 0..LAYERS {
                scene.on_all(|machine, rank| {
                    let length = gemm(step, layer, rank).unwrap_or(600 * US);
                    machine.kernel(rank, MAIN_STREAM, "gemm", length);
                    machine.kernel(rank, MAIN_STREAM, "attention", 300 * US);
                });
                scene.all_reduce();
            }
            scene.wait_for_gpus();
        }
        scene
    }

    pub fn with_event(ranks: usize, event: impl Fn(&mut Self)) -> Self {
        let before = |scene: &mut Self, step| {
            if step == EVENT {
                event(scene);
            }
        };
        Self::serve(ranks, before, |_, _, _| None)
    }

    pub fn on_all(&mut self, act: impl Fn(&mut Machine, usize)) {
        for rank in 0..self.machine.units.len() {
            act(&mut self.machine, rank);
        }
    }

    pub fn all_reduce(&mut self) {
        self.all_reduce_among(0..self.machine.units.len());
    }

    pub fn all_reduce_among(&mut self, ranks: Range<usize>) {
        if ranks.len() > 1 {
            let posts: Vec<_> =
                ranks.map(|rank| self.machine.post(rank, "ncclDevKernel_AllReduce")).collect();
            self.machine.meet(&posts, 50 * US, &mut self.random);
        }
    }

    pub fn wait_for_gpus(&mut self) {
        self.on_all(|machine, rank| {
            machine.synchronize(rank);
            machine.pause(rank, 100 * US);
        });
    }

    /// One graph of so many layers, and the wait for it.
    pub fn graph(&mut self, graph: u64, kernel: &'static str, layers: usize) {
        self.on_all(|machine, rank| machine.begin_graph(rank, graph));
        for _ in 0..layers {
            self.on_all(|machine, rank| {
                machine.kernel(rank, MAIN_STREAM, kernel, 600 * US);
            });
            self.all_reduce();
        }
        self.on_all(Machine::end_graph);
        self.wait_for_gpus();
    }

    /// Each stall is its rank, its side, its cause and whether it is certain, in order of rank.
    #[track_caller]
    pub fn expect(self, stalls: &[&str]) -> Report {
        self.expect_with(stalls, &NoWitness, stalls)
    }

    /// Only `watch` has the witness here, so the file's stalls may differ.
    #[track_caller]
    pub fn expect_with(self, in_file: &[&str], witness: &dyn Witness, in_watch: &[&str]) -> Report {
        let run = Run {
            machine: self.machine,
            step_lengths: Vec::new(),
            stalls: self.hang.iter().map(|&start| start..u64::MAX).collect(),
            culprits: Vec::new(),
            restart: u64::MAX,
        };
        let words = |stall: &Stall| {
            let cause = stall.cause.as_deref().unwrap_or("-").replace("hip", "cuda");
            format!("{} {:?} {cause} {}", stall.rank, stall.side, stall.certain)
        };
        let [report, _] = [false, true].map(|is_hip| {
            let shape = Shape {
                is_hip,
                is_one_process: false,
                tensor: run.machine.units.len(),
                stages: 1,
                replicas: 1,
                stall: self.hang.map(|_| shape::Stall {
                    fault: Fault::LongKernel,
                    course: Course::Hangs,
                    unit: 0,
                    step: EVENT as u64,
                    steps_long: 0,
                }),
                ..Shape::of(0)
            };
            let recording = Recording::of(&shape, &run);
            let report = recording.report();
            let (_, live) = first_and_last_words(recording.watch(witness));
            for (source, found, stalls) in
                [("file", &report.stalls, in_file), ("live", &live, in_watch)]
            {
                let mut found: Vec<_> = found.iter().map(words).collect();
                found.sort();
                assert_eq!(found, stalls, "{source}, on HIP: {is_hip}");
            }
            assert!(self.hang.is_some() || live.iter().all(|stall| stall.ended), "{live:?}");
            report
        });
        report
    }
}
