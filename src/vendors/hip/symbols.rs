//! The kernels of the code objects that are loaded. A dispatch names its kernel only by id, and the
//! sdk tells each name once, so these are kept with no session too.

use crate::backend::Delivery;
use crate::host::clock::SECOND;
use crate::tap;
use crossbeam_channel::{Receiver, Sender, unbounded};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicPtr, Ordering};

/// Beyond this many waiting, a name is dropped and its kernel is shown by its id.
const QUEUE_EVENTS: usize = 1 << 15;
/// A dormant ingest does not poll, so it is woken when this many wait.
const WAKE_EVERY: usize = 256;
/// A kernel's record can arrive after its code is unloaded.
const GRACE: u64 = SECOND;
const MAX_UNLOADING: usize = 4096;

pub struct Symbol {
    pub id: u64,
    pub code_object: u64,
    pub name: Box<[u8]>,
    pub static_shared: u32,
    /// Vector, accumulation and scalar.
    pub registers: Option<[u32; 3]>,
}

pub enum Event {
    Loaded(Box<Symbol>),
    Unloaded(u64),
}

/// Replaced in a forked child, which may have caught the old one in the middle of a send.
static QUEUE: AtomicPtr<(Sender<Event>, Receiver<Event>)> = AtomicPtr::new(std::ptr::null_mut());

pub fn open() {
    // `send` keeps the bound: a bounded channel would touch all its slots now, at load.
    // Release publishes the channel to `queue`.
    QUEUE.store(Box::into_raw(Box::new(unbounded())), Ordering::Release);
}

fn queue() -> Option<&'static (Sender<Event>, Receiver<Event>)> {
    // SAFETY: it is null or leaked by `open`, whose Release this Acquire pairs with.
    unsafe { QUEUE.load(Ordering::Acquire).as_ref() }
}

pub fn close_after_fork() {
    // Relaxed: the child has one thread.
    QUEUE.store(std::ptr::null_mut(), Ordering::Relaxed);
}

pub fn send(event: Event) {
    if let (Some(tap), Some((sender, _))) = (tap::current(), queue())
        && sender.len() < QUEUE_EVENTS
        && sender.try_send(event).is_ok()
        && sender.len() >= WAKE_EVERY
        && tap.deliveries.is_empty()
    {
        let _ = tap.deliveries.try_send(Delivery::Poll);
    }
}

#[derive(Default)]
pub struct Symbols {
    by_id: FxHashMap<u64, Box<Symbol>>,
    by_object: FxHashMap<u64, Vec<u64>>,
    unloading: VecDeque<(u64, u64)>,
}

impl Symbols {
    pub fn get(&self, id: u64) -> Option<&Symbol> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    pub fn refresh(&mut self, now: u64) {
        // Before the new events, so that an unloaded object outlives at least one reading of the lanes.
        while let Some(&(since, object)) = self.unloading.front()
            && (now > since + GRACE || self.unloading.len() > MAX_UNLOADING)
        {
            self.unloading.pop_front();
            self.by_object
                .remove(&object)
                .into_iter()
                .flatten()
                .for_each(|id| _ = self.by_id.remove(&id));
        }
        let Some((_, events)) = queue() else { return };
        for event in events.try_iter().take(QUEUE_EVENTS) {
            match event {
                Event::Loaded(symbol) => {
                    self.by_object.entry(symbol.code_object).or_default().push(symbol.id);
                    self.by_id.insert(symbol.id, symbol);
                }
                Event::Unloaded(object) => self.unloading.push_back((now, object)),
            }
        }
    }
}
