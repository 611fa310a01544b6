use super::coverage::Activity;
use super::gaps::Cause;
use super::ledger::Ledger;
use super::sweep::Sweep;
use super::work_log::WorkLog;
use crate::events::{Call, ProcessId, Work, WorkKind};
use crate::host_state::HostState;
use crate::names::{NameId, Names};
use crate::report::Breakdown;
use crate::spans::{Span, Timed};

fn work(kind: WorkKind, span: Span, submission: Option<u64>) -> Work<'static> {
    Work {
        process: ProcessId(0),
        gpu: 0,
        kind,
        span,
        stream: None,
        graph: None,
        graph_node: None,
        submission,
        range: None,
        count: 1,
        bytes: 0,
        is_pageable: false,
        is_unfinished: false,
        counters: &[],
    }
}

fn call(span: Span, submission: Option<u64>) -> Call {
    Call { process: ProcessId(0), thread: 1, span, submission, has_failed: false }
}

fn sweep() -> Sweep<Ledger> {
    let mut sweep = Sweep::new(None);
    sweep.add_lane(0, Ledger::default());
    sweep
}

/// From a bit for each activity in each nanosecond.
fn counted_one_by_one(moments: &[u8]) -> Breakdown {
    let having = |bits: u8| moments.iter().filter(|&&moment| moment & bits == bits).count() as u64;
    Breakdown {
        compute_ns: having(1),
        communication_ns: having(2),
        overlap_ns: having(3),
        copy_ns: having(4),
        idle_ns: moments.iter().filter(|&&moment| moment == 0).count() as u64,
        total_ns: moments.len() as u64,
    }
}

fn break_down(log: &WorkLog, steps: &[Span]) -> Vec<Breakdown> {
    let covered = steps.iter().zip(log.cover(steps));
    covered.map(|(step, coverage)| coverage.breakdown(step.length())).collect()
}

#[test]
fn the_breakdown_is_exact_for_the_whole_and_for_each_step_however_work_overlaps() {
    let mut names = Names::default();
    let collective = names.kernel(b"void a::ep::dispatch<8>(int)");
    let kinds = [
        (WorkKind::Kernel, NameId::UNNAMED),
        (WorkKind::Kernel, collective),
        (WorkKind::Memset, NameId::UNNAMED),
    ];
    let mut random = fastrand::Rng::with_seed(8);
    let mut moments = vec![0u8; 4_000_000];
    let mut sweep = sweep();
    for index in 0..390_000 {
        let activity = random.usize(..Activity::ALL.len());
        let start = index * 10 + random.usize(..5000);
        let end = start + random.usize(1..20);
        for moment in &mut moments[start..end] {
            *moment |= 1 << activity;
        }
        let (kind, name) = kinds[activity];
        sweep.work(
            &work(kind, Span { start: start as u64, end: end as u64, name }, None),
            true,
            &names,
        );
    }
    assert!(sweep.lanes[0].observer.breakdown().total_ns > 2_000_000, "most is no longer held");
    sweep.end_file(&names);

    let ledger = &sweep.lanes[0].observer;
    let expected =
        |span: Span| counted_one_by_one(&moments[span.start as usize..span.end as usize]);
    assert_eq!(ledger.breakdown(), expected(ledger.extent.span()));
    let steps: Vec<_> =
        (0..390).map(|step| Span::unnamed(step * 10_000, step * 10_000 + 9000 + step)).collect();
    assert!(break_down(&ledger.log, &steps).into_iter().eq(steps.into_iter().map(expected)));
}

#[test]
fn a_full_log_breaks_down_only_the_steps_that_it_holds_whole() {
    let mut log = Ledger::default().log;
    for index in 0..2_000_000 {
        log.add(Span::unnamed(index * 10, index * 10 + 4), Activity::Compute);
    }
    let steps: Vec<_> =
        (0..20).map(|step| Span::unnamed(step * 1_000_000, (step + 1) * 1_000_000)).collect();
    let idle: Vec<_> = break_down(&log, &steps).iter().map(|step| step.idle_ns).collect();
    assert_eq!(idle, [600_000; 10]);
}

#[test]
fn every_gap_meets_its_call_however_long_the_trace() {
    let mut names = Names::default();
    let [malloc, query, launch] =
        ["cudaMalloc", "cudaEventQuery", "cudaLaunchKernel"].map(|name| names.id(name.as_bytes()));
    let mut sweep = sweep();
    for turn in 0..100_000u64 {
        let span = |name, start: u64, end: u64| Span {
            start: turn * 100_000 + start,
            end: turn * 100_000 + end,
            name,
        };
        sweep.work(
            &work(WorkKind::Kernel, span(NameId::UNNAMED, 0, 50_000), Some(turn + 1)),
            true,
            &names,
        );
        for index in 0..3 {
            sweep.call(&call(span(query, index, index + 1), None), &names);
        }
        if turn % 4 == 0 {
            sweep.call(&call(span(malloc, 60_000, 95_000), None), &names);
        }
        // Every other launch is made while the GPU is still busy.
        let launched_at = if turn % 2 == 0 { 96_000 } else { 10_000 };
        sweep.call(&call(span(launch, launched_at, launched_at + 2000), Some(turn + 2)), &names);
    }
    sweep.end_file(&names);
    let ledger = &sweep.lanes[0].observer;
    let states = [HostState::Allocation, HostState::NoCall];
    assert_eq!(states.map(|state| ledger.states[state as usize].count), [25_000, 74_999]);
    let causes = [Cause::InCall, Cause::Launching, Cause::Queued];
    assert_eq!(causes.map(|cause| ledger.idling(cause).gaps.count), [25_000, 25_000, 49_999]);
}
