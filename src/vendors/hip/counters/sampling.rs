//! The sdk's device counting. It reads totals since the start, and we do the timing.

use super::passes::{Passes, instances};
use crate::pipeline::meter::{Interval, Sampler};
use crate::vendors::hip::sdk::{Sdk, call};
use gputrail_protocol::host::clock;
use gputrail_sys::rocprofiler::*;
use rustc_hash::FxHashMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The sdk says how many it needs if that is more.
const USUAL_RECORDS: usize = 64;

/// A context for one agent, so that one which fails takes no other with it.
pub struct Service {
    pub agent: u64,
    context: rocprofiler_context_id_t,
    /// For the next start. Relaxed: the sdk asks for it on the thread that starts.
    config: AtomicU64,
}

impl Service {
    pub fn configure(sdk: &Sdk, agent: u64) -> Result<&'static Self, String> {
        unsafe extern "C" fn on_start(
            context: rocprofiler_context_id_t,
            _: rocprofiler_agent_id_t,
            set_config: rocprofiler_device_counting_agent_cb_t,
            service: *mut c_void,
        ) {
            // SAFETY: the argument is the leaked service, and the setter is valid during this call.
            unsafe {
                let handle = (*service.cast::<Service>()).config.load(Relaxed);
                if let Some(set_config) = set_config {
                    set_config(context, rocprofiler_counter_config_id_t { handle });
                }
            }
        }
        let context = sdk.create_context()?;
        let service: &Self =
            Box::leak(Box::new(Self { agent, context, config: AtomicU64::new(0) }));
        let no_buffer = rocprofiler_buffer_id_t::default();
        let agent = rocprofiler_agent_id_t { handle: agent };
        let argument = std::ptr::from_ref(service) as *mut c_void;
        call!(
            sdk,
            rocprofiler_configure_device_counting_service(
                context,
                no_buffer,
                agent,
                Some(on_start),
                argument
            )
        )?;
        Ok(service)
    }
}

pub struct DeviceSampler {
    service: &'static Service,
    passes: Passes,
    period: u64,
    /// A ratio or a maximum cannot be differenced, so with one in the set each sample starts anew.
    restarts: bool,
    records: Vec<rocprofiler_counter_record_t>,
    /// By instance.
    totals: FxHashMap<u64, f64>,
    since: u64,
}

/// Whether the difference of two totals is the value for the time between them.
pub fn adds_up(expression: Option<&str>) -> bool {
    let Some(expression) = expression.map(|text| text.replace(' ', "")) else { return true };
    let arguments = expression.strip_prefix("reduce(").and_then(|rest| rest.strip_suffix(')'));
    let Some((counter, "sum" | "avr")) = arguments.and_then(|both| both.split_once(',')) else {
        return false;
    };
    // Raw counters have upper-case names.
    counter.chars().all(|letter| matches!(letter, 'A'..='Z' | '0'..='9' | '_'))
}

impl DeviceSampler {
    pub fn start(
        service: &'static Service,
        passes: Passes,
        period: u64,
        restarts: bool,
    ) -> Result<Self, String> {
        service.config.store(passes.passes.first().map_or(0, |pass| pass.id.handle), Relaxed);
        call!(passes.sdk, rocprofiler_start_context(service.context))?;
        Ok(Self {
            service,
            passes,
            period,
            restarts,
            records: vec![Default::default(); USUAL_RECORDS],
            totals: FxHashMap::default(),
            since: clock::now(),
        })
    }

    fn restart(&mut self) -> Result<(), String> {
        self.totals.clear();
        let _ = call!(self.passes.sdk, rocprofiler_stop_context(self.service.context));
        match call!(self.passes.sdk, rocprofiler_start_context(self.service.context)) {
            // A start fails too once the sdk is shutting down, which is no error.
            Err(_) if self.fetch() == Ok(None) => Ok(()),
            started => started,
        }
    }

    /// How many records it gave. None once the sdk is shutting down.
    fn fetch(&mut self) -> Result<Option<usize>, String> {
        const FUNCTION: &str = "rocprofiler_sample_device_counting_service";
        let sample = self.passes.sdk.api.rocprofiler_sample_device_counting_service.as_ref();
        let sample = sample.map_err(|_| format!("rocprofiler-sdk has no {FUNCTION}"))?;
        loop {
            let mut count = self.records.len();
            let records = self.records.as_mut_ptr();
            let flags = ROCPROFILER_COUNTER_FLAG_NONE;
            // SAFETY: there is room for `count` records.
            match unsafe {
                sample(self.service.context, Default::default(), flags, records, &mut count)
            } {
                ROCPROFILER_STATUS_ERROR_OUT_OF_RESOURCES if count > self.records.len() => {
                    self.records.resize(count, Default::default())
                }
                ROCPROFILER_STATUS_ERROR_FINALIZED => return Ok(None),
                status => return self.passes.sdk.check(FUNCTION, status).map(|()| Some(count)),
            }
        }
    }
}

impl Sampler for DeviceSampler {
    fn pause(&self) -> u64 {
        self.period
    }

    fn holds_samples(&self) -> bool {
        false
    }

    fn read(&mut self, out: &mut Vec<Interval>) -> Result<u64, String> {
        let Some(count) = self.fetch()? else { return Ok(0) };
        let end = clock::now();
        let start = std::mem::replace(&mut self.since, end);
        let difference = |record: &rocprofiler_counter_record_t| {
            let before = self.totals.insert(record.id, record.counter_value).unwrap_or(0.0);
            (record.id, record.counter_value - before)
        };
        let records: Vec<_> = self.records.iter().take(count).map(difference).collect();
        // A total that fell has wrapped, at a width that the sdk does not tell.
        let overflowed = !self.restarts && records.iter().any(|&(_, value)| value < 0.0);
        if !overflowed {
            let instances = instances(self.passes.sdk, &self.passes.sources, &records)?;
            out.push(Interval { start, end, instances });
        }
        if self.restarts || overflowed {
            self.restart()?;
        }
        Ok(overflowed.into())
    }
}

impl Drop for DeviceSampler {
    fn drop(&mut self) {
        if !self.passes.sdk.is_finalized() {
            let _ = call!(self.passes.sdk, rocprofiler_stop_context(self.service.context));
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_counts_and_their_sums_are_differenced() {
        assert!(
            [None, Some("reduce(TCC_HIT,sum)"), Some("reduce(GL2C_HIT, avr)")]
                .into_iter()
                .all(super::adds_up)
        );
        for ratio in [
            "reduce(TA_BUSY,max)",
            "100*reduce(A,sum)/reduce(B,sum)",
            "reduce(A/B,sum)",
            "reduce(MfmaUtil,avr)",
        ] {
            assert!(!super::adds_up(Some(ratio)), "{ratio}");
        }
    }
}
