//! What `gputrail status` shows of the pipeline.

/// Kernels, copies and memsets; calls; and ranges and marks.
pub type Counts = [u64; 3];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    pub totals: Counts,
    pub per_second: Counts,
    pub lost: u64,
    pub gpus: Vec<u32>,
    /// How far the look-back reaches, and its bytes.
    pub window: Option<(u64, usize)>,
}
