//! Steps through a filled buffer. Only CUPTI knows a record's length in its release, but each
//! begins with CUDA 12.0's layout, so that is what we read.

use super::buffers::Loaded;
use super::functions::Functions;
use crate::loss::Kind;
use crate::records::Function;
use gputrail_sys::cupti::*;

#[derive(Clone, Copy)]
pub enum Record<'a> {
    Kernel(&'a CUpti_ActivityKernel9),
    Copy(&'a CUpti_ActivityMemcpy5),
    PeerCopy(&'a CUpti_ActivityMemcpyPtoP4),
    Memset(&'a CUpti_ActivityMemset4),
    Call(&'a CUpti_ActivityAPI, &'static Function),
}

impl Record<'_> {
    pub fn kind(self) -> Kind {
        match self {
            Self::Kernel(_) => Kind::Kernel,
            Self::Copy(_) | Self::PeerCopy(_) => Kind::Copy,
            Self::Memset(_) => Kind::Memset,
            Self::Call(..) => Kind::Call,
        }
    }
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
            Some(CUPTI_ACTIVITY_KIND_MEMCPY) => view(rest).map(Record::Copy),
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
