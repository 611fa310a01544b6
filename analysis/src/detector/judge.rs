//! Follows who waited for whom, to the unit that waited for nobody.

use super::episode::{Ending, State};
use super::finding::{Cause, Doubt, Finding, Party};
use super::job::Job;
use super::links::{Link, aftermath, are_near, is_posted_early, link, overlap_much};
use super::suspect::{Lineup, Proof, Suspect, Waiter};
use super::unexplained;
use crate::events::WorkKind;
use crate::spans::{Span, Timed};
use crate::witness::Witness;
use gputrail_model::kinds::KernelKind;
use std::cmp::Reverse;

/// A suspect, and what has been found to speak against it.
struct Case<'a> {
    suspect: Suspect<'a>,
    waiters: Vec<(Waiter<'a>, Link)>,
    /// The suspects that only waited for this one, with the name of the work in which they did.
    followers: Vec<(Party<'a>, Option<&'a str>)>,
    alongside: Vec<Party<'a>>,
    /// The wait that it explains as well as another suspect does.
    is_rival: bool,
    has_hidden_waiters: bool,
    /// Whether it has become a part of another case.
    is_absorbed: bool,
    /// Whether it has become a stall of its own.
    is_decided: bool,
}

/// The cases in order of their starts, for finding those that overlap a time.
struct Docket<'a> {
    cases: Vec<Case<'a>>,
    /// The numbers of the cases of each unit, with the latest end up to each.
    by_party: Vec<Vec<(usize, u64)>>,
}

impl<'a> Docket<'a> {
    fn new(mut suspects: Vec<Suspect<'a>>) -> Self {
        suspects.sort_by_key(|it| (it.party.member.process, it.party.gpu, it.span.start));
        let mut by_party: Vec<Vec<(usize, u64)>> = Vec::new();
        for (index, suspect) in suspects.iter().enumerate() {
            let end = suspect.reach().end;
            match by_party.last_mut() {
                Some(own) if suspects[index - 1].party == suspect.party => {
                    own.push((index, end.max(own[own.len() - 1].1)));
                }
                _ => by_party.push(vec![(index, end)]),
            }
        }
        let case = |suspect| Case {
            suspect,
            waiters: Vec::new(),
            followers: Vec::new(),
            alongside: Vec::new(),
            is_rival: false,
            has_hidden_waiters: false,
            is_absorbed: false,
            is_decided: false,
        };
        Self { cases: suspects.into_iter().map(case).collect(), by_party }
    }

    fn during(&self, span: Span) -> Vec<usize> {
        let mut found = Vec::new();
        for own in &self.by_party {
            let later = &own[own.partition_point(|&(_, end)| end <= span.start)..];
            for &(index, _) in later {
                let suspect = &self.cases[index].suspect;
                if suspect.span.start >= span.end {
                    break;
                } else if suspect.reach().end > span.start {
                    found.push(index);
                }
            }
        }
        found
    }

    /// Gives each wait to the suspect that explains it best, and returns those that none explains.
    fn assign(&mut self, waiters: Vec<Waiter<'a>>) -> Vec<Waiter<'a>> {
        // Those who wait at second hand are given out once it is known who has first-hand waiters.
        let mut indirect = Vec::new();
        for waiter in waiters {
            let mut direct = self.links_of(&waiter);
            direct.retain(|&(_, link)| link == Link::Direct);
            let rank = |&(index, _): &(usize, Link)| {
                let suspect = &self.cases[index].suspect;
                let is_likely =
                    suspect.proof > Proof::None && !matches!(suspect.cause, Cause::Queued);
                let is_own = suspect.proof == Proof::Own || suspect.episode.is_none();
                let has_launched = suspect.starvation().is_some_and(|it| it.is_queued);
                (is_own, is_likely, !has_launched, suspect.reach().end, Reverse(index))
            };
            let Some(&(best, _)) = direct.iter().max_by_key(|link| rank(link)) else {
                indirect.push(waiter);
                continue;
            };
            for &(index, _) in direct.iter().filter(|_| !is_posted_early(&waiter)) {
                self.cases[index].is_rival |= index != best && self.are_simultaneous(index, best);
            }
            self.cases[best].waiters.push((waiter, Link::Direct));
        }
        let mut unexplained = Vec::new();
        for waiter in indirect {
            let mut links = self.links_of(&waiter);
            links.retain(|&(index, link)| {
                link == Link::Aligned || self.cases[index].is_known_cause()
            });
            let rank = |&(index, link): &(usize, Link)| {
                let case = &self.cases[index];
                let distance = case.suspect.span.start.abs_diff(waiter.episode.span.start);
                (case.is_known_cause(), link, case.suspect.proof, Reverse(distance))
            };
            match links.into_iter().max_by_key(rank) {
                Some((best, link)) => self.cases[best].waiters.push((waiter, link)),
                None => unexplained.push(waiter),
            }
        }
        unexplained
    }

    fn links_of(&self, waiter: &Waiter) -> Vec<(usize, Link)> {
        let indices = self.during(waiter.episode.span).into_iter();
        indices
            .filter_map(|index| Some((index, link(waiter, &self.cases[index].suspect)?)))
            .collect()
    }

    /// Whether two cases overlap, and ended together if they have ended.
    fn are_simultaneous(&self, one: usize, other: usize) -> bool {
        let (one, other) = (&self.cases[one].suspect, &self.cases[other].suspect);
        let step = one.scale.step.max(other.scale.step);
        let have_ended = one.ending == Ending::Seen && other.ending == Ending::Seen;
        overlap_much(one.reach(), other.span)
            && (!have_ended || are_near(one.span.end, other.span.end, step))
    }

    /// Finds the long work and the queued work that really waited for another unit. Not every
    /// exchange can be known by its name, and a whole graph hides its own.
    fn find_hidden_waiters(&mut self) {
        for index in 0..self.cases.len() {
            if !self.cases[index].may_be_hidden_waiter() {
                continue;
            }
            let mut causes = self.during(self.cases[index].suspect.span);
            causes.retain(|&other| other != index && self.holds_up(other, index));
            let rank = |&other: &usize| {
                let case = &self.cases[other];
                (case.is_known_cause(), !case.may_be_hidden_waiter(), Reverse(other))
            };
            let Some(cause) = causes.into_iter().max_by_key(rank) else { continue };
            let is_graph = matches!(self.cases[index].suspect.cause, Cause::Work(work) if work.kind == WorkKind::Graph);
            let has_ended = self.cases[index].suspect.ending == Ending::Seen;
            self.cases[cause].has_hidden_waiters = true;
            let is_sure = (is_graph && has_ended) || self.cases[cause].is_known_cause();
            if !is_sure {
                self.cases[cause].suspect.doubt = Some(Doubt::HiddenWaits);
            }
            self.absorb_as_follower(cause, index);
        }
    }

    fn holds_up(&self, cause: usize, held: usize) -> bool {
        let (case, held) = (&self.cases[cause], &self.cases[held].suspect);
        let cause = &case.suspect;
        let step = cause.scale.step.max(held.scale.step);
        let has_ended = cause.ending == Ending::Seen && held.ending == Ending::Seen;
        let next_exchanges = cause
            .episode
            .and_then(|it| it.next_exchange)
            .zip(held.episode.and_then(|it| it.next_exchange));
        let began_together = are_near(cause.span.start, held.span.start, step)
            || next_exchanges.is_some_and(|(one, other)| one.abs_diff(other) <= step / 10);
        let ends_first =
            cause.span.end <= held.span.end && are_near(cause.span.end, held.span.end, step);
        let is_aligned = if has_ended {
            ends_first && (began_together || case.is_known_cause() || self.peers_of(held) > 1)
        } else {
            began_together || (cause.episode.is_none() && cause.span.start <= held.span.end)
        };
        if case.is_absorbed
            || cause.party == held.party
            || !is_aligned
            || !overlap_much(cause.reach(), held.span)
        {
            return false;
        }
        match (&cause.cause, &held.cause) {
            (Cause::Work(own), Cause::Work(its)) => {
                let is_rarer = self.peers_of(cause) < self.peers_of(held);
                own.name != its.name
                    && cause.proof != Proof::Ordinary
                    && (has_ended || is_rarer || case.is_known_cause() && !case.waiters.is_empty())
            }
            (Cause::Work(_), _) => {
                cause.proof != Proof::Ordinary || matches!(held.cause, Cause::Queued)
            }
            (Cause::Queued, _) => matches!(held.cause, Cause::Work(_)) || !case.waiters.is_empty(),
            _ => !case.may_be_hidden_waiter(),
        }
    }

    /// How many units were in long work of one name together, the suspect's own included.
    fn peers_of(&self, suspect: &Suspect) -> usize {
        let Cause::Work(work) = suspect.cause else { return 1 };
        let is_peer = |index: &usize| {
            let other = &self.cases[*index].suspect;
            matches!(other.cause, Cause::Work(its) if its.name == work.name)
                && (suspect.ending != Ending::Seen
                    || other.span.end.abs_diff(suspect.span.end) <= suspect.scale.step / 10)
        };
        self.during(suspect.span).into_iter().filter(is_peer).count()
    }

    fn absorb_as_follower(&mut self, cause: usize, follower: usize) {
        let case = &mut self.cases[follower];
        let name = match case.suspect.cause {
            Cause::Work(work) => Some(work.name.as_str()),
            _ => None,
        };
        let party = case.suspect.party;
        self.cases[cause].followers.push((party, name));
        self.absorb(cause, follower);
    }

    fn absorb(&mut self, cause: usize, other: usize) {
        let case = &mut self.cases[other];
        case.is_absorbed = true;
        let mut waiters = std::mem::take(&mut case.waiters);
        let mut followers = std::mem::take(&mut case.followers);
        self.cases[cause].waiters.append(&mut waiters);
        self.cases[cause].followers.append(&mut followers);
    }

    /// Makes one stall of those that happened together, and gives the number of each one's case.
    fn merge_simultaneous(&mut self) -> Vec<usize> {
        let mut blamed: Vec<_> =
            (0..self.cases.len()).filter(|&it| self.cases[it].is_blamed()).collect();
        blamed.sort_by_key(|&index| {
            let case = &self.cases[index];
            let is_own = case.suspect.proof == Proof::Own;
            let strength = (is_own, case.has_direct_waiter(), case.suspect.proof);
            (Reverse(strength), case.suspect.party.member.rank, index)
        });
        let mut stalls = Vec::new();
        for &index in &blamed {
            if self.cases[index].is_absorbed {
                continue;
            }
            for other in self.during(self.cases[index].suspect.proven) {
                if other != index && !self.cases[other].is_decided && self.cases[other].is_blamed()
                {
                    self.merge(index, other);
                }
            }
            self.cases[index].is_decided = true;
            stalls.push(index);
        }
        stalls
    }

    fn merge(&mut self, index: usize, other: usize) {
        let (case, weaker) = (&self.cases[index], &self.cases[other]);
        let (own, its) = (&case.suspect, &weaker.suspect);
        let is_mutual = own.proven.fills(its.proven) && its.proven.fills(own.proven);
        let is_same_process = own.party.member.process == its.party.member.process;
        let is_same_side = own.cause.side() == its.cause.side();
        // A host that stops within a step may only be waiting for the host that has stalled.
        let is_stronger =
            own.proof == Proof::Own && its.proof < Proof::Own && !weaker.has_direct_waiter();
        if is_stronger && self.are_simultaneous(index, other) {
            self.absorb_as_follower(index, other);
        } else if is_same_side
            && (is_mutual || (weaker.is_rival && self.are_simultaneous(index, other)))
        {
            if !is_same_process {
                let party = its.party;
                self.cases[index].alongside.push(party);
            }
            self.absorb(index, other);
        }
    }
}

impl<'a> Case<'a> {
    fn counted_waiters(&self) -> impl Iterator<Item = &(Waiter<'a>, Link)> {
        self.waiters.iter().filter(|(waiter, _)| waiter.episode.lost >= waiter.scale.shortest_stall)
    }

    fn has_direct_waiter(&self) -> bool {
        let is_direct = |(waiter, link): &(Waiter, Link)| {
            *link == Link::Direct && !self.may_be_idle_for(waiter)
        };
        self.counted_waiters().any(is_direct)
    }

    /// The first stage of a pipeline has no requests while the next waits to receive.
    fn may_be_idle_for(&self, waiter: &Waiter) -> bool {
        let is_producer = self.suspect.starvation().is_some_and(|it| !it.resumes_with_exchange);
        is_producer && is_posted_early(waiter)
    }

    fn is_known_cause(&self) -> bool {
        self.suspect.proof >= Proof::InStep
            || self.waiters.iter().any(|(_, link)| *link == Link::Direct)
    }

    fn may_be_hidden_waiter(&self) -> bool {
        let is_held = match self.suspect.cause {
            Cause::Work(work) => matches!(work.kind, WorkKind::Kernel | WorkKind::Graph),
            Cause::Queued => true,
            // The vendor holds back the records of work that is unfinished.
            Cause::Host { .. } => {
                let has_launched = self.suspect.starvation().is_some_and(|it| it.is_queued);
                has_launched
                    && self.suspect.ending == Ending::Ongoing
                    && self.suspect.party.member.has_loss
            }
            _ => false,
        };
        is_held && !self.has_direct_waiter()
    }

    fn is_blamed(&self) -> bool {
        if self.is_absorbed || self.suspect.proof == Proof::Ordinary {
            return false;
        }
        let is_idle = self
            .counted_waiters()
            .any(|(waiter, link)| *link == Link::Direct && self.may_be_idle_for(waiter));
        let has_aligned_waiter = self.counted_waiters().any(|(waiter, link)| {
            *link == Link::Aligned
                && !self.may_be_idle_for(waiter)
                && !(is_idle && waiter.wait.opens_step)
        });
        let is_long = self.suspect.ending == Ending::Ongoing
            || self.suspect.span.length() >= self.suspect.scale.shortest_stall;
        self.suspect.proof > Proof::None
            || (is_long
                && (self.has_direct_waiter()
                    || has_aligned_waiter
                    || self.has_hidden_waiters
                    || self.is_rival))
    }

    /// The part of the suspect's time that was a stall, without an idle spell before it.
    fn span(&self) -> Span {
        let suspect = &self.suspect;
        let mut span = suspect.proven;
        let waiters = self.waiters.iter().filter(|(waiter, _)| !self.may_be_idle_for(waiter));
        if suspect.proof <= Proof::Doubtful && suspect.starvation().is_some() {
            let resumed = waiters.clone().map(|(waiter, _)| waiter.wait.resumed).min();
            let start = resumed.filter(|&resumed| resumed < span.end).unwrap_or(0);
            span = span.within(Span::unnamed(start, u64::MAX));
        }
        if suspect.ending == Ending::Ongoing {
            let last_seen = waiters.map(|(waiter, _)| waiter.episode.span.end).max();
            span.end = span.end.max(last_seen.unwrap_or(0));
        }
        span
    }

    fn doubt(&self) -> Option<Doubt> {
        let suspect = &self.suspect;
        let is_starved = suspect.starvation().is_some();
        let is_ongoing = suspect.ending == Ending::Ongoing;
        if matches!(suspect.cause, Cause::Queued) {
            return Some(Doubt::MayWaitItself);
        } else if !self.alongside.is_empty() {
            let is_graph =
                matches!(suspect.cause, Cause::Work(work) if work.kind == WorkKind::Graph);
            return Some(if is_graph { Doubt::WholeGraph } else { Doubt::Simultaneous });
        } else if is_starved && suspect.proof < Proof::Own && suspect.party.member.has_loss {
            return Some(Doubt::LostRecords);
        } else if is_ongoing && suspect.starvation().is_some_and(|it| it.is_queued) {
            return Some(Doubt::LaunchesWithoutWork);
        } else if is_ongoing && is_starved && !suspect.span.fills(self.span()) {
            return Some(Doubt::RecordingEnds);
        } else if suspect.proof >= Proof::InStep {
            return None;
        }
        if !self.has_direct_waiter() {
            let by_waits_alone = suspect.proof == Proof::None && !self.has_hidden_waiters;
            let doubt = suspect
                .doubt
                .filter(|_| suspect.doubt == Some(Doubt::HiddenWaits) || !self.has_hidden_waiters);
            return if by_waits_alone { Some(Doubt::LooseLink) } else { doubt };
        }
        // A stage may also post its receive and then wait for it, with no wait before.
        let may_be_receive = |(waiter, link): &(Waiter, Link)| {
            *link != Link::Direct
                || (waiter.wait.kind == KernelKind::PointToPoint && waiter.wait.is_awaited)
                || waiter.wait.opens_step
        };
        let is_producer = suspect.starvation().is_some_and(|it| !it.resumes_with_exchange);
        if is_producer && suspect.proof == Proof::None && self.counted_waiters().all(may_be_receive)
        {
            return Some(Doubt::MayBeIdle);
        }
        suspect.doubt.filter(|&doubt| doubt == Doubt::MayWaitItself && is_ongoing)
    }

    fn finding(&self) -> Finding<'a> {
        let suspect = &self.suspect;
        let span = self.span();
        let waits =
            self.waiters.iter().map(|(waiter, _)| (waiter.party, Some(waiter.wait.name.as_str())));
        let waits: Vec<_> = waits.chain(self.followers.iter().copied()).collect();
        let scattered = suspect.episode.filter(|episode| episode.pieces > 1);
        Finding {
            party: suspect.party,
            span,
            lost: scattered.map_or(span.length(), |episode| episode.lost),
            pieces: scattered.map_or(1, |episode| episode.pieces),
            has_ended: suspect.ending != Ending::Ongoing,
            aftermath: aftermath(suspect.scale.step),
            cause: suspect.cause.clone(),
            range: suspect.episode.and_then(|episode| episode.range.as_deref()),
            testimony: suspect.testimony.clone(),
            waiting: waits.iter().map(|&(party, _)| party).collect(),
            waited_in: unexplained::commonest(waits.iter().filter_map(|&(_, name)| name)),
            alongside: self.alongside.clone(),
            doubt: self.doubt(),
        }
    }
}

/// Every stall of a job whose units are tidy, the longest first.
pub fn judge<'a>(job: &'a Job, witness: &dyn Witness) -> Vec<Finding<'a>> {
    let Lineup { suspects, waiters } = Lineup::of(job, witness);
    let mut docket = Docket::new(suspects);
    let mut unexplained = docket.assign(waiters);
    docket.find_hidden_waiters();
    let stalls = docket.merge_simultaneous();
    let mut findings: Vec<_> =
        stalls.into_iter().map(|index| docket.cases[index].finding()).collect();

    unexplained.retain(|waiter| {
        let wait = waiter.episode.span;
        let overlaps = |index: &usize| docket.cases[*index].suspect.reach().fills(wait);
        let others: Vec<_> = docket.during(wait).into_iter().filter(overlaps).collect();
        let excuses = |&index: &usize| {
            let case = &docket.cases[index];
            let is_idle = case.suspect.starvation().is_some() && waiter.wait.opens_step;
            case.is_decided || case.suspect.proof == Proof::Ordinary || is_idle
        };
        let mut episodes = job.units.values().flat_map(|unit| unit.during(wait));
        let was_working = episodes.any(|(_, it)| it.state == State::Working && it.span.fills(wait));
        !was_working && !others.iter().any(excuses)
    });
    findings.extend(unexplained::findings(unexplained));
    findings.sort_by_key(|finding| (Reverse(finding.lost), finding.span.start));
    findings
}
