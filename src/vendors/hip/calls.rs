//! The lane record of a call that has returned, whether the sdk or a wrapper of ours has seen it.

use super::functions::Operation;
use super::lane_records::{NO_DIRECTION, STREAM_PER_THREAD};
use crate::pipeline::backend::Source;
use crate::tap::{self, Entered, Priority, ThisThread};
use gputrail_model::kinds::CallKind;
use gputrail_model::loss::{Cause, Kind};
use gputrail_sys::dispatch_tables::Words;
use gputrail_sys::hip_arguments::{Arguments, CONFIG_STREAM_OFFSET, Stream};

const SUCCESS: u32 = 0;

/// A call's arguments, in one of the two layouts.
#[derive(Clone, Copy)]
pub enum Given<'a> {
    /// As the members of the sdk's union.
    InUnion(&'a [u64]),
    /// As they were passed.
    InWords(&'a Words),
}

/// # Safety
/// `given` must be this operation's arguments, and the pointers among them still valid.
#[inline(always)]
pub unsafe fn push_call(
    thread: &ThisThread,
    operation: &Operation,
    call: Entered,
    end: u64,
    result: u32,
    given: Given,
) {
    let Entered { id, start } = call;
    match operation.arguments {
        Some(arguments) => {
            // SAFETY: the caller vouches for the arguments.
            let stream = unsafe { stream(arguments, given, result) };
            let stream =
                if stream == 0 && operation.has_own_stream { STREAM_PER_THREAD } else { stream };
            if operation.function.kind == CallKind::Launch {
                return push(thread, operation, &[start, end, id, result.into(), stream]);
            }
            let bytes = bytes(arguments, given);
            let direction = direction(arguments, given);
            push(thread, operation, &[start, end, id, result.into(), stream, bytes, direction]);
        }
        None => push(thread, operation, &[start, end, id, result.into()]),
    }
}

#[inline(always)]
fn push(thread: &ThisThread, operation: &Operation, fields: &[u64]) {
    let kind = operation.kind as u8;
    let is_pushed =
        thread.push(Source::Hip, kind, operation.number, Priority::Ordinary, fields, &[]);
    // A call that is seen only for the sake of its work is not missed.
    if !is_pushed && tap::wants(operation.function.category) {
        tap::lose(Kind::Call, Cause::Overload, 1);
    }
}

impl Given<'_> {
    #[inline(always)]
    fn at(self, offset: usize) -> u64 {
        let words = match self {
            Self::InUnion(words) => words,
            Self::InWords(words) => words,
        };
        words[offset / size_of::<u64>()]
    }
}

/// The sdk's stream service would give this, but in 1.0 it throws into the program for a stream that it
/// did not see created.
///
/// # Safety
/// As for `push_call`.
#[inline(always)]
unsafe fn stream(arguments: &Arguments, given: Given, result: u32) -> u64 {
    match (arguments.stream, given) {
        (Some(Stream::Argument { word, .. }), Given::InWords(words)) => words[word],
        (Some(Stream::Argument { offset, .. }), Given::InUnion(_)) => given.at(offset),
        (Some(Stream::InConfig), _) if result == SUCCESS && given.at(0) != 0 => {
            let config = given.at(0) as *const u64;
            // SAFETY: HIP has just launched by this config, so it is whole.
            unsafe { config.byte_add(CONFIG_STREAM_OFFSET).read() }
        }
        _ => 0,
    }
}

#[inline(always)]
fn bytes(arguments: &Arguments, given: Given) -> u64 {
    let Some((_, count)) = arguments.count else { return 0 };
    let rows = arguments.height.map_or(1, |height| given.at(height));
    given.at(count).saturating_mul(rows).saturating_mul(arguments.unit)
}

#[inline(always)]
fn direction(arguments: &Arguments, given: Given) -> u64 {
    arguments.kind.map_or(NO_DIRECTION, |kind| u64::from(given.at(kind) as u32))
}
