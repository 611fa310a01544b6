//! The buffers that CUPTI fills, and what its callbacks share with the actors.
//!
//! When ingest falls behind, a filled buffer is counted by kind and freed at once, on CUPTI's
//! thread. So the pool runs dry only if CUPTI itself holds all of it.

use super::functions::Functions;
use super::held::RunningKernel;
use super::release::Release;
use super::walk::{Record, walk};
use crate::host::threads::contained;
use crate::host::{log, memory};
use crate::pipeline::backend::{Command, Delivery, Filled, Source};
use crate::sync::Pool;
use crate::tap::{self, Tap};
use arc_swap::ArcSwap;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::time::MILLISECOND;
use gputrail_protocol::host::clock;
use gputrail_protocol::settings::Memory;
use gputrail_sys::cupti::{CUcontext, Cupti};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

const RESERVE_BUFFERS: usize = 512;
const MAX_RESERVE_BUFFER_BYTES: usize = 256 << 10;
/// A GPU that is never idle lets a buffer go only when it is full. So a buffer is lent with no more
/// room than the program fills in about this time.
const FILLING_TIME: u64 = 100 * MILLISECOND;
const MIN_BUFFER_BYTES: usize = 4 << 10;
/// With this many out, work is piling up, and small buffers would waste the pool.
const MAX_SMALL_BUFFERS: usize = 8;

pub static LIBRARY: OnceLock<Cupti> = OnceLock::new();
pub static LOADED: OnceLock<Loaded> = OnceLock::new();

/// Relaxed throughout: none of the flags and counts leads to other memory.
pub struct Loaded {
    pub cupti: &'static Cupti,
    pub release: Release,
    /// The runtime's, then the driver's.
    pub functions: OnceLock<[Functions; 2]>,
    pub is_subscribed: AtomicBool,
    /// Whether the correlation ids of graph launches are known to be unreliable.
    pub has_wrong_graph_ids: AtomicBool,
    /// When ingest last read a piece of work that had finished.
    pub last_finish: AtomicU64,
    /// The kernels that hold buffers back while other work goes on.
    pub running: ArcSwap<Vec<RunningKernel>>,
    failed: AtomicBool,
    held: AtomicUsize,
    /// When the last buffer was lent, and with how much room.
    last_lent_at: AtomicU64,
    last_lent_bytes: AtomicUsize,
    pool: Pool,
    /// Beyond the memory cap, and only for a CUPTI that cannot be refused.
    reserve: Pool,
    out_of_reserve: AtomicBool,
}

impl Loaded {
    pub fn new(cupti: &'static Cupti, release: Release, memory: Memory) -> Result<Self, String> {
        let (buffers, bytes) = memory.vendor_buffers();
        let reserve_buffers =
            if release.can_crash_if_refused_a_buffer() { RESERVE_BUFFERS } else { 0 };
        let reserve_bytes = bytes.min(MAX_RESERVE_BUFFER_BYTES);
        memory::check_spare(buffers * bytes + reserve_buffers * reserve_bytes, 0)?;
        Ok(Self {
            cupti,
            release,
            functions: OnceLock::new(),
            is_subscribed: AtomicBool::new(false),
            has_wrong_graph_ids: AtomicBool::new(false),
            last_finish: AtomicU64::new(0),
            running: ArcSwap::default(),
            failed: AtomicBool::new(false),
            held: AtomicUsize::new(0),
            last_lent_at: AtomicU64::new(0),
            last_lent_bytes: AtomicUsize::new(0),
            pool: Pool::new(buffers, bytes / 8),
            reserve: Pool::new(reserve_buffers, reserve_bytes / 8),
            out_of_reserve: AtomicBool::new(false),
        })
    }

    pub fn fail(&self) {
        self.failed.store(true, Relaxed);
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    /// A client that is not the subscriber must make no call.
    pub fn is_usable(&self) -> bool {
        self.is_subscribed.load(Relaxed) && !self.has_failed()
    }

    pub fn held_by_cupti(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub fn lent_since(&self) -> Option<u64> {
        self.lending_times().min()
    }

    /// When each buffer that has not been read yet was lent.
    pub fn lending_times(&self) -> impl Iterator<Item = u64> {
        self.pool.lent().chain(self.reserve.lent())
    }

    /// Gives `each` what can be read of the buffers that are out, with when each was lent.
    pub fn peek(&'static self, mut each: impl FnMut(u64, Record)) {
        for (lent_at, words) in self.pool.copy_lent().chain(self.reserve.copy_lent()) {
            // SAFETY: any initialised words can be read as bytes.
            let bytes = unsafe {
                std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(&words[..]))
            };
            walk(self, bytes, |record| each(lent_at, record));
        }
    }

    fn lend(&self) -> Option<(*mut u8, usize)> {
        let now = clock::now();
        let lend =
            |pool: &'_ Pool| pool.lend(now).map(|index| std::ptr::from_ref(pool.buffer(index)));
        let words =
            lend(&self.pool).or_else(|| self.may_use_reserve().then(|| lend(&self.reserve))?)?;
        let mut bytes = words.len() * size_of::<u64>();
        let since_last = now.saturating_sub(self.last_lent_at.swap(now, Relaxed)).max(1);
        if self.held.fetch_add(1, Relaxed) < MAX_SMALL_BUFFERS {
            let fitting = self.last_lent_bytes.load(Relaxed) as u64 * FILLING_TIME / since_last;
            bytes = bytes.min((fitting as usize).max(MIN_BUFFER_BYTES).next_power_of_two());
        }
        self.last_lent_bytes.store(bytes, Relaxed);
        Some((words.cast_mut().cast(), bytes))
    }

    /// The reserve's second half is for the time it takes to turn tracing off.
    #[cold]
    fn may_use_reserve(&self) -> bool {
        if !self.release.can_crash_if_refused_a_buffer() {
            return false;
        }
        if self.reserve.free() < self.reserve.buffers() / 2
            && !self.out_of_reserve.swap(true, Relaxed)
        {
            log::say(
                "tracing is off: CUPTI holds more records than fit in GPUTRAIL_MEMORY; raise it, or use CUDA 12.9",
            );
            if let Some(tap) = tap::current() {
                tap.send(Command::Abandon);
            }
        }
        true
    }

    /// None for a buffer of an earlier CUPTI client, which is not ours to touch.
    fn take_back(&'static self, address: usize, length: usize) -> Option<Filled> {
        let (pool, index) = [&self.pool, &self.reserve]
            .into_iter()
            .find_map(|pool| Some((pool, pool.index_of(address)?)))?;
        self.held.fetch_sub(1, Relaxed);
        // SAFETY: CUPTI returns each buffer that it was lent once, and is then done with it.
        Some(unsafe { Filled::new(Source::Cuda, pool, index, length) })
    }

    fn deliver(&'static self, filled: Filled, tap: &Tap) {
        let buffers = self.pool.buffers();
        let overloaded = self.pool.free() < buffers / 4 && tap.deliveries.len() > buffers / 8;
        let refused = if overloaded {
            Some(Delivery::Buffer(filled))
        } else {
            tap.deliveries.try_send(Delivery::Buffer(filled)).err().map(|error| error.into_inner())
        };
        let Some(Delivery::Buffer(filled)) = refused else { return };
        let mut counts = [0; Kind::ALL.len()];
        let whole = walk(self, filled.bytes(), |record| {
            if !matches!(record, Record::Call(_, function) if !tap::wants(function.category)) {
                let (kind, count) = record.as_loss();
                counts[kind as usize] += count;
            }
        });
        counts[Kind::Unknown as usize] += u64::from(!whole);
        Kind::ALL
            .into_iter()
            .zip(counts)
            .for_each(|(kind, count)| tap.losses.add(kind, Cause::Overload, count));
    }
}

/// Runs on an application thread. A null buffer has CUPTI drop records, and count them.
pub unsafe extern "C" fn on_request(
    buffer: *mut *mut u8,
    size: *mut usize,
    max_records: *mut usize,
) {
    let (address, bytes) =
        contained(|| LOADED.get()?.lend()).flatten().unwrap_or((std::ptr::null_mut(), 0));
    // SAFETY: CUPTI passes three places for the answer.
    unsafe { (*buffer, *size, *max_records) = (address, bytes, 0) };
}

pub extern "C" fn on_complete(
    _: CUcontext,
    _stream: u32,
    buffer: *mut u8,
    _size: usize,
    length: usize,
) {
    contained(|| {
        let loaded = LOADED.get()?;
        loaded.deliver(loaded.take_back(buffer as usize, length)?, tap::current()?);
        Some(())
    });
}
