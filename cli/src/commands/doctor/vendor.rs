//! What the checks of the two vendors have in common.

use super::finding::Finding;
use gputrail_model::gpu::Gpu;

/// What is known of one vendor.
pub struct Checked {
    pub has_gpu: bool,
    pub findings: Vec<Finding>,
}

impl Checked {
    pub fn without_gpu(finding: Finding) -> Self {
        Self { has_gpu: false, findings: vec![finding] }
    }
}

/// As in "2 x NVIDIA H100 (CC_90)".
pub fn summary<'a>(gpus: impl IntoIterator<Item = &'a Gpu>) -> Option<String> {
    let mut kinds = std::collections::BTreeMap::<String, usize>::new();
    for Gpu { model, architecture, .. } in gpus {
        let architecture = architecture.as_ref().map(|name| format!(" ({name})"));
        let kind = [model.as_deref().unwrap_or("GPU"), &architecture.unwrap_or_default()].concat();
        *kinds.entry(kind).or_default() += 1;
    }
    let kinds: Vec<_> = kinds.iter().map(|(kind, count)| format!("{count} x {kind}")).collect();
    (!kinds.is_empty()).then(|| kinds.join(", "))
}
