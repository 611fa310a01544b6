//! Our data sources: what each records, and how the daemon's sessions become ours.

use super::writer::{DaemonOutlet, Link};
use crate::host::errands::Errands;
use crate::host::log;
use crate::pipeline::backend::Command;
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::sinks::queue::SinkQueue;
use crate::sinks::sdk::{DataSource, Target};
use crate::tap::Tap;
use gputrail_model::counters::catalogue::Dialect;
use gputrail_model::counters::request::CounterRequest;
use gputrail_model::gpu::Platform;
use gputrail_model::interest::Interest;
use gputrail_model::names::unique_id;
use gputrail_model::session::SessionId;
use gputrail_protocol::daemon::config;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// For a vendor's library to load and start. The SDK serves no other session meanwhile.
const START_PATIENCE: Duration = Duration::from_secs(10);

/// What a data source records.
#[derive(Clone, Copy)]
pub enum Scope {
    Work(Interest),
    /// The categories that the config asks for.
    Categories,
    /// The same, but only if the config names this one. Other producers share the source's name.
    CategoriesIfNamed(&'static str),
    /// With the names for a config that gives none.
    Counters(&'static Platform, &'static Dialect, &'static [String]),
}

/// A data source that the daemon is told of.
pub struct Registered {
    pub name: String,
    first_session: OnceLock<Session>,
    /// Whether the program is held at load until this source starts. Relaxed: it guards no memory.
    pub is_awaited: AtomicBool,
}

impl Registered {
    pub fn new(name: String, is_awaited: bool) -> Arc<Self> {
        Arc::new(Self { name, first_session: OnceLock::new(), is_awaited: is_awaited.into() })
    }

    pub fn first_session(&self) -> Option<&Session> {
        self.first_session.get()
    }
}

pub struct OurDataSource {
    pub registered: Arc<Registered>,
    pub scope: Scope,
    pub tap: &'static Tap,
    pub queue: SinkQueue<Arc<Link>>,
    pub errands: &'static Errands,
}

impl OurDataSource {
    fn interest(&self, config: &config::SourceConfig) -> Interest {
        let filter = &config.categories;
        match self.scope {
            Scope::Work(work) => work,
            Scope::Counters(platform, ..) if config.counters.request.kernels.is_some() => {
                platform.kernel_counters
            }
            Scope::Counters(platform, ..) => platform.samples,
            Scope::CategoriesIfNamed(name)
                if !filter.enabled.iter().any(|enabled| enabled == name) =>
            {
                Interest::NONE
            }
            Scope::CategoriesIfNamed(_) => filter.interest(),
            Scope::Categories => {
                if let Some(complaint) = filter.complaint() {
                    log::say(format!("{}: {complaint}", self.registered.name));
                }
                filter.interest()
            }
        }
    }

    fn request(&self, config: config::SourceConfig) -> Option<Arc<CounterRequest>> {
        let Scope::Counters(.., default_names) = self.scope else { return None };
        let mut request = config.counters.request;
        if request.names.is_empty() && request.ids.is_empty() {
            request.names = default_names.to_vec();
        }
        if config.counters.fixes_clock {
            let name = &self.registered.name;
            log::say(format!(
                "{name}: fix_gpu_clock is ignored; set the clocks with nvidia-smi or amd-smi"
            ));
        }
        Some(Arc::new(request))
    }

    fn send(&self, command: Command) {
        // Actors that were never woken have no session. Dropping the command then answers the daemon.
        if self.tap.condition.awake.is_open() {
            self.tap.send(command);
        }
    }
}

impl DataSource for OurDataSource {
    type Instance = (Session, Arc<Link>);

    fn errands(&self) -> &'static Errands {
        self.errands
    }

    fn set_up(&self, target: Target, config: &[u8]) -> Self::Instance {
        let (trace, interest, counters) = match config::parse(config) {
            Ok(config) => (config.trace, self.interest(&config), self.request(config)),
            Err(_) => {
                log::say(format!(
                    "the trace config for {} is not valid protobuf; it records nothing",
                    self.registered.name
                ));
                (0, Interest::NONE, None)
            }
        };
        let link = Arc::new(Link::new(target));
        (
            Session {
                id: SessionId(unique_id()),
                trace,
                interest,
                started: 0,
                counters,
                ranges: None,
            },
            link,
        )
    }

    fn start(&self, (session, link): &Self::Instance) {
        let Self { tap, queue, .. } = self;
        if session.interest != Interest::NONE && tap.admit_session(0).is_ok() {
            // A program that is held launches nothing, and may hold a lock that the actors need.
            let is_held = self.registered.is_awaited.load(Relaxed);
            let patience = if is_held { Duration::ZERO } else { START_PATIENCE };
            let outlet = DaemonOutlet { queue: queue.clone(), link: link.clone() };
            tap.start_session(session.clone(), Box::new(outlet), patience);
        }
        log::note(format!("{} started", self.registered.name));
        self.registered.first_session.get_or_init(|| session.clone());
    }

    fn flush(&self, (session, _): &Self::Instance, reply: Reply) {
        self.send(Command::Flush(session.id, reply));
    }

    fn stop(&self, (session, link): &Self::Instance, reply: Reply) {
        log::note(format!("{} stopped", self.registered.name));
        link.begin_to_stop();
        self.send(Command::Stop(session.id, reply));
    }
}
