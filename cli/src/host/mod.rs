//! Watches the command's processes and the machine's GPUs from outside, and keeps what it sees.
//!
//! ```text
//! sampler: /proc, and Python's memory --\               /--> witness --> the live detector
//!                                        +-> evidence -+
//! health: NVML, amdsmi -----------------/               \--> trace --> incidents, snapshots, recordings
//! ```
//!
//! No process is ever stopped, signalled or traced.

mod cgroup;
pub mod health;
mod process;
mod procfs;
pub mod python;
pub mod recording;
mod sampler;
mod thread;
mod trace;
mod usage;
mod waits;
pub mod witness;

use crate::messages::say;
use crate::threads;
use gputrail_analysis::host::evidence::Evidence;
use gputrail_analysis::host_facts::Fact;
use gputrail_analysis::spans::Span;
use gputrail_model::session::Extent;
use gputrail_model::time::SECOND;
use gputrail_protocol::host::clock;
use health::{GpuHealth, Monitor};
use sampler::Sampler;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use trace::Excerpt;

/// Beyond this the oldest samples go, and the look-back is shorter.
const MAX_EVIDENCE_BYTES: usize = 24 << 20;
const TIDYING_PERIOD: u64 = 2 * SECOND;
const HEALTH_PERIOD: Duration = Duration::from_secs(1);
/// The vendors' libraries open descriptors that the command must not inherit, so they wait for its start.
const HEALTH_DELAY: Duration = Duration::from_millis(100);

pub struct Options {
    /// If false, no process's memory is read.
    pub reads_stacks: bool,
    pub idle_in: Vec<String>,
}

#[derive(Default)]
struct Shared {
    evidence: Mutex<Evidence>,
    gpus: Mutex<Vec<GpuHealth>>,
    // Relaxed, both: they guard no memory.
    hurried_until: AtomicU64,
    is_stopped: AtomicBool,
}

/// A thread that has panicked leaves what it guarded fit to read.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The default one sees nothing.
#[derive(Clone, Default)]
pub struct Host(Arc<Shared>);

impl Host {
    /// Must come before the command is started. What is older than `reach` is forgotten.
    pub fn start(&self, options: Options, reach: u64) {
        for glob in options.idle_in {
            self.evidence().add(Fact::IdleIn(glob));
        }
        let own_entry = std::fs::read_link("/proc/self").unwrap_or_default();
        if own_entry != std::path::Path::new(&std::process::id().to_string()) {
            return say(
                "stalls will have no reason from the host: /proc is not this pid namespace's; \
                 mount one that is",
            );
        }
        // An orphan then stays our descendant, so that we find it and Yama lets us read it.
        // SAFETY: the call takes plain numbers.
        unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) };
        let [for_samples, for_health] = [self.clone(), self.clone()];
        let sampler = Sampler::new(options.reads_stacks);
        let started = threads::spawn("sample", move || for_samples.sample(sampler, reach))
            .and_then(|()| threads::spawn("health", move || for_health.read_health()));
        if let Err(why) = started {
            say(format!("stalls may have no reason from the host: {why}"));
        }
    }

    fn stop(&self) {
        self.0.is_stopped.store(true, Relaxed);
    }

    fn evidence(&self) -> MutexGuard<'_, Evidence> {
        lock(&self.0.evidence)
    }

    /// The latest reading of each GPU. It is empty where neither vendor's library is found.
    pub fn gpus(&self) -> Vec<GpuHealth> {
        lock(&self.0.gpus).clone()
    }

    /// Has samples taken more often until then.
    fn hurry_until(&self, time: u64) {
        self.0.hurried_until.fetch_max(time, Relaxed);
    }

    /// The packets for an incident's file or a snapshot. They need no header of their own.
    pub fn packets(&self, extent: Extent) -> Vec<u8> {
        self.encode(Span::unnamed(extent.from, extent.until), Excerpt::OfWatch)
    }

    fn encode(&self, span: Span, excerpt: Excerpt) -> Vec<u8> {
        let packets = trace::encode(&self.evidence(), span, excerpt);
        trace::compress(&packets)
    }

    fn sample(&self, mut sampler: Sampler, reach: u64) {
        let mut facts = Vec::new();
        let mut next_tidying = 0;
        while !self.0.is_stopped.load(Relaxed) {
            sampler.take_round(&mut facts);
            let now = clock::now();
            // Samples must go on while a file is being made of the older ones.
            if let Ok(mut evidence) = self.0.evidence.try_lock() {
                for fact in facts.drain(..) {
                    evidence.add(fact);
                }
                sampler.follow_launchers(&evidence);
                if now >= next_tidying {
                    next_tidying = now + TIDYING_PERIOD;
                    evidence.forget_before(now.saturating_sub(reach));
                    evidence.fit(MAX_EVIDENCE_BYTES);
                }
            }
            self.0.evidence.clear_poison();
            let is_hurried = now < self.0.hurried_until.load(Relaxed);
            std::thread::sleep(Duration::from_nanos(sampler.pause(is_hurried)));
        }
    }

    fn read_health(&self) {
        std::thread::sleep(HEALTH_DELAY);
        let Some(mut monitor) = Monitor::open() else { return };
        while !self.0.is_stopped.load(Relaxed) {
            let began = Instant::now();
            let gpus = monitor.read();
            let time = clock::now();
            let mut evidence = self.evidence();
            for health in &gpus {
                for (gauge, value) in health.gauges() {
                    evidence.add(Fact::Reading { gpu: health.gpu, gauge, time, value });
                }
            }
            drop(evidence);
            *lock(&self.0.gpus) = gpus;
            std::thread::sleep(HEALTH_PERIOD.saturating_sub(began.elapsed()).max(HEALTH_DELAY));
        }
    }
}
