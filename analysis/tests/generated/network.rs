//! Waits that no traced rank is the cause of.

use crate::machine::{MAIN_STREAM, MS, US};
use crate::scene::{EVENT, LAYERS, STEPS, Scene};

#[test]
fn a_rank_that_is_one_exchange_behind_is_in_no_mismatch() {
    let mut scene = Scene::new(4);
    for step in 0..STEPS {
        for _ in 0..LAYERS {
            scene.on_all(|machine, rank| _ = machine.kernel(rank, MAIN_STREAM, "gemm", 900 * US));
            scene.all_reduce();
        }
        // Each rank's peers in this exchange are on other hosts.
        let Scene { machine, random, .. } = &mut scene;
        for rank in 0..4 {
            let post = machine.post(rank, "ncclDevKernel_ReduceScatter");
            machine.meet(
                &[post],
                if (step, rank) == (EVENT, 3) { 800 * MS } else { 200 * US },
                random,
            );
        }
        scene.all_reduce();
        scene.wait_for_gpus();
    }
    scene.expect(&["3 Gpu ncclDevKernel_ReduceScatter false"]);
}

fn with_slow_collectives(count: usize) -> Scene {
    let mut scene = Scene::new(2);
    for step in 0..STEPS {
        let Scene { machine, random, .. } = &mut scene;
        for layer in 0..LAYERS {
            let posts = [0, 1].map(|rank| {
                machine.kernel(rank, MAIN_STREAM, "gemm", 900 * US);
                machine.post(rank, "ncclDevKernel_AllReduce")
            });
            machine.meet(
                &posts,
                if step == EVENT && layer < count { 300 * MS } else { 50 * US },
                random,
            );
        }
        scene.wait_for_gpus();
    }
    scene
}

#[test]
fn a_few_slow_collectives_in_a_step_are_one_stall_and_all_may_be_a_distant_prefill() {
    for count in 1..=2 {
        let report = with_slow_collectives(count).expect(&["0 Gpu ncclDevKernel_AllReduce false"]);
        assert_eq!(report.stalls[0].duration_ns / (300 * MS), count as u64);
    }
    with_slow_collectives(LAYERS).expect(&[]);
}
