//! The tools and modes that are compared.

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    None,
    Dormant,
    PredecessorDormant,
    Floor,
    File,
    Daemon,
    LookBack,
    Predecessor,
}

impl Tool {
    pub const COMPARED: [Self; 6] = [
        Self::Dormant,
        Self::PredecessorDormant,
        Self::File,
        Self::Daemon,
        Self::LookBack,
        Self::Predecessor,
    ];
    pub const RECORDING: [Self; 4] = [Self::File, Self::Daemon, Self::LookBack, Self::Predecessor];

    /// What picks it on the command line, and what tables call it.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::None => ("none", "no tool"),
            Self::Dormant => ("dormant", "gputrail, dormant"),
            Self::PredecessorDormant => ("predecessor-dormant", "predecessor, no session"),
            Self::Floor => ("floor", "floor"),
            Self::File => ("file", "gputrail, to a file"),
            Self::Daemon => ("daemon", "gputrail, to a daemon"),
            Self::LookBack => ("lookback", "gputrail, in look-back"),
            Self::Predecessor => ("predecessor", "predecessor, to a daemon"),
        }
    }

    pub fn word(self) -> &'static str {
        self.names().0
    }

    pub fn label(self) -> &'static str {
        self.names().1
    }

    pub fn records(self) -> bool {
        Self::RECORDING.contains(&self)
    }

    pub fn is_predecessor(self) -> bool {
        matches!(self, Self::Predecessor | Self::PredecessorDormant)
    }

    pub fn is_base(self) -> bool {
        self == self.base()
    }

    /// What its cost is counted from.
    pub fn base(self) -> Self {
        if self.records() || self == Self::Floor { Self::Floor } else { Self::None }
    }
}
