//! The numbers of a packed record, each in about as few bytes as it needs.
//!
//! The low 3 bits of a number's first byte say how many more bytes it has, and the value lies above
//! them. That is about as small as a varint, and quicker to write.

use gputrail_model::wire::Write;

const LENGTH_BITS: u32 = 3;
/// In the place of a length: the value follows as it is, in 8 bytes.
const WHOLE: u8 = 7;
pub const MAX_BYTES: usize = 9;

/// The lowest value that does not fit in so many bytes.
const fn beyond(bytes: u32) -> u64 {
    1 << (u8::BITS * bytes - LENGTH_BITS)
}

/// For a time, which mostly takes 2 or 3 bytes. Which of the two cannot be predicted, so it is no branch.
#[inline(always)]
pub fn put(out: &mut impl Write, value: u64) {
    let more = if value < beyond(3) {
        1 + u64::from(value >= beyond(2))
    } else if value < beyond(WHOLE.into()) {
        ((value << LENGTH_BITS).ilog2() / u8::BITS).into()
    } else {
        std::hint::cold_path();
        out.word(WHOLE.into(), 1);
        return out.word(value, size_of::<u64>());
    };
    out.word(value << LENGTH_BITS | more, more as usize + 1);
}

/// For a value that often fits in a byte.
#[inline(always)]
pub fn put_small(out: &mut impl Write, value: u64) {
    if value < beyond(1) { out.word(value << LENGTH_BITS, 1) } else { put(out, value) }
}

/// Gives how far `value` is from `last`, with the direction in the lowest bit, and makes it the last.
#[inline(always)]
pub fn step(last: &mut u64, value: u64) -> u64 {
    let step = value.wrapping_sub(std::mem::replace(last, value)) as i64;
    (step << 1 ^ step >> 63) as u64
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
            put_small(&mut packed, value);
            put(&mut packed, step(&mut last, value));
        }
        let bytes = &mut &packed[..];
        let mut last = 0;
        for value in values {
            assert_eq!([take(bytes), take(bytes), take_step(bytes, &mut last)], [value; 3]);
        }
        assert!(bytes.is_empty());
    }
}
