//! Joins the ranks' windows into an incident's file. It has a thread of its own, since a disk can hang.

use super::spool::Spool;
use crate::client::exchange::Exchange;
use crate::host::Host;
use crate::messages::say;
use crate::output::parts::Contents;
use crate::wrapper;
use gputrail_cli::import::perfetto::guest::Guest;
use gputrail_model::session::Extent;
use gputrail_protocol::incident::Incident;
use gputrail_protocol::incident::directory::{IncidentDirectory, Outcome};
use std::collections::HashSet;
use std::io::{self, Read, Write};

/// Copied at a time.
const STRIDE: u64 = 4 << 20;

/// All that was fetched for one incident.
pub struct Fetched {
    pub incident: Incident,
    pub extent: Extent,
    /// The ranks' last seconds, from when the trigger was heard of.
    pub early: Vec<Exchange<Spool>>,
    pub whole: Vec<Exchange<Spool>>,
    /// The packets that the watch adds to them.
    pub logbook: Vec<u8>,
}

/// Gives each rank's whole window, or else its early one, and says what is missing.
fn choose(early: Vec<Exchange<Spool>>, mut chosen: Vec<Exchange<Spool>>) -> Vec<Exchange<Spool>> {
    for spare in early {
        let known = chosen.iter().position(|whole| whole.address == spare.address);
        match (known, spare.failure()) {
            (Some(index), None) if chosen[index].failure().is_some() => {
                _ = chosen.swap_remove(index)
            }
            (Some(_), _) => continue,
            (None, _) => {}
        }
        if spare.failure().is_none() {
            say(format!(
                "process {} ended or stopped after the trigger; the trace has its last seconds before",
                spare.address.pid
            ));
        }
        chosen.push(spare);
    }
    for exchange in &chosen {
        if let Some(error) = exchange.failure() {
            let pid = exchange.address.pid;
            say(format!("the incident's trace lacks process {pid}, or its end: {error}"));
        }
    }
    chosen
}

fn join(windows: &[Exchange<Spool>], logbook: &[u8], file: &mut dyn Write) -> io::Result<()> {
    let mut parts = Vec::new();
    for window in windows {
        parts.extend(Contents::of(window.output.read()?)?.map(|contents| (contents, window)));
        wrapper::note_progress();
    }
    if parts.is_empty() {
        return Err(io::Error::other("no process gave its window"));
    }
    // Their clock snapshots must not go back in time.
    parts.sort_by_key(|(contents, _)| contents.started);
    let mut pids = HashSet::new();
    for (contents, Exchange { address, output: spool, .. }) in parts {
        let mut whole_packets = spool.read()?.take(contents.length);
        if !pids.insert(address.pid) {
            let container = Guest::FIRST.container(&address.name);
            let copied = container.copy(whole_packets, contents.started, file);
            // A full disk must keep its kind, so that room is made.
            copied.map_err(|error| error.downcast().unwrap_or_else(io::Error::other))?;
            wrapper::note_progress();
            continue;
        }
        while io::copy(&mut whole_packets.by_ref().take(STRIDE), file)? > 0 {
            wrapper::note_progress();
        }
    }
    file.write_all(logbook)
}

pub fn write(
    directory: &IncidentDirectory,
    host: &Host,
    Fetched { incident, extent, early, whole, mut logbook }: Fetched,
) -> Outcome {
    logbook.extend(host.packets(extent));
    let windows = choose(early, whole);
    directory.save(&incident, &mut |file| join(&windows, &logbook, file))
}
