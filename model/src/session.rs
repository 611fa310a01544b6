//! What names a recording, and a part of one.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionId(pub u64);

impl SessionId {
    /// The session that the program's own variables ask for. The others have a `unique_id`.
    pub const FIRST: Self = Self(0);
}

/// The part of the look-back window to save: what came from `from` on, and began by `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub from: u64,
    pub until: u64,
}
