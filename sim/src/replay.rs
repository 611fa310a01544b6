//! Plays a recorded profile: each of its threads on a real one, each call with the work it submitted.
//!
//! Timestamps keep the recording's spacing at any speed, since durations must be exact and work must
//! not come to overlap. The speed decides how fast the tool is fed.

use crate::clock;
use crate::gpu::{self, Gpu, Totals};
use crate::profile::{self, Profile, RecordedSlice};
use anyhow::{Context, Result};
use gputrail_sim_common::time;
use gputrail_sim_common::workload::{Annotation, Call, UNSEEN, Work, WorkKind};
use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::path::PathBuf;

/// Between two loops.
const GAP: u64 = 10_000;
/// A thread sleeps only when it is this far ahead.
const SLACK: u64 = 200_000;

#[derive(clap::Args)]
pub struct Options {
    /// The trace: JSON, plain or gzip
    file: PathBuf,
    /// How many times to play it
    #[arg(long, default_value_t = 1, value_name = "N")]
    loops: u32,
    /// A multiple of the recorded pace, or `max` for no waiting
    #[arg(long, default_value = "1", value_name = "X|max", value_parser = parse_speed)]
    speed: f64,
    /// For a benchmark: print a line once the file is read, play on a line of input, and stay until
    /// the input ends
    #[arg(long)]
    pub wait: bool,
}

fn parse_speed(text: &str) -> Result<f64, &'static str> {
    match text.trim().to_lowercase().as_str() {
        "max" => Ok(f64::INFINITY),
        number => number
            .trim_end_matches('x')
            .parse()
            .ok()
            .filter(|&speed| speed >= 1e-3)
            .ok_or("a number from 0.001 up, or max, is needed"),
    }
}

/// A call with its work, or else one end of an annotation, which takes only its time from `call`.
struct Step {
    call: Call,
    work: Vec<Work>,
    edge: Option<(Annotation, CString)>,
}

// SAFETY: its only pointers are to kernels, which never change or go.
unsafe impl Send for Step {}

pub fn run(options: &Options) -> Result<serde_json::Value> {
    let profile = profile::read(&options.file)
        .with_context(|| format!("cannot replay {}", options.file.display()))?;
    let gpu = Gpu::load(profile.vendor)?;
    let mut functions = HashMap::new();
    for call in &profile.calls {
        functions.entry(call.name.as_str()).or_insert_with(|| gpu.function(&call.name));
    }
    gpu.open(&profile.machine);
    if !profile.annotations.is_empty() {
        // The first annotation sets the tool up, for which it is to see the real time. It has no range
        // to end, and so records nothing.
        gpu.annotate(Annotation::Pop, c"");
    }
    let threads = script(&profile, gpu, &functions);
    // Room for the calls that `keep_apart` has moved.
    let period = threads
        .iter()
        .flatten()
        .map(|step| step.call.start + step.call.duration)
        .fold(profile.span, u64::max)
        + GAP;
    if options.wait {
        crate::print_line(&serde_json::json!({ "ready": true }))?;
        std::io::stdin().read_line(&mut String::new())?;
    }
    let origin = time::now();
    let totals = std::thread::scope(|scope| {
        let players: Vec<_> = threads
            .into_iter()
            .map(|steps| scope.spawn(move || play(gpu, &steps, origin, period, options)))
            .collect();
        players
            .into_iter()
            .map(|player| player.join().expect("a replay thread does not panic"))
            .sum()
    });
    gpu.synchronize();
    let seconds = (time::now() - origin) as f64 / 1e9;
    Ok(gpu::summary(
        profile.vendor,
        totals,
        serde_json::json!({ "loops": options.loops, "seconds": seconds }),
    ))
}

/// What each thread does, in order.
fn script(profile: &Profile, gpu: Gpu, functions: &HashMap<&str, u32>) -> Vec<Vec<Step>> {
    let mut calls: Vec<&RecordedSlice> = profile.calls.iter().collect();
    calls.sort_by_key(|call| (call.start, call.duration != 0, std::cmp::Reverse(call.duration)));
    // Of nested calls that share a correlation, the outermost owns the work.
    let mut owners = HashMap::<u64, Vec<usize>>::new();
    for (index, call) in calls.iter().enumerate() {
        let Some(earlier) =
            call.correlation.map(|correlation| owners.entry(correlation).or_default())
        else {
            continue;
        };
        if earlier.last().is_none_or(|&last| call.start >= calls[last].start + calls[last].duration)
        {
            earlier.push(index);
        }
    }
    // Where a correlation is used again, the latest call before the work does.
    let owner = |correlation: Option<u64>, start: u64| {
        let candidates = owners.get(&correlation?)?;
        Some(
            candidates[candidates
                .partition_point(|&index| calls[index].start <= start)
                .saturating_sub(1)],
        )
    };
    let step = |function, start, duration| Step {
        call: Call { function, start, duration, ..Call::default() },
        work: Vec::new(),
        edge: None,
    };
    let mut steps: Vec<_> = calls
        .iter()
        .map(|call| step(functions[call.name.as_str()], call.start, call.duration))
        .collect();
    let mut kernels = HashMap::new();
    for recorded in &profile.work {
        let mut work = recorded.work;
        if work.kind == WorkKind::Kernel {
            let load = || gpu.kernel(&recorded.name, recorded.registers, 0);
            work.kernel = *kernels.entry((&recorded.name, recorded.registers)).or_insert_with(load);
        }
        match owner(recorded.correlation, work.start) {
            Some(owner) => steps[owner].work.push(as_launched_by(calls[owner], work)),
            None => steps.push(Step { work: vec![work], ..step(UNSEEN, work.start, 0) }),
        }
    }
    let mut graphs = HashMap::new();
    let mut threads = BTreeMap::<Option<u32>, Vec<Step>>::new();
    for (index, mut step) in steps.into_iter().enumerate() {
        let call = calls.get(index);
        if call.is_some_and(|call| call.name.contains("GraphLaunch")) {
            // The file has no graph ids, so launches with the same nodes count as one graph.
            step.work.sort_by_key(|work| work.start);
            let (nodes, next) = (
                step.work.iter().map(|work| work.kernel).collect::<Vec<_>>(),
                graphs.len() as u32 + 1,
            );
            step.call.graph = *graphs.entry(nodes).or_insert(next);
        }
        threads.entry(call.map(|call| call.thread)).or_default().push(step);
    }
    let mut annotations: Vec<&RecordedSlice> = profile.annotations.iter().collect();
    annotations.sort_by_key(|slice| (slice.thread, slice.start, std::cmp::Reverse(slice.duration)));
    for own in annotations.chunk_by(|one, next| one.thread == next.thread) {
        // In front, so that they come before a call that has the same time.
        threads.entry(Some(own[0].thread)).or_default().splice(..0, edges(own));
    }
    threads.into_values().map(keep_apart).collect()
}

/// The pushes and pops of one thread's annotations, which are in order. One that outlasts the
/// annotation around it ends with that one.
fn edges(annotations: &[&RecordedSlice]) -> Vec<Step> {
    let edge = |what, start, name: &str| Step {
        call: Call { start, ..Call::default() },
        work: Vec::new(),
        edge: Some((what, gpu::c_string(name))),
    };
    let mut edges = Vec::new();
    let mut open_ends = Vec::<u64>::new();
    for annotation in annotations {
        while let Some(end) = open_ends.pop_if(|end| *end <= annotation.start) {
            edges.push(edge(Annotation::Pop, end, ""));
        }
        edges.push(edge(Annotation::Push, annotation.start, &annotation.name));
        let outer_end = open_ends.last().copied().unwrap_or(u64::MAX);
        open_ends.push(outer_end.min(annotation.start + annotation.duration));
    }
    edges.extend(open_ends.into_iter().rev().map(|end| edge(Annotation::Pop, end, "")));
    edges
}

fn as_launched_by(call: &RecordedSlice, mut work: Work) -> Work {
    if call.name == "hipExtModuleLaunchKernel" {
        // Its grid is recorded in work-items.
        work.grid = [0, 1, 2].map(|axis| work.grid[axis].div_ceil(work.block[axis].max(1)));
    }
    work.dynamic_shared = call.shared.unwrap_or(work.dynamic_shared);
    work
}

/// A thread cannot begin a call before, or just as, the last one ends, but rounded times say so.
/// Such a call is moved; one that lies inside another stays there. An annotation's edge never does.
fn keep_apart(mut steps: Vec<Step>) -> Vec<Step> {
    steps.sort_by_key(|step| step.call.start);
    let (mut recorded_end, mut free, mut shift) = (0, 0, 0);
    for Step { call, edge, .. } in &mut steps {
        if edge.is_some() {
            call.start = call.start.max(recorded_end);
        }
        if call.start + call.duration >= recorded_end {
            recorded_end = call.start + call.duration;
            shift = u64::saturating_sub(free, call.start);
            free = recorded_end + shift + 1;
        }
        call.start += shift;
    }
    steps
}

fn play(gpu: Gpu, steps: &[Step], origin: u64, period: u64, options: &Options) -> Totals {
    let real_time = |offset: u64| origin + (offset as f64 / options.speed) as u64;
    let (mut totals, mut work) = (Totals::default(), Vec::new());
    for base in (0..options.loops).map(|lap| u64::from(lap) * period) {
        for step in steps {
            let due = real_time(base + step.call.start + step.call.duration);
            if options.speed.is_finite() && due > time::now() + SLACK {
                time::sleep_until(due);
            }
            if let Some((what, name)) = &step.edge {
                clock::at(origin + base + step.call.start, || gpu.annotate(*what, name));
                continue;
            }
            work.clear();
            let placed = |work: &Work| Work {
                start: origin + base + work.start,
                due: real_time(base + work.start + work.duration),
                ..*work
            };
            work.extend(step.work.iter().map(placed));
            gpu.call(
                Call { start: origin + base + step.call.start, ..step.call },
                &work,
                &mut totals,
                &mut || {},
            );
        }
    }
    totals
}
