//! All the cases of a job, kept so that those of one time are quickly found.

use super::case::{Case, Status};
use super::finding::Cause;
use super::links::{Link, are_near, overlap_much};
use super::suspect::Suspect;
use crate::detector::episode::Ending;
use crate::spans::Span;

pub struct Docket<'a> {
    pub cases: Vec<Case<'a>>,
    /// For each party, the numbers of its cases in order of their starts, each with the latest end
    /// of it and those before it.
    by_party: Vec<Vec<(usize, u64)>>,
}

impl<'a> Docket<'a> {
    pub fn new(mut suspects: Vec<Suspect<'a>>) -> Self {
        suspects.sort_by_key(|it| (it.party.member.process, it.party.gpu, it.span.start));
        let mut by_party = Vec::new();
        let mut index = 0;
        for own in suspects.chunk_by(|one, other| one.party == other.party) {
            let mut list = Vec::new();
            let mut latest_end = 0;
            for suspect in own {
                latest_end = suspect.reach().end.max(latest_end);
                list.push((index, latest_end));
                index += 1;
            }
            by_party.push(list);
        }
        Self { cases: suspects.into_iter().map(Case::new).collect(), by_party }
    }

    pub fn suspect(&self, index: usize) -> &Suspect<'a> {
        &self.cases[index].suspect
    }

    /// The numbers of the cases that overlap a span.
    pub fn during(&self, span: Span) -> Vec<usize> {
        let mut found = Vec::new();
        for own in &self.by_party {
            let later = &own[own.partition_point(|&(_, latest_end)| latest_end <= span.start)..];
            let indices = later.iter().map(|&(index, _)| index);
            let begun = indices.take_while(|&index| self.suspect(index).span.start < span.end);
            found.extend(begun.filter(|&index| self.suspect(index).reach().end > span.start));
        }
        found
    }

    /// Whether two cases overlap, and ended together if they have ended.
    pub fn are_simultaneous(&self, one: usize, other: usize) -> bool {
        let (one, other) = (self.suspect(one), self.suspect(other));
        let step = one.scale.step.max(other.scale.step);
        let have_ended = one.ending == Ending::Seen && other.ending == Ending::Seen;
        overlap_much(one.reach(), other.span)
            && (!have_ended || are_near(one.span.end, other.span.end, step))
    }

    /// Gives those who waited for one case to another.
    pub fn absorb(&mut self, cause: usize, other: usize) {
        let case = &mut self.cases[other];
        case.status = Status::Absorbed;
        let mut waiters = std::mem::take(&mut case.waiters);
        let mut followers = std::mem::take(&mut case.followers);
        self.cases[cause].waiters.append(&mut waiters);
        self.cases[cause].followers.append(&mut followers);
    }

    /// The follower only waited for the cause.
    pub fn absorb_as_follower(&mut self, cause: usize, follower: usize) {
        let name = match self.suspect(follower).cause {
            Cause::Work(work) => Some(work.name.as_str()),
            _ => None,
        };
        let party = self.suspect(follower).party;
        let end = Some(self.suspect(follower).reach().end).max(self.cases[follower].followers_end);
        let case = &mut self.cases[cause];
        case.followers.push((party, name));
        case.followers_end = case.followers_end.max(end);
        // They waited for the cause at second hand, which proves nothing against it.
        for (_, link) in &mut self.cases[follower].waiters {
            *link = Link::Loose;
        }
        self.absorb(cause, follower);
    }
}
