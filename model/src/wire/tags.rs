//! The tag before each field: its number, and in the low three bits how its value is encoded.

pub const VARINT: u32 = 0;
pub const FIXED64: u32 = 1;
pub const DELIMITED: u32 = 2;
pub const FIXED32: u32 = 5;

#[inline(always)]
pub const fn tag(field: u32, encoding: u32) -> u32 {
    field << 3 | encoding
}
