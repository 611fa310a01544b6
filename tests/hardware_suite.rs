//! The runner of `tests/hardware`, as far as it can be tested with no GPU.

use crate::support::host::Vendor;
use crate::support::{ROOT, built, isolated, oracles, text};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use tempfile::TempDir;

on_both_vendors!(the_checks_pass_on_the_simulators, decode_steps_are_timed_in_every_mode);

struct Run {
    succeeded: bool,
    output: String,
}

impl Run {
    /// With the table's lines joined, since it wraps them.
    #[track_caller]
    fn expect(&self, case: &str, result: &str, detail: &str) {
        let mut lines = self.output.lines().skip_while(|line| !line.starts_with(case));
        let first = lines.next().into_iter();
        let row = first.chain(lines.take_while(|line| line.starts_with(' ')));
        let words: Vec<_> = row.flat_map(str::split_whitespace).collect();
        let fits = words.starts_with(&[case, result]) && words.join(" ").contains(detail);
        assert!(fits, "wanted {case} {result} {detail:?} in:\n{}", self.output);
    }
}

fn run(binaries: &Path, options: &[&str], variables: &[(&str, &str)]) -> Option<Run> {
    let scratch = tempfile::tempdir().unwrap();
    let mut command = isolated(oracles::python()?);
    command.arg("-B").arg(Path::new(ROOT).join("tests/hardware/run.py")).arg(binaries);
    command.args(options).env("TMPDIR", scratch.path()).envs(variables.iter().copied());
    let output = command.output().unwrap();
    let succeeded = output.status.success();
    Some(Run { succeeded, output: text(&output.stdout) + &text(&output.stderr) })
}

fn simulate(
    binaries: &Path,
    vendor: Vendor,
    cases: &str,
    more: &[&str],
    quirk: &str,
) -> Option<Run> {
    let mut options = vec!["--simulated", "--vendor", vendor.prefix()];
    options.extend(cases.split(' ').flat_map(|case| ["--only", case]).chain(more.iter().copied()));
    run(binaries, &options, &[("GPUTRAIL_SIM", quirk)])
}

fn write_script(path: &Path, lines: &str) {
    std::fs::write(path, format!("#!/bin/sh\n{lines}\n")).unwrap();
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

/// The real binaries, but `gputrail report` goes through this shell filter.
fn with_reports_through(filter: &str) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let simulators = ["cuda", "cupti", "nvml"].map(|name| format!("libgputrail_sim_{name}.so"));
    for name in simulators.iter().map(String::as_str).chain(["libgputrail.so", "gputrail-sim"]) {
        symlink(built(name), directory.path().join(name)).unwrap();
    }
    let (real, wrapper) = (built("gputrail"), directory.path().join("gputrail"));
    let real = real.display();
    let lines = format!("[ $1 = report ] || exec '{real}' \"$@\"\n'{real}' \"$@\" | {filter}");
    write_script(&wrapper, &lines);
    directory
}

#[test]
fn with_no_gpu_it_says_so_and_fails() {
    let hidden = [("CUDA_VISIBLE_DEVICES", "")];
    let Some(run) = run(&built(""), &["--vendor", "cuda"], &hidden) else { return };
    assert!(!run.succeeded && run.output.starts_with("no GPU was found"), "{}", run.output);
}

/// The cases that are left out judge by the clock.
fn the_checks_pass_on_the_simulators(vendor: Vendor) {
    let cases = "timeline/* sessions/* counters/* lookback/slow-kernel lookback/hang";
    let Some(run) = simulate(&built(""), vendor, cases, &[], "") else { return };
    let passed = format!("\n{} pass, in ", vendor.pick(18, 19));
    assert!(run.succeeded && run.output.contains(&passed), "{}", run.output);
}

fn decode_steps_are_timed_in_every_mode(vendor: Vendor) {
    let case = "time/pytorch/8b";
    let Some(run) = simulate(&built(""), vendor, case, &[], "") else { return };
    let modes = [
        "no tool again",
        "dormant",
        "after a capture",
        "floor nodes",
        "watch nodes",
        "record nodes",
    ];
    for mode in modes {
        run.expect(case, "timed", mode);
    }
    if vendor == Vendor::Cuda {
        for words in ["floor whole", "watch whole", "record whole", "watching nodes costs"] {
            run.expect(case, "timed", words);
        }
    }
}

#[test]
fn a_mode_that_fails_costs_only_its_own_row() {
    let case = "time/pytorch/8b";
    let Some(run) = simulate(&built(""), Vendor::Cuda, case, &[], "refuse-kind=51") else { return };
    for words in [
        "floor whole failed",
        "watch whole: 0 graphs were recorded whole",
        "record nodes",
        "watching nodes costs",
    ] {
        run.expect(case, "FAIL", words);
    }
}

#[test]
fn a_cost_that_comes_in_one_turn_of_three_counts_in_full() {
    let Some(python) = oracles::python() else { return };
    let program = "from suite.overhead import verdict
turns = lambda *lengths: {loop: list(lengths) * 100 for loop in ['graph', 'ahead']}
quiet = turns(100, 100, 100)
print(verdict({'no tool': quiet, 'no tool again': quiet, 'watch nodes': turns(100, 100, 106)}))";
    let mut command = isolated(python);
    command.args(["-B", "-c", program]).current_dir(Path::new(ROOT).join("tests/hardware"));
    let said = text(&command.output().unwrap().stdout);
    assert_eq!(said, "watching nodes costs +2.00%, which is over 1%\n");
}

#[test]
fn a_stall_is_explained_from_whole_graphs() {
    let case = "stalls/whole-graphs";
    let Some(run) = simulate(&built(""), Vendor::Cuda, case, &[], "") else { return };
    run.expect(case, "pass", "cudaMalloc");
}

#[test]
fn a_stall_passes_only_with_the_right_reason() {
    let case = "stalls/allocation";
    let Some(run) = simulate(&built(""), Vendor::Hip, case, &[], "") else { return };
    run.expect(case, "pass", "hipMalloc");
    let misjudged = with_reports_through(r#"sed 's/"api_call"/"lock"/'"#);
    let run = simulate(misjudged.path(), Vendor::Cuda, case, &[], "").unwrap();
    run.expect(case, "FAIL", "the reason is lock");
}

#[test]
fn a_mode_that_records_nothing_is_not_timed() {
    let binaries = with_reports_through(r#"sed -E 's/"kernels": ?[0-9]+/"kernels": 0/'"#);
    let Some(run) = simulate(binaries.path(), Vendor::Cuda, "time/native/*", &[], "") else {
        return;
    };
    run.expect("time/native/launch", "FAIL", "no kernel was recorded");
}

#[test]
fn a_trace_that_lacks_records_fails() {
    let cases = "timeline/graph";
    let Some(run) = simulate(&built(""), Vendor::Hip, cases, &[], "untimed=7") else { return };
    assert!(!run.succeeded);
    run.expect("timeline/graph", "FAIL", "records were lost");
}

#[test]
fn a_wrong_trace_fails_its_own_case_and_the_run_goes_on() {
    let faults = [
        r#"s/"outer > inner"/"inner"/g"#,
        r#"s/"Memcpy HtoD"/"Memcpy HtoH"/g"#,
        r#"s/"cudaGraphLaunch"/"cudaLaunch"/g"#,
        r#"s/("max": ?)21840/\121841/"#,
        r#"s/("tick",[^{}]*"count": ?)11,/\112,/"#,
        // Only a stall has this key, and has its start before it.
        r#"s/("start_ns": ?)([0-9]+,[^{}]*"side")/\11\2/"#,
    ];
    let binaries = with_reports_through(&format!("sed -zE '{}'", faults.join(";")));
    let cases = "timeline/[cegr]* counters/values";
    let Some(run) = simulate(binaries.path(), Vendor::Cuda, cases, &[], "") else { return };
    assert!(!run.succeeded);
    run.expect("timeline/graph", "FAIL", "calls differ: GraphLaunch: 0, not 50");
    run.expect("timeline/copies", "FAIL", "bytes differ: Memcpy HtoD: 0");
    run.expect("timeline/ranges", "FAIL", "outer > inner: 0, not 5");
    run.expect("timeline/clock", "FAIL", "ends -");
    run.expect("timeline/exit", "FAIL", "kernels differ: tick: 12, not 11");
    run.expect("timeline/reset", "pass", "103 kernels");
    run.expect("counters/values", "FAIL", "max: 21841.0, not 21840");
}

#[test]
fn a_case_that_hangs_is_ended_at_its_limit() {
    let tools = tempfile::tempdir().unwrap();
    write_script(&tools.path().join("c++"), "sleep 600");
    let path = format!("{}:{}", tools.path().display(), std::env::var("PATH").unwrap());
    let options = ["--simulated", "--vendor", "cuda", "--only", "timeline/exit", "--budget", "3"];
    let Some(run) = run(&built(""), &options, &[("PATH", &path)]) else { return };
    assert!(!run.succeeded);
    run.expect("build/workload", "FAIL", "c++ ran out of time");
    run.expect("timeline/exit", "FAIL", "not run: the budget is spent");
}

#[test]
fn a_replay_agrees_with_torch_profilers_trace_unless_a_kernel_is_misnamed() {
    let Some(profile) = oracles::data("workloads/b200-vllm-prefill-eager.json.gz") else { return };
    let replay = |binaries: &Path| {
        let options = ["--profile", profile.to_str().unwrap()];
        simulate(binaries, Vendor::Cuda, "pytorch/replay", &options, "")
    };
    let Some(run) = replay(&built("")) else { return };
    run.expect("pytorch/replay", "pass", "1.000 of its time");
    let misnamed = with_reports_through("sed s/vectorized_elementwise_kernel/other/g");
    replay(misnamed.path()).unwrap().expect("pytorch/replay", "FAIL", "kernels differ");
}
