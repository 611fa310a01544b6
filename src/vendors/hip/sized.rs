//! Reads the sdk's structs, which begin with their size and grow from release to release.

use std::ffi::c_void;
use std::mem::MaybeUninit;

/// A copy of the struct. If this sdk's is shorter, the missing fields are zero.
///
/// # Safety
/// `source` must be null or as long as it says. Zeroed bytes must be a valid `T`.
#[inline(always)]
pub unsafe fn read_sized<T: Copy>(source: *const c_void) -> T {
    // SAFETY: no more is read than the source has, and no more written than `T` holds.
    unsafe {
        let size = source.cast::<usize>().as_ref().copied().unwrap_or(0);
        if size >= size_of::<T>() {
            return *source.cast();
        }
        std::hint::cold_path();
        let mut padded = MaybeUninit::<T>::zeroed();
        if size > 0 {
            padded.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(source.cast(), size);
        }
        padded.assume_init()
    }
}
