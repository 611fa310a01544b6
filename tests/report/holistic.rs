//! The breakdown against that of Meta's Holistic Trace Analysis. docs/testing.md explains where their
//! definitions differ, and `holistic.py` undoes those differences one at a time.

use crate::support::{ROOT, isolated, oracles, succeed, text};
use gputrail_analysis::report::Breakdown;
use gputrail_cli::report::{self, Focus};
use gputrail_cli::run::Run;
use serde_json::Value;
use std::path::Path;

const NVIDIA_FILES: [&str; 4] =
    ["a100-train-nccl-graphs", "b200-vllm-prefill-eager", "pair-rank0", "pair-rank1"];

fn breakdown(path: &Path, range: Option<&str>) -> Breakdown {
    let focus = Focus { range: range.map(str::to_owned), ..Focus::default() };
    report::of(&Run::of(&[path]).unwrap(), &focus).unwrap().breakdown
}

/// It adds microseconds as floats, which hold the B200's times to a quarter of a nanosecond each.
fn agrees(ours_ns: u64, theirs_us: &Value) -> bool {
    (ours_ns as f64 - 1000.0 * theirs_us.as_f64().unwrap()).abs() < 50.0
}

/// It rounds to two decimals.
fn agrees_on_overlap(ours: Breakdown, theirs: &Value) -> bool {
    let percent = 100.0 * ours.overlap_ns as f64 / ours.communication_ns as f64;
    (percent - theirs["overlap_percent"].as_f64().unwrap()).abs() <= 0.005
}

fn agrees_in_all(ours: Breakdown, theirs: &Value) -> bool {
    let times = [(ours.total_ns, "total"), (ours.idle_ns, "idle"), (ours.compute_ns, "compute")];
    times.iter().all(|&(time_ns, key)| agrees(time_ns, &theirs[key]))
        && agrees_on_overlap(ours, theirs)
}

#[test]
fn the_breakdown_agrees_with_holistic_trace_analysis() {
    let (Some(python), Some(packages)) = (oracles::python(), oracles::vendor("holistic")) else {
        return;
    };
    let paths = NVIDIA_FILES.iter().map(|name| oracles::data(&format!("workloads/{name}.json.gz")));
    let Some(paths) = paths.collect::<Option<Vec<_>>>() else { return };
    let mut oracle = isolated(python);
    oracle
        .env("PYTHONPATH", packages)
        .arg(Path::new(ROOT).join("tests/report/holistic.py"))
        .args(&paths);
    let printed = text(&succeed(&mut oracle).stdout);
    let results: Vec<Value> =
        printed.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    assert_eq!(results.len(), paths.len(), "{printed}");

    for ((name, path), theirs) in NVIDIA_FILES.iter().zip(&paths).zip(results) {
        let ours = breakdown(path, None);
        let context = format!("{name}: {ours:?} against {theirs}");
        assert!(agrees_in_all(ours, &theirs["alike"]), "{context}");
        // Only the B200 has a collective that is not NCCL's, and an operator that names a stream.
        assert_eq!(agrees_in_all(ours, &theirs["whole"]), !name.starts_with("b200"), "{context}");
        // By default it leaves the last step out, and these files have two.
        if name.starts_with("pair") {
            let first_step = breakdown(path, Some("ProfilerStep#551"));
            let filtered = &theirs["filtered"];
            assert!(
                agrees(first_step.compute_ns, &filtered["compute"]),
                "{first_step:?} in {context}"
            );
            assert!(agrees_on_overlap(first_step, filtered), "{first_step:?} in {context}");
        }
    }
}
