//! CUDA as control sees it: CUPTI is ours while a session needs it, and is then given up.

use super::api::{call, describe};
use super::held::HeldBuffers;
use super::kinds::{self, Kinds};
use super::loaded::Loaded;
use super::state::CUDA;
use super::subscription::Subscription;
use crate::host::log;
use crate::pipeline::backend::Vendor;
use crate::pipeline::session::Session;
use crate::tap::Tap;
use crate::vendors::backend::OnLoaded;
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::session::SessionId;
use gputrail_protocol::settings::{GRAPHS, Settings};
use gputrail_sys::cupti::*;
use std::time::Duration;

/// How long the end of the last session waits for a launch that is being measured.
const LAUNCH_PATIENCE: Duration = Duration::from_millis(200);

enum State {
    /// Before the first call of `enable`, when the program has no context yet.
    Loading,
    Idle,
    /// CUPTI could not be had. The next recording tries again.
    Refused,
    Subscribed(Subscription),
}

pub struct Activity {
    tap: &'static Tap,
    settings: &'static Settings,
    on_loaded: Option<OnLoaded>,
    state: State,
    kinds: Kinds,
    held: HeldBuffers,
    has_launch_callbacks: bool,
    has_said_flush_failed: bool,
    /// How many sessions record CUDA's work, of those that a capture or a daemon has started.
    outside_sessions: usize,
    /// Whether one of those has just begun.
    has_newcomer: bool,
}

impl Activity {
    pub fn new(tap: &'static Tap, settings: &'static Settings, on_loaded: OnLoaded) -> Self {
        Self {
            tap,
            settings,
            on_loaded: Some(on_loaded),
            state: State::Loading,
            kinds: Kinds::new(settings.graphs),
            held: HeldBuffers::default(),
            has_launch_callbacks: false,
            has_said_flush_failed: false,
            outside_sessions: 0,
            has_newcomer: false,
        }
    }

    /// None after a fatal error too: CUPTI has then shut itself down.
    fn subscription(&self) -> Option<&Subscription> {
        match &self.state {
            State::Subscribed(subscription) if !subscription.loaded.has_failed() => {
                Some(subscription)
            }
            _ => None,
        }
    }

    fn live(&self) -> Option<&'static Loaded> {
        Some(self.subscription()?.loaded)
    }

    fn subscribe(&self) -> State {
        let opened = if self.kinds.is_stuck || CUDA.loaded.get().is_some_and(Loaded::has_failed) {
            Err("CUPTI failed during an earlier session".into())
        } else {
            Subscription::open(self.settings)
        };
        match opened {
            Ok(subscription) => State::Subscribed(subscription),
            Err(why) => {
                self.refuse(format!("CUDA is not traced: {why}"));
                State::Refused
            }
        }
    }

    /// Tells the program's stderr, and whoever asks for a capture, what the sessions cannot have.
    fn refuse(&self, line: String) {
        log::say(&line);
        self.tap.condition.set_refusal(Some(line));
    }

    /// Has the callbacks around launches follow what is enabled. They stay on while a measured launch
    /// is under way, for which this waits no longer than `patience`.
    fn switch_launch_callbacks(&mut self, patience: Duration) {
        let Some(subscription) = self.subscription() else { return };
        if self.kinds.enabled.meets(Interest::CUDA_KERNEL_COUNTERS) {
            if !self.has_launch_callbacks && !subscription.switch_launch_callbacks(true) {
                log::say("kernels are not measured: CUPTI gives no callbacks for launches");
            }
            self.has_launch_callbacks = true;
            CUDA.launches.turn_on();
        } else if self.has_launch_callbacks && CUDA.launches.turn_off(patience) {
            subscription.switch_launch_callbacks(false);
            self.has_launch_callbacks = false;
        }
    }

    fn count_drops(&self, loaded: &Loaded) {
        let mut dropped = 0;
        let any_context = std::ptr::null_mut();
        let status =
            call!(loaded.cupti, cuptiActivityGetNumDroppedRecords(any_context, 0, &mut dropped));
        if status == CUPTI_SUCCESS {
            self.tap.losses.add(Kind::Unknown, Cause::VendorDropped, dropped as u64);
        }
    }

    fn flush_with(&mut self, flags: u32) {
        let Some(loaded) = self.live() else { return };
        let status = call!(loaded.cupti, cuptiActivityFlushAll(flags));
        if status != CUPTI_SUCCESS && !self.has_said_flush_failed {
            self.has_said_flush_failed = true;
            log::say(format!(
                "CUDA records may be late or lost: cuptiActivityFlushAll failed: {}",
                describe(loaded.cupti, status)
            ));
        }
        self.count_drops(loaded);
    }
}

impl Vendor for Activity {
    fn prepare(&mut self, sessions: &[Session]) {
        let is_outside = |session: &&Session| {
            session.id != SessionId::FIRST && session.interest.meets(Interest::CUDA_WORK)
        };
        let count = sessions.iter().filter(is_outside).count();
        self.has_newcomer = count > std::mem::replace(&mut self.outside_sessions, count);
    }

    fn enable(&mut self, wanted: Interest) {
        let needed = kinds::needed_for(wanted);
        let is_loading = matches!(self.state, State::Loading);
        if matches!(self.state, State::Loading | State::Idle) {
            self.state = if needed == Interest::NONE { State::Idle } else { self.subscribe() };
        }
        let Some(loaded) = self.live() else { return };
        self.kinds.switch(loaded, needed, is_loading);
        self.switch_launch_callbacks(Duration::ZERO);
        if std::mem::take(&mut self.has_newcomer) && self.kinds.has_whole_graphs {
            self.refuse(format!(
                "CUDA graphs are recorded whole, not by node: the program was started with {GRAPHS}=whole, and CUPTI does not go back"
            ));
        }
        if let Some(on_loaded) = self.on_loaded.take() {
            on_loaded();
        }
    }

    fn holds_counters(&self) -> bool {
        self.has_launch_callbacks && self.live().is_some()
    }

    fn flush(&mut self) {
        self.switch_launch_callbacks(Duration::ZERO);
        self.flush_with(0);
    }

    fn force_flush(&mut self) {
        if let Some(loaded) = self.live() {
            self.held.forget(loaded);
        }
        self.flush_with(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    }

    fn holding_since(&self) -> Option<u64> {
        self.live()?.buffers.lent_since()
    }

    fn complete_until(&self) -> Option<u64> {
        self.held.complete_until(self.live()?)
    }

    fn stuck_since(&mut self, now: u64) -> Option<u64> {
        self.held.stuck_since(self.live()?, now)
    }

    fn advice(&self) -> Option<String> {
        self.live()?.release.long_run_faults()
    }

    fn release(&mut self) {
        self.switch_launch_callbacks(LAUNCH_PATIENCE);
        if self.holds_counters() {
            // A kernel is still being replayed, and only its exit callback can stop the profiler.
            return;
        }
        if let Some(subscription) = self.subscription() {
            let loaded = subscription.loaded;
            self.count_drops(loaded);
            let never_returned = loaded.buffers.held_by_cupti() as u64;
            self.tap.losses.add(Kind::Unknown, Cause::HeldBack, never_returned);
            subscription.close(!self.kinds.is_stuck);
        }
        self.tap.condition.set_refusal(None);
        self.state = State::Idle;
    }
}
