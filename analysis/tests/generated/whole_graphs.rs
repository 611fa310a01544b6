//! Situations in which graphs are recorded whole, and so hide the waits in them.

use crate::machine::{MAIN_STREAM, MS, Machine, SECOND, US};
use crate::scene::{EVENT, LAYERS, STEPS, Scene};

/// `before` comes before each step, and gives the number of its graph.
fn serve(ranks: usize, before: impl Fn(&mut Scene, usize) -> u64) -> Scene {
    let mut scene = Scene::on(Machine::new(ranks, true));
    for step in 0..STEPS {
        let graph = before(&mut scene, step);
        scene.graph(graph, "gemm", LAYERS);
        scene.on_all(|machine, rank| {
            machine.kernel(rank, MAIN_STREAM, "sample", 20 * US);
            machine.kernel(rank, MAIN_STREAM, "logits", 300 * US);
        });
        scene.wait_for_gpus();
    }
    scene
}

fn with_event(ranks: usize, event: impl Fn(&mut Scene)) -> Scene {
    serve(ranks, |scene, step| {
        if step == EVENT {
            event(scene);
        }
        1
    })
}

#[test]
fn a_kernel_that_hangs_is_not_taken_to_wait_for_a_graph() {
    for (kernel, is_certain) in [("logits", true), ("sample", false)] {
        with_event(2, |scene| {
            scene.hang = Some(scene.machine.kernel(1, MAIN_STREAM, kernel, 60 * SECOND));
        })
        .expect(&[&format!("1 Gpu {kernel} {is_certain}")]);
    }
}

#[test]
fn a_graph_that_waits_for_a_prefill_is_no_stall() {
    for prefilling in [0..1, 0..3] {
        with_event(4, |scene| {
            for rank in prefilling.end..4 {
                scene.machine.begin_graph(rank, 1);
            }
            for _ in 0..LAYERS {
                scene.on_all(|machine, rank| {
                    let length = if prefilling.contains(&rank) { 20 * MS } else { 600 * US };
                    machine.kernel(rank, MAIN_STREAM, "attention", length);
                });
                scene.all_reduce();
            }
            scene.on_all(Machine::end_graph);
            scene.wait_for_gpus();
        })
        .expect(&[]);
    }
}

#[test]
fn a_graph_that_waits_for_a_checkpoint_is_put_down_to_that() {
    for (count, pause, verdict) in [(20, 12 * MS, "0 Host - true"), (100, 0, "0 Gpu Memcpy true")] {
        with_event(2, |Scene { machine, .. }| {
            for _ in 0..count {
                machine.copy(0, "Memcpy", 2 * MS);
                machine.synchronize(0);
                machine.pause(0, pause);
            }
        })
        .expect(&[verdict]);
    }
}

#[test]
fn a_long_graph_may_have_waited_for_a_rank_that_is_not_shown() {
    with_event(1, |scene| scene.graph(1, "gemm", 40 * LAYERS)).expect(&["0 Gpu Graph false"]);
}

#[test]
fn a_late_host_is_found_by_a_graph_that_has_never_run() {
    for ranks in [2, 4] {
        let before = |scene: &mut Scene, step| {
            scene.machine.pause(1, if step == EVENT { 150 * MS } else { 0 });
            1 + u64::from(step >= EVENT)
        };
        serve(ranks, before).expect(&["1 Host - true"]);
    }
}

#[test]
fn a_draft_models_graphs_are_part_of_the_step() {
    let mut scene = Scene::on(Machine::new(2, true));
    for _ in 0..STEPS {
        for _ in 0..3 {
            scene.graph(1, "draft", 1);
        }
        scene.on_all(|machine, rank| {
            machine.kernel(rank, MAIN_STREAM, "gather", 20 * US);
        });
        scene.graph(2, "gemm", LAYERS);
    }
    let step = scene.expect(&[]).steps.unwrap().times.p50_ns;
    assert!((7 * MS..9 * MS).contains(&step), "{step}");
}
