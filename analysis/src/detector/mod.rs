//! Finds steps and stalls, by the same rules for a file and for a running job.
//!
//! ```text
//! a process's work, calls and ranges --> Tracker --> steps
//!                                           |
//!                                        episodes: a GPU was starved, busy or waiting for long
//!                                           |
//!          all processes' episodes --> judge --> findings --> sentences
//! ```
//!
//! A `Tracker` sees one process, in memory that does not grow. `judge` follows who waited for whom.
//! `Live` calls it again and again as episodes come in, and announces each stall once.

mod cadence;
mod calls;
mod case;
mod docket;
mod drafts;
pub mod episode;
mod finding;
mod graphs;
mod hidden;
mod job;
mod judge;
mod kernels;
mod links;
mod live;
mod ranges;
mod rests;
mod sentence;
mod sorting;
mod starvation;
mod step;
mod suspect;
mod syncs;
pub mod thresholds;
mod tracker;
mod unexplained;
mod unit;
pub mod update;
mod work;

pub use job::{Job, Member, UnitHistory};
pub use live::{Announcement, Live};
pub use sentence::{Narrator, recurring};
pub use tracker::Tracker;

use crate::report::Stall;
use crate::witness::Witness;

/// Every stall of a job, the longest first.
pub fn stalls(job: &Job, witness: &dyn Witness, narrator: &Narrator) -> Vec<Stall> {
    let findings = judge::judge(job, witness);
    findings.iter().map(|finding| narrator.stall(finding, witness)).collect()
}
