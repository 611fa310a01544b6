//! Tools' contexts, and the calling of their services.

use crate::agents::handle_base;
use crate::functions::{Kind, MAX_OPERATIONS};
use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::{thread_id, violation};
use gputrail_sys::rocprofiler::*;
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

pub const MAX_CONTEXTS: usize = 64;
/// A bit for each context.
pub type Set = u64;

pub struct Service {
    pub kind: Kind,
    /// Empty for all.
    pub operations: Vec<i32>,
    pub callback: rocprofiler_callback_tracing_cb_t,
    pub argument: usize,
}

#[derive(Default)]
pub struct Context {
    pub services: Vec<Service>,
    pub external: Option<(Vec<u32>, rocprofiler_external_correlation_id_request_cb_t, usize)>,
}

pub static BUILDING: Mutex<Vec<Context>> = Mutex::new(Vec::new());
/// The contexts, and for each kind and operation those that have it.
static LOCKED: OnceLock<(Vec<Context>, Vec<Vec<Set>>)> = OnceLock::new();
// Relaxed, all: they guard no memory.
pub static ACTIVE: AtomicU64 = AtomicU64::new(0);
pub static COUNT: AtomicU32 = AtomicU32::new(0);
static IDS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The top of this thread's stack of ids, or 0. Work takes it, and gets a new id only if there is none.
    pub static INNERMOST: Cell<u64> = const { Cell::new(0) };
}

pub fn lock_configuration() {
    let contexts = std::mem::take(&mut *BUILDING.lock().unwrap());
    let mut listeners = vec![vec![0; MAX_OPERATIONS]; 32];
    for (index, context) in contexts.iter().enumerate() {
        for service in &context.services {
            let wanted = |&(operation, _): &(i32, _)| {
                service.operations.is_empty() || service.operations.contains(&operation)
            };
            for (_, set) in (0..).zip(&mut listeners[service.kind as usize]).filter(wanted) {
                *set |= 1 << index;
            }
        }
    }
    LOCKED.get_or_init(|| (contexts, listeners));
}

pub fn index_of(id: rocprofiler_context_id_t) -> Option<usize> {
    id.handle
        .checked_sub(handle_base())
        .filter(|&index| index < COUNT.load(Relaxed).into())
        .map(|index| index as usize)
}

#[inline]
pub fn id_of(index: usize) -> rocprofiler_context_id_t {
    rocprofiler_context_id_t { handle: handle_base() + index as u64 }
}

pub fn stop_all() {
    ACTIVE.store(0, Relaxed);
}

/// The active contexts that trace more than names, which a tool must always listen for.
pub extern "C" fn enabled() -> u32 {
    let names =
        [ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT, ROCPROFILER_CALLBACK_TRACING_MARKER_NAME_API];
    members(ACTIVE.load(Relaxed))
        .filter(|(_, context)| {
            context.services.is_empty()
                || context.services.iter().any(|service| !names.contains(&service.kind))
        })
        .count() as u32
}

#[inline]
pub fn listening(kind: Kind, operation: u32) -> Set {
    LOCKED.get().map_or(0, |(_, listeners)| {
        listeners[kind as usize][operation as usize] & ACTIVE.load(Relaxed)
    })
}

#[inline]
pub fn next_id() -> u64 {
    IDS.fetch_add(1, Relaxed) + QUIRKS.first_id.unwrap_or(1)
}

#[inline]
pub fn members(mut set: Set) -> impl Iterator<Item = (usize, &'static Context)> {
    std::iter::from_fn(move || {
        let index = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some((index, &LOCKED.get()?.0[index]))
    })
}

/// One traced operation. The contexts that saw it begin see it end, even if stopped since.
#[derive(Clone, Copy)]
pub struct Event {
    pub contexts: Set,
    pub kind: Kind,
    pub operation: u32,
    pub id: u64,
    /// The id that was on top of the thread's stack when this one was made.
    pub ancestor: u64,
    pub thread: u32,
}

impl Event {
    #[inline]
    pub fn new(kind: Kind, operation: u32) -> Self {
        let contexts = listening(kind, operation);
        if contexts == 0 {
            return Self { contexts, kind, operation, id: 0, ancestor: 0, thread: 0 };
        }
        let ancestor = INNERMOST.get();
        Self { contexts, kind, operation, id: next_id(), ancestor, thread: thread_id() }
    }

    /// `external` and `user_data` have a value for each of the event's contexts, in order.
    #[inline]
    pub fn report<T>(
        &self,
        phase: rocprofiler_callback_phase_t,
        payload: &T,
        external: &[u64],
        user_data: &mut [u64],
    ) {
        for (position, (index, context)) in members(self.contexts).enumerate() {
            let external =
                rocprofiler_user_data_t { value: external.get(position).copied().unwrap_or(0) };
            let record = rocprofiler_callback_tracing_record_t {
                context_id: id_of(index),
                thread_id: self.thread.into(),
                correlation_id: rocprofiler_correlation_id_t {
                    internal: self.id,
                    external,
                    ancestor: self.ancestor,
                },
                kind: self.kind,
                operation: self.operation as i32,
                phase,
                payload: std::ptr::from_ref(payload) as *mut c_void,
            };
            let service = context
                .services
                .iter()
                .find(|service| service.kind == self.kind)
                .expect("a listener has the service");
            let user_data = std::ptr::from_mut(&mut user_data[position]).cast();
            if let Some(callback) = service.callback {
                // SAFETY: the tool gave this function and argument.
                unsafe { callback(record, user_data, service.argument as *mut c_void) };
            }
        }
    }

    /// Reports the entry, runs `body`, which may change the payload, and reports the exit.
    #[inline]
    pub fn around<T>(&self, payload: &mut T, body: impl FnOnce(&mut T)) {
        if self.contexts == 0 {
            return body(payload);
        }
        let mut user_data = [0; MAX_LISTENERS];
        INNERMOST.set(self.id);
        self.report(ROCPROFILER_CALLBACK_PHASE_ENTER, payload, &[], &mut user_data);
        body(payload);
        self.report(ROCPROFILER_CALLBACK_PHASE_EXIT, payload, &[], &mut user_data);
        self.pop_id();
    }

    #[inline]
    pub fn pop_id(&self) {
        if INNERMOST.replace(self.ancestor) != self.id {
            violation("ending an id that is not on top of its thread's stack, which pops another");
        }
    }

    pub fn once<T>(&self, phase: rocprofiler_callback_phase_t, payload: &T, external: &[u64]) {
        self.report(phase, payload, external, &mut [0; MAX_LISTENERS]);
    }
}

/// The most contexts that may trace one operation.
pub const MAX_LISTENERS: usize = 4;
