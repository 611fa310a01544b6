//! The trace of a tensor-parallel server, worked out with no clock, as a look-back window holds it.

use super::MS;
use super::writer::{MACHINE, Machine, Value, Writer};
use gputrail_model::vocabulary::Arg;

pub const COLLECTIVE: &str = "ncclDevKernel_AllReduce";
pub const ORIGIN: u64 = 100_000 * MS;
const LAYERS: u64 = 10;
const LAYER_NS: u64 = 950_000;
const COLLECTIVE_NS: u64 = 50_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Gpu,
    InCall(&'static str),
    InNoCall,
    /// Every rank's collective is long.
    Network,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub ranks: u32,
    pub seed: u64,
    pub steps: u64,
    pub has_labels: bool,
    pub has_ranges: bool,
    pub has_graphs: bool,
    /// Idle spells, and prefills of 15 step times.
    pub has_bursts: bool,
    /// The step, the rank, the kind and the length.
    pub fault: Option<(u64, u32, Fault, u64)>,
    /// Whether the window is saved before the fault ends.
    pub hangs: bool,
    /// Each rank's window begins up to this long after the first step.
    pub ragged_ns: u64,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            ranks: 8,
            seed: 1,
            steps: 60,
            has_labels: true,
            has_ranges: true,
            has_graphs: true,
            has_bursts: false,
            fault: None,
            hangs: false,
            ragged_ns: 40 * MS,
        }
    }
}

/// One rank's file, which leaves out what lies outside its window.
struct Window {
    writer: Writer,
    from: u64,
    until: u64,
    /// From the server's time to its machine's.
    shift: i64,
}

impl Window {
    fn local(&self, time: u64) -> u64 {
        time.strict_add_signed(self.shift)
    }

    fn kernel(&mut self, name: &str, start: u64, end: u64) {
        let unfinished = [(Arg::Unfinished.name(), Value::Count(1))];
        if end > self.from && start < self.until {
            let args = if end > self.until { &unfinished[..] } else { &[] };
            self.writer.kernel(name, self.local(start), self.local(end.min(self.until)), args);
        }
    }

    fn call(&mut self, name: &str, start: u64, end: u64) {
        if end > self.from && end <= self.until {
            self.writer.call(name, self.local(start), self.local(end));
        }
    }

    fn step(&mut self, start: u64, end: u64) {
        if end > self.from && start < self.until {
            self.writer.begin("tx", "step", self.local(start));
            if end <= self.until {
                self.writer.end(self.local(end));
            }
        }
    }
}

pub struct Run {
    pub files: Vec<Vec<u8>>,
    pub fault_start: u64,
    /// For each collective: when the first rank arrived, the last rank, and the skew.
    pub arrivals: Vec<(u64, u32, u64)>,
}

impl Server {
    pub fn trace(&self) -> Vec<u8> {
        self.run().files.concat()
    }

    pub fn run(&self) -> Run {
        self.run_on(|rank| (MACHINE, rank, 0))
    }

    /// `place` gives a rank's machine, its GPU, and what that machine's boot clock is ahead by.
    pub fn run_on(&self, place: impl Fn(u32) -> (Machine, u32, i64)) -> Run {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let window = |rank| {
            let (machine, gpu, shift) = place(rank);
            let writer = Writer::on(machine, gpu, self.has_labels.then_some(rank));
            Window { writer, from: ORIGIN + random.u64(..=self.ragged_ns), until: u64::MAX, shift }
        };
        let mut windows: Vec<_> = (0..self.ranks).map(window).collect();
        let mut run = Run { files: Vec::new(), fault_start: 0, arrivals: Vec::new() };
        let mut now = ORIGIN;
        for step in 0..self.steps {
            let fault = self.fault.filter(|fault| fault.0 == step);
            // A fault comes straight after a spell too, where it is hardest to see.
            if self.has_bursts && (random.u32(..12) == 0 || fault.is_some() && random.bool()) {
                now += random.u64(50..1000) * MS;
            }
            if let Some((.., length)) = fault {
                run.fault_start = now;
                if self.hangs {
                    for window in &mut windows {
                        window.until = now + length - random.u64(..5 * MS);
                    }
                }
            }
            let fault = fault.map(|(_, rank, kind, length)| {
                (rank, kind, length * if self.hangs { 2 } else { 1 })
            });
            now = self.step(now, fault, &mut windows, &mut random, &mut run.arrivals) + 30_000;
        }
        run.files = windows.into_iter().map(|window| window.writer.finish()).collect();
        run
    }

    fn step(
        &self,
        start: u64,
        fault: Option<(u32, Fault, u64)>,
        windows: &mut [Window],
        random: &mut fastrand::Rng,
        arrivals: &mut Vec<(u64, u32, u64)>,
    ) -> u64 {
        let is_prefill = self.has_bursts && random.u32(..15) == 0;
        let (kernel, kernel_ns) =
            if is_prefill { ("prefill_attention", 15 * LAYER_NS) } else { ("gemm", LAYER_NS) };
        let launch =
            if self.has_graphs && !is_prefill { "cudaGraphLaunch" } else { "cudaLaunchKernel" };
        let mut free = Vec::new();
        for (rank, window) in (0..).zip(windows.iter_mut()) {
            let ready = match fault.filter(|fault| fault.0 == rank) {
                Some((_, Fault::InCall(name), length)) => {
                    window.call(name, start, start + length);
                    start + length
                }
                Some((_, Fault::InNoCall, length)) => start + length,
                _ => start,
            };
            window.call(launch, ready + 1000, ready + 9000);
            free.push(ready + 10_000);
        }
        let launched = free.clone();
        for layer in 0..LAYERS {
            let extra = |kind, rank: Option<u32>| {
                let applies = |fault: &(u32, Fault, u64)| {
                    layer == 0 && fault.1 == kind && rank.is_none_or(|rank| rank == fault.0)
                };
                fault.filter(applies).map_or(0, |fault| fault.2)
            };
            for ((rank, window), free) in (0..).zip(windows.iter_mut()).zip(&mut free) {
                let end = *free + kernel_ns - random.u64(..40_000) + extra(Fault::Gpu, Some(rank));
                window.kernel(kernel, std::mem::replace(free, end), end);
            }
            if self.ranks > 1 {
                let (first, last) = (*free.iter().min().unwrap(), *free.iter().max().unwrap());
                arrivals.push((
                    first,
                    free.iter().position(|&time| time == last).unwrap() as u32,
                    last - first,
                ));
                let end = last + COLLECTIVE_NS + extra(Fault::Network, None);
                for (window, free) in windows.iter_mut().zip(&mut free) {
                    window.kernel(COLLECTIVE, std::mem::replace(free, end), end);
                }
            }
        }
        for (window, launched) in windows.iter_mut().zip(launched) {
            window.call("cudaStreamSynchronize", launched, free[0]);
            if self.has_ranges {
                window.step(start, free[0] + 1000);
            }
        }
        free[0]
    }
}
