//! What the callbacks push to their lanes, and the decoder reads.

use crate::pipeline::backend::Source;
use crate::tap::{self, Priority, this_thread};
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::words::pair;
use gputrail_sys::rocprofiler::rocprofiler_kernel_dispatch_info_t;

// The kinds of record. Those of calls are the sdk's own tracing kinds, which are lower.
pub const DISPATCH: u8 = 200;
pub const COPY: u8 = 201;
pub const CODE_OBJECT: u8 = 202;

/// Stands for a copy direction that a call does not give.
pub const NO_DIRECTION: u64 = u64::MAX;
// HIP's handles for its two special streams.
pub const STREAM_LEGACY: u64 = 1;
pub const STREAM_PER_THREAD: u64 = 2;

/// Counts the record as a loss of this kind if the lane is full.
#[inline(always)]
pub fn push_or_lose(kind: u8, detail: u16, fields: &[u64], text: &[u8], lost: Kind) {
    if !this_thread().push(Source::Hip, kind, detail, Priority::Ordinary, fields, text) {
        tap::lose(lost, Cause::Overload, 1);
    }
}

pub const DISPATCH_WORDS: usize = 10;

/// A kernel's launch.
#[derive(Clone, Copy)]
pub struct Dispatch {
    pub start: u64,
    pub end: u64,
    pub submission: u64,
    pub agent: u64,
    pub queue: u32,
    /// The low half of the sdk's dispatch id.
    pub launch: u32,
    pub symbol: u64,
    pub scratch_bytes: u32,
    pub shared_bytes: u32,
    pub block: [u32; 3],
    /// HSA counts a grid in work-items, and the last workgroup may be partial.
    pub work_items: [u32; 3],
}

fn low(word: u64) -> u32 {
    word as u32
}

fn high(word: u64) -> u32 {
    (word >> u32::BITS) as u32
}

impl Dispatch {
    #[inline]
    pub fn new(
        start: u64,
        end: u64,
        submission: u64,
        info: &rocprofiler_kernel_dispatch_info_t,
    ) -> Self {
        Self {
            start,
            end,
            submission,
            agent: info.agent_id.handle,
            queue: info.queue_id as u32,
            launch: info.dispatch_id as u32,
            symbol: info.kernel_id,
            scratch_bytes: info.private_segment_size,
            shared_bytes: info.group_segment_size,
            block: [info.workgroup_size.x, info.workgroup_size.y, info.workgroup_size.z],
            work_items: [info.grid_size.x, info.grid_size.y, info.grid_size.z],
        }
    }

    #[inline]
    pub fn to_words(self) -> [u64; DISPATCH_WORDS] {
        let axis = |index: usize| pair(self.block[index], self.work_items[index]);
        [
            self.start,
            self.end,
            self.submission,
            self.agent,
            pair(self.queue, self.launch),
            self.symbol,
            pair(self.scratch_bytes, self.shared_bytes),
            axis(0),
            axis(1),
            axis(2),
        ]
    }

    #[inline]
    pub fn from_words(words: [u64; DISPATCH_WORDS]) -> Self {
        let [start, end, submission, agent, queue_and_launch, symbol, segments, axes @ ..] = words;
        Self {
            start,
            end,
            submission,
            agent,
            queue: low(queue_and_launch),
            launch: high(queue_and_launch),
            symbol,
            scratch_bytes: low(segments),
            shared_bytes: high(segments),
            block: axes.map(low),
            work_items: axes.map(high),
        }
    }
}
