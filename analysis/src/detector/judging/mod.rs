//! Lays all units' episodes side by side, and finds who held up whom.
//!
//! The `lineup` makes each episode a waiter or a `suspect`, and `gpu_side`, `host_side` and `detours`
//! weigh what a suspect shows by itself. `assigning` gives each wait to a suspect's `case` by their
//! `links`, `merging` decides the cases, and the `judge` makes a `finding` of each that is to blame.

mod assigning;
mod case;
mod detours;
mod docket;
mod ends;
mod excuses;
pub mod finding;
mod gpu_side;
mod hidden;
mod host_side;
pub mod judge;
mod lineup;
pub mod links;
mod merging;
mod requests;
mod suspect;
mod unexplained;
