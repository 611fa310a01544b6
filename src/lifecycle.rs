//! The pipeline's life in its process: load, vendors arriving, panic, fork and exit.

use crate::backend::Command;
use crate::host::log;
use crate::host::threads::contained;
use crate::interest::Interest;
use crate::names::unique_id;
use crate::session::{Session, SessionId};
use crate::settings::{self, Settings};
use crate::sinks::daemon::{Daemon, Running, Scope};
use crate::sinks::file;
use crate::tap::{self, Tap};
use crate::vendors::Backend;
use crate::wiring::{self, ActiveSessions};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::time::{Duration, Instant};

const EXIT_PATIENCE: Duration = Duration::from_millis(1900);
const STARTUP_PATIENCE: Duration = Duration::from_secs(30);
/// For the actors to open the gate. They cannot run while the host holds the loader's lock.
const GATE_PATIENCE: Duration = Duration::from_secs(1);
const TRACK_EVENT_SOURCE: &str = "gpu.track_event";

/// A forked child gets a new one, since it may inherit a cell that another thread was filling.
static PROCESS: AtomicPtr<OnceLock<Option<Pipeline>>> =
    AtomicPtr::new(std::ptr::from_ref(&FIRST_PROCESS).cast_mut());
static FIRST_PROCESS: OnceLock<Option<Pipeline>> = OnceLock::new();
/// Whether this process or an ancestor has connected. Relaxed: it guards no memory.
static SDK_IS_TAKEN: AtomicBool = AtomicBool::new(false);

struct Pipeline {
    pid: u32,
    settings: Settings,
    tap: &'static Tap,
    active: ActiveSessions,
    daemon: Option<Daemon>,
    track_events: Option<Running>,
    loaded: Instant,
    /// By `Backend::slot`.
    attached: [OnceLock<()>; 2],
    /// Relaxed, all: they guard no memory.
    vendor_calls_exit: AtomicBool,
    exited: AtomicBool,
    gave_up_waiting: AtomicBool,
}

fn cell() -> &'static OnceLock<Option<Pipeline>> {
    // SAFETY: it points to a static or a leaked cell. Relaxed: it changes only in a forked child,
    // while that has one thread.
    unsafe { &*PROCESS.load(Ordering::Relaxed) }
}

fn pipeline() -> Option<&'static Pipeline> {
    cell()
        .get_or_init(|| {
            Pipeline::start().map_err(|why| log::say(format!("tracing is off: {why}"))).ok()
        })
        .as_ref()
}

/// For a client that needs no vendor.
pub fn load() {
    if let Some(pipeline) = pipeline() {
        pipeline.wait_for_sessions(&[]);
    }
}

/// Starts the pipeline if need be, and gives it a vendor.
pub fn attach(backend: &Backend) {
    if let Some(pipeline) = pipeline() {
        pipeline.attached[backend.slot].get_or_init(|| pipeline.attach(backend));
    }
}

impl Pipeline {
    fn start() -> Result<Self, String> {
        // The library has a standard library of its own, so a Rust host keeps its hook.
        std::panic::set_hook(Box::new(on_panic));
        let settings = Settings::read(|name| std::env::var_os(name), log::say);
        log::set_verbose(settings.verbose);
        let memory = settings.memory;
        let (tap, active) = wiring::start(memory, |tap| record_to_file(&settings, tap))?;
        // SAFETY: the handler takes no arguments, and the library is never unloaded.
        unsafe { libc::atexit(on_exit) };
        let daemon = (!SDK_IS_TAKEN.swap(true, Ordering::Relaxed))
            .then(|| {
                Daemon::connect(
                    memory.shared_with_daemon(),
                    memory.sink_queue(),
                    tap.commands.clone(),
                )
            })
            .and_then(|daemon| daemon.map_err(log::say).ok());
        let track_events =
            daemon.as_ref().map(|daemon| daemon.register(TRACK_EVENT_SOURCE, Scope::Categories));
        let (attached, vendor_calls_exit, exited, gave_up_waiting) = Default::default();
        let (pid, loaded) = (std::process::id(), Instant::now());
        Ok(Self {
            pid,
            settings,
            tap,
            active,
            daemon,
            track_events,
            loaded,
            attached,
            vendor_calls_exit,
            exited,
            gave_up_waiting,
        })
    }

    fn attach(&self, backend: &Backend) {
        self.vendor_calls_exit.store(backend.calls_exit, Ordering::Relaxed);
        let mut sources = Vec::new();
        if let Some(daemon) = &self.daemon {
            let name = format!(
                "gpu.renderstages.{}",
                self.settings.suffix.as_deref().unwrap_or(backend.suffix)
            );
            sources.push((
                daemon.register(&name, Scope::Work(backend.platform.work)),
                name,
                backend.platform.work,
            ));
            if let Some(category) = backend.track_event_category {
                let running = daemon.register("track_event", Scope::CategoriesIfNamed(category));
                sources.push((running, "track_event".to_owned(), Interest::CALLS));
            }
            self.report_unknown_startup_names(&sources);
        } else if self.settings.output.is_none() {
            log::say(
                "a forked child cannot join a Perfetto daemon; set GPUTRAIL_OUTPUT to trace it",
            );
        }
        self.wait_for_sessions(&sources);
        // The driver may hold its own lock around this call, so the vendor is first enabled here,
        // as its samples do. From then on it is control's.
        let mut vendor = (backend.make)(self.tap, exit_before_vendor);
        vendor.enable(wiring::wanted());
        let _ = self.tap.commands.try_send(Command::Attach(vendor));
    }

    fn report_unknown_startup_names(&self, sources: &[(Running, String, Interest)]) {
        let ours = |name: &&String| {
            ["gpu.renderstages", TRACK_EVENT_SOURCE, "track_event"]
                .iter()
                .any(|known| name.starts_with(known))
        };
        if let Some(unknown) = self.settings.startup.iter().find(|name| !ours(name)) {
            let known = &sources[0].1;
            log::say(format!(
                "{}: not waiting for {unknown}; there are {known} and {TRACK_EVENT_SOURCE}",
                settings::STARTUP
            ));
        }
    }

    /// Holds the program until the data sources in `__TRACE_STARTUP` have started.
    fn wait_for_sessions(&self, vendor_sources: &[(Running, String, Interest)]) {
        let common = self
            .track_events
            .iter()
            .map(|running| (running, TRACK_EVENT_SOURCE, Interest::CALLS.with(Interest::RANGES)));
        let sources = common.chain(
            vendor_sources
                .iter()
                .map(|(running, name, interest)| (running, name.as_str(), *interest)),
        );
        let named = |name: &str| {
            self.settings.startup.iter().any(|wanted| {
                name.eq_ignore_ascii_case(wanted) || name.starts_with(&format!("{wanted}."))
            })
        };
        for (running, name, interest) in sources.filter(|(_, name, _)| named(name)) {
            // Relaxed: the gate, not this count, publishes the session.
            if !wait_until(self.loaded + STARTUP_PATIENCE, || running.load(Ordering::Relaxed) > 0) {
                if !self.gave_up_waiting.swap(true, Ordering::Relaxed) {
                    log::say(format!(
                        "{}: no session started {name} within 30 s; going on",
                        settings::STARTUP
                    ));
                }
                return;
            }
            let from_daemon =
                |session: &Session| session.trace != FILE_TRACE && session.interest.meets(interest);
            wait_until(Instant::now() + GATE_PATIENCE, || {
                self.active.load().iter().any(from_daemon)
            });
        }
    }
}

fn wait_until(deadline: Instant, done: impl Fn() -> bool) -> bool {
    while !done() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
    done()
}

/// The daemon counts its traces up from 1.
const FILE_TRACE: u64 = u64::MAX;

fn record_to_file(settings: &Settings, tap: &'static Tap) -> Option<Command> {
    let (path, id) = (settings.output.as_ref()?.resolve(), SessionId(unique_id()));
    let on_failure = move || drop(tap.commands.try_send(Command::Stop(id, Default::default())));
    let outlet =
        file::start(path, settings.memory.sink_queue(), on_failure).map_err(log::say).ok()?;
    // Nothing is recorded before this session, so nothing has to be kept out of it.
    let session = Session {
        id,
        trace: FILE_TRACE,
        interest: Interest::WORK.with(settings.categories),
        started: 0,
    };
    Some(Command::Start(session, outlet))
}

fn on_panic(panic: &std::panic::PanicHookInfo) {
    static SAID: AtomicBool = AtomicBool::new(false);
    tap::GATE.shut();
    // Relaxed: the flag guards no memory.
    if !SAID.swap(true, Ordering::Relaxed) {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        log::say(format!(
            "tracing is off after an internal error at {place}: {}",
            panic.payload_as_str().unwrap_or("?")
        ));
    }
    if let Some(tap) = tap::current() {
        let _ = tap.commands.try_send(Command::Abandon);
    }
}

/// Writes out all sessions. It does nothing the second time, or in a child of the pipeline's process.
pub fn exit() {
    let Some(Some(pipeline)) = cell().get() else { return };
    if pipeline.pid == std::process::id()
        && !pipeline.exited.swap(true, Ordering::Relaxed)
        && !pipeline.tap.request(Command::Exit, EXIT_PATIENCE)
    {
        log::say("the end of the trace is lost: it could not be written within 2 s of exit");
    }
}

/// Exit handlers run last first. Registered once a vendor's library is set up, this one runs while
/// that library still works.
fn exit_before_vendor() {
    extern "C" fn handler() {
        contained(exit);
    }
    // SAFETY: the handler takes no arguments, and the library is never unloaded.
    unsafe { libc::atexit(handler) };
}

extern "C" fn on_exit() {
    // Such a vendor calls `exit` after it has waited for the GPU, which may be later than this.
    let left_to_vendor = |pipeline: &Pipeline| pipeline.vendor_calls_exit.load(Ordering::Relaxed);
    if !matches!(cell().get(), Some(Some(pipeline)) if left_to_vendor(pipeline)) {
        contained(exit);
    }
}

/// The child has none of our threads, and writing through the SDK there would kill the parent.
pub extern "C" fn in_forked_child() {
    tap::detach_after_fork();
    PROCESS.store(Box::into_raw(Box::default()), Ordering::Relaxed);
}
