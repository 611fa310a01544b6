//! A synthetic inference server: a process for each rank, tied by collectives.
//!
//! `model` says what each GPU is given in a step, `host` launches it in real time, and `timeline` works
//! out when it runs, from what the ranks tell each other through the `cluster`.

mod bursts;
mod cluster;
mod device;
mod host;
mod model;
mod options;
mod timeline;

pub use options::Options;

use crate::gpu::{self, Totals};
use anyhow::{Context, Result, ensure};
use cluster::Cluster;
use host::Report;
use std::process::{Command, Stdio};

pub fn run(options: &Options) -> Result<serde_json::Value> {
    options.check()?;
    if let Some(path) = &options.cluster {
        let rank = std::env::var("RANK")?.parse()?;
        ensure!(rank < options.ranks, "there is no rank {rank}");
        let cluster = Cluster::join(path, rank, options.replica_of(rank))?;
        return Ok(serde_json::to_value(host::serve(options, rank..rank + 1, Some(cluster))?)?);
    }
    let mut reports = Vec::new();
    let mut steps = 0;
    let mut idle_spells = 0;
    for _ in 0..=options.shape.restarts {
        let generation = match options.shape.one_process {
            true => vec![host::serve(options, 0..options.ranks, None)?],
            false => run_ranks(options)?,
        };
        steps += generation[0].steps;
        idle_spells += generation[0].idle_spells;
        reports.extend(generation);
    }
    let totals: Totals = reports.iter().map(|report| report.totals).sum();
    let stalls: Vec<_> = reports.iter().flat_map(|report| &report.stalls).collect();
    let pids: Vec<_> = reports.iter().map(|report| report.pid).collect();
    let more = serde_json::json!({ "ranks": options.ranks, "pids": pids, "steps": steps, "idle_spells": idle_spells, "stalls": stalls });
    Ok(gpu::summary(options.vendor, totals, more))
}

fn run_ranks(options: &Options) -> Result<Vec<Report>> {
    let (_file, path) = Cluster::create()?;
    let start = |rank: u32| {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(std::env::args_os().skip(1))
            .arg("--cluster")
            .arg(&path)
            .stdout(Stdio::piped());
        command
            .env("RANK", rank.to_string())
            .env("LOCAL_RANK", rank.to_string())
            .env("WORLD_SIZE", options.ranks.to_string());
        command.spawn()
    };
    let children: Vec<_> =
        (0..options.ranks).map(start).collect::<Result<_, _>>().context("cannot start a rank")?;
    let mut outputs = Vec::new();
    for child in children {
        outputs.push(child.wait_with_output()?);
    }
    let mut reports = Vec::new();
    for (rank, output) in outputs.into_iter().enumerate() {
        ensure!(output.status.success(), "rank {rank} failed: {}", output.status);
        reports.push(serde_json::from_slice(&output.stdout)?);
    }
    Ok(reports)
}
