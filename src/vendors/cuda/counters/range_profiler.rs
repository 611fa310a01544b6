//! CUPTI's range profiler on one context, with a range for each kernel and replay for its passes.

use super::api::{Failure, call};
use super::image::Image;
use gputrail_sys::cupti::CUcontext;
use gputrail_sys::cupti_profiler::*;
use std::sync::Arc;

/// One more than we make, so that a stray kernel shows.
const MAX_RANGES: usize = 2;

pub struct RangeProfiler {
    pub image: Arc<Image>,
    object: usize,
    /// CUPTI decodes into this, and keeps its address.
    data: Vec<u8>,
}

pub enum Outcome {
    Data(Vec<u8>),
    /// No range, or more than one, so that no values are known to be this kernel's.
    Unclear,
}

impl RangeProfiler {
    pub fn enable(context: CUcontext, image: Arc<Image>) -> Result<Self, Failure> {
        let api = image.api();
        let mut names = image.names();
        let object =
            call!(api, CUpti_RangeProfiler_Enable_Params { ctx: context })?.pRangeProfilerObject;
        let mut profiler = Self { image, object: object as usize, data: Vec::new() };
        let size = call!(
            api,
            CUpti_RangeProfiler_GetCounterDataSize_Params {
                pRangeProfilerObject: object,
                pMetricNames: names.as_mut_ptr(),
                numMetrics: names.len(),
                maxNumOfRanges: MAX_RANGES,
                maxNumRangeTreeNodes: MAX_RANGES as u32,
            }
        )?;
        profiler.data.resize(size.counterDataSize, 0);
        profiler.empty_data()?;
        call!(
            api,
            CUpti_RangeProfiler_SetConfig_Params {
                pRangeProfilerObject: object,
                configSize: profiler.image.bytes.len(),
                pConfig: profiler.image.bytes.as_ptr(),
                counterDataImageSize: profiler.data.len(),
                pCounterDataImage: profiler.data.as_mut_ptr(),
                range: CUPTI_AutoRange,
                replayMode: CUPTI_KernelReplay,
                maxRangesPerPass: MAX_RANGES,
                numNestingLevels: 1,
                minNestingLevel: 1,
                targetNestingLevel: 1,
            }
        )?;
        Ok(profiler)
    }

    fn object(&self) -> *mut CUpti_RangeProfiler_Object {
        self.object as *mut _
    }

    fn empty_data(&mut self) -> Result<(), Failure> {
        call!(
            self.image.api(),
            CUpti_RangeProfiler_CounterDataImage_Initialize_Params {
                pRangeProfilerObject: self.object(),
                counterDataSize: self.data.len(),
                pCounterData: self.data.as_mut_ptr(),
            }
        )
        .map(drop)
    }

    pub fn start(&mut self) -> Result<(), Failure> {
        let api = self.image.api();
        let object = self.object();
        call!(api, CUpti_RangeProfiler_Start_Params { pRangeProfilerObject: object })?;
        // Sources disagree on whether automatic ranges need this, so it is made and may fail.
        let _ = call!(
            api,
            CUpti_RangeProfiler_PushRange_Params {
                pRangeProfilerObject: object,
                pRangeName: c"gputrail".as_ptr(),
            }
        );
        Ok(())
    }

    pub fn stop(&mut self) -> Result<Outcome, Failure> {
        let api = self.image.api();
        let object = self.object();
        let _ = call!(api, CUpti_RangeProfiler_PopRange_Params { pRangeProfilerObject: object });
        call!(api, CUpti_RangeProfiler_Stop_Params { pRangeProfilerObject: object })?;
        let decoded =
            call!(api, CUpti_RangeProfiler_DecodeData_Params { pRangeProfilerObject: object })?;
        let found = call!(
            api,
            CUpti_RangeProfiler_GetCounterDataInfo_Params {
                pCounterDataImage: self.data.as_ptr(),
                counterDataImageSize: self.data.len(),
            }
        )?;
        let outcome = match (found.numTotalRanges, decoded.numOfRangeDropped) {
            (1, 0) => Outcome::Data(self.data.clone()),
            _ => Outcome::Unclear,
        };
        self.empty_data()?;
        Ok(outcome)
    }
}

impl Drop for RangeProfiler {
    fn drop(&mut self) {
        let object = self.object();
        let _ = call!(
            self.image.api(),
            CUpti_RangeProfiler_Disable_Params { pRangeProfilerObject: object }
        );
    }
}
