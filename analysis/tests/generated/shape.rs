//! The kinds of job and of stall, and a seeded choice of one of each.

use crate::machine::{MS, US};
use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launching {
    Eager,
    Graph,
    /// A graph for each layer, with attention launched between them.
    Piecewise,
    /// A graph whose nodes are not traced.
    OpaqueGraph,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exchanges {
    Nccl,
    /// RCCL's one name for every operation.
    Generic,
    Custom,
    /// `dispatch` and `combine`, over all replicas.
    Experts,
    /// Nothing in their names says that they are exchanges.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ranges {
    None,
    Step,
    NumberedStep,
    Launch,
    Phases,
    Request,
    /// Around an engine's whole turn, with the wait for requests in a range inside it.
    Turn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    LongCall,
    /// In no call, before a step.
    Pause,
    PauseWithinStep,
    ShortCalls,
    /// Short calls between the launches of one step.
    ScatteredCalls,
    LongKernel,
    LongCopy,
    GapInGraph,
    /// Every rank compiles and loads a kernel.
    AllCompile,
    Stopped,
    Killed,
    Mismatch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Course {
    Ends,
    /// It comes back every few steps.
    Recurs,
    /// It still goes on when the file is saved.
    Hangs,
    /// It ends after CUPTI was forced to give up the unfinished work.
    EndsUnseen,
}

#[derive(Clone, Copy, Debug)]
pub struct Stall {
    pub fault: Fault,
    pub course: Course,
    pub unit: usize,
    pub step: u64,
    pub steps_long: u64,
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub seed: u64,
    pub is_hip: bool,
    pub launching: Launching,
    /// The host launches the next step before it waits for the last.
    pub runs_ahead: bool,
    pub tensor: usize,
    pub stages: usize,
    pub microbatches: usize,
    pub replicas: usize,
    /// Whether the replicas exchange gradients after each step. If not, each serves by itself.
    pub trains: bool,
    pub exchanges: Exchanges,
    pub is_one_process: bool,
    pub layers: usize,
    /// Of the kernels of one layer together.
    pub layer_time: u64,
    /// Whether a layer is one kernel and a step has no sampler, as in a small test program.
    pub is_plain: bool,
    pub waits_twice: bool,
    pub has_prefills: bool,
    pub has_bursts: bool,
    pub has_resident: bool,
    pub restarts: bool,
    pub ranges: Ranges,
    pub steps: u64,
    pub stall: Option<Stall>,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Shape {
    /// Every other seed has a stall.
    pub fn of(seed: u64) -> Self {
        use Launching::{Eager, Graph, OpaqueGraph, Piecewise};
        use Ranges::{Launch, NumberedStep, Phases, Request, Step, Turn};
        let random = &mut Rng::with_seed(seed);
        let is_hip = random.bool();
        let stages = pick(random, &[1, 1, 1, 2, 4]);
        let replicas = pick(random, &[1, 1, 2]);
        let trains = replicas > 1 && random.bool();
        let launching =
            pick(random, &[Eager, Eager, Graph, Graph, Piecewise, Piecewise, OpaqueGraph]);
        let usual = if is_hip { Exchanges::Generic } else { Exchanges::Nccl };
        let odd = pick(random, &[Exchanges::Custom, Exchanges::Experts, Exchanges::Unknown]);
        let layers = random.usize(3..=10);
        let mut shape = Self {
            seed,
            is_hip,
            launching: if launching == OpaqueGraph && is_hip { Graph } else { launching },
            runs_ahead: stages == 1 && random.bool(),
            tensor: pick(random, if stages > 1 { &[1, 2] } else { &[1, 2, 4] }),
            stages,
            microbatches: if stages > 1 { random.usize(1..=3) } else { 1 },
            replicas,
            trains,
            exchanges: if random.u8(..3) == 0 { odd } else { usual },
            is_one_process: random.u8(..6) == 0,
            layers,
            layer_time: random.u64(2500 * US..25 * MS) / layers as u64,
            is_plain: random.u8(..4) == 0,
            waits_twice: random.u8(..4) == 0,
            has_prefills: !trains && random.bool(),
            has_bursts: !trains && random.bool(),
            has_resident: random.u8(..6) == 0,
            restarts: random.u8(..8) == 0,
            ranges: pick(random, &[Step, NumberedStep, Launch, Phases, Request, Turn]),
            steps: random.u64(60..120),
            stall: None,
        };
        if seed.is_multiple_of(2) {
            shape.stall = Some(shape.pick_stall(random));
        }
        shape
    }

    pub fn units(&self) -> usize {
        self.tensor * self.stages * self.replicas
    }

    /// Whether the replicas step together.
    pub fn is_one_group(&self) -> bool {
        self.trains || self.exchanges == Exchanges::Experts
    }

    fn pick_stall(&self, random: &mut Rng) -> Stall {
        use Fault::*;
        let faults = [
            LongCall,
            LongCall,
            Pause,
            Pause,
            PauseWithinStep,
            ShortCalls,
            ScatteredCalls,
            LongKernel,
            LongKernel,
            LongCopy,
            GapInGraph,
            AllCompile,
            Stopped,
            Killed,
            Mismatch,
        ];
        loop {
            let fault = pick(random, &faults);
            let course = match fault {
                Killed | Mismatch => Course::Hangs,
                Pause | LongKernel | Stopped if random.u8(..3) == 0 => {
                    if self.is_hip || random.bool() { Course::Hangs } else { Course::EndsUnseen }
                }
                LongCall | Pause | LongKernel if random.u8(..6) == 0 => Course::Recurs,
                _ => Course::Ends,
            };
            let stall = Stall {
                fault,
                course,
                unit: random.usize(..self.units()),
                step: random.u64(25..self.steps - 10),
                steps_long: pick(random, &[10, 10, 12, 20, 50, 100]),
            };
            if self.can_show(&stall) {
                return stall;
            }
        }
    }

    /// Whether a trace of this job can hold the stall, and differ from one of a job without it.
    fn can_show(&self, stall: &Stall) -> bool {
        let has_peers = self.tensor > 1 || (self.replicas > 1 && self.is_one_group());
        let is_opaque = self.launching == Launching::OpaqueGraph;
        let is_graph = self.launching == Launching::Graph;
        let has_known_peers =
            self.tensor > 2 && matches!(self.exchanges, Exchanges::Nccl | Exchanges::Custom);
        match stall.fault {
            // Only the host's stack tells a lone rank's pause from a wait for requests.
            Fault::Pause => has_peers,
            Fault::PauseWithinStep | Fault::ScatteredCalls => !is_graph && !is_opaque,
            // Without its nodes, a slow graph looks the same on every rank.
            Fault::LongKernel => !is_opaque || self.units() == 1,
            Fault::GapInGraph => is_graph,
            Fault::Stopped => !self.is_one_process,
            Fault::Killed => has_peers && !self.is_one_process,
            Fault::Mismatch => has_known_peers && !is_opaque,
            Fault::LongCall | Fault::ShortCalls | Fault::LongCopy | Fault::AllCompile => true,
        }
    }
}
