//! The wrappers of HIP's calls. All are alike: each passes on its arguments as they lie in registers and
//! on the stack, so none needs to know its function's signature.

use super::anchor;
use crate::host::threads::contained;
use crate::tap::{self, Entered, ThisThread, this_thread};
use crate::vendors::hip::calls::{Given, push_call};
use crate::vendors::hip::functions::Operation;
use crate::vendors::hip::state::{HIP, Setup};
use crate::vendors::hip::wrappers::wrapped::Wrapped;
use gputrail_model::interest::Interest;
use gputrail_sys::dispatch_tables::{self, HipFunction, Words};
use gputrail_sys::rocprofiler::ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API;

const ROW_LENGTH: usize = 16;
pub const WRAPPERS: usize = ROW_LENGTH * ROW_LENGTH;
/// `hipErrorUnknown`.
const UNKNOWN_ERROR: u64 = 999;

gputrail_sys::hip_function! {
    /// A table's entry gets no argument of ours, so each wrapper is a function of its own.
    fn numbered<const ROW: usize, const COLUMN: usize>(words) {
        // SAFETY: the words are the arguments for the function whose place this wrapper has taken.
        unsafe { pass_on(ROW * ROW_LENGTH + COLUMN, &words) }
    }
}

macro_rules! all_wrappers {
    ($($row:literal)*) => { [$(all_wrappers!(@row $row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    (@row $row:literal: $($column:literal)*) => { [$(numbered::<$row, $column>),*] };
}

pub fn wrapper(index: usize) -> HipFunction {
    static ALL: [[HipFunction; ROW_LENGTH]; ROW_LENGTH] =
        all_wrappers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    ALL.as_flattened()[index]
}

/// # Safety
/// The wrapper of this index must be in a table, and `words` must be its arguments.
#[inline(never)]
unsafe fn pass_on(index: usize, words: &Words) -> u64 {
    // No wrapper is in a table without these.
    let Some(setup) = HIP.setup.get() else { return UNKNOWN_ERROR };
    let Some(wrapped) = setup.wrapped() else { return UNKNOWN_ERROR };
    let Some(call) = wrapped.hip.get(index) else { return UNKNOWN_ERROR };
    let operation =
        setup.functions.get(ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API, call.number.into());
    let Some(operation) = operation else { return UNKNOWN_ERROR };

    let thread = this_thread();
    let entered = contained(|| enter(setup, wrapped, operation, thread)).flatten();
    // SAFETY: the caller vouches for the function and its arguments.
    let result = unsafe { dispatch_tables::call(call.next.get(), words) };
    if let Some(entered) = entered {
        thread.leave_submitting(entered.id);
        if tap::wants(operation.needed_by) {
            // SAFETY: the arguments are valid until the program's call returns.
            contained(|| unsafe {
                push_call(
                    thread,
                    operation,
                    entered,
                    setup.sdk.now(),
                    result as u32,
                    Given::InWords(words),
                );
            });
        }
    }
    result
}

/// None if no session wants the call.
#[inline(always)]
fn enter(
    setup: &Setup,
    wrapped: &'static Wrapped,
    operation: &Operation,
    thread: &ThisThread,
) -> Option<Entered> {
    let submits = operation.needed_by.meets(Interest::HIP_WORK);
    if submits {
        HIP.note_use_of_gpu();
    }
    if !tap::wants(operation.needed_by) {
        return None;
    }
    if submits {
        anchor::keep(setup.sdk, wrapped);
    }
    let call = Entered { id: wrapped.ids.next(), start: setup.sdk.now() };
    if operation.function.may_submit {
        thread.enter_submitting(call);
    }
    Some(call)
}
