//! Follows one process, and finds each of its units' steps and episodes.
//!
//! `tracker` puts the records in order and hands them to each `unit`, whose `cadence` says where its
//! steps end. `starvation` asks the `calls` and the `ranges` what the host did in a gap.

mod backlog;
mod cadence;
mod calls;
mod drafts;
mod graphs;
mod kernels;
mod ranges;
mod rests;
mod starvation;
mod step;
mod syncs;
pub mod tracker;
mod unit;
mod warm_up;
pub mod work;
