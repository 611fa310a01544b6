//! Good manners in someone else's process: stderr, threads, descriptors, memory and waits.

pub mod environment;
pub mod errands;
pub mod log;
pub mod memory;
pub mod placement;
pub mod table;
pub mod threads;
pub mod waiting;
