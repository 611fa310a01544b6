//! One rank's loop. Its calls take real time. Its GPU work stays unfinished until the step's
//! synchronisation, where the ranks work out together when each collective ends.

use super::bursts::Bursts;
use super::cluster::Cluster;
use super::model::{Model, Node};
use super::{Options, Stall, StallKind};
use crate::gpu::{Gpu, Totals};
use anyhow::Result;
use gputrail_sim_common::time;
use gputrail_sim_common::workload::{Call, Machine, Work, WorkKind};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// From a call to the earliest start of its work.
const LATENCY: u64 = 4000;
/// One step in this many is a prefill.
const PREFILL_ODDS: u32 = 12;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub pid: u32,
    pub steps: u64,
    pub idle_spells: u64,
    pub totals: Totals,
    pub stalls: Vec<serde_json::Value>,
}

/// Submitted work, and the earliest time at which it can start.
type Queued = (Node, u64);

struct Rank {
    gpu: Gpu,
    cluster: Cluster,
    functions: [u32; 6],
    has_ranges: bool,
    /// The call that a host stall is inside.
    stalling_call: Option<String>,
    /// When serving ends, and with it a hang.
    end: u64,
    queued: Vec<Queued>,
    /// The same on every rank.
    requests: fastrand::Rng,
    jitter: fastrand::Rng,
    /// Added to the next kernel, whose ticket is then kept.
    gpu_stall: Option<u64>,
    stalled_ticket: Option<(usize, u64)>,
    report: Report,
}

#[derive(Clone, Copy)]
enum Function {
    Launch,
    Graph,
    Copy,
    Memset,
    Synchronize,
    Malloc,
}

pub fn serve(options: &Options, mut cluster: Cluster) -> Result<Report> {
    let gpu = Gpu::load(options.vendor)?;
    let names = [
        "LaunchKernel",
        "GraphLaunch",
        "MemcpyAsync",
        "MemsetAsync",
        "StreamSynchronize",
        "Malloc",
    ];
    let functions = names.map(|name| gpu.function(&format!("{}{name}", options.vendor.prefix())));
    let usual = options.vendor.machine();
    gpu.open(&Machine { gpus: usual.gpus.max(options.ranks), ..usual });
    let model = Model::load(gpu, options.vendor, cluster.rank, options.ranks > 1);
    let origin = cluster.exchange(&[time::now()])?.concat().into_iter().max().unwrap_or(0);
    let end = origin + options.seconds.as_nanos() as u64;
    let mut stalls: Vec<Stall> =
        options.stalls().filter(|stall| stall.rank == cluster.rank).collect();
    let mut bursts = options.bursts.then(|| Bursts::new(options.seed));
    let mut rank = Rank {
        gpu,
        functions,
        has_ranges: !options.no_ranges,
        stalling_call: (options.seed % 2 == 1)
            .then(|| format!("{}Malloc", options.vendor.prefix())),
        end,
        queued: Vec::new(),
        requests: fastrand::Rng::with_seed(options.seed),
        jitter: fastrand::Rng::with_seed(options.seed ^ u64::from(cluster.rank + 1) << 32),
        gpu_stall: None,
        stalled_ticket: None,
        report: Report {
            pid: std::process::id(),
            steps: 0,
            idle_spells: 0,
            totals: Totals::default(),
            stalls: Vec::new(),
        },
        cluster,
    };
    let mut gpu_time = origin;
    // All ranks agree on `gpu_time`, so they stop after the same step.
    while gpu_time < end {
        if let Some(spell) = bursts.as_mut().and_then(Bursts::spell_before_step) {
            // A step follows even the last spell, so that a stall due within it still happens.
            gpu_time = end.min(gpu_time + spell);
            time::sleep_until(gpu_time);
            rank.report.idle_spells += 1;
        }
        let stall =
            stalls.extract_if(.., |stall| gpu_time >= origin + stall.at.as_nanos() as u64).next();
        gpu_time = rank.in_range(c"step", |rank| rank.step(&model, stall))?;
        rank.report.steps += 1;
    }
    Ok(rank.report)
}

impl Rank {
    fn in_range<T>(&mut self, name: &std::ffi::CStr, body: impl FnOnce(&mut Self) -> T) -> T {
        let gpu = self.gpu;
        if self.has_ranges { gpu.in_range(name, || body(self)) } else { body(self) }
    }

    fn stall_on_host(&mut self, length: Duration) {
        self.note_stall(time::now(), length.as_nanos() as u64, "host", self.stalling_call.clone());
        let mut wait = || std::thread::sleep(length);
        if self.stalling_call.is_none() {
            return wait();
        }
        let call = Call { function: self.functions[Function::Malloc as usize], ..Call::default() };
        self.gpu.call(call, &[], &mut self.report.totals, &mut wait);
    }

    /// Returns the time at which the last rank's GPU finishes the step.
    fn step(&mut self, model: &Model, stall: Option<Stall>) -> Result<u64> {
        match stall.map(|stall| stall.kind) {
            Some(StallKind::Gpu(length)) => self.gpu_stall = Some(length.as_nanos() as u64),
            Some(StallKind::Hang) => self.gpu_stall = Some(self.end.saturating_sub(time::now())),
            Some(StallKind::Host(length)) => self.stall_on_host(length),
            None => {}
        }
        let gpu = self.gpu;
        self.submit(Function::Copy, &[model.upload]);
        if self.report.steps == 0 || self.requests.u32(..PREFILL_ODDS) == 0 {
            self.in_range(c"prefill", |rank| {
                rank.submit(Function::Memset, &[model.clear]);
                model.prefill.iter().for_each(|&node| rank.submit(Function::Launch, &[node]));
            });
        } else {
            self.in_range(c"decode", |rank| rank.submit(Function::Graph, &model.decode));
        }
        self.submit(Function::Launch, &[model.sample]);
        self.submit(Function::Copy, &[model.download]);

        let (call, mut totals, mut end) = (
            Call { function: self.functions[Function::Synchronize as usize], ..Call::default() },
            Totals::default(),
            Ok(0),
        );
        gpu.call(call, &[], &mut totals, &mut || end = self.synchronize());
        self.report.totals.api_calls += totals.api_calls;
        end
    }

    fn note_stall(&mut self, start: u64, length: u64, side: &str, call: Option<String>) {
        self.report.stalls.push(serde_json::json!({ "rank": self.cluster.rank, "start_ns": start, "duration_ns": length, "side": side, "call": call }));
    }

    fn submit(&mut self, function: Function, nodes: &[Node]) {
        let first = self.queued.len();
        for mut node in nodes.iter().copied() {
            if !node.is_collective {
                node.work.duration = node.work.duration * self.jitter.u64(97..=103) / 100;
            }
            if let Some(length) = self
                .gpu_stall
                .take_if(|_| node.work.kind == WorkKind::Kernel && node.work.duration > 100_000)
            {
                node.work.duration += length;
                self.stalled_ticket = Some((self.queued.len(), length));
            }
            node.work.ticket = self.queued.len() as u32 + 1;
            self.queued.push((node, 0));
        }
        let work: Vec<Work> = self.queued[first..].iter().map(|(node, _)| node.work).collect();
        let call = Call {
            function: self.functions[function as usize],
            graph: matches!(function, Function::Graph).into(),
            ..Call::default()
        };
        self.gpu.call(call, &work, &mut self.report.totals, &mut || {});
        let ready = time::now() + LATENCY;
        self.queued[first..].iter_mut().for_each(|queued| queued.1 = ready);
    }

    fn synchronize(&mut self) -> Result<u64> {
        let queued = std::mem::take(&mut self.queued);
        // Given a free GPU at time t, a stretch reaches its collective at max(t + busy, earliest).
        let stretches = || queued.split_inclusive(|(node, _)| node.is_collective);
        let summarise = |stretch: &[Queued]| {
            let own = |node: &Node| if node.is_collective { 0 } else { node.work.duration };
            stretch.iter().fold([0, 0], |[busy, earliest], (node, ready)| {
                [busy + own(node), earliest.max(*ready) + own(node)]
            })
        };
        // What comes before the first collective needs no other rank, so it ends even if one is late.
        let mut free = 0;
        let own = queued.iter().take_while(|(node, _)| !node.is_collective).map(|(node, ready)| {
            let start = free.max(*ready);
            free = start + node.work.duration;
            [start, free]
        });
        self.gpu.finish(&own.collect::<Vec<_>>());
        let all = self.cluster.exchange(&stretches().flat_map(summarise).collect::<Vec<_>>())?;
        let (mut times, mut together) = (Vec::new(), 0);
        for (index, stretch) in stretches().enumerate() {
            let last_arrival = all
                .iter()
                .map(|rank| (together + rank[2 * index]).max(rank[2 * index + 1]))
                .max()
                .unwrap_or(0);
            let mut free = together;
            together = last_arrival;
            for (node, ready) in stretch {
                let start = free.max(*ready);
                free = if node.is_collective { last_arrival } else { start } + node.work.duration;
                if node.is_collective {
                    self.report.totals.kernel_time_ns += last_arrival - start;
                    together = free;
                }
                times.push([start, free]);
            }
        }
        if let Some((ticket, length)) = self.stalled_ticket.take() {
            self.note_stall(times[ticket][0], length, "gpu", None);
        }
        self.gpu.finish(&times);
        time::sleep_until(times.last().map_or(0, |times| times[1]));
        Ok(together)
    }
}
