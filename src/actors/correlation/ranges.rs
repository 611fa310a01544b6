//! Pairs the two ends of ranges.
//!
//! A short range is sent once, whole, so no loss or wrapped ring buffer can leave half of it. One
//! that stays open is announced first, so that the trace of a killed process shows it.

use super::scopes::Scopes;
use crate::pipeline::batch::Batch;
use gputrail_model::names::Name;
use gputrail_model::records::{Edge, Label, Level, Range, RangeEnd};
use gputrail_model::time::MILLISECOND;
use rustc_hash::FxHashMap;

/// What an open range is taken to cost, its name included.
const OPEN_RANGE_BYTES: usize = 256;
/// How long one end of a range waits for the other.
const PATIENCE: u64 = 300 * MILLISECOND;

struct Open {
    range: Range,
    seen: u64,
    announced: bool,
}

impl Open {
    fn finish(self, end: RangeEnd) -> Range {
        Range { end, ..self.range }
    }
}

struct Pushed {
    open: Open,
    level: Level,
    path: Name,
}

#[derive(Default)]
struct Thread {
    /// The ranges of all domains, in the order they began.
    stack: Vec<Pushed>,
    latest: u64,
}

impl Thread {
    /// A coarse clock can repeat itself, and Perfetto needs distinct times to nest slices rightly.
    fn advance(&mut self, time: u64) -> u64 {
        self.latest = time.max(self.latest + 1);
        self.latest
    }
}

pub struct Ranges {
    threads: FxHashMap<u32, Thread>,
    started: FxHashMap<u64, Open>,
    /// Ends whose start is still in another thread's lane: the time, and when they were seen.
    early_ends: FxHashMap<u64, (u64, u64)>,
    scopes: Scopes,
    bytes: usize,
    serial: u64,
}

impl Ranges {
    pub fn new(bytes: usize) -> Self {
        Self {
            threads: FxHashMap::default(),
            started: FxHashMap::default(),
            early_ends: FxHashMap::default(),
            scopes: Scopes::new(bytes),
            bytes,
            serial: 0,
        }
    }

    pub fn clear(&mut self) {
        *self = Self { serial: self.serial, ..Self::new(self.bytes) };
    }

    pub fn in_use(&self) -> bool {
        !self.scopes.is_empty()
    }

    pub fn around(&self, thread: u32, time: u64) -> Option<&Name> {
        self.scopes.at(thread, time)
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &Range> {
        let pushed = self.threads.values().flat_map(|thread| &thread.stack);
        pushed.map(|pushed| &pushed.open).chain(self.started.values()).map(|open| &open.range)
    }

    /// Turns the batch's edges into ranges. With `announces_all`, no open range waits any longer.
    pub fn pair(&mut self, batch: &mut Batch, now: u64, announces_all: bool) {
        let out = &mut batch.ranges;
        for edge in batch.edges.drain(..) {
            match edge {
                Edge::Push { time, thread, level, label } => {
                    self.push(time, thread, level, label, now)
                }
                Edge::Pop { time, thread, level } => out.extend(self.pop(time, thread, level)),
                Edge::Start { time, id, label } => out.extend(self.start(time, id, label, now)),
                Edge::End { time, id } => out.extend(self.end(time, id, now)),
            }
        }
        self.keep_within_budget(out);
        self.early_ends.retain(|_, &mut (_, seen)| now < seen + PATIENCE);
        let pushed = self.threads.values_mut().flat_map(|thread| &mut thread.stack);
        for open in pushed.map(|pushed| &mut pushed.open).chain(self.started.values_mut()) {
            if !open.announced && (announces_all || now >= open.seen + PATIENCE) {
                open.announced = true;
                out.push(open.range.clone());
            }
        }
    }

    /// Gives this range if its end has come already, or else an open one whose id it takes over.
    fn start(&mut self, time: u64, id: u64, label: Label, now: u64) -> Option<Range> {
        let open = self.open(None, time, label, now);
        if let Some((end, _)) = self.early_ends.remove(&id) {
            return Some(open.finish(RangeEnd::At(end.max(time))));
        }
        let replaced = self.started.insert(id, open)?;
        Some(replaced.finish(RangeEnd::Forgotten))
    }

    fn end(&mut self, time: u64, id: u64, now: u64) -> Option<Range> {
        let Some(open) = self.started.remove(&id) else {
            self.early_ends.insert(id, (time, now));
            return None;
        };
        let end = time.max(open.range.start);
        Some(open.finish(RangeEnd::At(end)))
    }

    fn open(&mut self, thread: Option<u32>, start: u64, label: Label, now: u64) -> Open {
        self.serial += 1;
        let range = Range { serial: self.serial, thread, label, start, end: RangeEnd::NotYet };
        Open { range, seen: now, announced: false }
    }

    fn push(&mut self, time: u64, id: u32, level: Level, label: Label, now: u64) {
        let mut open = self.open(Some(id), time, label, now);
        let thread = self.threads.entry(id).or_default();
        open.range.start = thread.advance(time);
        let path =
            self.scopes.path(thread.stack.last().map(|outer| &outer.path), &open.range.label.name);
        self.scopes.change(id, open.range.start, Some(path.clone()));
        thread.stack.push(Pushed { open, level, path });
    }

    /// None for a range that began before the gate opened.
    fn pop(&mut self, time: u64, id: u32, level: Level) -> Option<Range> {
        let thread = self.threads.get_mut(&id)?;
        let index = thread.stack.iter().rposition(|pushed| pushed.level == level)?;
        let popped = thread.stack.remove(index);
        let end = thread.advance(time);
        // Ranges of other domains may have begun inside this one and outlive it.
        for later in index..thread.stack.len() {
            let (outer, rest) = thread.stack.split_at_mut(later);
            rest[0].path = self
                .scopes
                .path(outer.last().map(|outer| &outer.path), &rest[0].open.range.label.name);
        }
        self.scopes.change(id, end, thread.stack.last().map(|inner| inner.path.clone()));
        Some(popped.open.finish(RangeEnd::At(end)))
    }

    /// Programs do leave ranges open for ever. The older half is given up on when there are too many.
    fn keep_within_budget(&mut self, out: &mut Vec<Range>) {
        let limit = (self.bytes / OPEN_RANGE_BYTES).max(2);
        if self.early_ends.len() > limit {
            self.early_ends.clear();
        }
        if self.threads.len() > limit / 8 {
            self.threads.retain(|_, thread| !thread.stack.is_empty());
        }
        if self.unfinished().count() <= limit {
            return;
        }
        let mut serials: Vec<_> = self.unfinished().map(|range| range.serial).collect();
        let middle = serials.len() - limit / 2;
        let keep_from = *serials.select_nth_unstable(middle).1;
        let is_old = |open: &Open| open.range.serial < keep_from;
        for (_, open) in self.started.extract_if(|_, open| is_old(open)) {
            out.push(open.finish(RangeEnd::Forgotten));
        }
        // A thread's ranges go together: Perfetto would take a later end for a forgotten one's.
        let has_old = |thread: &Thread| thread.stack.first().is_some_and(|it| is_old(&it.open));
        for (id, thread) in self.threads.extract_if(|_, thread| has_old(thread)) {
            for pushed in thread.stack {
                out.push(pushed.open.finish(RangeEnd::Forgotten));
            }
            self.scopes.forget(id);
        }
    }
}
