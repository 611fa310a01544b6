//! Talks to running processes, through their control sockets.

pub mod exchange;
pub mod processes;
pub mod watches;
