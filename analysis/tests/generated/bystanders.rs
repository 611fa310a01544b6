//! Ranks that end, or run a prefill, at the time of a wait that is not for them.

use crate::machine::{Absence, MAIN_STREAM, MS, US};
use crate::scene::{EVENT, LAYERS, STEPS, Scene};
use gputrail_analysis::events::AbsenceKind;
use std::ops::Range;

/// One step of a group whose kernels take `kernel` each.
fn step_of(scene: &mut Scene, ranks: Range<usize>, kernel: u64) {
    for _ in 0..LAYERS {
        for rank in ranks.clone() {
            scene.machine.kernel(rank, MAIN_STREAM, "gemm", kernel);
            scene.machine.kernel(rank, MAIN_STREAM, "attention", kernel / 2);
        }
        scene.all_reduce_among(ranks.clone());
    }
    for rank in ranks {
        scene.machine.synchronize(rank);
        scene.machine.pause(rank, 100 * US);
    }
}

fn steps_of(scene: &mut Scene, ranks: Range<usize>, count: usize) {
    for _ in 0..count {
        step_of(scene, ranks.clone(), 600 * US);
    }
}

fn end(scene: &mut Scene, unit: usize, start: u64) {
    scene.machine.absences.push(Absence { unit, kind: AbsenceKind::Ended, start, end: u64::MAX });
}

#[test]
fn a_replica_that_exits_gets_no_blame_for_anothers_stall() {
    for steps_after_exit in [0, 25] {
        let mut scene = Scene::new(3);
        steps_of(&mut scene, 0..1, EVENT);
        steps_of(&mut scene, 1..3, EVENT);
        let time = scene.machine.units[1].host;
        end(&mut scene, 0, time);
        steps_of(&mut scene, 1..3, steps_after_exit);
        scene.machine.pause(2, 1500 * MS);
        steps_of(&mut scene, 1..3, 30);
        scene.expect(&["2 Host - true"]);
    }
}

#[test]
fn an_idle_pipeline_does_not_wait_for_a_replica_that_exits() {
    let mut scene = Scene::new(3);
    steps_of(&mut scene, 2..3, EVENT);
    for step in 0..STEPS {
        if step == EVENT {
            let time = scene.machine.units[0].host + 300 * MS;
            end(&mut scene, 2, time);
            scene.machine.pause(0, 2000 * MS);
        }
        let Scene { machine, random, .. } = &mut scene;
        machine.kernel(0, MAIN_STREAM, "gemm", 4 * MS);
        let posts = [0, 1].map(|rank| machine.post(rank, "ncclDevKernel_SendRecv"));
        machine.meet(&posts, 50 * US, random);
        machine.kernel(1, MAIN_STREAM, "gemm", 4 * MS);
        machine.synchronize(1);
        machine.wait_until(0, "StreamSynchronize", machine.units[1].host);
    }
    scene.expect(&[]);
}

/// Rank 2 ends after the event's step, the others do `meanwhile`, and then rank 1 hangs in `exchange`.
fn hang_after_an_end(meanwhile: impl Fn(&mut Scene), exchange: &'static str) -> Scene {
    let mut scene = Scene::new(3);
    steps_of(&mut scene, 0..3, EVENT);
    let time = scene.machine.units[1].host;
    end(&mut scene, 2, time);
    meanwhile(&mut scene);
    let post = scene.machine.post(1, exchange);
    scene.machine.meet(&[post], 60_000 * MS, &mut scene.random);
    scene.hang = Some(time);
    scene
}

#[test]
fn a_dead_rank_keeps_the_blame_though_a_peer_is_silent_or_runs_on() {
    hang_after_an_end(|_| {}, "ncclDevKernel_Broadcast").expect(&["2 Host - true"]);
    let run_on = |scene: &mut Scene| {
        steps_of(scene, 0..2, 25);
        let post = scene.machine.post(0, "ncclDevKernel_AllReduce");
        scene.machine.meet(&[post], 60_000 * MS, &mut scene.random);
    };
    hang_after_an_end(run_on, "ncclDevKernel_AllReduce").expect(&["2 Host - true"]);
}

#[test]
fn a_wait_for_a_dead_rank_that_is_aborted_does_not_end_the_stall() {
    let mut scene = Scene::new(3);
    steps_of(&mut scene, 0..3, EVENT);
    let time = scene.machine.units[1].host;
    end(&mut scene, 2, time);
    let post = scene.machine.post(0, "ncclDevKernel_AllReduce");
    scene.machine.meet(&[post], 2000 * MS, &mut scene.random);
    scene.hang = Some(time);
    assert!(!scene.expect(&["2 Host - true"]).stalls[0].ended);
}

#[test]
fn the_wait_for_a_rank_that_is_replaced_ends_and_hides_no_later_stall() {
    let mut scene = Scene::new(3);
    steps_of(&mut scene, 0..2, EVENT);
    let time = scene.machine.units[0].host;
    end(&mut scene, 0, time);
    scene.machine.pause_until(2, time + 2000 * MS);
    steps_of(&mut scene, 1..3, EVENT);
    scene.machine.pause(1, 400 * MS);
    steps_of(&mut scene, 1..3, 30);
    let report = scene.expect(&["0 Host - true", "1 Host - true"]);
    let lengths =
        report.stalls.iter().map(|stall| (stall.duration_ns.div_ceil(100 * MS), stall.ended));
    assert_eq!(lengths.collect::<Vec<_>>(), [(20, true), (5, true)], "{:?}", report.stalls);
}

#[test]
fn a_prefill_that_was_over_long_before_excuses_no_wait() {
    let mut scene = Scene::new(4);
    steps_of(&mut scene, 0..2, EVENT);
    steps_of(&mut scene, 2..4, EVENT);
    step_of(&mut scene, 0..2, 42 * MS);
    let Scene { machine, random, .. } = &mut scene;
    let posts = [2, 3].map(|rank| {
        machine.kernel(rank, MAIN_STREAM, "gemm", 600 * US);
        machine.post(rank, "ncclDevKernel_AllReduce")
    });
    machine.meet(&posts, 600 * MS, random);
    steps_of(&mut scene, 0..2, 60);
    steps_of(&mut scene, 2..4, 30);
    scene.expect(&["2 Gpu ncclDevKernel_AllReduce false"]);
}
