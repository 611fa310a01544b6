//! Adding a large record to a list without copying it.

/// `Vec::push` would have the value built on the stack, field by field. The wide loads that copy it
/// from there must then wait for each of those narrow stores, which costs more than the building.
#[inline(always)]
pub fn push_in_place<T>(list: &mut Vec<T>, make: impl FnOnce() -> T) {
    list.reserve(1);
    list.spare_capacity_mut()[0].write(make());
    // SAFETY: the place after the last element has just been written.
    unsafe { list.set_len(list.len() + 1) };
}
