//! A PyTorch profile, as something to play.

use crate::gpu::Vendor;
use anyhow::{Result, ensure};
use gputrail_kineto::{Device, Event, Header, Kind, Opened};
use gputrail_sim_common::workload::{Machine, Work, WorkKind};
use std::fs::File;
use std::path::Path;

const MAX_GPUS: u32 = 64;
const MAX_SHARED_BYTES: u32 = 1 << 30;
/// A week, which keeps sums of times far from overflow.
const MAX_SPAN: u64 = 7 * 86_400 * 1_000_000_000;

/// Times are nanoseconds from the first event.
pub struct Profile {
    pub vendor: Vendor,
    pub machine: Machine,
    pub calls: Vec<RecordedSlice>,
    pub annotations: Vec<RecordedSlice>,
    pub work: Vec<RecordedWork>,
    pub span: u64,
}

/// A call or an annotation.
pub struct RecordedSlice {
    pub name: String,
    pub thread: u32,
    pub start: u64,
    pub duration: u64,
    pub correlation: Option<u64>,
    /// AMD's traces have it on the call, and not on the kernel.
    pub shared: Option<u32>,
}

pub struct RecordedWork {
    pub name: String,
    pub registers: u32,
    pub correlation: Option<u64>,
    /// With no kernel yet.
    pub work: Work,
}

pub fn read(path: &Path) -> Result<Profile> {
    let mut calls = Vec::new();
    let mut annotations = Vec::new();
    let mut work = Vec::new();
    let header = gputrail_kineto::read(Opened::new(File::open(path)?)?.contents, |event| {
        match event.kind {
            Kind::Annotation => annotations.push(slice(event)),
            Kind::RuntimeCall | Kind::DriverCall => calls.push(slice(event)),
            Kind::Kernel | Kind::Copy | Kind::Memset => work.push(recorded_work(event)?),
        }
        Ok(())
    })?;
    for sentence in &header.damage {
        eprintln!("gputrail-sim: {sentence}");
    }
    calls.retain(|call| !header.is_untimed(call.start));
    annotations.retain(|annotation| !header.is_untimed(annotation.start));
    work.retain(|recorded| !header.is_untimed(recorded.work.start));

    let slices = calls.iter_mut().chain(&mut annotations);
    let slice_times = slices.map(|slice| (&mut slice.start, slice.duration));
    let work_times =
        work.iter_mut().map(|recorded| (&mut recorded.work.start, recorded.work.duration));
    let span = count_from_first(slice_times.chain(work_times).collect());
    ensure!(span < MAX_SPAN, "its events span more than a week");

    let is_amd = calls.iter().any(|call| call.name.starts_with("hip"))
        || header.model(0).is_some_and(|model| model.contains("AMD"));
    let vendor = if is_amd { Vendor::Hip } else { Vendor::Cuda };
    let machine = machine(vendor, &header, &work);
    Ok(Profile { vendor, machine, calls, annotations, work, span })
}

/// Takes starts and durations, moves the first start to 0, and gives the last end.
fn count_from_first(times: Vec<(&mut u64, u64)>) -> u64 {
    let origin = times.iter().map(|(start, _)| **start).min().unwrap_or(0);
    let mut last_end = 0;
    for (start, duration) in times {
        *start -= origin;
        last_end = start.saturating_add(duration).max(last_end);
    }
    last_end
}

fn machine(vendor: Vendor, header: &Header, work: &[RecordedWork]) -> Machine {
    let unlisted = Device::default();
    let device = header.devices.first().unwrap_or(&unlisted);
    let usual = vendor.machine();
    let property = |key: &str, usual: u32| device.number(key).map_or(usual, |value| value as u32);
    Machine {
        gpus: work.iter().map(|recorded| recorded.work.device + 1).fold(usual.gpus, u32::max),
        major: property("computeMajor", usual.major),
        minor: property("computeMinor", usual.minor),
        multiprocessors: property("numSms", usual.multiprocessors),
        threads: property("maxThreadsPerMultiprocessor", usual.threads),
        registers: property("regsPerMultiprocessor", usual.registers),
        shared_bytes: property("sharedMemPerMultiprocessor", usual.shared_bytes),
        memory_bytes: device.number("totalGlobalMem").unwrap_or(usual.memory_bytes),
        ..device.model().map_or(usual, |model| usual.named(model))
    }
}

fn shared_bytes(event: &Event) -> Option<u32> {
    event.shape.shared_bytes.map(|bytes| bytes.min(MAX_SHARED_BYTES))
}

fn slice(event: Event) -> RecordedSlice {
    RecordedSlice {
        shared: shared_bytes(&event),
        name: event.name.into_owned(),
        thread: event.thread,
        start: event.start,
        duration: event.duration,
        correlation: event.correlation,
    }
}

fn work_kind(event: &Event) -> WorkKind {
    let says = |words: &[&str]| words.iter().any(|word| event.name.contains(word));
    match event.kind {
        Kind::Memset => WorkKind::Memset,
        Kind::Copy if says(&["Pageable -> Device"]) => WorkKind::PageableToDevice,
        Kind::Copy if says(&["Device -> Pageable"]) => WorkKind::DeviceToPageable,
        Kind::Copy if says(&["HtoD", "HtoA", "HostToDevice"]) => WorkKind::HostToDevice,
        Kind::Copy if says(&["DtoH", "AtoH", "DeviceToHost"]) => WorkKind::DeviceToHost,
        Kind::Copy if says(&["HtoH"]) => WorkKind::HostToHost,
        Kind::Copy if says(&["PtoP"]) => WorkKind::Peer,
        Kind::Copy => WorkKind::DeviceToDevice,
        _ => WorkKind::Kernel,
    }
}

fn recorded_work(event: Event) -> Result<RecordedWork> {
    let device = event.device;
    ensure!(
        device < MAX_GPUS,
        "its device {device} is beyond the {MAX_GPUS} that can be simulated"
    );
    let work = Work {
        kind: work_kind(&event),
        device,
        stream: event.stream.unwrap_or(0),
        start: event.start,
        duration: event.duration,
        bytes: event.bytes.unwrap_or(0),
        grid: event.shape.grid.unwrap_or([1; 3]),
        block: event.shape.block.unwrap_or([1; 3]),
        dynamic_shared: shared_bytes(&event).unwrap_or(0),
        ..Work::default()
    };
    Ok(RecordedWork {
        name: event.name.into_owned(),
        registers: event.shape.registers.unwrap_or(0),
        correlation: event.correlation,
        work,
    })
}
