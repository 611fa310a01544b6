//! Jobs with several groups, whose kernels all have one name, as RCCL's do.

use super::*;

const MICROSECOND: u64 = 1000;

struct Job {
    random: fastrand::Rng,
    /// How much later than another a rank can finish a collective.
    end_spread: u64,
    free: Vec<u64>,
    kernels: Vec<Vec<Span>>,
    /// For each collective: the first arrival, the last unit, the skew and how many met.
    truth: Vec<(u64, u32, u64, u32)>,
}

impl Job {
    fn new(units: usize, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let end_spread = [0, 4 * MICROSECOND][seed as usize % 2];
        let kernels = vec![Vec::new(); units];
        Self { random, end_spread, free: vec![1 << 40; units], kernels, truth: Vec::new() }
    }

    /// The group computes for about that many microseconds, and then meets.
    fn meet(&mut self, group: &[u32], compute: u64) {
        for &unit in group {
            self.free[unit as usize] += self.random.u64(compute * 900..=compute * 1100);
        }
        let arrival = |unit: &u32| self.free[*unit as usize];
        let first = group.iter().map(arrival).min().unwrap();
        let last = group.iter().copied().max_by_key(arrival).unwrap();
        let all_there = arrival(&last);
        self.truth.push((first, last, all_there - first, group.len() as u32));
        for unit in group.iter().map(|&unit| unit as usize) {
            let end = all_there + 50 * MICROSECOND + self.random.u64(..=self.end_spread);
            self.kernels[unit].push(Span::unnamed(self.free[unit], end));
            self.free[unit] = end;
        }
    }

    fn units(&self) -> Vec<Unit> {
        self.kernels.iter().map(|kernels| Unit::new(0, kernels.clone())).collect()
    }

    /// Nine in ten of the largest must be exact. Two groups that end together by chance are taken for one.
    #[track_caller]
    fn expect_matches(&self, mut units: Vec<Unit>) {
        let (mut tally, matched_by) = match_units(&mut units, true);
        tally.largest.sort();
        let is_true = |meeting: &&Meeting| {
            self.truth.contains(&(
                meeting.arrivals.start,
                meeting.last,
                meeting.length(),
                meeting.units,
            ))
        };
        let largest = tally.largest.items();
        let exact = largest.iter().filter(is_true).count();
        assert!(matched_by == MatchedBy::Time && exact * 10 >= LISTED * 9, "{exact}");
        let longest = self.truth.iter().map(|truth| truth.2).max().unwrap();
        assert_eq!(largest[0].length(), longest);
        let found = tally.skews.percentiles().count as usize;
        assert!(found.abs_diff(self.truth.len()) <= self.truth.len() / 10, "{found}");
    }
}

#[test]
fn groups_that_run_side_by_side_are_not_mixed() {
    for seed in 0..10 {
        let mut job = Job::new(8, seed);
        for step in 0..400 {
            job.free[5] += if step == 200 { 80_000 * MICROSECOND } else { 0 };
            for group in [[0, 1], [2, 3], [4, 5], [6, 7]] {
                job.meet(&group, 1000);
            }
        }
        job.expect_matches(job.units());
    }
}

#[test]
fn a_rank_meets_each_of_its_groups() {
    for seed in 0..10 {
        let mut job = Job::new(8, seed);
        for step in 0..100 {
            job.free[5] += if step == 50 { 80_000 * MICROSECOND } else { 0 };
            for _layer in 0..4 {
                job.meet(&[0, 1, 2, 3], 1000);
                job.meet(&[4, 5, 6, 7], 1300);
            }
            for rank in 0..4 {
                job.meet(&[rank, rank + 4], 2000);
            }
        }
        job.expect_matches(job.units());
    }
}

#[test]
fn a_pipelines_stage_meets_both_neighbours() {
    for seed in 0..10 {
        let mut job = Job::new(4, seed);
        for batch in 0..300 {
            job.free[2] += if batch == 150 { 80_000 * MICROSECOND } else { 0 };
            for stage in 0..3 {
                job.meet(&[stage, stage + 1], 700);
            }
        }
        job.expect_matches(job.units());
    }
}

#[test]
fn only_a_machine_that_shares_a_group_has_its_clock_corrected() {
    let mut job = Job::new(6, 0);
    for _ in 0..400 {
        job.meet(&[0, 1, 2, 3], 1000);
        job.meet(&[4, 5], 1000);
    }
    let mut units = job.units();
    for (index, unit) in (0..).zip(&mut units) {
        unit.machine = index / 2;
        unit.shift(if unit.machine == 1 { 3_400_000 } else { 0 });
    }
    job.expect_matches(units);
}

#[test]
fn the_same_sequence_at_other_times_is_matched_by_order() {
    let mut job = Job::new(2, 0);
    for _ in 0..20 {
        job.meet(&[0, 1], 1000);
    }
    let mut units = job.units();
    units[1].shift(1 << 30);
    let (tally, matched_by) = match_units(&mut units, true);
    assert!(matched_by == MatchedBy::Order && tally.waits_for[1].len() == 20);
}

#[test]
fn time_in_which_two_groups_wait_for_a_rank_counts_once() {
    let waits = [(10, 30), (0, 20), (12, 15), (40, 41)];
    assert_eq!(time_covered(&mut waits.map(|(start, end)| Span::unnamed(start, end))), 31);
}
