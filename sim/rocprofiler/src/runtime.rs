//! HIP calls, as they go through HIP's table and as the sdk reports them.

use crate::contexts::Event;
use crate::functions::{self, MAX_OPERATIONS};
use crate::process::{Phase, RECORDED_TIME, phase};
use crate::roctx;
use crate::submission::submit;
use crate::tables::Table;
use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::violation;
use gputrail_sim_common::workload::{Call, UNSEEN, Work, WorkKind};
use gputrail_sys::dispatch_tables::{self, ARGUMENT_WORDS, HIP_RUNTIME_TABLE, HipFunction, Words};
use gputrail_sys::hip_arguments::{Arguments, CONFIG_STREAM_OFFSET, Stream};
use gputrail_sys::rocprofiler::*;
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Fills what a real call leaves as it was.
const JUNK: u64 = 0xdead;

static TABLE: Table = Table::empty();

/// A call on its way through a tool's wrapper.
#[derive(Clone, Copy)]
struct Passing {
    call: *const Call,
    words: *const Words,
}

thread_local! {
    static PASSING: Cell<Option<Passing>> = const { Cell::new(None) };
}

/// A launch config, with its stream as the last member that we give.
type Config = [u64; CONFIG_STREAM_OFFSET / 8 + 1];

pub fn hand_over_table() {
    TABLE.hand_over(HIP_RUNTIME_TABLE, &[arrive as HipFunction as usize; MAX_OPERATIONS]);
}

pub unsafe extern "C" fn call(call: *const Call) -> bool {
    if phase() == Phase::Initializing {
        violation("a HIP call inside a tool's initialize");
    }
    if let Some(late_tool) = QUIRKS.late_tool {
        let_late_tool_come(late_tool);
    }
    // SAFETY: the program passes a valid call.
    unsafe {
        let call = &*call;
        if call.function == UNSEEN {
            submit(call.work());
            return true;
        }
        set_recorded_time(call, call.start);
        match wrapper_of(call) {
            Some(wrapper) => call_wrapper(wrapper, call),
            None => trace(call),
        }
        set_recorded_time(call, 0);
    }
    true
}

fn let_late_tool_come(at_call: u64) {
    // Relaxed: only the number matters.
    static CALLS: AtomicU64 = AtomicU64::new(0);
    if CALLS.fetch_add(1, Relaxed) + 1 == at_call {
        hand_over_table();
        roctx::hand_over_table();
    }
}

#[inline]
fn set_recorded_time(call: &Call, time: u64) {
    if call.start != 0 {
        RECORDED_TIME.set(time);
    }
}

#[inline]
fn wrapper_of(call: &Call) -> Option<HipFunction> {
    let (kind, operation) = functions::split(call.function);
    let entry = TABLE.get(operation as usize);
    if kind != ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API
        || entry == arrive as HipFunction as usize
    {
        return None;
    }
    // SAFETY: the entry is 0, or a function that a tool has put there.
    unsafe { std::mem::transmute::<usize, Option<HipFunction>>(entry) }
}

/// # Safety
/// The call must be valid.
#[inline(never)]
unsafe fn call_wrapper(wrapper: HipFunction, call: &Call) {
    let mut words: Words = std::array::from_fn(|index| JUNK + index as u64);
    let mut config = Config::default();
    // SAFETY: the caller vouches for the call.
    unsafe { fill(call, &mut words, &mut config) };
    PASSING.set(Some(Passing { call, words: &words }));
    // SAFETY: the words are all that a wrapper may read.
    let result = unsafe { dispatch_tables::call(wrapper, &words) };
    if PASSING.get().is_some() || result as u32 != call.result {
        violation("a wrapper that does not pass a call on, or changes its result");
    }
}

gputrail_sys::hip_function! {
    /// The sdk's function in each of the table's places.
    fn arrive(words) {
        let passing = PASSING.take().unwrap_or_else(|| violation("a HIP call of a tool's own"));
        // SAFETY: `call_wrapper` keeps both alive, and vouches for the call.
        unsafe {
            if words.iter().zip(*passing.words).fold(0, |changed, (&now, then)| changed | now ^ then) != 0 {
                violation("a wrapper that changes a call's arguments");
            }
            trace(&*passing.call);
            JUNK << u32::BITS | u64::from((*passing.call).result)
        }
    }
}

/// # Safety
/// The call must be valid.
#[inline]
unsafe fn trace(call: &Call) {
    let (kind, operation) = functions::split(call.function);
    let event = Event::new(kind, operation);
    let mut data = rocprofiler_callback_tracing_hip_api_data_t {
        size: 120,
        args: [JUNK; 11],
        retval: [JUNK; 3],
    };
    let mut config = Config::default();
    // SAFETY: the caller vouches for the call.
    unsafe {
        if event.contexts != 0 {
            fill(call, &mut data.args, &mut config);
        }
        event.around(&mut data, |data| {
            submit(call.work());
            call.run_body();
            data.retval[0] = JUNK << u32::BITS | u64::from(call.result);
            set_recorded_time(call, call.start + call.duration);
        });
    }
}

/// Sets the arguments that tell of the call's first piece of work. `words` are the call's own if there
/// are `ARGUMENT_WORDS` of them, and else the sdk's union.
///
/// # Safety
/// The call must be valid.
#[inline]
unsafe fn fill<const LENGTH: usize>(call: &Call, words: &mut [u64; LENGTH], config: &mut Config) {
    let (kind, operation) = functions::split(call.function);
    let function = functions::get(kind, operation);
    let Some(&Arguments { stream, count, height, unit, kind, .. }) =
        function.and_then(|function| function.arguments)
    else {
        return;
    };
    let no_work = Work::default();
    // SAFETY: the caller vouches for the call.
    let work = unsafe { call.work() }.first().unwrap_or(&no_work);
    let handle =
        if work.stream == 0 { 0 } else { 0x7f51_3700_0000 + u64::from(work.stream) * 0x140 };
    match stream {
        Some(Stream::Argument { word, .. }) if LENGTH == ARGUMENT_WORDS => words[word] = handle,
        Some(Stream::Argument { offset, .. }) => words[offset / 8] = handle,
        Some(Stream::InConfig) => {
            config[CONFIG_STREAM_OFFSET / 8] = handle;
            words[0] = config.as_ptr() as u64;
        }
        None => {}
    }
    if let Some((_, offset)) = count {
        words[offset / 8] = work.bytes / unit;
    }
    if let Some(offset) = height {
        words[offset / 8] = 1;
    }
    if let Some(offset) = kind {
        let direction = match work.kind {
            WorkKind::HostToHost => 0,
            WorkKind::HostToDevice | WorkKind::PageableToDevice => 1,
            WorkKind::DeviceToHost | WorkKind::DeviceToPageable => 2,
            _ => 3,
        };
        words[offset / 8] = JUNK << u32::BITS | direction;
    }
}
