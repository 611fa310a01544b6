//! One launch that is to be measured, from the choice to its values or their loss.

use super::mailbox::Mailbox;
use crate::pipeline::meter::{Collected, Instances, KernelPlan, Order};
use crate::pipeline::reply::Reply;
use crate::tap::Tap;
use gputrail_model::counters::LaunchId;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::records::OutOfBand;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

// Relaxed throughout: a program's flag and a plan's count lead to no other memory.

/// A launch that some session wants measured. Dropped as it is, it counts as lost.
pub struct Launch {
    tap: &'static Tap,
    mailbox: &'static Mailbox,
    id: LaunchId,
    plan: Arc<KernelPlan>,
    /// The positions of the views whose sessions chose this launch.
    takers: Vec<usize>,
    /// Keeps flushes and stops waiting for the values.
    unfinished: Reply,
    /// Whether correlation waits for word of this kernel's values.
    is_announced: bool,
    /// Whether it is a loss if no values come.
    is_owed: bool,
}

impl Launch {
    pub(super) fn new(
        tap: &'static Tap,
        mailbox: &'static Mailbox,
        id: LaunchId,
        plan: Arc<KernelPlan>,
        takers: Vec<usize>,
    ) -> Self {
        let unfinished = mailbox.begin();
        Self { tap, mailbox, id, plan, takers, unfinished, is_announced: false, is_owed: true }
    }

    pub(super) fn id(&self) -> LaunchId {
        self.id
    }

    pub fn config<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.plan.program.config.clone().downcast().ok()
    }

    /// Whether a session that chose this launch wants the counter at this position in the config.
    pub fn wants(&self, counter: usize) -> bool {
        self.takers.iter().any(|&view| self.plan.program.shares.views[view].1.contains(&counter))
    }

    /// Counts this kernel's measured launches, from 0.
    pub fn take_turn(&self) -> usize {
        self.plan.turns.fetch_add(1, Relaxed)
    }

    /// Tells correlation to wait for this kernel's values. It must precede the launch.
    pub fn announce(&mut self) -> bool {
        self.is_announced = self.tap.out_of_band.try_send(OutOfBand::Launching(self.id)).is_ok();
        self.is_announced
    }

    /// Has the actor run `evaluate`.
    pub fn finish(mut self, evaluate: impl FnOnce() -> Result<Instances, String> + Send + 'static) {
        let collected = Collected {
            id: self.id,
            program: self.plan.program.clone(),
            takers: std::mem::take(&mut self.takers),
            evaluate: Box::new(evaluate),
        };
        if self.mailbox.send(Order::Evaluate(collected), self.unfinished.clone()) {
            self.is_announced = false;
            self.is_owed = false;
        }
    }

    /// No kernel ran.
    pub fn cancel(mut self) {
        self.is_owed = false;
    }

    /// The vendor will not measure on this GPU, so no later launch tries.
    pub fn refuse(self, why: &str) {
        self.plan.program.is_broken.store(true, Relaxed);
        self.mailbox.order(Order::Complain(format!("kernels are not measured: {why}")));
        self.cancel();
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        if self.is_owed {
            self.tap.losses.add(Kind::Counters, Cause::VendorDropped, 1);
        }
        if self.is_announced {
            let _ = self.tap.out_of_band.try_send(OutOfBand::Measured(self.id, Vec::new()));
        }
    }
}
