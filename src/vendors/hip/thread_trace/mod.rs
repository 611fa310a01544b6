//! The sdk's device thread trace, from one dispatch until the last of a span of them has completed.
//!
//! The thread that enqueues the first starts it, since it must precede that kernel. All else, the
//! stop that delivers the data included, happens on a thread of ours.

mod files;
pub mod services;
pub mod span;
