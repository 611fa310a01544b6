//! CUPTI's PM sampling. The GPU takes the samples by itself, and we fetch them now and then.

use super::api::{Api, Failure, KeptSampler, call, invoke};
use super::image::Image;
use crate::pipeline::meter::{Interval, Sampler};
use crate::vendors::cuda::clocks::Clocks;
use gputrail_model::time::MILLISECOND;
use gputrail_protocol::host::clock;
use gputrail_sys::cupti_profiler::*;
use std::sync::Arc;

const HARDWARE_BUFFER_BYTES: usize = 64 << 20;
/// A sample takes some 20 KiB once decoded.
const SAMPLES_AT_ONCE: u32 = 128;
/// Bounds one read, where the GPU samples faster than we evaluate.
const MAX_DECODES: usize = 64;
/// Disabling a sampler has finalized all of CUPTI in CUDA 12. That ends the timeline, and can crash
/// a thread that is launching. So there it is only stopped, and kept for the next session.
const FIRST_SAFE_TO_DISABLE: u32 = 130_000;

pub struct PmSampler {
    api: &'static Api,
    device: usize,
    object: usize,
    image: Arc<Image>,
    data: Vec<u8>,
    period: u64,
    trigger: CUpti_PmSampling_TriggerMode,
    is_started: bool,
    /// The end of the last sample. None until the first, which covers an unknown time.
    covered_until: Option<u64>,
    /// Read once, so that each sample still begins where the last one ended.
    clocks: Clocks,
}

impl PmSampler {
    pub fn start(device: usize, chip: &str, image: Image, period: u64) -> Result<Self, Failure> {
        let api = image.api();
        let earlier = api.kept_samplers().get(&device).map(|kept| kept.object);
        let enable = || {
            call!(api, CUpti_PmSampling_Enable_Params { deviceIndex: device })
                .map(|enabled| enabled.pPmSamplingObject as usize)
        };
        let object = earlier.map_or_else(enable, Ok)?;
        if api.version < FIRST_SAFE_TO_DISABLE {
            api.kept_samplers().entry(device).or_insert(KeptSampler { object, config: None });
        }
        // These count cycles of a clock that runs at about 1 GHz.
        let trigger = if chip == "GA100" || chip.starts_with("TU") {
            CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL
        } else {
            CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL
        };
        let mut sampler = Self {
            api,
            device,
            object,
            image: Arc::new(image),
            data: Vec::new(),
            period,
            trigger,
            is_started: false,
            covered_until: None,
            clocks: Clocks::now(),
        };
        sampler.run()?;
        Ok(sampler)
    }

    fn object(&self) -> *mut CUpti_PmSampling_Object {
        self.object as *mut _
    }

    fn run(&mut self) -> Result<(), Failure> {
        call!(
            self.api,
            CUpti_PmSampling_SetConfig_Params {
                pPmSamplingObject: self.object(),
                configSize: self.image.bytes.len(),
                pConfig: self.image.bytes.as_ptr(),
                hardwareBufferSize: HARDWARE_BUFFER_BYTES,
                samplingInterval: self.period,
                triggerMode: self.trigger,
                hwBufferAppendMode: CUPTI_PM_SAMPLING_HARDWARE_BUFFER_APPEND_MODE_KEEP_OLDEST,
            }
        )?;
        if let Some(kept) = self.api.kept_samplers().get_mut(&self.device) {
            kept.config = Some(self.image.clone());
        }
        let mut names = self.image.names();
        let size = call!(
            self.api,
            CUpti_PmSampling_GetCounterDataSize_Params {
                pPmSamplingObject: self.object(),
                pMetricNames: names.as_mut_ptr(),
                numMetrics: names.len(),
                maxSamples: SAMPLES_AT_ONCE,
            }
        )?;
        self.data.resize(size.counterDataSize, 0);
        self.empty_data()?;
        call!(self.api, CUpti_PmSampling_Start_Params { pPmSamplingObject: self.object() })?;
        self.is_started = true;
        self.covered_until = None;
        Ok(())
    }

    fn stop(&mut self) {
        if std::mem::take(&mut self.is_started) {
            let _ =
                call!(self.api, CUpti_PmSampling_Stop_Params { pPmSamplingObject: self.object() });
        }
    }

    fn empty_data(&mut self) -> Result<(), Failure> {
        call!(
            self.api,
            CUpti_PmSampling_CounterDataImage_Initialize_Params {
                pPmSamplingObject: self.object(),
                counterDataSize: self.data.len(),
                pCounterData: self.data.as_mut_ptr(),
            }
        )
        .map(drop)
    }

    /// Gives how many samples there were.
    fn evaluate(&mut self, out: &mut Vec<Interval>) -> Result<usize, Failure> {
        let (data, size) = (self.data.as_ptr(), self.data.len());
        let found = call!(
            self.api,
            CUpti_PmSampling_GetCounterDataInfo_Params {
                pCounterDataImage: data,
                counterDataImageSize: size,
            }
        )?;
        for index in 0..found.numCompletedSamples {
            let times = call!(
                self.api,
                CUpti_PmSampling_CounterData_GetSampleInfo_Params {
                    pPmSamplingObject: self.object(),
                    pCounterDataImage: data,
                    counterDataImageSize: size,
                    sampleIndex: index,
                }
            )?;
            let [start, end] =
                [times.startTimestamp, times.endTimestamp].map(|time| self.clocks.boot_time(time));
            if self.covered_until.replace(end).is_some() && start < end {
                out.push(Interval {
                    start,
                    end,
                    instances: self.image.evaluate(&self.data, index)?,
                });
            }
        }
        self.empty_data().map(|()| found.numCompletedSamples)
    }
}

impl Sampler for PmSampler {
    fn pause(&self) -> u64 {
        100 * MILLISECOND
    }

    fn holds_samples(&self) -> bool {
        true
    }

    fn read(&mut self, out: &mut Vec<Interval>) -> Result<u64, String> {
        for _ in 0..MAX_DECODES {
            let (decoded, result) = invoke!(
                self.api,
                CUpti_PmSampling_DecodeData_Params {
                    pPmSamplingObject: self.object(),
                    pCounterDataImage: self.data.as_mut_ptr(),
                    counterDataImageSize: self.data.len(),
                }
            );
            if decoded.overflow != 0 {
                self.evaluate(out)?;
                let missed = self.covered_until.map_or(0, |end| clock::now().saturating_sub(end));
                self.stop();
                self.run()?;
                return Ok((missed / self.period).max(1));
            }
            result?;
            // A decode can stop early without saying why.
            if self.evaluate(out)? == 0
                || decoded.decodeStopReason == CUPTI_PM_SAMPLING_DECODE_STOP_REASON_END_OF_RECORDS
            {
                break;
            }
        }
        Ok(0)
    }
}

impl Drop for PmSampler {
    fn drop(&mut self) {
        self.stop();
        if !self.api.kept_samplers().contains_key(&self.device) {
            let object = self.object();
            let _ = call!(self.api, CUpti_PmSampling_Disable_Params { pPmSamplingObject: object });
        }
    }
}
