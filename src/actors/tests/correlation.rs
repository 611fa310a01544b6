//! How long work waits for the call that gives it its range, on simulated time.

use crate::actors::correlation::Correlation;
use crate::pipeline::batch::{Batch, Marker};
use crate::pipeline::reply::Reply;
use crate::pipeline::session::Session;
use crate::proto::fixtures::{call, kernel_run, launch_function};
use gputrail_model::interest::Interest;
use gputrail_model::names::Name;
use gputrail_model::records::{Edge, Label, Level};
use gputrail_model::session::SessionId;
use gputrail_model::time::SECOND;
use wildmatch::WildMatch;

/// Inside a range, at 2 s, the kernels that started at these times arrive without their calls.
fn waiting(starts: &[u64]) -> Correlation {
    let (mut correlation, mut batch) = (Correlation::new(1 << 20), Batch::default());
    let (thread, label) =
        (call(0, 0, 1, launch_function()).thread, Label { name: Name::new("step"), domain: None });
    batch.edges.push(Edge::Push { time: 1, thread, level: Level { stack: 0, depth: 0 }, label });
    batch.work.extend(starts.iter().map(|&start| kernel_run(start, start + 1, start, [1; 3])));
    correlation.step(&mut batch, 2 * SECOND);
    assert!(batch.work.is_empty());
    correlation
}

/// Each kernel that leaves: its start, and whether it has its range.
fn leaving(correlation: &mut Correlation, mut batch: Batch, now: u64) -> Vec<(u64, bool)> {
    correlation.step(&mut batch, now);
    batch.work.iter().map(|work| (work.start, work.range.is_some())).collect()
}

fn marked(marker: Marker) -> Batch {
    Batch { marker: Some(marker), ..Batch::default() }
}

fn call_of(start: u64) -> Batch {
    Batch { calls: vec![call(start - 2, start - 1, start, launch_function())], ..Batch::default() }
}

#[test]
fn a_flush_takes_only_the_work_from_before_it_was_asked_for() {
    let (old, new, now) = (SECOND - 10, SECOND + 10, 2 * SECOND);
    let mut correlation = waiting(&[new, old]);
    assert_eq!(leaving(&mut correlation, marked(Marker::Asked(SECOND)), now), []);
    let flush = marked(Marker::Flush(SessionId(0), Reply::default()));
    assert_eq!(leaving(&mut correlation, flush, now), [(old, false)]);
    assert_eq!(leaving(&mut correlation, call_of(new), now), [(new, true)]);
}

#[test]
fn work_outwaits_a_stall_that_holds_its_call_back() {
    let [first, second] = [SECOND, SECOND + 10];
    let mut correlation = waiting(&[first, second]);
    assert_eq!(leaving(&mut correlation, marked(Marker::Progress(SECOND)), 3 * SECOND), []);
    assert_eq!(leaving(&mut correlation, call_of(first), 4 * SECOND), [(first, true)]);
    let caught_up = marked(Marker::Progress(4 * SECOND));
    assert_eq!(leaving(&mut correlation, caught_up, 4 * SECOND), [(second, false)]);
}

#[test]
fn an_excerpt_takes_the_work_of_a_call_that_came_before_its_range() {
    let mut correlation = Correlation::new(1 << 20);
    let session = Session {
        id: SessionId(1),
        trace: 1,
        interest: Interest::ALL,
        started: 0,
        counters: None,
        ranges: Some([WildMatch::new("st*")].into()),
    };
    let mut chosen = |mut batch: Batch| -> Vec<u64> {
        correlation.step(&mut batch, SECOND);
        batch.excerpt.unwrap().work.iter().map(|work| work.start).collect()
    };
    chosen(marked(Marker::Start(session, None, Reply::default())));
    // Each kernel runs long after its call, and after the range.
    let mut launches = Batch::default();
    for time in [100, 200, 300, 400] {
        launches.calls.push(call(time, time + 1, time, launch_function()));
        launches.work.push(kernel_run(time + 1000, time + 1001, time, [1; 3]));
    }
    assert_eq!(chosen(launches), [0; 0]);
    let mut ranges = marked(Marker::Progress(SECOND));
    for (id, name, start, end) in
        [(1, "step", 150, 250), (2, "step", 160, 170), (3, "other", 250, 350)]
    {
        let label = Label { name: Name::new(name), domain: None };
        ranges.edges.extend([Edge::Start { time: start, id, label }, Edge::End { time: end, id }]);
    }
    let label = Label { name: Name::new("still open"), domain: None };
    ranges.edges.push(Edge::Start { time: 350, id: 4, label });
    assert_eq!(chosen(ranges), [1200, 1400]);
}
