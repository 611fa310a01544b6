//! Steps through a filled buffer. Only CUPTI knows a record's length in its release, but each
//! begins with CUDA 12.0's layout, so that is what we read.

use super::buffers::Loaded;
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

#[derive(Default)]
pub struct Walker {
    /// The length of each kind of record, as seen so far.
    strides: [u16; 32],
}

impl Walker {
    /// Gives `each` the records of the kinds we enable. False if the buffer's end could not be read.
    #[inline]
    pub fn walk<'a>(
        &mut self,
        loaded: &'static Loaded,
        bytes: &'a [u8],
        mut each: impl FnMut(Record<'a>),
    ) -> bool {
        let (Ok(next), Some([runtime, driver])) =
            (&loaded.cupti.cuptiActivityGetNextRecord, loaded.functions.get())
        else {
            return false;
        };
        let (mut cursor, mut last) = (std::ptr::null_mut(), None::<(usize, usize)>);
        loop {
            // SAFETY: the buffer is CUPTI's own work, and the call only reads it.
            match unsafe { next(bytes.as_ptr().cast_mut(), bytes.len(), &mut cursor) } {
                CUPTI_SUCCESS => {}
                CUPTI_ERROR_MAX_LIMIT_REACHED => return self.ends_with(last, bytes.len()),
                _ => return false,
            }
            let offset = (cursor as usize).wrapping_sub(bytes.as_ptr() as usize);
            let Some(rest) =
                bytes.get(offset..).filter(|_| last.is_none_or(|(before, _)| offset > before))
            else {
                return false;
            };
            let Some(&kind) = view::<CUpti_ActivityKind>(rest) else { return false };
            if let Some((before, kind)) = last.replace((offset, kind as usize))
                && let Some(stride) = self.strides.get_mut(kind)
            {
                *stride = (offset - before) as u16;
            }
            let call = |functions: &'static super::functions::Functions| {
                view(rest)
                    .map(|call: &CUpti_ActivityAPI| Record::Call(call, functions.get(call.cbid)))
            };
            let record = match kind {
                CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL | CUPTI_ACTIVITY_KIND_KERNEL => {
                    view(rest).map(Record::Kernel)
                }
                CUPTI_ACTIVITY_KIND_MEMCPY => view(rest).map(Record::Copy),
                CUPTI_ACTIVITY_KIND_MEMCPY2 => view(rest).map(Record::PeerCopy),
                CUPTI_ACTIVITY_KIND_MEMSET => view(rest).map(Record::Memset),
                CUPTI_ACTIVITY_KIND_RUNTIME => call(runtime),
                CUPTI_ACTIVITY_KIND_DRIVER => call(driver),
                _ => continue,
            };
            let Some(record) = record else { return false };
            each(record);
        }
    }

    /// CUPTI reports a cut-off record as the normal end. Bytes left over give it away.
    fn ends_with(&self, last: Option<(usize, usize)>, length: usize) -> bool {
        let Some((offset, kind)) = last else { return length == 0 };
        self.strides
            .get(kind)
            .is_none_or(|&stride| stride == 0 || offset + usize::from(stride) >= length)
    }
}

/// Only for the record types above, which any bytes are valid for.
#[inline]
fn view<T>(bytes: &[u8]) -> Option<&T> {
    let record = bytes.as_ptr().cast::<T>();
    // SAFETY: the bytes are long enough and aligned, and `T` holds only numbers and raw pointers.
    (bytes.len() >= size_of::<T>() && record.is_aligned()).then(|| unsafe { &*record })
}
