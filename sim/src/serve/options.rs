//! The server's shape, and the stalls that it is to have.

use super::cluster::MAX_RANKS;
use crate::gpu::Vendor;
use anyhow::{Result, ensure};
use clap::ValueEnum;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

const MAX_STAGES: i64 = 12;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_enum, ignore_case = true, default_value = "cuda")]
    pub vendor: Vendor,
    /// How many GPUs, each with a process of its own
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_RANKS as i64))]
    pub ranks: u32,
    /// How long to serve
    #[arg(long, default_value = "2", value_name = "S", value_parser = parse_duration)]
    pub seconds: Duration,
    /// Decides the requests and the jitter. A host stall is inside an API call if it is odd, and
    /// in no call if it is even
    #[arg(long, default_value_t = 1, value_name = "N")]
    pub seed: u64,
    #[command(flatten)]
    pub shape: Shape,
    #[command(flatten)]
    faults: Faults,
    /// Set for the processes that are the ranks.
    #[arg(long, hide = true)]
    pub cluster: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Shape")]
pub struct Shape {
    /// How a decoding step is launched. A prefill is always launched kernel by kernel
    #[arg(long, value_enum, ignore_case = true, default_value = "graph")]
    pub launch: Launching,
    /// Launch each step before waiting for the last
    #[arg(long)]
    pub overlap: bool,
    /// Split the ranks into this many replicas, which serve requests of their own
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub replicas: u32,
    /// Split each replica into this many pipeline stages. A stage's ranks are tensor parallel
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_STAGES))]
    pub stages: u32,
    /// What a stage's ranks exchange their results with
    #[arg(long, value_enum, ignore_case = true, default_value = "nccl")]
    pub exchange: Exchange,
    /// Drive all the GPUs from one thread of one process
    #[arg(long, conflicts_with_all = ["replicas", "kill", "restarts"])]
    pub one_process: bool,
    /// Keep a kernel running on a stream of its own
    #[arg(long)]
    pub resident: bool,
    /// What ranges mark
    #[arg(long, value_enum, ignore_case = true, default_value = "step")]
    ranges: Ranges,
    /// The same as `--ranges none`
    #[arg(long, conflicts_with = "ranges")]
    no_ranges: bool,
    /// Only decode after the first step
    #[arg(long)]
    pub no_prefills: bool,
    /// Serve bursts of requests, with idle spells of 50 ms to 1 s between them
    #[arg(long)]
    pub bursts: bool,
    /// When the ranks have ended, start new ones, this many times
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub restarts: u32,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Stalls")]
struct Faults {
    /// Make a rank, or all, stall, as in 3:4s:500ms:host. The kinds are host, gpu (one kernel), calls
    /// (hundreds of short ones), graph (a gap inside one) and stop (by SIGSTOP). May be repeated
    #[arg(long, value_name = "RANK:AT:LENGTH:KIND", value_parser = parse_stall)]
    stall: Vec<Stall>,
    /// Repeat each --stall this long after it has ended
    #[arg(long, value_name = "TIME", requires = "stall", value_parser = parse_duration)]
    every: Option<Duration>,
    /// Make one rank's kernel run until the end, while its peers wait, as in 3:1s
    #[arg(long, value_name = "RANK:AT", value_parser = |text: &str| parse_final(text, StallKind::Hang))]
    hang: Option<Stall>,
    /// Make one rank enter another collective than its peers, so that all wait until the end
    #[arg(long, value_name = "RANK:AT", value_parser = |text: &str| parse_final(text, StallKind::Mismatch))]
    mismatch: Option<Stall>,
    /// Have one rank killed. Its peers wait until the end, and the server then fails
    #[arg(long, value_name = "RANK:AT", value_parser = |text: &str| parse_final(text, StallKind::Kill))]
    kill: Option<Stall>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Launching {
    /// As one graph
    Graph,
    /// As graphs, with each attention kernel launched between two of them
    Piecewise,
    /// Kernel by kernel
    Eager,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Exchange {
    /// NCCL's or RCCL's all-reduce
    Nccl,
    /// An engine's own all-reduce
    Custom,
    /// The dispatch and the combine of expert parallelism
    Experts,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Ranges {
    /// Each step, and the launch within it
    Step,
    /// Each step, with its number and its batch in the name
    Numbered,
    /// Only the launch of each step
    Launch,
    /// The phases of each step, side by side
    Phases,
    /// Whole requests of many steps, with an id in the name
    Request,
    None,
}

#[derive(Clone, Copy)]
pub struct Stall {
    /// None for all at once.
    pub rank: Option<u32>,
    pub at: Duration,
    /// Zero for a kind that lasts until the end.
    pub length: Duration,
    pub kind: StallKind,
    pub repeats_after: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StallKind {
    Host,
    Gpu,
    Calls,
    Graph,
    Stop,
    Hang,
    Mismatch,
    Kill,
}

impl StallKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Gpu => "gpu",
            Self::Calls => "calls",
            Self::Graph => "graph",
            Self::Stop => "stop",
            Self::Hang => "hang",
            Self::Mismatch => "mismatch",
            Self::Kill => "kill",
        }
    }

    fn option(self) -> &'static str {
        if matches!(self, Self::Hang | Self::Mismatch | Self::Kill) { self.name() } else { "stall" }
    }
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
    use StallKind::{Calls, Gpu, Graph, Host, Stop};
    const FORM: &str = "RANK:AT:LENGTH:KIND is needed, as in 3:4s:500ms:host; the kinds are host, gpu, calls, graph and stop";
    let text = text.to_lowercase();
    let [rank, at, length, kind] = text.split(':').map(str::trim).collect::<Vec<_>>()[..] else {
        return Err(FORM.into());
    };
    let kind = [Host, Gpu, Calls, Graph, Stop].into_iter().find(|known| known.name() == kind);
    Ok(Stall {
        rank: if rank == "all" { None } else { Some(parse_rank(rank)?) },
        at: parse_duration(at)?,
        length: parse_duration(length)?,
        kind: kind.ok_or(FORM)?,
        repeats_after: None,
    })
}

fn parse_final(text: &str, kind: StallKind) -> Result<Stall, String> {
    let (rank, at) = text.split_once(':').ok_or("RANK:AT is needed, as in 3:1s")?;
    let rank = Some(parse_rank(rank)?);
    Ok(Stall { rank, at: parse_duration(at)?, length: Duration::ZERO, kind, repeats_after: None })
}

fn parse_rank(text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a rank"))
}

impl Shape {
    pub fn ranges(&self) -> Ranges {
        if self.no_ranges { Ranges::None } else { self.ranges }
    }
}

impl Options {
    pub fn stalls(&self) -> impl Iterator<Item = Stall> {
        let Faults { stall, every, hang, mismatch, kill } = &self.faults;
        let repeated = stall.iter().map(|&stall| Stall { repeats_after: *every, ..stall });
        repeated.chain(*hang).chain(*mismatch).chain(*kill)
    }

    pub fn has_mismatch(&self) -> bool {
        self.faults.mismatch.is_some()
    }

    pub fn has_kill(&self) -> bool {
        self.faults.kill.is_some()
    }

    /// How many ranks a pipeline stage has.
    pub fn stage_width(&self) -> u32 {
        self.ranks / self.shape.replicas / self.shape.stages
    }

    /// The ranks of the replica that `rank` is in.
    pub fn replica_of(&self, rank: u32) -> Range<u32> {
        let size = self.ranks / self.shape.replicas;
        let first = rank - rank % size;
        first..first + size
    }

    pub fn check(&self) -> Result<()> {
        let Shape { replicas, stages, .. } = self.shape;
        ensure!(
            self.ranks.is_multiple_of(replicas.saturating_mul(stages)),
            "{} ranks cannot be split into {replicas} replicas of {stages} stages",
            self.ranks
        );
        ensure!(
            !self.has_mismatch() || self.stage_width() > 1,
            "--mismatch needs two ranks or more in a stage"
        );
        for stall in self.stalls() {
            ensure!(
                stall.kind != StallKind::Graph || self.shape.launch != Launching::Eager,
                "a stall inside a graph needs graphs, and --launch is eager"
            );
            let option = stall.kind.option();
            let rank = stall.rank.unwrap_or(0);
            let last = self.ranks - 1;
            ensure!(rank <= last, "--{option} names rank {rank}, but the ranks are 0 to {last}");
            ensure!(
                stall.at < self.seconds,
                "--{option} is at {:?}, but --seconds is {:?}",
                stall.at,
                self.seconds
            );
        }
        Ok(())
    }
}
