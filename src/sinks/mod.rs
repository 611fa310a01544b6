//! Where packets go. Each sink has a thread of its own, because a disk or a daemon can stall.

pub mod daemon;
pub mod file;
pub mod output_path;
mod queue;
mod sdk;
mod sdk_guards;
