//! A stretch of records, packed. Work, calls, ranges and marks are each
//!
//! ```text
//! | template and kind | start, as a step from the last | length | ids, as steps from the last |
//! ```
//!
//! as `numbers`. A template is a whole record that holds all the rest, so a block needs no other.

use super::numbers::{self, put, put_small, step, take, take_step};
use crate::pipeline::batch::Batch;
use gputrail_model::counters::Reading;
use gputrail_model::memo::Memo;
use gputrail_model::names::{ENTRY_BYTES, Name};
use gputrail_model::records::{
    Call, Mark, Measured, Operation, OutOfBand, Range, RangeEnd, Shape, Submission, Work,
};
use gputrail_model::wire::Cursor;
use gputrail_model::words::pair;
use rustc_hash::FxHashMap;
use std::num::NonZeroU64;

gputrail_model::named_enum! {
    /// The kinds of record that are packed.
    #[derive(Hash)]
    enum Packing {
        Work = "work",
        Call = "call",
        Range = "range",
        Mark = "mark",
    }
}

/// The low bits of a record's tag say its `Packing`, and the rest are the index of its template.
const PACKING_BITS: u32 = 3;
const _: () = assert!(Packing::ALL.len() <= 1 << PACKING_BITS);

/// How many records are unpacked at a time.
const UNPACKED_RECORDS: usize = 512;
const RECENT_KERNELS: usize = 1024;
const RECENT_CALLS: usize = 32;

#[inline(always)]
fn tag(packing: Packing, template: u32) -> u64 {
    u64::from(template) << PACKING_BITS | packing as u64
}

/// Room for the six numbers of a record, and for the word that a cursor writes at its end.
type Packed<'a> = Cursor<'a, { 6 * numbers::MAX_BYTES + 8 }>;

/// The values that steps are taken from.
#[derive(Clone, Copy, Default)]
struct Last {
    time: u64,
    submission: u64,
    launch: u64,
    node: u64,
    serial: u64,
}

struct Span {
    first: u64,
    last: u64,
}

impl Default for Span {
    /// Any span widens it to that span.
    fn default() -> Self {
        Self { first: u64::MAX, last: 0 }
    }
}

#[inline(always)]
fn put_id(out: &mut Packed, last: &mut u64, id: u64) {
    put_small(out, step(last, id));
}

#[derive(Default)]
pub struct Block {
    packed: Vec<u8>,
    work: Vec<Work>,
    calls: Vec<Call>,
    ranges: Vec<Range>,
    marks: Vec<Mark>,
    /// Counters, notes, losses and unfinished work are few, and are kept as they are.
    rare: Batch,
    rare_bytes: usize,
    pub records: usize,
    /// When its last record came.
    pub filled: u64,
    /// The earliest start and the latest end of what is packed.
    extent: Span,
    /// The ids and weights of the names that it keeps alive.
    pub names: Vec<(u64, usize)>,
}

impl Block {
    /// Without its names.
    pub fn bytes(&self) -> usize {
        fn of<T>(list: &Vec<T>) -> usize {
            list.capacity() * size_of::<T>()
        }
        let templates = of(&self.work) + of(&self.calls) + of(&self.ranges) + of(&self.marks);
        size_of::<Self>() + self.packed.len() + templates + of(&self.names) + self.rare_bytes
    }

    /// A copy of the records that are not packed.
    pub fn rare_records(&self) -> Batch {
        let Batch {
            work: _,
            calls: _,
            edges: _,
            ranges,
            marks: _,
            losses,
            out_of_band,
            measured,
            unfinished,
            excerpt: _,
            as_of: _,
            marker: _,
        } = &self.rare;
        Batch {
            ranges: ranges.clone(),
            losses: losses.clone(),
            out_of_band: out_of_band.clone(),
            measured: measured.clone(),
            unfinished: unfinished.clone(),
            ..Batch::default()
        }
    }

    pub fn overlaps(&self, start: u64, end: u64) -> bool {
        !self.packed.is_empty() && self.extent.first <= end && start <= self.extent.last
    }

    /// Gives `each` the packed records in their order, a few hundred at a time, until it says false.
    pub fn unpack(&self, batch: &mut Batch, mut each: impl FnMut(&mut Batch) -> bool) -> bool {
        let bytes = &mut &self.packed[..];
        let mut last = Last::default();
        while !bytes.is_empty() {
            batch.clear();
            for _ in 0..UNPACKED_RECORDS {
                if !bytes.is_empty() {
                    self.unpack_one(bytes, &mut last, batch);
                }
            }
            if !each(batch) {
                return false;
            }
        }
        true
    }

    #[inline]
    fn unpack_one(&self, bytes: &mut &[u8], last: &mut Last, out: &mut Batch) {
        let tag = take(bytes);
        let index = (tag >> PACKING_BITS) as usize;
        let start = take_step(bytes, &mut last.time);
        let end = start.wrapping_add(take(bytes));
        let mut submission = |bytes: &mut &[u8]| {
            NonZeroU64::new(take_step(bytes, &mut last.submission)).map(Submission)
        };
        match Packing::ALL[(tag % (1 << PACKING_BITS)) as usize] {
            Packing::Work => {
                let mut work =
                    Work { start, end, submission: submission(bytes), ..self.work[index].clone() };
                work.launch = take_step(bytes, &mut last.launch) as u32;
                work.graph = work.graph.and_then(|(graph, _)| {
                    Some((graph, NonZeroU64::new(take_step(bytes, &mut last.node))?))
                });
                out.work.push(work);
            }
            Packing::Call => out.calls.push(Call {
                start,
                end,
                submission: submission(bytes),
                ..self.calls[index]
            }),
            Packing::Range => {
                let serial = take_step(bytes, &mut last.serial);
                let end = RangeEnd::At(end);
                out.ranges.push(Range { start, end, serial, ..self.ranges[index].clone() });
            }
            Packing::Mark => out.marks.push(Mark { time: start, ..self.marks[index].clone() }),
        }
    }
}

/// What tells templates apart, for all but work.
type Key = (Packing, [u64; 4]);

/// `==` would load the new key's words in pairs, and so wait for the stores that have just made it.
#[inline(always)]
fn is_same((packing, [a, b, c, d]): Key, other: Key) -> bool {
    packing == other.0 && a == other.1[0] && b == other.1[1] && c == other.1[2] && d == other.1[3]
}

/// The block that is being filled.
#[derive(Default)]
pub struct Packer {
    pub block: Block,
    last: Last,
    shapes: FxHashMap<Shape, u32>,
    others: FxHashMap<Key, u32>,
    /// The templates that work probably has. Each is checked before it is used.
    recent_kernels: Memo<u32, RECENT_KERNELS>,
    /// By function: the template that its last call probably had. It is checked before it is used.
    recent_calls: [u32; RECENT_CALLS],
    /// Ranges mostly repeat the one before.
    last_other: Option<(Key, u32)>,
    /// How many of the block's names are counted in `name_bytes`.
    weighed_names: usize,
    name_bytes: usize,
}

#[inline(always)]
fn number(submission: Option<Submission>) -> u64 {
    submission.map_or(0, |submission| submission.0.get())
}

/// Tells apart most of the ways in which a kernel is launched. None for other work.
#[inline(always)]
fn kernel_key(work: &Work) -> Option<u64> {
    let Operation::Kernel { kernel, grid: [x, y, _] } = &work.operation else { return None };
    let launch = pair(*x, *y) ^ id(&work.range) << 20;
    Some(kernel.id.wrapping_add(launch.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32))
}

#[inline(always)]
fn id(name: &Option<Name>) -> u64 {
    name.as_ref().map_or(0, Name::id)
}

fn weighed<'a>(names: impl IntoIterator<Item = &'a Name>) -> impl Iterator<Item = (u64, usize)> {
    names.into_iter().map(|name| (name.id(), name.text().len() + ENTRY_BYTES))
}

fn names_of(work: &Work) -> impl Iterator<Item = (u64, usize)> {
    let kernel = match &work.operation {
        Operation::Kernel { kernel, .. } => Some([
            (kernel.id, size_of_val(&kernel.args[..]) + ENTRY_BYTES),
            (kernel.name.function.id(), kernel.name.bytes() + ENTRY_BYTES),
        ]),
        Operation::Copy { .. }
        | Operation::Memset { .. }
        | Operation::Graph { .. }
        | Operation::Batch { .. } => None,
    };
    kernel.into_iter().flatten().chain(weighed(&work.range))
}

fn reading_bytes(reading: &Reading) -> usize {
    size_of_val(&reading.values[..]) + ENTRY_BYTES
}

impl Packer {
    pub fn name_bytes(&mut self) -> usize {
        for (_, bytes) in &self.block.names[self.weighed_names..] {
            self.name_bytes += bytes;
        }
        self.weighed_names = self.block.names.len();
        self.name_bytes
    }

    /// Takes the block, and begins the next.
    pub fn seal(&mut self) -> Block {
        self.shapes.clear();
        self.others.clear();
        self.last = Last::default();
        self.last_other = None;
        self.weighed_names = 0;
        self.name_bytes = 0;
        // Copied out, so that the packing goes on in memory that is warm.
        let mut packed = std::mem::take(&mut self.block.packed);
        let sealed = Block { packed: packed.clone(), ..std::mem::take(&mut self.block) };
        packed.clear();
        self.block.packed = packed;
        sealed
    }

    #[inline(always)]
    fn pack(&mut self, tag: u64, start: u64, end: u64, ids: impl FnOnce(&mut Packed, &mut Last)) {
        let Self { block, last, .. } = self;
        Packed::append(
            &mut block.packed,
            #[inline(always)]
            |out| {
                put_small(out, tag);
                put(out, step(&mut last.time, start));
                put(out, end.wrapping_sub(start));
                ids(out, last);
            },
        );
        block.extent.first = block.extent.first.min(start);
        block.extent.last = block.extent.last.max(end);
        block.records += 1;
    }

    /// `add` adds a template, and gives how many of its kind there then are.
    #[inline(always)]
    fn tag_for(&mut self, key: Key, add: impl FnOnce(&mut Block) -> usize) -> u64 {
        let index = match self.last_other {
            Some((last, index)) if is_same(last, key) => index,
            _ => {
                let known = self.others.entry(key);
                let index = *known.or_insert_with(|| add(&mut self.block) as u32 - 1);
                self.last_other = Some((key, index));
                index
            }
        };
        tag(key.0, index)
    }

    #[inline]
    pub fn work(&mut self, work: &Work) {
        let index = self.recent_template(work).unwrap_or_else(|| self.look_up_work(work));
        self.pack(
            tag(Packing::Work, index),
            work.start,
            work.end,
            #[inline(always)]
            |out, last| {
                put_id(out, &mut last.submission, number(work.submission));
                put_id(out, &mut last.launch, work.launch.into());
                if let Some((_, node)) = work.graph {
                    put_id(out, &mut last.node, node.get());
                }
            },
        );
    }

    #[inline(always)]
    fn recent_template(&self, work: &Work) -> Option<u32> {
        let index = self.recent_kernels.get(kernel_key(work)?)?;
        self.block.work.get(index as usize)?.is_same_kernel_shape(work).then_some(index)
    }

    #[inline(never)]
    fn look_up_work(&mut self, work: &Work) -> u32 {
        let index = *self.shapes.entry(work.shape()).or_insert_with(|| {
            self.block.names.extend(names_of(work));
            self.block.work.push(work.clone());
            self.block.work.len() as u32 - 1
        });
        if let Some(key) = kernel_key(work) {
            self.recent_kernels.insert(key, index);
        }
        index
    }

    #[inline]
    pub fn call(&mut self, call: &Call) {
        let place = call.function.name.id() as usize % RECENT_CALLS;
        let index = self.recent_calls[place];
        let is_alike = |known: &Call| {
            std::ptr::eq(known.function, call.function)
                && (known.thread, known.result) == (call.thread, call.result)
        };
        let tag = if self.block.calls.get(index as usize).is_some_and(is_alike) {
            tag(Packing::Call, index)
        } else {
            self.look_up_call(call, place)
        };
        self.pack(
            tag,
            call.start,
            call.end,
            #[inline(always)]
            |out, last| put_id(out, &mut last.submission, number(call.submission)),
        );
    }

    #[inline(never)]
    fn look_up_call(&mut self, call: &Call, place: usize) -> u64 {
        let key =
            (Packing::Call, [call.function.name.id(), call.thread.into(), call.result.into(), 0]);
        let tag = self.tag_for(key, |block| {
            block.calls.push(*call);
            block.calls.len()
        });
        self.recent_calls[place] = (tag >> PACKING_BITS) as u32;
        tag
    }

    #[inline]
    pub fn range(&mut self, range: &Range, end: u64) {
        let label = &range.label;
        let thread = range.thread.map_or(u64::MAX, u64::from);
        let tag = self.tag_for(
            (Packing::Range, [label.name.id(), id(&label.domain), thread, 0]),
            |block| {
                block.names.extend(weighed(label.domain.iter().chain([&label.name])));
                block.ranges.push(range.clone());
                block.ranges.len()
            },
        );
        self.pack(tag, range.start, end, |out, last| put_id(out, &mut last.serial, range.serial));
    }

    pub fn mark(&mut self, mark: &Mark) {
        let label = &mark.label;
        let detail = mark.detail.as_ref().map(|(_, text)| text);
        let place = u64::from(mark.category.0) << 32 | u64::from(mark.thread);
        let key = (
            Packing::Mark,
            [place, label.name.id(), id(&label.domain), detail.map_or(0, Name::id)],
        );
        let tag = self.tag_for(key, |block| {
            block.names.extend(weighed(label.domain.iter().chain(detail).chain([&label.name])));
            block.marks.push(mark.clone());
            block.marks.len()
        });
        self.pack(tag, mark.time, mark.time, |_, _| {});
    }

    /// Gives the block's rare records, to add one of about `bytes` to.
    pub fn rare(&mut self, bytes: usize) -> &mut Batch {
        // A list may hold twice the room it uses.
        self.block.rare_bytes += 2 * bytes;
        self.block.records += 1;
        &mut self.block.rare
    }

    pub fn measured(&mut self, measured: &Measured) {
        self.block.names.extend(names_of(&measured.work));
        let bytes =
            size_of::<Measured>() + measured.readings.iter().map(reading_bytes).sum::<usize>();
        self.rare(bytes).measured.push(measured.clone());
    }

    pub fn out_of_band(&mut self, record: &OutOfBand) {
        let bytes: usize = match record {
            OutOfBand::Samples(samples) => {
                samples.iter().map(|sample| reading_bytes(&sample.reading)).sum()
            }
            OutOfBand::Note(note) => {
                note.args.iter().map(|(_, text)| text.len() + ENTRY_BYTES).sum()
            }
            OutOfBand::Launching(_) | OutOfBand::Measured(..) => return,
            // Every save is told this anew, however long ago it was.
            OutOfBand::Stopped(_) => return,
        };
        self.rare(size_of::<OutOfBand>() + bytes).out_of_band.push(record.clone());
    }
}
