//! Lays all units' episodes side by side, and finds who held up whom.
//!
//! The `lineup` makes each episode a waiter or a `suspect`, and `gpu_side`, `host_side` and `detours`
//! weigh what a suspect shows by itself. The `judge` gives each wait to a suspect's `case` by their
//! `links`, and makes a `finding` of each case that is to blame.

mod case;
mod detours;
mod docket;
mod excuses;
pub mod finding;
mod gpu_side;
mod hidden;
mod host_side;
pub mod judge;
mod lineup;
pub mod links;
mod requests;
mod suspect;
mod unexplained;
