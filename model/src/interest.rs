//! What a session wants recorded, and how a config's category lists decide that.

use crate::names::printable;
use wildmatch::WildMatch;

/// A set of categories and kinds of GPU work. The gate holds the union over all sessions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interest(pub u32);

impl Interest {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u32::MAX);
    pub const CUDA_WORK: Self = Self(1);
    pub const HIP_WORK: Self = Self(1 << 1);
    pub const RANGES: Self = Self(1 << 2);
    pub const CUDA_RUNTIME: Self = Self(1 << 3);
    pub const CUDA_RUNTIME_DEBUG: Self = Self(1 << 4);
    pub const CUDA_DRIVER: Self = Self(1 << 5);
    pub const CUDA_DRIVER_DEBUG: Self = Self(1 << 6);
    pub const HIP_RUNTIME: Self = Self(1 << 7);
    pub const HIP_RUNTIME_DEBUG: Self = Self(1 << 8);
    pub const HSA: Self = Self(1 << 9);
    pub const RCCL: Self = Self(1 << 10);
    pub const CODE_OBJECTS: Self = Self(1 << 11);
    pub const SCRATCH: Self = Self(1 << 12);

    pub const CUDA_KERNEL_COUNTERS: Self = Self(1 << 13);
    pub const HIP_KERNEL_COUNTERS: Self = Self(1 << 14);
    pub const CUDA_SAMPLES: Self = Self(1 << 15);
    pub const HIP_SAMPLES: Self = Self(1 << 16);
    /// The names of open ranges, for a counter filter.
    pub const ENCLOSING: Self = Self(1 << 17);
    /// The look-back's own needs: how far the records are complete, and what is still running.
    pub const LOOKBACK: Self = Self(1 << 18);

    /// Says that of the API calls, a session needs only those that can explain a stall.
    pub const MAJOR_CALLS_ONLY: Self = Self(1 << 19);
    /// The other calls of `HIP_RUNTIME`.
    pub const HIP_MINOR_CALLS: Self = Self(1 << 20);
    /// The other calls of `CUDA_RUNTIME`.
    pub const CUDA_MINOR_CALLS: Self = Self(1 << 21);

    pub const KERNEL_COUNTERS: Self = Self::CUDA_KERNEL_COUNTERS.with(Self::HIP_KERNEL_COUNTERS);
    pub const SAMPLES: Self = Self::CUDA_SAMPLES.with(Self::HIP_SAMPLES);
    pub const WORK: Self = Self::CUDA_WORK.with(Self::HIP_WORK);
    pub const CUDA_CALLS: Self = Self((Self::CUDA_DRIVER_DEBUG.0 << 1) - Self::CUDA_RUNTIME.0);
    pub const CALLS: Self = Self((Self::SCRATCH.0 << 1) - Self::CUDA_RUNTIME.0);

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub const fn among(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    #[inline]
    pub const fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl FromIterator<Interest> for Interest {
    fn from_iter<I: IntoIterator<Item = Interest>>(parts: I) -> Self {
        parts.into_iter().fold(Self::NONE, Self::with)
    }
}

pub struct Category {
    pub interest: Interest,
    pub name: &'static str,
    /// The short name that stands for all of a vendor's API categories.
    pub family: Option<&'static str>,
    /// A tagged category is off unless it is named, or its tag is enabled.
    pub tag: Option<&'static str>,
    pub description: &'static str,
}

const fn category(
    interest: Interest,
    name: &'static str,
    family: Option<&'static str>,
    tag: Option<&'static str>,
    description: &'static str,
) -> Category {
    Category { interest, name, family, tag, description }
}

const CUDA: Option<&str> = Some("cuda");
const HIP: Option<&str> = Some("hip");
const DEBUG: Option<&str> = Some("debug");
const SLOW: Option<&str> = Some("slow");

#[rustfmt::skip]
pub const CATEGORIES: &[Category] = &[
    category(Interest::RANGES, "tx", None, None, "NVTX and ROCTx ranges and marks"),
    category(Interest::CUDA_RUNTIME, "cuda_runtime", CUDA, None, "CUDA runtime calls"),
    category(Interest::CUDA_RUNTIME_DEBUG, "cuda_runtime.debug", CUDA, DEBUG, "Noisy CUDA runtime calls"),
    category(Interest::CUDA_DRIVER, "cuda_driver", CUDA, None, "Driver calls that submit work or map memory"),
    category(Interest::CUDA_DRIVER_DEBUG, "cuda_driver.debug", CUDA, DEBUG, "All other CUDA driver calls"),
    category(Interest::HIP_RUNTIME, "hip_runtime", HIP, None, "HIP calls"),
    category(Interest::HIP_RUNTIME_DEBUG, "hip_runtime.debug", HIP, DEBUG, "Noisy HIP calls"),
    category(Interest::HSA, "hsa", None, SLOW, "HSA calls"),
    category(Interest::RCCL, "rccl", None, SLOW, "RCCL calls"),
    category(Interest::CODE_OBJECTS, "code_object", None, SLOW, "Code object loads and unloads"),
    category(Interest::SCRATCH, "scratch", None, SLOW, "Scratch memory allocation"),
];

/// The four lists of Perfetto's `TrackEventConfig`, in lower case.
#[derive(Debug, Default, PartialEq)]
pub struct CategoryFilter {
    pub enabled: Vec<String>,
    pub disabled: Vec<String>,
    pub enabled_tags: Vec<String>,
    pub disabled_tags: Vec<String>,
}

const MAX_PATTERN_BYTES: usize = 256;

/// A category or tag as people type it, in the form in which it is compared.
pub fn pattern(text: &[u8]) -> String {
    printable(text.trim_ascii(), MAX_PATTERN_BYTES).to_lowercase()
}

/// How closely a pattern names a category. The closest one decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Closeness {
    Everything,
    Glob,
    Family,
    Exact,
}

impl Category {
    fn closest(&self, patterns: &[String]) -> Option<Closeness> {
        let closeness = |pattern: &String| match pattern.as_str() {
            "*" => Some(Closeness::Everything),
            name if name == self.name => Some(Closeness::Exact),
            name if Some(name) == self.family => Some(Closeness::Family),
            glob if !WildMatch::new(glob).matches(self.name) => None,
            glob if glob.ends_with(".debug") => Some(Closeness::Family),
            _ => Some(Closeness::Glob),
        };
        patterns.iter().filter_map(closeness).max()
    }
}

impl CategoryFilter {
    pub fn interest(&self) -> Interest {
        CATEGORIES
            .iter()
            .filter(|category| self.wants(category))
            .map(|category| category.interest)
            .collect()
    }

    fn wants(&self, category: &Category) -> bool {
        let tagged = |tags: &[String]| tags.iter().any(|tag| Some(tag.as_str()) == category.tag);
        let (enabled, disabled) =
            (category.closest(&self.enabled), category.closest(&self.disabled));
        match enabled {
            _ if disabled > enabled => false,
            Some(Closeness::Exact) => true,
            _ if tagged(&self.disabled_tags) => false,
            Some(Closeness::Family) => true,
            None if !self.enabled.is_empty() => false,
            _ => category.tag.is_none() || tagged(&self.enabled_tags),
        }
    }

    /// The line that reports patterns which match no category of ours.
    pub fn complaint(&self) -> Option<String> {
        let unknown = |pattern: &&String| {
            CATEGORIES
                .iter()
                .all(|category| category.closest(std::slice::from_ref(pattern)).is_none())
        };
        let pattern = self.enabled.iter().chain(&self.disabled).find(unknown)?;
        let names: Vec<_> = CATEGORIES.iter().map(|category| category.name).collect();
        Some(format!(
            "no category matches {pattern:.60?}; there are cuda, hip, {}",
            names.join(", ")
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(enabled: &str, disabled: &str, enabled_tags: &str) -> String {
        let list = |text: &str| text.split_whitespace().map(str::to_owned).collect();
        let (enabled, disabled, enabled_tags) = (list(enabled), list(disabled), list(enabled_tags));
        let interest =
            CategoryFilter { enabled, disabled, enabled_tags, disabled_tags: vec![] }.interest();
        let names = CATEGORIES.iter().filter(|c| interest.meets(c.interest)).map(|c| c.name);
        names.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_star_or_nothing_leaves_out_tagged_categories() {
        assert_eq!(chosen("*", "", ""), "tx cuda_runtime cuda_driver hip_runtime");
        assert_eq!(chosen("", "", ""), chosen("*", "", ""));
        assert_eq!(chosen("hip*", "", "debug"), "hip_runtime hip_runtime.debug");
        assert_eq!(chosen("*", "cuda hip", "slow"), "tx hsa rccl code_object scratch");
    }

    #[test]
    fn the_closest_pattern_decides() {
        assert_eq!(chosen("tx hsa", "*", ""), "tx hsa");
        assert_eq!(chosen("", "*", ""), "");
        assert_eq!(chosen("*", "cuda_*", ""), "tx hip_runtime");
        assert_eq!(
            chosen("cuda", "cuda_driver.debug", ""),
            "cuda_runtime cuda_runtime.debug cuda_driver"
        );
        assert_eq!(chosen("hip*.debug", "", ""), "hip_runtime.debug");
    }
}
