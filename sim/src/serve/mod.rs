//! A synthetic tensor-parallel inference server: a process for each rank, tied by collectives.

mod cluster;
mod model;
mod rank;

use crate::gpu::{self, Totals, Vendor};
use anyhow::{Context, Result, ensure};
use cluster::{Cluster, MAX_RANKS};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_enum, ignore_case = true, default_value = "cuda")]
    vendor: Vendor,
    /// How many processes, each with a GPU of its own
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_RANKS as i64))]
    ranks: u32,
    /// How long to serve
    #[arg(long, default_value = "2", value_name = "S", value_parser = parse_duration)]
    seconds: Duration,
    /// Make one rank stall, as in 3:4s:500ms:host. May be repeated
    #[arg(long, value_name = "RANK:AT:LENGTH:host|gpu", value_parser = parse_stall)]
    stall: Vec<Stall>,
    /// Decides the mix of requests and the jitter
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u64,
    /// Set for the processes that are the ranks.
    #[arg(long, hide = true)]
    cluster: Option<PathBuf>,
}

#[derive(Clone, Copy)]
struct Stall {
    rank: u32,
    at: Duration,
    length: Duration,
    on_gpu: bool,
}

/// A bare number is seconds.
fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds
        .or_else(|| humantime::parse_duration(&text).ok())
        .filter(|duration| duration.as_secs() < 1 << 32);
    duration.ok_or_else(|| format!("{text:?} is not a duration such as 2, 1.5s or 500ms"))
}

fn parse_stall(text: &str) -> Result<Stall, String> {
    let text = text.to_lowercase();
    let [rank, at, length, side @ ("host" | "gpu")] =
        text.split(':').map(str::trim).collect::<Vec<_>>()[..]
    else {
        return Err(
            "RANK:AT:LENGTH:host or RANK:AT:LENGTH:gpu is needed, as in 3:4s:500ms:host".into()
        );
    };
    let rank = rank.parse().map_err(|_| format!("{rank:?} is not a rank"))?;
    Ok(Stall {
        rank,
        at: parse_duration(at)?,
        length: parse_duration(length)?,
        on_gpu: side == "gpu",
    })
}

pub fn run(options: &Options) -> Result<serde_json::Value> {
    for stall in &options.stall {
        ensure!(
            stall.rank < options.ranks,
            "--stall names rank {}, but the ranks are 0 to {}",
            stall.rank,
            options.ranks - 1
        );
        ensure!(
            stall.at < options.seconds,
            "--stall is at {:?}, but --seconds is {:?}",
            stall.at,
            options.seconds
        );
    }
    if let Some(path) = &options.cluster {
        let rank = std::env::var("RANK")?.parse()?;
        return Ok(serde_json::to_value(rank::serve(
            options,
            Cluster::join(path, rank, options.ranks)?,
        )?)?);
    }
    let file = Cluster::create()?;
    let start = |rank: u32| {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(std::env::args_os().skip(1))
            .arg("--cluster")
            .arg(file.path())
            .stdout(Stdio::piped());
        command
            .env("RANK", rank.to_string())
            .env("LOCAL_RANK", rank.to_string())
            .env("WORLD_SIZE", options.ranks.to_string());
        command.spawn()
    };
    let children: Vec<_> =
        (0..options.ranks).map(start).collect::<Result<_, _>>().context("cannot start a rank")?;
    let mut reports = Vec::new();
    for (rank, child) in children.into_iter().enumerate() {
        let output = child.wait_with_output()?;
        ensure!(output.status.success(), "rank {rank} failed: {}", output.status);
        reports.push(serde_json::from_slice::<rank::Report>(&output.stdout)?);
    }
    let totals: Totals = reports.iter().map(|report| report.totals).sum();
    let stalls: Vec<_> = reports.iter().flat_map(|report| &report.stalls).collect();
    let pids: Vec<_> = reports.iter().map(|report| report.pid).collect();
    let more = serde_json::json!({ "ranks": options.ranks, "pids": pids, "steps": reports[0].steps, "stalls": stalls });
    Ok(gpu::summary(options.vendor, totals, more))
}
