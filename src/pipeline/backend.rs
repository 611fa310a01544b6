//! What actors and vendors know of each other.

use crate::pipeline::batch::{Batch, Marker, TakeSaved};
use crate::pipeline::outlet::Outlet;
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::sync::{LABEL_BITS, Pool, Records};
use gputrail_model::interest::Interest;
use gputrail_model::loss::Loss;
use gputrail_model::names::Labels;
use gputrail_model::session::SessionId;
use gputrail_model::time::MILLISECOND;

/// How long a flush waits for the records that the vendors hold.
pub const FLUSH_PATIENCE: u64 = 100 * MILLISECOND;

/// A vendor's control functions. One thread calls them at a time. They report their own failures.
pub trait Vendor: Send {
    /// Hears of a change of sessions before any vendor is switched.
    fn prepare(&mut self, _sessions: &[Session]) {}
    /// Turns on what `wanted` needs, and turns off the rest.
    fn enable(&mut self, wanted: Interest);
    /// Whether kernels still hold the GPU's counters, which they can for a while after `enable`.
    fn holds_counters(&self) -> bool {
        false
    }
    /// Hears, again and again, that no vendor's kernels hold them.
    fn counters_are_free(&mut self) {}
    /// Asks for the records that are finished.
    fn flush(&mut self) {}
    /// Asks for all records, at the price of those that are unfinished.
    fn force_flush(&mut self) {}
    /// When the oldest buffer that has not been read yet was handed out.
    fn holding_since(&self) -> Option<u64> {
        None
    }
    /// The time from which the vendor may still hold back records that will come by themselves.
    fn complete_until(&self) -> Option<u64> {
        self.holding_since()
    }
    /// Since when none of the work that it holds back has been seen to finish.
    fn stuck_since(&mut self, _now: u64) -> Option<u64> {
        self.holding_since()
    }
    /// Hears that a session starts or stops now.
    fn begin_period(&mut self, _now: u64) {}
    /// For a vendor that holds no buffer: the work that was submitted between the beginnings of two
    /// periods, and is not reported yet.
    fn unreported(&self, _from: u64, _until: u64) -> Vec<Loss> {
        Vec::new()
    }
    /// What a long run should know about this release of the vendor's library.
    fn advice(&self) -> Option<String> {
        None
    }
    /// Leaves the vendor to other tools, once nothing is enabled.
    fn release(&mut self) {}
}

/// Turns one source's bytes into records, on the ingest thread.
pub trait Decoder: Send {
    /// Catches up on what came by other ways than lanes and buffers.
    fn refresh(&mut self, _now: u64, _out: &mut Batch) {}
    /// Lists the work that is running, if that costs the work nothing.
    fn list_unfinished(&mut self, _now: u64, _out: &mut Batch) {}
    fn lane_record(
        &mut self,
        _header: Header,
        _words: &[u64],
        _labels: &mut Labels,
        _out: &mut Batch,
    ) {
    }
    /// Reads on while the records are this source's, but no more than `most`, and says how many it has
    /// read. Each decoder gets a copy of this loop, with its own `lane_record` inlined.
    fn lane_records(
        &mut self,
        source: Source,
        records: &mut Records,
        most: usize,
        labels: &mut Labels,
        out: &mut Batch,
    ) -> usize {
        let mut count = 0;
        records.read_while(
            #[inline(always)]
            |label, words| {
                let header = Header::unpack(label);
                if count == most || header.source != source {
                    return false;
                }
                self.lane_record(header, words, labels, out);
                count += 1;
                true
            },
        );
        count
    }
    fn buffer(&mut self, _buffer: &Filled, _out: &mut Batch) {}
}

gputrail_model::named_enum! {
    /// Whose decoder reads a record.
    pub enum Source {
        Ranges = "ranges",
        Cuda = "cuda",
        Hip = "hip",
        OutOfBand = "out of band",
    }
}

/// In the order of `Source`.
pub type Decoders = [Box<dyn Decoder>; Source::ALL.len()];

/// A lane record's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub source: Source,
    /// These two mean what the source likes.
    pub kind: u8,
    pub detail: u16,
    pub thread: u32,
}

// From its lowest bit, a label holds the source, the kind, the detail and the thread.
const SOURCE_BITS: u32 = Source::ALL.len().next_power_of_two().ilog2();
const KIND_SHIFT: u32 = SOURCE_BITS;
const DETAIL_SHIFT: u32 = KIND_SHIFT + u8::BITS;
const THREAD_SHIFT: u32 = DETAIL_SHIFT + u16::BITS;
/// The most that a Linux thread id has.
const THREAD_BITS: u32 = 22;

const _: () = assert!(THREAD_SHIFT + THREAD_BITS <= LABEL_BITS);

impl Header {
    #[inline]
    pub fn pack(self) -> u64 {
        self.source as u64
            | u64::from(self.kind) << KIND_SHIFT
            | u64::from(self.detail) << DETAIL_SHIFT
            | u64::from(self.thread) << THREAD_SHIFT
    }

    /// `label` must come from `pack`.
    #[inline(always)]
    pub fn unpack(label: u64) -> Self {
        Self {
            source: Source::ALL[(label % (1 << SOURCE_BITS)) as usize],
            kind: (label >> KIND_SHIFT) as u8,
            detail: (label >> DETAIL_SHIFT) as u16,
            thread: (label >> THREAD_SHIFT) as u32,
        }
    }
}

/// A buffer that a vendor has filled. Dropping it returns it to its pool.
pub struct Filled {
    pub source: Source,
    /// When the vendor handed it over.
    pub time: u64,
    pool: &'static Pool,
    index: usize,
    length: usize,
}

impl Filled {
    /// # Safety
    /// The buffer must be lent, and its borrower done with it.
    pub unsafe fn new(
        source: Source,
        time: u64,
        pool: &'static Pool,
        index: usize,
        length: usize,
    ) -> Self {
        Self { source, time, pool, index, length: length.min(size_of_val(pool.buffer(index))) }
    }

    pub fn keep_ahead(&self) {
        self.pool.keep_ahead_of(self.index);
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `length` lies within the buffer, and nobody writes to it until we are dropped.
        unsafe {
            std::slice::from_raw_parts(self.pool.buffer(self.index).as_ptr().cast(), self.length)
        }
    }
}

impl Drop for Filled {
    fn drop(&mut self) {
        self.pool.give_back(self.index);
    }
}

/// Ingest's inbox. Buffers and markers share it, which keeps them in order.
pub enum Delivery {
    Buffer(Filled),
    Marker(Marker),
    /// Time to look at the lanes.
    Poll,
}

/// Control's mailbox.
pub enum Command {
    Attach(Box<dyn Vendor>, Reply),
    /// Answered once the session records.
    Start(Session, Option<Box<dyn Outlet>>, Reply),
    Flush(SessionId, Reply),
    Stop(SessionId, Reply),
    /// Fetch what the vendors hold, and wait no longer than this for it.
    Drain(u64, Reply),
    /// Hand over the look-back window, with all that the vendors hold now.
    Save(TakeSaved),
    /// Another rank of the job has ended.
    PeerEnded,
    Exit(Reply),
    /// Turn everything off for good.
    Abandon,
    /// A deadline has come.
    Tick,
}
