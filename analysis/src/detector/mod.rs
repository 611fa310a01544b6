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

pub mod episode;
mod job;
mod judging;
mod live;
mod sentence;
pub mod thresholds;
mod tracking;
pub mod update;

pub use job::{Job, Member, UnitHistory};
pub use live::{Announcement, Live};
pub use sentence::{Narrator, lengthened, recurring, short_name};
pub use tracking::tracker::Tracker;
pub use tracking::work::HeldWork;

use crate::report::Stall;
use crate::witness::Witness;

/// Every stall of a job, the longest first.
pub fn stalls(job: &Job, witness: &dyn Witness, narrator: &Narrator) -> Vec<Stall> {
    let findings = judging::judge::judge(job, witness);
    findings.iter().map(|finding| narrator.stall(finding, witness)).collect()
}
