//! Tells whether two profiles with the same pid are of one process. Ranks in containers, or on hosts
//! that their profiles do not name, often have the same pid.

use super::profile::Profile;
use gputrail_analysis::spans::Span;
use rustc_hash::FxHashMap;

struct Known {
    rank: Option<u32>,
    /// The time that its last profile covers.
    span: Span,
}

/// By host and pid.
#[derive(Default)]
pub struct Namesakes(FxHashMap<(Option<String>, Option<u32>), Vec<Known>>);

impl Namesakes {
    /// Which of the processes with its host and pid the profile is of, counting from 0.
    pub fn number(&mut self, profile: &Profile) -> u32 {
        let header = &profile.header;
        let own = Known { rank: header.rank, span: profile.span() };
        let known = self.0.entry((header.host.clone(), header.pid)).or_default();
        // A profiler's schedule writes a file for each of its cycles, and those never overlap.
        let is_same = |other: &Known| {
            other.rank == own.rank && (own.rank.is_some() || other.span.overlap(own.span) == 0)
        };
        let number = known.iter().position(is_same).unwrap_or(known.len());
        match known.get_mut(number) {
            Some(earlier) => *earlier = own,
            None => known.push(own),
        }
        number as u32
    }
}
