//! Where packets go. Each sink has a thread of its own, because a disk or a daemon can stall.

pub mod daemon;
pub mod daemon_socket;
pub mod file;
pub mod incidents;
pub mod output_path;
pub mod preamble;
mod queue;
mod sdk;
mod sdk_guards;

pub use output_path::PathPattern;
pub use queue::QueueSize;
