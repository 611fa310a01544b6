//! The range profiler. Whatever is launched on its context between a start and a stop is a range.

use super::images::{Config, Data};
use super::{chip_of, hold, let_go, require};
use crate::contexts::{device_of, is_capturing};
use gputrail_sim_common::time::{self, Timing};
use gputrail_sim_common::workload::{Work, WorkKind};
use gputrail_sim_common::{counters, violation};
use gputrail_sys::cupti::*;
use gputrail_sys::cupti_profiler::*;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[derive(Default)]
struct Profiler {
    device: u32,
    config: Option<(Config, Data)>,
    is_started: bool,
    signatures: Vec<u64>,
}

/// By context, which is also the object's handle.
static PROFILERS: Mutex<BTreeMap<usize, Profiler>> = Mutex::new(BTreeMap::new());
/// Spares other launches the lock. Relaxed: it guards no memory.
static STARTED: AtomicU32 = AtomicU32::new(0);

fn with(
    object: *mut CUpti_RangeProfiler_Object,
    body: impl FnOnce(&mut Profiler) -> Result<(), CUptiResult>,
) -> Result<(), CUptiResult> {
    let mut all = PROFILERS.lock().unwrap();
    let profiler = all.get_mut(&(object as usize)).ok_or(CUPTI_ERROR_INVALID_OPERATION)?;
    device_of(object.cast());
    body(profiler)
}

pub fn forbid_capture() {
    if STARTED.load(Relaxed) != 0 {
        violation("measuring during a stream capture, which ends it with an error");
    }
}

/// A measured launch returns only when its kernel has run.
#[inline]
pub fn on_work(work: &Work, timing: Timing) {
    if STARTED.load(Relaxed) == 0 || work.kind != WorkKind::Kernel {
        return;
    }
    let mut all = PROFILERS.lock().unwrap();
    let Some(profiler) =
        all.values_mut().find(|profiler| profiler.is_started && profiler.device == work.device)
    else {
        return;
    };
    // SAFETY: the program passes a kernel that is loaded.
    let is_collective = unsafe { &*work.kernel }.name.to_bytes().starts_with(b"nccl");
    if is_collective && profiler.config.as_ref().is_some_and(|(config, _)| config.passes() > 1) {
        violation("replaying a collective, which waits for its peers for ever");
    }
    profiler.signatures.push(counters::signature(work));
    drop(all);
    if work.ticket == 0 {
        time::sleep_until(timing.due);
    }
}

export! {
    fn cuptiRangeProfilerEnable(params: CUpti_RangeProfiler_Enable_Params) {
        let device = device_of(params.ctx);
        hold(device)?;
        PROFILERS.lock().unwrap().insert(params.ctx as usize, Profiler { device, ..Default::default() });
        params.pRangeProfilerObject = params.ctx.cast();
        Ok(())
    }

    fn cuptiRangeProfilerDisable(params: CUpti_RangeProfiler_Disable_Params) {
        with(params.pRangeProfilerObject, |profiler| {
            STARTED.fetch_sub(profiler.is_started.into(), Relaxed);
            let_go(profiler.device);
            Ok(())
        })?;
        PROFILERS.lock().unwrap().remove(&(params.pRangeProfilerObject as usize));
        Ok(())
    }

    fn cuptiRangeProfilerGetCounterDataSize(params: CUpti_RangeProfiler_GetCounterDataSize_Params) {
        require(params.maxNumRangeTreeNodes as usize >= params.maxNumOfRanges, CUPTI_ERROR_INVALID_PARAMETER)?;
        params.counterDataSize = Data::size(params.maxNumOfRanges);
        with(params.pRangeProfilerObject, |_| Ok(()))
    }

    fn cuptiRangeProfilerCounterDataImageInitialize(params: CUpti_RangeProfiler_CounterDataImage_Initialize_Params) {
        Data::at(params.pCounterData, params.counterDataSize).initialize();
        with(params.pRangeProfilerObject, |_| Ok(()))
    }

    fn cuptiRangeProfilerSetConfig(params: CUpti_RangeProfiler_SetConfig_Params) {
        let config = Config::read(params.pConfig, params.configSize);
        let data = Data::at(params.pCounterDataImage, params.counterDataImageSize);
        let is_automatic = params.range == CUPTI_AutoRange && params.replayMode == CUPTI_KernelReplay;
        require(is_automatic && params.numNestingLevels == 1 && data.count() == 0, CUPTI_ERROR_INVALID_PARAMETER)?;
        with(params.pRangeProfilerObject, |profiler| {
            if config.samples || config.chip != chip_of(profiler.device as usize)? {
                violation("a config for another chip or kind of profiler");
            }
            require(!profiler.is_started, CUPTI_ERROR_INVALID_OPERATION)?;
            profiler.config = Some((config, data));
            Ok(())
        })
    }

    fn cuptiRangeProfilerStart(params: CUpti_RangeProfiler_Start_Params) {
        with(params.pRangeProfilerObject, |profiler| {
            require(profiler.config.is_some() && !profiler.is_started, CUPTI_ERROR_INVALID_OPERATION)?;
            profiler.is_started = true;
            STARTED.fetch_add(1, Relaxed);
            if is_capturing() {
                forbid_capture();
            }
            Ok(())
        })
    }

    fn cuptiRangeProfilerStop(params: CUpti_RangeProfiler_Stop_Params) {
        with(params.pRangeProfilerObject, |profiler| {
            require(std::mem::take(&mut profiler.is_started), CUPTI_ERROR_INVALID_OPERATION)?;
            STARTED.fetch_sub(1, Relaxed);
            Ok(())
        })
    }

    fn cuptiRangeProfilerPushRange(params: CUpti_RangeProfiler_PushRange_Params) {
        with(params.pRangeProfilerObject, |profiler| require(profiler.is_started, CUPTI_ERROR_INVALID_OPERATION))
    }

    fn cuptiRangeProfilerPopRange(params: CUpti_RangeProfiler_PopRange_Params) {
        with(params.pRangeProfilerObject, |profiler| require(profiler.is_started, CUPTI_ERROR_INVALID_OPERATION))
    }

    fn cuptiRangeProfilerDecodeData(params: CUpti_RangeProfiler_DecodeData_Params) {
        with(params.pRangeProfilerObject, |profiler| {
            let (config, data) = profiler.config.as_ref().filter(|_| !profiler.is_started).ok_or(CUPTI_ERROR_INVALID_OPERATION)?;
            let ranges = profiler.signatures.drain(..);
            params.numOfRangeDropped = ranges.filter(|&signature| !data.push(config, [0, 0, signature])).count();
            Ok(())
        })
    }

    fn cuptiRangeProfilerGetCounterDataInfo(params: CUpti_RangeProfiler_GetCounterDataInfo_Params) {
        params.numTotalRanges = Data::at(params.pCounterDataImage, params.counterDataImageSize).count();
        Ok(())
    }
}
