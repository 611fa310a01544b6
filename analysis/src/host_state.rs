//! What a host was doing while its GPU had no work.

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

    /// By a function's name, in lower case and without underscores.
    pub fn in_call(name: &str) -> Self {
        let kinds: [(Self, &[&str]); 5] = [
            (Self::Sync, &["synchronize", "signalwait"]),
            (Self::Launch, &["launch"]),
            (
                Self::ModuleLoad,
                &[
                    "moduleload",
                    "libraryload",
                    "linkcomplete",
                    "executableload",
                    "executablefreeze",
                ],
            ),
            (
                Self::Allocation,
                &[
                    "alloc",
                    "free",
                    "memcreate",
                    "memmap",
                    "memunmap",
                    "memrelease",
                    "hostregister",
                    "hostunregister",
                ],
            ),
            (Self::Copy, &["memcpy", "memset"]),
        ];
        let found = kinds.iter().find(|(_, words)| words.iter().any(|word| name.contains(word)));
        found.map_or(Self::OtherCall, |&(state, _)| state)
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
