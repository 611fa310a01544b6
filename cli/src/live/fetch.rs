//! `gputrail capture` and `snapshot`: each process sends its trace, and we write the file.

use super::client;
use super::interrupts::Interrupts;
use crate::destination::Destination;
use crate::say;
use anyhow::{Result, bail, ensure};
use gputrail::attach::protocol::Request;
use gputrail::attach::socket::{Address, Connection};
use gputrail::host::clock;
use gputrail::interest::Interest;
use gputrail::settings::{parse_capture, parse_categories};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Targets {
    /// The processes; all that `gputrail status` lists unless given
    #[arg(value_name = "PID")]
    pids: Vec<u32>,
    /// The trace to write. One that exists is replaced, unless nothing was recorded
    #[arg(short, long, value_name = "FILE", default_value = "gputrail.pftrace")]
    output: PathBuf,
}

#[derive(clap::Args)]
pub struct CaptureOptions {
    #[command(flatten)]
    targets: Targets,
    /// How long; Ctrl-C ends it sooner
    #[arg(short, long, value_name = "TIME", default_value = "5s", value_parser = parse_capture)]
    duration: u64,
    /// API and range categories, as in "tx,cuda_runtime" or "*,hsa,-tx"
    #[arg(long, value_name = "LIST", default_value = "*", allow_hyphen_values = true, value_parser = parse_categories)]
    categories: Interest,
}

pub fn capture(options: &CaptureOptions) -> Result<()> {
    let request = Request::Capture { length: options.duration, categories: options.categories };
    let plan = Plan {
        quiet: Duration::from_nanos(options.duration),
        // A process that was stopped meanwhile may never end its trace.
        on_interrupts: &[Connection::finish_writing, Connection::finish_reading],
    };
    fetch(&options.targets, request, &plan)
}

pub fn snapshot(targets: &Targets) -> Result<()> {
    let plan = Plan { quiet: Duration::ZERO, on_interrupts: &[Connection::finish_reading] };
    fetch(targets, Request::Snapshot { until: clock::now() }, &plan)
}

/// How to wait for a trace.
struct Plan {
    quiet: Duration,
    /// What the first Ctrl-C does, and the next.
    on_interrupts: &'static [fn(&Connection)],
}

fn receive(
    address: &Address,
    request: Request,
    plan: &Plan,
    parts: &Path,
    interrupts: &Interrupts,
) -> Result<()> {
    let (connection, _) = client::ask(address, request)?;
    std::thread::scope(|scope| {
        let receiving = scope.spawn(|| client::receive(&connection, address, parts, plan.quiet));
        while !receiving.is_finished() {
            plan.on_interrupts.iter().take(interrupts.count()).for_each(|act| act(&connection));
        }
        receiving.join().expect("receiving does not panic")
    })
}

fn fetch(targets: &Targets, request: Request, plan: &Plan) -> Result<()> {
    let interrupts = Interrupts::hold();
    let (addresses, destination) =
        (client::find(&targets.pids)?, Destination::prepare(&targets.output)?);
    let parts = destination.parts.path();
    let results =
        client::for_all(&addresses, |address| receive(address, request, plan, parts, &interrupts));
    if destination.is_stream {
        // Its reader may never come.
        interrupts.release();
    }
    let failed = addresses
        .iter()
        .zip(results)
        .filter_map(|(address, result)| Some((address.pid, result.err()?)));
    let failures: Vec<_> = failed
        .filter(|(_, error)| !(targets.pids.is_empty() && client::is_out_of_reach(error)))
        .map(|(pid, error)| format!("process {pid}: {error}"))
        .collect();
    if parts.read_dir()?.next().is_none() {
        let Some((last, others)) = failures.split_last() else { bail!(super::status::NONE_FOUND) };
        others.iter().for_each(say);
        bail!("{last}");
    }
    failures.iter().for_each(say);
    destination.finish(|_| "there was no GPU work, call or range in that time")?;
    ensure!(
        failures.is_empty() || targets.pids.is_empty(),
        "the trace lacks some of what was asked for"
    );
    Ok(())
}
