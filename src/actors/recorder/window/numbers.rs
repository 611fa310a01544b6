//! The numbers of a packed record, each in as few bytes as it needs.
//!
//! The low 3 bits of a number's first byte say how many more bytes it has, and the value lies above
//! them. That is as small as a varint, and takes a third of the instructions to write.

use gputrail_model::wire::Write;

const LENGTH_BITS: u32 = 3;
/// In the place of a length: the value follows as it is, in 8 bytes.
const WHOLE: u8 = 7;
/// What fits in 7 bytes beside their length.
const MAX_SHORT: u64 = (1 << (56 - LENGTH_BITS)) - 1;
pub const MAX_BYTES: usize = 9;

#[inline(always)]
pub fn put(out: &mut impl Write, value: u64) {
    if value > MAX_SHORT {
        std::hint::cold_path();
        out.word(WHOLE.into(), 1);
        return out.word(value, 8);
    }
    let shifted = value << LENGTH_BITS;
    let more = (shifted | 1).ilog2() / 8;
    out.word(shifted | u64::from(more), more as usize + 1);
}

/// Writes how far `value` is from `last`, either way, and makes it the last.
#[inline(always)]
pub fn put_step(out: &mut impl Write, last: &mut u64, value: u64) {
    let step = value.wrapping_sub(std::mem::replace(last, value)) as i64;
    put(out, (step << 1 ^ step >> 63) as u64);
}

/// Panics unless `bytes` begin with a whole number.
#[inline(always)]
pub fn take(bytes: &mut &[u8]) -> u64 {
    let more = bytes[0] % (1 << LENGTH_BITS);
    if more == WHOLE {
        let (whole, rest) = bytes[1..].split_first_chunk().expect("a block holds whole records");
        *bytes = rest;
        return u64::from_le_bytes(*whole);
    }
    let (own, rest) = bytes.split_at(usize::from(more) + 1);
    *bytes = rest;
    own.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)) >> LENGTH_BITS
}

#[inline(always)]
pub fn take_step(bytes: &mut &[u8], last: &mut u64) -> u64 {
    let zigzag = take(bytes);
    *last = last.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg());
    *last
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_steps_of_every_size_read_back() {
        let powers = (0..u64::BITS).flat_map(|bits| [(1 << bits) - 1, 1 << bits]);
        let mut values: Vec<u64> = powers.chain([u64::MAX]).collect();
        fastrand::Rng::with_seed(2).shuffle(&mut values);
        let mut packed = Vec::new();
        let mut last = 0;
        for &value in &values {
            let before = packed.len();
            put(&mut packed, value);
            assert!(packed.len() - before <= if value < 8192 { 2 } else { MAX_BYTES });
            put_step(&mut packed, &mut last, value);
        }
        let bytes = &mut &packed[..];
        let mut last = 0;
        for value in values {
            assert_eq!((take(bytes), take_step(bytes, &mut last)), (value, value));
        }
        assert!(bytes.is_empty());
    }
}
