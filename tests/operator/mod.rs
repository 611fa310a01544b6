//! How `gputrail watch` tells an operator of stalls: the journal, metrics, hooks and `status`.

mod endings;
mod hook;
mod journal;
mod prometheus;

use crate::support::host::{Host, INJECTION_VARIABLES, Running, Vendor};
use crate::support::{built, http, wait_until};
use serde_json::Value;
use std::path::Path;

/// `gputrail watch -o saved`, with more options, around the simulated server with two ranks.
fn watched_server(options: &[&str], server: &str) -> Host {
    let host = Host::new(Vendor::Cuda, built("gputrail")).without(&INJECTION_VARIABLES).dormant();
    let host = host.args(["watch", "-o", "saved"]).args(options).args(["--"]);
    host.args([built("gputrail-sim")]).args(["serve", "--ranks=2"]).args(server.split(' '))
}

fn metrics_address(watch: &Running) -> String {
    let address = || http::address_after(&watch.stderr(), "serving metrics at http://");
    wait_until("the watch listens", || address().is_some());
    address().unwrap()
}

fn journal(directory: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(directory.join("saved/stalls.jsonl")).unwrap_or_default();
    let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}
