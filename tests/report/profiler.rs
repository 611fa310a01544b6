//! Writes the PyTorch profile of a made-up program, whose host queues work on a GPU with two streams.

use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// All times here are microseconds, as in the file.
pub const LAUNCH: f64 = 4.0;
/// From the start of a launch to the start of its work on a free GPU.
const LATENCY: f64 = 6.0;
pub const ALL_REDUCE: &str =
    "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)";

#[derive(Default)]
pub struct Profiler {
    pub rank: u32,
    pub now: f64,
    /// Whether the second stream is that of a second GPU.
    pub has_two_gpus: bool,
    /// When each stream is free.
    pub streams: [f64; 2],
    events: Vec<String>,
    launches: u64,
    steps: u32,
}

impl Profiler {
    pub fn new(rank: u32) -> Self {
        Self { rank, now: 1000.0, ..Self::default() }
    }

    fn event(&mut self, category: &str, name: &str, start: f64, end: f64, args: &str) {
        let (name, duration) = (Value::from(name), end - start);
        self.events.push(format!(
            r#"{{"ph":"X","cat":"{category}","name":{name},"pid":7,"tid":7,"ts":{start:.3},"dur":{duration:.3},"args":{{{args}}}}}"#
        ));
    }

    pub fn call(&mut self, name: &str, duration: f64) {
        self.launches += 1;
        let args = format!(r#""correlation":{}"#, self.launches);
        self.event("cuda_runtime", name, self.now, self.now + duration, &args);
        self.now += duration;
    }

    /// When work that is launched now would start.
    pub fn next_start(&self, stream: usize) -> f64 {
        (self.now + LATENCY).max(self.streams[stream])
    }

    fn work(&mut self, call: &str, category: &str, name: &str, stream: usize, duration: f64) {
        let start = self.next_start(stream);
        self.call(call, LAUNCH);
        let gpu = if self.has_two_gpus { stream } else { 0 };
        let args = format!(r#""correlation":{},"device":{gpu},"stream":{stream}"#, self.launches);
        self.event(category, name, start, start + duration, &args);
        self.streams[stream] = start + duration;
    }

    pub fn kernel(&mut self, name: &str, duration: f64) {
        self.work("cudaLaunchKernel", "kernel", name, 0, duration);
    }

    pub fn kernel_beside(&mut self, name: &str, duration: f64) {
        self.work("cudaLaunchKernel", "kernel", name, 1, duration);
    }

    pub fn copy(&mut self, name: &str, duration: f64) {
        self.work("cudaMemcpyAsync", "gpu_memcpy", name, 0, duration);
    }

    pub fn synchronize(&mut self) {
        let done = self.streams[0].max(self.streams[1]).max(self.now);
        self.call("cudaStreamSynchronize", done + 2.0 - self.now);
    }

    pub fn range(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        let start = self.now;
        body(self);
        self.event("user_annotation", name, start, self.now, "");
    }

    pub fn step(&mut self, body: impl FnOnce(&mut Self)) {
        self.steps += 1;
        self.range(&format!("ProfilerStep#{}", self.steps), body);
    }

    pub fn json(&self) -> String {
        self.json_from(1_767_189_312_000_000_000)
    }

    pub fn json_from(&self, base_time: u64) -> String {
        let (events, info) = (self.events.join(",\n"), json!({ "rank": self.rank }));
        format!(
            r#"{{"distributedInfo":{info},"traceEvents":[{events}],"baseTimeNanoseconds":{base_time}}}"#
        )
    }
}

/// One rank that runs this many steps.
pub fn run_of(steps: u32, mut step: impl FnMut(&mut Profiler, u32)) -> Profiler {
    let mut profiler = Profiler::new(0);
    for index in 0..steps {
        profiler.step(|profiler| step(profiler, index));
    }
    profiler
}

/// Four ranks. In each step, a rank does `work` and then meets the others in a collective.
pub fn job_of(steps: u32, mut work: impl FnMut(&mut Profiler)) -> Vec<Profiler> {
    let mut ranks: Vec<_> = (0..4).map(Profiler::new).collect();
    for _ in 0..steps {
        let starts: Vec<_> = ranks.iter().map(|rank| rank.now).collect();
        for rank in &mut ranks {
            work(rank);
        }
        let last_arrival = ranks.iter().map(|rank| rank.next_start(0)).fold(0.0, f64::max);
        for (rank, start) in ranks.iter_mut().zip(starts) {
            rank.kernel(ALL_REDUCE, last_arrival + 100.0 - rank.next_start(0));
            rank.synchronize();
            let end = std::mem::replace(&mut rank.now, start);
            rank.step(|rank| rank.now = end);
        }
    }
    ranks
}

/// Each of a process's two GPUs works for its time, and then they meet in a collective.
pub fn two_gpus_meet(program: &mut Profiler, [first, second]: [f64; 2]) {
    program.has_two_gpus = true;
    program.kernel("gemm", first);
    program.kernel_beside("gemm", second);
    let end = program.streams[0].max(program.streams[1]) + 100.0;
    program.kernel(ALL_REDUCE, end - program.next_start(0));
    program.kernel_beside(ALL_REDUCE, end - program.next_start(1));
    program.synchronize();
}

/// Writes a file for each rank into a new directory of this name.
pub fn save(ranks: &[Profiler], parent: &Path, name: &str) -> PathBuf {
    let directory = parent.join(name);
    std::fs::create_dir_all(&directory).unwrap();
    for rank in ranks {
        std::fs::write(directory.join(format!("rank{}.pt.trace.json", rank.rank)), rank.json())
            .unwrap();
    }
    directory
}
