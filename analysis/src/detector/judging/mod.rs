//! Lays all units' episodes side by side, and finds who held up whom.
//!
//! Each episode becomes a waiter or a `suspect`. The `judge` gives each wait to a suspect's `case` by
//! their `links`, and makes a `finding` of each case that is to blame.

mod case;
mod detours;
mod docket;
mod excuses;
pub mod finding;
mod hidden;
pub mod judge;
pub mod links;
mod suspect;
mod unexplained;
