//! Seeded jobs of many shapes, with and without a stall, judged from a file and as they run.
//!
//! `JOBS=2000` runs that many, `FIRST_JOB` says where to begin, and `--nocapture` shows the figures
//! and each job that went wrong.

mod bystanders;
mod engine;
mod late_peers;
mod machine;
mod network;
mod profiler_steps;
mod recording;
mod requests;
mod scene;
mod scenes;
mod shape;
mod whole_graphs;

use engine::{HANG, Run};
use gputrail_analysis::detector::Announcement;
use gputrail_analysis::report::{Side, Stall};
use gputrail_analysis::witness::NoWitness;
use machine::{MS, SECOND};
use recording::{Recording, is_on_host};
use shape::{Course, Fault, Ranges, Shape};

const USUAL_JOBS: u64 = 200;
/// Of the stalls of a job that went wrong.
const LISTED: usize = 12;

/// How a list of stalls compares with the truth.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Verdict {
    /// Each planted stall was put down to the right rank and side.
    is_found: bool,
    is_certain: bool,
    /// The stalls that are not the planted ones, or that repeat them.
    needless: usize,
    certain_and_wrong: usize,
}

fn verdict(shape: &Shape, run: &Run, recording: &Recording, stalls: &[Stall]) -> Verdict {
    let is_host = shape.stall.is_some_and(|stall| is_on_host(stall.fault));
    let is_at = |stall: &Stall, time: &std::ops::Range<u64>| {
        stall.start_ns < time.end && time.start < stall.start_ns + stall.duration_ns
    };
    let is_right = |stall: &Stall| {
        let is_culprit = |&unit: &usize| {
            stall.rank == recording.rank(unit)
                && stall.gpu_id.is_none_or(|gpu| gpu as usize == unit)
        };
        run.culprits.iter().any(is_culprit)
            && (stall.side == Side::Host) == is_host
            && run.stalls.iter().any(|time| is_at(stall, time))
    };
    let right: Vec<_> = stalls.iter().filter(|stall| is_right(stall)).collect();
    let recurs = shape.stall.is_some_and(|stall| stall.course == Course::Recurs);
    // Pieces of half a second are stalls of their own.
    let is_long =
        |time: &std::ops::Range<u64>| (time.end - time.start) / shape.layers as u64 > SECOND / 3;
    let is_in_pieces = shape.stall.is_some_and(|stall| stall.fault == Fault::ScatteredCalls);
    let planted = if is_in_pieces && run.stalls.iter().any(is_long) {
        shape.layers
    } else if recurs {
        run.stalls.len()
    } else {
        run.stalls.len().min(1)
    };
    Verdict {
        is_found: run.stalls.iter().all(|time| right.iter().any(|stall| is_at(stall, time))),
        is_certain: right.iter().all(|stall| stall.certain),
        needless: stalls.len() - right.len().min(planted),
        certain_and_wrong: stalls.iter().filter(|stall| stall.certain && !is_right(stall)).count(),
    }
}

/// Each stall as it was first announced, with the time; and each as it was last. A hang is judged
/// again when it ends, and only then does `watch` know as much as a file does.
fn first_and_last_words(
    announcements: Vec<(u64, Announcement)>,
) -> (Vec<(u64, Stall)>, Vec<Stall>) {
    let mut first = Vec::new();
    let mut last: Vec<Stall> = Vec::new();
    for (time, announcement) in announcements {
        match announcement {
            Announcement::New(stall) => {
                last.push(stall.clone());
                first.push((time, stall));
            }
            Announcement::Longer { .. } => {}
            Announcement::Ended(stall) => {
                last.retain(|told| told.ended || told.start_ns != stall.start_ns);
                last.push(stall);
            }
        }
    }
    (first, last)
}

/// The seeds of the jobs in which something went wrong, by what it was.
#[derive(Default, Debug, PartialEq)]
struct Failures {
    missed: Vec<u64>,
    false_alarm: Vec<u64>,
    needless: Vec<u64>,
    certain_and_wrong: Vec<u64>,
    wrong_step: Vec<u64>,
    worse_with_ranges: Vec<u64>,
    live_differs: Vec<u64>,
    announced_late: Vec<u64>,
    uncertain: Vec<u64>,
}

impl Failures {
    fn judge_with_and_without_ranges(&mut self, seed: u64) {
        let shape = Shape::of(seed);
        let bare = self.judge(&Shape { ranges: Ranges::None, ..shape.clone() });
        let ranged = self.judge(&shape);
        let has_lost = (bare.is_found && !ranged.is_found)
            || (bare.is_found && bare.is_certain && !ranged.is_certain);
        if has_lost || ranged.needless > bare.needless {
            self.worse_with_ranges.push(seed);
        }
        if !bare.is_certain {
            self.uncertain.push(seed);
        }
    }

    /// Gives the file's verdict.
    fn judge(&mut self, shape: &Shape) -> Verdict {
        let run = engine::play(shape);
        let recording = Recording::of(shape, &run);
        let report = recording.report();
        let (announced, last_words) = first_and_last_words(recording.watch(&NoWitness));
        let first_words: Vec<_> = announced.iter().map(|(_, stall)| stall.clone()).collect();
        let from_file = verdict(shape, &run, &recording, &report.stalls);
        let live = verdict(shape, &run, &recording, &last_words);
        let at_first = verdict(shape, &run, &recording, &first_words);
        let certain_and_wrong =
            from_file.certain_and_wrong + live.certain_and_wrong + at_first.certain_and_wrong;

        let mut lengths = run.step_lengths.clone();
        lengths.sort_unstable();
        let step = lengths[lengths.len() / 2];
        let found_step = report.steps.as_ref().map_or(0, |steps| steps.times.p50_ns);
        // A stall shows when its step is over, and a hang when the vendor has told of it.
        let is_late = |(time, stall): &(u64, Stall)| {
            let end = stall.start_ns + stall.duration_ns;
            let hangs = shape.stall.is_some_and(|stall| stall.course == Course::Hangs);
            let shown = if hangs { stall.start_ns + HANG } else { end + 3 * step };
            stall.certain && *time > shown + SECOND + SECOND / 10
        };
        let is_quiet = shape.stall.is_none();
        let checks = [
            (&mut self.missed, !from_file.is_found),
            (&mut self.false_alarm, is_quiet && from_file.needless + live.needless > 0),
            (&mut self.needless, !is_quiet && from_file.needless > 0),
            (&mut self.certain_and_wrong, certain_and_wrong > 0),
            (&mut self.wrong_step, found_step.abs_diff(step) > step / 10 && report.kernels > 0),
            (
                &mut self.live_differs,
                (live.is_found, live.needless) != (from_file.is_found, from_file.needless),
            ),
            (&mut self.announced_late, announced.iter().any(is_late)),
        ];
        let mut has_failed = false;
        for (seeds, fails) in checks {
            if fails && seeds.last() != Some(&shape.seed) {
                seeds.push(shape.seed);
                has_failed = true;
            }
        }
        if has_failed {
            let start = |time: u64| time.saturating_sub(report.start_ns) / 1_000_000;
            let times: Vec<_> =
                run.stalls.iter().take(3).map(|time| start(time.start)..start(time.end)).collect();
            println!("{shape:?}\n  step {step}, found {found_step}; stalls in ms at {times:?}");
            for stall in report.stalls.iter().take(LISTED) {
                println!("  file: {}", stall.sentence);
            }
            for (time, stall) in announced.iter().take(LISTED) {
                println!("  live at {} ms: {}", start(*time), stall.sentence);
            }
        }
        from_file
    }
}

fn number_from(variable: &str) -> Option<u64> {
    Some(std::env::var(variable).ok()?.parse().expect("a number"))
}

#[test]
fn jobs_of_every_shape_are_judged_rightly() {
    let jobs = number_from("JOBS").unwrap_or(USUAL_JOBS);
    let first = number_from("FIRST_JOB").unwrap_or(0);
    let mut failures = Failures::default();
    for seed in first..first + jobs {
        failures.judge_with_and_without_ranges(seed);
    }
    println!(
        "Of {jobs} jobs, half of them with a stall, {} were found but uncertain.",
        failures.uncertain.len()
    );
    let half = jobs as usize / 2;
    let limits = [
        ("missed", &failures.missed, half / 50),
        ("false alarm", &failures.false_alarm, half / 200),
        ("a needless stall beside the right one", &failures.needless, half / 50),
        ("certain and wrong", &failures.certain_and_wrong, 0),
        ("wrong step", &failures.wrong_step, jobs as usize / 50),
        ("worse with ranges", &failures.worse_with_ranges, 0),
        ("live differs", &failures.live_differs, 0),
        ("announced late", &failures.announced_late, 0),
    ];
    for (what, seeds, limit) in limits {
        println!("{what}: {} (at most {limit}) {:?}", seeds.len(), &seeds[..seeds.len().min(30)]);
    }
    assert!(limits.iter().all(|(_, seeds, limit)| seeds.len() <= *limit));
}

/// In these, a receive in one pipeline on RCCL ends with the first send of another that was idle.
#[test]
fn an_idle_replica_gets_no_blame_for_anothers_receive() {
    let mut failures = Failures::default();
    for seed in [493, 1477, 1735] {
        failures.judge(&Shape::of(seed));
    }
    assert_eq!(failures.false_alarm, Vec::<u64>::new());
}

/// The verdict may be uncertain.
#[track_caller]
fn assert_judged_rightly(seed: u64) {
    let mut failures = Failures::default();
    failures.judge_with_and_without_ranges(seed);
    failures.uncertain.clear();
    assert_eq!(failures, Failures::default());
}

/// Each of eight threads has a range around its launches.
#[test]
fn a_threads_ranges_are_no_steps_of_another_threads_gpu() {
    assert_judged_rightly(11618);
}

/// The first stage idles outside its step's range and the second inside, and then both compile.
#[test]
fn ranges_do_not_split_a_stall_that_two_ranks_share() {
    assert_judged_rightly(10036);
}

/// One of two replicas pauses between steps, and the other waits for its gradients in RCCL's kernel.
#[test]
fn a_training_pipeline_that_holds_up_a_lower_replica_has_stalled() {
    assert_judged_rightly(5296);
}

/// The other replica falls idle as the kernel begins, and goes on long before it ends.
#[test]
fn a_long_kernel_is_no_wait_for_a_replica_that_idles_meanwhile() {
    assert_judged_rightly(744);
}

/// The first stage has ended its step, and left its last exchange when the last stage did.
#[test]
fn a_brief_kernel_that_hangs_in_a_pipelines_last_stage_is_no_wait_for_the_first() {
    for seed in [2030, 4176, 20694] {
        assert_judged_rightly(seed);
    }
}

/// The ranks idle in `_fetch_new_requests` for a second, and then compile for 172 ms.
#[test]
fn a_range_in_which_a_server_idles_hides_no_compilation_after_it() {
    let shape = Shape::of(20814);
    let stalls = Recording::of(&shape, &engine::play(&shape)).report().stalls;
    let [stall] = &stalls[..] else { panic!("{stalls:?}") };
    assert!((172 * MS..185 * MS).contains(&stall.duration_ns), "{}", stall.sentence);
}

/// The third stage stops inside a graph, and the second waits to send to it after a receive from the first.
#[test]
fn an_idle_first_stage_is_not_surely_to_blame_while_a_later_one_is_stuck() {
    assert_judged_rightly(30046);
}

/// The first stage idles for 1.36 s and then copies for 1.28 s, while the others wait to receive.
#[test]
fn a_long_copy_after_an_idle_spell_is_no_stall_of_the_host() {
    assert_judged_rightly(41884);
}

/// The exchange has an unknown name, and usually takes longer than most.
#[test]
fn a_kernel_that_lasts_just_as_long_as_a_peer_is_stopped_has_waited_for_it() {
    assert_judged_rightly(102712);
}
