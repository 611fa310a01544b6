//! Counts of what was produced and will not be written.

use crate::interest::Interest;
use crate::records::Operation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Kernel,
    Copy,
    Memset,
    Call,
    /// A range or a mark.
    Range,
    /// The vendor did not say, or its bytes could not be read.
    Unknown,
    /// A kernel's counters, or a periodic sample.
    Counters,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Kernel,
        Self::Copy,
        Self::Memset,
        Self::Call,
        Self::Range,
        Self::Unknown,
        Self::Counters,
    ];

    pub fn of(operation: &Operation) -> Self {
        match operation {
            Operation::Kernel { .. } => Self::Kernel,
            Operation::Copy { .. } => Self::Copy,
            Operation::Memset { .. } => Self::Memset,
        }
    }

    pub fn name(self) -> &'static str {
        ["kernels", "copies", "memsets", "api_calls", "ranges", "unknown", "counters"]
            [self as usize]
    }

    /// The sessions that may have missed something.
    pub fn concerns(self) -> Interest {
        match self {
            Self::Kernel | Self::Copy | Self::Memset => Interest::WORK,
            Self::Call => Interest::CALLS,
            Self::Range => Interest::RANGES,
            Self::Counters => Interest::KERNEL_COUNTERS.with(Interest::SAMPLES),
            Self::Unknown => Interest::WORK.with(Interest::CALLS),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Overload,
    SlowOutput,
    VendorDropped,
    /// Counted in buffers, since nobody can tell how many records they hold.
    HeldBack,
    Untimed,
    Unreadable,
    Limit,
}

impl Cause {
    pub const ALL: [Self; 7] = [
        Self::Overload,
        Self::SlowOutput,
        Self::VendorDropped,
        Self::HeldBack,
        Self::Untimed,
        Self::Unreadable,
        Self::Limit,
    ];

    pub fn name(self) -> &'static str {
        [
            "overload",
            "slow output",
            "dropped by the vendor",
            "held back by the vendor",
            "unfinished or untimed",
            "unreadable",
            "over a limit",
        ][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    pub kind: Kind,
    pub cause: Cause,
    pub count: u64,
}
