//! Compares two runs step for step, and says what explains the difference.
//!
//! `sampling` sorts each run's steps into batches, `tally` adds a run's events up by batch, and
//! `noise` tells a change from the scatter between batches. `compare` joins them.

mod compare;
mod noise;
mod pacemaker;
mod result;
mod sampling;
mod side;
mod tally;

pub use compare::compare;
pub use result::{Change, ChangeKind, Diff, Presence, RunSteps, Verdict};
pub use sampling::{Sample, samples};
pub use tally::Tally;
