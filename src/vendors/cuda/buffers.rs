//! The buffers that CUPTI fills.
//!
//! When ingest falls behind, a filled buffer is counted by kind and freed at once, on CUPTI's
//! thread. So the pool runs dry only if CUPTI itself holds all of it.

use super::release::Release;
use super::walk::{Record, Walker};
use crate::host::{log, memory};
use crate::pipeline::backend::{Command, Delivery, Filled, Source};
use crate::sync::Pool;
use crate::tap::{self, Tap};
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::time::MILLISECOND;
use gputrail_protocol::host::clock;
use gputrail_protocol::settings::Memory;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

const RESERVE_BUFFERS: usize = 512;
const MAX_RESERVE_BUFFER_BYTES: usize = 256 << 10;
/// A GPU that is never idle lets a buffer go only when it is full. So a buffer is lent with no more
/// room than the program fills in about this time.
const FILLING_TIME: u64 = 100 * MILLISECOND;
const MIN_BUFFER_BYTES: usize = 4 << 10;
/// With this many out, work is piling up, and small buffers would waste the pool.
const MAX_SMALL_BUFFERS: usize = 8;

/// Relaxed throughout: none of the flags and counts leads to other memory.
pub struct Buffers {
    pool: Pool,
    /// Beyond the memory cap. It has buffers only for a CUPTI that cannot be refused one.
    reserve: Pool,
    is_out_of_reserve: AtomicBool,
    held_by_cupti: AtomicUsize,
    /// When the last buffer was lent, and with how much room.
    last_lent_at: AtomicU64,
    last_lent_bytes: AtomicUsize,
}

impl Buffers {
    pub fn new(release: Release, memory: Memory) -> Result<Self, String> {
        let (buffers, bytes) = memory.vendor_buffers();
        let reserve_buffers =
            if release.can_crash_if_refused_a_buffer() { RESERVE_BUFFERS } else { 0 };
        let reserve_bytes = bytes.min(MAX_RESERVE_BUFFER_BYTES);
        memory::check_spare(buffers * bytes + reserve_buffers * reserve_bytes, 0)?;
        Ok(Self {
            pool: Pool::new(buffers, bytes / size_of::<u64>()),
            reserve: Pool::new(reserve_buffers, reserve_bytes / size_of::<u64>()),
            is_out_of_reserve: AtomicBool::new(false),
            held_by_cupti: AtomicUsize::new(0),
            last_lent_at: AtomicU64::new(0),
            last_lent_bytes: AtomicUsize::new(0),
        })
    }

    /// The program's first launches would otherwise take the page faults, since no buffer has come back.
    pub fn make_first_resident(&self) {
        self.pool.keep_ahead_of(0);
    }

    pub fn held_by_cupti(&self) -> usize {
        self.held_by_cupti.load(Relaxed)
    }

    pub fn lent_since(&self) -> Option<u64> {
        self.lending_times().min()
    }

    /// When each buffer that has not been read yet was lent.
    pub fn lending_times(&self) -> impl Iterator<Item = u64> {
        self.pool.lent().chain(self.reserve.lent())
    }

    /// A copy of each buffer that is out, with when it was lent.
    pub fn copy_lent(&self) -> impl Iterator<Item = (u64, Vec<u64>)> {
        self.pool.copy_lent().chain(self.reserve.copy_lent())
    }

    /// A buffer's address, and how many of its bytes CUPTI may fill.
    pub fn lend(&self) -> Option<(*mut u8, usize)> {
        let now = clock::now();
        let words = match self.pool.lend(now) {
            Some(index) => self.pool.buffer(index),
            None => self.lend_from_reserve(now)?,
        };
        let mut bytes = size_of_val(words);
        let since_last = now.saturating_sub(self.last_lent_at.swap(now, Relaxed)).max(1);
        if self.held_by_cupti.fetch_add(1, Relaxed) < MAX_SMALL_BUFFERS {
            let fitting = self.last_lent_bytes.load(Relaxed) as u64 * FILLING_TIME / since_last;
            bytes = bytes.min((fitting as usize).max(MIN_BUFFER_BYTES).next_power_of_two());
        }
        self.last_lent_bytes.store(bytes, Relaxed);
        Some((words.as_ptr().cast_mut().cast(), bytes))
    }

    /// Tracing is turned off when half of the reserve is out. The other half lasts until it is off.
    #[cold]
    fn lend_from_reserve(&self, now: u64) -> Option<&[AtomicU64]> {
        if self.reserve.free() < self.reserve.buffers() / 2
            && !self.is_out_of_reserve.swap(true, Relaxed)
        {
            log::say(
                "tracing is off: CUPTI holds more records than fit in GPUTRAIL_MEMORY; raise it, or use CUDA 12.9",
            );
            if let Some(tap) = tap::current() {
                tap.send(Command::Abandon);
            }
        }
        Some(self.reserve.buffer(self.reserve.lend(now)?))
    }

    /// None for a buffer of an earlier CUPTI client, which is not ours to touch.
    pub fn take_back(&'static self, address: usize, length: usize) -> Option<Filled> {
        let (pool, index) = [&self.pool, &self.reserve]
            .into_iter()
            .find_map(|pool| Some((pool, pool.index_of(address)?)))?;
        self.held_by_cupti.fetch_sub(1, Relaxed);
        // SAFETY: CUPTI returns each buffer that it was lent once, and is then done with it.
        Some(unsafe { Filled::new(Source::Cuda, clock::now(), pool, index, length) })
    }

    /// Hands a buffer to ingest, or counts its records as lost.
    pub fn deliver(&self, filled: Filled, walker: &'static Walker, tap: &Tap) {
        let buffers = self.pool.buffers();
        let is_overloaded = self.pool.free() < buffers / 4 && tap.deliveries.len() > buffers / 8;
        if is_overloaded {
            count_as_lost(&filled, walker, tap);
        } else if let Err(refusal) = tap.deliveries.try_send(Delivery::Buffer(filled))
            && let Delivery::Buffer(filled) = refusal.into_inner()
        {
            count_as_lost(&filled, walker, tap);
        }
    }
}

fn count_as_lost(filled: &Filled, walker: &'static Walker, tap: &Tap) {
    let mut counts = [0; Kind::ALL.len()];
    let is_whole = walker.walk(filled.bytes(), |record| match record {
        Record::Call(_, function) if !tap::wants(function.category) => {}
        _ => {
            let (kind, count) = record.as_loss();
            counts[kind as usize] += count;
        }
    });
    counts[Kind::Unknown as usize] += u64::from(!is_whole);
    for (kind, count) in Kind::ALL.into_iter().zip(counts) {
        tap.losses.add(kind, Cause::Overload, count);
    }
}
