//! The kernels that only move a unit's counts on: short, close behind the last, and no step's first.
//!
//! Nearly all are of that kind. Taking them by the stretch costs half of what `Unit::add_work` does,
//! and leaves the unit just as that would.

use super::{MIN_SHORT_GAP, Unit};
use crate::detector::thresholds::MIN_EPISODE;
use crate::detector::tracking::starvation::Host;
use crate::detector::tracking::work::HeldWork;
use crate::events::WorkKind;

#[inline(always)]
fn is_short_compute(work: &HeldWork) -> bool {
    work.kind == WorkKind::Kernel
        && !work.kernel.is_exchange()
        && !work.is_unfinished
        && (1..MIN_EPISODE).contains(&work.length())
}

impl Unit {
    /// Takes the next pieces of work, in order of their starts.
    pub fn add_run(&mut self, mut run: &[HeldWork], host: &Host) {
        loop {
            let routine = self.add_routine(run);
            let [next, later @ ..] = &run[routine..] else { return };
            self.add_work(next, host);
            run = later;
        }
    }

    /// Takes the routine kernels at the head of a run, and says how many they were.
    #[inline(never)]
    fn add_routine(&mut self, run: &[HeldWork]) -> usize {
        let (Some(first), Some(free)) = (run.first(), self.free) else { return 0 };
        let begins_graph = first.graph != 0 && !self.graphs.is_under_way(first.submission);
        if begins_graph || !self.long.is_empty() || self.counted_until != free {
            return 0;
        }
        let undisturbed_until = self.cadence.election_time().min(self.drafts.none_due_before());
        let mut main_stream = self.main_stream;

        let mut count = 0;
        let mut compute = 0;
        let mut busy = 0;
        let mut last_end = 0;
        for work in run {
            let end = free.max(last_end);
            let is_routine = is_short_compute(work)
                && work.graph == first.graph
                && (work.graph == 0 || work.submission == first.submission)
                && work.start < undisturbed_until
                && work.start.max(end) - end < MIN_SHORT_GAP;
            if !is_routine || !self.cadence.add_if_ordinary(work) {
                break;
            }
            count += 1;
            compute += work.length();
            busy += work.end.saturating_sub(work.start.max(end));
            last_end = last_end.max(work.end);
            main_stream.count(work.stream);
        }
        let Some(last) = run[..count].last() else { return 0 };

        self.found.busy_ns = self.found.busy_ns.saturating_add(busy);
        self.counted_until = free.max(last_end);
        self.free = Some(self.counted_until);
        if first.graph != 0 {
            self.graphs.count_kernels(count as u32);
        }
        self.cadence.count_kernels(count as u64, first.graph != 0);
        self.cadence.note_kernel_times(first.start, last.start);
        self.count_kernels(count as u64, first.start, last.start);
        self.add_compute(compute, last_end);
        self.since_exchange.add_compute(compute);
        self.main_stream = main_stream;
        self.last_submission = last.submission;
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detector::tracking::calls::Calls;
    use crate::detector::tracking::ranges::Ranges;
    use crate::detector::tracking::unit::MIN_PIECE;
    use crate::names::{NameId, Names};
    use gputrail_model::kinds::KernelKind;
    use gputrail_model::time::MILLISECOND;

    /// Layers of five kernels and then a sampler, with now and then each thing that is not routine.
    fn step(
        random: &mut fastrand::Rng,
        names: &[NameId],
        graph: u32,
        now: &mut u64,
    ) -> Vec<HeldWork> {
        let layers = (0..if random.u8(..30) == 0 { 90 } else { 40 }).map(|index| index % 5);
        let launch = *now;
        let work = |name: usize| {
            let mut work = HeldWork {
                start: *now + random.u64(..3000),
                end: 0,
                submission: if graph == 0 { *now } else { launch },
                name: names[name],
                graph,
                node: 0,
                stream: u8::from(random.u8(..20) == 0),
                kind: WorkKind::Kernel,
                kernel: if name == 4 { KernelKind::Collective } else { KernelKind::Compute },
                is_unfinished: false,
            };
            let mut length = random.u64(..200_000);
            match random.u32(..1500) {
                0..4 => work.start += MIN_PIECE + random.u64(..200_000),
                4 => work.start += random.u64(..600) * MILLISECOND,
                5 => length = random.u64(..100) * MILLISECOND,
                6..10 => length = 0,
                10..14 => work.kind = WorkKind::Copy,
                14..18 => work.name = names[random.usize(..names.len())],
                18 => work.is_unfinished = true,
                19..23 => work.graph = 0,
                _ => {}
            }
            work.end = work.start + length;
            *now = work.start + if random.u8(..10) == 0 { length / 2 } else { length };
            work
        };
        layers.chain([5]).map(work).collect()
    }

    fn counts(unit: &Unit) -> impl PartialEq + std::fmt::Debug {
        let step = (unit.step.start, unit.step.first_kernel, unit.step.kernels, unit.step.compute);
        let last =
            (unit.last_kernel_start, unit.last_kernel_end, unit.last_submission, unit.main_stream);
        let is_within_graph = unit.graphs.is_unfinished(unit.last_submission);
        (unit.free, unit.counted_until, unit.kernels, step, last, is_within_graph)
    }

    #[test]
    fn a_run_leaves_a_unit_as_its_pieces_would_one_by_one() {
        let mut names = Names::default();
        let ids: Vec<_> = (0..12).map(|number| names.id(format!("k{number}").as_bytes())).collect();
        let (calls, ranges) = (&Calls::default(), &Ranges::default());
        let host = &Host { calls, ranges, open_ranges: &[], names: &names, unit: 1 };
        let mut routine = 0;
        let mut episodes = 0;
        for seed in 0..24 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut by_run = Unit::new(0);
            let mut by_piece = Unit::new(0);
            let mut now = 1;
            for _ in 0..150 {
                let step = step(&mut random, &ids, seed as u32 % 2, &mut now);
                for run in step.chunks(random.usize(1..60)) {
                    let taken = by_run.add_routine(run);
                    by_run.add_run(&run[taken..], host);
                    routine += taken;
                    for work in run {
                        by_piece.add_work(work, host);
                    }
                    assert_eq!(counts(&by_run), counts(&by_piece), "seed {seed}");
                }
                if seed % 3 == 0 {
                    by_run.add_sync(now, host);
                    by_piece.add_sync(now, host);
                }
                let update = by_run.update(now, &[], host);
                assert_eq!(update, by_piece.update(now, &[], host), "seed {seed}");
                episodes += update.episodes.len();
            }
        }
        assert!(routine > 10_000 && episodes > 50, "{routine} routine, {episodes} episodes");
    }
}
