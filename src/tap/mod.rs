//! Where vendor callbacks meet the pipeline: the gate, the calling thread's lane, and the ends of
//! the actors' queues. Nothing that a launch calls here waits.

mod condition;
mod gate;
mod queues;
mod range_stacks;
mod starting;
pub mod strings;
mod this_thread;
mod thread_exit;
mod thread_lane;

pub use condition::Stopped;
pub use gate::{GATE, wanted, wants};
pub use queues::{Tap, current, lose};
pub use range_stacks::{DOMAINS, RangeStack, RangeStacks, range_stacks, seated_range_stacks};
pub use this_thread::{Entered, ThisThread, this_thread};
pub use thread_lane::{MAX_OPEN_RANGES, Priority, text_of};

pub fn install(tap: &'static Tap) {
    thread_exit::set_destructor(on_thread_exit);
    queues::TAP.set(tap);
}

extern "C" fn on_thread_exit(_: *mut std::ffi::c_void) {
    this_thread::release_lane();
    range_stacks::leave_seat();
}

/// Cuts a forked child off from its parent's pipeline, whose threads it does not have.
pub fn detach_after_fork() {
    GATE.reset();
    queues::TAP.clear();
    this_thread::forget_after_fork();
    range_stacks::forget_others_after_fork();
}
