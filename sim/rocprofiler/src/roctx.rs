//! ROCTx calls, as they go through ROCTx's table and as the sdk reports them.

use crate::contexts::{Event, INNERMOST};
use crate::process::{Phase, phase};
use crate::tables::Table;
use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::workload::Annotation;
use gputrail_sim_common::{thread_id, violation};
use gputrail_sys::dispatch_tables::*;
use gputrail_sys::rocprofiler::*;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::mem::transmute;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, Once};

static TABLE: Table = Table::empty();
/// By ROCTx's id: the started ranges that the range service has given an id.
static RANGES: Mutex<BTreeMap<u64, Event>> = Mutex::new(BTreeMap::new());

/// Stands for the sdk's stack of ids, which is destroyed with the other thread-local variables.
struct Stack;

impl Drop for Stack {
    fn drop(&mut self) {}
}

thread_local! {
    static STACK: Stack = const { Stack };
}

pub fn hand_over_table() {
    let mut functions = [0; ROCTX_FUNCTIONS];
    functions[ROCTX_MARK] = mark as RoctxMark as usize;
    functions[ROCTX_PUSH] = push as RoctxPush as usize;
    functions[ROCTX_POP] = pop as RoctxPop as usize;
    functions[ROCTX_START] = start as RoctxStart as usize;
    functions[ROCTX_STOP] = stop as RoctxStop as usize;
    TABLE.hand_over(ROCTX_CORE_TABLE, &functions);
}

/// What ROCTx does at its first call. Gives the calling thread's id.
#[unsafe(no_mangle)]
pub extern "C" fn gputrail_sim_start_roctx() -> u32 {
    static STARTED: Once = Once::new();
    if phase() < Phase::Running {
        violation("a ROCTx call inside a tool's initialize");
    }
    STARTED.call_once(hand_over_table);
    thread_id()
}

/// # Safety
/// `text` must be null or a C string.
#[inline]
pub unsafe fn annotate(what: Annotation, text: *const c_char, id: u64) -> u64 {
    if TABLE.get(ROCTX_STOP) == 0 {
        gputrail_sim_start_roctx();
    }
    // SAFETY: each of the table's places holds a function of its type.
    unsafe {
        match what {
            Annotation::Mark => transmute::<usize, RoctxMark>(TABLE.get(ROCTX_MARK))(text),
            Annotation::Push => {
                transmute::<usize, RoctxPush>(TABLE.get(ROCTX_PUSH))(text);
            }
            Annotation::Pop => {
                transmute::<usize, RoctxPop>(TABLE.get(ROCTX_POP))();
            }
            Annotation::Start => {
                return transmute::<usize, RoctxStart>(TABLE.get(ROCTX_START))(text);
            }
            Annotation::End => transmute::<usize, RoctxStop>(TABLE.get(ROCTX_STOP))(id),
            Annotation::NameThread => {
                let naming = ROCPROFILER_MARKER_NAME_API_ID_roctxNameOsThread;
                let event = Event::new(ROCPROFILER_CALLBACK_TRACING_MARKER_NAME_API, naming);
                event.around(&mut payload(text as u64), |_| {});
            }
        }
    }
    0
}

fn payload(argument: u64) -> rocprofiler_callback_tracing_marker_api_data_t {
    rocprofiler_callback_tracing_marker_api_data_t { size: 32, args: [argument, 0], retval: 0 }
}

#[inline]
fn report(operation: u32, argument: u64, result: u64) {
    let event = Event::new(ROCPROFILER_CALLBACK_TRACING_MARKER_CORE_API, operation);
    event.around(&mut payload(argument), |data| data.retval = result);
}

extern "C-unwind" fn mark(text: *const c_char) {
    report(ROCPROFILER_MARKER_CORE_API_ID_roctxMarkA, text as u64, 0);
}

extern "C-unwind" fn push(text: *const c_char) -> c_int {
    report(ROCPROFILER_MARKER_CORE_API_ID_roctxRangePushA, text as u64, 0);
    0
}

extern "C-unwind" fn pop() -> c_int {
    report(ROCPROFILER_MARKER_CORE_API_ID_roctxRangePop, 0, 0);
    0
}

/// Under the range service, the range's id stays on this thread's stack.
extern "C-unwind" fn start(text: *const c_char) -> u64 {
    // Relaxed: only the number matters.
    static STARTED: AtomicU64 = AtomicU64::new(0);
    let range = STARTED.fetch_add(1, Relaxed) + 1;
    let event = Event::new(
        ROCPROFILER_CALLBACK_TRACING_MARKER_CORE_RANGE_API,
        ROCPROFILER_MARKER_CORE_RANGE_API_ID_roctxProcessRangeA,
    );
    if event.contexts != 0 {
        // A thread that is ending already would have crashed in any traced call.
        let _ = STACK.try_with(|_| ());
        INNERMOST.set(event.id);
        event.once(ROCPROFILER_CALLBACK_PHASE_ENTER, &payload(text as u64), &[]);
        RANGES.lock().unwrap().insert(range, event);
    }
    report(ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStartA, text as u64, range);
    range
}

extern "C-unwind" fn stop(range: u64) {
    let event = RANGES.lock().unwrap().remove(&range);
    report(ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStop, range, 0);
    if let Some(event) = event {
        if STACK.try_with(|_| ()).is_err() {
            violation("stopping a range after its thread's stack of ids is destroyed");
        }
        event.once(ROCPROFILER_CALLBACK_PHASE_EXIT, &payload(range), &[]);
        event.pop_id();
    }
}

pub fn warn_of_dangling_ids() {
    if QUIRKS.dangling {
        for event in RANGES.lock().unwrap().values() {
            eprintln!("gputrail-sim: the id {} of thread {} dangles", event.id, event.thread);
        }
    }
}
