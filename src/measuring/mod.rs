//! What launching threads do for per-kernel counters. The vendors need an answer before the launch,
//! so this is the one path on which a program's thread may lock, allocate and wait.

mod counter_link;
mod enclosing;
mod launch;
mod mailbox;
mod measurer;
mod plans;

pub use counter_link::CounterLink;
pub use enclosing::Enclosing;
pub use launch::Launch;

use crate::pipeline::meter::Envelope;
use crate::sync::Published;
use crate::tap::Tap;
use measurer::Measurer;

static MEASURER: Published<Measurer> = Published::empty();

/// `orders` is the counters actor's mailbox.
pub fn install(tap: &'static Tap, orders: flume::Sender<Envelope>) -> &'static Measurer {
    let measurer = Box::leak(Box::new(Measurer::new(tap, orders)));
    MEASURER.set(measurer);
    measurer
}

#[inline]
pub fn current() -> Option<&'static Measurer> {
    MEASURER.get()
}

/// A forked child must not use its parent's locks, which another thread may have held.
pub fn detach_after_fork() {
    MEASURER.clear();
}
