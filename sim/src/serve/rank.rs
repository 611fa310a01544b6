//! One rank's loop. Its calls take real time. Its GPU work stays unfinished until the step's
//! synchronisation, where the ranks work out together when each collective ends.

use super::cluster::Cluster;
use super::model::{Model, Node};
use super::{Options, Stall};
use crate::gpu::{Gpu, Totals};
use anyhow::Result;
use gputrail_sim_common::time;
use gputrail_sim_common::workload::{Call, Machine, Work, WorkKind};
use serde::{Deserialize, Serialize};

/// From a call to the earliest start of its work.
const LATENCY: u64 = 4000;
/// One step in this many is a prefill.
const PREFILL_ODDS: u32 = 12;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub pid: u32,
    pub steps: u64,
    pub totals: Totals,
    pub stalls: Vec<serde_json::Value>,
}

/// Submitted work, and the earliest time at which it can start.
type Queued = (Node, u64);

struct Rank {
    gpu: Gpu,
    cluster: Cluster,
    functions: [u32; 6],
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
    let mut stalls: Vec<Stall> =
        options.stall.iter().copied().filter(|stall| stall.rank == cluster.rank).collect();
    let mut rank = Rank {
        gpu,
        functions,
        queued: Vec::new(),
        requests: fastrand::Rng::with_seed(options.seed),
        jitter: fastrand::Rng::with_seed(options.seed ^ u64::from(cluster.rank + 1) << 32),
        gpu_stall: None,
        stalled_ticket: None,
        report: Report {
            pid: std::process::id(),
            steps: 0,
            totals: Totals::default(),
            stalls: Vec::new(),
        },
        cluster,
    };
    let mut gpu_time = origin;
    // All ranks agree on `gpu_time`, so they stop after the same step.
    while gpu_time < origin + options.seconds.as_nanos() as u64 {
        let stall =
            stalls.extract_if(.., |stall| gpu_time >= origin + stall.at.as_nanos() as u64).next();
        gpu_time = gpu.in_range(c"step", || rank.step(&model, stall))?;
        rank.report.steps += 1;
    }
    Ok(rank.report)
}

impl Rank {
    /// Returns the time at which the last rank's GPU finishes the step.
    fn step(&mut self, model: &Model, stall: Option<Stall>) -> Result<u64> {
        match stall {
            Some(Stall { length, on_gpu: true, .. }) => {
                self.gpu_stall = Some(length.as_nanos() as u64)
            }
            Some(Stall { length, .. }) => {
                self.note_stall(time::now(), length.as_nanos() as u64, "host");
                let call =
                    Call { function: self.functions[Function::Malloc as usize], ..Call::default() };
                self.gpu
                    .call(call, &[], &mut self.report.totals, &mut || std::thread::sleep(length));
            }
            None => {}
        }
        let gpu = self.gpu;
        self.submit(Function::Copy, &[model.upload]);
        if self.report.steps == 0 || self.requests.u32(..PREFILL_ODDS) == 0 {
            gpu.in_range(c"prefill", || {
                self.submit(Function::Memset, &[model.clear]);
                model.prefill.iter().for_each(|&node| self.submit(Function::Launch, &[node]));
            });
        } else {
            gpu.in_range(c"decode", || self.submit(Function::Graph, &model.decode));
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

    fn note_stall(&mut self, start: u64, length: u64, side: &str) {
        self.report.stalls.push(serde_json::json!({ "rank": self.cluster.rank, "start_ns": start, "duration_ns": length, "side": side }));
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
            self.note_stall(times[ticket][0], length, "gpu");
        }
        self.gpu.finish(&times);
        time::sleep_until(times.last().map_or(0, |times| times[1]));
        Ok(together)
    }
}
