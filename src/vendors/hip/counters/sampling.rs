//! The sdk's device counting. It reads totals since the start, and we do the timing.

use super::chip::{AmdChip, Passes, instances};
use crate::pipeline::meter::{Interval, Sampler};
use crate::vendors::hip::{FINALIZED, call, check};
use gputrail_protocol::host::clock;
use gputrail_sys::rocprofiler::*;
use rustc_hash::FxHashMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A context for one agent, so that one which fails takes no other with it.
pub struct Service {
    pub agent: u64,
    context: rocprofiler_context_id_t,
    /// For the next start. Relaxed: the sdk asks for it on the thread that starts.
    config: AtomicU64,
}

impl Service {
    pub fn configure(api: &Rocprofiler, agent: u64) -> Result<&'static Self, String> {
        unsafe extern "C" fn on_start(
            context: rocprofiler_context_id_t,
            _: rocprofiler_agent_id_t,
            set_config: rocprofiler_device_counting_agent_cb_t,
            service: *mut c_void,
        ) {
            // SAFETY: the argument is the leaked service, and the setter is valid during this call.
            unsafe {
                let handle = (*service.cast::<Service>()).config.load(Relaxed);
                set_config.map(|set| set(context, rocprofiler_counter_config_id_t { handle }));
            }
        }
        let mut context = rocprofiler_context_id_t { handle: 0 };
        call!(api, rocprofiler_create_context(&mut context))?;
        let service: &Self =
            Box::leak(Box::new(Self { agent, context, config: AtomicU64::new(0) }));
        let (no_buffer, agent) = (Default::default(), rocprofiler_agent_id_t { handle: agent });
        let argument = std::ptr::from_ref(service) as *mut c_void;
        call!(
            api,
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
fn adds_up(expression: Option<&str>) -> bool {
    let Some(expression) = expression.map(|text| text.replace(' ', "")) else { return true };
    let arguments = expression.strip_prefix("reduce(").and_then(|rest| rest.strip_suffix(')'));
    matches!(arguments.and_then(|arguments| arguments.split_once(',')),
        Some((raw, "sum" | "avr")) if raw.chars().all(|letter| letter.is_ascii_uppercase() || letter.is_ascii_digit() || letter == '_'))
}

impl DeviceSampler {
    pub fn start(
        chip: &AmdChip,
        service: &'static Service,
        passes: Passes,
        period: u64,
    ) -> Result<Self, String> {
        let mut restarts = false;
        for &source in &passes.sources {
            let (family, is_constant) = chip.family(source)?;
            restarts |= is_constant || !adds_up(family.expression.as_deref());
        }
        service.config.store(passes.passes.first().map_or(0, |pass| pass.id.handle), Relaxed);
        let (records, totals) = (vec![Default::default(); 64], FxHashMap::default());
        let mut sampler = Self { service, passes, period, restarts, records, totals, since: 0 };
        call!(chip.api, rocprofiler_start_context(service.context))?;
        sampler.since = clock::now();
        Ok(sampler)
    }

    fn restart(&mut self) -> Result<(), String> {
        self.totals.clear();
        let (api, context) = (self.passes.api, self.service.context);
        let _ = call!(api, rocprofiler_stop_context(context));
        call!(api, rocprofiler_start_context(context))
    }

    /// How many records it gave. None once the sdk is shutting down.
    fn fetch(&mut self) -> Result<Option<usize>, String> {
        const FUNCTION: &str = "rocprofiler_sample_device_counting_service";
        let sample = self.passes.api.rocprofiler_sample_device_counting_service.as_ref();
        let sample = sample.map_err(|_| format!("rocprofiler-sdk has no {FUNCTION}"))?;
        loop {
            let (mut count, records) = (self.records.len(), self.records.as_mut_ptr());
            let flags = ROCPROFILER_COUNTER_FLAG_NONE;
            // SAFETY: there is room for `count` records.
            match unsafe {
                sample(self.service.context, Default::default(), flags, records, &mut count)
            } {
                ROCPROFILER_STATUS_ERROR_OUT_OF_RESOURCES if count > self.records.len() => {
                    self.records.resize(count, Default::default())
                }
                ROCPROFILER_STATUS_ERROR_FINALIZED => return Ok(None),
                status => return check(self.passes.api, FUNCTION, status).map(|()| Some(count)),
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
            let instances = instances(self.passes.api, &self.passes.sources, &records)?;
            out.push(Interval { start, end, instances });
        }
        if self.restarts || overflowed {
            // It fails too once the sdk is shutting down, which the next read then finds.
            self.restart()
                .or_else(|why| self.fetch().ok().filter(Option::is_none).map(drop).ok_or(why))?;
        }
        Ok(overflowed.into())
    }
}

impl Drop for DeviceSampler {
    fn drop(&mut self) {
        if !FINALIZED.load(Relaxed) {
            let _ = call!(self.passes.api, rocprofiler_stop_context(self.service.context));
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
