//! Writes protobuf fields.

use super::tags::{DELIMITED, FIXED64, VARINT, tag};
use std::mem::MaybeUninit;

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
        self.varint(tag(field, VARINT).into());
        self.varint(value.into());
    }

    #[inline]
    fn double(&mut self, field: u32, value: f64) {
        self.varint(tag(field, FIXED64).into());
        self.word(value.to_bits(), 8);
    }

    #[inline]
    fn bytes(&mut self, field: u32, value: impl AsRef<[u8]>) {
        self.varint(tag(field, DELIMITED).into());
        self.varint(value.as_ref().len() as u64);
        self.raw(value.as_ref());
    }

    #[inline(always)]
    fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self)) {
        self.varint(tag(field, DELIMITED).into());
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
