//! The environment variables.

mod counters;
mod excerpt;
mod lookback;
mod memory;
mod path_pattern;
pub mod trigger;
mod trigger_list;
mod values;
mod variable;

pub use counters::*;
pub use excerpt::*;
pub use lookback::*;
pub use memory::{Memory, QueueSize, Tier};
pub use path_pattern::PathPattern;
pub use trigger_list::parse_triggers;
pub use values::{parse_duration, unquoted, words};
pub use variable::{Assignment, Variable, to_environment};

use gputrail_model::interest::{CategoryFilter, Interest};
use std::ffi::OsString;
use values::{is_not, list, parse_switch, size_within};
use variable::Reader;

pub const OUTPUT: &str = "GPUTRAIL_OUTPUT";
pub const MEMORY: Variable<Memory> = Variable::new("GPUTRAIL_MEMORY", parse_memory);
pub const CATEGORIES: Variable<Interest> = Variable::new("GPUTRAIL_CATEGORIES", parse_categories);
pub const SDK_MEMORY: Variable<u64> = Variable::new("GPUTRAIL_SDK_MEMORY", parse_sdk_memory);
pub const GRAPHS: Variable<Graphs> = Variable::new("GPUTRAIL_GRAPHS", parse_graphs);
pub const VERBOSE: Variable<bool> = Variable::new("INJECTION_VERBOSE", parse_switch);
pub const SUFFIX: Variable<String> =
    Variable::new("INJECTION_DATA_SOURCE_NAME_SUFFIX", parse_suffix);
pub const STARTUP: &str = "__TRACE_STARTUP";

const DEFAULT_MEMORY: usize = 64 << 20;
const DEFAULT_SDK_MEMORY: u64 = 256 << 20;
const MEMORY_RANGE: std::ops::RangeInclusive<u64> = 4_000_000..=16 << 30;

/// What is recorded of a CUDA graph's launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Graphs {
    /// Each kernel, copy and memset in it.
    #[default]
    Nodes,
    /// Only its start and end.
    Whole,
}

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub output: Option<PathPattern>,
    pub memory: Memory,
    /// For the file; a daemon's sessions bring their own.
    pub categories: Interest,
    /// Whether `categories` is as the user chose it, and not the default.
    pub has_chosen_categories: bool,
    /// How much rocprofiler-sdk may keep for the calls that are traced.
    pub sdk_memory: u64,
    /// For all of the process's sessions, since CUPTI does not go back from whole graphs to nodes.
    pub graphs: Graphs,
    pub verbose: bool,
    pub suffix: Option<String>,
    pub startup: Vec<String>,
    pub counters: CounterSettings,
    /// For the file.
    pub excerpt: ExcerptSettings,
    /// With it, `output` is the directory for incidents.
    pub lookback: Option<LookbackSettings>,
    pub group: Option<String>,
}

impl Settings {
    /// A value that makes no sense gets a line to `complain`, and the default is used.
    pub fn read(
        variable: impl Fn(&str) -> Option<OsString>,
        mut complain: impl FnMut(String),
    ) -> Self {
        let variables = &mut Reader { variable: &variable, complain: &mut complain };
        let output = variables.path(OUTPUT).map(PathPattern);
        let categories = variables.get(CATEGORIES);
        Self {
            counters: CounterSettings::read(variables, output.as_ref()),
            output,
            memory: variables.get(MEMORY).unwrap_or(Memory(DEFAULT_MEMORY)),
            categories: categories.unwrap_or_else(|| CategoryFilter::default().interest()),
            has_chosen_categories: categories.is_some(),
            sdk_memory: variables.get(SDK_MEMORY).unwrap_or(DEFAULT_SDK_MEMORY),
            graphs: variables.get(GRAPHS).unwrap_or_default(),
            verbose: variables.get(VERBOSE).unwrap_or(false),
            suffix: variables.get(SUFFIX),
            excerpt: ExcerptSettings::read(variables),
            lookback: LookbackSettings::read(variables),
            group: variables.get(GROUP),
            startup: variables.text(STARTUP).map(|names| list(&names)).unwrap_or_default(),
        }
    }

    /// Whether the look-back leaves out the calls that explain no stall and that no trigger names.
    pub fn traces_major_calls_only(&self) -> bool {
        self.lookback.is_some() && !self.has_chosen_categories
    }
}

fn parse_graphs(text: &str) -> Result<Graphs, String> {
    match unquoted(text).to_lowercase().as_str() {
        "nodes" | "node" => Ok(Graphs::Nodes),
        "whole" => Ok(Graphs::Whole),
        _ => Err(is_not(text, "nodes or whole")),
    }
}

fn parse_sdk_memory(text: &str) -> Result<u64, String> {
    size_within(text, 1_000_000..=u64::MAX, "of 1MiB or more, such as 256MiB")
}

fn parse_memory(text: &str) -> Result<Memory, String> {
    let bytes = size_within(text, MEMORY_RANGE, "from 4MiB to 16GiB, such as 64MiB or 1.5G")?;
    Ok(Memory(bytes as usize))
}

/// Names and globs, with `-` before those to leave out.
pub fn parse_categories(text: &str) -> Result<Interest, String> {
    let mut filter = CategoryFilter::default();
    for item in list(&unquoted(text)) {
        match item.strip_prefix(['-', '–', '−']) {
            Some(name) => filter.disabled.push(category_name(name)?),
            None if item == "none" => filter.disabled.push("*".into()),
            None => filter.enabled.push(category_name(&item)?),
        }
    }
    filter.complaint().map_or_else(|| Ok(filter.interest()), Err)
}

/// Our name for a category that other tools know by another.
fn category_name(typed: &str) -> Result<String, String> {
    let name = typed.replace('-', "_");
    Ok(match name.as_str() {
        "nvtx" | "roctx" | "range" | "ranges" | "marker" => "tx".into(),
        "rocm" => "hip".into(),
        "all" | "default" => "*".into(),
        "kernel" | "kernels" | "memcpy" | "memset" | "gpu" => {
            return Err(format!(
                "{typed:?} is no category: kernels, copies and memsets are always recorded, and \"none\" keeps only those"
            ));
        }
        _ => name,
    })
}

fn parse_suffix(text: &str) -> Result<String, String> {
    let suffix = text.trim_start_matches('.');
    if !(1..=64).contains(&suffix.len()) || !suffix.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(is_not(text, "1 to 64 ASCII characters without spaces"));
    }
    Ok(suffix.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::ffi::OsStringExt;

    fn read(name: &str, value: &[u8]) -> (Settings, Vec<String>) {
        let mut complaints = Vec::new();
        let variable = |asked: &str| (asked == name).then(|| OsString::from_vec(value.to_vec()));
        (Settings::read(variable, |line| complaints.push(line)), complaints)
    }

    #[test]
    fn a_tilde_that_no_shell_has_expanded_is_the_home_directory() {
        let variable = |name: &str| match name {
            "HOME" => Some("/home/a".into()),
            OUTPUT => Some("~/traces/~".into()),
            _ => None,
        };
        let output = Settings::read(variable, |line| panic!("{line}")).output;
        assert_eq!(output, Some(PathPattern(b"/home/a/traces/~".to_vec())));
    }

    #[test]
    fn ordinary_spellings_work() {
        for (value, bytes) in [
            ("64MiB", 64 << 20),
            (" '32 mib' ", 32 << 20),
            ("\"64M\"\r", 64_000_000),
            ("1.5g", 1_500_000_000),
            ("128Mi", 128 << 20),
            ("8388608", 8 << 20),
            ("", DEFAULT_MEMORY),
        ] {
            let (settings, complaints) = read(MEMORY.name, value.as_bytes());
            assert_eq!((settings.memory, complaints), (Memory(bytes), vec![]), "{value}");
        }
        assert_eq!(
            read(CATEGORIES.name, b"'TX; Hsa'").0.categories,
            Interest::RANGES.with(Interest::HSA)
        );
        assert_eq!(read(CATEGORIES.name, b"-cuda, -hip").0.categories, Interest::RANGES);
        for (typed, meant) in [
            ("NVTX", "tx"),
            ("all,-roctx", "*,-tx"),
            ("cuda-runtime", "cuda_runtime"),
            ("none", "-*"),
        ] {
            assert_eq!(parse_categories(typed).unwrap(), parse_categories(meant).unwrap());
        }
        assert_eq!(read(STARTUP, b"a.b, \"C\",").0.startup, ["a.b", "c"]);
        assert_eq!(read(OUTPUT, b"\"a b\xff\" ").0.output, Some(PathPattern(b"a b\xff".to_vec())));
        assert!(read(VERBOSE.name, b" True").0.verbose && !read(VERBOSE.name, b"0").0.verbose);
    }

    #[test]
    fn what_the_command_assigns_the_library_reads() {
        let given = [TRIGGER.assign("hang>2s"), MEMORY.assign("8MiB"), TRIGGER.assign("step")];
        let environment = to_environment(&given.map(Result::unwrap));
        let variable = |asked: &str| {
            environment.iter().find(|(name, _)| *name == asked).map(|(_, value)| value.clone())
        };
        let settings = Settings::read(variable, |line| panic!("{line}"));
        assert_eq!(settings.memory, Memory(8 << 20));
        assert_eq!(Ok(settings.lookback.unwrap().triggers), parse_triggers("step,hang>2s"));
        assert!(MEMORY.assign("lots").is_err());
    }

    #[test]
    fn anything_else_gets_one_line_and_the_default() {
        let defaults = read("", b"").0;
        let mut random = fastrand::Rng::with_seed(5);
        for (name, accepted) in [
            (MEMORY.name, "64MiB"),
            (CATEGORIES.name, "cuda_runtime"),
            (VERBOSE.name, "true"),
            (SUFFIX.name, "ASCII"),
            (PREPARE.name, "sample"),
            (SAMPLE_PERIOD.name, "10ms"),
            (SKIP.name, "10"),
            (COUNT.name, "10"),
            (THREAD_TRACE.name, "10-20"),
            (THREAD_TRACE_CU.name, "15"),
            (THREAD_TRACE_SIMD_MASK.name, "15"),
            (THREAD_TRACE_ENGINE_MASK.name, "0x"),
            (THREAD_TRACE_BUFFER.name, "MiB"),
            (LOOKBACK_MEMORY.name, "MiB"),
            (SDK_MEMORY.name, "256MiB"),
            (GRAPHS.name, "whole"),
            (AFTER.name, "1s"),
            (COOLDOWN.name, "10s"),
            (QUOTA.name, "GiB"),
            (GROUP.name, "letters"),
            (DELAY.name, "90s"),
            (DURATION.name, "5s"),
        ] {
            for _ in 0..500 {
                let mut value: Vec<u8> = (0..random.usize(..300)).map(|_| random.u8(..)).collect();
                value.extend(b" \xff1");
                let (settings, complaints) = read(name, &value);
                assert_eq!(settings, defaults);
                assert!(
                    matches!(&complaints[..], [line] if line.starts_with(name) && line.contains(accepted))
                );
            }
        }
        for value in ["64", "-1M", "1e99", "17GiB", "lots"] {
            assert_eq!(read(MEMORY.name, value.as_bytes()).1.len(), 1, "{value}");
        }
    }
}
