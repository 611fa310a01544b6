//! The connection to Perfetto's daemon.
//!
//! The SDK can end its host, and does not survive a fork. So it is started only once a daemon listens
//! and all that it needs can be had.

mod source;
mod writer;

pub use source::{Registered, Scope};

use super::queue::{Intake, SinkQueue, queue};
use super::sdk;
use crate::host::errands::Errands;
use crate::host::{log, memory, table, threads};
use crate::proto::descriptor::{describe, describe_counters};
use crate::tap::Tap;
use gputrail_model::interest::CATEGORIES;
use gputrail_protocol::daemon::socket::DaemonSocket;
use gputrail_protocol::host::clock;
use source::OurDataSource;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use writer::{Link, SharedMemoryWriter};

// Relaxed throughout: these flags lead to no other memory.

/// How often a daemon is looked for; and the same while the program waits for a session.
const LOOK_PERIOD: Duration = Duration::from_secs(1);
const EAGER_LOOK_PERIOD: Duration = Duration::from_millis(50);
/// After the SDK could not be given what it needs.
const RETRY_PERIOD: Duration = Duration::from_secs(10);
/// The writer's and the SDK's, with two left for the host.
const SPARE_THREADS: usize = 4;
/// The SDK's wake-up, socket, watch and shared memory, twice over for a reconnection.
const SPARE_DESCRIPTORS: usize = 8;
const SDK_STACK_BYTES: usize = 8 << 20;

/// Whether this process or an ancestor has started the SDK.
static SDK_IS_STARTED: AtomicBool = AtomicBool::new(false);

/// The connection. The SDK allows one in a process, and none in a child forked from it.
pub struct Daemon {
    tap: &'static Tap,
    queue: SinkQueue<Arc<Link>>,
    /// Calls to the SDK. They wait here until it is started.
    errands: Errands,
    is_connected: AtomicBool,
}

impl Daemon {
    /// Starts the thread that looks for a daemon, often until `eager_until`. None in a child forked
    /// from a process that had found one.
    pub fn look_for(tap: &'static Tap, eager_until: u64) -> Result<Option<&'static Self>, String> {
        if SDK_IS_STARTED.load(Relaxed) {
            return Ok(None);
        }
        let (queue, intake) = queue(tap.memory.sink_queue());
        let daemon = Self { tap, queue, errands: Errands::default(), is_connected: false.into() };
        let daemon: &'static Self = Box::leak(Box::new(daemon));
        let socket = DaemonSocket::from_environment();
        threads::spawn("daemon", move || {
            table::leave_hosts();
            daemon.wait_for_daemon(&socket, eager_until);
            match daemon.connect(intake) {
                Ok(()) => daemon.errands.run(),
                Err(why) => log::say(why),
            }
        })?;
        Ok(Some(daemon))
    }

    fn wait_for_daemon(&self, socket: &DaemonSocket, eager_until: u64) {
        let mut has_complained = false;
        loop {
            if !socket.is_listening().unwrap_or(false) {
                let is_eager = clock::now() < eager_until;
                std::thread::sleep(if is_eager { EAGER_LOOK_PERIOD } else { LOOK_PERIOD });
                continue;
            }
            let Err(why) = self.check_resources() else { return };
            if !has_complained {
                has_complained = true;
                log::say(format!("Perfetto's daemon is not joined for now: {why}"));
            }
            std::thread::sleep(RETRY_PERIOD);
        }
    }

    fn check_resources(&self) -> Result<(), String> {
        let descriptors: Result<Vec<_>, _> =
            (0..SPARE_DESCRIPTORS).map(|_| std::os::unix::net::UnixDatagram::unbound()).collect();
        descriptors.map_err(|error| format!("too few descriptors (see ulimit -n): {error}"))?;
        // The SDK's thread and the writer's.
        memory::check_spare(self.tap.memory.shared_with_daemon() + SDK_STACK_BYTES, 2)?;
        threads::check_spare(SPARE_THREADS)
    }

    fn connect(&self, intake: Intake<Arc<Link>>) -> Result<(), String> {
        let shared_bytes = self.tap.memory.shared_with_daemon();
        let writer = SharedMemoryWriter::new(shared_bytes);
        threads::spawn("shmem", move || writer.run(&intake))
            .map_err(|why| format!("Perfetto's daemon is not joined: {why}"))?;
        SDK_IS_STARTED.store(true, Relaxed);
        sdk::connect(shared_bytes);
        self.is_connected.store(true, Relaxed);
        Ok(())
    }

    pub fn register(&'static self, registered: Arc<Registered>, scope: Scope) {
        let has_categories = matches!(scope, Scope::Categories | Scope::CategoriesIfNamed(_));
        let categories = CATEGORIES.iter().filter(|_| has_categories);
        let mut descriptor = describe(&registered.name, categories);
        if let Scope::Counters(_, dialect, _) = scope {
            describe_counters(&mut descriptor, dialect);
        }
        self.errands.send(move || {
            let source = OurDataSource {
                registered: registered.clone(),
                scope,
                tap: self.tap,
                queue: self.queue.clone(),
                errands: &self.errands,
            };
            if !sdk::register(source, &descriptor) {
                log::say(format!("Perfetto's SDK refused the data source {}", registered.name));
            }
        });
    }

    /// Fires the Perfetto trigger that stands for all of ours.
    pub fn activate_trigger(&self) {
        if self.is_connected.load(Relaxed) {
            self.errands.send(sdk::activate_trigger);
        }
    }
}
