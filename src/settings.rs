//! The environment variables, and how the memory cap is shared out.

use crate::interest::{CategoryFilter, Interest};
use crate::proto::config::pattern;
use crate::sinks::{PathPattern, QueueSize};
use crate::sync::Tier;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

pub const OUTPUT: &str = "GPUTRAIL_OUTPUT";
pub const MEMORY: &str = "GPUTRAIL_MEMORY";
pub const CATEGORIES: &str = "GPUTRAIL_CATEGORIES";
pub const VERBOSE: &str = "INJECTION_VERBOSE";
pub const SUFFIX: &str = "INJECTION_DATA_SOURCE_NAME_SUFFIX";
pub const STARTUP: &str = "__TRACE_STARTUP";

const DEFAULT_MEMORY: usize = 64 << 20;
const MEMORY_RANGE: std::ops::RangeInclusive<u64> = 4_000_000..=16 << 30;

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub output: Option<PathPattern>,
    pub memory: Memory,
    /// For the file; a daemon's sessions bring their own.
    pub categories: Interest,
    pub verbose: bool,
    pub suffix: Option<String>,
    pub startup: Vec<String>,
}

impl Settings {
    /// A value that makes no sense gets a line to `complain`, and the default is used.
    pub fn read(
        variable: impl Fn(&str) -> Option<OsString>,
        mut complain: impl FnMut(String),
    ) -> Self {
        let bytes = |name| {
            variable(name)
                .map(|value| unquote(&value.into_vec()).to_vec())
                .filter(|value| !value.is_empty())
        };
        let text = |name| bytes(name).map(|value| String::from_utf8_lossy(&value).into_owned());
        fn parsed<T>(
            name: &str,
            result: Option<Result<T, String>>,
            complain: &mut impl FnMut(String),
        ) -> Option<T> {
            result?.map_err(|why| complain(format!("{name} is ignored: {why}"))).ok()
        }
        let memory = parsed(MEMORY, text(MEMORY).as_deref().map(parse_memory), &mut complain);
        let categories =
            parsed(CATEGORIES, text(CATEGORIES).as_deref().map(parse_categories), &mut complain);
        Self {
            output: bytes(OUTPUT).map(PathPattern),
            memory: memory.unwrap_or(Memory(DEFAULT_MEMORY)),
            categories: categories.unwrap_or_else(|| CategoryFilter::default().interest()),
            verbose: parsed(VERBOSE, text(VERBOSE).as_deref().map(parse_switch), &mut complain)
                .unwrap_or(false),
            suffix: parsed(SUFFIX, text(SUFFIX).as_deref().map(parse_suffix), &mut complain),
            startup: text(STARTUP).map(|names| list(&names)).unwrap_or_default(),
        }
    }
}

/// Env files and container manifests often leave quotes and spaces in a value.
fn unquote(value: &[u8]) -> &[u8] {
    match value.trim_ascii() {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner.trim_ascii(),
        bare => bare,
    }
}

fn list(text: &str) -> Vec<String> {
    let items = text.split(|character: char| character.is_whitespace() || ",;".contains(character));
    items.map(|item| pattern(unquote(item.as_bytes()))).filter(|item| !item.is_empty()).collect()
}

pub fn parse_memory(text: &str) -> Result<Memory, String> {
    let bytes = parse_size::parse_size(unquote(text.as_bytes()))
        .ok()
        .filter(|bytes| MEMORY_RANGE.contains(bytes));
    let error =
        || format!("{:?} is not a size from 4MiB to 16GiB, such as 64MiB or 1.5G", shortened(text));
    bytes.map(|bytes| Memory(bytes as usize)).ok_or_else(error)
}

/// Names and globs, with `-` before those to leave out.
pub fn parse_categories(text: &str) -> Result<Interest, String> {
    let mut filter = CategoryFilter::default();
    for item in list(&String::from_utf8_lossy(unquote(text.as_bytes()))) {
        match item.strip_prefix('-') {
            Some(name) => filter.disabled.push(name.to_owned()),
            None => filter.enabled.push(item),
        }
    }
    filter.complaint().map_or_else(|| Ok(filter.interest()), Err)
}

fn parse_switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        number => number.parse::<u32>().map(|level| level > 0).map_err(|_| {
            format!("{:?} is not 1, 0, true, false, yes, no, on or off", shortened(text))
        }),
    }
}

fn parse_suffix(text: &str) -> Result<String, String> {
    let suffix = text.trim_start_matches('.');
    let fit = (1..=64).contains(&suffix.len())
        && suffix.chars().all(|character| character.is_ascii_graphic());
    fit.then(|| suffix.to_owned()).ok_or_else(|| {
        format!("{:?} is not 1 to 64 ASCII characters without spaces", shortened(text))
    })
}

fn shortened(text: &str) -> String {
    crate::names::printable(text.as_bytes(), 60)
}

/// The cap, in bytes. Its shares, in 64ths: vendor buffers 22, lanes 14, the two sinks' queues 10,
/// the daemon's shared memory 4, correlation 6, name tables 3, batches and sessions the rest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory(pub usize);

impl Memory {
    fn share(self, sixty_fourths: usize) -> usize {
        self.0 / 64 * sixty_fourths
    }

    /// How many vendor buffers, and of how many bytes.
    pub fn vendor_buffers(self) -> (usize, usize) {
        let bytes = (self.0 / 512).next_power_of_two().min(1 << 20);
        (self.share(22) / bytes, bytes)
    }

    pub fn lanes(self) -> [Tier; 3] {
        let tier = |sixty_fourths, least_count: usize, least_bytes: usize| {
            let bytes = (1 << (self.share(sixty_fourths) / least_count).ilog2()).max(least_bytes);
            Tier { count: self.share(sixty_fourths) / bytes, words: bytes / 8 }
        };
        [tier(4, 512, 4 << 10), tier(4, 16, 32 << 10), tier(6, 3, 64 << 10)]
    }

    pub fn sink_queue(self) -> QueueSize {
        let chunk_bytes = (self.0 / 512).clamp(32 << 10, 128 << 10);
        QueueSize { chunks: self.share(5) / chunk_bytes, chunk_bytes }
    }

    /// A whole number of pages, within what the daemon grants.
    pub fn shared_with_daemon(self) -> usize {
        self.share(4).next_power_of_two().min(32 << 20)
    }

    pub fn correlation(self) -> usize {
        self.share(6)
    }

    pub fn labels(self) -> usize {
        self.share(1)
    }

    pub fn kernels(self) -> usize {
        self.share(2)
    }

    pub fn batch_records(self) -> usize {
        (self.0 >> 15).min(4096)
    }

    /// How many names a session interns before it starts over.
    pub fn interned_entries(self) -> usize {
        self.0 >> 12
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, value: &[u8]) -> (Settings, Vec<String>) {
        let mut complaints = Vec::new();
        let variable = |asked: &str| (asked == name).then(|| OsString::from_vec(value.to_vec()));
        (Settings::read(variable, |line| complaints.push(line)), complaints)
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
            let (settings, complaints) = read(MEMORY, value.as_bytes());
            assert_eq!((settings.memory, complaints), (Memory(bytes), vec![]), "{value}");
        }
        assert_eq!(
            read(CATEGORIES, b"'TX; Hsa'").0.categories,
            Interest::RANGES.with(Interest::HSA)
        );
        assert_eq!(read(CATEGORIES, b"-cuda, -hip").0.categories, Interest::RANGES);
        assert_eq!(read(STARTUP, b"a.b, \"C\",").0.startup, ["a.b", "c"]);
        assert_eq!(read(OUTPUT, b"\"a b\xff\" ").0.output, Some(PathPattern(b"a b\xff".to_vec())));
        assert!(read(VERBOSE, b" True").0.verbose && !read(VERBOSE, b"0").0.verbose);
    }

    #[test]
    fn anything_else_gets_one_line_and_the_default() {
        let defaults = read("", b"").0;
        let mut random = fastrand::Rng::with_seed(5);
        for (name, accepted) in
            [(MEMORY, "64MiB"), (CATEGORIES, "cuda_runtime"), (VERBOSE, "true"), (SUFFIX, "ASCII")]
        {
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
            assert_eq!(read(MEMORY, value.as_bytes()).1.len(), 1, "{value}");
        }
    }

    #[test]
    fn the_shares_fit_every_cap() {
        for memory in [4_000_000, 5 << 20, 64_000_000, 64 << 20, 100 << 20, 16 << 30].map(Memory) {
            let ((buffers, bytes), queue) = (memory.vendor_buffers(), memory.sink_queue());
            let lanes: usize = memory.lanes().iter().map(|tier| tier.count * tier.words * 8).sum();
            let tables = memory.correlation() + memory.labels() + memory.kernels();
            let queues = 2 * queue.chunks * queue.chunk_bytes + memory.shared_with_daemon();
            assert!(buffers * bytes + lanes + tables + queues < memory.0, "{memory:?}");
            assert!(
                buffers >= 88
                    && queue.chunks >= 8
                    && memory.lanes().iter().all(|tier| tier.count >= 3)
            );
            assert!(memory.shared_with_daemon() >= 8 * queue.chunk_bytes);
        }
    }
}
