//! The speed and memory of `report` on PyTorch profiles of 1 GB. It fails below 100 MB/s or above
//! 400 MiB.
//!
//! `cargo bench --bench profiles -- MB` takes another size.

#[allow(dead_code)]
#[path = "../tests/support/mod.rs"]
mod support;

use flate2::{Compression, write::GzEncoder};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

/// The repository.
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const MIN_MB_A_SECOND: f64 = 100.0;
const MAX_MIB: f64 = 400.0;
const LAUNCHES_IN_STEP: u64 = 1000;
const LAUNCH_PERIOD_US: u64 = 20;
const KERNELS: u64 = 100;

/// Writes the events of one category for a launch, given its number and its time.
type Events = fn(&mut dyn Write, u64, u64) -> std::io::Result<()>;

fn step(out: &mut dyn Write, launch: u64, time: u64) -> std::io::Result<()> {
    if !launch.is_multiple_of(LAUNCHES_IN_STEP) {
        return Ok(());
    }
    let number = launch / LAUNCHES_IN_STEP;
    let length = LAUNCHES_IN_STEP * LAUNCH_PERIOD_US;
    writeln!(
        out,
        r#"{{"ph":"X","cat":"user_annotation","name":"ProfilerStep#{number}","pid":9,"tid":9,"ts":{time},"dur":{length}}},"#
    )
}

fn operators(out: &mut dyn Write, launch: u64, time: u64) -> std::io::Result<()> {
    for name in ["linear", "matmul", "mm", "view", "empty", "as_strided"] {
        writeln!(
            out,
            r#"  {{
    "ph": "X", "cat": "cpu_op", "name": "aten::{name}", "pid": 9, "tid": 9, "ts": {time}.125, "dur": 9.5,
    "args": {{ "External id": {launch}, "Input type": ["float", "float"], "Input Dims": [[32, 4096], [4096, 4096]] }}
  }},"#
        )?;
    }
    Ok(())
}

fn call(out: &mut dyn Write, launch: u64, time: u64) -> std::io::Result<()> {
    writeln!(
        out,
        r#"{{"ph":"X","cat":"cuda_runtime","name":"cudaLaunchKernel","pid":9,"tid":9,"ts":{time}.25,"dur":4.5,"args":{{"correlation":{launch}}}}},"#
    )
}

fn bare_kernel(out: &mut dyn Write, launch: u64, time: u64) -> std::io::Result<()> {
    let number = launch % KERNELS;
    writeln!(
        out,
        r#"{{"ph":"X","cat":"kernel","name":"k{number}","ts":{time}.75,"dur":12.5,"args":{{"correlation":{launch}}}}},"#
    )
}

fn kernel(out: &mut dyn Write, launch: u64, time: u64) -> std::io::Result<()> {
    let number = launch % KERNELS;
    let parameters = "at::TensorIteratorBase&, std::array<char*, 3ul>, ".repeat(6);
    writeln!(
        out,
        r#"  {{
    "ph": "X", "cat": "kernel", "name": "void at::native::elementwise_kernel<128, Op{number}<float> >({parameters}int)",
    "pid": 0, "tid": 7, "ts": {time}.75, "dur": 12.5,
    "args": {{ "device": 0, "stream": 7, "correlation": {launch}, "registers per thread": 32, "shared memory": 0,
      "blocks per SM": 3.9, "grid": [512, 1, 1], "block": [128, 1, 1], "est. achieved occupancy %": 24 }}
  }},"#
    )
}

/// Each category comes whole before the next, as on ROCm, which is the worst order. Gives the launches.
fn write_profile(path: &Path, categories: &[Events], bytes: u64) -> std::io::Result<u64> {
    const FIRST_TIME_US: u64 = 1_365_627_862_757;
    let mut sample = Vec::new();
    for events in categories {
        events(&mut sample, 100_001, FIRST_TIME_US)?;
    }
    let launches = bytes / sample.len() as u64;
    let mut out = BufWriter::new(File::create(path)?);
    out.write_all(b"{\"traceEvents\":[")?;
    for events in categories {
        for launch in 0..launches {
            events(&mut out, launch, FIRST_TIME_US + launch * LAUNCH_PERIOD_US)?;
        }
    }
    out.write_all(b"{}]}")?;
    out.flush()?;
    Ok(launches)
}

fn pack(plain: &Path, packed: &Path) -> std::io::Result<()> {
    let mut out = GzEncoder::new(File::create(packed)?, Compression::fast());
    std::io::copy(&mut File::open(plain)?, &mut out)?;
    out.finish().map(drop)
}

/// What it printed, its CPU seconds, and its peak of resident memory in MiB.
#[expect(clippy::zombie_processes, reason = "`wait4` waits for it, and gives its usage")]
fn measure(command: &mut Command) -> (String, f64, f64) {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let printed = std::io::read_to_string(child.stdout.take().unwrap()).unwrap();
    let mut status = 0;
    // SAFETY: zeroed bytes are a valid `rusage`, and both pointers are valid for the writes.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    assert!(status == 0 && usage.ru_maxrss > 0, "{command:?}");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    (printed, seconds(usage.ru_utime) + seconds(usage.ru_stime), usage.ru_maxrss as f64 / 1024.0)
}

fn main() -> std::io::Result<ExitCode> {
    let megabytes: u64 = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1000);
    let directory = tempfile::tempdir()?;
    let plain = directory.path().join("profile.json");
    let packed = directory.path().join("profile.json.gz");
    let kinds: [(&str, &[Events]); 2] = [
        ("With operators", &[step, operators, call, kernel]),
        ("Only the shortest calls and kernels", &[step, call, bare_kernel]),
    ];
    println!(
        "| Profile | Kernels | MB of JSON a CPU second | Times as long as `md5sum` | Peak MiB |"
    );
    println!("|---|---|---|---|---|");
    let mut meets_targets = true;
    for (kind, categories) in kinds {
        let launches = write_profile(&plain, categories, megabytes * 1_000_000)?;
        pack(&plain, &packed)?;
        let (_, hashing_seconds, _) = measure(Command::new("md5sum").arg(&plain));
        for (path, form) in [(&plain, "plain"), (&packed, "gzip")] {
            let (printed, seconds, peak) = measure(support::gputrail().arg("report").arg(path));
            assert!(printed.starts_with(&format!("{launches} kernels")), "{printed}");
            let speed = plain.metadata()?.len() as f64 / 1e6 / seconds;
            println!(
                "| {kind}, {form} | {launches} | {speed:.0} | {:.1} | {peak:.0} |",
                seconds / hashing_seconds
            );
            meets_targets &= speed >= MIN_MB_A_SECOND && peak <= MAX_MIB;
        }
    }
    Ok(if meets_targets { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
