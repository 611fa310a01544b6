//! Asks the running watches what they know of their processes.

use gputrail_protocol::control::socket::{Address, Connection};
use gputrail_protocol::control::watch::ToWatch;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::time::{Duration, Instant};

/// For all watches together. One answers at once unless it is stopped.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_ANSWER_BYTES: u64 = 64 << 20;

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
    let watches: Vec<Connection> = names(processes)
        .into_iter()
        .filter_map(|name| Connection::to(&Address::of_watch_status(name)).ok())
        .collect();
    let deadline = Instant::now() + PATIENCE;
    let statuses = |watch| serde_json::from_slice::<BTreeMap<_, _>>(&read(watch, deadline)?).ok();
    watches.iter().filter_map(statuses).flatten().collect()
}

/// From each watch, a trace of what it has seen of the processes with these `pids`, or with none, of all.
pub fn logbooks(processes: &[Address], pids: &[u32]) -> Vec<Vec<u8>> {
    let question = ToWatch::Logbook(pids.to_vec()).encode();
    let ask = |name| {
        let watch = Connection::to(&Address::of_watch(name)).ok()?;
        watch.write_now(&question).ok()?;
        Some(watch)
    };
    let watches: Vec<Connection> = names(processes).into_iter().filter_map(ask).collect();
    let deadline = Instant::now() + PATIENCE;
    watches.iter().filter_map(|watch| read(watch, deadline)).collect()
}

fn names(processes: &[Address]) -> BTreeSet<&str> {
    processes.iter().map(|process| process.watch.as_str()).filter(|name| !name.is_empty()).collect()
}

fn read(watch: &Connection, deadline: Instant) -> Option<Vec<u8>> {
    watch.set_patience(deadline.saturating_duration_since(Instant::now())).ok()?;
    let mut answer = Vec::new();
    (&*watch.0).take(MAX_ANSWER_BYTES).read_to_end(&mut answer).ok()?;
    Some(answer)
}
