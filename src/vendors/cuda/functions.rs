//! The names and categories of CUDA's API functions, as the loaded CUPTI numbers them.

use super::platform::PLATFORM;
use crate::vendors::c_strings::c_text;
use gputrail_model::interest::Interest;
use gputrail_model::kinds::{CallKind, never_submits};
use gputrail_model::names::Name;
use gputrail_model::records::{Function, Layer};
use gputrail_sys::cupti::*;

/// CUPTI does not say how many ids there are, and may skip some.
const MAX_GAP: usize = 64;
const MAX_IDS: usize = 1 << 14;

const NOISY_RUNTIME_CALLS: [&str; 6] = [
    "cudaGetDevice",
    "cudaSetDevice",
    "cudaGetLastError",
    "cudaEventCreate",
    "cudaEventCreateWithFlags",
    "cudaEventDestroy",
];
const MAPPING_DRIVER_CALLS: [&str; 9] = [
    "cuMemCreate",
    "cuMemRelease",
    "cuMemMap",
    "cuMemUnmap",
    "cuMemSetAccess",
    "cuMemAddressReserve",
    "cuMemAddressFree",
    "cuMemExportToShareableHandle",
    "cuMemImportFromShareableHandle",
];

/// The functions of the runtime or of the driver.
pub struct Functions {
    by_id: Vec<Option<Function>>,
    unnamed: Function,
}

impl Functions {
    pub fn runtime(cupti: &Cupti) -> Self {
        let category = |name: &str| {
            if NOISY_RUNTIME_CALLS.contains(&name) {
                Interest::CUDA_RUNTIME_DEBUG
            } else {
                Interest::CUDA_RUNTIME
            }
        };
        let unnamed = function("(CUDA runtime call)", Interest::CUDA_RUNTIME, Layer::Outer);
        Self { by_id: list(cupti, CUPTI_CB_DOMAIN_RUNTIME_API, Layer::Outer, category), unnamed }
    }

    pub fn driver(cupti: &Cupti) -> Self {
        let category = |name: &str| {
            let submits = ["cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"]
                .iter()
                .any(|start| name.starts_with(start));
            if submits || MAPPING_DRIVER_CALLS.contains(&name) {
                Interest::CUDA_DRIVER
            } else {
                Interest::CUDA_DRIVER_DEBUG
            }
        };
        let unnamed = function("(CUDA driver call)", Interest::CUDA_DRIVER, Layer::Inner);
        Self { by_id: list(cupti, CUPTI_CB_DOMAIN_DRIVER_API, Layer::Inner, category), unnamed }
    }

    #[inline]
    pub fn get(&self, id: u32) -> &Function {
        self.by_id.get(id as usize).and_then(Option::as_ref).unwrap_or(&self.unnamed)
    }

    pub fn all(&self) -> impl Iterator<Item = (u32, &Function)> {
        (0..).zip(&self.by_id).filter_map(|(id, function)| Some((id, function.as_ref()?)))
    }

    pub fn ids_outside(&self, wanted: Interest) -> impl Iterator<Item = u32> {
        self.all().filter(move |(_, function)| !function.category.meets(wanted)).map(|(id, _)| id)
    }
}

fn function(name: &str, category: Interest, layer: Layer) -> Function {
    Function {
        name: Name::new(name),
        platform: &PLATFORM,
        category,
        layer,
        may_submit: !never_submits(name),
        kind: CallKind::of(name),
    }
}

fn list(
    cupti: &Cupti,
    domain: CUpti_CallbackDomain,
    layer: Layer,
    category: impl Fn(&str) -> Interest,
) -> Vec<Option<Function>> {
    let Ok(get_name) = cupti.cuptiGetCallbackName else { return Vec::new() };
    // Id 0 is no function.
    let mut functions = vec![None];
    let mut gap = 0;
    while gap < MAX_GAP && functions.len() < MAX_IDS {
        let mut raw = std::ptr::null();
        // SAFETY: `raw` is valid for the write.
        let status = unsafe { get_name(domain, functions.len() as u32, &mut raw) };
        if status == CUPTI_SUCCESS && !raw.is_null() {
            // SAFETY: it is a string that CUPTI keeps.
            let name = unsafe { c_text(raw) };
            let name = without_suffixes(&name);
            functions.push(Some(function(name, category(name), layer)));
            gap = 0;
        } else {
            functions.push(None);
            gap += 1;
        }
    }
    functions
}

/// Drops versions and the per-thread-stream marks, which may be stacked.
fn without_suffixes(mut name: &str) -> &str {
    while let Some((start, suffix)) = name.rsplit_once('_')
        && (["ptsz", "ptds"].contains(&suffix)
            || suffix.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok()))
    {
        name = start;
    }
    name
}

#[cfg(test)]
mod tests {
    #[test]
    fn suffixes_go_and_the_rest_stays() {
        for (raw, name) in [
            ("cudaStreamGetCaptureInfo_v2_ptsz_v11030", "cudaStreamGetCaptureInfo"),
            ("__cudaLaunchKernel_v13000", "__cudaLaunchKernel"),
            ("cuMemcpyDtoA_v2_ptds", "cuMemcpyDtoA"),
            ("cuThing_value", "cuThing_value"),
        ] {
            assert_eq!(super::without_suffixes(raw), name);
        }
    }
}
