//! Sessions of Perfetto's daemon: our data sources, and the thread that writes to shared memory.
//!
//! The SDK cannot say which packets it dropped. So we never let it come to that: no more is written
//! than shared memory holds until the daemon confirms it has taken it. Behind a frozen daemon our
//! own queue fills instead, and the emitter counts the loss exactly.

use super::queue::{Intake, Parcel, Queue, QueueSize, queue};
use super::sdk::{self, Target};
use crate::backend::Command;
use crate::counters::catalogue::Dialect;
use crate::counters::request::Request;
use crate::host::clock::{self, SECOND};
use crate::host::{log, threads};
use crate::interest::{CATEGORIES, Interest};
use crate::names::unique_id;
use crate::proto::wire::own_packets;
use crate::proto::{config, counter_config};
use crate::records::Platform;
use crate::session::{Outlet, Reply, Session, SessionId};
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

// Relaxed throughout: these flags and counts lead to no other memory.

/// How long a stopping session waits for a silent daemon, which may be dead.
const STOP_PATIENCE: u64 = 2 * SECOND;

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
    queue: Queue<Arc<Link>>,
    commands: flume::Sender<Command>,
}

/// A data source that the daemon has been told of.
#[derive(Clone)]
pub struct Registered {
    pub name: String,
    first_session: Arc<OnceLock<Session>>,
}

impl Registered {
    pub fn first_session(&self) -> Option<Session> {
        self.first_session.get().cloned()
    }
}

impl Daemon {
    pub fn connect(
        shared_bytes: usize,
        size: QueueSize,
        commands: flume::Sender<Command>,
    ) -> Result<Self, String> {
        let (queue, intake) = queue(size);
        threads::spawn("daemon", move || {
            Writer { written: 0, window: shared_bytes / 2, progress: (0, 0) }.run(&intake)
        })?;
        sdk::connect(shared_bytes);
        Ok(Self { queue, commands })
    }

    pub fn register(&self, name: &str, scope: Scope) -> Registered {
        let has_categories = matches!(scope, Scope::Categories | Scope::CategoriesIfNamed(_));
        let mut descriptor = config::describe(name, CATEGORIES.iter().filter(|_| has_categories));
        if let Scope::Counters(_, dialect, _) = scope {
            counter_config::describe(&mut descriptor, dialect);
        }
        let registered = Registered { name: name.to_owned(), first_session: Arc::default() };
        let (queue, commands) = (self.queue.clone(), self.commands.clone());
        let source = Source { registered: registered.clone(), scope, queue, commands };
        if !sdk::register(source, &descriptor) {
            log::say(format!("Perfetto's SDK refused the data source {name}"));
        }
        registered
    }
}

struct Source {
    registered: Registered,
    scope: Scope,
    queue: Queue<Arc<Link>>,
    commands: flume::Sender<Command>,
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
        // Full only if control is stuck in a vendor. Dropping the command then answers the daemon.
        let _ = self.commands.try_send(command);
    }
}

impl sdk::Source for Source {
    type Instance = (Session, Arc<Link>);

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
        log::note(format!("{} started", self.registered.name));
        if session.interest != Interest::NONE {
            let outlet = DaemonOutlet { queue: self.queue.clone(), link: link.clone() };
            self.send(Command::Start(
                Session { started: clock::now(), ..session.clone() },
                Some(Box::new(outlet)),
            ));
        }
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
