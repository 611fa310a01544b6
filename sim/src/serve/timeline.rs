//! When the collectives of a step end. Every rank works that out alike, from what all have posted.

use anyhow::{Result, ensure};

/// A GPU's work up to and including its next collective, or the end of its step.
#[derive(Clone, Copy, Default)]
pub struct Stretch {
    /// If the GPU is free at time t, it reaches the collective at max(t + busy, earliest).
    pub busy: u64,
    pub earliest: u64,
    /// A bit for each rank of the collective, counted within the replica. 0 if there is none.
    pub group: u64,
    /// How long the collective takes once all have come.
    pub length: u64,
}

impl Stretch {
    pub const WORDS: usize = 4;

    pub fn to_words(self) -> [u64; Self::WORDS] {
        [self.busy, self.earliest, self.group, self.length]
    }

    pub fn from_words(&[busy, earliest, group, length]: &[u64; Self::WORDS]) -> Self {
        Self { busy, earliest, group, length }
    }
}

/// Takes the stretches of each rank of a replica, and gives the time at which each ends.
pub fn ends(ranks: &[Vec<Stretch>]) -> Result<Vec<Vec<u64>>> {
    let mut ends = vec![Vec::new(); ranks.len()];
    loop {
        let mut has_moved = false;
        for rank in 0..ranks.len() {
            while let Some((members, end)) = next_end(rank, ranks, &ends) {
                for member in members {
                    ends[member].push(end);
                }
                has_moved = true;
            }
        }
        if ends.iter().zip(ranks).all(|(ends, stretches)| ends.len() == stretches.len()) {
            return Ok(ends);
        }
        ensure!(has_moved, "the ranks wait for each other in a circle");
    }
}

/// When the rank's next stretch ends, and on which ranks. None if another has yet to reach it.
fn next_end(rank: usize, ranks: &[Vec<Stretch>], ends: &[Vec<u64>]) -> Option<(Vec<usize>, u64)> {
    let next = |rank: usize| ranks[rank].get(ends[rank].len());
    let group = next(rank)?.group;
    let is_member = |&other: &usize| other == rank || group >> other & 1 == 1;
    let members: Vec<usize> = (0..ranks.len()).filter(is_member).collect();
    let mut last_arrival = 0;
    let mut length = 0;
    for &member in &members {
        let stretch = next(member).filter(|stretch| stretch.group == group)?;
        let free = ends[member].last().copied().unwrap_or(0);
        last_arrival = last_arrival.max(free + stretch.busy).max(stretch.earliest);
        length = length.max(stretch.length);
    }
    Some((members, last_arrival + length))
}
