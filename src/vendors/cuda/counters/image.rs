//! A set of counters in the form that CUPTI's profiler takes, and the evaluation of their data.

use super::api::{Api, Failure, call};
use crate::pipeline::meter::Instances;
use gputrail_model::counters::Counter;
use gputrail_sys::cupti_profiler::*;
use std::ffi::{CString, c_char};
use std::sync::Arc;

pub fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

/// CUPTI's host object. Once it has refused a name it refuses all, so each image gets a new one.
pub struct Host {
    pub api: &'static Api,
    pub object: usize,
}

impl Host {
    pub fn object(&self) -> *mut CUpti_Profiler_Host_Object {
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

impl Image {
    pub fn build(host: Host, counters: &[Arc<Counter>]) -> Result<Self, Failure> {
        let api = host.api;
        let names = counters.iter().map(|counter| c_string(counter.name.text())).collect();
        let mut image = Self { host, names, bytes: Vec::new() };
        let host = image.host.object();
        let mut names = image.names();
        call!(
            api,
            CUpti_Profiler_Host_ConfigAddMetrics_Params {
                pHostObject: host,
                ppMetricNames: names.as_mut_ptr(),
                numMetrics: names.len(),
            }
        )?;
        let size = call!(api, CUpti_Profiler_Host_GetConfigImageSize_Params { pHostObject: host })?;
        image.bytes.resize(size.configImageSize, 0);
        call!(
            api,
            CUpti_Profiler_Host_GetConfigImage_Params {
                pHostObject: host,
                configImageSize: image.bytes.len(),
                pConfigImage: image.bytes.as_mut_ptr(),
            }
        )?;
        Ok(image)
    }

    pub fn api(&self) -> &'static Api {
        self.host.api
    }

    /// Valid while the image lives.
    pub fn names(&self) -> Vec<*const c_char> {
        self.names.iter().map(|name| name.as_ptr()).collect()
    }

    /// The values of one range or sample. CUPTI has reduced each over its instances already.
    pub fn evaluate(&self, data: &[u8], index: usize) -> Result<Instances, Failure> {
        let mut names = self.names();
        let mut values = vec![f64::NAN; names.len()];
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
