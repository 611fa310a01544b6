//! A synthetic tensor-parallel inference server: a process for each rank, tied by collectives.

mod bursts;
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
    /// Make one rank's kernel run until the end, while its peers wait, as in 3:1s
    #[arg(long, value_name = "RANK:AT", value_parser = parse_hang)]
    hang: Option<Stall>,
    /// Mark no ranges
    #[arg(long)]
    no_ranges: bool,
    /// Serve bursts of requests, with idle spells of 50 ms to 1 s between them
    #[arg(long)]
    bursts: bool,
    /// Decides the requests and the jitter. A host stall is inside an API call if it is odd, and
    /// in no call if it is even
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
    kind: StallKind,
}

#[derive(Clone, Copy)]
enum StallKind {
    Host(Duration),
    Gpu(Duration),
    Hang,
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
    let kind = if side == "gpu" { StallKind::Gpu } else { StallKind::Host };
    Ok(Stall {
        rank: parse_rank(rank)?,
        at: parse_duration(at)?,
        kind: kind(parse_duration(length)?),
    })
}

fn parse_hang(text: &str) -> Result<Stall, String> {
    let (rank, at) = text.split_once(':').ok_or("RANK:AT is needed, as in 3:1s")?;
    Ok(Stall { rank: parse_rank(rank)?, at: parse_duration(at)?, kind: StallKind::Hang })
}

fn parse_rank(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a rank"))
}

impl Options {
    fn stalls(&self) -> impl Iterator<Item = Stall> {
        self.stall.iter().copied().chain(self.hang)
    }
}

pub fn run(options: &Options) -> Result<serde_json::Value> {
    for stall in options.stalls() {
        let option = if matches!(stall.kind, StallKind::Hang) { "--hang" } else { "--stall" };
        ensure!(
            stall.rank < options.ranks,
            "{option} names rank {}, but the ranks are 0 to {}",
            stall.rank,
            options.ranks - 1
        );
        ensure!(
            stall.at < options.seconds,
            "{option} is at {:?}, but --seconds is {:?}",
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
    let mut reports = Vec::new();
    for (rank, child) in children.into_iter().enumerate() {
        let output = child.wait_with_output()?;
        ensure!(output.status.success(), "rank {rank} failed: {}", output.status);
        reports.push(serde_json::from_slice::<rank::Report>(&output.stdout)?);
    }
    let totals: Totals = reports.iter().map(|report| report.totals).sum();
    let stalls: Vec<_> = reports.iter().flat_map(|report| &report.stalls).collect();
    let pids: Vec<_> = reports.iter().map(|report| report.pid).collect();
    let more = serde_json::json!({ "ranks": options.ranks, "pids": pids, "steps": reports[0].steps, "idle_spells": reports[0].idle_spells, "stalls": stalls });
    Ok(gpu::summary(options.vendor, totals, more))
}
