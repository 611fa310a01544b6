//! How often `watch` gives a Python stall its reason and its function, whether servers that only idle
//! save anything, and what the sampling costs. An argument picks one of `reasons`, `idle` and `cost`.

#[allow(dead_code)]
#[path = "../tests/support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use support::engine::{Engine, STALLS, fault};
use support::host::Vendor;
use support::{Owned, last_json_line, oracles};

/// The repository.
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const RUNS: u64 = 200;
const IDLE_RUNS: u64 = 30;
/// The runs mostly wait.
const AT_ONCE: u64 = 3;
const SHORTEST_STALL_NS: u64 = 100_000_000;
/// As in the engine.
const PHASE_NS: u64 = 250_000_000;
const LOADED: &str = "--ranks 8 --threads 20 --depth 60 --steps 1400 --step-ns 10000000";

/// The seed picks the vendor and the release of Python.
fn engine(seed: u64, pythons: &[PathBuf]) -> Engine {
    let vendor = [Vendor::Cuda, Vendor::Hip][seed as usize % 2];
    Engine::new(vendor, &pythons[seed as usize / 2 % pythons.len()])
}

/// Prints what each run that went wrong says, and gives their number.
fn count_faults(runs: u64, run: impl Fn(u64) -> Option<String> + Sync) -> u64 {
    let some = |first: u64| {
        let faults =
            (first..runs).step_by(AT_ONCE as usize).filter_map(|seed| Some((seed, run(seed)?)));
        faults.inspect(|(seed, fault)| println!("seed {seed}: {fault}")).count() as u64
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..AT_ONCE).map(|first| scope.spawn(move || some(first))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

/// Both what `watch` said and the report of its file must be right.
fn stall_once(seed: u64, pythons: &[PathBuf]) -> Option<String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (kind, ..) = STALLS[seed as usize % STALLS.len()];
    // From 100 ms to 1 s, with the short ones the most common.
    let mut milliseconds = 100.0 * 10f64.powf(random.f64().powi(2));
    let shapes = ["", "--ranks 3 --stalled-rank 1", "--threads 20 --depth 60"];
    let options = format!("{} --steps {}", shapes[random.usize(..3)], random.u32(80..140));
    loop {
        let options = format!("{options} --stall {kind}:{milliseconds:.0}");
        let run = engine(seed, pythons).run("watch", &options);
        let made = &run.made()[0];
        // An automatic collection takes as long as it does.
        if made["duration_ns"].as_u64() < Some(SHORTEST_STALL_NS) {
            milliseconds *= 1.5;
            continue;
        }
        let in_files = run.incidents().into_iter().map(|file| file.report()["stalls"].take());
        let in_files: Vec<_> =
            in_files.flat_map(|stalls| stalls.as_array().unwrap().clone()).collect();
        let of_file = || fault(made, &in_files).map(|fault| format!("in the file, {fault}"));
        return fault(made, &run.journal())
            .or_else(of_file)
            .map(|fault| format!("{options}: {fault}"));
    }
}

fn reasons(pythons: &[PathBuf]) -> bool {
    let right = RUNS - count_faults(RUNS, |seed| stall_once(seed, pythons));
    println!("Reasons: {right} of {RUNS} stalls had the right reason and function.");
    right * 100 >= RUNS * 95
}

fn idle(pythons: &[PathBuf]) -> bool {
    let saving = count_faults(IDLE_RUNS, |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let way = ["blocking", "polling", "queue"][seed as usize % 3];
        // One spell outlasts the limit on a hang.
        let pauses = [0, random.u32(50..200), random.u32(200..1000), random.u32(3500..4500), 100];
        let pauses = serde_json::json!(pauses);
        let run = engine(seed, pythons).run("watch", &format!("--idle {way} --pauses {pauses}"));
        (!run.incidents().is_empty()).then(|| format!("{way}: {}", run.said))
    });
    println!("Idle: {saving} of {IDLE_RUNS} servers saved a file.");
    saving == 0
}

/// The time that a process's own threads have had on a CPU, in seconds.
fn cpu_seconds(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let ran = |thread: std::io::Result<std::fs::DirEntry>| {
        let text = std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
        text.split(' ').next()?.parse::<f64>().ok()
    };
    threads.filter_map(ran).sum::<f64>() / 1e9
}

/// A stall of the machine itself must not be saved meanwhile.
fn start_loaded(engine: &mut Engine, options: &str) -> Child {
    let command = engine.prepare(&format!("watch --trigger none {options}"), LOADED);
    command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
}

/// The percent of a core that `watch` takes, and its peak in MiB.
fn footprint(python: &Path, options: &str) -> (f64, f64) {
    let mut engine = Engine::new(Vendor::Cuda, python);
    let mut watch = start_loaded(&mut engine, options);
    std::thread::sleep(Duration::from_secs(3));
    let began = Instant::now();
    let before = cpu_seconds(watch.id());
    std::thread::sleep(Duration::from_secs(10));
    let percent = 100.0 * (cpu_seconds(watch.id()) - before) / began.elapsed().as_secs_f64();
    let status = std::fs::read_to_string(format!("/proc/{}/status", watch.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(watch.wait().unwrap().success());
    (percent, peak.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0)
}

fn boot_time() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The median step while `watch` runs, over that while it is stopped. The two alternate within one
/// run, since runs differ from each other by far more.
fn step_ratio(python: &Path) -> f64 {
    let mut engine = Engine::new(Vendor::Cuda, python);
    let mut watch = Owned(start_loaded(&mut engine, ""));
    while watch.0.try_wait().unwrap().is_none() {
        let next_phase = boot_time() / PHASE_NS + 1;
        std::thread::sleep(Duration::from_nanos(
            (next_phase * PHASE_NS).saturating_sub(boot_time()),
        ));
        watch.signal(if next_phase.is_multiple_of(2) { libc::SIGCONT } else { libc::SIGSTOP });
    }
    let result = last_json_line(&std::io::read_to_string(watch.0.stdout.take().unwrap()).unwrap());
    result["step_ns"][0].as_f64().unwrap() / result["step_ns"][1].as_f64().unwrap()
}

fn cost(pythons: &[PathBuf]) -> bool {
    let mut is_met = true;
    for python in pythons.iter().step_by(2) {
        let (percent, peak) = footprint(python, "");
        let (percent_without, peak_without) = footprint(python, "--no-stacks");
        let ratio = step_ratio(python);
        println!(
            "Cost, {}: {percent:.1}% of a core and {peak:.0} MiB; with --no-stacks {percent_without:.1}% \
             and {peak_without:.0} MiB. The median step takes {ratio:.4} times as long.",
            python.file_name().unwrap().display(),
        );
        is_met &= percent < 5.0 && peak < 100.0 && ratio < 1.01;
    }
    is_met
}

fn main() {
    let pythons: Vec<_> = (10..=15).filter_map(oracles::python_release).collect();
    assert!(!pythons.is_empty(), "this needs a Python from 3.10 to 3.15");
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|word| word == name);
    let are_met = [
        !is_wanted("reasons") || reasons(&pythons),
        !is_wanted("idle") || idle(&pythons),
        !is_wanted("cost") || cost(&pythons),
    ];
    assert_eq!(are_met, [true; 3]);
}
