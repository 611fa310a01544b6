//! What is packed of each record: all that its template does not hold.
//!
//! ```text
//! short: | tag | start | length |                      2 bytes each
//! long:  | tag | start | length | each id's stride |   varints after the tag
//! ```
//!
//! The tag holds the kind of record, the form and the index of the template. A start is the step from
//! the last end, and a stride is how far an id has moved. In the short form each id has moved as far as
//! it did the last time. Records that come quickly are short and regular, so most of them take that form.

use gputrail_analysis::spans::{Extent, Span};
use gputrail_model::wire::{Cursor, Write, take_varint};

gputrail_model::named_enum! {
    /// The kinds of record that are packed.
    #[derive(Hash)]
    pub enum Packing {
        Work = "work",
        Call = "call",
        Range = "range",
        Mark = "mark",
    }
}

const PACKING_BITS: u32 = 2;
const _: () = assert!(Packing::ALL.len() <= 1 << PACKING_BITS);
const LONG: u64 = 1 << PACKING_BITS;
const TEMPLATE_SHIFT: u32 = PACKING_BITS + 1;
/// Of each kind.
pub const MAX_TEMPLATES: usize = 1 << (u16::BITS - TEMPLATE_SHIFT);

/// For a tag, five varints, and the word that a cursor writes at its end.
const LONG_ROOM: usize = 2 + 5 * 10 + 8;
const WHOLE_ENTRIES: &str = "a block holds whole entries";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<const IDS: usize> {
    pub template: u32,
    pub start: u64,
    pub end: u64,
    pub ids: [u64; IDS],
}

#[derive(Clone, Copy)]
pub struct Tag(u64);

impl Tag {
    #[inline]
    pub fn take(bytes: &mut &[u8]) -> Self {
        Self(take_short(bytes))
    }

    #[inline]
    pub fn packing(self) -> Packing {
        Packing::ALL[(self.0 % (1 << PACKING_BITS)) as usize]
    }
}

/// Packed entries.
#[derive(Default)]
pub struct Entries {
    pub bytes: Vec<u8>,
    pub count: usize,
    pub extent: Extent,
}

/// The last entry of one kind, which the next one's steps are taken from.
pub struct Trail<const IDS: usize> {
    end: u64,
    ids: [u64; IDS],
    strides: [u64; IDS],
}

impl<const IDS: usize> Default for Trail<IDS> {
    fn default() -> Self {
        Self { end: 0, ids: [0; IDS], strides: [0; IDS] }
    }
}

impl<const IDS: usize> Trail<IDS> {
    #[inline(always)]
    pub fn pack(&mut self, packing: Packing, entry: Entry<IDS>, packed: &mut Entries) {
        let tag = u64::from(entry.template) << TEMPLATE_SHIFT | packing as u64;
        let start = zigzag(entry.start.wrapping_sub(self.end));
        let length = entry.end.wrapping_sub(entry.start);
        self.end = entry.end;
        let mut is_short = (start | length) <= u16::MAX.into();
        for (index, id) in entry.ids.into_iter().enumerate() {
            let stride = id.wrapping_sub(std::mem::replace(&mut self.ids[index], id));
            if stride != self.strides[index] {
                self.strides[index] = stride;
                is_short = false;
            }
        }
        if is_short {
            packed.bytes.word(tag | start << u16::BITS | length << u32::BITS, 6);
        } else {
            self.put_long(tag, start, length, &mut packed.bytes);
        }
        packed.count += 1;
        packed.extent.cover(Span { start: entry.start, end: entry.end, ..Span::default() });
    }

    #[inline(never)]
    fn put_long(&self, tag: u64, start: u64, length: u64, out: &mut Vec<u8>) {
        Cursor::<LONG_ROOM>::append(out, |out| {
            out.word(tag | LONG, 2);
            out.varint(start);
            out.varint(length);
            for stride in self.strides {
                out.varint(zigzag(stride));
            }
        });
    }

    /// Takes the rest of the entry that begins with `tag`.
    #[inline]
    pub fn unpack(&mut self, tag: Tag, bytes: &mut &[u8]) -> Entry<IDS> {
        let is_long = tag.0 & LONG != 0;
        let mut take = || if is_long { take_long(bytes) } else { take_short(bytes) };
        let start = self.end.wrapping_add(unzigzag(take()));
        self.end = start.wrapping_add(take());
        for (id, stride) in self.ids.iter_mut().zip(&mut self.strides) {
            if is_long {
                *stride = unzigzag(take());
            }
            *id = id.wrapping_add(*stride);
        }
        Entry { template: (tag.0 >> TEMPLATE_SHIFT) as u32, start, end: self.end, ids: self.ids }
    }
}

#[inline(always)]
fn take_short(bytes: &mut &[u8]) -> u64 {
    let (taken, rest) = bytes.split_first_chunk().expect(WHOLE_ENTRIES);
    *bytes = rest;
    u16::from_le_bytes(*taken).into()
}

#[inline(always)]
fn take_long(bytes: &mut &[u8]) -> u64 {
    take_varint(bytes).expect(WHOLE_ENTRIES)
}

/// Moves the sign of a wrapping difference to its lowest bit, so that a short step back is small too.
#[inline(always)]
fn zigzag(step: u64) -> u64 {
    step << 1 ^ (step as i64 >> 63) as u64
}

#[inline(always)]
fn unzigzag(number: u64) -> u64 {
    number >> 1 ^ (number & 1).wrapping_neg()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives how many bytes they took.
    fn read_back(entries: &[Entry<3>]) -> usize {
        let mut packed = Entries::default();
        let mut trail = Trail::default();
        for &entry in entries {
            trail.pack(Packing::Range, entry, &mut packed);
        }
        let bytes = &mut &packed.bytes[..];
        let mut trail = Trail::default();
        for &entry in entries {
            let tag = Tag::take(bytes);
            assert_eq!((tag.packing(), trail.unpack(tag, bytes)), (Packing::Range, entry));
        }
        assert!(bytes.is_empty());
        packed.bytes.len()
    }

    #[test]
    fn times_and_ids_of_every_size_read_back() {
        let powers = (0..u64::BITS).flat_map(|bits| [(1 << bits) - 1, 1 << bits]);
        let sizes: Vec<u64> = powers.chain([u64::MAX]).collect();
        let mut random = fastrand::Rng::with_seed(2);
        let mut entry = Entry { template: 0, start: 0, end: 0, ids: [0; 3] };
        let mut strides = [0; 3];
        let mut entries = Vec::new();
        for _ in 0..50_000 {
            entry.template = random.u32(..MAX_TEMPLATES as u32);
            entry.start = entry.end.wrapping_add(unzigzag(sizes[random.usize(..sizes.len())]));
            entry.end = entry.start.wrapping_add(sizes[random.usize(..sizes.len())]);
            for (id, stride) in entry.ids.iter_mut().zip(&mut strides) {
                if random.u8(..8) == 0 {
                    *stride = sizes[random.usize(..sizes.len())];
                }
                *id = id.wrapping_add(*stride);
            }
            entries.push(entry);
        }
        read_back(&entries);
    }

    #[test]
    fn steady_entries_take_six_bytes() {
        let entry = |number: u64| {
            let start = number * 30_000;
            Entry { template: 99, start, end: start + 20_000, ids: [number, 3 * number, 0] }
        };
        let entries: Vec<_> = (1..=1000).map(entry).collect();
        assert_eq!(read_back(&entries) - read_back(&entries[..1]), 6 * 999);
    }
}
