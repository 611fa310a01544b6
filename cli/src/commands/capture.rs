//! `gputrail capture` and `snapshot`: each process sends its trace, and we write the file.

use crate::client::exchange::{self, Exchange};
use crate::client::processes;
use crate::messages::say;
use crate::output::destination::{Destination, Replaces};
use crate::wrapper::interrupts::Interrupts;
use anyhow::{Result, bail, ensure};
use gputrail_model::interest::Interest;
use gputrail_model::units::{counted, time};
use gputrail_protocol::control::request::Request;
use gputrail_protocol::control::socket::Address;
use gputrail_protocol::host::clock;
use gputrail_protocol::settings::{parse_capture, parse_categories};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Targets {
    /// The processes; all that `gputrail status` lists unless given
    #[arg(value_name = "PID")]
    pids: Vec<u32>,
    /// The trace to write. If one of that name exists, the new one gets a number, as in gputrail.2.pftrace
    #[arg(short, long, value_name = "FILE", default_value = "gputrail.pftrace")]
    output: PathBuf,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    targets: Targets,
    /// How long; Ctrl-C ends it sooner
    #[arg(short, long, value_name = "TIME", default_value = "5s", value_parser = parse_capture)]
    duration: u64,
    /// API and range categories, as in "tx,cuda_runtime" or "*,hsa,-tx"
    #[arg(long, value_name = "LIST", default_value = "*", allow_hyphen_values = true, value_parser = parse_categories)]
    categories: Interest,
}

pub fn run(options: &Options) -> Result<()> {
    let request = Request::Capture { length: options.duration, categories: options.categories };
    fetch(&options.targets, request)
}

pub fn snapshot(targets: &Targets) -> Result<()> {
    fetch(targets, Request::Snapshot { until: clock::now() })
}

/// One process's trace. Its file is open only during a write, since there may be many.
struct Part(PathBuf);

impl Part {
    fn of(address: &Address, directory: &Path) -> Self {
        let name = address.name.rsplit('/').next().unwrap_or_default();
        Self(directory.join(format!("{name}.pftrace")))
    }
}

impl Write for Part {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        File::options().create(true).append(true).open(&self.0)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Says that the capture has begun, once it has in every process that will take part. True if so.
fn announce_start(exchanges: &[Exchange<Part>], length: u64) -> bool {
    if exchanges.iter().any(|exchange| exchange.answer.is_none() && !exchange.is_over()) {
        return false;
    }
    let mut recording = 0;
    for exchange in exchanges {
        let Some(answer) = &exchange.answer else { continue };
        recording += 1;
        if !answer.is_empty() {
            say(format!("process {}: {answer}", exchange.address.pid));
        }
    }
    if recording > 0 {
        let processes = counted(recording, "process", "processes");
        say(format!("recording {processes} for {}", time(length)));
    }
    true
}

/// The first Ctrl-C ends a capture in good order. The next, or the first in a snapshot, stops the waiting.
fn receive(exchanges: &mut [Exchange<Part>], request: Request, interrupts: &mut Interrupts) {
    let mut has_announced = false;
    exchange::finish_all(exchanges, |exchanges| {
        let mut count = interrupts.count();
        if let Request::Capture { length, .. } = request {
            has_announced = has_announced || announce_start(exchanges, length);
            if count == 1 {
                for connection in exchanges.iter().filter_map(Exchange::connection) {
                    connection.finish_writing();
                }
            }
            count = count.saturating_sub(1);
        }
        if count > 0 {
            for exchange in exchanges {
                exchange.give_up();
            }
        }
    });
}

fn fetch(targets: &Targets, request: Request) -> Result<()> {
    let mut interrupts = Interrupts::hold();
    let addresses = processes::find(&targets.pids)?;
    let destination = Destination::prepare(&targets.output, Replaces::AnythingButATrace)?;
    let parts = destination.parts.path();
    let begin =
        |address: &Address| Exchange::begin(address.clone(), request, Part::of(address, parts));
    let mut exchanges: Vec<_> = addresses.iter().map(begin).collect();
    receive(&mut exchanges, request, &mut interrupts);
    if destination.is_stream {
        // Its reader may never come.
        interrupts.release();
    }
    let failures: Vec<_> = exchanges
        .iter()
        .filter_map(|exchange| Some((exchange.address.pid, exchange.failure()?)))
        .filter(|(_, error)| !(targets.pids.is_empty() && processes::is_out_of_reach(error)))
        .map(|(pid, error)| format!("process {pid}: {error}"))
        .collect();
    if parts.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        let Some((last, others)) = failures.split_last() else { bail!(processes::NONE_FOUND) };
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
