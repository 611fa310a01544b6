//! What CUPTI's callbacks share with the actors, from the first subscription on.

use super::api::{call, require, set_flag};
use super::buffers::Buffers;
use super::release::Release;
use super::running::Running;
use super::walk::{Record, Walker};
use crate::vendors::lookback_calls::LookbackCalls;
use arc_swap::ArcSwap;
use gputrail_protocol::settings::Settings;
use gputrail_sys::cupti::*;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Relaxed throughout: none of the flags and counts leads to other memory.
pub struct Loaded {
    pub cupti: &'static Cupti,
    pub release: Release,
    pub walker: Walker,
    pub buffers: Buffers,
    pub is_subscribed: AtomicBool,
    /// Whether the correlation ids of graph launches are known to be unreliable.
    pub has_wrong_graph_ids: AtomicBool,
    /// When ingest last read a piece of work that had finished.
    pub last_finish: AtomicU64,
    /// The kernels and graphs that hold buffers back while other work goes on.
    pub running: ArcSwap<Vec<Running>>,
    has_failed: AtomicBool,
}

impl Loaded {
    /// The caller must be CUPTI's subscriber.
    pub fn new(cupti: &'static Cupti, settings: &Settings) -> Result<Self, String> {
        let mut version = 0;
        require(cupti, "cuptiGetVersion", call!(cupti, cuptiGetVersion(&mut version)))?;
        let release = Release(version);
        if release < Release::OLDEST {
            return Err(format!("CUPTI has API version {version}; CUDA 12.0 or later is needed"));
        }
        let buffers = Buffers::new(release, settings.memory)?;
        // CUDA 13 would give each thread a buffer of its own, and a server's threads can outnumber any
        // pool. This may be set only before the buffer callbacks are first registered.
        set_flag(cupti, CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, false);
        Ok(Self {
            cupti,
            release,
            walker: Walker::new(cupti, release, LookbackCalls::of(settings)),
            buffers,
            is_subscribed: AtomicBool::new(false),
            has_wrong_graph_ids: AtomicBool::new(false),
            last_finish: AtomicU64::new(0),
            running: ArcSwap::default(),
            has_failed: AtomicBool::new(false),
        })
    }

    /// After a fatal error CUPTI has shut itself down, and takes no more calls.
    pub fn fail(&self) {
        self.has_failed.store(true, Relaxed);
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    pub fn is_usable(&self) -> bool {
        self.is_subscribed.load(Relaxed) && !self.has_failed()
    }

    /// Gives `each` what can be read of the buffers that are out, with when each was lent.
    pub fn peek(&'static self, mut each: impl FnMut(u64, Record)) {
        for (lent_at, words) in self.buffers.copy_lent() {
            // SAFETY: any initialised words can be read as bytes.
            let bytes = unsafe {
                std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(&words[..]))
            };
            self.walker.walk(bytes, |record| each(lent_at, record));
        }
    }
}
