//! The sdk's contexts: one for each thing a session can ask for, started only while one does. The
//! sdk keeps memory for every call that it traces, so the less is on the better.

use super::functions::{Functions, TracingKind};
use super::in_flight::{self, COPIES, InFlight, KERNELS, PERIODS};
use super::{FINALIZED, SETUP, Setup, budget, call, callbacks, counters, unfinished};
use crate::host::log;
use crate::pipeline::backend::Vendor;
use crate::tap;
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind, Loss};
use gputrail_sys::rocprofiler::*;
use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Context {
    id: rocprofiler_context_id_t,
    /// None for the one that is always on.
    needed_by: Option<Interest>,
    /// Here and not in `Switch`, because a forked child inherits started contexts. Relaxed: one
    /// thread at a time uses it.
    started: AtomicBool,
}

const RANGES: Interest = Interest::RANGES.with(Interest::ENCLOSING);

/// An empty list of operations means all of them.
type Service = (TracingKind, Vec<u32>, rocprofiler_callback_tracing_cb_t);

pub fn create(api: &Rocprofiler, functions: &'static Functions) -> Vec<Context> {
    // The sdk does not replay names for a context that starts later.
    let names: Vec<Service> = vec![
        (
            ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT,
            vec![
                ROCPROFILER_CODE_OBJECT_LOAD,
                ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER,
            ],
            Some(callbacks::on_code_object),
        ),
        (
            ROCPROFILER_CALLBACK_TRACING_MARKER_NAME_API,
            vec![ROCPROFILER_MARKER_NAME_API_ID_roctxNameOsThread],
            Some(callbacks::on_thread_name),
        ),
    ];
    let work: Vec<Service> = vec![
        (
            ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH,
            vec![ROCPROFILER_KERNEL_DISPATCH_COMPLETE],
            Some(callbacks::on_dispatch),
        ),
        (ROCPROFILER_CALLBACK_TRACING_MEMORY_COPY, vec![], Some(callbacks::on_copy)),
    ];
    let submissions: Vec<Service> = vec![(
        ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH,
        vec![ROCPROFILER_KERNEL_DISPATCH_ENQUEUE],
        Some(callbacks::on_submit),
    )];
    let range_calls = (ROCPROFILER_MARKER_CORE_API_ID_roctxMarkA
        ..=ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStop)
        .collect();
    let ranges: Vec<Service> = vec![(
        ROCPROFILER_CALLBACK_TRACING_MARKER_CORE_API,
        range_calls,
        Some(callbacks::on_marker),
    )];

    let mut calls = BTreeMap::<u32, BTreeMap<TracingKind, Vec<u32>>>::new();
    for operation in functions.all().filter(|operation| operation.needed_by != Interest::NONE) {
        calls
            .entry(operation.needed_by.0)
            .or_default()
            .entry(operation.kind)
            .or_default()
            .push(operation.number as u32);
    }
    let calls = calls.into_iter().map(|(needed_by, kinds)| {
        let services =
            kinds.into_iter().map(|(kind, numbers)| (kind, numbers, Some(callbacks::on_call as _)));
        (Some(Interest(needed_by)), services.collect())
    });
    // Calls start before work does, so that the first work has its call; and work before
    // submissions, so that each is seen to end.
    let all = [(None, names), (Some(RANGES), ranges)]
        .into_iter()
        .chain(calls)
        .chain([(Some(Interest::HIP_WORK), work), (Some(Interest::LOOKBACK), submissions)]);
    let mut first_failure = None;
    let contexts = all.filter_map(|(needed_by, services)| {
        create_one(api, needed_by, services, |why| _ = first_failure.get_or_insert(why))
    });
    let contexts = contexts.collect();
    first_failure.into_iter().for_each(|why| log::say(format!("HIP is not fully traced: {why}")));
    contexts
}

fn create_one(
    api: &Rocprofiler,
    needed_by: Option<Interest>,
    services: Vec<Service>,
    mut fail: impl FnMut(String),
) -> Option<Context> {
    let mut id = rocprofiler_context_id_t { handle: 0 };
    call!(api, rocprofiler_create_context(&mut id)).map_err(&mut fail).ok()?;
    for (kind, operations, callback) in services {
        let (list, count) = (
            if operations.is_empty() { std::ptr::null() } else { operations.as_ptr().cast() },
            operations.len(),
        );
        call!(
            api,
            rocprofiler_configure_callback_tracing_service(
                id,
                kind,
                list,
                count,
                callback,
                null_mut()
            )
        )
        .unwrap_or_else(&mut fail);
    }
    if needed_by == Some(Interest::HIP_WORK) {
        let kinds = [
            ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH,
            ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY,
        ];
        call!(
            api,
            rocprofiler_configure_external_correlation_id_request_service(
                id,
                kinds.as_ptr(),
                kinds.len(),
                Some(callbacks::on_enqueue),
                null_mut()
            )
        )
        .unwrap_or_else(&mut fail);
    }
    Some(Context { id, needed_by, started: AtomicBool::new(false) })
}

#[derive(Default)]
pub struct Switch {
    traces_work: bool,
    wanted: Interest,
    /// From the start of work tracing to its release: the kernels and copies that were in flight
    /// before, and that are no concern of this recording.
    earlier: Option<[u64; 2]>,
    /// When each period began. The one that had begun when control got us has no time.
    periods: [Option<u64>; PERIODS],
}

const WORK: [&InFlight; 2] = [&KERNELS, &COPIES];

impl Switch {
    fn switch_counters(&mut self, setup: &Setup, wanted: Interest) {
        let before = std::mem::replace(&mut self.wanted, wanted);
        counters::refusal(setup.counters(), wanted.without(before)).into_iter().for_each(log::say);
        let Some(dispatches) = setup.counters().and_then(|counters| counters.dispatches.as_ref())
        else {
            return;
        };
        match [before, wanted].map(|interest| interest.meets(Interest::HIP_KERNEL_COUNTERS)) {
            _ if FINALIZED.load(Relaxed) => {}
            [false, true] => call!(setup.api, rocprofiler_start_context(dispatches.context))
                .unwrap_or_else(|why| log::say(format!("kernels are not measured: {why}"))),
            [true, false] => call!(setup.api, rocprofiler_stop_context(dispatches.context))
                .unwrap_or_else(log::note),
            _ => {}
        }
    }

    fn left_over(&self) -> impl Iterator<Item = (Kind, u64)> {
        WORK.into_iter()
            .zip(self.earlier.into_iter().flatten())
            .map(|(work, earlier)| (work.kind, work.count().saturating_sub(earlier)))
    }
}

impl Vendor for Switch {
    /// Work that was submitted while its context ran is still reported after the context has stopped.
    fn holding_since(&self) -> Option<u64> {
        let is_draining = !self.traces_work && !FINALIZED.load(Relaxed);
        (is_draining && self.left_over().any(|(_, count)| count > 0)).then_some(0)
    }

    fn begin_period(&mut self, now: u64) {
        self.periods[in_flight::begin_period()] = Some(now);
    }

    fn unreported(&self, from: u64, until: u64) -> Vec<Loss> {
        let is_within = |period: &usize| match self.periods[*period] {
            Some(began) => (from..until).contains(&began),
            None => self.periods.iter().flatten().all(|&began| from < began),
        };
        let periods = (0..PERIODS).filter(is_within);
        let count = |work: &InFlight| periods.clone().map(|period| work.count_in(period)).sum();
        let losses =
            WORK.map(|work| Loss { kind: work.kind, cause: Cause::Untimed, count: count(work) });
        // With no work traced any more, `release` counts what is left.
        losses.into_iter().filter(|loss| loss.count > 0 && self.traces_work).collect()
    }

    fn flush(&mut self) {
        if let Some((why, tap)) = budget::why_spent().zip(tap::current()) {
            tap.stop_for_good(why);
        }
        if let Some(setup) = SETUP.get()
            && let Some(dispatches) =
                setup.counters().and_then(|counters| counters.dispatches.as_ref())
        {
            dispatches.flush(setup.api);
        }
    }

    fn release(&mut self) {
        self.left_over().for_each(|(kind, count)| tap::lose(kind, Cause::Untimed, count));
        self.earlier = None;
    }

    fn enable(&mut self, wanted: Interest) {
        let Some(setup) = SETUP.get() else { return };
        if wanted.without(self.wanted).meets(Interest::LOOKBACK) {
            unfinished::open();
        }
        self.traces_work = wanted.meets(Interest::HIP_WORK);
        self.earlier = self.earlier.or(self.traces_work.then(|| WORK.map(InFlight::count)));
        // A measured kernel must be a traced one, so counters start last and stop first.
        self.switch_counters(setup, Interest(wanted.0 & self.wanted.0));
        let mut first_failure = None;
        for context in setup.contexts.iter().take_while(|_| !FINALIZED.load(Relaxed)) {
            let needed = context.needed_by.is_none_or(|needed_by| wanted.meets(needed_by));
            match (context.started.swap(needed, Relaxed), needed) {
                (false, true) => {
                    if context.needed_by == Some(RANGES) {
                        callbacks::forget_ranges();
                    }
                    let started = call!(setup.api, rocprofiler_start_context(context.id));
                    first_failure = first_failure.or(started.err());
                }
                // At exit the sdk may have stopped it already.
                (true, false) => {
                    call!(setup.api, rocprofiler_stop_context(context.id)).unwrap_or_else(log::note)
                }
                _ => {}
            }
        }
        first_failure
            .into_iter()
            .for_each(|why| log::say(format!("HIP is not fully traced: {why}")));
        self.switch_counters(setup, wanted);
    }
}
