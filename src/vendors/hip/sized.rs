//! Reads the sdk's structs, which begin with their size and grow from release to release.

use std::ffi::c_void;
use std::mem::MaybeUninit;

/// The struct where it lies. If this sdk's is shorter, it is copied to `room`, with the missing fields zero.
///
/// # Safety
/// `source` must be null or as long as it says, and outlive the result. Zeroed bytes must be a valid `T`.
#[inline(always)]
pub unsafe fn view_sized<T: Copy>(source: *const c_void, room: &mut MaybeUninit<T>) -> &T {
    // SAFETY: no more is read than the source has, and no more written than `T` holds.
    unsafe {
        let size = source.cast::<usize>().as_ref().copied().unwrap_or(0);
        if size >= size_of::<T>() {
            return &*source.cast();
        }
        std::hint::cold_path();
        *room = MaybeUninit::zeroed();
        if size > 0 {
            room.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(source.cast(), size);
        }
        room.assume_init_ref()
    }
}

/// A copy of what `view_sized` gives.
///
/// # Safety
/// As for `view_sized`.
#[inline(always)]
pub unsafe fn read_sized<T: Copy>(source: *const c_void) -> T {
    // SAFETY: the caller vouches for the source.
    unsafe { *view_sized(source, &mut MaybeUninit::uninit()) }
}
