//! Which ranges were open on a thread at a past time. Calls are reported long after they ran.

use gputrail_model::names::{Cache, MAX_LABEL_BYTES, Name, printable};
use gputrail_model::vocabulary::RANGE_SEPARATOR;
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::collections::VecDeque;

/// From this time on, these ranges were open.
type Change = (u64, Option<Name>);

/// A thread's share of the budget, beyond its changes.
const THREAD_BYTES: usize = 256;
/// A queue may hold twice the room it uses.
const CHANGE_BYTES: usize = 2 * size_of::<Change>();
/// How many changes are looked at in turn, before all are searched.
const NEAR_CHANGES: usize = 8;

pub struct Scopes {
    threads: FxHashMap<u32, VecDeque<Change>>,
    paths: Cache<(u64, u64), Name>,
    bytes: usize,
    budget: usize,
    /// The time of the change that used up half the budget.
    halfway: u64,
    /// Names are counted once, when they are new. Ids only grow.
    newest_name: u64,
    /// Calls come mostly in order, so a search begins where the last one ended.
    last_found: Cell<usize>,
}

impl Scopes {
    pub fn new(bytes: usize) -> Self {
        Self {
            threads: FxHashMap::default(),
            paths: Cache::new(bytes / 8),
            bytes: 0,
            budget: bytes,
            halfway: 0,
            newest_name: 0,
            last_found: Cell::new(0),
        }
    }

    /// The path of a range called `inner`, inside the one with the path `outer`.
    pub fn path(&mut self, outer: Option<&Name>, inner: &Name) -> Name {
        let key = (outer.map_or(0, Name::id), inner.id());
        if let Some(path) = self.paths.get(&key) {
            return path.clone();
        }
        let inner = inner.text().replace(RANGE_SEPARATOR, " › ");
        let text = match outer {
            Some(outer) => printable(
                [outer.text(), &inner].join(RANGE_SEPARATOR).as_bytes(),
                2 * MAX_LABEL_BYTES,
            ),
            None => inner,
        };
        let path = Name::new(text);
        self.paths.insert(key, path.clone(), path.text().len());
        path
    }

    pub fn change(&mut self, thread: u32, time: u64, path: Option<Name>) {
        if let Some(path) = path.as_ref().filter(|path| path.id() > self.newest_name) {
            self.newest_name = path.id();
            self.bytes += path.text().len() + gputrail_model::names::ENTRY_BYTES;
        }
        let changes = self.threads.entry(thread).or_default();
        self.bytes += CHANGE_BYTES + if changes.is_empty() { THREAD_BYTES } else { 0 };
        changes.push_back((time, path));
        if self.bytes <= self.budget / 2 {
            self.halfway = time;
        } else if self.bytes > self.budget {
            self.forget_before(self.halfway);
            self.bytes = self.budget / 2;
            self.halfway = time;
        }
    }

    /// A thread that was inside a range at that time keeps the change that says so.
    fn forget_before(&mut self, time: u64) {
        self.threads.retain(|_, changes| {
            let old = changes.partition_point(|&(since, _)| since <= time);
            let was_inside = old > 0 && changes[old - 1].1.is_some();
            changes.drain(..old - usize::from(was_inside));
            changes.shrink_to(4 * changes.len());
            !changes.is_empty()
        });
    }

    pub fn at(&self, thread: u32, time: u64) -> Option<&Name> {
        let changes = self.threads.get(&thread)?;
        let is_later = |index: usize| changes.get(index).is_none_or(|&(since, _)| since > time);
        let last = self.last_found.get();
        let near = (last..last + NEAR_CHANGES).find(|&index| is_later(index));
        let near = near.filter(|&index| index > 0 && !is_later(index - 1));
        let after = near.unwrap_or_else(|| changes.partition_point(|&(since, _)| since <= time));
        self.last_found.set(after);
        changes.get(after.checked_sub(1)?)?.1.as_ref()
    }

    /// Forgets a thread whose open ranges were given up on.
    pub fn forget(&mut self, thread: u32) {
        self.threads.remove(&thread);
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }
}
