//! `gputrail diff`.

use super::profiler::{Profiler, job_of, run_of, save, two_gpus_meet};
use super::rows;
use crate::support::{built, gputrail, succeed, text};
use fastrand::Rng;
use gputrail_cli::run::Run;
use serde_json::{Value, json};

/// Names and usual lengths in microseconds. A step of them takes about 5 ms.
const KERNELS: [(&str, f64); 6] = [
    ("gemm", 2000.0),
    ("attention", 1200.0),
    ("moe", 800.0),
    ("norm", 500.0),
    ("rope", 300.0),
    ("sample", 100.0),
];
const STEP: f64 = 5000.0;

fn diff(before: &[Profiler], after: &[Profiler]) -> Value {
    let directory = tempfile::tempdir().unwrap();
    let run = |ranks, name| Run::of(&[save(ranks, directory.path(), name)]).unwrap();
    serde_json::to_value(
        gputrail_cli::diff::of(&run(before, "before"), &run(after, "after")).unwrap(),
    )
    .unwrap()
}

/// Close to normal, with a mean of 0 and a standard deviation of 1.
fn bell(random: &mut Rng) -> f64 {
    (0..12).map(|_| random.f64()).sum::<f64>() - 6.0
}

/// 30 to 60 steps. Each kernel scatters by 3%, the GPU's clock wanders, the first step is a warm-up,
/// and one step in 50 has a hiccup. `slower` names what takes `extra` microseconds more.
fn noisy_run(random: &mut Rng, slower: &str, extra: f64) -> [Profiler; 1] {
    let extra = |name: &str| if name == slower { extra } else { 0.0 };
    let mut clock = 0.0;
    [run_of(random.u32(30..=60), |program, index| {
        clock = 0.7 * clock + 0.004 * bell(random);
        program.range("prepare", |program| {
            program.now += 60.0 + 20.0 * random.f64() + extra("idle in prepare");
            program.call("cudaMalloc", 10.0 + extra("idle in cudaMalloc"));
        });
        if index == 0 || random.u32(..50) == 0 {
            program.now += STEP * (1.0 + 2.0 * random.f64());
        }
        program.range("forward", |program| {
            for (name, length) in KERNELS {
                program.kernel(name, (length + extra(name)) * (1.0 + clock + 0.03 * bell(random)));
            }
        });
        program.synchronize();
    })]
}

#[test]
fn a_planted_slowdown_comes_first_and_noise_is_no_change() {
    let mut culprits = Vec::from(KERNELS.map(|(name, _)| name));
    culprits.extend(["idle in prepare", "idle in cudaMalloc"]);
    let (mut in_step, mut in_kernel, mut called_slower, mut false_alarms) = (0, 0, 0, 0);
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        let before = noisy_run(random, "", 0.0);
        let unchanged = diff(&before, &noisy_run(random, "", 0.0));
        false_alarms +=
            u32::from(unchanged["verdict"] != "unchanged" || unchanged["changes"] != json!([]));

        let culprit = culprits[random.usize(..culprits.len())];
        let found = diff(&before, &noisy_run(random, culprit, 0.05 * STEP));
        in_step += u32::from(found["changes"][0]["name"] == culprit);
        called_slower += u32::from(found["verdict"] == "slower");

        let (kernel, length) = KERNELS[random.usize(..KERNELS.len())];
        in_kernel += u32::from(
            diff(&before, &noisy_run(random, kernel, 0.05 * length))["changes"][0]["name"]
                == kernel,
        );
    }
    let figures = format!(
        "first: {in_step} and {in_kernel}; slower: {called_slower}; false alarms: {false_alarms}"
    );
    println!("{figures}");
    assert!(
        in_step >= 95 && in_kernel >= 95 && called_slower >= 95 && false_alarms <= 2,
        "{figures}"
    );
}

fn steady(steps: u32, kernels: &[(&str, f64)]) -> [Profiler; 1] {
    [run_of(steps, |program, _| {
        program.range("forward", |program| {
            for &(name, length) in kernels {
                program.kernel(name, length);
            }
        });
        program.synchronize();
    })]
}

#[test]
fn runs_of_different_lengths_compare_by_the_step_and_show_what_is_new_or_gone() {
    let before = steady(8, &[("gemm", 1000.0), ("norm", 92.0), ("void add<float>(int)", 100.0)]);
    let after = steady(30, &[("gemm", 1360.0), ("norm", 92.0), ("void add<double>(int)", 40.0)]);
    let found = diff(&before, &after);
    assert!(
        (found["step_ratio"].as_f64().unwrap() - 1.25).abs() < 0.001
            && found["verdict"] == "slower",
        "{found:#}"
    );
    assert_eq!(
        rows(&found["changes"], &["name", "before_ns", "after_ns", "presence"]),
        "gemm|1000000|1360000|both\nadd [float]|100000|0|gone\nadd [double]|0|40000|new"
    );
    let related = rows(&found["related"], &["kind", "name"]);
    assert!(
        related.contains("range_work|forward") && related.contains("call|cudaStreamSynchronize"),
        "{related}"
    );
    assert_eq!(diff(&after, &before)["verdict"], "faster");
}

#[test]
fn the_rank_that_slowed_is_blamed_and_not_the_collective_that_waits_for_it() {
    let job = |extra: f64| {
        job_of(12, |rank| rank.kernel("gemm", 3000.0 + if rank.rank == 1 { extra } else { 0.0 }))
    };
    let found = diff(&job(0.0), &job(600.0));
    assert_eq!((&found["rank"], &found["gpu_id"]), (&json!(1), &Value::Null));
    assert_eq!(rows(&found["changes"], &["name", "before_ns", "after_ns"]), "gemm|3000000|3600000");
}

#[test]
fn the_gpu_that_slowed_is_blamed_where_one_process_has_several() {
    let process = |first: f64, second: f64| {
        [run_of(12, |program, _| two_gpus_meet(program, [first, second]))]
    };
    let found = diff(&process(3000.0, 3000.0), &process(3000.0, 3600.0));
    assert_eq!((&found["rank"], &found["gpu_id"]), (&json!(0), &json!(1)));
    assert_eq!(rows(&found["changes"], &["name", "before_ns", "after_ns"]), "gemm|3000000|3600000");

    let both = diff(&process(3000.0, 3000.0), &process(3600.0, 3600.0));
    assert_eq!((&both["rank"], &both["gpu_id"]), (&Value::Null, &Value::Null));
}

#[test]
fn a_pause_counts_if_it_recurs_and_not_if_it_comes_once() {
    let run = |pauses: fn(u32) -> bool| {
        [run_of(40, |program, index| {
            program.kernel("embed", 100.0);
            if pauses(index) {
                program.range("checkpoint", |program| program.now += 3000.0);
            }
            program.kernel("gemm", 900.0);
            program.synchronize();
        })]
    };
    let once = diff(&run(|_| false), &run(|index| index == 20));
    assert_eq!(
        (&once["verdict"], &once["after"]["steps_left_out"]),
        (&json!("unchanged"), &json!(1))
    );
    let recurring = diff(&run(|_| false), &run(|index| index % 10 == 5));
    assert_eq!(
        (&recurring["verdict"], &recurring["changes"][0]["name"]),
        (&json!("slower"), &json!("idle in checkpoint"))
    );
    assert!((recurring["step_ratio"].as_f64().unwrap() - 1.288).abs() < 0.005, "{recurring:#}");
}

#[test]
fn a_long_run_is_compared_from_end_to_end() {
    let run = |late_length: f64| {
        [run_of(20_000, |program, index| {
            program.kernel("gemm", if index < 10_000 { 992.0 } else { late_length });
            program.synchronize();
        })]
    };
    let found = diff(&run(992.0), &run(1992.0));
    assert_eq!((&found["verdict"], &found["warnings"]), (&json!("slower"), &json!([])));
    assert!((found["step_ratio"].as_f64().unwrap() - 1.5).abs() < 0.01, "{}", found["step_ratio"]);
    let said = super::text_report(run(992.0)[0].json().as_bytes());
    assert!(said.contains("Only the first 8192 of all GPUs' 20000 steps"), "{said}");
}

#[test]
fn slow_steps_that_are_left_out_get_a_warning_if_they_take_much_of_the_run() {
    let after = run_of(40, |program, index| {
        program.kernel("gemm", if [3, 4, 20, 33].contains(&index) { 4992.0 } else { 992.0 });
        program.synchronize();
    });
    let found = diff(&steady(40, &[("gemm", 992.0)]), &[after]);
    let warning = found["warnings"][0].as_str().unwrap_or_default();
    assert!(warning.starts_with("In the run after, 4 slow steps take 36% of"), "{found:#}");
}

#[test]
fn the_time_between_chosen_ranges_is_in_no_step_and_no_change() {
    let directory = tempfile::tempdir().unwrap();
    let [before, after] = [2000.0, 6000.0].map(|outside| {
        let program = run_of(40, |program, _| {
            program.range("forward", |program| {
                program.kernel("gemm", 5000.0);
                program.synchronize();
            });
            program.kernel("optimizer", outside);
            program.synchronize();
        });
        let [profile, trace] =
            ["json", "pftrace"].map(|ending| directory.path().join(format!("{outside}.{ending}")));
        std::fs::write(&profile, program.json()).unwrap();
        let mut record = gputrail();
        record.args(["record", "--capture-range=forward", "-o"]).arg(&trace).arg("--");
        succeed(record.arg(built("gputrail-sim")).arg("replay").arg(profile));
        trace
    });
    let report = super::report_on(&after);
    for length in [&report["steps"]["p50_ns"], &report["step_breakdown"][9]["total_ns"]] {
        assert!(length.as_u64().unwrap().abs_diff(5_000_000) < 100_000, "{length}");
    }
    let [before, after] = [before, after].map(|trace| Run::of(&[trace]).unwrap());
    assert!((gputrail_cli::diff::of(&before, &after).unwrap().step_ratio - 1.0).abs() < 0.01);
}

#[test]
fn the_command_fails_past_its_limit_and_its_page_keeps_names_as_text() {
    let directory = tempfile::tempdir().unwrap();
    for (run, steps, length) in [("a", 9, 992.0), ("b", 9, 1092.0), ("one", 1, 1092.0)] {
        save(
            &steady(steps, &[("Kernel<script>", length / 2.0), ("a\u{202e}\x1b", length / 2.0)]),
            directory.path(),
            run,
        );
    }
    let run = |line: &str| {
        gputrail().current_dir(&directory).arg("diff").args(line.split(' ')).output().unwrap()
    };
    for (line, status, words) in [
        ("a b", 0, "Slower: a step takes 10.0% longer, from 1.00 ms to 1.10 ms."),
        ("a b --fail-over 5%", 1, "over the limit of 5%"),
        ("a b --fail-over 5 --json", 1, "\"step_ratio\": 1."),
        ("a b --fail-over 12.5%", 0, "Slower"),
        ("b a --fail-over 0%", 0, "Faster"),
        ("a a --fail-over 0%", 0, "No change"),
        ("a one --fail-over 5%", 1, "too few steps"),
        ("a b --fail-over 0.05", 2, "lacks a unit"),
        ("a missing --fail-over 5%", 2, "cannot read missing"),
        ("a b --html=a/rank0.pt.trace.json", 2, "is a trace"),
        ("--html a b", 0, "Slower"),
        ("a b --html", 0, "&lt;script"),
    ] {
        let output = run(line);
        let said = text(&output.stdout) + &text(&output.stderr);
        assert!(output.status.code() == Some(status) && said.contains(words), "{line}: {said}");
        assert!(!said.contains(['\u{202e}', '\x1b']), "{line}");
    }
    assert!(!text(&run("a b --html").stdout).contains("<script"));
}
