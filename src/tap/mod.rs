//! Where vendor callbacks meet the pipeline: the gate, the calling thread's lane, and the ends of
//! the actors' queues. Nothing that a launch calls here waits.

mod condition;
mod gate;
mod queues;
mod starting;
pub mod strings;
mod thread_lane;

pub use condition::Stopped;
pub use gate::{GATE, wanted, wants};
pub use queues::{Tap, current, lose};
pub use thread_lane::{MAX_OPEN_RANGES, Priority, push, text_of, thread};

pub fn install(tap: &'static Tap) {
    thread_lane::watch_thread_exits();
    queues::TAP.set(tap);
}

/// Cuts a forked child off from its parent's pipeline, whose threads it does not have.
pub fn detach_after_fork() {
    GATE.reset();
    queues::TAP.clear();
    thread_lane::forget_after_fork();
}
