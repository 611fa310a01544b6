//! Counts of what was produced and will not be written.

use crate::interest::Interest;
use crate::records::Operation;

crate::named_enum! {
    pub enum Kind {
        Kernel = "kernels",
        Copy = "copies",
        Memset = "memsets",
        Call = "api_calls",
        /// A range or a mark.
        Range = "ranges",
        /// The vendor did not say, or its bytes could not be read.
        Unknown = "unknown",
        /// A kernel's counters, or a periodic sample.
        Counters = "counters",
        /// A graph that is traced whole.
        Graph = "graphs",
    }
}

impl Kind {
    pub fn of(operation: &Operation) -> Self {
        match operation {
            Operation::Kernel { .. } | Operation::Batch { .. } => Self::Kernel,
            Operation::Graph { .. } => Self::Graph,
            Operation::Copy { .. } => Self::Copy,
            Operation::Memset { .. } => Self::Memset,
        }
    }

    /// The sessions that may have missed something.
    pub fn concerns(self) -> Interest {
        match self {
            Self::Kernel | Self::Copy | Self::Memset | Self::Graph => Interest::WORK,
            Self::Call => Interest::CALLS,
            Self::Range => Interest::RANGES,
            Self::Counters => Interest::KERNEL_COUNTERS.with(Interest::SAMPLES),
            Self::Unknown => Interest::WORK.with(Interest::CALLS),
        }
    }
}

crate::named_enum! {
    pub enum Cause {
        Overload = "overload",
        SlowOutput = "slow output",
        VendorDropped = "dropped by the vendor",
        /// Counted in buffers, since nobody can tell how many records they hold.
        HeldBack = "held back by the vendor",
        Untimed = "unfinished or untimed",
        Unreadable = "unreadable",
        Limit = "over a limit",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    pub kind: Kind,
    pub cause: Cause,
    pub count: u64,
}
