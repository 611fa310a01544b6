//! Protobuf's wire format. The SDK's writer allocates for each nested message, and its reader ends
//! silently on malformed input; `tests/encoding.rs` holds ours against them.

use std::mem::MaybeUninit;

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

pub trait Write: Sized {
    /// Appends the first `length` bytes of `word`. Storing all eight beats a copy of unknown length.
    fn word(&mut self, word: u64, length: usize);
    fn raw(&mut self, bytes: &[u8]);
    fn written(&mut self) -> &mut [u8];

    #[inline(always)]
    fn varint(&mut self, mut value: u64) {
        if value < 0x80 {
            return self.word(value, 1);
        }
        if value >> SHORT_BITS != 0 {
            self.word(value & 0x7f | (value & 0x3f80) << 1 | 0x8080, 2);
            value >>= 14;
        }
        let (bytes, length) = short_varint(value);
        self.word(bytes, length);
    }

    #[inline(always)]
    fn uint(&mut self, field: u32, value: impl Into<u64>) {
        self.varint((field << 3 | VARINT).into());
        self.varint(value.into());
    }

    #[inline]
    fn double(&mut self, field: u32, value: f64) {
        self.varint((field << 3 | FIXED64).into());
        self.word(value.to_bits(), 8);
    }

    #[inline]
    fn bytes(&mut self, field: u32, value: impl AsRef<[u8]>) {
        self.varint((field << 3 | DELIMITED).into());
        self.varint(value.as_ref().len() as u64);
        self.raw(value.as_ref());
    }

    #[inline(always)]
    fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self)) {
        self.varint((field << 3 | DELIMITED).into());
        let at = self.written().len();
        self.word(0, 1);
        fill(self);
        let length = self.written().len() - at - 1;
        if length < 0x80 {
            self.written()[at] = length as u8;
        } else {
            let (bytes, width) = short_varint(length as u64);
            self.word(0, width - 1);
            widen(&mut self.written()[at..], &bytes.to_le_bytes()[..width]);
        }
    }
}

/// `message` has room for one byte of `length` at its start, and for the others at its end.
#[inline(never)]
fn widen(message: &mut [u8], length: &[u8]) {
    message.copy_within(1..message.len() + 1 - length.len(), length.len());
    message[..length.len()].copy_from_slice(length);
}

impl Write for Vec<u8> {
    #[inline(always)]
    fn word(&mut self, word: u64, length: usize) {
        self.extend_from_slice(&word.to_le_bytes());
        self.truncate(self.len() - 8 + length);
    }

    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    #[inline(always)]
    fn written(&mut self) -> &mut [u8] {
        self
    }
}

/// Writes into room that was reserved before, so that its position can stay in a register.
pub struct Cursor<'a, const ROOM: usize> {
    room: &'a mut [MaybeUninit<u8>; ROOM],
    /// The bytes before this are initialised.
    at: usize,
}

impl<const ROOM: usize> Cursor<'_, ROOM> {
    /// Panics if `fill` writes more than `ROOM` less eight bytes.
    #[inline(always)]
    pub fn append(out: &mut Vec<u8>, fill: impl FnOnce(&mut Cursor<ROOM>)) {
        out.reserve(ROOM);
        let room = out.spare_capacity_mut().first_chunk_mut().expect("it was reserved");
        let mut cursor = Cursor { room, at: 0 };
        fill(&mut cursor);
        let length = cursor.at;
        // SAFETY: the cursor has initialised that much of the spare capacity.
        unsafe { out.set_len(out.len() + length) };
    }
}

impl<const ROOM: usize> Write for Cursor<'_, ROOM> {
    #[inline(always)]
    fn word(&mut self, word: u64, length: usize) {
        assert!(self.at <= ROOM - 8 && length <= 8);
        self.room[self.at..][..8].write_copy_of_slice(&word.to_le_bytes());
        self.at += length;
    }

    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) {
        self.room[self.at..][..bytes.len()].write_copy_of_slice(bytes);
        self.at += bytes.len();
    }

    #[inline(always)]
    fn written(&mut self) -> &mut [u8] {
        // SAFETY: `word` and `raw` move `at` only past what they have initialised.
        unsafe { self.room[..self.at].assume_init_mut() }
    }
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
            let mut quick = Vec::new();
            Cursor::<20_100>::append(&mut quick, |out| {
                out.message(field, |inner| {
                    inner.uint(1, value);
                    inner.bytes(2, &text);
                })
            });
            assert_eq!(quick, out);
            let [Ok((number, Field::Bytes(inner)))] = fields(&out).collect::<Vec<_>>()[..] else {
                panic!()
            };
            assert_eq!(number, field);
            assert!(fields(inner).eq([Ok((1, Field::Uint(value))), Ok((2, Field::Bytes(&text)))]));
            assert!(fields(&out[..random.usize(1..out.len())]).eq([Err(Malformed)]));
        }
    }
}
