//! Work in flight, and HSA's handler thread, which reports it when it ends.

use crate::contexts::{Event, MAX_LISTENERS};
use crate::counters::services::Counted;
use crate::process::{IS_HANDLER, completes_by_batch, version};
use gputrail_sim_common::memory::{prefetch_after, touched_list};
use gputrail_sim_common::spawn;
use gputrail_sim_common::time::{self, Timing};
use gputrail_sys::rocprofiler::*;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

/// A real queue is finite too, and a launch waits when it is full.
const MAX_IN_FLIGHT: usize = 4096;
/// The handler polls, so that launches make no system call of ours. A thread that waits for it cuts
/// its nap short.
const NAP: Duration = Duration::from_millis(1);
/// Naps with nothing to do, after which the handler sleeps until it is woken.
const NAPS_BEFORE_SLEEP: u32 = 40;
const POLL: Duration = Duration::from_micros(100);

#[derive(Clone, Copy)]
pub enum Payload {
    Dispatch(rocprofiler_kernel_dispatch_info_t),
    Copy(rocprofiler_callback_tracing_memory_copy_data_t),
}

#[derive(Clone, Copy)]
pub struct InFlight {
    pub event: Event,
    pub external: [u64; MAX_LISTENERS],
    pub payload: Payload,
    pub timing: Timing,
    pub ticket: u32,
    /// The highest ticket in its batch. It is not due before that has its times.
    pub last_ticket: u32,
    /// Whether it ends its batch. Work that is in no batch is one by itself.
    pub is_last: bool,
    pub counted: Option<Counted>,
}

#[derive(Default)]
struct State {
    in_flight: Vec<InFlight>,
    /// No work in flight is due later.
    last_due: u64,
    reporting: bool,
    has_handler: bool,
    asleep: bool,
}

#[derive(Default)]
struct Queue {
    state: Mutex<State>,
    wake: Condvar,
}

static FIRST_PROCESS: Queue = Queue {
    state: Mutex::new(State {
        in_flight: Vec::new(),
        last_due: 0,
        reporting: false,
        has_handler: false,
        asleep: false,
    }),
    wake: Condvar::new(),
};
/// Relaxed: it changes only in a forked child, while that has one thread.
static QUEUE: AtomicPtr<Queue> = AtomicPtr::new(std::ptr::from_ref(&FIRST_PROCESS).cast_mut());

fn queue() -> &'static Queue {
    // SAFETY: it points to a static or a leaked value.
    unsafe { &*QUEUE.load(Relaxed) }
}

#[inline]
fn state() -> MutexGuard<'static, State> {
    queue().state.lock().unwrap()
}

pub fn in_forked_child() {
    QUEUE.store(Box::into_raw(Box::default()), Relaxed);
}

#[inline(always)]
pub fn submit(work: InFlight) {
    add(&[work]);
}

/// Its kernels are due when the last of them is.
pub fn submit_batch(mut batch: Vec<InFlight>) {
    let Some(due) = batch.iter().map(|work| work.timing.due).max() else { return };
    let last_ticket = batch.iter().map(|work| work.ticket).max().unwrap_or(0);
    let last = batch.len() - 1;
    for (index, work) in batch.iter_mut().enumerate() {
        work.timing.due = due;
        work.last_ticket = last_ticket;
        work.is_last = index == last;
    }
    add(&batch);
}

#[inline(always)]
fn add(batch: &[InFlight]) {
    let work = &batch[0];
    let mut state = state();
    while state.in_flight.len() >= MAX_IN_FLIGHT && work.last_ticket == 0 {
        drop(state);
        hurry_handler();
        state = self::state();
    }
    if !std::mem::replace(&mut state.has_handler, true) {
        state.in_flight = touched_list(MAX_IN_FLIGHT);
        spawn("sim-hsa", handle);
    }
    state.last_due = state.last_due.max(work.timing.due);
    prefetch_after(state.in_flight.as_ptr_range().end.cast(), size_of::<InFlight>());
    state.in_flight.extend_from_slice(batch);
    if std::mem::take(&mut state.asleep) {
        queue().wake.notify_one();
    }
}

fn hurry_handler() {
    queue().wake.notify_one();
    std::thread::sleep(POLL);
}

/// How many batches can be waited for at once. Any later one is not reported, however long it is over.
fn waiters() -> usize {
    let variable = |name| std::env::var(name).ok();
    let is_off = variable("ROCPROFILER_QUEUE_INTERPOSITION").is_some_and(|value| value == "0");
    if !completes_by_batch() || version() >= 10_402 || is_off {
        return usize::MAX;
    }
    let threads = variable("ROCPROFILER_ASYNC_SIGNAL_HANDLER_THREADS");
    threads.and_then(|count| count.parse().ok()).unwrap_or(4)
}

fn handle() {
    let waiters = waiters();
    IS_HANDLER.set(true);
    let mut finished = touched_list(MAX_IN_FLIGHT);
    let mut idle_naps = 0;
    let mut state = state();
    loop {
        idle_naps = if state.in_flight.is_empty() { idle_naps + 1 } else { 0 };
        state.asleep = idle_naps > NAPS_BEFORE_SLEEP;
        state = queue().wake.wait_while(state, |state| state.asleep).unwrap();
        let now = time::now();
        if state.last_due <= now {
            // The usual case, in which launches hardly wait for the lock.
            std::mem::swap(&mut finished, &mut state.in_flight);
        } else {
            let mut free_waiters = waiters;
            finished.extend(state.in_flight.extract_if(.., |work| {
                let is_reported = work.timing.due <= now && free_waiters > 0;
                if !is_reported && work.is_last && matches!(work.payload, Payload::Dispatch(_)) {
                    free_waiters = free_waiters.saturating_sub(1);
                }
                is_reported
            }));
            state.last_due = state.in_flight.iter().map(|work| work.timing.due).max().unwrap_or(0);
        }
        state.reporting = true;
        drop(state);
        for work in &finished {
            report(work);
        }
        finished.clear();
        state = self::state();
        state.reporting = false;
        if state.in_flight.len() < MAX_IN_FLIGHT / 2 || state.last_due > time::now() {
            state = queue().wake.wait_timeout(state, NAP).unwrap().0;
        }
    }
}

/// As long as the sdk's struct, which has room to grow.
#[repr(C)]
pub struct Dispatch(rocprofiler_callback_tracing_kernel_dispatch_data_t, [u8; 56]);

impl Dispatch {
    pub fn new(
        dispatch_info: rocprofiler_kernel_dispatch_info_t,
        start_timestamp: u64,
        end_timestamp: u64,
    ) -> Self {
        let size = size_of::<Self>() as u64;
        Self(
            rocprofiler_callback_tracing_kernel_dispatch_data_t {
                size,
                start_timestamp,
                end_timestamp,
                dispatch_info,
            },
            [0; 56],
        )
    }
}

#[repr(C)]
pub struct Copy(pub rocprofiler_callback_tracing_memory_copy_data_t, pub [u64; 2]);

fn report(work: &InFlight) {
    let Timing { start: start_timestamp, end: end_timestamp, .. } = work.timing;
    match work.payload {
        Payload::Dispatch(dispatch_info) => {
            // A kernel's values may come before its record, or after.
            let report_values = |is_first: bool| {
                let counted =
                    work.counted.filter(|_| is_first == (dispatch_info.dispatch_id % 2 == 0));
                if let Some(counted) = counted {
                    counted.report(dispatch_info, work.timing);
                }
            };
            report_values(true);
            let data = Dispatch::new(dispatch_info, start_timestamp, end_timestamp);
            work.event.once(ROCPROFILER_CALLBACK_PHASE_NONE, &data, &work.external);
            report_values(false);
        }
        Payload::Copy(data) => {
            let data = rocprofiler_callback_tracing_memory_copy_data_t {
                start_timestamp,
                end_timestamp,
                ..data
            };
            work.event.once(ROCPROFILER_CALLBACK_PHASE_EXIT, &Copy(data, [0; 2]), &work.external);
        }
    }
}

pub unsafe extern "C" fn finish(times: *const [u64; 2], count: usize) {
    // SAFETY: the program passes `count` pairs.
    let times = unsafe { std::slice::from_raw_parts(times, count) };
    let times_of = |ticket: u32| times.get((ticket as usize).checked_sub(1)?).copied();
    for work in &mut state().in_flight {
        let Some([_, last_end]) = times_of(work.last_ticket) else { continue };
        if let Some(own) = times_of(work.ticket) {
            work.timing = Timing::between(own);
        }
        work.timing.due = last_end;
        work.ticket = 0;
        work.last_ticket = 0;
    }
}

/// Waits until the tools have been told of all work that is due by `time`.
fn wait_for_handler(time: u64) {
    let busy = |state: MutexGuard<State>| {
        (state.in_flight.iter().any(|work| work.timing.due <= time), state.reporting)
    };
    while busy(state()).0 {
        hurry_handler();
    }
    while busy(state()).1 {
        std::thread::sleep(POLL);
    }
}

pub extern "C" fn synchronize() {
    time::synchronize();
    wait_for_handler(time::now());
}

/// Before 1.3 the real sdk waits without a limit. Work that will never end is not waited for here.
pub fn drain_at_exit() {
    let last = state()
        .in_flight
        .iter()
        .filter(|work| work.last_ticket == 0)
        .map(|work| work.timing.due)
        .max();
    wait_for_handler(last.unwrap_or(0));
}

/// From 1.3 the waiters quit at exit, and report the kernels that still run with times of their own making.
pub fn give_up_at_exit() {
    let now = time::now();
    for work in state().in_flight.iter_mut().filter(|work| work.timing.due > now) {
        if let Payload::Dispatch(_) = work.payload {
            work.timing = Timing::between([now - 1, now]);
        }
    }
    drain_at_exit();
    wait_for_handler(now);
}
