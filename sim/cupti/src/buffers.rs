//! The tool's buffers, from request to completion.

use crate::clock;
use crate::layouts::stride;
use crate::{Context, SETTINGS, inside, version};
use gputrail_sim_common::memory::{prefetch_after, touched_list};
use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::{spawn, time, violation};
use gputrail_sys::cupti::*;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, LazyLock, Mutex, Once};
use std::time::Duration;

const CUDA_12_9: u32 = 27;
const CUDA_13_0: u32 = 130_000;
/// Kept free for the record of an unknown kind.
const SLACK: usize = 40;
/// The worker polls while buffers keep coming, so that launches make no system call of ours.
const NAP: Duration = Duration::from_millis(4);
const NAPS_BEFORE_SLEEP: u32 = 50;
/// This many closed buffers cut a nap short.
const BACKLOG: usize = 32;

// Relaxed throughout: the counts and flags guard no memory.
pub static DROPPED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
pub struct Unfinished {
    pub due: u64,
    /// The ticket that gives its end, and the one that gives its start. A graph's differ.
    pub ticket: u32,
    pub start_ticket: u32,
    /// Where its record has its times.
    pub times_offset: usize,
    /// Its start and end. The record gets them only once it has finished.
    pub times: [u64; 2],
}

struct Buffer {
    address: usize,
    size: usize,
    used: usize,
    /// Where the first record of the second half begins.
    middle: usize,
    /// Each piece of work, by its record's offset.
    work: Vec<(usize, Unfinished)>,
    due: u64,
}

type Slot = Arc<Mutex<Option<Buffer>>>;
type Callbacks = (CUpti_BuffersCallbackRequestFunc, CUpti_BuffersCallbackCompleteFunc);

static CALLBACKS: Mutex<Callbacks> = Mutex::new((None, None));
static SLOTS: Mutex<Vec<Slot>> = Mutex::new(Vec::new());
/// Buffers that take no more records, and wait for their work and then for the worker.
static CLOSED: Mutex<Vec<Buffer>> = Mutex::new(Vec::new());
static WAKE: Condvar = Condvar::new();
/// Changed only under the lock of `CLOSED`, which orders it.
static ASLEEP: AtomicBool = AtomicBool::new(false);
/// Lists are used again, so that a benchmark can count the tool's allocations.
static SPARE_LISTS: Mutex<Vec<Vec<(usize, Unfinished)>>> = Mutex::new(Vec::new());

fn new_slot() -> Slot {
    let slot = Slot::default();
    SLOTS.lock().unwrap().push(slot.clone());
    slot
}

static SHARED_SLOT: LazyLock<Slot> = LazyLock::new(new_slot);
thread_local! {
    static OWN_SLOT: Slot = new_slot();
}

pub fn register(
    request: CUpti_BuffersCallbackRequestFunc,
    complete: CUpti_BuffersCallbackCompleteFunc,
) {
    static WORKER: Once = Once::new();
    *CALLBACKS.lock().unwrap() = (request, complete);
    WORKER.call_once(|| {
        let mut lists = SPARE_LISTS.lock().unwrap();
        lists.resize_with(512 - BACKLOG, || Vec::with_capacity(1024));
        // The last are taken first.
        lists.resize_with(512, || touched_list(1024));
        CLOSED.lock().unwrap().reserve(512);
        spawn("sim-cupti", work);
    });
}

pub fn is_registered() -> bool {
    CALLBACKS.lock().unwrap().0.is_some()
}

fn request() -> Option<Buffer> {
    let (mut address, mut size, mut max_records) = (std::ptr::null_mut(), 0, 0);
    let request = CALLBACKS.lock().unwrap().0?;
    // SAFETY: the tool registered this function.
    inside(Context::OtherCallback, || unsafe {
        request(&mut address, &mut size, &mut max_records)
    });
    if address.is_null() && version() < CUDA_12_9 {
        violation("declining a buffer, which can crash CUPTI before 12.9");
    }
    if !(address as usize).is_multiple_of(8) {
        violation("a buffer that is not 8-byte aligned");
    }
    let work = || SPARE_LISTS.lock().unwrap().pop().unwrap_or_default();
    let mut buffer = (!address.is_null()).then(|| Buffer {
        address: address as usize,
        size,
        used: 0,
        middle: 0,
        work: work(),
        due: 0,
    })?;
    if !SETTINGS.zeroed_buffers.load(Relaxed) {
        buffer.bytes().fill(0);
    }
    Some(buffer)
}

/// `fill` is given a record of zeros, in its place in the buffer.
///
/// # Safety
/// `T` must be the struct of `kind`.
#[inline]
pub unsafe fn write<T>(
    kind: CUpti_ActivityKind,
    unfinished: Option<Unfinished>,
    fill: impl FnOnce(&mut T),
) {
    static RECORDS: AtomicU64 = AtomicU64::new(0);
    if QUIRKS.drop.is_some_and(|every| (RECORDS.fetch_add(1, Relaxed) + 1).is_multiple_of(every)) {
        DROPPED.fetch_add(1, Relaxed);
        return;
    }
    let length = stride(kind).expect("a kind that we write");
    let is_shared = SETTINGS.shared_buffer.load(Relaxed) || version() < CUDA_13_0;
    let own = if is_shared { None } else { OWN_SLOT.try_with(Slot::clone).ok() };
    let mut slot = own.as_ref().unwrap_or_else(|| &SHARED_SLOT).lock().unwrap();
    if slot.as_ref().is_none_or(|buffer| buffer.used + length + SLACK > buffer.size) {
        replace(&mut slot);
    }
    match slot.as_mut() {
        // SAFETY: zeros are a valid record, buffers and strides are 8-byte aligned, and a release's
        // record is never shorter than its struct.
        Some(buffer) => fill(unsafe { &mut *buffer.append(length, unfinished).cast() }),
        None => {
            DROPPED.fetch_add(1, Relaxed);
        }
    }
}

#[cold]
fn replace(slot: &mut Option<Buffer>) {
    if let Some(full) = slot.take() {
        close(full);
    }
    *slot = request();
}

fn close(buffer: Buffer) {
    let mut closed = CLOSED.lock().unwrap();
    closed.push(buffer);
    if ASLEEP.swap(false, Relaxed) || closed.len() == BACKLOG {
        WAKE.notify_one();
    }
}

impl Buffer {
    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the tool has lent us this memory until we complete the buffer.
        unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, self.size) }
    }

    /// Gives the place of the next record.
    #[inline]
    fn append(&mut self, length: usize, unfinished: Option<Unfinished>) -> *mut u8 {
        let offset = self.used;
        let place = &mut self.bytes()[offset..offset + length];
        prefetch_after(place.as_ptr(), length);
        if place.as_chunks().0.iter().fold(0, |any, &word| any | u64::from_ne_bytes(word)) != 0 {
            violation("a buffer that was promised zeroed, and is not");
        }
        let place = place.as_mut_ptr();
        self.used += length;
        if self.middle == 0 && offset > self.size / 2 {
            self.middle = offset;
        }
        if let Some(unfinished) = unfinished {
            self.work.push((offset, unfinished));
            self.due = self.due.max(unfinished.due);
        }
        place
    }

    /// Gives new times, and a new `due`, to the work for which `change` has some.
    fn retime(&mut self, change: impl Fn(Unfinished) -> Option<([u64; 2], u64)>) {
        for (_, unfinished) in &mut self.work {
            if let Some((times, due)) = change(*unfinished) {
                *unfinished = Unfinished { due, ticket: 0, times, ..*unfinished };
            }
        }
        self.due = self.work.iter().map(|(_, unfinished)| unfinished.due).max().unwrap_or(0);
    }

    /// Writes the times of the work that has finished by `now` into its records.
    fn write_times(&mut self, now: u64) {
        let work = std::mem::take(&mut self.work);
        for (offset, finished) in work.iter().filter(|(_, work)| work.due <= now) {
            let times = finished.times.map(u64::to_ne_bytes);
            self.bytes()[offset + finished.times_offset..][..16]
                .copy_from_slice(times.as_flattened());
        }
        self.work = work;
    }

    fn complete(mut self) {
        static FIRST: AtomicBool = AtomicBool::new(true);
        self.write_times(u64::MAX);
        let (mut used, middle) = (self.used, self.middle);
        // Records have no promised order.
        self.bytes()[..used].rotate_left(middle);
        if FIRST.swap(false, Relaxed) {
            if QUIRKS.unknown_kind {
                self.bytes()[used] = 250;
                used += SLACK;
            }
            used -= if QUIRKS.cut { 8 } else { 0 };
        }
        let complete = CALLBACKS.lock().unwrap().1.filter(|_| !SETTINGS.finalized.load(Relaxed));
        if let Some(complete) = complete {
            // SAFETY: the tool registered this function, and lent this buffer.
            inside(Context::OtherCallback, || unsafe {
                complete(std::ptr::null_mut(), 0, self.address as *mut u8, self.size, used)
            });
        }
        self.work.clear();
        SPARE_LISTS.lock().unwrap().push(self.work);
    }
}

/// CUPTI's worker returns the buffers that are closed and finished, the newest first.
fn work() {
    let (mut finished, mut idle_naps) = (Vec::new(), NAPS_BEFORE_SLEEP);
    loop {
        let mut closed = CLOSED.lock().unwrap();
        let now = time::now();
        finished.extend(closed.extract_if(.., |buffer| buffer.due <= now));
        if !finished.is_empty() {
            drop(closed);
            for buffer in finished.drain(..).rev() {
                buffer.complete();
            }
            idle_naps = 0;
        } else if let Some(due) = closed.iter().map(|buffer| buffer.due).min() {
            drop(WAKE.wait_timeout(closed, Duration::from_nanos(due - now).clamp(NAP / 4, NAP)));
        } else if idle_naps < NAPS_BEFORE_SLEEP {
            idle_naps += 1;
            drop(WAKE.wait_timeout(closed, NAP));
        } else {
            ASLEEP.store(true, Relaxed);
            drop(WAKE.wait_while(closed, |_| ASLEEP.load(Relaxed)));
        }
    }
}

fn each_buffer(mut visit: impl FnMut(&mut Buffer)) {
    let slots = SLOTS.lock().unwrap().clone();
    for slot in slots {
        if let Some(buffer) = slot.lock().unwrap().as_mut() {
            visit(buffer);
        }
    }
    for buffer in CLOSED.lock().unwrap().iter_mut() {
        visit(buffer);
    }
}

/// Keeps back every buffer with unfinished work, unless forced: that work then has no end, and no
/// start either if it has not begun.
pub fn flush(forced: bool) {
    let now = time::now();
    let ready = |buffer: &mut Buffer| forced || buffer.due <= now;
    let mut buffers: Vec<_> = CLOSED.lock().unwrap().extract_if(.., ready).collect();
    let slots = SLOTS.lock().unwrap().clone();
    buffers.extend(slots.into_iter().filter_map(|slot| slot.lock().unwrap().take_if(ready)));
    SLOTS
        .lock()
        .unwrap()
        .retain(|slot| Arc::strong_count(slot) > 1 || slot.lock().unwrap().is_some());
    for buffer in buffers.iter_mut().filter(|buffer| buffer.due > now) {
        let tool_now = now + clock::to_tool_clock(clock::timestamp());
        let so_far = |start| [if start <= tool_now { start } else { 0 }, 0];
        buffer.retime(|work| (work.due > now).then(|| (so_far(work.times[0]), 0)));
    }
    if !QUIRKS.times_at_return {
        each_buffer(|buffer| buffer.write_times(now));
    }
    // One completion comes only after the flush has returned.
    let late = buffers.pop();
    for buffer in buffers.into_iter().rev() {
        buffer.complete();
    }
    if let Some(buffer) = late {
        close(Buffer { due: time::now() + 1_000_000, ..buffer });
        WAKE.notify_one();
    }
}

pub unsafe extern "C" fn finish(times: *const [u64; 2], count: usize) {
    // SAFETY: the program passes `count` pairs.
    let times = unsafe { std::slice::from_raw_parts(times, count) };
    let offset = clock::to_tool_clock(clock::timestamp());
    let times_of = |ticket: u32| times.get((ticket as usize).checked_sub(1)?);
    let lookup = |work: Unfinished| {
        let &[_, end] = times_of(work.ticket)?;
        let start = times_of(work.start_ticket).map_or(work.times[0], |[start, _]| start + offset);
        Some(([start, work.times[1].max(end + offset)], end))
    };
    each_buffer(|buffer| buffer.retime(lookup));
}

/// A context's timing data goes with it.
pub fn discard_device_records() {
    each_buffer(|buffer| buffer.retime(|_| Some(([0, 0], 0))));
}
