//! Counter configs, and the hardware's limit on what one may hold.

use super::definitions::{self, BLOCKS};
use crate::rules::{Status, checked, list};
use gputrail_sim_common::violation;
use gputrail_sys::rocprofiler::*;
use std::collections::BTreeSet;
use std::sync::Mutex;

/// An agent and its counters.
type Config = (u64, BTreeSet<u64>);

/// By handle, less 1, until it is destroyed.
static CONFIGS: Mutex<Vec<Option<Config>>> = Mutex::new(Vec::new());

pub fn counters(config: u64, agent: rocprofiler_agent_id_t) -> BTreeSet<u64> {
    match CONFIGS.lock().unwrap().get(config as usize - 1) {
        Some(Some((owner, counters))) if *owner == agent.handle => counters.clone(),
        _ => violation("a counter config that is destroyed or another agent's, which throws"),
    }
}

/// The records of one collection, from the raw counters' values by name and instance.
pub fn records(
    config: u64,
    common: rocprofiler_counter_record_t,
    raw_value: impl Fn(&str, usize) -> f64,
    ratio: f64,
) -> Vec<rocprofiler_counter_record_t> {
    let of_counter = |counter: u64| {
        let values = definitions::find(counter)
            .expect("a config holds known counters")
            .evaluate(&raw_value, ratio);
        let record = move |(instance, counter_value)| rocprofiler_counter_record_t {
            id: definitions::record_id(counter, instance),
            counter_value,
            ..common
        };
        values.into_iter().enumerate().map(record)
    };
    counters(config, common.agent_id).into_iter().flat_map(of_counter).collect()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_create_counter_config(
    agent: rocprofiler_agent_id_t,
    ids: *mut rocprofiler_counter_id_t,
    count: usize,
    config: *mut rocprofiler_counter_config_id_t,
) -> Status {
    // SAFETY: the sdk's contract.
    let (ids, config) = unsafe { (list(ids, count), &mut (*config).handle) };
    checked("rocprofiler_create_counter_config", || {
        let Some(supported) = definitions::ids(agent) else {
            return ROCPROFILER_STATUS_ERROR_AGENT_NOT_FOUND;
        };
        let merged = if *config == 0 { BTreeSet::new() } else { counters(*config, agent) };
        let ids: BTreeSet<_> = ids.iter().map(|id| id.handle).chain(merged).collect();
        if !ids.iter().all(|id| supported.contains(id)) {
            return ROCPROFILER_STATUS_ERROR_METRIC_NOT_VALID_FOR_AGENT;
        }
        let raw = ids.iter().filter_map(|&id| definitions::find(id)).flat_map(|found| found.raw());
        let raw: BTreeSet<_> = raw.map(|raw| (raw.block, raw.name)).collect();
        if BLOCKS
            .iter()
            .any(|&(block, slots, ..)| raw.iter().filter(|raw| raw.0 == block).count() > slots)
        {
            return ROCPROFILER_STATUS_ERROR_EXCEEDS_HW_LIMIT;
        }
        let mut configs = CONFIGS.lock().unwrap();
        configs.push(Some((agent.handle, ids)));
        *config = configs.len() as u64;
        ROCPROFILER_STATUS_SUCCESS
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rocprofiler_destroy_counter_config(
    config: rocprofiler_counter_config_id_t,
) -> Status {
    match CONFIGS
        .lock()
        .unwrap()
        .get_mut((config.handle as usize).wrapping_sub(1))
        .and_then(Option::take)
    {
        Some(_) => ROCPROFILER_STATUS_SUCCESS,
        None => violation("destroying a counter config that does not exist"),
    }
}
