//! All that a process keeps for HIP. Most of the sdk's callbacks start from it, so it is a static.

use super::agents::Agent;
use super::budget::Budget;
use super::context::Context;
use super::counters::dispatches::Dispatches;
use super::counters::prepared::Counters;
use super::functions::Functions;
use super::in_flight::InFlight;
use super::sdk::Sdk;
use super::symbols::Inbox;
use super::thread_trace::span::ThreadTrace;
use super::unfinished::Unfinished;
use super::wrappers::wrapped::Wrapped;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

pub struct Hip {
    pub sdk: OnceLock<Sdk>,
    pub setup: OnceLock<Setup>,
    pub budget: Budget,
    pub in_flight: InFlight,
    pub unfinished: Unfinished,
    pub symbols: Inbox,
    // Relaxed, all the rest: they guard no memory.
    /// Counts the times that ranges were turned on.
    pub range_sessions: AtomicU32,
    pub watches_exit: AtomicBool,
    pub is_exiting: AtomicBool,
    /// Set in a forked child until that uses the GPU.
    is_idle_child: AtomicBool,
}

pub static HIP: Hip = Hip {
    sdk: OnceLock::new(),
    setup: OnceLock::new(),
    budget: Budget::unlimited(),
    in_flight: InFlight::none(),
    unfinished: Unfinished::closed(),
    symbols: Inbox::closed(),
    range_sessions: AtomicU32::new(0),
    watches_exit: AtomicBool::new(false),
    is_exiting: AtomicBool::new(false),
    is_idle_child: AtomicBool::new(false),
};

/// All that the sdk allows to be made only inside `initialize`.
pub struct Setup {
    pub sdk: &'static Sdk,
    pub agents: Vec<Agent>,
    pub functions: Functions,
    pub contexts: Vec<Context>,
    /// For a look-back alone, or why it has none.
    pub wrapped: Option<Result<Wrapped, String>>,
    pub counters: Counters,
    pub thread_trace: Option<ThreadTrace>,
    /// Starts the pipeline if need be, and gives it this vendor.
    pub attach: fn(),
}

impl Setup {
    #[inline]
    pub fn wrapped(&self) -> Option<&Wrapped> {
        self.wrapped.as_ref()?.as_ref().ok()
    }

    /// None in a forked child.
    pub fn usable_counters(&self) -> Option<&Counters> {
        (!self.sdk.is_inherited()).then_some(&self.counters)
    }

    pub fn usable_dispatches(&self) -> Option<&'static Dispatches> {
        self.usable_counters()?.dispatches
    }

    /// None in a forked child.
    pub fn usable_thread_trace(&self) -> Option<&ThreadTrace> {
        self.thread_trace.as_ref().filter(|_| !self.sdk.is_inherited())
    }

    #[inline]
    pub fn agent(&self, handle: u64) -> Option<&Agent> {
        self.agents.iter().find(|agent| agent.handle == handle)
    }

    pub fn agents_in_use(&self) -> impl Iterator<Item = &Agent> {
        // Relaxed: see the flag.
        self.agents.iter().filter(|agent| agent.has_code.load(Relaxed))
    }
}

impl Hip {
    pub fn in_forked_child(&self) {
        self.symbols.close_after_fork();
        self.is_idle_child.store(true, Relaxed);
        if let Some(setup) = self.setup.get() {
            setup.sdk.inherit();
        }
    }

    pub fn is_idle_child(&self) -> bool {
        self.is_idle_child.load(Relaxed)
    }

    /// The sdk does not initialise its tools again in a forked child. So the child's own pipeline starts
    /// when it first uses the GPU, which is also why a child that only exits leaves no trace.
    #[inline]
    pub fn note_use_of_gpu(&self) {
        if self.is_idle_child()
            && let Some(setup) = self.setup.get()
        {
            (setup.attach)();
            self.is_idle_child.store(false, Relaxed);
        }
    }
}
