//! The kernels of the code objects that are loaded. A dispatch names its kernel only by id, and the
//! sdk tells each name once, so these are kept with no session too.

use crate::pipeline::backend::Delivery;
use crate::sync::Published;
use crate::tap;
use crossbeam_channel::{Receiver, Sender, unbounded};
use gputrail_model::time::SECOND;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};

/// Beyond this many waiting, a name is dropped and its kernel is shown by its id.
const QUEUE_EVENTS: usize = 1 << 15;
/// A dormant ingest does not poll, so it is woken when this many wait.
const WAKE_EVERY: usize = 256;
/// A kernel's record can arrive after its code is unloaded.
const GRACE: u64 = SECOND;
/// What a symbol costs beyond its name, in the queue or in the tables.
const ENTRY_BYTES: usize = 192;

pub struct Symbol {
    pub id: u64,
    pub code_object: u64,
    pub name: Box<[u8]>,
    pub static_shared: u32,
    pub registers: Option<Registers>,
}

#[derive(Clone, Copy)]
pub struct Registers {
    pub vector: u32,
    pub accumulation: u32,
    pub scalar: u32,
}

/// HIP carries out some copies and all memsets with kernels of its own.
#[derive(Clone, Copy)]
pub enum Builtin {
    Copy,
    Memset,
}

impl Builtin {
    pub fn named(name: &[u8]) -> Option<Self> {
        match name.strip_prefix(b"__amd_rocclr_")? {
            rest if rest.starts_with(b"copy") => Some(Self::Copy),
            rest if rest.starts_with(b"fill") => Some(Self::Memset),
            _ => None,
        }
    }
}

pub enum Event {
    Loaded(Box<Symbol>),
    Unloaded(u64),
}

struct Queue {
    sender: Sender<Event>,
    events: Receiver<Event>,
    /// How many of the events are unloads. Relaxed: it guards no memory.
    unloads: AtomicUsize,
}

/// Where the threads that load code leave their news for ingest.
pub struct Inbox(Published<Queue>);

impl Inbox {
    pub const fn closed() -> Self {
        Self(Published::empty())
    }

    pub fn open(&self) {
        // `send` keeps the bound: a bounded channel would touch all its slots now, at load.
        let (sender, events) = unbounded();
        self.0.set(Box::leak(Box::new(Queue { sender, events, unloads: AtomicUsize::new(0) })));
    }

    /// A forked child may have caught the queue in the middle of a send, so it opens another.
    pub fn close_after_fork(&self) {
        self.0.clear();
    }

    pub fn send(&self, event: Event) {
        let Some(tap) = tap::current() else { return };
        let Some(Queue { sender, unloads, .. }) = self.0.get() else { return };
        if sender.len() >= QUEUE_EVENTS {
            return;
        }
        if let Event::Unloaded(_) = event {
            unloads.fetch_add(1, Ordering::Relaxed);
        } else if unloads.load(Ordering::Relaxed) > tap.memory.unloaded_kernels() / ENTRY_BYTES {
            // What waits is mostly the names of code that is gone, and those count against the cap.
            return;
        }
        let is_sent = sender.try_send(event).is_ok();
        let is_piling_up = is_sent && sender.len() >= WAKE_EVERY && tap.deliveries.is_empty();
        // With no memory for the actors, the names wait here up to their bound.
        if is_piling_up && tap.wake().is_ok() {
            let _ = tap.deliveries.try_send(Delivery::Poll);
        }
    }
}

struct Unloading {
    since: u64,
    object: u64,
    bytes: usize,
}

/// Trees, since a hash table keeps the size of the largest burst, and more.
#[derive(Default)]
pub struct Symbols {
    by_id: BTreeMap<u64, Box<Symbol>>,
    /// Each code object with each of its symbols' ids.
    objects: BTreeSet<(u64, u64)>,
    unloading: VecDeque<Unloading>,
    unloading_bytes: usize,
    budget: usize,
}

fn symbols_of(object: u64) -> std::ops::RangeInclusive<(u64, u64)> {
    (object, 0)..=(object, u64::MAX)
}

impl Symbols {
    /// `budget` is the bytes that are kept for code that is unloaded.
    pub fn new(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    pub fn get(&self, id: u64) -> Option<&Symbol> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    /// Called before `receive`, so that an unloaded object outlives at least one reading of the lanes.
    pub fn expire(&mut self, now: u64) {
        while let Some(gone) = self
            .unloading
            .pop_front_if(|oldest| now > oldest.since + GRACE || self.unloading_bytes > self.budget)
        {
            self.unloading_bytes -= gone.bytes;
            for (_, id) in self.objects.extract_if(symbols_of(gone.object), |_| true) {
                self.by_id.remove(&id);
            }
        }
    }

    pub fn receive(&mut self, inbox: &Inbox, now: u64) {
        let Some(queue) = inbox.0.get() else { return };
        let mut unloads = 0;
        for event in queue.events.try_iter().take(queue.events.len()) {
            match event {
                Event::Loaded(symbol) => {
                    self.objects.insert((symbol.code_object, symbol.id));
                    self.by_id.insert(symbol.id, symbol);
                }
                Event::Unloaded(object) => {
                    unloads += 1;
                    self.unload(object, now);
                }
            }
        }
        queue.unloads.fetch_sub(unloads, Ordering::Relaxed);
    }

    fn unload(&mut self, object: u64, since: u64) {
        let symbols = self.objects.range(symbols_of(object)).filter_map(|&(_, id)| self.get(id));
        let bytes = symbols.map(|symbol| symbol.name.len() + ENTRY_BYTES).sum();
        if bytes > 0 {
            self.unloading_bytes += bytes;
            self.unloading.push_back(Unloading { since, object, bytes });
        }
    }
}
