//! Programs in which PyTorch's profiler marks steps that are far longer than the program's own.

use crate::machine::{MAIN_STREAM, MS, US};
use crate::scene::{LAYERS, Scene};
use gputrail_analysis::report::StepSource;

/// One pass through a model, of about 8 ms, and the wait for it.
fn pass(scene: &mut Scene, is_graph: bool, is_slow: bool) {
    let machine = &mut scene.machine;
    if is_graph {
        machine.begin_graph(0, 1);
    }
    for layer in 0..LAYERS {
        let length = if is_slow && layer == 3 { 150 * MS } else { 600 * US };
        machine.kernel(0, MAIN_STREAM, "gemm", length);
        machine.kernel(0, MAIN_STREAM, "attention", 300 * US);
    }
    machine.kernel(0, MAIN_STREAM, "sampler", 100 * US);
    if is_graph {
        machine.end_graph(0);
    }
    scene.wait_for_gpus();
}

#[test]
fn a_profilers_step_that_holds_an_idle_spell_neither_hides_a_stall_nor_is_one() {
    let mut scene = Scene::new(1);
    for step in 0..60 {
        scene.machine.push(0, format!("ProfilerStep#{step}"));
        pass(&mut scene, false, step == 40);
        scene.machine.pause(0, if step == 50 { 3000 * MS } else { 200 * MS });
        scene.machine.pop(0);
    }
    let steps = scene.expect(&["0 Gpu gemm true"]).steps.unwrap();
    assert_eq!((steps.source, steps.times.count), (StepSource::Ranges, 60));
}

#[test]
fn a_profilers_step_that_holds_many_passes_hides_no_stall_and_is_still_the_step_shown() {
    for (is_graph, count) in [(true, 4), (false, 3), (false, 12)] {
        let mut scene = Scene::new(1);
        for step in 1..=count {
            scene.machine.push(0, format!("ProfilerStep#{step}"));
            for token in 0..50 {
                pass(&mut scene, is_graph, (step, token) == (count - 1, 20));
            }
            scene.machine.pop(0);
        }
        let steps = scene.expect(&["0 Gpu gemm true"]).steps.unwrap();
        assert_eq!((steps.source, steps.times.count), (StepSource::Ranges, count));
        assert!((350 * MS..450 * MS).contains(&steps.times.p50_ns), "{steps:?}");
    }
}
