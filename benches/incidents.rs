//! How often the default triggers catch a stall, and both `watch` and `report` explain it; and how
//! often they fire with none. It fails below 38 of 40, or above 1 file in 40 runs.

#[allow(dead_code)]
#[path = "../tests/support/mod.rs"]
mod support;

use support::incidents::Run;

/// The repository.
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const RUNS: u64 = 40;

/// The seed picks the vendor, whether there are ranges, and the stall's rank, side, time and length.
fn seeded(seed: u64, has_stall: bool) -> Run {
    let mut random = fastrand::Rng::with_seed(seed);
    let vendor = ["cuda", "hip"][seed as usize / 2 % 2];
    let ranges = ["", " --no-ranges"][seed as usize / 4 % 2];
    let load = if has_stall {
        let (rank, at, side) =
            (random.u32(..8), random.u32(500..2800), ["host", "gpu"][random.usize(..2)]);
        // From 10 steps up, with the short ones the most common.
        let length = 100.0 * 10f64.powf(random.f64().powi(2));
        format!("--seconds=3 --stall={rank}:{at}ms:{length:.0}ms:{side}")
    } else {
        "--seconds=4 --bursts".into()
    };
    Run::with(format!("--vendor={vendor} --seed={seed}{ranges} {load}"), &[])
}

fn main() {
    let (mut explained, mut needless) = (0, 0);
    for seed in 1..=RUNS {
        let (stalled, calm) = (seeded(seed, true), seeded(seed, false));
        explained += u64::from(stalled.is_explained());
        needless += calm.reports.len();
        for (run, is_right) in
            [(&stalled, stalled.is_explained()), (&calm, calm.reports.is_empty())]
        {
            if !is_right {
                println!("{}: {} files", run.options, run.reports.len());
                for stall in &run.journal {
                    println!("  watch: {}", stall["sentence"]);
                }
                for report in &run.reports {
                    println!("  report: {}", report["stalls"][0]["sentence"]);
                }
            }
        }
    }
    println!("With a stall: {explained} of {RUNS} were saved, with the right rank and side.");
    println!("With none: {RUNS} runs saved {needless} files.");
    assert!(explained >= 38 && needless <= 1);
}
