//! The options that steer a recording. Each is also a variable, which the library reads by itself.

use crate::wrapper::injection::Variables;
use gputrail_protocol::settings::*;
use std::ffi::OsString;
use std::path::Path;

/// Refuses here, with the library's own parser, what the library would only ignore.
fn checked<T: Clone>(variable: Variable<T>) -> impl Fn(&str) -> Result<Assignment, String> + Clone {
    move |text| variable.assign(text)
}

/// As `checked`. The variable takes a list, so it would read 1,500 as two numbers.
fn one_count(variable: Variable<Vec<u64>>) -> impl Fn(&str) -> Result<Assignment, String> + Clone {
    move |text| {
        let groups: Vec<_> = text.trim().split(',').collect();
        let is_group =
            |group: &&str| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
        if groups.len() == 1 || groups[0].len() > 3 || !groups[1..].iter().all(is_group) {
            variable.assign(text)
        } else if groups[1..].iter().any(|group| group.starts_with('0')) {
            variable.assign(&groups.concat())
        } else {
            Err(format!(
                "write {} for one number, or repeat the option for several",
                groups.concat()
            ))
        }
    }
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Timeline")]
pub struct Timeline {
    /// Cap on the library's memory in each process, 64MiB unless set [variable: GPUTRAIL_MEMORY]
    #[arg(long, value_name = "SIZE", value_parser = checked(MEMORY))]
    memory: Option<Assignment>,
    /// API and range categories, as in "tx,cuda_runtime" or "*,hsa,-tx" [variable: GPUTRAIL_CATEGORIES]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true, value_parser = checked(CATEGORIES))]
    categories: Vec<Assignment>,
    /// NVIDIA: record each kernel of a graph (nodes), or one slice for each launch (whole), which costs the
    /// GPU less; nodes unless set [variable: GPUTRAIL_GRAPHS]
    #[arg(long, value_name = "nodes|whole", value_parser = checked(GRAPHS))]
    graphs: Option<Assignment>,
    /// AMD: tracing stops once rocprofiler-sdk keeps this much for the calls traced, 256MiB unless set
    /// [variable: GPUTRAIL_SDK_MEMORY]
    #[arg(long, value_name = "SIZE", value_parser = checked(SDK_MEMORY))]
    sdk_memory: Option<Assignment>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Part of a run")]
pub struct Excerpt {
    /// Begin to record this long after the start; until then the library is dormant [variable: GPUTRAIL_DELAY]
    #[arg(long, value_name = "TIME", value_parser = checked(DELAY))]
    delay: Option<Assignment>,
    /// Record for this long. The program then runs on [variable: GPUTRAIL_DURATION]
    #[arg(short, long, value_name = "TIME", value_parser = checked(DURATION))]
    duration: Option<Assignment>,
    /// Keep only what is launched while an NVTX or ROCTx range of this name is open. May be repeated
    /// [variable: GPUTRAIL_CAPTURE_RANGE]
    #[arg(long, value_name = "GLOB", value_parser = checked(CAPTURE_RANGE))]
    capture_range: Vec<Assignment>,
}

impl Excerpt {
    pub fn variables(&self) -> Variables {
        given([self.delay.as_slice(), self.duration.as_slice(), &self.capture_range])
    }

    /// What the library will make of these options, and of the variables that are set already.
    pub fn settings(&self) -> ExcerptSettings {
        let given = self.variables();
        let variable = |name: &str| match given.iter().find(|(known, _)| *known == name) {
            Some((_, value)) => Some(value.clone()),
            None => std::env::var_os(name),
        };
        gputrail_protocol::settings::Settings::read(variable, drop).excerpt
    }
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Hardware counters")]
struct Counters {
    /// Measure kernels, which then run one at a time. Names and globs, or else the defaults; `gputrail counters`
    /// lists them [variable: GPUTRAIL_COUNTERS]
    #[arg(long, value_name = "NAMES", num_args = 0..=1, default_missing_value = "default", value_parser = checked(COUNTERS))]
    counters: Vec<Assignment>,
    /// Measure only these kernels: a glob on the function's name, or after "mangled:" or "demangled:" on
    /// that form. May be repeated [variable: GPUTRAIL_KERNEL]
    #[arg(long, value_name = "GLOB", requires = "counters", value_parser = checked(KERNEL))]
    kernel: Vec<Assignment>,
    /// Measure only inside these NVTX or ROCTx ranges. May be repeated [variable: GPUTRAIL_IN_RANGE]
    #[arg(long, value_name = "GLOB", requires = "counters", value_parser = checked(IN_RANGE))]
    in_range: Vec<Assignment>,
    /// Measure nothing inside these ranges. May be repeated [variable: GPUTRAIL_NOT_IN_RANGE]
    #[arg(long, value_name = "GLOB", requires = "counters", value_parser = checked(NOT_IN_RANGE))]
    not_in_range: Vec<Assignment>,
    /// Leave out this many of the launches that pass the filters [variable: GPUTRAIL_SKIP]
    #[arg(long, value_name = "N", requires = "counters", value_parser = one_count(SKIP))]
    skip: Vec<Assignment>,
    /// Then measure this many. Repeat both for more stretches [variable: GPUTRAIL_COUNT]
    #[arg(long, value_name = "N", requires = "counters", value_parser = one_count(COUNT))]
    count: Vec<Assignment>,
    /// Sample whole GPUs, which serialises no kernel. Names and globs, or else the defaults [variable: GPUTRAIL_SAMPLE]
    #[arg(long, value_name = "NAMES", num_args = 0..=1, default_missing_value = "default", value_parser = checked(SAMPLE))]
    sample: Vec<Assignment>,
    /// The time between samples, 10ms unless set [variable: GPUTRAIL_SAMPLE_PERIOD]
    #[arg(long, value_name = "TIME", requires = "sample", value_parser = checked(SAMPLE_PERIOD))]
    sample_period: Option<Assignment>,
    /// AMD: set up counters, buffered-counters or sample at load, for a daemon's sessions [variable: GPUTRAIL_PREPARE]
    #[arg(long, value_name = "LIST", value_parser = checked(PREPARE))]
    prepare: Vec<Assignment>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "AMD thread trace")]
struct ThreadTrace {
    /// Trace instructions from dispatch A until A to B have completed [variable: GPUTRAIL_THREAD_TRACE]
    #[arg(long, value_name = "A-B", value_parser = checked(THREAD_TRACE))]
    thread_trace: Option<Assignment>,
    /// Where its files go; beside the trace unless set [variable: GPUTRAIL_THREAD_TRACE_DIR]
    #[arg(long, value_name = "DIR", requires = "thread_trace")]
    thread_trace_dir: Option<OsString>,
    /// The compute unit to trace, 1 unless set [variable: GPUTRAIL_THREAD_TRACE_CU]
    #[arg(long, value_name = "N", requires = "thread_trace", value_parser = checked(THREAD_TRACE_CU))]
    thread_trace_cu: Option<Assignment>,
    /// Its SIMDs, 0xf unless set; on Radeon an index [variable: GPUTRAIL_THREAD_TRACE_SIMD_MASK]
    #[arg(long, value_name = "MASK", requires = "thread_trace", value_parser = checked(THREAD_TRACE_SIMD_MASK))]
    thread_trace_simd_mask: Option<Assignment>,
    /// The shader engines, 0x1 unless set [variable: GPUTRAIL_THREAD_TRACE_ENGINE_MASK]
    #[arg(long, value_name = "MASK", requires = "thread_trace", value_parser = checked(THREAD_TRACE_ENGINE_MASK))]
    thread_trace_engine_mask: Option<Assignment>,
    /// The buffer on each GPU, 128MiB unless set [variable: GPUTRAIL_THREAD_TRACE_BUFFER]
    #[arg(long, value_name = "SIZE", requires = "thread_trace", value_parser = checked(THREAD_TRACE_BUFFER))]
    thread_trace_buffer: Option<Assignment>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Flight recorder")]
pub struct Lookback {
    /// How far back a file reaches, 30s unless set [variable: GPUTRAIL_LOOKBACK]
    #[arg(long, value_name = "TIME", value_parser = checked(LOOKBACK))]
    lookback: Option<Assignment>,
    /// When to save: step, hang, 'hang>5s', 'step>50ms', 'step>3x', 'idle>200ms',
    /// 'range:GLOB>50ms', 'kernel:GLOB>20ms', 'api:GLOB>5ms' or none. May be
    /// repeated; step and hang unless set [variable: GPUTRAIL_TRIGGER]
    #[arg(long, value_name = "SPEC", value_parser = checked(TRIGGER))]
    trigger: Vec<Assignment>,
    /// How much of the time after a trigger is saved, 1s unless set [variable: GPUTRAIL_AFTER]
    #[arg(long, value_name = "TIME", value_parser = checked(AFTER))]
    after: Option<Assignment>,
    /// How long after a file only a new cause or a far worse stall gets another, 10s unless set [variable: GPUTRAIL_COOLDOWN]
    #[arg(long, alias = "cool-down", value_name = "TIME", value_parser = checked(COOLDOWN))]
    cooldown: Option<Assignment>,
    /// Beyond this the oldest incident files are removed, 1GiB unless set [variable: GPUTRAIL_QUOTA]
    #[arg(long, value_name = "SIZE", value_parser = checked(QUOTA))]
    quota: Option<Assignment>,
    /// Cap on each process's window, 96MiB unless set [variable: GPUTRAIL_LOOKBACK_MEMORY]
    #[arg(long, value_name = "SIZE", value_parser = checked(LOOKBACK_MEMORY))]
    lookback_memory: Option<Assignment>,
}

impl Lookback {
    pub fn variables(&self) -> Variables {
        given([
            self.lookback.as_slice(),
            &self.trigger,
            self.after.as_slice(),
            self.cooldown.as_slice(),
            self.quota.as_slice(),
            self.lookback_memory.as_slice(),
        ])
    }
}

#[derive(clap::Args, Default)]
pub struct Settings {
    #[command(flatten)]
    timeline: Timeline,
    #[command(flatten)]
    counters: Counters,
    #[command(flatten)]
    thread_trace: ThreadTrace,
}

/// The variables whose options were given.
fn given<const N: usize>(options: [&[Assignment]; N]) -> Variables {
    to_environment(options.into_iter().flatten())
}

impl Timeline {
    pub fn variables(&self) -> Variables {
        given([
            self.memory.as_slice(),
            self.graphs.as_slice(),
            self.sdk_memory.as_slice(),
            self.categories.as_slice(),
        ])
    }
}

impl Settings {
    pub fn variables(&self) -> Variables {
        let Self { timeline, counters, thread_trace: trace } = self;
        let mut all = given([
            counters.counters.as_slice(),
            &counters.kernel,
            &counters.in_range,
            &counters.not_in_range,
            &counters.skip,
            &counters.count,
            counters.sample.as_slice(),
            counters.sample_period.as_slice(),
            counters.prepare.as_slice(),
            trace.thread_trace.as_slice(),
            trace.thread_trace_cu.as_slice(),
            trace.thread_trace_simd_mask.as_slice(),
            trace.thread_trace_engine_mask.as_slice(),
            trace.thread_trace_buffer.as_slice(),
        ]);
        all.extend(trace.thread_trace_dir.clone().map(|directory| (THREAD_TRACE_DIR, directory)));
        all.extend(timeline.variables());
        all
    }

    pub fn filters_kernels(&self) -> bool {
        let Counters { kernel, in_range, not_in_range, skip, .. } = &self.counters;
        [kernel, in_range, not_in_range, skip].iter().any(|filter| !filter.is_empty())
    }

    /// Where the thread trace goes, if there is to be one and nobody has said.
    pub fn thread_trace_beside(&self, trace: &Path) -> Option<std::path::PathBuf> {
        let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let is_wanted = self.thread_trace.thread_trace.is_some() || is_set(THREAD_TRACE.name);
        let is_placed = self.thread_trace.thread_trace_dir.is_some() || is_set(THREAD_TRACE_DIR);
        (is_wanted && !is_placed).then(|| thread_trace_directory(trace))
    }
}
