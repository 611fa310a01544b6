//! Good manners in someone else's process: clocks, stderr, threads, waits and who we are.

pub mod clock;
pub mod descriptor;
pub mod environment;
pub mod errands;
pub mod identity;
pub mod log;
pub mod memory;
pub mod table;
pub mod threads;
pub mod waiting;
