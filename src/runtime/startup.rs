//! `__TRACE_STARTUP`: holds the program at load until a daemon has started the data sources it names.

use crate::host::log;
use crate::host::waiting::wait_until;
use crate::sinks::daemon::Registered;
use crate::tap::Tap;
use gputrail_model::interest::Interest;
use gputrail_protocol::host::clock;
use gputrail_protocol::settings::STARTUP;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(30);
/// For the actors to open the gate. They cannot run while the host holds the loader's lock.
const GATE_PATIENCE: Duration = Duration::from_secs(1);
/// One list may serve machines of both vendors.
const OF_EITHER_VENDOR: [&str; 5] = [
    "gpu.renderstages.nv",
    "gpu.renderstages.amd",
    "gpu.counters.nv",
    "gpu.counters.amd",
    "track_event",
];

pub struct Startup {
    wanted: Vec<String>,
    deadline: Instant,
    /// Relaxed: it guards no memory.
    gave_up: AtomicBool,
}

/// The suffix may be left out.
fn names(wanted: &str, source: &str) -> bool {
    let name = source.to_lowercase();
    name == wanted || name.strip_prefix(wanted).is_some_and(|rest| rest.starts_with('.'))
}

impl Startup {
    pub fn new(wanted: Vec<String>) -> Self {
        Self { wanted, deadline: Instant::now() + PATIENCE, gave_up: AtomicBool::new(false) }
    }

    /// Until when a program may be held, on the boot clock. 0 if none is.
    pub fn holds_until(&self) -> u64 {
        if self.wanted.is_empty() { 0 } else { clock::now() + PATIENCE.as_nanos() as u64 }
    }

    pub fn source(&self, name: String) -> Arc<Registered> {
        let is_awaited = self.wanted.iter().any(|wanted| names(wanted, &name));
        Registered::new(name, is_awaited)
    }

    pub fn report_unknown_names(&self, sources: &[Arc<Registered>]) {
        let is_known = |wanted: &&String| {
            OF_EITHER_VENDOR.contains(&wanted.as_str())
                || sources.iter().any(|source| names(wanted, &source.name))
        };
        if let Some(unknown) = self.wanted.iter().find(|wanted| !is_known(wanted)) {
            let known: Vec<_> = sources.iter().map(|source| source.name.as_str()).collect();
            log::say(format!(
                "{STARTUP}: not waiting for {unknown}; there are {}",
                known.join(", ")
            ));
        }
    }

    pub fn wait(&self, sources: &[Arc<Registered>], tap: &Tap) {
        for source in sources {
            if self.wanted.iter().any(|wanted| names(wanted, &source.name)) {
                self.wait_for(source, tap);
                source.is_awaited.store(false, Ordering::Relaxed);
            }
        }
    }

    fn wait_for(&self, source: &Registered, tap: &Tap) {
        wait_until(self.deadline, || source.first_session().is_some());
        match source.first_session() {
            Some(first) if first.interest == Interest::NONE => {}
            Some(first) => {
                let is_recording =
                    || tap.sessions.load().iter().any(|session| session.id == first.id);
                wait_until(Instant::now() + GATE_PATIENCE, is_recording);
            }
            None if self.gave_up.swap(true, Ordering::Relaxed) => {}
            None => {
                let name = &source.name;
                log::say(format!("{STARTUP}: no session started {name} within 30 s; going on"));
            }
        }
    }
}
