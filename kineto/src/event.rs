//! One event: GPU work, an API call or an annotation.

use crate::numbers;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::hash::BuildHasher;

/// Begins the name of each of the profiler's steps.
pub const STEP_PREFIX: &str = "ProfilerStep#";
/// In older releases, the `pid` of GPU work is its device. A larger one is a real pid.
const MAX_DEVICE_AS_PID: u32 = 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A `record_function`, or a step of the profiler.
    Annotation,
    RuntimeCall,
    DriverCall,
    Kernel,
    Copy,
    Memset,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::Annotation,
        Self::RuntimeCall,
        Self::DriverCall,
        Self::Kernel,
        Self::Copy,
        Self::Memset,
    ];

    pub fn is_work(self) -> bool {
        matches!(self, Self::Kernel | Self::Copy | Self::Memset)
    }
}

/// With the names that PyTorch used before 1.13.
const CATEGORIES: [(&str, Kind); 9] = [
    ("kernel", Kind::Kernel),
    ("cuda_runtime", Kind::RuntimeCall),
    ("cuda_driver", Kind::DriverCall),
    ("gpu_memcpy", Kind::Copy),
    ("gpu_memset", Kind::Memset),
    ("user_annotation", Kind::Annotation),
    ("runtime", Kind::RuntimeCall),
    ("memcpy", Kind::Copy),
    ("memset", Kind::Memset),
];
/// Older releases have no category for annotations, and file the steps under these.
const OPERATOR_CATEGORIES: [&str; 2] = ["cpu_op", "operator"];

/// How a kernel was launched. On ROCm the shared memory is on the call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub registers: Option<u32>,
    pub shared_bytes: Option<u32>,
}

#[derive(Debug)]
pub struct Event<'a> {
    pub kind: Kind,
    pub name: Cow<'a, str>,
    /// In nanoseconds from the header's base time.
    pub start: u64,
    pub duration: u64,
    /// Of a call or an annotation.
    pub thread: u32,
    /// Shared by a call and the work that it submitted.
    pub correlation: Option<u64>,
    pub device: u32,
    pub stream: Option<u32>,
    pub bytes: Option<u64>,
    pub shape: Shape,
}

/// Most events are of no interest, so their values stay unparsed.
#[derive(Deserialize)]
pub(crate) struct Stored<'a> {
    #[serde(borrow)]
    ph: Option<&'a RawValue>,
    cat: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
    ts: Option<&'a RawValue>,
    dur: Option<&'a RawValue>,
    pid: Option<&'a RawValue>,
    tid: Option<&'a RawValue>,
    args: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Args<'a> {
    #[serde(borrow)]
    correlation: Option<&'a RawValue>,
    device: Option<&'a RawValue>,
    /// A copy between two GPUs has this in place of `device`.
    #[serde(rename = "inDevice")]
    in_device: Option<&'a RawValue>,
    stream: Option<&'a RawValue>,
    bytes: Option<&'a RawValue>,
    grid: Option<&'a RawValue>,
    block: Option<&'a RawValue>,
    #[serde(rename = "registers per thread")]
    registers: Option<&'a RawValue>,
    #[serde(rename = "shared memory")]
    shared_bytes: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
}

fn unquoted(value: Option<&RawValue>) -> &str {
    let json = value.map_or("", RawValue::get);
    json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(json)
}

fn number<T: TryFrom<u64>>(value: Option<&RawValue>) -> Option<T> {
    numbers::whole(value?.get())?.try_into().ok()
}

fn text(value: Option<&RawValue>) -> Cow<'_, str> {
    let Some(json) = value.map(RawValue::get).filter(|json| json.contains('\\')) else {
        return unquoted(value).into();
    };
    serde_json::from_str::<String>(json).map_or(unquoted(value).into(), Cow::Owned)
}

fn dimensions(value: Option<&RawValue>) -> Option<[u32; 3]> {
    let list = value?.get().strip_prefix('[')?.strip_suffix(']')?;
    let mut sizes = [1; 3];
    for (size, text) in sizes.iter_mut().zip(list.split(',')) {
        *size = numbers::whole(text.trim())?.try_into().ok()?;
    }
    Some(sizes)
}

fn time(key: &str, value: Option<&RawValue>) -> Result<u64, String> {
    let json = value.ok_or_else(|| format!("it has no {key}"))?.get();
    numbers::nanoseconds(json).ok_or_else(|| {
        let shown = json.chars().take(40).collect::<String>();
        format!("its {key} is {}, not a number of microseconds from 0 up", shown.escape_debug())
    })
}

impl<'a> Stored<'a> {
    pub fn pid(&self) -> Option<u32> {
        number(self.pid)
    }

    /// The name that it gives to its `pid`, if that is what it does.
    pub fn process_name(&self) -> Option<String> {
        if unquoted(self.ph) != "M" || unquoted(self.name) != "process_name" {
            return None;
        }
        Some(text(self.args().ok()?.name).into_owned()).filter(|name| !name.is_empty())
    }

    fn kind(&self) -> Option<Kind> {
        if unquoted(self.ph) != "X" {
            return None;
        }
        let category = unquoted(self.cat);
        let is_category = |name: &str| name.eq_ignore_ascii_case(category);
        if let Some(&(_, kind)) = CATEGORIES.iter().find(|(name, _)| is_category(name)) {
            return Some(kind);
        }
        let is_step = unquoted(self.name).starts_with(STEP_PREFIX)
            && OPERATOR_CATEGORIES.into_iter().any(is_category);
        is_step.then_some(Kind::Annotation)
    }

    fn args(&self) -> serde_json::Result<Args<'a>> {
        match self.args.map(RawValue::get) {
            Some(json) if json.starts_with('{') => serde_json::from_str(json),
            _ => Ok(Args::default()),
        }
    }

    fn thread(&self) -> u32 {
        // Some threads have a name, or a negative number.
        let made_up = || rustc_hash::FxBuildHasher.hash_one(unquoted(self.tid)) as u32;
        number(self.tid).unwrap_or_else(made_up)
    }

    /// None for an event of another kind. An error says what is wrong with it.
    pub fn event(&self) -> Result<Option<Event<'a>>, String> {
        let Some(kind) = self.kind() else { return Ok(None) };
        let args = self.args().map_err(|_| "its args name a key twice")?;
        let device = number(args.device)
            .or_else(|| number(args.in_device))
            .or_else(|| self.pid().filter(|&pid| pid <= MAX_DEVICE_AS_PID));
        Ok(Some(Event {
            kind,
            name: text(self.name),
            start: time("ts", self.ts)?,
            duration: time("dur", self.dur)?,
            thread: if kind.is_work() { 0 } else { self.thread() },
            correlation: number(args.correlation),
            device: device.unwrap_or(0),
            stream: number(args.stream).or_else(|| number(self.tid)),
            bytes: number(args.bytes),
            shape: Shape {
                grid: dimensions(args.grid),
                block: dimensions(args.block),
                registers: number(args.registers),
                shared_bytes: number(args.shared_bytes),
            },
        }))
    }
}
