//! Reads a PyTorch profiler trace: Chrome trace JSON, plain or gzip.

use crate::gpu::Vendor;
use anyhow::{Context, Result, bail, ensure};
use gputrail_sim_common::workload::{Machine, Work, WorkKind};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

const MAX_JSON_BYTES: u64 = 4 << 30;
const MAX_GPUS: u64 = 64;
/// A week, which keeps sums of times far from overflow.
const MAX_SPAN: u64 = 7 * 86_400 * 1_000_000_000;

/// Times are nanoseconds from the first event.
pub struct Profile {
    pub vendor: Vendor,
    pub machine: Machine,
    pub calls: Vec<RecordedCall>,
    pub work: Vec<RecordedWork>,
    pub span: u64,
}

pub struct RecordedCall {
    pub name: String,
    pub thread: String,
    pub start: u64,
    pub duration: u64,
    pub correlation: Option<u64>,
    /// AMD's traces have it here, and not on the kernel.
    pub shared: Option<u32>,
}

pub struct RecordedWork {
    pub name: String,
    pub registers: u32,
    pub correlation: Option<u64>,
    /// With no kernel yet.
    pub work: Work,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File<'a> {
    #[serde(borrow)]
    trace_events: Vec<Event<'a>>,
    #[serde(default)]
    device_properties: Vec<Value>,
}

/// Most events are of no interest, so their values stay unparsed.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, default)]
    ph: Cow<'a, str>,
    cat: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
    ts: Option<&'a RawValue>,
    dur: Option<&'a RawValue>,
    pid: Option<&'a RawValue>,
    tid: Option<&'a RawValue>,
    args: Option<&'a RawValue>,
}

pub fn read(path: &Path) -> Result<Profile> {
    let mut bytes = std::fs::read(path)?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let mut plain = Vec::new();
        flate2::read::MultiGzDecoder::new(&bytes[..])
            .take(MAX_JSON_BYTES)
            .read_to_end(&mut plain)
            .context("its gzip data is damaged")?;
        bytes = plain;
    }
    parse(&decode(&bytes))
}

/// The profiler writes names as it gets them, so they need not be UTF-8. Windows tools add a byte
/// order mark, or write UTF-16.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes).into(),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes).into(),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest),
    }
}

fn parse(text: &str) -> Result<Profile> {
    let file = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text)
            .map(|trace_events| File { trace_events, device_properties: Vec::new() }),
        false => serde_json::from_str(text),
    };
    let file = file.context("it is not a PyTorch profiler trace in JSON")?;
    let (mut calls, mut work) = (Vec::new(), Vec::new());
    for (index, event) in file.trace_events.iter().enumerate().filter(|(_, event)| event.ph == "X")
    {
        add(event, &mut calls, &mut work).with_context(|| format!("event {index}"))?;
    }
    let times = calls
        .iter()
        .map(|call| (call.start, call.duration))
        .chain(work.iter().map(|work| (work.work.start, work.work.duration)));
    let Some(origin) = times.clone().map(|(start, _)| start).min() else {
        bail!("it holds no GPU work and no API calls; record it with ProfilerActivity.CUDA");
    };
    let span =
        times.map(|(start, duration)| (start - origin).saturating_add(duration)).max().unwrap_or(0);
    ensure!(span < MAX_SPAN, "its events span more than a week");
    calls.iter_mut().for_each(|call| call.start -= origin);
    work.iter_mut().for_each(|work| work.work.start -= origin);

    let properties = file.device_properties.first().unwrap_or(&Value::Null);
    let model = properties["name"].as_str();
    let is_amd = calls.iter().any(|call| call.name.starts_with("hip"))
        || model.is_some_and(|model| model.contains("AMD"));
    let vendor = if is_amd { Vendor::Hip } else { Vendor::Cuda };
    let usual = vendor.machine();
    let property =
        |key: &str, usual: u32| number(&properties[key]).map_or(usual, |value| value as u32);
    let machine = Machine {
        gpus: work.iter().map(|work| work.work.device + 1).fold(usual.gpus, u32::max),
        major: property("computeMajor", usual.major),
        minor: property("computeMinor", usual.minor),
        multiprocessors: property("numSms", usual.multiprocessors),
        threads: property("maxThreadsPerMultiprocessor", usual.threads),
        registers: property("regsPerMultiprocessor", usual.registers),
        shared_bytes: property("sharedMemPerMultiprocessor", usual.shared_bytes),
        memory_bytes: number(&properties["totalGlobalMem"]).unwrap_or(usual.memory_bytes),
        ..model.map_or(usual, |model| usual.named(model))
    };
    Ok(Profile { vendor, machine, calls, work, span })
}

fn value(raw: Option<&RawValue>) -> Value {
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

/// Some releases write numbers as text: `"7"`, `"stream 7"` or `"0x55d0"`.
fn number(value: &Value) -> Option<u64> {
    let from_text = |text: &str| match text.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.rsplit(' ').next()?.parse().ok(),
    };
    value
        .as_u64()
        .or_else(|| value.as_f64().map(|real| real as u64))
        .or_else(|| from_text(value.as_str()?))
}

fn add(
    event: &Event,
    calls: &mut Vec<RecordedCall>,
    all_work: &mut Vec<RecordedWork>,
) -> Result<()> {
    let category = event.cat.map_or("", |raw| raw.get().trim_matches('"'));
    let is = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(category));
    let is_call = is(&["cuda_runtime", "cuda_driver", "runtime"]);
    let (is_copy, is_memset) = (is(&["gpu_memcpy", "memcpy"]), is(&["gpu_memset", "memset"]));
    if !(is_call || is_copy || is_memset || is(&["kernel"])) {
        return Ok(());
    }
    let time = |key, raw: Option<&RawValue>| {
        let text = raw.with_context(|| format!("it has no {key}"))?.get();
        nanoseconds(text.trim_matches('"')).with_context(|| {
            format!("its {key} is {text:.40}, not a number of microseconds from 0 up")
        })
    };
    let (start, duration, args) =
        (time("ts", event.ts)?, time("dur", event.dur)?, value(event.args));
    let name = value(event.name).as_str().unwrap_or("unnamed").to_owned();
    let (correlation, shared) = (
        number(&args["correlation"]),
        number(&args["shared memory"]).map(|bytes| bytes.min(1 << 30) as u32),
    );
    if is_call {
        calls.push(RecordedCall {
            name,
            thread: value(event.tid).to_string(),
            start,
            duration,
            correlation,
            shared,
        });
        return Ok(());
    }
    let kind = match () {
        _ if is_memset => WorkKind::Memset,
        _ if !is_copy => WorkKind::Kernel,
        _ if name.contains("HtoD") || name.contains("HtoA") || name.contains("HostToDevice") => {
            WorkKind::HostToDevice
        }
        _ if name.contains("DtoH") || name.contains("AtoH") || name.contains("DeviceToHost") => {
            WorkKind::DeviceToHost
        }
        _ if name.contains("HtoH") => WorkKind::HostToHost,
        _ if name.contains("PtoP") => WorkKind::Peer,
        _ => WorkKind::DeviceToDevice,
    };
    let device = ["device", "inDevice"]
        .iter()
        .find_map(|key| number(&args[key]))
        .or_else(|| number(&value(event.pid)).filter(|&pid| pid < MAX_GPUS));
    ensure!(
        device.is_none_or(|device| device < MAX_GPUS),
        "its device is beyond the {MAX_GPUS} that can be simulated"
    );
    let dimensions =
        |key: &str| [0, 1, 2].map(|axis| number(&args[key][axis]).map_or(1, |size| size as u32));
    let work = Work {
        kind,
        device: device.unwrap_or(0) as u32,
        stream: number(&args["stream"]).or_else(|| number(&value(event.tid))).unwrap_or(0) as u32,
        start,
        duration,
        bytes: number(&args["bytes"]).unwrap_or(0),
        grid: dimensions("grid"),
        block: dimensions("block"),
        dynamic_shared: shared.unwrap_or(0),
        ..Work::default()
    };
    all_work.push(RecordedWork {
        name,
        registers: number(&args["registers per thread"]).unwrap_or(0) as u32,
        correlation,
        work,
    });
    Ok(())
}

/// Decimal microseconds, exactly: a time since 1970 does not fit a float to the nanosecond.
fn nanoseconds(text: &str) -> Option<u64> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.get(..fraction.len().min(18))?;
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let shift = exponent.parse::<i32>().ok()?.checked_add(3 - fraction.len() as i32)?;
    let scale = 10u128.checked_pow(shift.unsigned_abs())?;
    u64::try_from(if shift >= 0 {
        digits.checked_mul(scale)?
    } else {
        digits.checked_add(scale / 2)? / scale
    })
    .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_exact() {
        for (text, time) in [
            ("1683564902133354", 1_683_564_902_133_354_000),
            ("1365627862757.064", 1_365_627_862_757_064),
            ("1.5e3", 1_500_000),
            ("2.0799999999", 2080),
            ("0", 0),
        ] {
            assert_eq!(nanoseconds(text), Some(time));
        }
        assert_eq!(["-1", "", "1e99", "x", "1.é"].map(nanoseconds), [None; 5]);
    }

    #[test]
    fn older_spellings_are_read_and_damage_never_panics() {
        let text = r#"[{"ph":"X","cat":"Runtime","name":"cudaLaunchKernel","tid":"12","ts":"10","dur":2,"args":{"correlation":"5"}},
            {"ph":"X","cat":"Kernel","name":"k","pid":1,"tid":"stream 7","ts":13.5,"dur":1,"args":{"correlation":5,"grid":[4,2]}}]"#;
        let profile = parse(text).unwrap();
        let Work { device, stream, start, grid, .. } = profile.work[0].work;
        assert_eq!((device, stream, start, grid, profile.span), (1, 7, 3500, [4, 2, 1], 4500));
        assert_eq!(profile.calls[0].correlation, profile.work[0].correlation);
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..3000 {
            let mut damaged = text.as_bytes().to_vec();
            damaged[random.usize(..text.len())] = *random.choice(b"09e-.\"[{,\xff").unwrap();
            assert!(parse(&decode(&damaged)).map_or(true, |profile| profile.span < MAX_SPAN));
        }
    }
}
