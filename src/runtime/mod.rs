//! The pipeline's place in a process: load, fork and exit; threads and links; the control socket.

mod allocator;
mod attach;
mod destructors;
mod file_session;
mod first_session;
pub mod lifecycle;
mod links;
pub mod listener;
mod lookback;
mod loops;
mod startup;
mod wiring;
