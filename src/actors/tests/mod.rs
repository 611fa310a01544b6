//! The actors, stepped on simulated time.

mod correlation;
mod schedules;
mod triggers;
mod window;
