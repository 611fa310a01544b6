//! The names of the ranges that are open now, kept only while a counter filter asks about them.
//! Per-kernel counters are on then, so these calls may lock and allocate.

use crate::host::threads::locked;
use gputrail_model::names::{MAX_LABEL_BYTES, printable};
use gputrail_model::records::Level;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, MutexGuard};

/// Programs do leave ranges open for ever.
const MAX_ENTRIES: usize = 4096;

#[derive(Default)]
struct Open {
    pushed: FxHashMap<u32, Vec<(Level, Arc<str>)>>,
    /// These enclose the launches of every thread.
    started: FxHashMap<u64, Arc<str>>,
}

#[derive(Default)]
pub struct Enclosing(Mutex<Open>);

impl Enclosing {
    fn open(&self) -> MutexGuard<'_, Open> {
        locked(&self.0)
    }

    #[cold]
    pub fn push(&self, thread: u32, level: Level, name: &[u8]) {
        self.pop(thread, level);
        let pushed = &mut self.open().pushed;
        if pushed.len() < MAX_ENTRIES {
            pushed
                .entry(thread)
                .or_default()
                .push((level, printable(name, MAX_LABEL_BYTES).into()));
        }
    }

    #[cold]
    pub fn pop(&self, thread: u32, level: Level) {
        let pushed = &mut self.open().pushed;
        if let Some(stack) = pushed.get_mut(&thread) {
            stack.retain(|(open, _)| open.stack != level.stack || open.depth < level.depth);
            if stack.is_empty() {
                pushed.remove(&thread);
            }
        }
    }

    #[cold]
    pub fn start(&self, id: u64, name: &[u8]) {
        let started = &mut self.open().started;
        if started.len() < MAX_ENTRIES {
            started.insert(id, printable(name, MAX_LABEL_BYTES).into());
        }
    }

    #[cold]
    pub fn end(&self, id: u64) {
        self.open().started.remove(&id);
    }

    pub fn around(&self, thread: u32) -> Vec<Arc<str>> {
        let open = self.open();
        let pushed = open.pushed.get(&thread).into_iter().flatten().map(|(_, name)| name);
        pushed.chain(open.started.values()).cloned().collect()
    }

    /// Ends go unseen while no filter asks, so what was open then means nothing.
    pub fn clear(&self) {
        *self.open() = Open::default();
    }
}
