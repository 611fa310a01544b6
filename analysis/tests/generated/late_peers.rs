//! Ranks that come late to an exchange for more than one reason, or for an ordinary one.

use crate::machine::{MAIN_STREAM, MS, Machine, US};
use crate::scene::{EVENT, LAYERS, STEPS, Scene};
use gputrail_analysis::witness::NoWitness;

fn layers(machine: &mut Machine, rank: usize) {
    for _ in 0..LAYERS {
        machine.kernel(rank, MAIN_STREAM, "gemm", 600 * US);
        machine.kernel(rank, MAIN_STREAM, "attention", 300 * US);
    }
}

/// Steps of one rank, with no exchange.
fn steps_alone(machine: &mut Machine, rank: usize, count: usize) {
    for _ in 0..count {
        layers(machine, rank);
        machine.synchronize(rank);
        machine.pause(rank, 100 * US);
    }
}

#[test]
fn a_wait_for_a_rank_that_evaluates_alone_is_no_stall() {
    Scene::with_event(3, |scene| steps_alone(&mut scene.machine, 0, 60)).expect(&[]);
    let on_two_sets = |Scene { machine, .. }: &mut Scene| {
        steps_alone(machine, 0, 100);
        machine.pause(0, 100 * MS);
        steps_alone(machine, 0, 100);
    };
    Scene::with_event(2, on_two_sets).expect(&[]);
}

#[test]
fn a_wait_for_an_evaluation_that_was_told_as_a_hang_is_told_to_have_ended() {
    let scene = Scene::with_event(2, |scene| {
        steps_alone(&mut scene.machine, 0, 600);
        scene.all_reduce();
        for _ in 0..300 {
            scene.on_all(layers);
            scene.all_reduce();
            scene.wait_for_gpus();
        }
    });
    scene.expect_with(&[], &NoWitness, &["1 Gpu ncclDevKernel_AllReduce false"]);
}

#[test]
fn a_pause_among_microbatches_is_a_stall_at_its_full_length() {
    const MICROBATCHES: usize = 128;
    for before in [2, 64, 120] {
        let mut scene = Scene::new(2);
        for step in 0..4 {
            steps_alone(&mut scene.machine, 0, MICROBATCHES);
            steps_alone(&mut scene.machine, 1, before);
            scene.machine.pause(1, if step == 2 { 600 * MS } else { 0 });
            steps_alone(&mut scene.machine, 1, MICROBATCHES - before);
            scene.all_reduce();
            scene.wait_for_gpus();
        }
        let length = scene.expect(&["1 Host - false"]).stalls[0].duration_ns;
        assert!((600 * MS..605 * MS).contains(&length), "{before}: {length}");
    }
}

#[test]
fn a_pause_before_the_first_exchange_of_a_recording_is_a_stall() {
    let mut scene = Scene::new(2);
    scene.on_all(|machine, rank| steps_alone(machine, rank, 30));
    scene.machine.pause(1, 1500 * MS);
    scene.on_all(layers);
    scene.all_reduce();
    scene.wait_for_gpus();
    scene.expect(&["1 Host - true"]);
}

#[test]
fn a_wait_for_a_rank_that_loads_its_weights_is_no_stall() {
    for has_met_before in [false, true] {
        let before = |scene: &mut Scene, step| {
            if step > 0 {
                return;
            }
            if has_met_before {
                scene.all_reduce();
            }
            for _ in 0..40 {
                scene.on_all(|machine, rank| {
                    machine.kernel(rank, MAIN_STREAM, "cast", 100 * US);
                    machine.copy(rank, "Memcpy HtoD", 2 * MS);
                    machine.synchronize(rank);
                    machine.pause(rank, [5 * MS, 30 * MS][rank]);
                });
            }
            scene.all_reduce();
        };
        Scene::serve(2, before, |_, _, _| None).expect(&[]);
    }
}

#[test]
fn a_host_that_pauses_within_a_step_may_wait_for_a_peer_that_fell_silent_first() {
    let mut scene = Scene::new(2);
    for step in 0..STEPS {
        scene.machine.pause(0, if step == EVENT { 500 * MS } else { 0 });
        scene.on_all(layers);
        let met = scene.machine.units[0].host.max(scene.machine.units[1].host);
        scene.on_all(|machine, rank| {
            machine.pause_until(rank, met);
            layers(machine, rank);
        });
        scene.all_reduce();
        scene.wait_for_gpus();
    }
    scene.expect(&["1 Host - false"]);
}

#[test]
fn a_long_pause_is_the_stall_and_not_a_shorter_one_after_it() {
    for steps_between in [10, 100] {
        let report = Scene::with_event(2, |Scene { machine, .. }| {
            machine.pause(1, 2000 * MS);
            steps_alone(machine, 1, steps_between);
            machine.pause(1, 100 * MS);
        })
        .expect(&["1 Host - true"]);
        assert!(report.stalls[0].duration_ns >= 2000 * MS, "{:?}", report.stalls);
    }
}

#[test]
fn a_host_that_may_wait_on_the_cpu_for_a_silent_peer_is_not_blamed_for_certain() {
    let mut scene = Scene::new(2);
    for step in 0..STEPS {
        scene.machine.pause(1, if step == EVENT { 300 * MS } else { 0 });
        scene.on_all(|machine, rank| {
            machine.push(rank, "execute".to_owned());
            machine.kernel(rank, MAIN_STREAM, "prepare", 5 * US);
        });
        let met = scene.machine.units[0].host.max(scene.machine.units[1].host);
        scene.on_all(|machine, rank| {
            machine.pause_until(rank, met);
            layers(machine, rank);
        });
        scene.all_reduce();
        scene.on_all(Machine::pop);
        scene.wait_for_gpus();
    }
    scene.expect(&["0 Host - false"]);
}

#[test]
fn a_profilers_step_does_not_show_that_a_pause_after_a_wait_is_a_stall() {
    for (has_waited, verdict) in [(true, "0 Host - false"), (false, "0 Host - true")] {
        let mut scene = Scene::new(1);
        let machine = &mut scene.machine;
        for step in 0..STEPS {
            machine.push(0, format!("ProfilerStep#{step}"));
            layers(machine, 0);
            if has_waited {
                machine.synchronize(0);
            }
            machine.pause(0, if step == EVENT { 500 * MS } else { 0 });
            machine.kernel(0, MAIN_STREAM, "embedding", 5 * US);
            machine.synchronize(0);
            machine.pop(0);
        }
        scene.expect(&[verdict]);
    }
}

/// Stages work by themselves, and now and then a batch passes through all of them and back.
fn pipeline(slow_transfer: u64) -> Scene {
    const STAGES: usize = 8;
    let mut scene = Scene::new(STAGES);
    let Scene { machine, random, .. } = &mut scene;
    for round in 0..6 {
        for rank in 0..STAGES {
            steps_alone(machine, rank, 12);
            machine.kernel(rank, MAIN_STREAM, "norm", 200 * US);
        }
        let forward = (1..STAGES).map(|stage| [stage - 1, stage]);
        let backward = (1..STAGES).rev().map(|stage| [stage, stage - 1]);
        for pair in forward.chain(backward) {
            layers(machine, pair[0]);
            let posts = pair.map(|rank| machine.post(rank, "ncclDevKernel_SendRecv"));
            let is_slow = (round, pair) == (4, [0, 1]);
            machine.meet(&posts, if is_slow { slow_transfer } else { 50 * US }, random);
        }
    }
    scene
}

#[test]
fn a_pipelines_bubble_is_no_stall_and_a_slow_transfer_in_it_is_one() {
    pipeline(50 * US).expect(&[]);
    pipeline(900 * MS).expect(&["0 Gpu ncclDevKernel_SendRecv false"]);
}

#[test]
fn another_groups_work_alone_excuses_no_wait() {
    for length in [190 * MS, 200 * MS, 210 * MS] {
        let mut scene = Scene::new(4);
        for round in 0..5 {
            let Scene { machine, random, .. } = &mut scene;
            for step in 0..27 {
                let posts = [0, 1].map(|rank| {
                    steps_alone(machine, rank + 2, 1);
                    layers(machine, rank);
                    machine.post(rank, "ncclDevKernel_AllReduce")
                });
                machine.meet(
                    &posts,
                    if (round, step) == (3, 0) { length } else { 50 * US },
                    random,
                );
                machine.synchronize(0);
                machine.synchronize(1);
            }
            scene.all_reduce_among(2..4);
        }
        scene.expect(&["0 Gpu ncclDevKernel_AllReduce false"]);
    }
}

/// In each layer the host reads how many tokens go to each expert. `pause` is rank 1's after that, by layer.
fn route_to_experts(pause: impl Fn(usize) -> u64) -> Scene {
    let mut scene = Scene::new(2);
    for step in 0..STEPS {
        for layer in 0..LAYERS {
            let Scene { machine, random, .. } = &mut scene;
            let posts = [0, 1].map(|rank| {
                machine.kernel(rank, MAIN_STREAM, "attention", 900 * US);
                machine.synchronize(rank);
                machine.pause(rank, if (step, rank) == (EVENT, 1) { pause(layer) } else { 0 });
                machine.kernel(rank, MAIN_STREAM, "permute", 25 * US);
                machine.post(rank, "ncclDevKernel_SendRecv")
            });
            machine.meet(&posts, 50 * US, random);
        }
        scene.on_all(|machine, rank| _ = machine.kernel(rank, MAIN_STREAM, "sample", 200 * US));
        scene.wait_for_gpus();
    }
    scene
}

#[test]
fn an_exchange_after_a_wait_in_every_layer_is_no_wait_for_requests() {
    route_to_experts(|layer| if layer == 4 { 1000 * MS } else { 0 }).expect(&["1 Host - true"]);
    route_to_experts(|_| 30 * MS).expect(&["1 Host - true"]);
}
