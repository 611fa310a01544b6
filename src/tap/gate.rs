//! What the sessions want recorded, as callbacks ask for it.

use crate::sync::Gate;
use gputrail_model::interest::Interest;

pub static GATE: Gate = Gate::closed();

/// The one check that a callback makes when nobody records.
#[inline]
pub fn wants(interest: Interest) -> bool {
    wanted().meets(interest)
}

/// What the gate is open for.
#[inline]
pub fn wanted() -> Interest {
    Interest(GATE.open_bits())
}
