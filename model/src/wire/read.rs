//! Reads protobuf fields in place, with no allocation.

use super::tags::{DELIMITED, FIXED32, FIXED64, VARINT};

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

/// A message's fields, with their numbers. It ends after the first error.
///
/// It is inlined whole into each loop, since a report spends most of its time here.
#[inline(always)]
pub fn fields(bytes: &[u8]) -> impl Iterator<Item = Result<(u32, Field<'_>), Malformed>> {
    Fields(bytes)
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    #[inline(always)]
    fn varint(&mut self) -> Option<u64> {
        let (value, rest) = match *self.0 {
            [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
            [low, high @ ..0x80, ref rest @ ..] => {
                (u64::from(low & 0x7f) | u64::from(high) << 7, rest)
            }
            _ => long_varint(self.0)?,
        };
        self.0 = rest;
        Some(value)
    }

    #[inline(always)]
    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..length as usize)
    }

    #[inline(always)]
    fn field(&mut self) -> Option<(u32, Field<'a>)> {
        let tag = u32::try_from(self.varint()?).ok().filter(|tag| tag >> 3 != 0)?;
        let field = match tag & 7 {
            VARINT => Field::Uint(self.varint()?),
            DELIMITED => {
                let length = self.varint()?;
                Field::Bytes(self.take(length)?)
            }
            FIXED64 => Field::Fixed(u64::from_le_bytes(*self.take(8)?.first_chunk()?)),
            FIXED32 => Field::Fixed(u32::from_le_bytes(*self.take(4)?.first_chunk()?).into()),
            _ => return None,
        };
        Some((tag >> 3, field))
    }
}

/// Times and ids take up to eight bytes, and are read here with no loop over them.
#[inline(always)]
fn long_varint(mut bytes: &[u8]) -> Option<(u64, &[u8])> {
    // Four to seven bytes are loaded as two halves that overlap. Fewer take the slow way below.
    let word = match (bytes.first_chunk(), bytes.first_chunk().zip(bytes.last_chunk())) {
        (Some(&eight), _) => u64::from_le_bytes(eight),
        (None, Some((&low, &high))) => {
            u64::from(u32::from_le_bytes(low))
                | u64::from(u32::from_le_bytes(high)) << (8 * (bytes.len() - 4))
        }
        (None, None) => u64::MAX,
    };
    // A varint ends at its first byte whose top bit is clear.
    let last_bytes = !word & 0x8080_8080_8080_8080;
    if last_bytes == 0 {
        return Some((take_varint(&mut bytes).ok()?, bytes));
    }
    // Drops what follows that byte, and then closes the gaps between the groups of seven bits.
    let sevens = word & (last_bytes ^ (last_bytes - 1)) & 0x7f7f_7f7f_7f7f_7f7f;
    let quarters = sevens & 0x007f_007f_007f_007f | (sevens & 0x7f00_7f00_7f00_7f00) >> 1;
    let halves = quarters & 0x3fff_0000_3fff | (quarters & 0x3fff_0000_3fff_0000) >> 2;
    let value = halves & 0xfff_ffff | halves >> 32 << 28;
    Some((value, bytes.get(last_bytes.trailing_zeros() as usize / 8 + 1..)?))
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u32, Field<'a>), Malformed>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let field = self.field();
        if field.is_none() {
            self.0 = &[];
        }
        Some(field.ok_or(Malformed))
    }
}

/// A well-formed message. Each getter searches it, and gives the last value of the field or a default.
#[derive(Clone, Copy)]
pub struct Message<'a>(&'a [u8]);

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        for field in fields(bytes) {
            field?;
        }
        Ok(Self(bytes))
    }

    fn last(self, wanted: u32) -> Option<Field<'a>> {
        let (_, value) = fields(self.0).flatten().filter(|&(number, _)| number == wanted).last()?;
        Some(value)
    }

    pub fn number(self, field: u32) -> u64 {
        match self.last(field) {
            Some(Field::Uint(value)) => value,
            _ => 0,
        }
    }

    pub fn double(self, field: u32) -> Option<f64> {
        match self.last(field) {
            Some(Field::Fixed(bits)) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    pub fn bytes(self, field: u32) -> &'a [u8] {
        match self.last(field) {
            Some(Field::Bytes(bytes)) => bytes,
            _ => &[],
        }
    }
}

/// The bytes of each field with this number, as far as the message is well-formed.
#[inline]
pub fn repeated(bytes: &[u8], wanted: u32) -> impl Iterator<Item = &[u8]> {
    fields(bytes).flatten().filter_map(move |field| match field {
        (number, Field::Bytes(bytes)) if number == wanted => Some(bytes),
        _ => None,
    })
}

/// The bytes of the first field with this number. Empty if there is none.
pub fn inner(bytes: &[u8], wanted: u32) -> &[u8] {
    repeated(bytes, wanted).next().unwrap_or_default()
}

/// The packets in what our encoder wrote, where each has a tag of one byte.
#[inline]
pub fn own_packets(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        bytes.split_off_first()?;
        let length = take_varint(&mut bytes).ok()?;
        bytes.split_off(..length as usize)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Write;

    /// The format as it is specified, with no short cuts.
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

    #[test]
    fn any_bytes_are_read_as_a_plain_reader_reads_them() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut read = 0;
        for _ in 0..200_000 {
            let mut bytes: Vec<_> =
                (0..random.usize(..8)).map(|_| random.u8(..) >> random.u8(..5)).collect();
            bytes.truncate(if random.bool() { 0 } else { 8 });
            for _ in 0..random.u32(..3) {
                bytes.uint(random.u32(1..40), random.u64(..) >> random.u32(..64));
            }
            bytes.truncate(bytes.len().saturating_sub(random.usize(..2)));
            let mut expected = Vec::new();
            let mut rest = &bytes[..];
            while !rest.is_empty() && expected.last() != Some(&Err(Malformed)) {
                expected.push(take_field(&mut rest));
            }
            assert!(fields(&bytes).eq(expected), "{bytes:?}");
            read += fields(&bytes).flatten().count();
        }
        assert!(read > 50_000);
    }
}
