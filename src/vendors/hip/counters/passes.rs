//! The sdk's configs for a set of counters, and the sorting of their records.

use crate::pipeline::meter::Instances;
use crate::vendors::hip::sdk::{Sdk, call};
use gputrail_sys::rocprofiler::*;

/// The `source` of the counter that is made from the kernel's times.
pub const FROM_TIMES: u64 = u64::MAX;

/// Counters that the GPU can collect at once.
pub struct Pass {
    pub sdk: &'static Sdk,
    pub id: rocprofiler_counter_config_id_t,
    pub sources: Vec<u64>,
}

impl Drop for Pass {
    fn drop(&mut self) {
        if !self.sdk.is_finalized() {
            let _ = call!(self.sdk, rocprofiler_destroy_counter_config(self.id));
        }
    }
}

/// The sdk replays nothing, so the passes of a large set take turns over a kernel's launches.
pub struct Passes {
    pub sdk: &'static Sdk,
    pub passes: Vec<Pass>,
    /// Of each counter that was asked for.
    pub sources: Vec<u64>,
}

/// Sorts records, each an instance's id and value, by the counters that they belong to.
pub fn instances(sdk: &Sdk, sources: &[u64], records: &[(u64, f64)]) -> Result<Instances, String> {
    let mut instances = vec![Vec::new(); sources.len()];
    for &(instance, value) in records {
        let mut counter = rocprofiler_counter_id_t::default();
        call!(sdk, rocprofiler_query_record_counter_id(instance, &mut counter))?;
        for (&source, values) in sources.iter().zip(&mut instances) {
            // Some builds put the agent in an id's upper half.
            if source != FROM_TIMES && source as u32 == counter.handle as u32 {
                values.push(value);
            }
        }
    }
    Ok(instances)
}
