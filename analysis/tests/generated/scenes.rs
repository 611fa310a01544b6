//! Single situations that the seeded jobs do not have.

use crate::machine::{MAIN_STREAM, MS, Machine, SIDE_STREAM, US};
use crate::scene::{EVENT, LAYERS, STEPS, Scene};

#[test]
fn work_on_a_side_stream_neither_hides_a_host_stall_nor_gets_the_blame() {
    for (ranks, side_rank) in [(1, 0), (2, 0), (2, 1)] {
        for length in [150 * MS, 215 * MS, 400 * MS] {
            let stalled = ranks - 1;
            Scene::with_event(ranks, |Scene { machine, .. }| {
                machine.kernel(side_rank, SIDE_STREAM, "offload", length);
                machine.call(stalled, "Malloc", 200 * MS);
            })
            .expect(&[&format!("{stalled} Host cudaMalloc true")]);
        }
    }
}

#[test]
fn nor_does_a_row_of_kernels_there_that_are_usually_brief() {
    for (count, length) in [(1, 197 * MS), (3, 120 * MS), (40, 10 * MS)] {
        let before = |Scene { machine, .. }: &mut Scene, step| {
            machine.kernel(1, SIDE_STREAM, "offload", 300 * US);
            if step == EVENT {
                for _ in 0..count {
                    machine.kernel(1, SIDE_STREAM, "offload", length);
                }
                machine.call(1, "Malloc", 200 * MS);
            }
        };
        Scene::serve(2, before, |_, _, _| None).expect(&["1 Host cudaMalloc true"]);
    }
}

#[test]
fn side_work_that_ends_with_a_wait_for_another_rank_gets_no_blame() {
    let before = |Scene { machine, .. }: &mut Scene, step| {
        machine.kernel(0, SIDE_STREAM, "offload", if step == EVENT { 202 * MS } else { 300 * US });
    };
    let gemm = |step, layer, rank| ((step, layer, rank) == (EVENT, 0, 1)).then_some(200 * MS);
    Scene::serve(2, before, gemm).expect(&["1 Gpu gemm true"]);
}

#[test]
fn side_work_at_the_start_of_an_idle_spell_is_no_stall() {
    let before = |Scene { machine, .. }: &mut Scene, step| {
        machine.kernel(0, SIDE_STREAM, "offload", if step == EVENT { 150 * MS } else { 300 * US });
        machine.pause(0, if step == EVENT { 500 * MS } else { 0 });
    };
    Scene::serve(1, before, |_, _, _| None).expect(&[]);
}

#[test]
fn loads_of_code_are_stalls_only_after_the_warm_up() {
    for (steps, stalls) in [(&[1, 2, 3, 5, 6, 8][..], 0), (&[1, 2, 3, EVENT], 1)] {
        let before = |scene: &mut Scene, step| {
            if steps.contains(&step) {
                scene.machine.call(1, "ModuleLoad", 100 * MS);
            }
        };
        let expected = vec!["1 Host cudaModuleLoad true"; stalls];
        Scene::serve(2, before, |_, _, _| None).expect(&expected);
    }
}

#[test]
fn building_graphs_is_a_stall_only_once_one_has_run() {
    let before = |scene: &mut Scene, step| match step {
        20..25 | EVENT => {
            scene.machine.call(0, "GraphInstantiate", 100 * MS);
        }
        // The first launch ends the gap of the last capture.
        25 => {
            scene.machine.call(0, "GraphInstantiate", 100 * MS);
            scene.graph(1, "gemm", LAYERS);
        }
        _ => {}
    };
    Scene::serve(1, before, |_, _, _| None).expect(&["0 Host cudaGraphInstantiate true"]);
}

#[test]
fn work_on_a_side_stream_that_the_main_one_waits_for_is_a_stall() {
    let before = |Scene { machine, .. }: &mut Scene, step| {
        let length = if step == EVENT { 200 * MS } else { 100 * US };
        let start = machine.kernel(1, SIDE_STREAM, "shared_expert", length);
        machine.units[1].free[MAIN_STREAM] = start + length;
    };
    Scene::serve(2, before, |_, _, _| None).expect(&["1 Gpu shared_expert true"]);
}

#[test]
fn a_stream_whose_kernels_are_all_long_is_the_main_one_however_late_the_host_wakes() {
    let mut scene = Scene::new(1);
    let machine = &mut scene.machine;
    for step in 0..STEPS {
        let length = if step == EVENT { 600 * MS } else { 50 * MS };
        let start = machine.kernel(0, SIDE_STREAM, "gemm", length);
        machine.wait_until(0, "StreamSynchronize", start + length + 5 * MS);
    }
    scene.expect(&["0 Gpu gemm true"]);
}

#[test]
fn an_idle_server_that_keeps_its_gpu_alive_has_no_stall() {
    for ranks in [1, 2] {
        Scene::with_event(ranks, |scene| {
            for _ in 0..6 {
                scene.on_all(|machine, rank| {
                    machine.pause(rank, 100 * MS);
                    machine.kernel(rank, MAIN_STREAM, "fill", 20 * US);
                });
                scene.all_reduce();
                scene.wait_for_gpus();
            }
        })
        .expect(&[]);
    }
}

#[test]
fn a_few_slow_layers_are_one_stall_and_eight_are_a_prefill() {
    let slow_in = |ranks: usize, layers: &[usize], length: u64| {
        let gemm = |step, layer, rank| {
            ((step, rank) == (EVENT, ranks - 1) && layers.contains(&layer)).then_some(length)
        };
        Scene::serve(ranks, |_, _| {}, gemm)
    };
    for (layers, length) in [(&[2, 5][..], 100 * MS), (&[0, 4, 7], 30 * MS), (&[1, 2, 3], 45 * MS)]
    {
        slow_in(1, layers, length).expect(&[&format!("0 Gpu gemm {}", length >= 100 * MS)]);
        let stall = &slow_in(2, layers, length).expect(&["1 Gpu gemm true"]).stalls[0];
        assert_eq!(stall.duration_ns, layers.len() as u64 * length);
        assert_eq!(stall.waiting_ranks, [0]);
        assert!(stall.sentence.contains(&format!("{} slow kernels", layers.len())), "{stall:?}");
    }
    slow_in(2, &[2, 5], 20 * MS).expect(&[]);
    for length in [20 * MS, 100 * MS] {
        slow_in(2, &[0, 1, 2, 3, 4, 5, 6, 7], length).expect(&[]);
    }
}

#[test]
fn short_calls_are_a_stall_though_kernels_run_between_them() {
    for ranks in [1, 2] {
        let stalled = ranks - 1;
        let report = Scene::with_event(ranks, |Scene { machine, .. }| {
            machine.kernel(stalled, MAIN_STREAM, "fill", 5 * US);
            for _ in 0..600 {
                machine.call(stalled, "Malloc", 200 * US);
                machine.kernel(stalled, MAIN_STREAM, "fill", 5 * US);
            }
        })
        .expect(&[&format!("{stalled} Host cudaMalloc true")]);
        assert!(report.stalls[0].sentence.contains("600 of cudaMalloc"), "{:?}", report.stalls);
    }
}

#[test]
fn a_loop_that_waits_for_each_tiny_kernel_is_a_stall_if_a_rank_waits() {
    Scene::with_event(2, |Scene { machine, .. }| {
        for _ in 0..400 {
            machine.kernel(1, MAIN_STREAM, "index", 10 * US);
            machine.synchronize(1);
            machine.pause(1, 300 * US);
        }
    })
    .expect(&["1 Host - true"]);
}

#[test]
fn a_draft_models_passes_are_part_of_the_step() {
    for (passes, kernel) in [(3..=3, "draft"), (1..=5, "draft"), (3..=3, "gemm")] {
        let mut scene = Scene::new(2);
        for step in 0..STEPS {
            for _ in 0..scene.random.usize(passes.clone()) {
                scene.graph(1, kernel, 1);
            }
            if step == EVENT {
                scene.machine.pause(1, 15 * MS);
            }
            scene.graph(2, "gemm", LAYERS);
        }
        let step = scene.expect(&[]).steps.unwrap().times.p50_ns;
        assert!((7 * MS..9 * MS).contains(&step), "{step}");
    }
}

#[test]
fn a_stall_just_after_the_first_step_is_put_down_to_its_rank() {
    let before = |scene: &mut Scene, step| {
        if step == 2 {
            scene.machine.call(1, "Malloc", 200 * MS);
        }
    };
    Scene::serve(2, before, |_, _, _| None).expect(&["1 Host cudaMalloc true"]);
}

#[test]
fn a_rank_that_waits_at_second_hand_is_no_party_to_a_mismatch() {
    let report = Scene::with_event(3, |Scene { machine, random, .. }| {
        let names =
            ["ncclDevKernel_AllReduce", "ncclDevKernel_AllGather", "ncclDevKernel_SendRecv"];
        let posts = [0, 1, 2].map(|rank| {
            machine.kernel(rank, MAIN_STREAM, "gemm", 600 * US);
            machine.post(rank, names[rank])
        });
        machine.meet(&posts, 300 * MS, random);
    })
    .expect(&["0 Gpu ncclDevKernel_AllReduce false"]);
    assert_eq!(report.stalls[0].waiting_ranks, [1]);
}

#[test]
fn a_checkpoint_that_others_wait_for_is_one_stall_of_its_rank() {
    for (count, copy, pause, verdict) in [
        (20, 2 * MS, 12 * MS, "0 Host - true"),
        (20, 20 * US, 12 * MS, "0 Host - true"),
        (4, 2 * MS, 70 * MS, "0 Host - true"),
        (100, 2 * MS, 20 * US, "0 Gpu Memcpy true"),
    ] {
        let save = |ranks: usize, savers: usize| {
            Scene::with_event(ranks, |Scene { machine, .. }| {
                for rank in (0..savers).cycle().take(savers * count) {
                    machine.copy(rank, "Memcpy", copy);
                    machine.synchronize(rank);
                    machine.pause(rank, pause);
                }
            })
        };
        let length = save(2, 1).expect(&[verdict]).stalls[0].duration_ns;
        let truth = count as u64 * (copy + pause);
        assert!(length.abs_diff(truth) < truth / 20, "{length} for {truth}");
        save(2, 2).expect(&[]);
    }
}

#[test]
fn a_slow_kernel_is_no_wait_for_a_host_in_another_group() {
    for (idle_ranks, stalls) in
        [(3..4, &["0 Gpu gemm true", "3 Host - true"][..]), (2..4, &["0 Gpu gemm true"])]
    {
        let mut scene = Scene::new(4);
        for step in 0..STEPS {
            for rank in idle_ranks.clone().filter(|_| step == EVENT) {
                scene.machine.pause(rank, 200 * MS);
            }
            for layer in 0..LAYERS {
                scene.on_all(|machine, rank| {
                    let is_slow = (step, layer, rank) == (EVENT, 3, 0);
                    let length = if is_slow { 205 * MS } else { 900 * US };
                    machine.kernel(rank, MAIN_STREAM, "gemm", length);
                });
                scene.all_reduce_among(0..2);
                scene.all_reduce_among(2..4);
            }
            scene.wait_for_gpus();
        }
        assert_eq!(scene.expect(stalls).stalls[0].waiting_ranks, [1]);
    }
}

#[test]
fn the_step_follows_a_load_that_falls_at_once() {
    let before = |scene: &mut Scene, step| {
        scene.machine.pause(1, if step == EVENT + 25 { 100 * MS } else { 0 });
    };
    let gemm = |step, _, _| Some(if step < EVENT { 5 * MS } else { 200 * US });
    Scene::serve(2, before, gemm).expect(&["1 Host - true"]);
}

fn save_checkpoint(machine: &mut Machine, rank: usize, tensors: usize) {
    for _ in 0..tensors {
        machine.copy(rank, "Memcpy", 2 * MS);
        machine.synchronize(rank);
        machine.pause(rank, 12 * MS);
    }
}

#[test]
fn a_checkpoint_stays_one_stall_whatever_else_is_in_it_or_before_it() {
    let extras: [fn(&mut Scene); 3] = [
        |scene| _ = scene.machine.call(0, "Malloc", 70 * MS),
        |scene| _ = scene.machine.copy(0, "Memcpy", 70 * MS),
        |scene| scene.machine.pause(0, 70 * MS),
    ];
    for (extra, idle) in extras.into_iter().zip([0, 0, 900 * MS]) {
        let report = Scene::with_event(2, |scene| {
            scene.on_all(|machine, rank| machine.pause(rank, idle));
            save_checkpoint(&mut scene.machine, 0, 20);
            extra(scene);
            save_checkpoint(&mut scene.machine, 0, 20);
        })
        .expect(&["0 Host - true"]);
        assert!(report.stalls[0].duration_ns.abs_diff(630 * MS) < 15 * MS, "{:?}", report.stalls);
    }
}

#[test]
fn a_checkpoint_that_outlasts_the_limit_on_a_hang_is_blamed_while_it_lasts() {
    Scene::with_event(2, |scene| {
        scene.hang = Some(scene.machine.units[0].host);
        for _ in 0..60 {
            scene.machine.copy(0, "Memcpy", 2 * MS);
            scene.machine.pause(0, 200 * MS);
        }
    })
    .expect(&["0 Host - true"]);
}

#[test]
fn copies_on_a_side_stream_get_no_blame_for_a_host_that_stalls() {
    for (is_in_call, verdict) in [(true, "0 Host cudaMalloc true"), (false, "0 Host - false")] {
        Scene::with_event(2, |Scene { machine, .. }| {
            for _ in 0..95 {
                machine.copy_on(0, SIDE_STREAM, "Memcpy", 2 * MS);
            }
            if is_in_call {
                machine.call(0, "Malloc", 200 * MS);
            } else {
                machine.pause(0, 200 * MS);
            }
        })
        .expect(&[verdict]);
    }
}

/// Layers that end in an exchange whose name is not known. `within` comes in each, by step and layer.
fn serve_with_unknown_exchange(within: impl Fn(&mut Machine, usize, usize)) -> Scene {
    let mut scene = Scene::new(2);
    for step in 0..STEPS {
        for layer in 0..LAYERS {
            within(&mut scene.machine, step, layer);
            let posts = [0, 1].map(|rank| {
                scene.machine.kernel(rank, MAIN_STREAM, "gemm", 900 * US);
                scene.machine.post(rank, "fused")
            });
            scene.machine.meet(&posts, 50 * US, &mut scene.random);
        }
        scene.wait_for_gpus();
    }
    scene
}

#[test]
fn a_rank_that_waits_in_an_unknown_exchange_is_never_blamed_for_certain() {
    serve_with_unknown_exchange(|machine, step, layer| {
        if (step, layer) == (EVENT, 0) {
            save_checkpoint(machine, 0, 20);
        }
    })
    .expect(&["1 Gpu fused false"]);
    serve_with_unknown_exchange(|machine, step, layer| {
        if step == EVENT && layer % 3 == 1 {
            machine.copy(0, "Memcpy", 40 * MS);
        }
    })
    .expect(&["0 Gpu Memcpy true"]);
}

#[test]
fn a_few_layers_that_are_slow_on_every_rank_are_ordinary_work() {
    let gemm = |step, layer, _| (step == EVENT && layer % 3 == 1).then_some(30 * MS);
    Scene::serve(2, |_, _| {}, gemm).expect(&[]);
}

#[test]
fn a_prefills_longest_kernel_is_a_stall_for_certain_only_if_a_rank_waits_for_it() {
    let job = |ranks: usize, slow_ranks: usize| {
        let gemm = move |step, layer, rank| match (step, layer) {
            (EVENT, 7) if rank < slow_ranks => Some(100 * MS),
            (EVENT, _) => Some(20 * MS),
            _ => None,
        };
        Scene::serve(ranks, |_, _| {}, gemm)
    };
    job(1, 1).expect(&["0 Gpu gemm false"]);
    job(2, 2).expect(&[]);
    job(2, 1).expect(&["0 Gpu gemm true"]);
}

#[test]
fn a_prefill_excuses_no_wait_that_is_far_longer_than_its_work() {
    Scene::with_event(2, |scene| {
        for layer in 0..LAYERS {
            let posts = [0, 1].map(|rank| {
                scene.machine.kernel(rank, MAIN_STREAM, "gemm", 10 * MS);
                scene.machine.post(rank, "ncclDevKernel_AllReduce")
            });
            let length = if layer == 3 { 1000 * MS } else { 50 * US };
            scene.machine.meet(&posts, length, &mut scene.random);
        }
        scene.wait_for_gpus();
    })
    .expect(&["0 Gpu ncclDevKernel_AllReduce false"]);
}

#[test]
fn keep_alives_before_a_row_of_copies_do_not_make_it_certain_that_the_host_stalled() {
    let report = Scene::with_event(2, |Scene { machine, .. }| {
        for _ in 0..20 {
            machine.kernel(0, MAIN_STREAM, "fill", 20 * US);
            machine.synchronize(0);
            machine.pause(0, 20 * MS);
        }
        machine.pause_until(1, machine.units[0].host);
        for _ in 0..50 {
            machine.copy(0, "Memcpy", 3 * MS);
        }
    })
    .expect(&["0 Host - false"]);
    assert!(report.stalls[0].sentence.contains("its copies or its host"), "{:?}", report.stalls);
}
