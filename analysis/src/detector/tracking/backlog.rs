//! A unit's work, from its arrival in any order until it is swept in the order of its starts.
//!
//! Vendors deliver long stretches that are in order. Each is kept as a run, and the runs are merged
//! as they are swept, so most work is never moved.

use super::work::HeldWork;
use std::collections::BTreeMap;

/// A shorter stretch is sorted together with what follows it.
const MIN_RUN: usize = 64;
const MAX_RUN: usize = 512;
/// Once no more than one part in this many of a run is left, the rest is copied to free its memory.
/// Otherwise one record with a time far ahead would keep all of it.
const LEAST_SHARE: usize = 8;

/// The start of a run's next work, and the run's number, which puts the earlier arrival first.
type Turn = (u64, u64);

struct Run {
    work: Box<[HeldWork]>,
    swept: usize,
}

impl Run {
    fn of(work: &[HeldWork]) -> Self {
        Self { work: work.into(), swept: 0 }
    }

    fn unswept(&self) -> &[HeldWork] {
        &self.work[self.swept..]
    }
}

#[derive(Default)]
pub struct Backlog {
    runs: BTreeMap<Turn, Run>,
    runs_made: u64,
    /// The latest work, as it came.
    open: Vec<HeldWork>,
    is_disordered: bool,
    /// Of the work in `runs`.
    count: usize,
}

/// How much of a run comes early enough. It is mostly all, which spares the search its cache misses.
#[inline]
fn leading(run: &[HeldWork], is_early: impl Fn(&HeldWork) -> bool) -> usize {
    if run.last().is_some_and(&is_early) { run.len() } else { run.partition_point(is_early) }
}

impl Backlog {
    #[inline(always)]
    pub fn add(&mut self, work: HeldWork) {
        let is_late = self.open.last().is_some_and(|last| work.start < last.start);
        if is_late && self.open.len() < MIN_RUN {
            self.is_disordered = true;
        } else if is_late && !self.is_disordered || self.open.len() == MAX_RUN {
            self.close_run();
        }
        self.open.push(work);
    }

    /// `due`, `start_before` and `sweep` see only the work that came before this was called.
    #[inline(never)]
    pub fn close_run(&mut self) {
        if self.open.is_empty() {
            return;
        }
        if std::mem::take(&mut self.is_disordered) {
            self.open.sort_by_key(|work| work.start);
        }
        // A copy takes no more room than it needs, and `open` stays in the cache.
        self.runs.insert((self.open[0].start, self.runs_made), Run::of(&self.open));
        self.count += self.open.len();
        self.open.clear();
        self.runs_made += 1;
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count + self.open.len()
    }

    pub fn held_bytes(&self) -> usize {
        (self.count + self.open.capacity()) * size_of::<HeldWork>()
    }

    /// The work that starts by the time `until`, a run at a time.
    pub fn due(&self, until: u64) -> impl Iterator<Item = &[HeldWork]> {
        self.runs.range(..=(until, u64::MAX)).map(move |(_, run)| {
            let run = run.unswept();
            &run[..leading(run, |work| work.start <= until)]
        })
    }

    /// A time after which about `later` pieces of work start. To spare a long search, it may be 1/64 more.
    pub fn start_before(&self, later: usize) -> Option<u64> {
        let earlier = self.count.checked_sub(later + 1)?;
        let (mut low, _) = *self.runs.keys().next()?;
        let mut high = self
            .runs
            .values()
            .filter_map(|run| run.unswept().last())
            .map(|last| last.start)
            .max()?;
        while low < high {
            let middle = low.midpoint(high);
            let due: usize = self.due(middle).map(<[_]>::len).sum();
            if due <= earlier && earlier - due < later / 64 {
                return Some(middle);
            } else if due > earlier {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        Some(low)
    }

    /// Gives `each` the work that starts by the time `until`, a stretch at a time, and forgets it.
    #[inline]
    pub fn sweep(&mut self, until: u64, mut each: impl FnMut(&[HeldWork])) {
        let end = (until, u64::MAX);
        while let Some(first) = self.runs.first_entry().filter(|first| *first.key() < end) {
            let ((_, number), mut run) = first.remove_entry();
            let rival = self.runs.keys().next().map_or(end, |&turn| turn.min(end));
            let swept = leading(run.unswept(), |work| (work.start, number) < rival);
            each(&run.unswept()[..swept]);
            self.count -= swept;
            run.swept += swept;
            let Some(next) = run.unswept().first().map(|next| next.start) else { continue };
            if run.unswept().len() <= run.work.len() / LEAST_SHARE {
                run = Run::of(run.unswept());
            }
            self.runs.insert((next, number), run);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::WorkKind;
    use gputrail_model::kinds::KernelKind;

    fn work(start: u64, submission: u64) -> HeldWork {
        HeldWork {
            start,
            end: start,
            submission,
            name: Default::default(),
            graph: 0,
            node: 0,
            stream: 0,
            kind: WorkKind::Kernel,
            kernel: KernelKind::Compute,
            is_unfinished: false,
        }
    }

    #[test]
    fn work_with_a_time_far_ahead_keeps_no_other_work_in_memory() {
        let mut backlog = Backlog::default();
        for number in 1..=50_000 {
            backlog.add(work(if number % 500 == 0 { u64::MAX } else { number }, number));
        }
        backlog.close_run();
        backlog.sweep(50_000, |_| {});
        let room: usize = backlog.runs.values().map(|run| run.work.len()).sum();
        assert_eq!((backlog.count(), room), (100, 100));
    }

    #[test]
    fn work_is_swept_by_its_start_and_then_by_its_arrival() {
        let mut random = fastrand::Rng::with_seed(4);
        // How far work may be late, and how many pieces in a row are equally late.
        for (disorder, stretch) in [(1, 1), (30, 1), (3000, 1), (1 << 20, 1), (3000, 200)] {
            let mut backlog = Backlog::default();
            let mut expected = Vec::new();
            let mut lead = 0;
            for number in 0..20_000 {
                if number % stretch == 0 {
                    lead = random.u64(..disorder);
                }
                let start = number / 2 + lead;
                backlog.add(work(start, number));
                expected.push((start, number));
            }
            expected.sort_unstable();
            backlog.close_run();
            assert_eq!(backlog.start_before(9), Some(expected[19_990].0));
            let time = backlog.start_before(6400).unwrap();
            let later = expected.iter().filter(|it| it.0 > time).count();
            assert!((6390..=6500).contains(&later), "{later}");

            let mut swept = Vec::new();
            for until in [5000, u64::MAX] {
                backlog.sweep(until, |run| {
                    swept.extend(run.iter().map(|work| (work.start, work.submission)))
                });
                assert_eq!(swept, expected[..expected.partition_point(|it| it.0 <= until)]);
                assert_eq!(backlog.count(), expected.len() - swept.len());
            }
        }
    }
}
