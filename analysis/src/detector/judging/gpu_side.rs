//! Weighs what a long kernel, copy or graph shows by itself.

use super::excuses::{ends_with_a_prefill, follows_an_early_receive, has_silent_unit};
use super::finding::Doubt;
use super::suspect::{Proof, Scale, Suspect};
use crate::detector::episode::{Ending, Episode, LongWork, State};
use crate::detector::job::{Job, Member, UnitId};
use crate::detector::thresholds::{LONGEST_PREFILL_STEPS, MIN_EXCESS};
use crate::events::WorkKind;
use crate::spans::Span;

/// A prefill passes through the stages of a pipeline within this many of its kernel's lengths.
const ECHO_REACH: u64 = 8;
/// An exchange that does not wait takes less than one part in this many of a step, and
/// less than the time below.
const EXCHANGE_SHARE: u64 = 50;
const LONGEST_EXCHANGE: u64 = 200_000;

pub fn weigh(suspect: &mut Suspect, id: UnitId, episode: &Episode, work: &LongWork, job: &Job) {
    (suspect.proof, suspect.doubt) = proof_and_doubt(job, id, episode, work, suspect.scale);
    if may_wait_for_a_peer(job, suspect.party.member, work, suspect.scale) {
        suspect.doubt.get_or_insert(Doubt::MayWaitForPeer);
    }
}

pub fn is_as_brief_as_an_exchange(work: &LongWork, step: u64) -> bool {
    work.usual.is_some_and(|usual| usual < LONGEST_EXCHANGE.min(step / EXCHANGE_SHARE))
}

fn may_wait_for_a_peer(job: &Job, member: &Member, work: &LongWork, scale: Scale) -> bool {
    let has_others = job.units.len() > 1;
    match work.kind {
        // A launcher's label says that there may be ranks which are not shown.
        WorkKind::Graph => has_others || member.is_labelled,
        WorkKind::Kernel => has_others && is_as_brief_as_an_exchange(work, scale.step),
        WorkKind::Copy | WorkKind::Memset => false,
    }
}

/// Tells a kernel that is stuck from a prefill.
fn proof_and_doubt(
    job: &Job,
    id: UnitId,
    episode: &Episode,
    work: &LongWork,
    scale: Scale,
) -> (Proof, Option<Doubt>) {
    let length = episode.lost;
    let doubtful = |doubt| (Proof::Doubtful, Some(doubt));
    let is_excessive = work.usual.map(|usual| length / MIN_EXCESS >= usual);
    if length < scale.shortest_stall {
        return (Proof::None, None);
    }
    if work.kind == WorkKind::Graph
        && (ends_with_a_prefill(job, episode, scale.step)
            || follows_an_early_receive(job, episode, scale.step))
    {
        return (Proof::Ordinary, None);
    }
    if matches!(work.kind, WorkKind::Copy | WorkKind::Memset) {
        return (Proof::Own, None);
    }
    if episode.ending != Ending::Seen {
        return match is_excessive {
            Some(false) => (Proof::None, None),
            _ if work.is_beside_exchange => doubtful(Doubt::MayWaitItself),
            None if episode.ending == Ending::Unseen || work.is_on_side_stream => {
                doubtful(Doubt::MayBeOrdinaryWork)
            }
            _ => (Proof::Own, None),
        };
    }
    let is_echoed = is_echoed(job, id, episode, work);
    // A model may have a few layers of another kind, which a long request slows on every rank.
    if episode.pieces > 1 && length / u64::from(episode.pieces) < scale.shortest_stall {
        return if is_echoed {
            (Proof::Ordinary, None)
        } else {
            doubtful(Doubt::MayBeOrdinaryWork)
        };
    }
    // A prefill makes many kernels of its step long, and each layer's about as long as the next's.
    if work.company.saturating_sub(scale.step) >= length / 3 {
        let stands_out = is_excessive == Some(true)
            && work.sibling.is_some_and(|sibling| length / MIN_EXCESS >= sibling);
        // The layers' kernel may also project a whole prompt onto the vocabulary. In the smallest models
        // that takes up to twice as long as all the layers.
        let may_be_projection = work.kind == WorkKind::Kernel && length / 2 <= work.company;
        // Ranks that wait for a silent one in an exchange of an unknown name echo each other too.
        let is_on_all_ranks = is_echoed && !has_silent_unit(job, episode.span);
        return match (stands_out, may_be_projection) {
            (true, false) => (Proof::Own, None),
            (true, true) if !is_on_all_ranks => doubtful(Doubt::MayBeOrdinaryWork),
            _ => (Proof::Ordinary, None),
        };
    }
    let is_beyond_prefill = length / LONGEST_PREFILL_STEPS >= scale.step;
    let is_of_every_step = work.usual.is_some_and(|usual| usual / 2 < scale.step);
    let is_whole_step = work.company < scale.step / 4 && work.kind == WorkKind::Kernel;
    if is_excessive == Some(true) && is_of_every_step {
        // Where a step is one kernel, a prefill is a long one of it, on every rank.
        let may_be_prefill = is_whole_step && is_echoed && !is_beyond_prefill;
        return if may_be_prefill { (Proof::Ordinary, None) } else { (Proof::Own, None) };
    }
    // A prefill takes the place of a step's usual kernels. A stall comes on top of them.
    let is_on_top = work.company >= scale.step / 2 && work.kind == WorkKind::Kernel;
    let is_new_length = work.usual.is_none_or(|usual| length / 10 >= usual);
    let may_be_prefill = is_echoed && !is_on_top && work.usual.is_none();
    if (is_on_top && !is_echoed) || (is_beyond_prefill && is_new_length && !may_be_prefill) {
        doubtful(Doubt::MayBeOrdinaryWork)
    } else if is_echoed {
        (Proof::Ordinary, None)
    } else {
        (Proof::None, None)
    }
}

/// Whether another unit ran the same work for about as long, at about the same time.
fn is_echoed(job: &Job, id: UnitId, episode: &Episode, work: &LongWork) -> bool {
    let reach = episode.lost.saturating_mul(ECHO_REACH);
    let around = Span::unnamed(
        episode.span.start.saturating_sub(reach),
        episode.span.end.saturating_add(reach),
    );
    let others = job.units.iter().filter(|(other, _)| **other != id);
    let mut episodes = others.flat_map(|(_, unit)| unit.during(around));
    episodes.any(|other| match &other.state {
        State::Busy(its) => {
            its.name == work.name && other.lost.abs_diff(episode.lost) < episode.lost / 4
        }
        State::Starved(_)
        | State::Waiting(_)
        | State::Working
        | State::WorkingAlone
        | State::Detour(_) => false,
    })
}
