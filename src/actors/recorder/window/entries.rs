//! What is packed of each record: all that its template does not hold.
//!
//! ```text
//! repeat: | kind, form: 4 bits |              | start: 14 | length: 14 |
//! next:   | kind, form: 4 bits |              | start: 14 | length: 14 |  with the template after the last
//! short:  | kind, form: 4 bits | template: 12 | start: 16 | length: 16 |
//! long:   | kind, form: 8 bits | template     | start     | length     | each id's stride |  as varints
//! ```
//!
//! A start is the step from the last end, and a stride is how far an id has moved. What a form leaves out
//! is as in the last entry of its kind. Records that come quickly are short and regular, so they seldom
//! need the long form.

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

// The forms.
const REPEAT: u64 = 0;
const NEXT: u64 = 1 << PACKING_BITS;
const SHORT: u64 = 2 << PACKING_BITS;
const LONG: u64 = 3 << PACKING_BITS;
const FORM_MASK: u64 = 3 << PACKING_BITS;
const HEAD_BITS: u32 = PACKING_BITS + 2;

const REPEAT_BYTES: usize = 4;
const REPEAT_TIME_BITS: u32 = 14;
const SHORT_BYTES: usize = 6;
const SHORT_TEMPLATE_BITS: u32 = 12;
const SHORT_TIME_BITS: u32 = 16;
/// For the first byte, six varints, and the word that a cursor writes at its end.
const LONG_ROOM: usize = 1 + 6 * 10 + 8;
const WHOLE_ENTRIES: &str = "a block holds whole entries";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<const IDS: usize> {
    pub template: u32,
    pub start: u64,
    pub end: u64,
    pub ids: [u64; IDS],
}

impl Packing {
    /// That of the entry which begins with this byte.
    #[inline]
    pub fn of(first_byte: u8) -> Self {
        Self::ALL[usize::from(first_byte) % (1 << PACKING_BITS)]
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
    template: u64,
    end: u64,
    ids: [u64; IDS],
    strides: [u64; IDS],
}

impl<const IDS: usize> Default for Trail<IDS> {
    fn default() -> Self {
        Self { template: 0, end: 0, ids: [0; IDS], strides: [0; IDS] }
    }
}

impl<const IDS: usize> Trail<IDS> {
    #[inline(always)]
    pub fn pack(&mut self, packing: Packing, entry: Entry<IDS>, packed: &mut Entries) {
        let template = u64::from(entry.template);
        // Templates are numbered as they first come, so a layer's kernels mostly count up.
        let template_step = template.wrapping_sub(std::mem::replace(&mut self.template, template));
        let start = zigzag(entry.start.wrapping_sub(self.end));
        let length = entry.end.wrapping_sub(entry.start);
        self.end = entry.end;
        let mut has_same_strides = true;
        for (index, id) in entry.ids.into_iter().enumerate() {
            let stride = id.wrapping_sub(std::mem::replace(&mut self.ids[index], id));
            if stride != self.strides[index] {
                self.strides[index] = stride;
                has_same_strides = false;
            }
        }
        let times_fit = |bits: u32| (start | length) >> bits == 0;
        if has_same_strides && template_step <= 1 && times_fit(REPEAT_TIME_BITS) {
            let fields = start | length << REPEAT_TIME_BITS;
            let form = if template_step == 0 { REPEAT } else { NEXT };
            packed.bytes.word(packing as u64 | form | fields << HEAD_BITS, REPEAT_BYTES);
        } else if has_same_strides
            && template >> SHORT_TEMPLATE_BITS == 0
            && times_fit(SHORT_TIME_BITS)
        {
            let fields = template | (start | length << SHORT_TIME_BITS) << SHORT_TEMPLATE_BITS;
            packed.bytes.word(packing as u64 | SHORT | fields << HEAD_BITS, SHORT_BYTES);
        } else {
            self.put_long(packing, start, length, &mut packed.bytes);
        }
        packed.count += 1;
        packed.extent.cover(Span { start: entry.start, end: entry.end, ..Span::default() });
    }

    #[inline(never)]
    fn put_long(&self, packing: Packing, start: u64, length: u64, out: &mut Vec<u8>) {
        Cursor::<LONG_ROOM>::append(out, |out| {
            out.word(packing as u64 | LONG, 1);
            out.varint(self.template);
            out.varint(start);
            out.varint(length);
            for stride in self.strides {
                out.varint(zigzag(stride));
            }
        });
    }

    /// Takes the entry that `bytes` begin with.
    #[inline]
    pub fn unpack(&mut self, bytes: &mut &[u8]) -> Entry<IDS> {
        let (start, length) = match u64::from(bytes[0]) & FORM_MASK {
            REPEAT => split(take_fields(bytes, REPEAT_BYTES), REPEAT_TIME_BITS),
            NEXT => {
                self.template += 1;
                split(take_fields(bytes, REPEAT_BYTES), REPEAT_TIME_BITS)
            }
            SHORT => {
                let (template, times) = split(take_fields(bytes, SHORT_BYTES), SHORT_TEMPLATE_BITS);
                self.template = template;
                split(times, SHORT_TIME_BITS)
            }
            _ => {
                *bytes = &bytes[1..];
                self.template = take_long(bytes);
                let start = take_long(bytes);
                let length = take_long(bytes);
                for stride in &mut self.strides {
                    *stride = unzigzag(take_long(bytes));
                }
                (start, length)
            }
        };
        let start = self.end.wrapping_add(unzigzag(start));
        self.end = start.wrapping_add(length);
        for (id, stride) in self.ids.iter_mut().zip(self.strides) {
            *id = id.wrapping_add(stride);
        }
        Entry { template: self.template as u32, start, end: self.end, ids: self.ids }
    }
}

/// Takes an entry of so many bytes, and gives what follows its kind and form.
#[inline(always)]
fn take_fields(bytes: &mut &[u8], count: usize) -> u64 {
    let mut word = [0; 8];
    word[..count].copy_from_slice(bytes.split_off(..count).expect(WHOLE_ENTRIES));
    u64::from_le_bytes(word) >> HEAD_BITS
}

/// The lowest bits, and the rest.
#[inline(always)]
fn split(fields: u64, bits: u32) -> (u64, u64) {
    (fields % (1 << bits), fields >> bits)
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
            assert_eq!((Packing::of(bytes[0]), trail.unpack(bytes)), (Packing::Range, entry));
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
            let next = entry.template.wrapping_add(1);
            entry.template = [entry.template, next, 0, 4095, 4096, u32::MAX][random.usize(..6)];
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
    fn steady_entries_take_four_bytes_or_six_where_templates_jump() {
        for (template_step, bytes) in [(0, 4), (1, 4), (2, 6)] {
            let entry = |number: u64| {
                let start = number * 10_000;
                let template = number as u32 * template_step;
                Entry { template, start, end: start + 6000, ids: [number, 3 * number, 0] }
            };
            let entries: Vec<_> = (1..=1000).map(entry).collect();
            assert_eq!(read_back(&entries) - read_back(&entries[..1]), bytes * 999);
        }
    }
}
