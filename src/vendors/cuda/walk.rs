//! Steps through a filled buffer. Only CUPTI knows how long each kind of record is in its release, but
//! each begins with CUDA 12.0's layout, so that is what we read.

use super::api::call;
use super::functions::Functions;
use super::release::Release;
use crate::vendors::lookback_calls::LookbackCalls;
use gputrail_model::loss::Kind;
use gputrail_model::records::Function;
use gputrail_sys::cupti::*;
use std::mem::offset_of;
use std::ptr::null_mut;

#[derive(Clone, Copy)]
pub enum Record<'a> {
    Kernel(&'a CUpti_ActivityKernel9),
    /// With how many copies of a batch it stands for.
    Copy(&'a CUpti_ActivityMemcpy5, u32),
    PeerCopy(&'a CUpti_ActivityMemcpyPtoP4),
    Memset(&'a CUpti_ActivityMemset4),
    Graph(&'a CUpti_ActivityGraphTrace),
    Call(&'a CUpti_ActivityAPI, &'static Function),
    Context(Context),
}

#[derive(Clone, Copy)]
pub struct Context {
    pub id: u32,
    /// Those of a green context, which has a share of its GPU. 0 if the release does not tell.
    pub own_multiprocessors: Option<u16>,
}

impl Context {
    /// CUDA 12.4's record is shorter than the struct, and has all that we read.
    fn read(bytes: &[u8]) -> Option<Self> {
        fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
            bytes.get(offset..)?.first_chunk().copied()
        }
        let id = u32::from_ne_bytes(field(bytes, offset_of!(CUpti_ActivityContext3, contextId))?);
        let [is_green] = field(bytes, offset_of!(CUpti_ActivityContext3, isGreenContext))?;
        let count = field(bytes, offset_of!(CUpti_ActivityContext3, numMultiprocessors))?;
        Some(Self { id, own_multiprocessors: (is_green != 0).then_some(u16::from_ne_bytes(count)) })
    }
}

impl Record<'_> {
    /// What losing it counts as.
    pub fn as_loss(self) -> (Kind, u64) {
        match self {
            Self::Kernel(_) => (Kind::Kernel, 1),
            Self::Copy(_, count) => (Kind::Copy, count.into()),
            Self::PeerCopy(_) => (Kind::Copy, 1),
            Self::Memset(_) => (Kind::Memset, 1),
            Self::Graph(_) => (Kind::Graph, 1),
            Self::Call(..) => (Kind::Call, 1),
            Self::Context(_) => (Kind::Unknown, 0),
        }
    }
}

/// What is needed to read one release's buffers.
pub struct Walker {
    cupti: &'static Cupti,
    release: Release,
    pub runtime: Functions,
    pub driver: Functions,
}

/// What the bytes at a record's place hold.
enum Found<'a> {
    Record(Record<'a>),
    OtherKind,
    CutOff,
}

/// The length of each kind of record, from CUPTI's own steps over the first ones in a buffer. The rest
/// then need no call to it.
struct Lengths([u16; Self::KINDS]);

impl Lengths {
    const KINDS: usize = 128;
    const UNKNOWN: Self = Self([0; _]);

    fn learn(&mut self, record: &[u8]) {
        let place =
            view::<CUpti_ActivityKind>(record).and_then(|&kind| self.0.get_mut(kind as usize));
        if let Some(place) = place {
            *place = record.len().try_into().unwrap_or(0);
        }
    }

    /// That of the record at the start of `bytes`, if it is whole and of a kind that has come before.
    #[inline(always)]
    fn of(&self, bytes: &[u8]) -> Option<usize> {
        let &length = self.0.get(*view::<CUpti_ActivityKind>(bytes)? as usize)?;
        Some(length.into()).filter(|length| (1..=bytes.len()).contains(length))
    }
}

impl Walker {
    pub fn new(cupti: &'static Cupti, release: Release, lookback: Option<LookbackCalls>) -> Self {
        Self {
            cupti,
            release,
            runtime: Functions::runtime(cupti, lookback),
            driver: Functions::driver(cupti, lookback),
        }
    }

    /// Gives `each` the records of the kinds we enable. False if the buffer's end could not be read.
    #[inline]
    pub fn walk<'a>(&'static self, bytes: &'a [u8], mut each: impl FnMut(Record<'a>)) -> bool {
        let mut lengths = Lengths::UNKNOWN;
        let mut last_offset = None;
        // Where the last record ends, if its length was known.
        let mut last_end = None;
        loop {
            let known = last_end.and_then(|end: usize| Some((end, lengths.of(&bytes[end..])?)));
            let (offset, length) = match known {
                Some((offset, length)) => (offset, Some(length)),
                None => match self.ask_for_next(bytes, last_offset, &mut lengths) {
                    Ok(offset) => (offset, lengths.of(&bytes[offset..])),
                    Err(is_whole) => return is_whole,
                },
            };
            last_offset = Some(offset);
            last_end = length.map(|length| offset + length);
            match self.read(&bytes[offset..]) {
                Found::Record(record) => each(record),
                Found::OtherKind => {}
                Found::CutOff => return false,
            }
        }
    }

    /// The offset of the next record. If there is none, the error says whether the buffer was whole.
    #[inline(never)]
    fn ask_for_next(
        &self,
        bytes: &[u8],
        last_offset: Option<usize>,
        lengths: &mut Lengths,
    ) -> Result<usize, bool> {
        let mut cursor =
            last_offset.map_or(null_mut(), |last| bytes[last..].as_ptr().cast_mut().cast());
        match self.advance(bytes, &mut cursor) {
            CUPTI_SUCCESS => {}
            CUPTI_ERROR_MAX_LIMIT_REACHED => return Err(self.ends_whole(bytes, last_offset)),
            _ => return Err(false),
        }
        let offset = (cursor as usize).wrapping_sub(bytes.as_ptr() as usize);
        if offset > bytes.len() || Some(offset) <= last_offset {
            return Err(false);
        }
        if let Some(last) = last_offset {
            lengths.learn(&bytes[last..offset]);
        }
        Ok(offset)
    }

    #[inline]
    fn advance(&self, bytes: &[u8], cursor: &mut *mut CUpti_Activity) -> CUptiResult {
        // CUPTI only reads the bytes.
        let start = bytes.as_ptr().cast_mut();
        call!(self.cupti, cuptiActivityGetNextRecord(start, bytes.len(), cursor))
    }

    /// CUPTI reports a cut-off record as the normal end. The last whole record then still fits in a
    /// buffer that is one byte shorter.
    fn ends_whole(&self, bytes: &[u8], last_offset: Option<usize>) -> bool {
        let Some(offset) = last_offset else { return bytes.is_empty() };
        self.advance(&bytes[offset..bytes.len() - 1], &mut null_mut()) != CUPTI_SUCCESS
    }

    #[inline(always)]
    fn read<'a>(&'static self, bytes: &'a [u8]) -> Found<'a> {
        let call = |functions: &'static Functions| {
            view(bytes).map(|call: &CUpti_ActivityAPI| Record::Call(call, functions.get(call.cbid)))
        };
        let Some(&kind) = view::<CUpti_ActivityKind>(bytes) else { return Found::CutOff };
        let record = match kind {
            CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL | CUPTI_ACTIVITY_KIND_KERNEL => {
                view(bytes).map(Record::Kernel)
            }
            CUPTI_ACTIVITY_KIND_MEMCPY => {
                view(bytes).map(|copy| Record::Copy(copy, self.copies_in(bytes)))
            }
            CUPTI_ACTIVITY_KIND_CONTEXT if self.release.reports_green_contexts() => {
                Context::read(bytes).map(Record::Context)
            }
            CUPTI_ACTIVITY_KIND_MEMCPY2 => view(bytes).map(Record::PeerCopy),
            CUPTI_ACTIVITY_KIND_MEMSET => view(bytes).map(Record::Memset),
            CUPTI_ACTIVITY_KIND_GRAPH_TRACE => view(bytes).map(Record::Graph),
            CUPTI_ACTIVITY_KIND_RUNTIME => call(&self.runtime),
            CUPTI_ACTIVITY_KIND_DRIVER => call(&self.driver),
            _ => return Found::OtherKind,
        };
        record.map_or(Found::CutOff, Found::Record)
    }

    fn copies_in(&self, record: &[u8]) -> u32 {
        match view::<CUpti_ActivityMemcpy6>(record) {
            Some(batch) if self.release.counts_batched_copies() => {
                batch.copyCount.clamp(1, u32::MAX.into()) as u32
            }
            _ => 1,
        }
    }
}

/// Only for the record types above, which any bytes are valid for.
#[inline]
fn view<T>(bytes: &[u8]) -> Option<&T> {
    let record = bytes.as_ptr().cast::<T>();
    // SAFETY: the bytes are long enough and aligned, and `T` holds only numbers and raw pointers.
    (bytes.len() >= size_of::<T>() && record.is_aligned()).then(|| unsafe { &*record })
}
