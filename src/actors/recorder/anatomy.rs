//! What a slow step consisted of, which tells a stall from a large step and from a wait for requests.

use crate::actors::recorder::window::Window;
use gputrail_model::time::MILLISECOND;

/// The host's time for one eager launch, with room to spare. The GPU idles meanwhile.
const LAUNCH_COST: u64 = MILLISECOND / 10;
/// A step with more work than this was large, not stalled.
const MAX_WORK: usize = 200_000;

type Span = (u64, u64);

#[derive(Default)]
pub struct Anatomy {
    pub has_work: bool,
    longest_work: u64,
    longest_gap: u64,
    idle: u64,
    launches: u64,
    /// The most of the GPU's idle time that lies within one call.
    idle_in_call: u64,
}

impl Anatomy {
    pub fn of(window: &Window, (start, end): Span) -> Self {
        let clipped =
            |span: Span| Some((span.0.max(start), span.1.min(end))).filter(|(a, b)| a < b);
        let (mut work, mut calls) = (Vec::new(), Vec::new());
        window.search(start, end, |batch| {
            let spans = batch
                .work
                .iter()
                .filter_map(|work| Some((clipped((work.start, work.end))?, work.submission)));
            work.extend(spans);
            let spans = batch.calls.iter().filter_map(|call| clipped((call.start, call.end)));
            calls.extend(spans.filter(|(start, end)| end - start > MILLISECOND));
            work.len() <= MAX_WORK
        });
        let longest_work = work.iter().map(|((start, end), _)| end - start).max();
        let mut anatomy = Self {
            has_work: longest_work.is_some(),
            longest_work: longest_work.unwrap_or(0),
            ..Self::default()
        };
        if work.len() > MAX_WORK {
            return anatomy;
        }
        work.sort_unstable_by_key(|(span, _)| *span);
        anatomy.launches = work.chunk_by(|one, next| one.1 == next.1).count() as u64;
        let (mut gaps, mut busy_until) = (Vec::new(), start);
        for (begins, ends) in work.iter().map(|(span, _)| *span).chain([(end, end)]) {
            gaps.extend((begins > busy_until).then_some((busy_until, begins)));
            busy_until = busy_until.max(ends);
        }
        let lengths = gaps.iter().map(|(start, end)| end - start);
        (anatomy.longest_gap, anatomy.idle) = (lengths.clone().max().unwrap_or(0), lengths.sum());
        let idle_within = |&(start, end): &Span| -> u64 {
            let later = &gaps[gaps.partition_point(|gap| gap.1 <= start)..];
            let within = later.iter().take_while(|gap| gap.0 < end);
            within.map(|gap| gap.1.min(end) - gap.0.max(start)).sum()
        };
        anatomy.idle_in_call = calls.iter().map(idle_within).max().unwrap_or(0);
        anatomy
    }

    /// Whether half of a range's lost time went into one piece of work, or into no work at all.
    pub fn is_stalled_range(&self, lost: u64) -> bool {
        let unexplained = self.idle.saturating_sub(self.launches * LAUNCH_COST);
        self.longest_work.max(self.longest_gap).max(unexplained) >= lost / 2
    }

    /// Between two launches, an idle GPU with the host in no call may be a wait for requests.
    pub fn waiting_for_requests(&self) -> u64 {
        self.idle - self.idle_in_call
    }

    pub fn is_stalled_interval(&self, lost: u64) -> bool {
        self.longest_work.max(self.idle_in_call) >= lost / 2
    }
}
