//! `gputrail watch`.

use super::options::{Lookback, Settings};
use crate::host;
use crate::messages::say;
use crate::output::endings::{self, Holds};
use crate::watch::observer::{Hook, MetricsAddress, Outlets};
use crate::watch::{Voice, watch};
use crate::wrapper::Wrapper;
use anyhow::{Result, ensure};
use gputrail_analysis::host::learning::MAX_GLOBS;
use gputrail_protocol::settings::parse_duration;
use gputrail_protocol::settings::unquoted;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;

const MAX_GLOB_BYTES: usize = 256;

#[derive(clap::Args)]
pub struct Options {
    /// The directory for a file of each incident; it is made if need be
    #[arg(short, long, value_name = "DIR", default_value = "gputrail-incidents")]
    output: PathBuf,
    /// Serve Prometheus metrics at /metrics: a port on loopback, or HOST:PORT such as 0.0.0.0:9464
    #[arg(long, value_name = "ADDR", value_parser = MetricsAddress::parse)]
    metrics: Option<MetricsAddress>,
    /// A shell command to run for each saved file. It gets the stall as JSON on its standard input, and
    /// the path in GPUTRAIL_INCIDENT
    #[arg(long, value_name = "CMD")]
    on_incident: Option<OsString>,
    /// Kill that command after this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_hook_limit)]
    on_incident_timeout: Duration,
    /// A Python function or a range in which the program waits for requests, so that time there is no
    /// stall. May be repeated
    #[arg(long, value_name = "GLOB", value_parser = parse_glob)]
    idle_in: Vec<String>,
    /// Read no process's memory. Stalls then have no Python stack, and only the scheduler's reasons
    #[arg(long)]
    no_stacks: bool,
    #[command(flatten)]
    lookback: Lookback,
    #[command(flatten)]
    settings: Settings,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

fn parse_hook_limit(text: &str) -> Result<Duration, &'static str> {
    let limit = parse_duration(text).filter(|&limit| limit > 0);
    limit.map(Duration::from_nanos).ok_or("it is not a time above 0, such as 30s")
}

fn parse_glob(text: &str) -> Result<String, &'static str> {
    // People copy a function's name with its brackets.
    let text = unquoted(text);
    let glob = text.trim().trim_end_matches("()");
    let is_fit = (1..=MAX_GLOB_BYTES).contains(&glob.len());
    is_fit.then(|| glob.into()).ok_or("it is not a name of up to 256 bytes, such as 'wait_for_*'")
}

fn outlets(options: &Options, wrapper: &mut Wrapper) -> Result<Outlets> {
    let limit = options.on_incident_timeout;
    let hook = options.on_incident.clone().map(|command| Hook { command, limit });
    let Some(address) = options.metrics.clone() else {
        return Ok(Outlets { hook, ..Outlets::default() });
    };
    // Looking up a host's name can take long.
    let listener = wrapper.prepare(move || address.listen())?;
    say(format!("serving metrics at http://{}/metrics", listener.local_addr()?));
    Ok(Outlets { metrics: Some(listener), hook, ..Outlets::default() })
}

pub fn run(options: &Options) -> Result<ExitStatus> {
    ensure!(options.idle_in.len() <= MAX_GLOBS, "--idle-in may be given up to {MAX_GLOBS} times");
    let sampling =
        host::Options { reads_stacks: !options.no_stacks, idle_in: options.idle_in.clone() };
    let variables = [options.lookback.variables(), options.settings.variables()].concat();
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]);
    let mut wrapper = Wrapper::begin();
    endings::say_if_misleading(&options.output, Holds::Incidents);
    let outlets = outlets(options, &mut wrapper)?;
    watch(
        &mut wrapper,
        &mut command,
        &options.output,
        variables,
        outlets,
        sampling,
        Voice::Explaining,
    )
}
