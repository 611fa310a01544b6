//! Where vendor callbacks meet the pipeline: the gate, the calling thread's lane, and the ends of
//! the actors' queues. Nothing that a launch calls here waits.

mod condition;
mod gate;
mod queues;
mod range_stacks;
mod starting;
pub mod strings;
mod this_thread;
mod thread_lane;

pub use condition::Stopped;
pub use gate::{GATE, wanted, wants};
pub use queues::{Tap, current, lose};
pub use range_stacks::{DOMAINS, RangeStack};
pub use this_thread::{Entered, ThisThread, seated_thread, this_thread};
pub use thread_lane::{MAX_OPEN_RANGES, Priority, text_of};

pub fn install(tap: &'static Tap) {
    this_thread::watch_thread_exits();
    queues::TAP.set(tap);
}

/// Cuts a forked child off from its parent's pipeline, whose threads it does not have.
pub fn detach_after_fork() {
    GATE.reset();
    queues::TAP.clear();
    this_thread::forget_after_fork();
}
