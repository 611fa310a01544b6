//! A suspect and all that speaks against it: whether it is to blame, and how sure that is.

use super::finding::{Cause, Doubt, Finding, Party};
use super::links::{Link, aftermath};
use super::requests;
use super::suspect::{Proof, Suspect, Waiter};
use super::unexplained::commonest;
use crate::detector::episode::{Ending, State};
use crate::events::WorkKind;
use crate::spans::{Span, Timed};

#[derive(Clone, Copy, PartialEq)]
pub enum Status {
    Open,
    /// It has become a part of another case.
    Absorbed,
    /// It has become a stall of its own.
    Decided,
}

/// What those who waited in no known exchange say against a suspect, with the weakest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum HiddenWaits {
    None,
    /// Their kernels may be exchanges of a kind that is not known.
    Likely,
    /// Their whole graphs ended together with the suspect's next.
    Sure,
}

pub struct Case<'a> {
    pub suspect: Suspect<'a>,
    pub status: Status,
    pub waiters: Vec<(Waiter<'a>, Link)>,
    /// The suspects that only waited for this one, with the name of the work in which they did.
    pub followers: Vec<(Party<'a>, Option<&'a str>)>,
    pub hidden_waits: HiddenWaits,
    /// For each follower, when its idle spell before the stall ended, or 0.
    pub followers_resumed: Vec<u64>,
    /// When the last of them went on, or `u64::MAX` if one has not.
    pub followers_end: Option<u64>,
    /// Those who stalled in the same way at the same time.
    pub alongside: Vec<Party<'a>>,
    /// Whether it explains a wait as well as the suspect that was given the wait.
    pub is_rival: bool,
}

impl<'a> Case<'a> {
    pub fn new(suspect: Suspect<'a>) -> Self {
        Self {
            suspect,
            status: Status::Open,
            waiters: Vec::new(),
            followers: Vec::new(),
            hidden_waits: HiddenWaits::None,
            followers_resumed: Vec::new(),
            followers_end: None,
            alongside: Vec::new(),
            is_rival: false,
        }
    }

    /// Those who are linked to it in one way, and whose waits are long enough for a stall.
    fn long_waiters(&self, link: Link) -> impl Iterator<Item = &Waiter<'a>> {
        let linked = self.waiters.iter().filter(move |(_, own)| *own == link);
        linked.map(|(waiter, _)| waiter).filter(|it| it.episode.lost >= it.scale.shortest_stall)
    }

    fn may_be_idle_for(&self, waiter: &Waiter) -> bool {
        requests::may_be_idle_for(&self.suspect, waiter)
    }

    pub fn has_direct_waiter(&self) -> bool {
        self.long_waiters(Link::Direct).any(|waiter| !self.may_be_idle_for(waiter))
    }

    /// Whether a wait was seen to end with its next exchange. That they left the last one together
    /// proves less.
    pub fn has_released_a_waiter(&self) -> bool {
        let mut released =
            self.long_waiters(Link::Direct).filter(|it| it.episode.ending == Ending::Seen);
        self.suspect.ending == Ending::Seen && released.any(|waiter| !self.may_be_idle_for(waiter))
    }

    /// Whether there is more against it than that its time fits.
    pub fn is_known_cause(&self) -> bool {
        self.suspect.proof >= Proof::InStep
            || self.waiters.iter().any(|&(_, link)| link == Link::Direct)
    }

    pub fn is_blamed(&self) -> bool {
        let suspect = &self.suspect;
        if self.status != Status::Open || suspect.proof == Proof::Ordinary {
            return false;
        }
        // Whoever waits at second hand for a stage that may be idle waits for requests too.
        let mut direct = self.waiters.iter().filter(|(_, link)| *link == Link::Direct);
        let may_be_idle = direct.any(|(waiter, _)| self.may_be_idle_for(waiter));
        let counts = |waiter: &Waiter| {
            (requests::is_within_step(waiter) && waiter.episode.pieces == 1)
                || !(may_be_idle || self.may_be_idle_for(waiter))
        };
        let mut aligned = self.long_waiters(Link::Aligned);
        let was_waited_for = self.has_direct_waiter()
            || aligned.any(counts)
            || self.hidden_waits > HiddenWaits::None;
        let is_long = suspect.ending == Ending::Ongoing
            || suspect.span.length() >= suspect.scale.shortest_stall;
        suspect.proof > Proof::None || (is_long && was_waited_for)
    }

    /// The part of the suspect's time that was a stall, without an idle spell before it.
    fn span(&self) -> Span {
        let suspect = &self.suspect;
        let waiters = self.waiters.iter().map(|(waiter, _)| waiter);
        let waiters = waiters.filter(|waiter| !self.may_be_idle_for(waiter));
        let mut span = suspect.proven;
        if suspect.proof <= Proof::Doubtful && suspect.starvation().is_some() {
            let resumed = waiters.clone().map(|waiter| waiter.episode.resumed());
            let resumed = resumed.chain(self.followers_resumed.iter().copied()).min();
            span.start = span.start.max(resumed.filter(|&time| time < span.end).unwrap_or(0));
        }
        // With nothing else against it, it may have idled until the others needed it. It is then as late
        // as they waited, since it may have worked for a while to catch up.
        let first = waiters.clone().min_by_key(|waiter| waiter.episode.span.start);
        if let Some(Waiter { episode, scale, .. }) = first
            && suspect.proof == Proof::None
            && self.followers.is_empty()
        {
            let catching_up = match (suspect.ending, episode.ending) {
                (Ending::Seen, Ending::Seen) => episode.span.end.saturating_sub(span.end),
                _ => 0,
            };
            let needed = episode.span.start.saturating_sub(catching_up);
            if (span.start.saturating_add(aftermath(scale.step))..span.end).contains(&needed) {
                span.start = needed;
            }
        }
        if suspect.ending == Ending::Ongoing {
            span.end = waiters.map(|waiter| waiter.episode.span.end).fold(span.end, u64::max);
        }
        span
    }

    fn doubt(&self) -> Option<Doubt> {
        let suspect = &self.suspect;
        let is_graph = matches!(suspect.cause, Cause::Work(work) if work.kind == WorkKind::Graph);
        if !self.alongside.is_empty() {
            return Some(if is_graph { Doubt::WholeGraph } else { Doubt::Simultaneous });
        }
        if matches!(suspect.cause, Cause::Queued) {
            return Some(Doubt::MayWaitItself);
        }
        if let Some(doubt) = self.doubt_of_records() {
            return Some(doubt);
        }
        // A kernel that others waited for was not the one to wait. A graph may do both.
        let was_waited_for = !(self.waiters.is_empty() && self.followers.is_empty());
        if suspect.doubt == Some(Doubt::MayWaitForPeer) && was_waited_for && !is_graph {
            return None;
        }
        let is_cleared_by_waiters = !matches!(
            suspect.doubt,
            Some(Doubt::MayWaitItself | Doubt::MayWaitForPeer | Doubt::CopiesOrHost)
        );
        if suspect.proof >= Proof::InStep || !is_cleared_by_waiters {
            return suspect.doubt;
        }
        if self.has_direct_waiter() {
            return self.may_only_hold_up_idle_ranks().then_some(Doubt::MayBeIdle);
        }
        match self.hidden_waits {
            HiddenWaits::Sure => None,
            HiddenWaits::Likely => Some(Doubt::HiddenWaits),
            HiddenWaits::None => suspect.doubt.or(Some(Doubt::LooseLink)),
        }
    }

    /// Why a gap in a GPU's records may be no gap in its work.
    fn doubt_of_records(&self) -> Option<Doubt> {
        let suspect = &self.suspect;
        let starvation = suspect.starvation()?;
        let is_ongoing = suspect.ending == Ending::Ongoing;
        if suspect.party.member.has_loss && suspect.proof < Proof::Own {
            Some(Doubt::LostRecords)
        } else if is_ongoing && starvation.is_queued {
            Some(Doubt::LaunchesWithoutWork)
        } else if is_ongoing && !suspect.span.fills(self.span()) {
            Some(Doubt::RecordingEnds)
        } else {
            None
        }
    }

    fn may_only_hold_up_idle_ranks(&self) -> bool {
        let all_are = |kind: fn(&Suspect, &Waiter) -> bool| {
            self.long_waiters(Link::Direct).all(|waiter| kind(&self.suspect, waiter))
        };
        (self.suspect.proof == Proof::None && all_are(requests::may_be_receiver))
            || all_are(requests::may_be_worker)
    }

    pub fn finding(&self) -> Finding<'a> {
        let suspect = &self.suspect;
        let span = self.span();
        let mut waits = self.followers.clone();
        waits.extend(self.waiters.iter().map(|(it, _)| (it.party, Some(it.wait.name.as_str()))));
        let scattered = suspect.episode.filter(|episode| episode.pieces > 1);
        Finding {
            party: suspect.party,
            span,
            lost: scattered.map_or(span.length(), |episode| episode.lost.min(span.length())),
            pieces: scattered.map_or(Some(1), |episode| {
                (!matches!(episode.state, State::Detour(_))).then_some(episode.pieces)
            }),
            has_ended: suspect.ending != Ending::Ongoing,
            aftermath: aftermath(suspect.scale.step),
            cause: suspect.cause.clone(),
            range: suspect.episode.and_then(|episode| episode.range.as_deref()),
            testimony: suspect.testimony.clone(),
            waiting: waits.iter().map(|&(party, _)| party).collect(),
            waited_in: commonest(waits.iter().filter_map(|&(_, name)| name)),
            alongside: self.alongside.clone(),
            doubt: self.doubt(),
        }
    }
}
