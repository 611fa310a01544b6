//! A stretch of records, packed. Work, calls, ranges and marks are each an entry and a template, so a
//! block needs no other.

use super::entries::{Entries, Entry, Packing, Trail};
use super::templates::{Finder, Templates};
use crate::pipeline::batch::Batch;
use gputrail_model::counters::Reading;
use gputrail_model::names::ENTRY_BYTES;
use gputrail_model::records::{Call, Mark, Measured, OutOfBand, Range, RangeEnd, Submission, Work};
use std::num::NonZeroU64;

/// How many records are unpacked at a time.
const UNPACKED_RECORDS: usize = 512;

#[derive(Default)]
struct Trails {
    /// The ids are the submission, the launch and the graph's node.
    work: Trail<3>,
    /// The submission.
    calls: Trail<1>,
    /// The serial.
    ranges: Trail<1>,
    marks: Trail<0>,
}

#[derive(Default)]
pub struct Block {
    entries: Entries,
    templates: Templates,
    /// Counters, notes, losses and unfinished work are few, and are kept as they are.
    rare: Batch,
    rare_bytes: usize,
    /// When its last record came.
    pub filled: u64,
}

impl Block {
    /// Without its names.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.entries.bytes.len() + self.templates.bytes() + self.rare_bytes
    }

    pub fn packed_bytes(&self) -> usize {
        self.entries.bytes.len()
    }

    pub fn records(&self) -> usize {
        self.entries.count + self.rare.records()
    }

    /// The ids and weights of the names that it keeps alive.
    pub fn names(&self) -> &[(u64, usize)] {
        &self.templates.names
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
        let extent = self.entries.extent.span();
        self.entries.count > 0 && extent.start <= end && start <= extent.end
    }

    /// Gives `each` the packed records in their order, a few hundred at a time, until it says false.
    pub fn unpack(&self, batch: &mut Batch, mut each: impl FnMut(&mut Batch) -> bool) -> bool {
        let bytes = &mut &self.entries.bytes[..];
        let mut trails = Trails::default();
        while !bytes.is_empty() {
            batch.clear();
            for _ in 0..UNPACKED_RECORDS {
                if !bytes.is_empty() {
                    self.unpack_one(bytes, &mut trails, batch);
                }
            }
            if !each(batch) {
                return false;
            }
        }
        true
    }

    #[inline]
    fn unpack_one(&self, bytes: &mut &[u8], trails: &mut Trails, out: &mut Batch) {
        let templates = &self.templates;
        match Packing::of(bytes[0]) {
            Packing::Work => {
                let Entry { template, start, end, ids } = trails.work.unpack(bytes);
                let [submission, launch, node] = ids;
                let template = &templates.work[template as usize];
                out.work.push(Work {
                    start,
                    end,
                    submission: NonZeroU64::new(submission).map(Submission),
                    launch: launch as u32,
                    graph: template.graph.map(|(graph, _)| graph).zip(NonZeroU64::new(node)),
                    ..template.clone()
                });
            }
            Packing::Call => {
                let Entry { template, start, end, ids: [id] } = trails.calls.unpack(bytes);
                let submission = NonZeroU64::new(id).map(Submission);
                out.calls.push(Call {
                    start,
                    end,
                    submission,
                    ..templates.calls[template as usize]
                });
            }
            Packing::Range => {
                let Entry { template, start, end, ids: [serial] } = trails.ranges.unpack(bytes);
                let template = templates.ranges[template as usize].clone();
                out.ranges.push(Range { start, end: RangeEnd::At(end), serial, ..template });
            }
            Packing::Mark => {
                let Entry { template, start: time, .. } = trails.marks.unpack(bytes);
                out.marks.push(Mark { time, ..templates.marks[template as usize].clone() });
            }
        }
    }
}

/// The block that is being filled.
#[derive(Default)]
pub struct Packer {
    pub block: Block,
    trails: Trails,
    finder: Finder,
    /// How many of the block's names are counted in `name_bytes`.
    weighed_names: usize,
    name_bytes: usize,
}

#[inline(always)]
fn number(submission: Option<Submission>) -> u64 {
    submission.map_or(0, |submission| submission.0.get())
}

fn reading_bytes(reading: &Reading) -> usize {
    size_of_val(&reading.values[..]) + ENTRY_BYTES
}

impl Packer {
    pub fn name_bytes(&mut self) -> usize {
        for (_, bytes) in &self.block.names()[self.weighed_names..] {
            self.name_bytes += bytes;
        }
        self.weighed_names = self.block.names().len();
        self.name_bytes
    }

    /// Takes the block, and begins the next.
    pub fn seal(&mut self) -> Block {
        self.finder.clear();
        self.trails = Trails::default();
        self.weighed_names = 0;
        self.name_bytes = 0;
        let mut sealed = std::mem::take(&mut self.block);
        sealed.entries.bytes.shrink_to_fit();
        // The next is likely to be about as long, and growing would copy it.
        self.block.entries.bytes.reserve(sealed.entries.bytes.len() / 8 * 9);
        sealed
    }

    #[inline(always)]
    pub fn work(&mut self, work: &Work) {
        let template = self.finder.work(work, &mut self.block.templates);
        let node = work.graph.map_or(0, |(_, node)| node.get());
        let ids = [number(work.submission), work.launch.into(), node];
        let entry = Entry { template, start: work.start, end: work.end, ids };
        self.trails.work.pack(Packing::Work, entry, &mut self.block.entries);
    }

    #[inline(always)]
    pub fn call(&mut self, call: &Call) {
        let template = self.finder.call(call, &mut self.block.templates);
        let ids = [number(call.submission)];
        let entry = Entry { template, start: call.start, end: call.end, ids };
        self.trails.calls.pack(Packing::Call, entry, &mut self.block.entries);
    }

    #[inline]
    pub fn range(&mut self, range: &Range, end: u64) {
        let template = self.finder.range(range, &mut self.block.templates);
        let entry = Entry { template, start: range.start, end, ids: [range.serial] };
        self.trails.ranges.pack(Packing::Range, entry, &mut self.block.entries);
    }

    pub fn mark(&mut self, mark: &Mark) {
        let template = self.finder.mark(mark, &mut self.block.templates);
        let entry = Entry { template, start: mark.time, end: mark.time, ids: [] };
        self.trails.marks.pack(Packing::Mark, entry, &mut self.block.entries);
    }

    /// Gives the block's rare records, to add one of about `bytes` to.
    pub fn rare(&mut self, bytes: usize) -> &mut Batch {
        // A list may hold twice the room it uses.
        self.block.rare_bytes += 2 * bytes;
        &mut self.block.rare
    }

    pub fn measured(&mut self, measured: &Measured) {
        self.block.templates.keep_names_of(&measured.work);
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
