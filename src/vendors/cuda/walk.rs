//! Steps through a filled buffer. Only CUPTI knows a record's length in its release, but each
//! begins with CUDA 12.0's layout, so that is what we read.

use super::buffers::Loaded;
use super::functions::Functions;
use gputrail_model::loss::Kind;
use gputrail_model::records::Function;
use gputrail_sys::cupti::*;
use std::mem::offset_of;

#[derive(Clone, Copy)]
pub enum Record<'a> {
    Kernel(&'a CUpti_ActivityKernel9),
    /// With how many copies of a batch it stands for.
    Copy(&'a CUpti_ActivityMemcpy5, u32),
    PeerCopy(&'a CUpti_ActivityMemcpyPtoP4),
    Memset(&'a CUpti_ActivityMemset4),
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
            Self::Call(..) => (Kind::Call, 1),
            Self::Context(_) => (Kind::Unknown, 0),
        }
    }
}

fn copy<'a>(loaded: &Loaded, bytes: &'a [u8]) -> Option<Record<'a>> {
    let batched =
        view::<CUpti_ActivityMemcpy6>(bytes).filter(|_| loaded.release.counts_batched_copies());
    let count = batched.map_or(1, |copy| copy.copyCount.clamp(1, u32::MAX.into()) as u32);
    Some(Record::Copy(view(bytes)?, count))
}

/// Gives `each` the records of the kinds we enable. False if the buffer's end could not be read.
#[inline]
pub fn walk<'a>(
    loaded: &'static Loaded,
    bytes: &'a [u8],
    mut each: impl FnMut(Record<'a>),
) -> bool {
    let (Ok(next), Some([runtime, driver])) =
        (&loaded.cupti.cuptiActivityGetNextRecord, loaded.functions.get())
    else {
        return false;
    };
    // SAFETY: the bytes begin with a record of CUPTI's own, and the call only reads them.
    let next = |bytes: &[u8], cursor: &mut _| unsafe {
        next(bytes.as_ptr().cast_mut(), bytes.len(), cursor)
    };
    let (mut cursor, mut last) = (std::ptr::null_mut(), None::<usize>);
    loop {
        match (next(bytes, &mut cursor), last) {
            (CUPTI_SUCCESS, _) => {}
            (CUPTI_ERROR_MAX_LIMIT_REACHED, None) => return bytes.is_empty(),
            // CUPTI reports a cut-off record as the normal end. The last whole one then fits in less.
            (CUPTI_ERROR_MAX_LIMIT_REACHED, Some(last)) => {
                return next(&bytes[last..bytes.len() - 1], &mut std::ptr::null_mut())
                    != CUPTI_SUCCESS;
            }
            _ => return false,
        }
        let offset = (cursor as usize).wrapping_sub(bytes.as_ptr() as usize);
        let advanced = last.replace(offset).is_none_or(|before| offset > before);
        let Some(rest) = bytes.get(offset..).filter(|_| advanced) else { return false };
        let call = |functions: &'static Functions| {
            view(rest).map(|call: &CUpti_ActivityAPI| Record::Call(call, functions.get(call.cbid)))
        };
        let record = match view::<CUpti_ActivityKind>(rest).copied() {
            Some(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL | CUPTI_ACTIVITY_KIND_KERNEL) => {
                view(rest).map(Record::Kernel)
            }
            Some(CUPTI_ACTIVITY_KIND_MEMCPY) => copy(loaded, rest),
            Some(CUPTI_ACTIVITY_KIND_CONTEXT) if loaded.release.reports_green_contexts() => {
                Context::read(rest).map(Record::Context)
            }
            Some(CUPTI_ACTIVITY_KIND_MEMCPY2) => view(rest).map(Record::PeerCopy),
            Some(CUPTI_ACTIVITY_KIND_MEMSET) => view(rest).map(Record::Memset),
            Some(CUPTI_ACTIVITY_KIND_RUNTIME) => call(runtime),
            Some(CUPTI_ACTIVITY_KIND_DRIVER) => call(driver),
            Some(_) => continue,
            None => None,
        };
        let Some(record) = record else { return false };
        each(record);
    }
}

/// Only for the record types above, which any bytes are valid for.
#[inline]
fn view<T>(bytes: &[u8]) -> Option<&T> {
    let record = bytes.as_ptr().cast::<T>();
    // SAFETY: the bytes are long enough and aligned, and `T` holds only numbers and raw pointers.
    (bytes.len() >= size_of::<T>() && record.is_aligned()).then(|| unsafe { &*record })
}
