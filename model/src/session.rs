//! What names a recording, and a part of one.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionId(pub u64);

/// The part of the look-back window to save: what came from `from` on, and began by `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub from: u64,
    pub until: u64,
}
