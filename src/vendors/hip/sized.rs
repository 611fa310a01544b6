//! Reads the sdk's structs, which begin with their size and grow from release to release.

use std::borrow::Cow;
use std::ffi::c_void;
use std::mem::MaybeUninit;

/// The struct in its place, or, if this sdk's is shorter, a copy with the missing fields zero.
///
/// # Safety
/// `source` must be null or as long as it says, and outlive the result. Zeroed bytes must be a valid `T`.
#[inline(always)]
pub unsafe fn read_sized<'a, T: Clone>(source: *const c_void) -> Cow<'a, T> {
    // SAFETY: no more is read than the source has, and no more written than `T` holds.
    unsafe {
        let size = source.cast::<usize>().as_ref().copied().unwrap_or(0);
        if size >= size_of::<T>() {
            return Cow::Borrowed(&*source.cast());
        }
        let mut padded = MaybeUninit::<T>::zeroed();
        if size > 0 {
            padded.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(source.cast(), size);
        }
        Cow::Owned(padded.assume_init())
    }
}
