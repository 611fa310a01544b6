//! Asks the running watches what they know of their processes.

use gputrail_protocol::control::socket::{Address, Connection};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::time::{Duration, Instant};

/// For all watches together. One answers at once unless it is stopped.
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_ANSWER_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankStatus {
    pub gpus: Vec<u32>,
    /// The median of its latest steps.
    pub step_ns: Option<u64>,
    /// Those that were put down to it, and their time.
    pub stalls: u64,
    pub stall_ns: u64,
}

/// By the name of each process's control socket. A watch that does not answer is left out.
pub fn ask(processes: &[Address]) -> BTreeMap<String, RankStatus> {
    let names = processes.iter().map(|process| process.watch.as_str());
    let names: BTreeSet<&str> = names.filter(|name| !name.is_empty()).collect();
    let watches: Vec<Connection> = names
        .into_iter()
        .filter_map(|name| Connection::to(&Address::of_watch_status(name)).ok())
        .collect();
    let deadline = Instant::now() + PATIENCE;
    watches.iter().filter_map(|watch| read(watch, deadline)).flatten().collect()
}

fn read(watch: &Connection, deadline: Instant) -> Option<BTreeMap<String, RankStatus>> {
    watch.set_patience(deadline.saturating_duration_since(Instant::now())).ok()?;
    let mut answer = Vec::new();
    (&*watch.0).take(MAX_ANSWER_BYTES).read_to_end(&mut answer).ok()?;
    serde_json::from_slice(&answer).ok()
}
