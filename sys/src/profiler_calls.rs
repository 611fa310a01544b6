//! Each function of CUPTI's profiler takes one struct, which states its size up to the end of its
//! last field. This pairs the structs with their functions and sizes.

use crate::cupti::CUptiResult;
use crate::cupti_profiler::*;

pub trait Params: Sized {
    const FUNCTION: &str;
    /// In CUDA 12.9. Later releases take it too.
    const SIZE: usize;
    /// For this API version. A release refuses a longer struct than its own.
    fn size_in(version: u32) -> usize;
    fn stated_size(&mut self) -> &mut usize;
    /// None in a release that lacks it.
    fn function(api: &Profiler) -> Option<unsafe extern "C" fn(*mut Self) -> CUptiResult>;
}

const fn field_size<S, F>(_: fn(S) -> F) -> usize {
    size_of::<F>()
}

macro_rules! calls {
    ($($function:ident($params:ident ..= $last:ident $(, from $version:literal)?),)*) => {
        $(impl Params for $params {
            const FUNCTION: &str = stringify!($function);
            const SIZE: usize = std::mem::offset_of!(Self, $last) + field_size(|all: Self| all.$last);

            fn size_in(_version: u32) -> usize {
                $(if _version < $version {
                    return std::mem::offset_of!(Self, $last);
                })?
                Self::SIZE
            }

            fn stated_size(&mut self) -> &mut usize {
                &mut self.structSize
            }

            fn function(api: &Profiler) -> Option<unsafe extern "C" fn(*mut Self) -> CUptiResult> {
                api.$function.as_ref().ok().copied()
            }
        })*

        pub const SIZES: &[(&str, usize)] = &[$((stringify!($params), $params::SIZE),)*];
    };
}

// `from` gives the API version that added the last field.
calls! {
    cuptiProfilerInitialize(CUpti_Profiler_Initialize_Params ..= pPriv),
    cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params ..= pChipName),
    cuptiProfilerGetCounterAvailability(CUpti_Profiler_GetCounterAvailability_Params ..= pCounterAvailabilityImage),
    cuptiProfilerHostInitialize(CUpti_Profiler_Host_Initialize_Params ..= pHostObject),
    cuptiProfilerHostDeinitialize(CUpti_Profiler_Host_Deinitialize_Params ..= pHostObject),
    cuptiProfilerHostGetSupportedChips(CUpti_Profiler_Host_GetSupportedChips_Params ..= ppChipNames),
    cuptiProfilerHostGetBaseMetrics(CUpti_Profiler_Host_GetBaseMetrics_Params ..= numMetrics),
    cuptiProfilerHostGetSubMetrics(CUpti_Profiler_Host_GetSubMetrics_Params ..= ppSubMetrics),
    cuptiProfilerHostGetMetricProperties(CUpti_Profiler_Host_GetMetricProperties_Params ..= metricType),
    cuptiProfilerHostConfigAddMetrics(CUpti_Profiler_Host_ConfigAddMetrics_Params ..= numMetrics),
    cuptiProfilerHostGetConfigImageSize(CUpti_Profiler_Host_GetConfigImageSize_Params ..= configImageSize),
    cuptiProfilerHostGetConfigImage(CUpti_Profiler_Host_GetConfigImage_Params ..= pConfigImage),
    cuptiProfilerHostGetNumOfPasses(CUpti_Profiler_Host_GetNumOfPasses_Params ..= numOfPasses),
    cuptiProfilerHostEvaluateToGpuValues(CUpti_Profiler_Host_EvaluateToGpuValues_Params ..= pMetricValues),
    cuptiRangeProfilerEnable(CUpti_RangeProfiler_Enable_Params ..= pRangeProfilerObject),
    cuptiRangeProfilerDisable(CUpti_RangeProfiler_Disable_Params ..= pRangeProfilerObject),
    cuptiRangeProfilerGetCounterDataSize(CUpti_RangeProfiler_GetCounterDataSize_Params ..= counterDataSize),
    cuptiRangeProfilerCounterDataImageInitialize(CUpti_RangeProfiler_CounterDataImage_Initialize_Params ..= pCounterData),
    cuptiRangeProfilerSetConfig(CUpti_RangeProfiler_SetConfig_Params ..= targetNestingLevel),
    cuptiRangeProfilerStart(CUpti_RangeProfiler_Start_Params ..= pRangeProfilerObject),
    cuptiRangeProfilerStop(CUpti_RangeProfiler_Stop_Params ..= isAllPassSubmitted),
    cuptiRangeProfilerPushRange(CUpti_RangeProfiler_PushRange_Params ..= pRangeName),
    cuptiRangeProfilerPopRange(CUpti_RangeProfiler_PopRange_Params ..= pRangeProfilerObject),
    cuptiRangeProfilerDecodeData(CUpti_RangeProfiler_DecodeData_Params ..= numOfRangeDropped),
    cuptiRangeProfilerGetCounterDataInfo(CUpti_RangeProfiler_GetCounterDataInfo_Params ..= numTotalRanges),
    cuptiPmSamplingGetCounterAvailability(CUpti_PmSampling_GetCounterAvailability_Params ..= pCounterAvailabilityImage),
    cuptiPmSamplingEnable(CUpti_PmSampling_Enable_Params ..= pPmSamplingObject),
    cuptiPmSamplingDisable(CUpti_PmSampling_Disable_Params ..= pPmSamplingObject),
    cuptiPmSamplingSetConfig(CUpti_PmSampling_SetConfig_Params ..= hwBufferAppendMode, from 26),
    cuptiPmSamplingGetCounterDataSize(CUpti_PmSampling_GetCounterDataSize_Params ..= counterDataSize),
    cuptiPmSamplingCounterDataImageInitialize(CUpti_PmSampling_CounterDataImage_Initialize_Params ..= pCounterData),
    cuptiPmSamplingStart(CUpti_PmSampling_Start_Params ..= pPmSamplingObject),
    cuptiPmSamplingStop(CUpti_PmSampling_Stop_Params ..= pPmSamplingObject),
    cuptiPmSamplingDecodeData(CUpti_PmSampling_DecodeData_Params ..= overflow),
    cuptiPmSamplingGetCounterDataInfo(CUpti_PmSampling_GetCounterDataInfo_Params ..= numCompletedSamples),
    cuptiPmSamplingCounterDataGetSampleInfo(CUpti_PmSampling_CounterData_GetSampleInfo_Params ..= endTimestamp),
}
