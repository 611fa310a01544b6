//! `__TRACE_STARTUP`: holds the program at load until a daemon has started the data sources it names.

use crate::host::log;
use crate::host::waiting::wait_until;
use crate::interest::Interest;
use crate::session::Session;
use crate::settings::STARTUP;
use crate::sinks::daemon::Registered;
use crate::tap::Tap;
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
fn names(wanted: &str, source: &Registered) -> bool {
    let name = source.name.to_lowercase();
    name == wanted || name.strip_prefix(wanted).is_some_and(|rest| rest.starts_with('.'))
}

impl Startup {
    pub fn new(wanted: Vec<String>) -> Self {
        Self { wanted, deadline: Instant::now() + PATIENCE, gave_up: AtomicBool::new(false) }
    }

    pub fn report_unknown_names(&self, sources: &[Registered]) {
        let is_known = |wanted: &&String| {
            OF_EITHER_VENDOR.contains(&wanted.as_str())
                || sources.iter().any(|source| names(wanted, source))
        };
        if let Some(unknown) = self.wanted.iter().find(|wanted| !is_known(wanted)) {
            let known: Vec<_> = sources.iter().map(|source| source.name.as_str()).collect();
            log::say(format!(
                "{STARTUP}: not waiting for {unknown}; there are {}",
                known.join(", ")
            ));
        }
    }

    pub fn wait(&self, sources: &[Registered], tap: &Tap) {
        for source in
            sources.iter().filter(|source| self.wanted.iter().any(|wanted| names(wanted, source)))
        {
            if !wait_until(self.deadline, || source.first_session().is_some()) {
                if !self.gave_up.swap(true, Ordering::Relaxed) {
                    log::say(format!(
                        "{STARTUP}: no session started {} within 30 s; going on",
                        source.name
                    ));
                }
                return;
            }
            if let Some(Session { id, .. }) =
                source.first_session().filter(|session| session.interest != Interest::NONE)
            {
                wait_until(Instant::now() + GATE_PATIENCE, || {
                    tap.sessions.load().iter().any(|session| session.id == id)
                });
            }
        }
    }
}
