//! The names and categories of CUDA's API functions, as the loaded CUPTI numbers them.

use super::platform::PLATFORM;
use crate::vendors::c_strings::c_text;
use crate::vendors::lookback_calls::LookbackCalls;
use gputrail_model::interest::Interest;
use gputrail_model::kinds::{CallKind, can_explain_a_stall, never_submits};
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
/// The starts of their names.
const SUBMITTING_DRIVER_CALLS: [&str; 4] = ["cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"];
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

struct Entry {
    function: Function,
    /// The sessions for which CUPTI must record it.
    needed_by: Interest,
}

/// The functions of the runtime or of the driver.
pub struct Functions {
    by_id: Vec<Option<Entry>>,
    unnamed: Function,
}

impl Functions {
    pub fn runtime(cupti: &Cupti, lookback: Option<LookbackCalls>) -> Self {
        let describe = |name: &str| {
            let is_noisy = NOISY_RUNTIME_CALLS.contains(&name);
            let category =
                if is_noisy { Interest::CUDA_RUNTIME_DEBUG } else { Interest::CUDA_RUNTIME };
            let mut entry = Entry::new(name, category, Layer::Outer);
            if !is_noisy && !can_explain_a_stall(name) {
                entry.needed_by = Interest::CUDA_MINOR_CALLS;
            }
            if lookback.is_some_and(|calls| calls.trigger_names(name, is_noisy)) {
                entry.add_to_lookback();
            }
            entry
        };
        let unnamed = Entry::new("(CUDA runtime call)", Interest::CUDA_RUNTIME, Layer::Outer);
        Self {
            by_id: list(cupti, CUPTI_CB_DOMAIN_RUNTIME_API, describe),
            unnamed: unnamed.function,
        }
    }

    pub fn driver(cupti: &Cupti, lookback: Option<LookbackCalls>) -> Self {
        let describe = |name: &str| {
            let submits = SUBMITTING_DRIVER_CALLS.iter().any(|start| name.starts_with(start));
            if submits || MAPPING_DRIVER_CALLS.contains(&name) {
                return Entry::new(name, Interest::CUDA_DRIVER, Layer::Inner);
            }
            let mut entry = Entry::new(name, Interest::CUDA_DRIVER_DEBUG, Layer::Inner);
            // Triton, for one, loads its code and waits through the driver alone.
            if lookback
                .is_some_and(|calls| can_explain_a_stall(name) || calls.trigger_names(name, true))
            {
                entry.add_to_lookback();
            }
            entry
        };
        let unnamed = Entry::new("(CUDA driver call)", Interest::CUDA_DRIVER, Layer::Inner);
        Self { by_id: list(cupti, CUPTI_CB_DOMAIN_DRIVER_API, describe), unnamed: unnamed.function }
    }

    #[inline]
    pub fn get(&self, id: u32) -> &Function {
        match self.by_id.get(id as usize) {
            Some(Some(entry)) => &entry.function,
            _ => &self.unnamed,
        }
    }

    fn entries(&self) -> impl Iterator<Item = (u32, &Entry)> {
        (0..).zip(&self.by_id).filter_map(|(id, entry)| Some((id, entry.as_ref()?)))
    }

    pub fn all(&self) -> impl Iterator<Item = (u32, &Function)> {
        self.entries().map(|(id, entry)| (id, &entry.function))
    }

    pub fn ids_outside(&self, needed: Interest) -> impl Iterator<Item = u32> {
        self.entries().filter(move |(_, entry)| !entry.needed_by.meets(needed)).map(|(id, _)| id)
    }
}

impl Entry {
    fn new(name: &str, category: Interest, layer: Layer) -> Self {
        let function = Function {
            name: Name::new(name),
            platform: &PLATFORM,
            category,
            layer,
            may_submit: !never_submits(name),
            kind: CallKind::of(name),
        };
        Self { function, needed_by: category }
    }

    fn add_to_lookback(&mut self) {
        self.needed_by = self.needed_by.with(Interest::LOOKBACK);
        self.function.category = self.function.category.with(Interest::LOOKBACK);
    }
}

fn list(
    cupti: &Cupti,
    domain: CUpti_CallbackDomain,
    describe: impl Fn(&str) -> Entry,
) -> Vec<Option<Entry>> {
    let Ok(get_name) = cupti.cuptiGetCallbackName else { return Vec::new() };
    // Id 0 is no function.
    let mut entries = vec![None];
    let mut gap = 0;
    while gap < MAX_GAP && entries.len() < MAX_IDS {
        let mut raw = std::ptr::null();
        // SAFETY: `raw` is valid for the write.
        let status = unsafe { get_name(domain, entries.len() as u32, &mut raw) };
        if status == CUPTI_SUCCESS && !raw.is_null() {
            // SAFETY: it is a string that CUPTI keeps.
            entries.push(Some(describe(without_suffixes(&unsafe { c_text(raw) }))));
            gap = 0;
        } else {
            entries.push(None);
            gap += 1;
        }
    }
    entries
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
