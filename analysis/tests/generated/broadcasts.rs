//! Jobs whose steps begin with a broadcast from rank 0.

use crate::machine::{MAIN_STREAM, MS, Machine, US};
use crate::scene::{EVENT, Scene};

/// So many brief kernels come before each broadcast. The hosts of `readers` wait for its result.
fn serve(fills: usize, readers: &[usize], event: impl Fn(&mut Machine)) -> Scene {
    let before = |Scene { machine, random, .. }: &mut Scene, step| {
        if step == EVENT {
            event(machine);
        }
        let posts = [0, 1, 2].map(|rank| {
            for _ in 0..fills {
                machine.kernel(rank, MAIN_STREAM, "fill", 3 * US);
            }
            machine.post(rank, "ncclDevKernel_Broadcast")
        });
        machine.meet(&posts, 20 * US, random);
        for &rank in readers {
            machine.synchronize(rank);
        }
    };
    Scene::serve(3, before, |_, _, _| None)
}

#[test]
fn workers_that_wait_to_be_told_of_a_request_are_in_no_stall() {
    for fills in [0, 1, 5] {
        for readers in [&[1, 2][..], &[0, 1, 2]] {
            for idle in [300 * MS, 2000 * MS, 12_000 * MS] {
                serve(fills, readers, |machine| machine.pause(0, idle)).expect(&[]);
            }
        }
    }
}

#[test]
fn a_driver_that_is_held_up_in_a_call_has_stalled() {
    for fills in [0, 5] {
        serve(fills, &[1, 2], |machine| _ = machine.call(0, "Malloc", 500 * MS))
            .expect(&["0 Host cudaMalloc true"]);
    }
}

#[test]
fn a_worker_that_its_driver_waits_for_has_stalled() {
    serve(0, &[1, 2], |machine| machine.pause(2, 500 * MS)).expect(&["2 Host - true"]);
    serve(1, &[1, 2], |machine| machine.pause(2, 500 * MS)).expect(&["2 Host - true"]);
}

#[test]
fn a_broadcast_of_buffers_that_no_host_reads_excuses_nobody() {
    for rank in [0, 2] {
        serve(1, &[], |machine| machine.pause(rank, 500 * MS))
            .expect(&[&format!("{rank} Host - true")]);
    }
}
