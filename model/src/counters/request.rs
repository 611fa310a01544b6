//! What a session asks to have counted, and for which kernels.

use super::Mode;
use crate::kernel_name::KernelName;
use crate::kinds::KernelKind;
use std::sync::atomic::{AtomicU64, Ordering};
use wildmatch::WildMatch;

pub const DEFAULT_PERIOD: u64 = 10_000_000;

#[derive(Debug, Default, PartialEq)]
pub struct CounterRequest {
    /// Names and globs. With none and no ids, the vendor's defaults are counted.
    pub names: Vec<String>,
    pub ids: Vec<u32>,
    /// None asks for periodic samples.
    pub kernels: Option<KernelFilter>,
    pub period: u64,
}

impl CounterRequest {
    pub fn mode(&self) -> Mode {
        if self.kernels.is_some() { Mode::PerKernel } else { Mode::Periodic }
    }
}

/// In the order of Perfetto's `NameBase`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameForm {
    Mangled,
    Demangled,
    Function,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub skip: u64,
    pub count: u64,
}

/// Three filters in this order. An empty one passes everything.
#[derive(Debug, Default, PartialEq)]
pub struct KernelFilter {
    pub names: Vec<(NameForm, WildMatch)>,
    pub inside: Vec<WildMatch>,
    pub outside: Vec<WildMatch>,
    /// Each begins where the one before ends.
    pub stretches: Vec<Stretch>,
    pub passed: LaunchCount,
}

/// How many launches have passed the first two filters, in the whole process.
#[derive(Debug, Default)]
pub struct LaunchCount(AtomicU64);

/// Progress is no part of what a filter says.
impl PartialEq for LaunchCount {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl KernelFilter {
    /// A collective passes only by a glob that is itself about collectives, so never by `*`.
    pub fn passes_name(&self, name: &KernelName) -> bool {
        let must_be_named = name.kind.is_exchange();
        let matches = |(form, glob): &(NameForm, WildMatch)| {
            let text = match form {
                NameForm::Mangled => &name.symbol,
                NameForm::Demangled => &name.demangled,
                NameForm::Function => name.function.text(),
            };
            let glob_text = glob.to_string();
            glob.matches(text)
                && (!must_be_named || KernelKind::of(&glob_text).is_exchange() || glob_text == text)
        };
        if self.names.is_empty() { !must_be_named } else { self.names.iter().any(matches) }
    }

    pub fn needs_ranges(&self) -> bool {
        !self.inside.is_empty() || !self.outside.is_empty()
    }

    pub fn passes_ranges(&self, open: &[impl AsRef<str>]) -> bool {
        let any = |globs: &[WildMatch]| {
            open.iter().any(|name| globs.iter().any(|glob| glob.matches(name.as_ref())))
        };
        !any(&self.outside) && (self.inside.is_empty() || any(&self.inside))
    }

    /// Counts a launch that has passed the other two filters, and says if it is wanted.
    pub fn take_turn(&self) -> bool {
        // Relaxed: only the number matters.
        let mut position = self.passed.0.fetch_add(1, Ordering::Relaxed);
        for stretch in &self.stretches {
            let Some(past_skip) = position.checked_sub(stretch.skip) else { return false };
            let Some(past_end) = past_skip.checked_sub(stretch.count) else { return true };
            position = past_end;
        }
        self.stretches.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stretches_follow_one_another() {
        let stretches = [(2, 1), (0, 2), (1, 0), (1, u64::MAX)];
        let filter = KernelFilter {
            stretches: stretches.map(|(skip, count)| Stretch { skip, count }).into(),
            ..Default::default()
        };
        let taken: Vec<_> = (0..9).filter(|_| filter.take_turn()).collect();
        assert_eq!(taken, [2, 3, 4, 7, 8]);
    }

    #[test]
    fn a_collective_must_be_named() {
        let passes = |globs: &[&str], kernel: &str| {
            let names = globs.iter().map(|glob| (NameForm::Function, WildMatch::new(glob)));
            KernelFilter { names: names.collect(), ..Default::default() }
                .passes_name(&KernelName::new(kernel.as_bytes()))
        };
        let all_reduce = "ncclDevKernel_AllReduce_Sum";
        assert!(passes(&[], "gemm") && passes(&["*"], "gemm") && !passes(&["Gemm"], "gemm"));
        assert!(!passes(&[], all_reduce) && !passes(&["*", "*Kernel*"], all_reduce));
        assert!(passes(&["nccl*"], all_reduce) && passes(&["*AllReduce*"], all_reduce));
        assert!(
            passes(&["dispatch"], "_ZN7deep_ep8dispatchEv")
                && !passes(&["d*"], "_ZN7deep_ep8dispatchEv")
        );
    }
}
