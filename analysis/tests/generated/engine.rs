//! Plays a shape on the machine, and keeps the truth: each step's length and each stall's time.

use crate::machine::{Absence, MAIN_STREAM, MS, Machine, Posted, SECOND, SIDE_STREAM, US, Work};
use crate::shape::{Course, Exchanges, Fault, Launching, Ranges, Shape, Stall};
use fastrand::Rng;
use gputrail_analysis::events::{AbsenceKind, WorkKind};
use std::ops::Range;

/// A layer's kernels, each with its share of the time in percent.
const LAYER: [(&str, u64); 5] =
    [("rms_norm", 5), ("gemm", 25), ("attention", 35), ("act_and_mul", 5), ("gemm", 30)];
const ATTENTION: usize = 2;
pub const HANG: u64 = 3 * SECOND;
/// A stall that recurs comes back after this many steps.
const RECURRENCE: u64 = 8;

pub struct Run {
    pub machine: Machine,
    pub step_lengths: Vec<u64>,
    /// When each stall began and ended.
    pub stalls: Vec<Range<u64>>,
    /// The units that may be blamed for it.
    pub culprits: Vec<usize>,
    /// When the ranks' second lives begin.
    pub restart: u64,
}

/// The units that step together.
struct Group<'a> {
    shape: &'a Shape,
    replicas: Range<usize>,
    run: &'a mut Run,
    random: Rng,
    step: u64,
    usual_step: u64,
    /// By how much a prefill is longer, or 1.
    factor: u64,
    /// The stall of this step, until it has happened.
    due: Option<Stall>,
    /// When each unit's last step ends on its GPU, if its host has not waited for that.
    unawaited: Vec<Option<u64>>,
}

pub fn play(shape: &Shape) -> Run {
    let machine = Machine::new(shape.units(), shape.launching == Launching::OpaqueGraph);
    let mut run = Run {
        machine,
        step_lengths: Vec::new(),
        stalls: Vec::new(),
        culprits: Vec::new(),
        restart: u64::MAX,
    };
    let size = if shape.is_one_group() { shape.replicas } else { 1 };
    for first in (0..shape.replicas).step_by(size) {
        let mut group = Group {
            shape,
            replicas: first..first + size,
            run: &mut run,
            random: Rng::with_seed(shape.seed << 8 | first as u64),
            step: 0,
            usual_step: 0,
            factor: 1,
            due: None,
            unawaited: vec![None; shape.units()],
        };
        group.serve();
    }
    run
}

impl Group<'_> {
    fn units(&self) -> Range<usize> {
        let size = self.shape.tensor * self.shape.stages;
        self.replicas.start * size..self.replicas.end * size
    }

    /// The units of one stage, as one tensor-parallel group for each replica.
    fn stage(&self, stage: usize) -> Vec<Vec<usize>> {
        let first = |replica| (replica * self.shape.stages + stage) * self.shape.tensor;
        let group = |replica| (first(replica)..first(replica) + self.shape.tensor).collect();
        self.replicas.clone().map(group).collect()
    }

    fn gpus_done(&self) -> u64 {
        self.units().map(|unit| self.run.machine.units[unit].free[MAIN_STREAM]).max().unwrap_or(0)
    }

    fn serve(&mut self) {
        let began = self.gpus_done();
        let mut last_end = began;
        for step in 0..self.shape.steps {
            self.step = step;
            let is_due = |stall: &Stall| {
                let recurs = stall.course == Course::Recurs && step > stall.step;
                self.units().contains(&stall.unit)
                    && (step == stall.step
                        || (recurs && (step - stall.step).is_multiple_of(RECURRENCE)))
            };
            self.due = self.shape.stall.filter(is_due);
            let is_prefill = self.shape.has_prefills && step != 1 && self.random.u8(..10) == 0;
            // So would the earlier stages' share of a prefill.
            let is_prefill = is_prefill && !(self.due.is_some() && self.shape.stages > 1);
            self.factor = if is_prefill { self.random.u64(3..30) } else { 1 };
            let restarts =
                self.shape.restarts && step == 12 && self.units().len() == self.shape.units();
            let is_spell = self.shape.has_bursts && step > 1 && self.random.u8(..12) == 0;
            let spell = if restarts {
                2 * SECOND
            } else {
                u64::from(is_spell) * self.random.u64(30 * MS..1500 * MS)
            };
            if spell > 0 {
                self.drain();
            }
            if restarts {
                self.run.restart = last_end + spell / 2;
                for unit in self.units() {
                    self.run.machine.pause_until(unit, last_end + spell);
                }
            }
            self.one_step(if spell > 0 { last_end + spell } else { 0 });
            let end = self.gpus_done();
            self.run.step_lengths.push(end - last_end - spell);
            if step == 1 {
                self.usual_step = end - last_end;
            }
            last_end = end;
        }
        self.drain();
        if self.shape.has_resident {
            self.add_resident_kernels(began, last_end);
        }
    }

    fn add_resident_kernels(&mut self, began: u64, ended: u64) {
        let restart = self.run.restart.min(ended);
        let lives = [(began, restart), (restart + SECOND / 2, ended)];
        for unit in self.units() {
            for (start, end) in lives.into_iter().filter(|(start, end)| start < end) {
                self.run.machine.work.push(Work {
                    unit,
                    stream: SIDE_STREAM,
                    start,
                    end: end - 1,
                    name: "persistent_proxy",
                    kind: WorkKind::Kernel,
                    submission: 0,
                    launched: start,
                    graph: None,
                    is_unfinished: false,
                });
            }
        }
    }

    fn drain(&mut self) {
        for unit in self.units() {
            if let Some(end) = self.unawaited[unit].take() {
                self.run.machine.wait_until(unit, "EventSynchronize", end);
            }
        }
    }

    fn push(&mut self, unit: usize, when: Ranges, name: &str) {
        if self.shape.ranges == when {
            let id = (self.step + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let name = name
                .replace("{step}", &self.step.to_string())
                .replace("{id}", &format!("{id:016x}"));
            self.run.machine.push(unit, name);
        }
    }

    fn pop(&mut self, unit: usize, when: Ranges) {
        if self.shape.ranges == when {
            self.run.machine.pop(unit);
        }
    }

    /// The next request comes at the time `request`, or is there already.
    fn one_step(&mut self, request: u64) {
        let first_stage = self.stage(0).concat();
        for unit in self.units() {
            if self.step.is_multiple_of(16) {
                self.pop(unit, Ranges::Request);
                self.push(unit, Ranges::Request, "request {id} generate");
            }
            self.push(unit, Ranges::Turn, "[Executor] turn {step}: 0 ctx reqs, 8 gen reqs");
            self.push(unit, Ranges::Turn, "_fetch_new_requests");
            self.push(unit, Ranges::Phases, "get_batch");
            self.run.machine.pause(unit, self.random.u64(20 * US..120 * US));
            // The later stages post their receives, and spin in them until a request comes.
            if first_stage.contains(&unit) {
                self.run.machine.pause_until(unit, request + self.random.u64(..100 * US));
            }
            self.pop(unit, Ranges::Turn);
            self.pop(unit, Ranges::Phases);
            self.push(unit, Ranges::Step, "step");
            self.push(unit, Ranges::NumberedStep, "step {step} (req={id}) decode");
            self.push(unit, Ranges::Phases, "prepare");
            self.stall_before_step(unit, request);
            self.run.machine.copy(unit, "Memcpy HtoD", 4 * US);
            self.pop(unit, Ranges::Phases);
            self.push(unit, Ranges::Phases, "forward");
            self.push(unit, Ranges::Launch, "launch");
        }
        for _ in 0..self.shape.microbatches {
            for stage in 0..self.shape.stages {
                self.forward(stage);
                self.send_on(stage);
            }
        }
        if self.shape.trains {
            self.exchange_gradients();
        }
        for unit in self.units() {
            self.pop(unit, Ranges::Launch);
            self.pop(unit, Ranges::Phases);
            self.push(unit, Ranges::Phases, "sample");
            self.sample_and_wait(unit);
            for ranges in [Ranges::Phases, Ranges::Step, Ranges::NumberedStep, Ranges::Turn] {
                self.pop(unit, ranges);
            }
        }
        // The first stage needs the last one's tokens, which come by way of the hosts.
        let done = self.gpus_done();
        for unit in first_stage.into_iter().filter(|_| self.shape.stages > 1) {
            self.run.machine.pause_until(unit, done);
        }
    }

    fn sample_and_wait(&mut self, unit: usize) {
        let machine = &mut self.run.machine;
        if self.shape.waits_twice && !self.shape.runs_ahead {
            machine.synchronize(unit);
        }
        if !self.shape.is_plain {
            machine.kernel(unit, MAIN_STREAM, "top_p_sample", 60 * US);
            machine.copy(unit, "Memcpy DtoH", 3 * US);
        }
        if !self.shape.runs_ahead {
            return machine.synchronize(unit);
        }
        if let Some(end) = self.unawaited[unit].replace(machine.units[unit].free[MAIN_STREAM]) {
            machine.wait_until(unit, "EventSynchronize", end);
        }
    }

    fn forward(&mut self, stage: usize) {
        let units = self.stage(stage).concat();
        let launching = if self.factor > 1 { Launching::Eager } else { self.shape.launching };
        let is_whole = matches!(launching, Launching::Graph | Launching::OpaqueGraph);
        for &unit in units.iter().filter(|_| is_whole) {
            self.run.machine.begin_graph(unit, 1);
        }
        for layer in 0..self.shape.layers {
            for &unit in &units {
                self.stall_before_layer(unit, layer);
                self.layer(unit, layer, launching == Launching::Piecewise);
            }
            self.exchange(stage, layer);
        }
        for &unit in &units {
            self.run.machine.end_graph(unit);
        }
    }

    fn layer(&mut self, unit: usize, layer: usize, is_piecewise: bool) {
        let kernels =
            if self.shape.is_plain && !is_piecewise { &[("gemm", 100)][..] } else { &LAYER };
        for (index, &(name, share)) in kernels.iter().enumerate() {
            if is_piecewise && (index == 0 || index == ATTENTION + 1) {
                self.run.machine.begin_graph(unit, (10 + 2 * layer + index.min(1)) as u64);
            } else if is_piecewise && index == ATTENTION {
                self.run.machine.end_graph(unit);
            }
            let name =
                if name == "attention" && self.factor > 1 { "prefill_attention" } else { name };
            let mut length =
                self.shape.layer_time * share * self.factor * self.random.u64(95..=105) / 10_000;
            let is_place = layer == self.shape.layers / 2 && index == kernels.len() - 1;
            let extra = self.take(unit, Fault::LongKernel, is_place);
            length += extra.unwrap_or(0);
            let start = self.run.machine.kernel(unit, MAIN_STREAM, name, length);
            if let Some(extra) = extra {
                self.note(unit, start, extra);
            }
        }
        if is_piecewise {
            self.run.machine.end_graph(unit);
        }
    }

    fn exchange(&mut self, stage: usize, layer: usize) {
        let mut groups = self.stage(stage);
        let names: &[_] = match self.shape.exchanges {
            Exchanges::Nccl => &["ncclDevKernel_AllReduce_Sum_bf16_RING_LL"],
            Exchanges::Generic => &["ncclDevKernel_Generic"],
            Exchanges::Custom => &["vllm::cross_device_reduce_1stage"],
            Exchanges::Experts => &["deep_ep::dispatch", "deep_ep::combine"],
            Exchanges::Unknown => &["fused_residual_norm_p2p"],
        };
        if self.shape.exchanges == Exchanges::Experts {
            groups = vec![groups.concat()];
        }
        for group in groups.iter().filter(|group| group.len() > 1) {
            for &name in names {
                let mut mismatch = None;
                let mut posts = Vec::new();
                for &unit in group {
                    let own = self.take(unit, Fault::Mismatch, layer == 1);
                    mismatch = mismatch.or(own.map(|length| (unit, length)));
                    let name = if own.is_some() { "ncclDevKernel_AllGather_RING_LL" } else { name };
                    posts.push(self.run.machine.post(unit, name));
                }
                let length = 30 * US * self.factor + mismatch.map_or(0, |(_, length)| length);
                let arrival = self.run.machine.meet(&posts, length, &mut self.random);
                if let Some((unit, length)) = mismatch {
                    self.note(unit, arrival, length);
                }
            }
        }
    }

    fn meet_all(&mut self, units: &[usize], nccl_name: &'static str, length: u64) {
        let name = if self.shape.is_hip { "ncclDevKernel_Generic" } else { nccl_name };
        let posts: Vec<Posted> =
            units.iter().map(|&unit| self.run.machine.post(unit, name)).collect();
        self.run.machine.meet(&posts, length, &mut self.random);
    }

    fn send_on(&mut self, stage: usize) {
        if stage + 1 < self.shape.stages {
            for (from, to) in
                self.stage(stage).concat().into_iter().zip(self.stage(stage + 1).concat())
            {
                self.meet_all(&[from, to], "ncclDevKernel_SendRecv", 60 * US * self.factor);
            }
        }
    }

    fn exchange_gradients(&mut self) {
        let size = self.shape.tensor * self.shape.stages;
        for place in 0..size {
            let peers: Vec<_> = self.units().skip(place).step_by(size).collect();
            self.meet_all(
                &peers,
                "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
                self.shape.layer_time / 2,
            );
        }
    }

    fn length_of(&self, stall: &Stall) -> u64 {
        match stall.course {
            Course::Hangs => 30 * SECOND,
            Course::EndsUnseen => HANG + 600 * MS + 2 * self.usual_step,
            Course::Ends | Course::Recurs => stall.steps_long * self.usual_step,
        }
    }

    /// The length of the stall, if it is of this kind and due on this unit at this place.
    fn take(&mut self, unit: usize, fault: Fault, is_place: bool) -> Option<u64> {
        let stall =
            self.due.take_if(|stall| is_place && (stall.unit, stall.fault) == (unit, fault))?;
        Some(self.length_of(&stall))
    }

    fn note(&mut self, unit: usize, start: u64, length: u64) {
        self.run.stalls.push(start..start + length);
        self.run.culprits.push(unit);
    }

    fn stall_before_step(&mut self, unit: usize, request: u64) {
        let Some(stall) = self.due else { return };
        let length = self.length_of(&stall);
        let machine = &mut self.run.machine;
        let is_own = stall.unit == unit || stall.fault == Fault::AllCompile;
        if !is_own {
            return;
        }
        // A later stage is of no use before there is a request, so its stall is counted from then.
        // A host that is ahead of its GPU by a prefill would hide the stall.
        let nearly_free = machine.units[unit].free[MAIN_STREAM].saturating_sub(self.usual_step);
        let start = machine.units[unit].host.max(request).max(nearly_free);
        match stall.fault {
            Fault::LongCall => {
                machine.pause_until(unit, start);
                machine.call(unit, "Malloc", length);
            }
            Fault::Pause => machine.pause_until(unit, start + length),
            Fault::ShortCalls => {
                machine.pause_until(unit, start);
                for name in ["Malloc", "Free"].repeat(150) {
                    machine.call(unit, name, length / 400);
                    machine.pause(unit, length / 1200);
                }
            }
            Fault::Stopped | Fault::Killed => {
                let kind = if stall.fault == Fault::Killed {
                    AbsenceKind::Ended
                } else {
                    AbsenceKind::Stopped
                };
                machine.absences.push(Absence { unit, kind, start, end: start + length });
                machine.pause_until(unit, start + length);
            }
            Fault::AllCompile => {
                machine.pause_until(unit, start + length + self.random.u64(..length / 20));
                machine.call(unit, "ModuleLoadData", 2 * MS);
                return self.note(unit, start, length);
            }
            Fault::LongCopy => {
                machine.pause_until(unit, start);
                machine.copy(unit, "Memcpy HtoD", length);
            }
            _ => return,
        }
        self.due = None;
        self.note(unit, start, length);
    }

    fn stall_before_layer(&mut self, unit: usize, layer: usize) {
        let Some(stall) = self.due else { return };
        let length = self.length_of(&stall);
        let layers = self.shape.layers;
        let machine = &mut self.run.machine;
        // A host that is ahead of its GPU stalls it only for what is left.
        let start = machine.units[unit].host.max(machine.units[unit].free[MAIN_STREAM]);
        let is_own = stall.unit == unit;
        match stall.fault {
            Fault::PauseWithinStep if is_own && layer == layers / 2 => {
                machine.pause_until(unit, start + length)
            }
            Fault::GapInGraph if is_own && layer == layers / 2 => {
                machine.units[unit].free[MAIN_STREAM] = start + length
            }
            Fault::ScatteredCalls if is_own && layer > 0 => {
                machine.pause_until(unit, start);
                for _ in 0..40 {
                    machine.call(unit, "Malloc", length / 40 / (layers as u64 - 1));
                }
                if layer == 1 {
                    self.note(unit, start, length + self.usual_step);
                }
                self.due = self.due.filter(|_| layer + 1 < layers);
                return;
            }
            _ => return,
        }
        self.due = None;
        self.note(unit, start, length);
    }
}
