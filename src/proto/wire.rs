//! Protobuf's wire format. The SDK's writer allocates for each nested message, and its reader ends
//! silently on malformed input; `tests/encoding.rs` holds ours against them.

const VARINT: u32 = 0;
const FIXED64: u32 = 1;
const DELIMITED: u32 = 2;
const FIXED32: u32 = 5;
/// What fits in a varint of 8 bytes.
const SHORT_BITS: u32 = 56;
const MORE_FOLLOWS: u64 = 0x8080_8080_8080_8080;

/// A varint's bytes, lowest first, and how many they are. It has no loop, because lengths vary too
/// much for the processor to predict one.
#[inline(always)]
fn short_varint(value: u64) -> (u64, usize) {
    debug_assert!((1..1 << SHORT_BITS).contains(&value));
    let halves = value & 0xfff_ffff | value >> 28 << 32;
    let quarters = halves & 0x3fff_0000_3fff | (halves & 0x0fff_c000_0fff_c000) << 2;
    let sevens = quarters & 0x007f_007f_007f_007f | (quarters & 0x3f80_3f80_3f80_3f80) << 1;
    let last = (sevens | 1).ilog2() as usize / 8;
    (sevens | MORE_FOLLOWS & ((1 << (8 * last)) - 1), last + 1)
}

pub trait Write {
    fn varint(&mut self, value: u64);
    fn uint(&mut self, field: u32, value: impl Into<u64>);
    fn double(&mut self, field: u32, value: f64);
    fn bytes(&mut self, field: u32, value: impl AsRef<[u8]>);
    fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self));
}

impl Write for Vec<u8> {
    #[inline(always)]
    fn varint(&mut self, mut value: u64) {
        if value < 0x80 {
            return self.push(value as u8);
        }
        if value >> SHORT_BITS != 0 {
            self.extend_from_slice(&[value as u8 | 0x80, (value >> 7) as u8 | 0x80]);
            value >>= 14;
        }
        // Copying a fixed length and cutting back beats a copy of unknown length.
        let (bytes, length) = short_varint(value);
        self.extend_from_slice(&bytes.to_le_bytes());
        self.truncate(self.len() - 8 + length);
    }

    #[inline(always)]
    fn uint(&mut self, field: u32, value: impl Into<u64>) {
        self.varint((field << 3 | VARINT).into());
        self.varint(value.into());
    }

    #[inline]
    fn double(&mut self, field: u32, value: f64) {
        self.varint((field << 3 | FIXED64).into());
        self.extend_from_slice(&value.to_le_bytes());
    }

    fn bytes(&mut self, field: u32, value: impl AsRef<[u8]>) {
        self.varint((field << 3 | DELIMITED).into());
        self.varint(value.as_ref().len() as u64);
        self.extend_from_slice(value.as_ref());
    }

    #[inline(always)]
    fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self)) {
        self.varint((field << 3 | DELIMITED).into());
        let length_at = self.len();
        self.push(0);
        fill(self);
        match self.len() - length_at - 1 {
            short @ ..0x80 => self[length_at] = short as u8,
            long => widen_length(self, length_at, long),
        }
    }
}

fn widen_length(out: &mut Vec<u8>, at: usize, length: usize) {
    let (bytes, width) = short_varint(length as u64);
    out.resize(out.len() + width - 1, 0);
    out.copy_within(at + 1..at + 1 + length, at + width);
    out[at..at + width].copy_from_slice(&bytes.to_le_bytes()[..width]);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field<'a> {
    Uint(u64),
    Fixed(u64),
    Bytes(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

#[inline]
pub fn take_varint(bytes: &mut &[u8]) -> Result<u64, Malformed> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Ok(value);
        }
    }
    Err(Malformed)
}

#[inline]
fn take_field<'a>(bytes: &mut &'a [u8]) -> Result<(u32, Field<'a>), Malformed> {
    let tag = u32::try_from(take_varint(bytes)?).map_err(|_| Malformed)?;
    let take =
        |bytes: &mut &'a [u8], length: u64| bytes.split_off(..length as usize).ok_or(Malformed);
    let little_endian =
        |bytes: &[u8]| bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte));
    let field = match tag & 7 {
        VARINT => Field::Uint(take_varint(bytes)?),
        FIXED64 => Field::Fixed(little_endian(take(bytes, 8)?)),
        FIXED32 => Field::Fixed(little_endian(take(bytes, 4)?)),
        DELIMITED => {
            let length = take_varint(bytes)?;
            Field::Bytes(take(bytes, length)?)
        }
        _ => return Err(Malformed),
    };
    if tag >> 3 == 0 { Err(Malformed) } else { Ok((tag >> 3, field)) }
}

/// A message's fields, with their numbers. It ends after the first error.
#[inline]
pub fn fields(mut bytes: &[u8]) -> impl Iterator<Item = Result<(u32, Field<'_>), Malformed>> {
    std::iter::from_fn(move || {
        (!bytes.is_empty()).then(|| take_field(&mut bytes).inspect_err(|_| bytes = &[]))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_reads_back_and_a_cut_is_noticed() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let (field, value) = (random.u32(1..4000), random.u64(..) >> random.u32(..64));
            let text = vec![7; random.usize(..20_000) >> random.u32(..12)];
            let mut out = Vec::new();
            out.message(field, |inner| {
                inner.uint(1, value);
                inner.bytes(2, &text);
            });
            let [Ok((number, Field::Bytes(inner)))] = fields(&out).collect::<Vec<_>>()[..] else {
                panic!()
            };
            assert_eq!(number, field);
            assert!(fields(inner).eq([Ok((1, Field::Uint(value))), Ok((2, Field::Bytes(&text)))]));
            assert!(fields(&out[..random.usize(1..out.len())]).eq([Err(Malformed)]));
        }
    }
}
