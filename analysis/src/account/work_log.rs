//! When a GPU's work ran, in about four bytes for each piece.
//!
//! Where the steps are is known only at the end, and the log lets them be broken down without reading
//! the recording again. When it is full, it keeps what it has.

use super::coverage::{Activity, Coverage};
use crate::spans::{Span, Timed, parts_in};
use gputrail_model::wire::{Write, take_varint};

const MAX_BYTES: usize = 2 << 20;
/// What writing one piece may need. Passing the limit by any of it would double the list's memory.
const PIECE_ROOM: usize = 32;
const ACTIVITY_BITS: u32 = 2;

#[derive(Default)]
pub struct WorkLog {
    /// Two varints for each piece: from the last start to its own, and its length with its activity.
    bytes: Vec<u8>,
    last_start: u64,
    is_full: bool,
}

impl WorkLog {
    #[inline]
    pub fn add(&mut self, span: Span, activity: Activity) {
        self.is_full |= self.bytes.len() + PIECE_ROOM > MAX_BYTES;
        if !self.is_full {
            self.bytes.varint(span.start.wrapping_sub(self.last_start));
            self.bytes.varint(span.length() << ACTIVITY_BITS | activity as u64);
            self.last_start = span.start;
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn stop(&mut self) {
        self.is_full = true;
        self.bytes.shrink_to_fit();
    }

    /// For the first steps, as far as the log goes. They are in order and apart.
    pub fn cover(&self, steps: &[Span]) -> Vec<Coverage> {
        let logged = steps.partition_point(|step| !self.is_full || step.end <= self.last_start);
        let steps = &steps[..logged];
        let mut coverages = vec![Coverage::default(); steps.len()];
        let mut rest = &self.bytes[..];
        let mut start = 0u64;
        while let (Ok(distance), Ok(word)) = (take_varint(&mut rest), take_varint(&mut rest)) {
            start = start.wrapping_add(distance);
            let span = Span::unnamed(start, start.saturating_add(word >> ACTIVITY_BITS));
            let activity = Activity::ALL[(word % (1 << ACTIVITY_BITS)) as usize];
            for (index, part) in parts_in(steps, span) {
                coverages[index].add(part, activity);
            }
        }
        coverages
    }
}
