//! One GPU's counters through CUPTI's Profiler Host API, which needs no driver.

use super::api::{Api, Failure, call};
use super::dialect::DIALECT;
use super::image::{Host, Image, c_string};
use super::pm_sampling::PmSampler;
use crate::pipeline::meter::{Chip, Config, Sampler};
use crate::vendors::c_strings::c_text;
use gputrail_model::counters::catalogue::{Catalogue, Family};
use gputrail_model::counters::{Counter, Mode};
use gputrail_sys::cupti_profiler::*;
use rustc_hash::FxHashSet;
use std::ffi::c_char;
use std::sync::Arc;

pub struct NvidiaChip {
    pub api: &'static Api,
    pub name: String,
    pub mode: Mode,
    /// Which counters this very GPU offers. Empty where only the chip's name is known.
    pub availability: Vec<u8>,
    pub device: usize,
}

/// # Safety
/// `list` must point to `count` C strings.
unsafe fn texts(list: *const *const c_char, count: usize) -> Vec<String> {
    // SAFETY: the caller vouches for them.
    (0..count).map(|index| unsafe { c_text(*list.add(index)) }).collect()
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
        Image::build(self.host()?, counters)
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
        let host = self.host()?;
        let mut families = Vec::new();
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
        let image = self.image(counters)?;
        Ok(Box::new(PmSampler::start(self.device, &self.name, image, DIALECT.clamp(period))?))
    }
}
