//! HIP as control sees it: contexts go on and off, and work in flight is waited for or counted.

use super::counters::prepared;
use super::deadlock::deadlock;
use super::in_flight::{PERIODS, Service};
use super::sdk::call;
use super::state::{HIP, Setup};
use crate::host::log;
use crate::pipeline::backend::Vendor;
use crate::tap;
use crate::vendors::ranges;
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Loss};
use gputrail_protocol::settings::SDK_MEMORY;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Switch {
    wanted: Interest,
    /// From the start of work tracing to its release: the work of each service that was in flight
    /// before, and that is no concern of this recording.
    earlier: Option<[u64; Service::ALL.len()]>,
    /// When each period began. The one that had begun when control got us has no time.
    periods: [Option<u64>; PERIODS],
    /// Whether the sdk's deadlock is still to be told of when work is first traced.
    owes_warning: bool,
}

impl Switch {
    /// A watch gives the warning itself, once for all its ranks.
    pub fn new(is_watched: bool) -> Self {
        Self { owes_warning: !is_watched, ..Self::default() }
    }

    fn traces_work(&self) -> bool {
        self.wanted.meets(Interest::HIP_WORK)
    }

    /// This recording's work that is still in flight.
    fn left_over(&self, service: Service) -> u64 {
        let Some(earlier) = self.earlier else { return 0 };
        HIP.in_flight.of(service).count().saturating_sub(earlier[service as usize])
    }

    fn began_between(&self, period: usize, from: u64, until: u64) -> bool {
        match self.periods[period] {
            Some(began) => (from..until).contains(&began),
            None => self.periods.iter().flatten().all(|&began| from < began),
        }
    }
}

fn switch_kernel_counters(setup: &Setup, is_on: bool) {
    let Some(dispatches) = setup.usable_dispatches() else { return };
    if setup.sdk.is_finalized() {
        return;
    }
    if !is_on {
        call!(setup.sdk, rocprofiler_stop_context(dispatches.context)).unwrap_or_else(log::note);
    } else if let Err(why) = call!(setup.sdk, rocprofiler_start_context(dispatches.context)) {
        log::say(format!("kernels are not measured: {why}"));
    }
}

fn switch_contexts(setup: &Setup, wanted: Interest) {
    let mut first_failure = None;
    for context in &setup.contexts {
        if let Err(why) = context.follow(setup.sdk, wanted) {
            first_failure.get_or_insert(why);
        }
    }
    if let Some(why) = first_failure {
        log::say(format!("HIP is not fully traced: {why}"));
    }
}

impl Vendor for Switch {
    fn enable(&mut self, wanted: Interest) {
        let Some(setup) = HIP.setup.get() else { return };
        let before = std::mem::replace(&mut self.wanted, wanted);
        let added = wanted.without(before);
        if added.meets(Interest::LOOKBACK) {
            HIP.unfinished.open();
        }
        if wanted.meets(ranges::NEEDED_BY) && !before.meets(ranges::NEEDED_BY) {
            // Relaxed: see the count.
            HIP.range_sessions.fetch_add(1, Relaxed);
        }
        if self.traces_work() && self.earlier.is_none() {
            self.earlier = Some(Service::ALL.map(|service| HIP.in_flight.of(service).count()));
        }
        if self.traces_work()
            && std::mem::take(&mut self.owes_warning)
            && let Some(deadlock) = deadlock(setup.sdk.version)
        {
            log::say(deadlock.to_string());
        }
        // A measured kernel must be a traced one, so counters stop first and start last.
        if before.without(wanted).meets(Interest::HIP_KERNEL_COUNTERS) {
            switch_kernel_counters(setup, false);
        }
        switch_contexts(setup, wanted);
        if let Some(line) = prepared::refusal(setup.usable_counters(), added) {
            log::say(line);
        }
        if added.meets(Interest::HIP_KERNEL_COUNTERS) {
            switch_kernel_counters(setup, true);
        }
    }

    /// Work that was submitted while its context ran is still reported after the context has stopped.
    fn holding_since(&self) -> Option<u64> {
        let is_draining = !self.traces_work() && !HIP.sdk.get()?.is_finalized();
        let has_work = Service::ALL.into_iter().any(|service| self.left_over(service) > 0);
        (is_draining && has_work).then_some(0)
    }

    fn advice(&self) -> Option<String> {
        let setup = HIP.setup.get()?;
        let mut lines = Vec::new();
        if let Some(deadlock) = deadlock(setup.sdk.version) {
            lines.push(deadlock.to_string());
        }
        if let Some(Err(why)) = &setup.wrapped {
            lines.push(format!(
                "rocprofiler-sdk will keep memory for each launch, and tracing will stop at {SDK_MEMORY}: {why}"
            ));
        }
        (!lines.is_empty()).then(|| lines.join(". Also, "))
    }

    fn begin_period(&mut self, now: u64) {
        self.periods[HIP.in_flight.begin_period()] = Some(now);
    }

    fn unreported(&self, from: u64, until: u64) -> Vec<Loss> {
        // With no work traced any more, `release` counts what is left.
        if !self.traces_work() {
            return Vec::new();
        }
        let mut losses = Vec::new();
        for service in Service::ALL {
            let periods = (0..PERIODS).filter(|&period| self.began_between(period, from, until));
            let count = periods.map(|period| HIP.in_flight.of(service).count_in(period)).sum();
            if count > 0 {
                losses.push(Loss { kind: service.lost_as(), cause: Cause::Untimed, count });
            }
        }
        losses
    }

    fn flush(&mut self) {
        if let Some(why) = HIP.budget.why_spent()
            && let Some(tap) = tap::current()
        {
            tap.stop_for_good(why);
        }
        if let Some(dispatches) = HIP.setup.get().and_then(Setup::usable_dispatches) {
            dispatches.flush();
        }
    }

    fn release(&mut self) {
        for service in Service::ALL {
            tap::lose(service.lost_as(), Cause::Untimed, self.left_over(service));
        }
        self.earlier = None;
    }
}
