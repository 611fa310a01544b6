//! Jobs whose steps begin with an exchange, in which workers may wait for rank 0's next request.

use crate::machine::{MAIN_STREAM, MS, Machine, US};
use crate::scene::{EVENT, Scene};
use gputrail_analysis::events::ProcessId;
use gputrail_analysis::report::Reason;
use gputrail_analysis::spans::Span;
use gputrail_analysis::witness::{Standing, Testimony, Witness};

#[derive(Clone, Copy)]
struct Opening {
    exchange: &'static str,
    /// How many brief kernels come before it, and after it.
    before: usize,
    after: usize,
    /// The ranks whose hosts wait for its result.
    readers: &'static [usize],
}

const BROADCAST: Opening =
    Opening { exchange: "ncclDevKernel_Broadcast", before: 0, after: 0, readers: &[1, 2] };
const BARRIER: Opening =
    Opening { exchange: "ncclDevKernel_AllReduce_f32", before: 1, after: 0, readers: &[0, 1, 2] };
const RCCL: Opening = Opening { exchange: "ncclDevKernel_Generic", ..BROADCAST };

fn serve(opening: Opening, event: impl Fn(&mut Machine)) -> Scene {
    let brief_kernels = |machine: &mut Machine, rank, count| {
        for _ in 0..count {
            machine.kernel(rank, MAIN_STREAM, "fill", 3 * US);
        }
    };
    let before = |Scene { machine, random, .. }: &mut Scene, step| {
        if step == EVENT {
            event(machine);
        }
        let posts = [0, 1, 2].map(|rank| {
            brief_kernels(machine, rank, opening.before);
            machine.post(rank, opening.exchange)
        });
        machine.meet(&posts, 20 * US, random);
        for &rank in opening.readers {
            brief_kernels(machine, rank, opening.after);
            machine.synchronize(rank);
        }
    };
    Scene::serve(3, before, |_, _, _| None)
}

/// Sees every host wait on a socket.
struct Idling;

impl Witness for Idling {
    fn host(&self, _: ProcessId, _: Option<u64>, span: Span) -> Option<Testimony> {
        Some(Testimony {
            standing: Standing::Idle,
            reason: Reason::Io,
            span,
            clause: "it waited on a socket".to_owned(),
            thread: None,
            stack: None,
        })
    }

    fn is_idle_range(&self, _: &str) -> bool {
        false
    }

    fn gpu(&self, _: ProcessId, _: u32, _: Span) -> Option<String> {
        None
    }
}

#[test]
fn workers_that_wait_to_be_told_of_a_request_are_in_no_stall() {
    for (before, after) in [(0, 0), (5, 0), (0, 1), (1, 1)] {
        for readers in [&[1, 2][..], &[0, 1, 2]] {
            for idle in [300 * MS, 12_000 * MS] {
                let opening = Opening { before, after, readers, ..BROADCAST };
                serve(opening, |machine| machine.pause(0, idle)).expect(&[]);
            }
        }
    }
}

#[test]
fn only_the_stack_tells_an_idle_driver_behind_a_barrier_or_a_nameless_exchange() {
    for opening in [BARRIER, RCCL, Opening { before: 1, ..RCCL }] {
        for idle in [300 * MS, 12_000 * MS] {
            let scene = serve(opening, |machine| machine.pause(0, idle));
            scene.expect_with(&["0 Host - false"], &Idling, &[]);
        }
    }
}

#[test]
fn a_driver_that_is_held_up_in_a_call_has_stalled() {
    for opening in [BROADCAST, Opening { before: 5, ..BROADCAST }, BARRIER, RCCL] {
        serve(opening, |machine| _ = machine.call(0, "Malloc", 500 * MS))
            .expect(&["0 Host cudaMalloc true"]);
    }
}

#[test]
fn a_worker_that_its_driver_waits_for_has_stalled() {
    for opening in [BROADCAST, Opening { before: 1, readers: &[0, 1, 2], ..BROADCAST }, BARRIER] {
        serve(opening, |machine| machine.pause(2, 500 * MS)).expect(&["2 Host - true"]);
    }
}

#[test]
fn an_idle_driver_may_upload_or_compute_what_it_sends() {
    let send = Opening { exchange: "ncclDevKernel_SendRecv", readers: &[], ..BROADCAST };
    for opening in [send, Opening { readers: &[], ..BROADCAST }] {
        for uploads in [true, false] {
            serve(opening, |machine| {
                machine.pause(0, 900 * MS);
                if uploads {
                    machine.copy(0, "Memcpy", 400 * US);
                } else {
                    machine.kernel(0, MAIN_STREAM, "encoder", 400 * US);
                }
            })
            .expect(&[]);
        }
    }
}

#[test]
fn a_broadcast_that_the_driver_waits_in_too_is_a_stall() {
    let before = |Scene { machine, random, .. }: &mut Scene, step| {
        let posts = [0, 1].map(|rank| {
            machine.kernel(rank, MAIN_STREAM, "fill", 3 * US);
            machine.post(rank, BROADCAST.exchange)
        });
        machine.meet(&posts, if step == EVENT { 500 * MS } else { 20 * US }, random);
        machine.synchronize(0);
        machine.synchronize(1);
    };
    Scene::serve(2, before, |_, _, _| None).expect(&["0 Gpu ncclDevKernel_Broadcast false"]);
}

#[test]
fn a_broadcast_of_buffers_that_no_host_reads_excuses_nobody() {
    for rank in [0, 2] {
        let opening = Opening { before: 1, readers: &[], ..BROADCAST };
        serve(opening, |machine| machine.pause(rank, 500 * MS))
            .expect(&[&format!("{rank} Host - true")]);
    }
}

#[test]
fn a_batchs_upload_does_not_make_a_late_rank_the_first_stage_of_a_pipeline() {
    serve(Opening { readers: &[], ..RCCL }, |machine| {
        machine.pause(1, 500 * MS);
        machine.copy(1, "Memcpy", 150 * US);
    })
    .expect(&["1 Host - true"]);
}
