//! Encoded fields that are kept, so that work which repeats is encoded by a copy.

use gputrail_model::records::Shape;
use rustc_hash::FxHashMap;

/// Beyond this many, the templates are made anew. They then take about 1.5 MiB.
pub const MAX_TEMPLATES: usize = 7168;

/// Where a shape's fields begin, where those of its launch begin, and where they end.
pub type Template = [u32; 3];

/// The encoded fields that all work of one shape shares.
#[derive(Default)]
pub struct Templates {
    pub known: FxHashMap<Shape, Template>,
    pub bytes: Vec<u8>,
}

impl Templates {
    pub fn clear(&mut self) {
        self.known.clear();
        self.bytes.clear();
    }
}
