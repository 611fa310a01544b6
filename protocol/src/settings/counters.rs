//! The variables for hardware counters and thread trace.

use super::path_pattern::PathPattern;
use super::values::{
    is_not, items, list, parse_number, parse_switch, size_within, time_within, unquoted, words,
};
use super::variable::{Reader, Variable};
use gputrail_model::counters::request::{
    CounterRequest, DEFAULT_PERIOD, KernelFilter, NameForm, Stretch,
};
use std::ops::RangeInclusive;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;
use wildmatch::WildMatch;

pub const METRICS: &str = "INJECTION_METRICS";
pub const COUNTERS: Variable<Selection> = Variable::new("GPUTRAIL_COUNTERS", parse_selection);
pub const SAMPLE: Variable<Selection> = Variable::new("GPUTRAIL_SAMPLE", parse_selection);
pub const SAMPLE_PERIOD: Variable<u64> = Variable::new("GPUTRAIL_SAMPLE_PERIOD", parse_period);
pub const KERNEL: Variable<Vec<String>> = Variable::new("GPUTRAIL_KERNEL", parse_globs);
pub const IN_RANGE: Variable<Vec<String>> = Variable::new("GPUTRAIL_IN_RANGE", parse_globs);
pub const NOT_IN_RANGE: Variable<Vec<String>> = Variable::new("GPUTRAIL_NOT_IN_RANGE", parse_globs);
pub const SKIP: Variable<Vec<u64>> = Variable::new("GPUTRAIL_SKIP", parse_counts);
pub const COUNT: Variable<Vec<u64>> = Variable::new("GPUTRAIL_COUNT", parse_counts);
pub const PREPARE: Variable<Prepared> = Variable::new("GPUTRAIL_PREPARE", parse_prepared);
pub const THREAD_TRACE: Variable<RangeInclusive<u64>> =
    Variable::new("GPUTRAIL_THREAD_TRACE", parse_dispatches);
pub const THREAD_TRACE_DIR: &str = "GPUTRAIL_THREAD_TRACE_DIR";
pub const THREAD_TRACE_CU: Variable<u64> = Variable::new("GPUTRAIL_THREAD_TRACE_CU", parse_nibble);
pub const THREAD_TRACE_SIMD_MASK: Variable<u64> =
    Variable::new("GPUTRAIL_THREAD_TRACE_SIMD_MASK", parse_nibble);
pub const THREAD_TRACE_ENGINE_MASK: Variable<u64> =
    Variable::new("GPUTRAIL_THREAD_TRACE_ENGINE_MASK", parse_engine_mask);
pub const THREAD_TRACE_BUFFER: Variable<u64> =
    Variable::new("GPUTRAIL_THREAD_TRACE_BUFFER", parse_trace_buffer);

#[derive(Debug, PartialEq)]
pub struct CounterSettings {
    /// For the file; a daemon's sessions bring their own.
    pub request: Option<Arc<CounterRequest>>,
    /// For any session that names none.
    pub default_names: Vec<String>,
    pub prepared: Prepared,
    pub thread_trace: Option<ThreadTraceSettings>,
}

/// Which counters a variable asks for.
#[derive(Clone, Debug, PartialEq)]
pub enum Selection {
    Off,
    Defaults,
    /// Names and globs.
    Named(Vec<String>),
}

fn parse_selection(text: &str) -> Result<Selection, String> {
    Ok(match parse_switch(text) {
        Ok(false) => Selection::Off,
        Ok(true) => Selection::Defaults,
        Err(_) if text.eq_ignore_ascii_case("default") => Selection::Defaults,
        Err(_) => Selection::Named(words(text)),
    })
}

/// The modes to set up at load, for a vendor that takes them at no other time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prepared {
    pub kernels: Option<Delivery>,
    pub samples: bool,
}

/// How the vendor hands over a kernel's values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    Callback,
    Buffered,
}

#[derive(Debug, PartialEq)]
pub struct ThreadTraceSettings {
    pub dispatches: RangeInclusive<u64>,
    pub directory: PathPattern,
    pub compute_unit: u64,
    pub simd_mask: u64,
    pub engine_mask: u64,
    pub buffer_bytes: u64,
}

impl CounterSettings {
    pub(super) fn read(variables: &mut Reader, output: Option<&PathPattern>) -> Self {
        let default_names = variables.text(METRICS).map(|names| words(&names)).unwrap_or_default();
        let mut names = |variable| match variables.get(variable)? {
            Selection::Off => None,
            Selection::Defaults => Some(default_names.clone()),
            Selection::Named(names) => Some(names),
        };
        let (per_kernel, periodic) = (names(COUNTERS), names(SAMPLE));
        if per_kernel.is_some() && periodic.is_some() {
            (variables.complain)(format!(
                "{SAMPLE} is ignored: {COUNTERS} is set, and a GPU does one or the other"
            ));
        }
        let period = variables.get(SAMPLE_PERIOD).unwrap_or(DEFAULT_PERIOD);
        let kernels = per_kernel.is_some().then_some(read_filter(variables));
        let mut prepared = variables.get(PREPARE).unwrap_or_default();
        prepared.kernels = prepared.kernels.or(kernels.is_some().then_some(Delivery::Callback));
        prepared.samples |= periodic.is_some() && kernels.is_none();
        let request = per_kernel.or(periodic).map(|names| CounterRequest {
            names,
            ids: vec![],
            kernels,
            period,
        });
        let thread_trace = read_thread_trace(variables, output);
        Self { request: request.map(Arc::new), default_names, prepared, thread_trace }
    }
}

/// Names hold commas and spaces, so only semicolons separate globs.
fn parse_globs(text: &str) -> Result<Vec<String>, String> {
    Ok(items(text, |character| character == ';'))
}

fn read_filter(variables: &mut Reader) -> KernelFilter {
    let names = variables.get(KERNEL).unwrap_or_default();
    let inside = variables.get(IN_RANGE).unwrap_or_default();
    let outside = variables.get(NOT_IN_RANGE).unwrap_or_default();
    let name = |glob: &String| {
        let (form, glob) =
            match glob.split_once(':').map(|(form, glob)| (form.to_lowercase(), glob)) {
                Some((form, glob)) if form == "mangled" => (NameForm::Mangled, glob),
                Some((form, glob)) if form == "demangled" => (NameForm::Demangled, glob),
                Some((form, glob)) if form == "function" => (NameForm::Function, glob),
                _ => (NameForm::Function, glob.as_str()),
            };
        (form, WildMatch::new(glob.trim()))
    };
    let skips = variables.get(SKIP).unwrap_or_default();
    let counts = variables.get(COUNT).unwrap_or_default();
    let stretch = |index: usize| Stretch {
        skip: skips.get(index).copied().unwrap_or(0),
        count: counts.get(index).copied().unwrap_or(u64::MAX),
    };
    KernelFilter {
        names: names.iter().map(name).collect(),
        inside: inside.iter().map(|glob| WildMatch::new(glob)).collect(),
        outside: outside.iter().map(|glob| WildMatch::new(glob)).collect(),
        stretches: (0..skips.len().max(counts.len())).map(stretch).collect(),
        passed: Default::default(),
    }
}

fn read_thread_trace(
    variables: &mut Reader,
    output: Option<&PathPattern>,
) -> Option<ThreadTraceSettings> {
    let beside_output = || {
        let output = output.map_or(&b"gputrail"[..], |output| &output.0);
        thread_trace_directory(std::ffi::OsStr::from_bytes(output).as_ref())
            .into_os_string()
            .into_vec()
    };
    Some(ThreadTraceSettings {
        directory: PathPattern(variables.path(THREAD_TRACE_DIR).unwrap_or_else(beside_output)),
        compute_unit: variables.get(THREAD_TRACE_CU).unwrap_or(1),
        simd_mask: variables.get(THREAD_TRACE_SIMD_MASK).unwrap_or(0xf),
        engine_mask: variables.get(THREAD_TRACE_ENGINE_MASK).unwrap_or(1),
        buffer_bytes: variables.get(THREAD_TRACE_BUFFER).unwrap_or(128 << 20),
        dispatches: variables.get(THREAD_TRACE)?,
    })
}

/// Where a trace's thread trace goes, unless told.
pub fn thread_trace_directory(trace: &std::path::Path) -> std::path::PathBuf {
    if trace.is_dir() { trace.join("thread-trace") } else { trace.with_extension("thread-trace") }
}

fn parse_period(text: &str) -> Result<u64, String> {
    time_within(text, 100_000..=1_000_000_000, "from 100us to 1s, such as 10ms")
}

fn parse_counts(text: &str) -> Result<Vec<u64>, String> {
    let numbers: Option<Vec<_>> =
        words(&unquoted(text)).iter().map(|word| parse_number(word)).collect();
    numbers.ok_or_else(|| is_not(text, "a number of launches such as 10, or a list of them"))
}

fn parse_prepared(text: &str) -> Result<Prepared, String> {
    let mut prepared = Prepared::default();
    for word in list(&unquoted(text)) {
        match word.replace('_', "-").as_str() {
            "counters" => prepared.kernels = prepared.kernels.or(Some(Delivery::Callback)),
            "buffered-counters" => prepared.kernels = Some(Delivery::Buffered),
            "sample" => prepared.samples = true,
            _ => return Err(is_not(&word, "counters, buffered-counters or sample")),
        }
    }
    Ok(prepared)
}

fn parse_dispatches(text: &str) -> Result<RangeInclusive<u64>, String> {
    let bare = unquoted(text);
    let (first, last) =
        bare.split_once(['-', '–']).or(bare.split_once("..")).unwrap_or((&bare, &bare));
    let span = parse_number(first)
        .zip(parse_number(last))
        .filter(|(first, last)| (1..=*last).contains(first));
    span.map(|(first, last)| first..=last)
        .ok_or_else(|| is_not(text, "a span of dispatches such as 10-20, counted from 1"))
}

fn parse_nibble(text: &str) -> Result<u64, String> {
    parse_number(text)
        .filter(|&number| number <= 15)
        .ok_or_else(|| is_not(text, "a number from 0 to 15"))
}

fn parse_engine_mask(text: &str) -> Result<u64, String> {
    parse_number(text)
        .filter(|&mask| mask != 0)
        .ok_or_else(|| is_not(text, "a mask other than 0, such as 0x3"))
}

fn parse_trace_buffer(text: &str) -> Result<u64, String> {
    let bytes = size_within(text, 1_000_000..=16 << 30, "from 1MiB to 16GiB")?;
    // The sdk takes no less than 1 MiB.
    Ok(bytes.max(1 << 20))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    fn read(variables: &[(&str, &str)]) -> CounterSettings {
        let variable = |asked: &str| {
            variables.iter().find(|(name, _)| *name == asked).map(|(_, value)| value.into())
        };
        Settings::read(variable, |line| panic!("{line}")).counters
    }

    #[test]
    fn ordinary_spellings_work() {
        let settings = read(&[
            (COUNTERS.name, " 'Default' "),
            (METRICS, "a.b; C,"),
            (KERNEL.name, "gemm*; Demangled: void f(int, int)"),
            (SKIP.name, "1_000, 5"),
            (COUNT.name, "2"),
            (PREPARE.name, "Buffered_Counters sample"),
            (THREAD_TRACE.name, "3 - 0x10"),
            (THREAD_TRACE_BUFFER.name, "1M"),
            ("GPUTRAIL_OUTPUT", "/t/%p.pftrace"),
        ]);
        let (request, trace) = (settings.request.unwrap(), settings.thread_trace.unwrap());
        let filter = request.kernels.as_ref().unwrap();
        assert_eq!(request.names, ["a.b", "C"]);
        assert_eq!(filter.names[1], (NameForm::Demangled, WildMatch::new("void f(int, int)")));
        assert_eq!(
            filter.stretches,
            [Stretch { skip: 1000, count: 2 }, Stretch { skip: 5, count: u64::MAX }]
        );
        assert_eq!(
            settings.prepared,
            Prepared { kernels: Some(Delivery::Buffered), samples: true }
        );
        assert_eq!((trace.dispatches, trace.buffer_bytes), (3..=16, 1 << 20));
        assert_eq!(trace.directory.0, b"/t/%p.thread-trace");
        for (text, period) in [
            ("1.5ms", 1_500_000),
            ("0.25", 250_000_000),
            ("500 µs", 500_000),
            ("1S", 1_000_000_000),
        ] {
            assert_eq!(
                read(&[(SAMPLE.name, "on"), (SAMPLE_PERIOD.name, text)]).request.unwrap().period,
                period
            );
        }
        assert_eq!(read(&[(COUNTERS.name, "off"), (SAMPLE.name, "0")]).request, None);
    }
}
