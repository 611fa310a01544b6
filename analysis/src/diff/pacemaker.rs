//! Finds the rank or the GPU whose own time changed as the step did, while the others' did not.
//!
//! In the others the change is all waiting, so a mean over all would blame the collective that they wait in.

use super::side::Side;
use super::tally::UnitTally;
use crate::report::Breakdown;

pub(super) struct Pacemaker<'a> {
    pub rank: u32,
    /// None if it is the whole rank.
    pub gpu: Option<u32>,
    /// Its part of the run before and of the run after.
    pub sides: [Side<'a>; 2],
}

/// None too if the runs do not have the same ranks, each with as many GPUs.
pub(super) fn find<'a>(whole: &[Side<'a>; 2], step_change_ns: f64) -> Option<Pacemaker<'a>> {
    // A GPU is paired by its place in its rank, since the two runs may have been given different GPUs.
    let [before, after] = whole.each_ref().map(|side| {
        let mut units = side.units.clone();
        units.sort_by_key(|unit| (unit.sample.rank, unit.sample.gpu));
        units
    });
    let rank_of = |unit: &&UnitTally| unit.sample.rank;
    if !before.iter().map(rank_of).eq(after.iter().map(rank_of)) {
        return None;
    }
    let candidate = |before: &[_], after: &[_], gpu| Pacemaker {
        rank: rank_of(&after[0]),
        gpu,
        sides: [whole[0].part(before), whole[1].part(after)],
    };
    let is_same_rank = |one: &_, other: &_| rank_of(one) == rank_of(other);
    let mut ranks = Vec::new();
    let mut gpus = Vec::new();
    for (before, after) in before.chunk_by(is_same_rank).zip(after.chunk_by(is_same_rank)) {
        ranks.push(candidate(before, after, None));
        for (&earlier, &later) in before.iter().zip(after) {
            let gpu = (after.len() > 1).then_some(later.sample.gpu);
            gpus.push(candidate(&[earlier], &[later], gpu));
        }
    }
    let rank = standing_out(ranks, step_change_ns);
    if let Some(found) = &rank {
        gpus.retain(|gpu| gpu.rank == found.rank);
    }
    standing_out(gpus, step_change_ns).or(rank)
}

fn standing_out(candidates: Vec<Pacemaker>, step_change_ns: f64) -> Option<Pacemaker> {
    let own_time = |step: Breakdown| step.total_ns - step.exposed_communication_ns();
    // Each change is a share of the step's.
    let mut changes = Vec::new();
    for candidate in candidates {
        let [before, after] = candidate.sides.each_ref().map(|side| side.mean(own_time));
        changes.push(((after as f64 - before as f64) / step_change_ns, candidate));
    }
    changes.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (largest, found) = changes.pop()?;
    let (typical, _) = changes.get(changes.len() / 2)?;
    (largest > 0.5 && *typical < largest / 2.0).then_some(found)
}
