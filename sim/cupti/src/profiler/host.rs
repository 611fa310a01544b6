//! The Profiler Host API, with a few dozen of the real names.

use super::images::{Config, Data};
use super::require;
use gputrail_sim_common::{counters, text, violation};
use gputrail_sys::cupti::*;
use gputrail_sys::cupti_profiler::*;
use std::ffi::{CString, c_char};

const CHIPS: &str = "GA100 GH100 GB100";
const COUNTERS: &str = "gpu__time_duration sm__cycles_active sm__cycles_elapsed gpc__cycles_elapsed dram__cycles_elapsed \
    gr__cycles_active sm__warps_active sm__inst_executed sm__inst_executed_realtime sm__pipe_alu_cycles_active \
    sm__pipe_fma_cycles_active sm__pipe_fp64_cycles_active sm__pipe_tensor_cycles_active \
    sm__pipe_tensor_cycles_active_realtime sm__inst_executed_pipe_alu sm__inst_executed_pipe_fma \
    sm__inst_executed_pipe_fp64 sm__inst_executed_pipe_tensor dram__bytes_read dram__bytes_write pcie__read_bytes \
    pcie__write_bytes nvlrx__bytes nvltx__bytes";
const FROM_HOPPER_ON: &str = "ctc__rx_bytes";
/// Listed, and refused when it is added, as a counter that a GPU has fused off.
const UNAVAILABLE: &str = "fbpa__dram_sectors";
const RATIOS: &str = "lts__t_sector_hit_rate";
const THROUGHPUTS: &str = "gpu__compute_memory_throughput sm__throughput gpu__dram_throughput lts__throughput \
    l1tex__throughput sm__instruction_throughput dram__read_throughput dram__write_throughput";

struct Host {
    config: Config,
    /// The real one answers nothing but errors after it has refused a name.
    is_spoilt: bool,
    /// The strings of the last answer.
    kept: (Vec<CString>, Vec<*const c_char>),
}

fn families(chip: &str, kind: CUpti_MetricType) -> Vec<&'static str> {
    let list = [COUNTERS, RATIOS, THROUGHPUTS][kind as usize % 3].split_whitespace();
    let more = [UNAVAILABLE, FROM_HOPPER_ON].into_iter().take(if chip == "GA100" { 1 } else { 2 });
    list.chain(more.filter(|_| kind == CUPTI_METRIC_TYPE_COUNTER)).collect()
}

fn suffixes(kind: CUpti_MetricType) -> Vec<String> {
    let shares = [".pct_of_peak_sustained_active", ".pct_of_peak_sustained_elapsed"];
    let plain = ["", ".per_cycle_active", ".per_cycle_elapsed", ".per_second"];
    let tails = match kind {
        CUPTI_METRIC_TYPE_RATIO => return vec![".pct".into(), ".ratio".into()],
        CUPTI_METRIC_TYPE_COUNTER => [&plain[..], &shares].concat(),
        _ => shares.into(),
    };
    [".avg", ".max", ".min", ".sum"]
        .iter()
        .flat_map(|head| tails.iter().map(move |tail| format!("{head}{tail}")))
        .collect()
}

fn is_valid(chip: &str, name: &str) -> bool {
    let (family, suffix) = name.split_at(name.find('.').unwrap_or(0));
    family != UNAVAILABLE
        && (0..3).any(|kind| {
            families(chip, kind).contains(&family)
                && suffixes(kind).iter().any(|known| known == suffix)
        })
}

impl Host {
    /// # Safety
    /// `object` must be a live one.
    unsafe fn at<'a>(object: *mut CUpti_Profiler_Host_Object) -> &'a mut Self {
        // SAFETY: the caller vouches for it.
        unsafe { &mut *object.cast() }
    }

    fn keep(
        &mut self,
        texts: impl IntoIterator<Item = impl Into<Vec<u8>>>,
    ) -> &mut [*const c_char] {
        let texts: Vec<_> = texts.into_iter().map(|text| CString::new(text).unwrap()).collect();
        let pointers = texts.iter().map(|text| text.as_ptr()).collect();
        self.kept = (texts, pointers);
        &mut self.kept.1
    }
}

export! {
    fn cuptiProfilerHostGetSupportedChips(params: CUpti_Profiler_Host_GetSupportedChips_Params) {
        let names: Vec<_> = CHIPS.split(' ').map(|name| CString::new(name).unwrap().into_raw().cast_const()).collect();
        (params.numChips, params.ppChipNames) = (names.len(), names.leak().as_ptr());
        Ok(())
    }

    fn cuptiProfilerHostInitialize(params: CUpti_Profiler_Host_Initialize_Params) {
        let (chip, samples) = (text(params.pChipName), params.profilerType == CUPTI_PROFILER_TYPE_PM_SAMPLING);
        require(CHIPS.split(' ').any(|known| known == chip), CUPTI_ERROR_INVALID_PARAMETER)?;
        let host = Host { config: Config { chip, samples, metrics: vec![] }, is_spoilt: false, kept: Default::default() };
        params.pHostObject = Box::into_raw(Box::new(host)).cast();
        Ok(())
    }

    fn cuptiProfilerHostDeinitialize(params: CUpti_Profiler_Host_Deinitialize_Params) {
        drop(Box::from_raw(params.pHostObject.cast::<Host>()));
        Ok(())
    }

    fn cuptiProfilerHostGetBaseMetrics(params: CUpti_Profiler_Host_GetBaseMetrics_Params) {
        let host = Host::at(params.pHostObject);
        let list = host.keep(families(&host.config.chip, params.metricType));
        (params.numMetrics, params.ppMetricNames) = (list.len(), list.as_mut_ptr());
        Ok(())
    }

    fn cuptiProfilerHostGetSubMetrics(params: CUpti_Profiler_Host_GetSubMetrics_Params) {
        require(crate::version() >= 130_000 || text(params.pMetricName).contains('.'), CUPTI_ERROR_INVALID_METRIC_NAME)?;
        let list = Host::at(params.pHostObject).keep(suffixes(params.metricType));
        (params.numOfSubmetrics, params.ppSubMetrics) = (list.len(), list.as_mut_ptr());
        Ok(())
    }

    fn cuptiProfilerHostGetMetricProperties(params: CUpti_Profiler_Host_GetMetricProperties_Params) {
        let name = text(params.pMetricName);
        let (block, rest) = name.split_once("__").ok_or(CUPTI_ERROR_INVALID_METRIC_NAME)?;
        let words = [("time", "nanosecond"), ("throughput", "percent"), ("bytes", "byte"), ("cycles", "gpc_cycle"), ("inst", "instruction")];
        let dimension = words.iter().find(|(word, _)| rest.contains(word)).map_or("", |found| found.1);
        let texts = Host::at(params.pHostObject).keep(["A simulated counter", block, dimension]);
        [params.pDescription, params.pHwUnit, params.pDimUnit] = [texts[0], texts[1], texts[2]];
        Ok(())
    }

    fn cuptiProfilerHostConfigAddMetrics(params: CUpti_Profiler_Host_ConfigAddMetrics_Params) {
        let host = Host::at(params.pHostObject);
        require(!host.is_spoilt, CUPTI_ERROR_UNKNOWN)?;
        host.config.metrics.extend((0..params.numMetrics).map(|index| text(*params.ppMetricNames.add(index))));
        host.is_spoilt = !host.config.metrics.iter().all(|name| is_valid(&host.config.chip, name));
        require(!host.is_spoilt, CUPTI_ERROR_INVALID_PARAMETER)
    }

    fn cuptiProfilerHostGetConfigImageSize(params: CUpti_Profiler_Host_GetConfigImageSize_Params) {
        params.configImageSize = Host::at(params.pHostObject).config.to_bytes().len();
        Ok(())
    }

    fn cuptiProfilerHostGetConfigImage(params: CUpti_Profiler_Host_GetConfigImage_Params) {
        let bytes = Host::at(params.pHostObject).config.to_bytes();
        require(params.configImageSize == bytes.len(), CUPTI_ERROR_INVALID_PARAMETER)?;
        params.pConfigImage.copy_from(bytes.as_ptr(), bytes.len());
        Ok(())
    }

    fn cuptiProfilerHostGetNumOfPasses(params: CUpti_Profiler_Host_GetNumOfPasses_Params) {
        params.numOfPasses = Config::read(params.pConfigImage, params.configImageSize).passes();
        Ok(())
    }

    fn cuptiProfilerHostEvaluateToGpuValues(params: CUpti_Profiler_Host_EvaluateToGpuValues_Params) {
        let (host, data) = (Host::at(params.pHostObject), Data::at(params.pCounterDataImage, params.counterDataImageSize));
        let [.., signature] = data.entry(params.rangeIndex).ok_or(CUPTI_ERROR_INVALID_PARAMETER)?;
        if !data.was_made_with(&host.config) {
            violation("evaluating data with another config's host object");
        }
        for index in 0..params.numMetrics {
            let name = text(*params.ppMetricNames.add(index));
            require(host.config.metrics.contains(&name), CUPTI_ERROR_INVALID_METRIC_NAME)?;
            *params.pMetricValues.add(index) = counters::value(&name, signature);
        }
        Ok(())
    }
}
