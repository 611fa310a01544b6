//! One GPU's counters through CUPTI's Profiler Host API, which needs no driver.

use super::api::{Api, Failure, call};
use super::dialect::DIALECT;
use super::pm_sampling::PmSampler;
use crate::pipeline::meter::{Chip, Config, Instances, Sampler};
use crate::vendors::c_text;
use gputrail_model::counters::catalogue::{Catalogue, Family};
use gputrail_model::counters::{Counter, Mode};
use gputrail_sys::cupti_profiler::*;
use rustc_hash::FxHashSet;
use std::ffi::{CString, c_char};
use std::sync::Arc;

pub struct NvidiaChip {
    pub api: &'static Api,
    pub name: String,
    pub mode: Mode,
    /// Which counters this very GPU offers. Empty where only the chip's name is known.
    pub availability: Vec<u8>,
    pub device: usize,
}

/// Once it has refused a name it refuses all, so each config gets a new one.
struct Host {
    api: &'static Api,
    object: usize,
}

impl Host {
    fn object(&self) -> *mut CUpti_Profiler_Host_Object {
        self.object as *mut _
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ =
            call!(self.api, CUpti_Profiler_Host_Deinitialize_Params { pHostObject: self.object() });
    }
}

/// A set of counters, as the GPU is told to collect it.
pub struct Image {
    host: Host,
    names: Vec<CString>,
    pub bytes: Vec<u8>,
}

/// # Safety
/// `list` must point to `count` C strings.
unsafe fn texts(list: *const *const c_char, count: usize) -> Vec<String> {
    // SAFETY: the caller vouches for them.
    (0..count).map(|index| unsafe { c_text(*list.add(index)) }).collect()
}

fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

pub fn supported_chips(api: &Api) -> Result<Vec<String>, Failure> {
    let chips = call!(api, CUpti_Profiler_Host_GetSupportedChips_Params {})?;
    // SAFETY: CUPTI keeps the list.
    Ok(unsafe { texts(chips.ppChipNames, chips.numChips) })
}

impl NvidiaChip {
    fn host(&self) -> Result<Host, Failure> {
        let name = c_string(&self.name);
        let made = call!(
            self.api,
            CUpti_Profiler_Host_Initialize_Params {
                profilerType: match self.mode {
                    Mode::PerKernel => CUPTI_PROFILER_TYPE_RANGE_PROFILER,
                    Mode::Periodic => CUPTI_PROFILER_TYPE_PM_SAMPLING,
                },
                pChipName: name.as_ptr(),
                pCounterAvailabilityImage: self
                    .availability
                    .first()
                    .map_or(std::ptr::null(), |_| self.availability.as_ptr()),
            }
        )?;
        Ok(Host { api: self.api, object: made.pHostObject as usize })
    }

    fn image(&self, counters: &[Arc<Counter>]) -> Result<Image, Failure> {
        let names = counters.iter().map(|counter| c_string(counter.name.text())).collect();
        let mut image = Image { host: self.host()?, names, bytes: Vec::new() };
        let (host, mut names) = (image.host.object(), image.names());
        call!(
            self.api,
            CUpti_Profiler_Host_ConfigAddMetrics_Params {
                pHostObject: host,
                ppMetricNames: names.as_mut_ptr(),
                numMetrics: names.len(),
            }
        )?;
        let size =
            call!(self.api, CUpti_Profiler_Host_GetConfigImageSize_Params { pHostObject: host })?;
        image.bytes.resize(size.configImageSize, 0);
        call!(
            self.api,
            CUpti_Profiler_Host_GetConfigImage_Params {
                pHostObject: host,
                configImageSize: image.bytes.len(),
                pConfigImage: image.bytes.as_mut_ptr(),
            }
        )?;
        Ok(image)
    }

    /// None for the few that CUPTI lists and cannot describe.
    fn family(
        &self,
        host: &Host,
        kind: CUpti_MetricType,
        name: String,
    ) -> Option<(Family, Vec<String>)> {
        // CUDA 12 wants a whole name even to list the suffixes. Every family of a kind has this one.
        let usual = match kind {
            CUPTI_METRIC_TYPE_COUNTER => ".sum",
            CUPTI_METRIC_TYPE_RATIO => ".pct",
            _ => ".avg.pct_of_peak_sustained_elapsed",
        };
        let whole = c_string(&[&name, usual].concat());
        let list = call!(
            self.api,
            CUpti_Profiler_Host_GetSubMetrics_Params {
                pHostObject: host.object(),
                metricType: kind,
                pMetricName: whole.as_ptr(),
            }
        )
        .ok()?;
        // SAFETY: CUPTI keeps the list until the next call.
        let suffixes = unsafe { texts(list.ppSubMetrics, list.numOfSubmetrics) };

        let found = call!(
            self.api,
            CUpti_Profiler_Host_GetMetricProperties_Params {
                pHostObject: host.object(),
                pMetricName: whole.as_ptr(),
            }
        )
        .unwrap_or_default();
        let [description, dimension, block] =
            // SAFETY: each is null, or a string that CUPTI keeps.
            [found.pDescription, found.pDimUnit, found.pHwUnit].map(|text| unsafe { c_text(text) });
        Some((Family { name, description, dimension, block, ..Default::default() }, suffixes))
    }
}

impl Chip for NvidiaChip {
    fn name(&self) -> &str {
        &self.name
    }

    fn catalogue(&self) -> Result<Catalogue, String> {
        let (host, mut families) = (self.host()?, Vec::new());
        // Thousands of families have the same few lists.
        let mut lists = FxHashSet::<Arc<[String]>>::default();
        for kind in
            [CUPTI_METRIC_TYPE_COUNTER, CUPTI_METRIC_TYPE_RATIO, CUPTI_METRIC_TYPE_THROUGHPUT]
        {
            let list = call!(
                self.api,
                CUpti_Profiler_Host_GetBaseMetrics_Params {
                    pHostObject: host.object(),
                    metricType: kind,
                }
            )?;
            // SAFETY: CUPTI keeps the list until the next call.
            for name in unsafe { texts(list.ppMetricNames, list.numMetrics) } {
                let Some((family, suffixes)) = self.family(&host, kind, name) else { continue };
                let suffixes = lists.get(&*suffixes).cloned().unwrap_or_else(|| suffixes.into());
                lists.insert(suffixes.clone());
                families.push(Family { suffixes, ..family });
            }
        }
        Ok(Catalogue { mode: self.mode, dialect: &DIALECT, families })
    }

    fn passes(&self, counters: &[Arc<Counter>]) -> Result<usize, String> {
        let mut image = self.image(counters)?;
        let answer = call!(
            self.api,
            CUpti_Profiler_Host_GetNumOfPasses_Params {
                configImageSize: image.bytes.len(),
                pConfigImage: image.bytes.as_mut_ptr(),
            }
        )?;
        Ok(answer.numOfPasses)
    }

    fn configure(&self, counters: &[Arc<Counter>]) -> Result<Config, String> {
        Ok(Arc::new(self.image(counters)?))
    }

    fn sample(&self, counters: &[Arc<Counter>], period: u64) -> Result<Box<dyn Sampler>, String> {
        Ok(Box::new(PmSampler::start(self, self.image(counters)?, DIALECT.clamp(period))?))
    }
}

impl Image {
    pub fn api(&self) -> &'static Api {
        self.host.api
    }

    /// Valid while the image lives.
    pub fn names(&self) -> Vec<*const c_char> {
        self.names.iter().map(|name| name.as_ptr()).collect()
    }

    /// The values of one range or sample. CUPTI has reduced each over its instances already.
    pub fn evaluate(&self, data: &[u8], index: usize) -> Result<Instances, Failure> {
        let (mut names, mut values) = (self.names(), vec![f64::NAN; self.names.len()]);
        call!(
            self.host.api,
            CUpti_Profiler_Host_EvaluateToGpuValues_Params {
                pHostObject: self.host.object(),
                pCounterDataImage: data.as_ptr(),
                counterDataImageSize: data.len(),
                rangeIndex: index,
                ppMetricNames: names.as_mut_ptr(),
                numMetrics: names.len(),
                pMetricValues: values.as_mut_ptr(),
            }
        )?;
        Ok(values.into_iter().map(|value| vec![value]).collect())
    }
}
