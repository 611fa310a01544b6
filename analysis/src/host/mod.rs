//! Why a host gave its GPU no work, from what was seen of it from outside.
//!
//! The sampler, or a file that it wrote, states facts. The `evidence` keeps them. For a stretch of
//! time, `verdict` weighs one thread's samples, knowing the `places` where programs wait for requests
//! and those that `learning` has added. `testimony` asks that of a rank and of whatever feeds it, and
//! `words` puts the answer into a clause.

pub mod evidence;
pub mod learning;
pub mod places;
pub mod recorded;
mod testimony;
mod verdict;
mod words;

#[cfg(test)]
mod tests;
