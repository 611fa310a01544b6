//! How a watch tells the outside what it sees.
//!
//! ```text
//!             .--> ledger --> metrics --> server      Prometheus
//! Observer ---+       `-----> status                  gputrail status
//!             +--> journal                            DIR/stalls.jsonl
//!             `--> hook                               --on-incident
//! ```
//!
//! No method of the `Observer` waits for a disk, a client or a hook. Each of those has a thread, and
//! the ledger's lock is held only to update or copy figures.

mod hook;
mod journal;
mod ledger;
mod metrics;
mod server;
mod status;

pub use hook::Hook;
pub use journal::room as journal_room;
pub use ledger::Progress;
pub use server::MetricsAddress;

use crate::host::Host;
use crate::messages::say;
use crate::threads;
use anyhow::{Context, Result, anyhow};
use gputrail_analysis::report::{Stall, utc};
use gputrail_cli::import::journal::Entry;
use gputrail_protocol::control::socket::{Address, Listener};
use gputrail_protocol::host::{clock, identity};
use gputrail_protocol::incident::directory::IncidentDirectory;
use journal::Journal;
use ledger::SharedLedger;
use std::net::TcpListener;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender};

/// Beyond this many lines that wait for the disk, a stall is left out of the journal.
const MAX_UNWRITTEN: usize = 4096;

/// What the user has asked for beside the journal.
#[derive(Default)]
pub struct Outlets {
    pub metrics: Option<TcpListener>,
    pub hook: Option<Hook>,
    /// Where the metrics get the GPUs' health.
    pub host: Host,
}

#[derive(Clone)]
pub struct Observer {
    ledger: SharedLedger,
    journal: SyncSender<journal::Order>,
    hook: Option<mpsc::Sender<hook::Order>>,
    host: Option<String>,
}

impl Observer {
    /// `journal_bytes` is the journal's room. `watch` is the name in the watch's key.
    pub fn start(
        directory: IncidentDirectory,
        journal_bytes: u64,
        watch: &str,
        outlets: Outlets,
    ) -> Result<Self> {
        let ledger = SharedLedger::default();
        let spawn = |name, body: Box<dyn FnOnce(SharedLedger) + Send>| {
            let ledger = ledger.clone();
            threads::spawn(name, move || body(ledger)).map_err(|why| anyhow!(why))
        };

        let (journal, orders) = mpsc::sync_channel(MAX_UNWRITTEN);
        let writer = Journal::new(directory, journal_bytes);
        spawn("journal", Box::new(move |ledger| writer.run(orders, &ledger)))?;

        let asked = Listener::bind(&Address::of_watch_status(watch));
        let asked = asked.context("cannot open a socket")?;
        spawn("status", Box::new(move |ledger| status::serve(&asked, &ledger)))?;

        if let Some(listener) = outlets.metrics {
            let host = outlets.host;
            let serve =
                move |ledger: SharedLedger| server::serve(&listener, || scrape(&ledger, &host));
            spawn("metrics", Box::new(serve))?;
        }
        let mut hook = None;
        if let Some(command) = outlets.hook {
            let (sender, orders) = mpsc::channel();
            spawn("hook", Box::new(move |ledger| command.run(&orders, &ledger)))?;
            hook = Some(sender);
        }
        Ok(Self { ledger, journal, hook, host: identity::host_name() })
    }

    pub fn joined(&self, process: &Address) {
        self.ledger.lock().join(process);
    }

    /// The process has ended or hung up. Its stalls may still be told afterwards.
    pub fn left(&self, process: &Address) {
        self.ledger.lock().leave(process, clock::now());
    }

    pub fn progress(&self, process: &Address, progress: &Progress) {
        self.ledger.lock().add_progress(process, progress, clock::now());
    }

    /// To be called once for each stall, as soon as it is known whether it has a file.
    pub fn stall(&self, stall: &Stall, file: Option<&Path>) {
        self.ledger.lock().add_stall(stall, clock::now());
        self.write(journal::Order::Add(Box::new(self.entry(stall, file))));
    }

    /// A stall that was told while it went on has grown or ended. `told` is how it was last told.
    pub fn stall_revised(&self, told: &Stall, latest: &Stall) {
        self.ledger.lock().revise_stall(told, latest);
        let [told, latest] = [told, latest].map(|stall| Box::new(self.entry(stall, None).stall));
        self.write(journal::Order::Revise { told, latest });
    }

    /// To be called once for each file, after `stall` for each of the `stalls` that it was saved for.
    /// `reason` says why its trigger fired.
    pub fn saved(&self, file: &Path, reason: &str, stalls: &[Stall]) {
        self.ledger.lock().files_saved += 1;
        let Some(hook) = &self.hook else { return };
        let input = match stalls.iter().max_by_key(|stall| stall.duration_ns) {
            Some(longest) => serde_json::json!(self.entry(longest, Some(file))),
            // A limit can fire on what is no stall, and a hook still has a sentence to pass on.
            None => serde_json::json!({
                "time": utc(clock::realtime()),
                "host": self.host,
                "sentence": format!("A trigger fired: {}.", reason.trim_end_matches('.')),
                "file": file.to_string_lossy(),
            }),
        };
        let _ = hook.send(hook::Order::Run(hook::Call { file: file.to_owned(), input }));
    }

    /// Has the journal written and the hooks ended. The receiver is disconnected once they are.
    pub fn finish(self) -> Receiver<()> {
        let (unfinished, finished) = mpsc::channel();
        if let Some(hook) = &self.hook {
            let _ = hook.send(hook::Order::Finish(unfinished.clone()));
        }
        // A full queue means a disk that hangs, which is not waited for.
        let _ = self.journal.try_send(journal::Order::Finish(unfinished));
        finished
    }

    /// Watches on several hosts may share a directory, so every line names its own.
    fn entry(&self, stall: &Stall, file: Option<&Path>) -> Entry {
        let mut stall = stall.clone();
        stall.host = stall.host.or_else(|| self.host.clone());
        stall.time = stall.time.or_else(|| utc(clock::to_wall(stall.start_ns)));
        Entry { stall, file: file.map(|file| file.to_string_lossy().into_owned()) }
    }

    fn write(&self, order: journal::Order) {
        if self.journal.try_send(order).is_ok() {
            return;
        }
        let mut ledger = self.ledger.lock();
        ledger.journal_failures += 1;
        if ledger.journal_failures == 1 {
            say("the journal's disk does not keep up, so stalls are left out of it");
        }
    }
}

fn scrape(ledger: &SharedLedger, host: &Host) -> String {
    let figures = ledger.lock().figures(clock::now());
    metrics::encode(figures, host.gpus())
}

#[cfg(test)]
mod tests;
