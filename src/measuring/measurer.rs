//! Where a launching thread learns whether to measure its kernel.

use super::enclosing::Enclosing;
use super::launch::Launch;
use super::mailbox::Mailbox;
use super::plans::Plans;
use crate::host::threads::locked;
use crate::pipeline::meter::{Envelope, Site};
use crate::tap::{self, Tap};
use gputrail_model::counters::{LaunchId, Mode};
use gputrail_model::gpu::Platform;
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

const MAX_PARKED: usize = 1 << 14;

/// One process's state for per-kernel counters. It is never freed.
pub struct Measurer {
    tap: &'static Tap,
    pub mailbox: Mailbox,
    plans: Mutex<Plans>,
    /// Launches whose data the vendor delivers later.
    parked: Mutex<FxHashMap<LaunchId, Launch>>,
    pub enclosing: Enclosing,
}

impl Measurer {
    pub(super) fn new(tap: &'static Tap, orders: flume::Sender<Envelope>) -> Self {
        Self {
            tap,
            mailbox: Mailbox::new(orders),
            plans: Mutex::new(Plans::new(Arc::default())),
            parked: Mutex::default(),
            enclosing: Enclosing::default(),
        }
    }

    /// Runs the filters on a launch. None if no session wants it measured.
    pub fn choose(
        &'static self,
        platform: &'static Platform,
        site: Site,
        symbol: &[u8],
        launch: u32,
    ) -> Option<Launch> {
        let sessions = self.tap.sessions.load_full();
        // The lock is held while the actor is asked, since other threads would only ask the same.
        let plan = locked(&self.plans).get(&self.mailbox, sessions, platform, site, symbol)?;
        // Relaxed: the flag guards no memory.
        if plan.program.is_broken.load(Relaxed) {
            return None;
        }
        let mut open_ranges = None;
        let mut takers = Vec::new();
        for (session, view) in &plan.candidates {
            let request = session.counts(Mode::PerKernel);
            let Some(filter) = request.and_then(|request| request.kernels.as_ref()) else {
                continue;
            };
            if filter.needs_ranges() {
                let open = open_ranges
                    .get_or_insert_with(|| self.enclosing.around(tap::this_thread().id()));
                if !filter.passes_ranges(open) {
                    continue;
                }
            }
            if filter.take_turn() {
                takers.push(*view);
            }
        }
        if takers.is_empty() {
            return None;
        }
        Some(Launch::new(self.tap, &self.mailbox, LaunchId(platform.api, launch), plan, takers))
    }

    /// Keeps a launch until the vendor delivers its data. False if too many wait already.
    pub fn park(&self, launch: Launch) -> bool {
        let mut parked = locked(&self.parked);
        parked.len() < MAX_PARKED && parked.insert(launch.id(), launch).is_none()
    }

    pub fn unpark(&self, id: LaunchId) -> Option<Launch> {
        locked(&self.parked).remove(&id)
    }

    /// Forgets all that was kept for the sessions. The launches still parked count as lost.
    pub(super) fn clear(&self) {
        *locked(&self.parked) = FxHashMap::default();
        // A launching thread may hold the lock for long, and control must not wait for it.
        if let Ok(mut plans) = self.plans.try_lock() {
            *plans = Plans::new(Arc::default());
        }
        self.enclosing.clear();
    }
}
