//! PM sampling. A sample's signature is its GPU's ordinal plus 1, but the first one's is nonsense.

use super::images::{Config, Data};
use super::{chip_of, hold, let_go, require};
use crate::clock::{timestamp, to_tool_clock};
use gputrail_sim_common::quirks::QUIRKS;
use gputrail_sim_common::{time, violation};
use gputrail_sys::cupti::*;
use gputrail_sys::cupti_profiler::*;
use std::collections::BTreeMap;
use std::sync::Mutex;

const NONSENSE: u64 = 987_654_321;
const CUDA_12_8: u32 = 26;
const CUDA_13_0: u32 = 130_000;
/// After this many samples a decode stops, and gives no reason.
const SAMPLES_IN_A_DECODE: usize = 16;

#[derive(Default)]
struct Sampler {
    config: Option<(Config, u64)>,
    /// The start of the next sample, while it runs.
    next: Option<u64>,
    is_first: bool,
    has_overflowed: bool,
    decodes: u64,
}

/// By device plus 1, which is also the object's handle.
static SAMPLERS: Mutex<BTreeMap<usize, Sampler>> = Mutex::new(BTreeMap::new());

fn with(
    object: *mut CUpti_PmSampling_Object,
    body: impl FnOnce(&mut Sampler) -> Result<(), CUptiResult>,
) -> Result<(), CUptiResult> {
    body(
        SAMPLERS
            .lock()
            .unwrap()
            .get_mut(&(object as usize))
            .ok_or(CUPTI_ERROR_INVALID_OPERATION)?,
    )
}

/// Reports differ on which clock samples follow, so each major release here takes one side.
fn clock_offset() -> u64 {
    to_tool_clock(if crate::version() < CUDA_13_0 { u64::MAX } else { timestamp() })
}

export! {
    fn cuptiPmSamplingEnable(params: CUpti_PmSampling_Enable_Params) {
        hold(params.deviceIndex as u32)?;
        SAMPLERS.lock().unwrap().insert(params.deviceIndex + 1, Sampler::default());
        params.pPmSamplingObject = (params.deviceIndex + 1) as *mut _;
        Ok(())
    }

    fn cuptiPmSamplingDisable(params: CUpti_PmSampling_Disable_Params) {
        if crate::version() < CUDA_13_0 {
            violation("disabling a sampler in CUDA 12, which finalizes all of CUPTI");
        }
        with(params.pPmSamplingObject, |sampler| require(sampler.next.is_none(), CUPTI_ERROR_INVALID_OPERATION))?;
        SAMPLERS.lock().unwrap().remove(&(params.pPmSamplingObject as usize));
        let_go(params.pPmSamplingObject as u32 - 1);
        Ok(())
    }

    fn cuptiPmSamplingSetConfig(params: CUpti_PmSampling_SetConfig_Params) {
        let before_append_mode = std::mem::offset_of!(CUpti_PmSampling_SetConfig_Params, hwBufferAppendMode);
        require(crate::version() >= CUDA_12_8 || params.structSize == before_append_mode, CUPTI_ERROR_INVALID_PARAMETER)?;
        let config = Config::read(params.pConfig, params.configSize);
        if !config.samples || config.chip != chip_of(params.pPmSamplingObject as usize - 1)? {
            violation("a config for another chip or kind of profiler");
        }
        let has_trigger = config.chip != "GA100" || params.triggerMode == CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL;
        require(config.passes() == 1 && has_trigger && params.samplingInterval > 0, CUPTI_ERROR_NOT_SUPPORTED)?;
        with(params.pPmSamplingObject, |sampler| {
            sampler.config = Some((config, params.samplingInterval));
            require(sampler.next.is_none(), CUPTI_ERROR_INVALID_OPERATION)
        })
    }

    fn cuptiPmSamplingGetCounterDataSize(params: CUpti_PmSampling_GetCounterDataSize_Params) {
        params.counterDataSize = Data::size(params.maxSamples as usize);
        with(params.pPmSamplingObject, |sampler| require(sampler.config.is_some(), CUPTI_ERROR_INVALID_OPERATION))
    }

    fn cuptiPmSamplingCounterDataImageInitialize(params: CUpti_PmSampling_CounterDataImage_Initialize_Params) {
        Data::at(params.pCounterData, params.counterDataSize).initialize();
        with(params.pPmSamplingObject, |_| Ok(()))
    }

    fn cuptiPmSamplingStart(params: CUpti_PmSampling_Start_Params) {
        with(params.pPmSamplingObject, |sampler| {
            require(sampler.config.is_some() && sampler.next.is_none(), CUPTI_ERROR_INVALID_OPERATION)?;
            (sampler.next, sampler.is_first, sampler.has_overflowed) = (Some(time::now()), true, false);
            Ok(())
        })
    }

    fn cuptiPmSamplingStop(params: CUpti_PmSampling_Stop_Params) {
        with(params.pPmSamplingObject, |sampler| require(sampler.next.take().is_some(), CUPTI_ERROR_INVALID_OPERATION))
    }

    fn cuptiPmSamplingDecodeData(params: CUpti_PmSampling_DecodeData_Params) {
        let data = Data::at(params.pCounterDataImage, params.counterDataImageSize);
        with(params.pPmSamplingObject, |sampler| {
            let ((config, period), next) = sampler.config.as_ref().zip(sampler.next.as_mut()).ok_or(CUPTI_ERROR_INVALID_OPERATION)?;
            sampler.decodes += 1;
            sampler.has_overflowed |= QUIRKS.overflow == Some(sampler.decodes);
            params.overflow = sampler.has_overflowed.into();
            require(!sampler.has_overflowed, CUPTI_ERROR_OUT_OF_MEMORY)?;
            params.decodeStopReason = CUPTI_PM_SAMPLING_DECODE_STOP_REASON_END_OF_RECORDS;
            let (now, offset) = (time::now(), clock_offset());
            while *next + period <= now {
                if data.count() >= SAMPLES_IN_A_DECODE {
                    params.decodeStopReason = CUPTI_PM_SAMPLING_DECODE_STOP_REASON_OTHER;
                    break;
                }
                let signature = if sampler.is_first { NONSENSE } else { params.pPmSamplingObject as u64 };
                if !data.push(config, [*next + offset, *next + period + offset, signature]) {
                    params.decodeStopReason = CUPTI_PM_SAMPLING_DECODE_STOP_REASON_COUNTER_DATA_FULL;
                    break;
                }
                (*next, sampler.is_first) = (*next + period, false);
            }
            Ok(())
        })
    }

    fn cuptiPmSamplingGetCounterDataInfo(params: CUpti_PmSampling_GetCounterDataInfo_Params) {
        params.numCompletedSamples = Data::at(params.pCounterDataImage, params.counterDataImageSize).count();
        params.numPopulatedSamples = params.numCompletedSamples + 1;
        params.numTotalSamples = params.counterDataImageSize;
        Ok(())
    }

    fn cuptiPmSamplingCounterDataGetSampleInfo(params: CUpti_PmSampling_CounterData_GetSampleInfo_Params) {
        let entry = Data::at(params.pCounterDataImage, params.counterDataImageSize).entry(params.sampleIndex);
        [params.startTimestamp, params.endTimestamp, _] = entry.ok_or(CUPTI_ERROR_INVALID_PARAMETER)?;
        with(params.pPmSamplingObject, |_| Ok(()))
    }
}
