//! The buffers that CUPTI fills, and what its callbacks share with the actors.
//!
//! When ingest falls behind, a filled buffer is counted by kind and freed at once, on CUPTI's
//! thread. So the pool runs dry only if CUPTI itself holds all of it.

use super::functions::Functions;
use super::walk::{Record, walk};
use crate::backend::{Command, Delivery, Filled, Source};
use crate::host::threads::contained;
use crate::host::{clock, log};
use crate::loss::{Cause, Kind};
use crate::settings::Memory;
use crate::sync::Pool;
use crate::tap::{self, Tap};
use gputrail_sys::cupti::{CUcontext, Cupti};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

/// Before this API version, CUDA 12.9's, CUPTI can crash if it is refused a buffer.
const FIRST_TO_TAKE_REFUSAL: u32 = 27;

pub static LOADED: OnceLock<Loaded> = OnceLock::new();

/// Relaxed throughout: none of the flags and counts leads to other memory.
pub struct Loaded {
    pub cupti: Cupti,
    pub version: AtomicU32,

    /// The runtime's, then the driver's.
    pub functions: OnceLock<[Functions; 2]>,
    pub is_subscribed: AtomicBool,
    failed: AtomicBool,
    held: AtomicUsize,
    pool: Pool,
    /// Beyond the memory cap, and touched only by a CUPTI that cannot be refused.
    reserve: Pool,
    out_of_reserve: AtomicBool,
}

impl Loaded {
    pub fn new(cupti: Cupti, memory: Memory) -> Self {
        let (buffers, bytes) = memory.vendor_buffers();
        let (pool, reserve) =
            (Pool::new(buffers, bytes / 8), Pool::new(512, bytes.min(256 << 10) / 8));
        let (version, functions, failed, held, out_of_reserve) = Default::default();
        Self {
            cupti,
            version,
            functions,
            is_subscribed: AtomicBool::new(false),
            failed,
            held,
            pool,
            reserve,
            out_of_reserve,
        }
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
        self.pool.lent_since().into_iter().chain(self.reserve.lent_since()).min()
    }

    fn lend(&self) -> Option<(*mut u8, usize)> {
        let now = clock::now();
        let lend = |pool: &Pool| {
            pool.lend(now)
                .map(|index| pool.buffer(index))
                .map(|words| (words.as_ptr() as *mut u8, size_of_val(words)))
        };
        let lent =
            lend(&self.pool).or_else(|| self.may_use_reserve().then(|| lend(&self.reserve))?)?;
        self.held.fetch_add(1, Relaxed);
        Some(lent)
    }

    /// The reserve's second half is for the time it takes to turn tracing off.
    #[cold]
    fn may_use_reserve(&self) -> bool {
        if self.version.load(Relaxed) >= FIRST_TO_TAKE_REFUSAL {
            return false;
        }
        if self.reserve.free() < self.reserve.buffers() / 2
            && !self.out_of_reserve.swap(true, Relaxed)
        {
            log::say(
                "tracing is off: CUPTI holds more records than fit in GPUTRAIL_MEMORY; raise it, or use CUDA 12.9",
            );
            tap::current().map(|tap| tap.commands.try_send(Command::Abandon));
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
                counts[record.kind() as usize] += 1;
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
