//! The look-back window gives back what it was given.

use crate::actors::recorder::window::Window;
use crate::pipeline::batch::{Batch, Saved};
use crate::proto::fixtures::{GPU, gpu, kernel_run};
use gputrail_model::gpu::Gpu;
use gputrail_model::interest::Interest;
use gputrail_model::names::Name;
use gputrail_model::records::{Label, Mark, Operation, Queue, Work};
use gputrail_model::session::Extent;
use gputrail_model::time::SECOND;
use std::num::NonZeroU64;

static OTHER_GPU: Gpu = gpu(4);

#[test]
fn launches_of_one_kernel_that_differ_in_any_way_keep_their_differences() {
    let mut random = fastrand::Rng::with_seed(5);
    let gpus = [&GPU, &OTHER_GPU];
    let ranges = [None, Some(Name::new("one")), Some(Name::new("other"))];
    let mut work = kernel_run(1, 2, 1, [1; 3]);
    let mut batch = Batch::default();
    for _ in 0..5000 {
        match random.u8(..7) {
            0 => work.gpu = gpus[random.usize(..2)],
            1 => work.queue = [Queue::channel(1), Queue::numbered(1)][random.usize(..2)],
            2 => work.context = random.u32(..2),
            3 => work.stream = random.u32(..3).checked_sub(1),
            4 => work.graph = NonZeroU64::new(random.u64(..3)).map(|node| (random.u32(..2), node)),
            5 => work.range = ranges[random.usize(..3)].clone(),
            _ => {
                let Operation::Kernel { grid, .. } = &mut work.operation else { unreachable!() };
                grid[random.usize(..3)] = random.u32(1..3);
            }
        }
        work.start = random.u64(..SECOND) >> random.u32(..30);
        work.end = work.start + (random.u64(..SECOND) >> random.u32(..30));
        work.launch = work.launch.wrapping_add_signed(random.i32(-20..20));
        batch.work.push(work.clone());
    }

    let mut window = Window::new(Interest::ALL, 60 * SECOND, 64 << 20, 0);
    window.add(&batch, 2 * SECOND);
    let snapshot = Box::new(window.save(Vec::new(), usize::MAX, 2 * SECOND));
    let summary = |work: &Work| (work.shape(), work.start, work.end, work.launch, work.graph);
    let mut replayed = Vec::new();
    snapshot.replay(Extent { from: 0, until: 2 * SECOND }, &mut |batch, _| {
        replayed.extend(batch.work.iter().map(summary));
        true
    });
    assert!(replayed.into_iter().eq(batch.work.iter().map(summary)));
}

#[test]
fn thousands_of_templates_in_a_block_are_kept_apart() {
    let label = Label { name: Name::new("tick"), domain: None };
    let mark = |thread| Mark {
        time: SECOND,
        thread,
        category: Interest::RANGES,
        label: label.clone(),
        detail: None,
    };
    let batch = Batch { marks: (0..20_000).map(mark).collect(), ..Batch::default() };

    let mut window = Window::new(Interest::ALL, 60 * SECOND, 1 << 30, 0);
    window.add(&batch, 2 * SECOND);
    let snapshot = Box::new(window.save(Vec::new(), usize::MAX, 2 * SECOND));
    let mut threads = Vec::new();
    snapshot.replay(Extent { from: 0, until: 2 * SECOND }, &mut |batch, _| {
        threads.extend(batch.marks.iter().map(|mark| mark.thread));
        true
    });
    assert!(threads.into_iter().eq(0..20_000));
}
