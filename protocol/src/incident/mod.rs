//! Triggers that have fired: which of them get a file, and where the files go.

pub mod directory;
pub mod schedule;

use crate::settings::trigger::HANG;

/// A trigger that has fired.
#[derive(Clone, Debug, PartialEq)]
pub struct Incident {
    /// When its condition came true, which is before it was noticed.
    pub time: u64,
    pub trigger: String,
    pub reason: String,
}

impl Incident {
    pub fn is_hang(&self) -> bool {
        self.trigger == HANG
    }
}
