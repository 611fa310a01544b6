//! A few dozen of the real counters, with their blocks, and how their values are made.

use crate::agents;
use crate::rules::{Status, checked};
use gputrail_sim_common::counters::is_older_kind;
use gputrail_sys::rocprofiler::*;
use std::ffi::{CString, c_void};
use std::sync::LazyLock;

/// A name, how many counters it takes at once, its instances, and its counters.
pub const BLOCKS: [(&str, usize, usize, &str); 5] = [
    (
        "SQ",
        8,
        32,
        "SQ_WAVES SQ_INSTS_VALU SQ_INSTS_SALU SQ_INSTS_SMEM SQ_INSTS_LDS SQ_INSTS_FLAT SQ_INSTS_GDS SQ_BUSY_CYCLES SQ_INSTS_MFMA SQ_WAVE_CYCLES",
    ),
    ("GRBM", 2, 8, "GRBM_COUNT GRBM_GUI_ACTIVE"),
    ("TA", 2, 16, "TA_TA_BUSY TA_FLAT_WAVEFRONTS TA_BUFFER_WAVEFRONTS"),
    ("TCP", 4, 16, "TCP_TCC_READ_REQ TCP_TCC_WRITE_REQ"),
    ("TCC", 4, 16, "TCC_HIT TCC_MISS"),
];
const DERIVED: [(&str, &str); 7] = [
    ("TA_BUSY_avr", "reduce(TA_TA_BUSY,avr)"),
    ("TCP_TCC_READ_REQ_sum", "reduce(TCP_TCC_READ_REQ,sum)"),
    ("TCP_TCC_WRITE_REQ_sum", "reduce(TCP_TCC_WRITE_REQ,sum)"),
    ("TCC_HIT_sum", "reduce(TCC_HIT,sum)"),
    ("TCC_MISS_sum", "reduce(TCC_MISS,sum)"),
    ("GPU_UTIL", "100*reduce(GRBM_GUI_ACTIVE,max)/reduce(GRBM_COUNT,max)"),
    ("MfmaUtil", "100*reduce(SQ_INSTS_MFMA,sum)/reduce(GRBM_GUI_ACTIVE,max)"),
];
/// The older kind of GPU has ids of its own from here, and lacks the last counter.
const OLDER_IDS: u64 = 500;

pub struct Definition {
    pub name: &'static str,
    pub block: &'static str,
    expression: &'static str,
    instances: usize,
    texts: [CString; 3],
}

static ALL: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let define = |name, block, expression, instances| {
        let texts = [name, block, expression].map(|text: &str| CString::new(text).unwrap());
        Definition { name, block, expression, instances, texts }
    };
    let raw = BLOCKS.iter().flat_map(|&(block, _, instances, names)| {
        names.split(' ').map(move |name| define(name, block, "", instances))
    });
    raw.chain(DERIVED.map(|(name, expression)| define(name, "", expression, 1))).collect()
});

pub fn find(id: u64) -> Option<&'static Definition> {
    ALL.get(((id & 0xffff) % OLDER_IDS) as usize)
}

/// Later builds put the agent in an id's upper half.
pub fn ids(agent: rocprofiler_agent_id_t) -> Option<Vec<u64>> {
    let gpu = agents::position(agent)?;
    let upper = if crate::process::version() >= 10_100 { u64::from(gpu + 1) << 32 } else { 0 };
    let (first, count) =
        if is_older_kind(gpu) { (OLDER_IDS, ALL.len() - 1) } else { (0, ALL.len()) };
    Some((first..first + count as u64).map(|id| upper | id).collect())
}

impl Definition {
    /// The raw counters that the hardware must collect for it.
    pub fn raw(&'static self) -> impl Iterator<Item = &'static Self> {
        let words = || self.expression.split(['(', ',']).chain([self.name]);
        ALL.iter().filter(move |raw| !raw.block.is_empty() && words().any(|word| word == raw.name))
    }

    /// A value for each instance, given the raw counters' by name and instance.
    pub fn evaluate(&'static self, raw_value: impl Fn(&str, usize) -> f64, ratio: f64) -> Vec<f64> {
        let raw = self.raw().next().expect("each has a raw counter");
        let values = (0..raw.instances).map(|instance| raw_value(raw.name, instance));
        match self.expression {
            "" => values.collect(),
            text if text.contains('/') => vec![ratio],
            text if text.ends_with("avr)") => vec![values.sum::<f64>() / raw.instances as f64],
            _ => vec![values.sum()],
        }
    }
}

/// Only `rocprofiler_query_record_counter_id` may take it apart.
pub fn record_id(counter: u64, instance: usize) -> u64 {
    (counter & 0xffff) << 48 | instance as u64
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_query_record_counter_id(
    id: u64,
    counter: *mut rocprofiler_counter_id_t,
) -> Status {
    // SAFETY: the sdk's contract.
    unsafe { (*counter).handle = id >> 48 };
    checked("rocprofiler_query_record_counter_id", || ROCPROFILER_STATUS_SUCCESS)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_iterate_agent_supported_counters(
    agent: rocprofiler_agent_id_t,
    callback: rocprofiler_available_counters_cb_t,
    argument: *mut c_void,
) -> Status {
    checked("rocprofiler_iterate_agent_supported_counters", || match ids(agent).zip(callback) {
        // SAFETY: the sdk's contract, and an id is one word.
        Some((mut ids, callback)) => unsafe {
            callback(agent, ids.as_mut_ptr().cast(), ids.len(), argument)
        },
        None => ROCPROFILER_STATUS_ERROR_AGENT_NOT_FOUND,
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_query_counter_info(
    id: rocprofiler_counter_id_t,
    version: u32,
    out: *mut c_void,
) -> Status {
    checked("rocprofiler_query_counter_info", || {
        let Some(found) = find(id.handle) else {
            return ROCPROFILER_STATUS_ERROR_COUNTER_NOT_FOUND;
        };
        if version != ROCPROFILER_COUNTER_INFO_VERSION_0 {
            return ROCPROFILER_STATUS_ERROR_INCOMPATIBLE_ABI;
        }
        let [name, block, expression] = found.texts.each_ref().map(|text| text.as_ptr());
        // The bit above `is_constant` says that it is derived.
        let (description, is_constant) =
            (c"A simulated counter".as_ptr(), u8::from(found.block.is_empty()) << 1);
        // SAFETY: the sdk's contract.
        unsafe {
            *out.cast() = rocprofiler_counter_info_v0_t {
                id,
                name,
                description,
                block,
                expression,
                is_constant,
            }
        };
        ROCPROFILER_STATUS_SUCCESS
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rocprofiler_iterate_counter_dimensions(
    id: rocprofiler_counter_id_t,
    callback: rocprofiler_available_dimensions_cb_t,
    argument: *mut c_void,
) -> Status {
    let Some((found, callback)) = find(id.handle).zip(callback) else {
        return ROCPROFILER_STATUS_ERROR_COUNTER_NOT_FOUND;
    };
    let dies = found.instances.min(8);
    let dimensions = [(c"DIMENSION_XCC", dies), (c"DIMENSION_INSTANCE", found.instances / dies)]
        .map(|(name, instance_size)| rocprofiler_counter_record_dimension_info_t {
            name: name.as_ptr(),
            instance_size,
            id: 0,
        });
    // SAFETY: the sdk's contract.
    unsafe { callback(id, dimensions.as_ptr(), dimensions.len(), argument) }
}
