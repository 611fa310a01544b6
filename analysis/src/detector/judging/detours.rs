//! Chooses between a detour and the episodes within it, which tell of the same time.

use super::suspect::{Proof, Suspect};

fn is_detour(suspect: &Suspect) -> bool {
    suspect.episode.is_some_and(|episode| episode.is_detour)
}

fn lost(suspect: &Suspect) -> u64 {
    suspect.episode.map_or(0, |episode| episode.lost)
}

/// Takes one unit's suspects in order of their starts. A detour stands for those that begin within it,
/// unless one of them shows something by itself or took half of its time.
pub fn resolve(suspects: Vec<Suspect>) -> Vec<Suspect> {
    let mut is_kept = vec![true; suspects.len()];
    for (index, detour) in suspects.iter().enumerate().filter(|(_, it)| is_detour(it)) {
        // One that is made of a step's pieces may have begun before it.
        let earlier = (0..index).rev().take_while(|&it| suspects[it].span.end > detour.span.start);
        let later =
            (index + 1..suspects.len()).take_while(|&it| suspects[it].span.start < detour.span.end);
        let within: Vec<_> = earlier.chain(later).collect();
        let says_more = |&other: &usize| {
            suspects[other].proof != Proof::None || lost(&suspects[other]) >= lost(detour) / 2
        };
        if within.iter().any(says_more) {
            is_kept[index] = false;
        } else {
            for other in within {
                is_kept[other] = false;
            }
        }
    }
    suspects.into_iter().zip(is_kept).filter_map(|(it, is_kept)| is_kept.then_some(it)).collect()
}
