//! `gputrail capture` and `snapshot`: each process sends its trace, and we write the file.

use crate::client::exchange::{self, Exchange};
use crate::client::{processes, watches};
use crate::messages::{print, say};
use crate::output::destination::{Destination, Replaces, Written};
use crate::wrapper::interrupts::Interrupts;
use anyhow::{Context, Error, Result, ensure};
use gputrail_analysis::report::Report;
use gputrail_model::units::{counted, time};
use gputrail_protocol::control::request::Request;
use gputrail_protocol::control::socket::{self, Address};
use gputrail_protocol::host::clock;
use gputrail_protocol::settings::{CATEGORIES, parse_capture, parse_categories, words};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Targets {
    /// The processes; all that `gputrail status` lists unless given
    #[arg(value_name = "PID", value_parser = parse_pids)]
    pids: Vec<Pids>,
    /// The trace to write. If one of that name exists, the new one gets a number, as in gputrail.2.pftrace
    #[arg(short, long, value_name = "FILE", default_value = "gputrail.pftrace")]
    output: PathBuf,
}

/// One word may hold several, as `"$(pgrep python)"` and `pgrep -d,` give them.
#[derive(Clone)]
struct Pids(Vec<u32>);

fn parse_pids(text: &str) -> Result<Pids, &'static str> {
    let pids: Option<Vec<u32>> = words(text).iter().map(|word| word.parse().ok()).collect();
    let pids = pids.filter(|pids| !pids.is_empty());
    pids.map(Pids).ok_or("a process's number is needed; `gputrail status` lists them")
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    targets: Targets,
    /// How long; Ctrl-C ends it sooner
    #[arg(short, long, value_name = "TIME", default_value = "5s", value_parser = parse_capture)]
    duration: u64,
    /// API and range categories, as in "tx,cuda_runtime" or "*,hsa,-tx"
    #[arg(long, value_name = "LIST", default_value = "*", allow_hyphen_values = true, value_parser = checked_categories)]
    categories: Vec<String>,
    /// For the Python module: a line on stdin ends the capture, and stdout tells how it goes
    #[arg(long, hide = true)]
    embedded: bool,
}

fn checked_categories(text: &str) -> Result<String, String> {
    CATEGORIES.assign(text).map(|_| text.to_owned())
}

const EMPTY_SNAPSHOT: &str = "there was no GPU work, call or range in that time";
const EMPTY_CAPTURE: &str = "there was no GPU work, call or range in that time. A kernel that hung \
    earlier shows only in a `gputrail snapshot` of a program under `gputrail watch`";

/// Who has asked for the trace.
#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Person,
    /// It reads `recording`, any reason why a GPU is not recorded, and the end of the line. At the
    /// end it reads `none` or `some` for the GPUs' events, a space, and the trace's path.
    PythonModule,
}

pub fn run(options: &Options) -> Result<()> {
    let categories = parse_categories(&options.categories.join(",")).map_err(Error::msg)?;
    let request = Request::Capture { length: options.duration, categories };
    if !options.embedded {
        return fetch(&options.targets, request, Caller::Person).map(drop);
    }
    let Written { path, report } = fetch(&options.targets, request, Caller::PythonModule)?;
    let has_none = |report: Report| report.kernels + report.copies + report.api_calls == 0;
    let events: &[u8] =
        if path.is_none() || report.is_some_and(has_none) { b"none " } else { b"some " };
    Ok(io::stdout()
        .write_all(&[events, path.unwrap_or_default().as_os_str().as_bytes()].concat())?)
}

pub fn snapshot(targets: &Targets) -> Result<()> {
    fetch(targets, Request::Snapshot { until: clock::now() }, Caller::Person).map(drop)
}

fn has_input() -> bool {
    let mut stdin = [libc::pollfd { fd: libc::STDIN_FILENO, events: libc::POLLIN, revents: 0 }];
    socket::wait_for_any(&mut stdin, Some(Duration::ZERO)).is_ok() && stdin[0].revents != 0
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
        let file = File::options().create(true).append(true).open(&self.0);
        // Told bare after a process's number, a full disk would seem to be that process's.
        file.and_then(|mut file| file.write(bytes)).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write {}: {error}", self.0.display()))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Says that the capture has begun, once it has in every process that will take part. True if so.
fn announce_start(exchanges: &[Exchange<Part>], length: u64, caller: Caller) -> bool {
    if exchanges.iter().any(|exchange| exchange.answer.is_none() && !exchange.is_over()) {
        return false;
    }
    let mut recording = 0;
    for exchange in exchanges {
        let Some(answer) = &exchange.answer else { continue };
        recording += 1;
        if caller == Caller::PythonModule {
            let _ = print(&format!("recording {answer}\n"));
        } else if !answer.is_empty() {
            say(format!("process {}: {answer}", exchange.address.pid));
        }
    }
    if recording > 0 && caller == Caller::Person {
        let processes = counted(recording, "process", "processes");
        say(format!("recording {processes} for {}", time(length)));
    }
    true
}

/// The first Ctrl-C ends a capture in good order. The next, or the first in a snapshot, stops the waiting.
fn receive(
    exchanges: &mut [Exchange<Part>],
    request: Request,
    caller: Caller,
    interrupts: &mut Interrupts,
) {
    let mut has_announced = false;
    exchange::finish_all(exchanges, |exchanges| {
        let count = interrupts.count();
        let mut gives_up = count > 0;
        if let Request::Capture { length, .. } = request {
            has_announced = has_announced || announce_start(exchanges, length, caller);
            if count == 1 || caller == Caller::PythonModule && has_input() {
                for connection in exchanges.iter().filter_map(Exchange::connection) {
                    connection.finish_writing();
                }
            }
            gives_up = count > 1;
        }
        if gives_up {
            for exchange in exchanges {
                exchange.give_up();
            }
        }
    });
}

fn fetch(targets: &Targets, request: Request, caller: Caller) -> Result<Written> {
    let mut interrupts = Interrupts::hold();
    let pids: Vec<u32> = targets.pids.iter().flat_map(|Pids(pids)| pids).copied().collect();
    let addresses = processes::find(&pids)?;
    let destination = Destination::prepare(&targets.output, Replaces::AnythingButATrace)?;
    let parts = destination.parts.path();
    let begin =
        |address: &Address| Exchange::begin(address.clone(), request, Part::of(address, parts));
    let mut exchanges: Vec<_> = addresses.iter().map(begin).collect();
    let is_snapshot = matches!(request, Request::Snapshot { .. });
    let logbooks = if is_snapshot { watches::logbooks(&addresses, &pids) } else { Vec::new() };
    receive(&mut exchanges, request, caller, &mut interrupts);
    if destination.is_stream {
        // Its reader may never come.
        interrupts.release();
    }
    let mut failures: Vec<_> = exchanges
        .iter()
        .filter_map(|exchange| Some((exchange.address.pid, exchange.failure()?)))
        .filter(|(_, error)| !(pids.is_empty() && processes::is_out_of_reach(error)))
        .map(|(pid, error)| format!("process {pid}: {error}"))
        .collect();
    let has_nothing = parts.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    let fatal = if has_nothing { failures.pop() } else { None };
    for failure in &failures {
        say(failure);
    }
    ensure!(!has_nothing, fatal.unwrap_or_else(|| processes::NONE_FOUND.into()));
    for (number, logbook) in logbooks.iter().enumerate() {
        std::fs::write(destination.outside_part(&format!("watch.{number}")), logbook)
            .with_context(|| format!("cannot write {}", targets.output.display()))?;
    }
    let written =
        destination.finish(|_| if is_snapshot { EMPTY_SNAPSHOT } else { EMPTY_CAPTURE })?;
    ensure!(failures.is_empty() || pids.is_empty(), "the trace lacks some of what was asked for");
    Ok(written)
}
