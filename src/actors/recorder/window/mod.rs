//! The look-back window: the latest records, packed into blocks that never change once sealed.
//!
//! At its bound in time or in bytes the oldest block goes. Saving shares the blocks, so it neither
//! empties the window nor holds it up.

mod block;
mod entries;
mod templates;

use crate::pipeline::batch::{Batch, Saved};
use block::{Block, Packer};
use gputrail_model::interest::Interest;
use gputrail_model::loss::Loss;
use gputrail_model::records::{Note, OutOfBand, Range, RangeEnd, Unfinished, Work};
use gputrail_model::session::Extent;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;

/// The window is this many blocks or more, so that it sheds little at a time.
const MIN_BLOCKS: usize = 32;
/// A search unpacks whole blocks. Templates do not count here, or a program with many would spend its
/// time making them anew.
const MAX_PACKED_BYTES: usize = 256 << 10;
/// How far a vendor's times may be ahead of our clock when all is well.
const MAX_CLOCK_ERROR: u64 = 1_000_000;
/// How many records are packed before the size of the block is looked at again.
const RECORDS_BETWEEN_CHECKS: usize = 64;
/// What a name costs in `Window::names`.
const NAME_ENTRY_BYTES: usize = 48;

pub struct Window {
    interest: Interest,
    blocks: VecDeque<Arc<Block>>,
    packer: Packer,
    /// When the packer's block was begun.
    begun: u64,
    /// Counts the sealed blocks, those that are gone too.
    sealed: u64,
    /// By id: the latest block that has the name. Its weight is counted until that one goes.
    names: FxHashMap<u64, u64>,
    /// Of the sealed blocks and their names.
    bytes: usize,
    /// By serial. Correlation bounds how many there are.
    open: FxHashMap<u64, Range>,
    max_age: u64,
    max_bytes: usize,
    /// Nothing is known of what came before this time.
    pub since: u64,
}

impl Window {
    pub fn new(interest: Interest, max_age: u64, max_bytes: usize, now: u64) -> Self {
        Self {
            interest,
            blocks: VecDeque::new(),
            packer: Packer::default(),
            begun: now,
            sealed: 0,
            names: FxHashMap::default(),
            bytes: 0,
            open: FxHashMap::default(),
            max_age,
            max_bytes,
            since: now,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.packer.block.bytes()
    }

    pub fn open_ranges(&self) -> impl Iterator<Item = &Range> {
        self.open.values()
    }

    pub fn add(&mut self, batch: &Batch, now: u64) {
        // Correlation has made ranges of the edges. The recorder picks what to keep of unfinished work.
        let Batch {
            work,
            calls,
            edges: _,
            ranges,
            marks,
            losses,
            out_of_band,
            measured,
            unfinished: _,
            excerpt: _,
            as_of: _,
            marker: _,
        } = batch;
        let interest = self.interest;
        self.add_all(work, now, |window, work| window.packer.work(work));
        self.add_all(calls, now, |window, call| {
            if interest.meets(call.function.category) {
                window.packer.call(call);
            }
        });
        if interest.meets(Interest::RANGES) {
            self.add_all(ranges, now, Self::add_range);
        }
        self.add_all(marks, now, |window, mark| {
            if interest.meets(mark.category) {
                window.packer.mark(mark);
            }
        });
        self.add_all(measured, now, |window, measured| window.packer.measured(measured));
        self.add_all(out_of_band, now, |window, record| window.packer.out_of_band(record));
        for &loss in losses {
            self.lose(loss);
        }
        if now >= self.begun + self.max_age / MIN_BLOCKS as u64 {
            self.seal(now);
        }
    }

    /// Each kind's loop is a function of its own, so that it has the registers to itself.
    #[inline(never)]
    fn add_all<T>(&mut self, records: &[T], now: u64, add: impl Fn(&mut Self, &T)) {
        for some in records.chunks(RECORDS_BETWEEN_CHECKS) {
            for record in some {
                add(self, record);
            }
            let bytes = self.packer.block.bytes();
            if self.packer.block.packed_bytes() > MAX_PACKED_BYTES
                || bytes > self.max_bytes / MIN_BLOCKS
                || bytes + self.packer.name_bytes() > self.max_bytes / 10
            {
                self.seal(now);
            }
        }
    }

    #[inline]
    fn add_range(&mut self, range: &Range) {
        if range.end == RangeEnd::NotYet {
            self.open.insert(range.serial, range.clone());
            return;
        }
        self.open.remove(&range.serial);
        match range.end {
            RangeEnd::At(end) => self.packer.range(range, end),
            RangeEnd::NotYet | RangeEnd::Forgotten => {
                let bytes = size_of::<Range>() + range.label.name.text().len();
                self.packer.rare(bytes).ranges.push(range.clone());
            }
        }
    }

    pub fn lose(&mut self, loss: Loss) {
        if self.interest.meets(loss.kind.concerns()) {
            self.packer.rare(size_of::<Loss>()).losses.push(loss);
        }
    }

    pub fn note(&mut self, note: Note) {
        self.packer.out_of_band(&OutOfBand::Note(note));
    }

    /// Keeps work whose end will never be told, as it was last seen.
    pub fn keep_unfinished(&mut self, work: Work) {
        self.packer
            .rare(size_of::<Unfinished>())
            .unfinished
            .push(Unfinished { work, comes_again: false });
    }

    fn seal(&mut self, now: u64) {
        self.begun = now;
        if self.packer.block.records() > 0 {
            let mut block = self.packer.seal();
            block.filled = now;
            self.sealed += 1;
            for &(id, bytes) in block.names() {
                if self.names.insert(id, self.sealed).is_none() {
                    self.bytes += bytes + NAME_ENTRY_BYTES;
                }
            }
            self.bytes += block.bytes();
            self.blocks.push_back(Arc::new(block));
        }
        while let Some(oldest) = self.blocks.pop_front_if(|oldest| {
            // Room is kept for the block that is being filled.
            self.bytes > self.max_bytes / 8 * 7 || oldest.filled + self.max_age < now
        }) {
            let number = self.sealed - self.blocks.len() as u64;
            for (id, bytes) in oldest.names() {
                if self.names.get(id) == Some(&number) {
                    self.names.remove(id);
                    self.bytes -= bytes + NAME_ENTRY_BYTES;
                }
            }
            self.bytes -= oldest.bytes();
            self.since = oldest.filled;
        }
    }

    /// Shows `each` at least the finished work and calls that overlap a time, latest block first,
    /// until it says false.
    pub fn search(&self, start: u64, end: u64, mut each: impl FnMut(&Batch) -> bool) {
        let mut batch = Batch::default();
        let blocks =
            [&self.packer.block].into_iter().chain(self.blocks.iter().rev().map(|block| &**block));
        for block in blocks.filter(|block| block.overlaps(start, end)) {
            // The rest of a block may be later than what ended the search.
            let mut goes_on = true;
            block.unpack(&mut batch, |batch| {
                goes_on &= each(batch);
                true
            });
            if !goes_on {
                return;
            }
        }
    }

    /// The window as it is now, without the blocks before the latest `max_records`.
    pub fn save(&mut self, running: Vec<Work>, max_records: usize, now: u64) -> Snapshot {
        self.seal(now);
        let mut kept = 0;
        let mut records = 0;
        for block in self.blocks.iter().rev() {
            if records >= max_records {
                break;
            }
            kept += 1;
            records += block.records();
        }
        let mut ranges: Vec<_> = self.open.values().cloned().collect();
        ranges.sort_by_key(|range| range.serial);
        let unfinished = running.into_iter().map(|work| Unfinished { work, comes_again: true });
        Snapshot {
            blocks: self.blocks.range(self.blocks.len() - kept..).cloned().collect(),
            is_ahead: self
                .blocks
                .iter()
                .any(|block| block.overlaps(now + MAX_CLOCK_ERROR, u64::MAX)),
            open: Batch { ranges, unfinished: unfinished.collect(), ..Batch::default() },
        }
    }
}

pub struct Snapshot {
    blocks: Vec<Arc<Block>>,
    open: Batch,
    /// Whether the vendor's times run ahead of our clock, so that no cut can be made by them.
    is_ahead: bool,
}

impl Snapshot {
    /// Adds a loss that is this snapshot's alone.
    pub fn lose(&mut self, loss: Loss) {
        self.open.losses.push(loss);
    }
}

/// Takes out the records that begin after `until`. Counters, notes and losses stay with their block.
fn drop_later(batch: &mut Batch, until: u64) {
    let Batch {
        work,
        calls,
        edges: _,
        ranges,
        marks,
        losses: _,
        out_of_band: _,
        measured: _,
        unfinished,
        excerpt: _,
        as_of: _,
        marker: _,
    } = batch;
    work.retain(|work| work.start <= until);
    calls.retain(|call| call.start <= until);
    ranges.retain(|range| range.start <= until);
    marks.retain(|mark| mark.time <= until);
    unfinished.retain(|unfinished| unfinished.work.start <= until);
}

impl Saved for Snapshot {
    fn replay(self: Box<Self>, extent: Extent, each: &mut dyn FnMut(&mut Batch, u64) -> bool) {
        let cut = if self.is_ahead { u64::MAX } else { extent.until };
        let mut show = |batch: &mut Batch, time: u64| {
            drop_later(batch, cut);
            each(batch, time.min(extent.until))
        };
        let Self { blocks, mut open, .. } = *self;
        let mut batch = Batch::default();
        let mut latest = 0;
        // Each block is let go of as soon as it is read, since the window may have shed it.
        for block in blocks.into_iter().filter(|block| block.filled >= extent.from) {
            let mut rare = block.rare_records();
            latest = block.filled;
            if !(block.unpack(&mut batch, |batch| show(batch, latest)) && show(&mut rare, latest)) {
                return;
            }
        }
        show(&mut open, latest);
    }
}
