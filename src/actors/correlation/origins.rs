//! What the latest calls pass on to their work.
//!
//! Launches in a row mostly pass on the same, so each refers to one copy. That keeps the table of calls
//! small, and spares counting a reference to a range for each of them.

use super::recent::Recent;
use gputrail_model::names::Name;
use gputrail_model::records::{Submission, WorkHints};
use std::collections::VecDeque;

pub struct Origin {
    pub hints: WorkHints,
    pub range: Option<Name>,
}

pub struct Origins {
    /// The number of each call's origin. The numbers count up, and go round.
    numbers: Recent<u32>,
    origins: VecDeque<Origin>,
    first_number: u32,
    max_origins: usize,
}

impl Origins {
    pub fn new(bytes: usize) -> Self {
        let numbers = Recent::new(bytes / 3);
        let max_origins = numbers.places();
        Self { numbers, origins: VecDeque::new(), first_number: 0, max_origins }
    }

    #[inline(always)]
    pub fn insert(&mut self, call: Submission, hints: WorkHints, range: Option<&Name>) {
        // A size is given away to the call's work, so an origin with one is not shared.
        let is_same = |last: &Origin| {
            hints.bytes.is_none()
                && last.hints == hints
                && last.range.as_ref().map(Name::id) == range.map(Name::id)
        };
        if !self.origins.back().is_some_and(is_same) {
            self.add(Origin { hints, range: range.cloned() });
        }
        self.numbers.insert(call, self.first_number.wrapping_add(self.origins.len() as u32 - 1));
    }

    fn add(&mut self, origin: Origin) {
        if self.origins.len() == self.max_origins {
            self.origins.pop_front();
            self.first_number = self.first_number.wrapping_add(1);
        }
        self.origins.push_back(origin);
    }

    #[inline(always)]
    pub fn get_mut(&mut self, call: Submission) -> Option<&mut Origin> {
        let number = *self.numbers.get_mut(call)?;
        self.origins.get_mut(number.wrapping_sub(self.first_number) as usize)
    }

    pub fn clear(&mut self) {
        self.numbers.clear();
        self.origins.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use gputrail_model::records::SubmissionSpace;
    use std::num::NonZeroU64;

    #[test]
    fn a_call_gives_its_own_origin_or_none_once_it_is_old() {
        let mut random = fastrand::Rng::with_seed(9);
        let ranges = [None, Some(Name::new("one")), Some(Name::new("other"))];
        let call = |index: usize| SubmissionSpace::new(0).submission(index as u64 + 1).unwrap();
        let mut origins = Origins { first_number: u32::MAX - 100, ..Origins::new(1 << 14) };
        let mut given = Vec::new();
        let mut hints = WorkHints::default();
        let mut range = None;
        for index in 0..20_000 {
            match random.u8(..6) {
                0 => hints.stream = random.u32(..3).checked_sub(1),
                1 => hints.bytes = NonZeroU64::new(random.u64(..2)),
                2 => range = ranges[random.usize(..3)].as_ref(),
                _ => {}
            }
            origins.insert(call(index), hints, range);
            given.push((hints, range.map(Name::id)));

            let age = random.usize(..=index.min(4 * origins.max_origins));
            let is_recent = age < origins.max_origins;
            let Some(found) = origins.get_mut(call(index - age)) else {
                assert!(!is_recent, "a call is forgotten after {age} others");
                continue;
            };
            assert_eq!((found.hints, found.range.as_ref().map(Name::id)), given[index - age]);
            found.hints.bytes = None;
            given[index - age].0.bytes = None;
        }
        assert_eq!(origins.origins.len(), origins.max_origins);
    }
}
