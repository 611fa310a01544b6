//! Sessions of Perfetto's daemon: our data sources, and the thread that writes to shared memory.
//!
//! The SDK can end its host, and does not survive a fork. So it is started only once a daemon listens
//! and all that it needs can be had.
//!
//! The SDK cannot say which packets it dropped. So we never let it come to that: no more is written
//! than shared memory holds until the daemon confirms it has taken it. Behind a frozen daemon our
//! own queue fills instead, and the emitter counts the loss exactly.

use super::queue::{Intake, Parcel, Queue, queue};
use super::sdk::{self, Target};
use crate::host::errands::Errands;
use crate::host::{log, memory, table, threads};
use crate::pipeline::backend::Command;
use crate::pipeline::outlet::Outlet;
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::proto::descriptor::{describe, describe_counters};
use crate::tap::Tap;
use gputrail_model::counters::catalogue::Dialect;
use gputrail_model::counters::request::Request;
use gputrail_model::gpu::Platform;
use gputrail_model::interest::{CATEGORIES, Interest};
use gputrail_model::names::unique_id;
use gputrail_model::session::SessionId;
use gputrail_model::time::SECOND;
use gputrail_model::wire::own_packets;
use gputrail_protocol::daemon::config;
use gputrail_protocol::daemon::socket::DaemonSocket;
use gputrail_protocol::host::clock;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

// Relaxed throughout: these flags and counts lead to no other memory.

/// How long a stopping session waits for a silent daemon, which may be dead.
const STOP_PATIENCE: u64 = 2 * SECOND;

/// For a vendor's library to load and start. The SDK serves no other session meanwhile.
const START_PATIENCE: Duration = Duration::from_secs(10);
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

/// How many of the bytes written so far the daemon has taken.
static TAKEN: AtomicUsize = AtomicUsize::new(0);

extern "C" fn on_taken(written: *mut c_void) {
    TAKEN.fetch_max(written as usize, Relaxed);
}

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

/// The connection. The SDK allows one in a process, and none in a child forked from it.
pub struct Daemon {
    tap: &'static Tap,
    queue: Queue<Arc<Link>>,
    /// Calls to the SDK. They wait here until it is started.
    errands: Errands,
    is_connected: AtomicBool,
}

/// A data source that the daemon is told of.
pub struct Registered {
    pub name: String,
    first_session: OnceLock<Session>,
    /// Whether the program is held at load until this source starts.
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
            daemon.connect(intake).map_or_else(log::say, |()| daemon.errands.run());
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
        let writer = Writer { written: 0, window: shared_bytes / 2, progress: (0, 0) };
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
            let source = Source { registered: registered.clone(), scope, daemon: self };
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

struct Source {
    registered: Arc<Registered>,
    scope: Scope,
    daemon: &'static Daemon,
}

/// What the SDK's thread, the emitter and the writer share about one session.
struct Link {
    target: Target,
    /// When the daemon asked it to stop; 0 before that.
    stopping_since: AtomicU64,
    needs_restart: AtomicBool,
    has_written: AtomicBool,
    drops: AtomicU64,
}

impl Source {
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
                filter.complaint().into_iter().for_each(|complaint| {
                    log::say(format!("{}: {complaint}", self.registered.name))
                });
                filter.interest()
            }
        }
    }

    fn request(&self, config: config::SourceConfig) -> Option<Arc<Request>> {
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
        if self.daemon.tap.condition.awake.is_open() {
            self.daemon.tap.send(command);
        }
    }
}

impl sdk::Source for Source {
    type Instance = (Session, Arc<Link>);

    fn errands(&self) -> &'static Errands {
        &self.daemon.errands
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
        let (stopping_since, needs_restart, has_written, drops) = Default::default();
        let link = Arc::new(Link { target, stopping_since, needs_restart, has_written, drops });
        (Session { id: SessionId(unique_id()), trace, interest, started: 0, counters }, link)
    }

    fn start(&self, (session, link): &Self::Instance) {
        let Daemon { tap, queue, .. } = self.daemon;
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
        link.stopping_since.store(clock::now(), Relaxed);
        self.send(Command::Stop(session.id, reply));
    }
}

struct DaemonOutlet {
    queue: Queue<Arc<Link>>,
    link: Arc<Link>,
}

impl Outlet for DaemonOutlet {
    fn sequence(&self) -> Option<u32> {
        None
    }

    /// A ring buffer overwrites interned data, whether or not the config asks for it to be repeated.
    fn needs_restart(&mut self, is_cheap: bool) -> bool {
        self.link.needs_restart.swap(false, Relaxed) || is_cheap
    }

    fn is_nearly_full(&self) -> bool {
        self.queue.is_nearly_full()
    }

    fn is_behind(&self) -> bool {
        self.queue.is_behind()
    }

    fn offer(&mut self, chunk: &mut Vec<u8>) -> bool {
        self.queue.offer(|| self.link.clone(), chunk)
    }

    fn flush(&mut self, reply: Reply) {
        self.queue.flush(self.link.clone(), reply);
    }

    fn close(&mut self, chunk: Vec<u8>, reply: Reply) {
        self.queue.close(self.link.clone(), chunk, reply);
    }
}

struct Writer {
    written: usize,
    /// The most bytes that may be in shared memory, not yet taken.
    window: usize,
    /// The last value of `TAKEN` that we saw, and when we first saw it.
    progress: (usize, u64),
}

impl Writer {
    fn run(mut self, intake: &Intake<Arc<Link>>) {
        for Parcel { to: link, packets, is_last, reply } in &intake.parcels {
            if !packets.is_empty() && self.wait_for_daemon(&link, self.window) {
                self.write(&link, &packets);
            }
            intake.recycle(packets);
            // The process may exit on this reply, and shared memory is not sure to be read then.
            if is_last && !self.wait_for_daemon(&link, 0) {
                TAKEN.fetch_max(self.written, Relaxed);
            }
            drop(reply);
        }
    }

    /// Waits until at most `untaken` bytes are. False if the session is over and the daemon silent.
    fn wait_for_daemon(&mut self, link: &Link, untaken: usize) -> bool {
        let mut nap = Duration::from_micros(200);
        while self.written - TAKEN.load(Relaxed) > untaken {
            let stopping_since = link.stopping_since.load(Relaxed);
            if self.progress.0 != TAKEN.load(Relaxed) {
                self.progress = (TAKEN.load(Relaxed), clock::now());
            }
            if stopping_since != 0
                && clock::now() > stopping_since.max(self.progress.1) + STOP_PATIENCE
            {
                return false;
            }
            std::thread::sleep(nap);
            nap = (nap * 5 / 4).min(Duration::from_millis(50));
        }
        true
    }

    fn write(&mut self, link: &Link, packets: &[u8]) {
        link.target.write(|sequence| {
            own_packets(packets).for_each(|packet| sequence.append(packet));
self.written += packets.len();
            sequence.commit(on_taken, self.written);
            let cleared = sequence.was_cleared() & link.has_written.swap(true, Relaxed);
            // Possible only where a config gives us less shared memory than we asked for.
            let dropped = link.drops.swap(sequence.drops(), Relaxed) != sequence.drops();
            if dropped {
                log::say("the daemon's shared memory overflowed; the trace marks the gap, but not its size");
            }
            link.needs_restart.fetch_or(cleared || dropped, Relaxed);
        });
    }
}
