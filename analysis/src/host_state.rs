//! What a host was doing while its GPU had no work.

use gputrail_model::kinds::CallKind;

/// What the host was in while its GPU had no work.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum HostState {
    Sync,
    Allocation,
    ModuleLoad,
    Launch,
    Copy,
    OtherCall,
    NoCall,
    /// The trace has no calls for that time.
    Unknown,
}

impl HostState {
    pub const ALL: [Self; 8] = [
        Self::Sync,
        Self::Allocation,
        Self::ModuleLoad,
        Self::Launch,
        Self::Copy,
        Self::OtherCall,
        Self::NoCall,
        Self::Unknown,
    ];

    pub fn in_call(kind: CallKind) -> Self {
        match kind {
            CallKind::Wait => Self::Sync,
            CallKind::Launch | CallKind::GraphLaunch => Self::Launch,
            CallKind::ModuleLoad => Self::ModuleLoad,
            CallKind::Allocation => Self::Allocation,
            CallKind::Copy | CallKind::BlockingCopy => Self::Copy,
            CallKind::Poll | CallKind::Other => Self::OtherCall,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Sync => "a sync",
            Self::Allocation => "an allocation",
            Self::ModuleLoad => "a module load",
            Self::Launch => "a launch",
            Self::Copy => "a copy",
            Self::OtherCall => "another call",
            Self::NoCall => "no call",
            Self::Unknown => "unknown",
        }
    }
}
