//! Accounts for the time of each GPU: what ran, and why nothing did.
//!
//! `sweep` puts a process's work back in order and finds the gaps in it, which `gaps` explains. A
//! `ledger` adds both up for a report. A comparison of two runs follows the same sweep.

pub mod coverage;
pub mod gaps;
mod innermost;
mod launches;
pub mod ledger;
pub mod sweep;
#[cfg(test)]
mod tests;
mod work_log;
