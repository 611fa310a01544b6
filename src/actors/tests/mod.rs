//! The actors, stepped on simulated time.

mod batch;
mod correlation;
mod schedules;
mod triggers;
mod window;
