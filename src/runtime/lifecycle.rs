//! The pipeline's life in its process: load, vendors arriving, panic, fork and exit.

use crate::host::threads::contained;
use crate::host::waiting::SetupOnce;
use crate::host::{environment, log, memory, placement, table, threads};
use crate::measuring;
use crate::pipeline::backend::Command;
use crate::runtime::attach::Server;
use crate::runtime::lookback::Lookback;
use crate::runtime::startup::Startup;
use crate::runtime::{allocator, first_session, wiring};
use crate::sinks::daemon::{Daemon, Registered, Scope};
use crate::sync::Published;
use crate::tap::{self, Tap};
use crate::vendors::Backend;
use gputrail_protocol::control::socket::{Address, DEFAULT_GROUP};
use gputrail_protocol::settings::Settings;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const EXIT_PATIENCE: Duration = Duration::from_millis(1900);

/// Besides the actors' threads, there is one each for the host's table, the control socket, the daemon
/// and the first session.
const OUR_THREADS: usize = wiring::THREADS + 4;
/// A program that is left fewer would be the worse for having loaded us.
const THREADS_LEFT_TO_HOST: usize = 4;
const STACKS_BYTES: usize = 3 * threads::DEEP_STACK_BYTES + OUR_THREADS * threads::STACK_BYTES;

type Cell = SetupOnce<Option<Pipeline>>;

/// Null in a forked child, which may have inherited a cell that another thread was filling.
static PROCESS: Published<Cell> = Published::empty();

struct Pipeline {
    pid: u32,
    settings: Settings,
    tap: &'static Tap,
    /// With the data source that needs no vendor.
    daemon: Option<(&'static Daemon, Arc<Registered>)>,
    lookback: Option<Lookback>,
    startup: Startup,
    /// By `Backend::slot`.
    attached: [SetupOnce<&'static Backend>; 2],
    /// Relaxed, both: they guard no memory.
    vendor_calls_exit: AtomicBool,
    exited: AtomicBool,
}

fn existing_pipeline() -> Option<&'static Pipeline> {
    PROCESS.get()?.get()?.as_ref()
}

fn pipeline() -> Option<&'static Pipeline> {
    // At each entry: NVTX may load us before the program has chosen its GPUs.
    environment::remember();
    if PROCESS.get().is_none() {
        // A thread that loses the race leaks its own cell.
        PROCESS.set_if_empty(Box::leak(Box::default()));
    }
    let start = || Pipeline::start().map_err(|why| log::say(format!("tracing is off: {why}"))).ok();
    let made = PROCESS.get()?.get_or_make(start);
    if made.is_none() {
        log::say(
            "this thread's library may go untraced: another thread is stuck starting gputrail",
        );
    }
    made?.as_ref()
}

/// Starts the pipeline for a library that needs no vendor, as one that only uses NVTX.
pub fn load() {
    if let Some(Pipeline { daemon: Some((_, track_events)), startup, tap, .. }) = pipeline() {
        startup.wait(std::slice::from_ref(track_events), tap);
    }
}

/// Starts the pipeline if need be.
pub fn settings() -> Option<&'static Settings> {
    Some(&pipeline()?.settings)
}

/// Starts the pipeline if need be, and gives it a vendor.
pub fn attach(backend: &'static Backend) {
    if let Some(pipeline) = pipeline() {
        pipeline.attached[backend.slot].get_or_make(|| {
            pipeline.attach(backend);
            backend
        });
    }
}

impl Pipeline {
    fn start() -> Result<Self, String> {
        // The library has a standard library of its own, so a Rust host keeps its hook.
        std::panic::set_hook(Box::new(on_panic));
        allocator::on_exhaustion(|| tap::GATE.shut());
        let settings = Settings::read(|name| std::env::var_os(name), log::say);
        log::set_verbose(settings.verbose);
        let recorder_threads = usize::from(settings.lookback.is_some());
        let locals_bytes = (OUR_THREADS + recorder_threads) * placement::thread_local_bytes();
        let stacks_bytes = STACKS_BYTES + recorder_threads * threads::STACK_BYTES + locals_bytes;
        memory::check_spare(stacks_bytes + settings.memory.all_lanes(), 0)?;
        threads::check_spare(OUR_THREADS + recorder_threads + THREADS_LEFT_TO_HOST)?;
        table::start_host_thread()?;
        let lookback = settings.lookback.as_ref();
        let group = settings.group.as_deref().unwrap_or(DEFAULT_GROUP);
        let watch = lookback.and_then(|lookback| lookback.watch.as_ref());
        let socket = Address::ours(group, watch.map(|watch| watch.name.as_str()));
        let hang = lookback.and_then(|lookback| lookback.triggers.hang);
        let figures = Arc::default();
        let mut lookback = None;
        let tap = wiring::start(settings.memory, hang, &figures, |tap, process| {
            let (first, its_lookback) =
                first_session::start(&settings, tap, process, &socket, tell_daemon)?;
            lookback = its_lookback;
            Some(first)
        })?;
        if let Err(line) = Server::new(tap, lookback.as_ref(), figures, gpus_in_use).start(socket) {
            log::say(line);
        }
        let startup = Startup::new(settings.startup.clone());
        // SAFETY: the handler takes no arguments, and the library is never unloaded.
        unsafe { libc::atexit(on_exit) };
        Ok(Self {
            pid: std::process::id(),
            daemon: look_for_daemon(tap, &startup),
            startup,
            lookback,
            settings,
            tap,
            attached: Default::default(),
            vendor_calls_exit: AtomicBool::new(false),
            exited: AtomicBool::new(false),
        })
    }

    fn attach(&'static self, backend: &Backend) {
        let counters = &self.settings.counters;
        if counters.thread_trace.is_some() && !backend.has_thread_trace {
            log::say("there is no thread trace: only AMD's GPUs have one");
        }
        if let Some(measurer) = measuring::current() {
            measurer.mailbox.attach((backend.meter)());
        }
        self.vendor_calls_exit.store(backend.calls_exit, Ordering::Relaxed);
        if let Some((daemon, track_events)) = &self.daemon {
            let suffix = self.settings.suffix.as_deref().unwrap_or(backend.suffix);
            let default_names = &counters.default_names;
            let mut scopes = vec![
                (format!("gpu.renderstages.{suffix}"), Scope::Work(backend.platform.work)),
                (
                    format!("gpu.counters.{suffix}"),
                    Scope::Counters(backend.platform, backend.dialect, default_names),
                ),
            ];
            if let Some(category) = backend.track_event_category {
                scopes.push(("track_event".into(), Scope::CategoriesIfNamed(category)));
            }
            let mut sources = vec![track_events.clone()];
            for (name, scope) in scopes {
                let source = self.startup.source(name);
                daemon.register(source.clone(), scope);
                sources.push(source);
            }
            self.startup.report_unknown_names(&sources);
            self.startup.wait(&sources, self.tap);
        } else if self.settings.output.is_none() && self.settings.lookback.is_none() {
            log::say(
                "a forked child cannot join a Perfetto daemon once its parent has; set GPUTRAIL_OUTPUT to trace it, or use gputrail capture",
            );
        }
        // The driver may hold its own lock around this call, so the vendor is first enabled here,
        // as its samples do. From then on it is control's.
        let arrival = self.tap.condition.vendor_arrives();
        let mut vendor = (backend.make)(self.tap, &self.settings, exit_before_vendor);
        vendor.enable(tap::wanted());
        if let Some((lookback, advice)) = self.lookback.as_ref().zip(vendor.advice()) {
            lookback.advise(advice);
        }
        self.tap.send(Command::Attach(vendor, arrival));
    }
}

fn look_for_daemon(
    tap: &'static Tap,
    startup: &Startup,
) -> Option<(&'static Daemon, Arc<Registered>)> {
    let daemon = Daemon::look_for(tap, startup.holds_until()).map_err(log::say).ok()??;
    let track_events = startup.source("gpu.track_event".into());
    daemon.register(track_events.clone(), Scope::Categories);
    Some((daemon, track_events))
}

fn tell_daemon() {
    if let Some(Pipeline { daemon: Some((daemon, _)), .. }) = existing_pipeline() {
        daemon.activate_trigger();
    }
}

fn gpus_in_use() -> Vec<u32> {
    let attached = existing_pipeline().into_iter().flat_map(|pipeline| &pipeline.attached);
    attached.filter_map(SetupOnce::get).flat_map(|backend| (backend.gpus)()).collect()
}

fn on_panic(panic: &std::panic::PanicHookInfo) {
    static SAID: AtomicBool = AtomicBool::new(false);
    tap::GATE.shut();
    // Relaxed: the flag guards no memory.
    if !SAID.swap(true, Ordering::Relaxed) {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        log::say_without_waiting(&format!(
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
    let Some(pipeline) = existing_pipeline() else { return };
    if pipeline.pid != std::process::id() || !pipeline.tap.condition.awake.is_open() {
        return;
    }
    if pipeline.exited.swap(true, Ordering::Relaxed) {
        return;
    }
    let is_written = pipeline.tap.request(Command::Exit, EXIT_PATIENCE);
    // Whatever shut the gate has said why already.
    if !is_written && !tap::GATE.is_shut() {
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
    if !existing_pipeline().is_some_and(left_to_vendor) {
        contained(exit);
    }
}

/// The child has none of our threads, and writing through the SDK there would kill the parent.
/// Nothing may be allocated here: the allocator's own fork handler may not have run yet.
pub fn in_forked_child() {
    tap::detach_after_fork();
    measuring::detach_after_fork();
    PROCESS.clear();
}
