//! Sorts a job's episodes into waits and suspects, and weighs what each suspect shows by itself.

use super::detours;
use super::excuses::{ends_with_a_prefill, follows_an_early_receive};
use super::finding::{Cause, Doubt, Party};
use super::hidden::is_as_brief_as_an_exchange;
use crate::detector::episode::{
    CallRun, Ending, Episode, LongWork, Position, StartUp, Starvation, State, Wait,
};
use crate::detector::job::{Job, Member, UnitId, reach};
use crate::detector::thresholds::{
    LONGEST_PREFILL_STEPS, MIN_EXCESS, MIN_IDLE_SPELL, MIN_STALL_WITHOUT_STEPS, Pace,
};
use crate::events::{Absence, AbsenceKind, WorkKind};
use crate::report::Reason;
use crate::spans::{Span, Timed};
use crate::witness::{Standing, Testimony, Witness};

/// A prefill passes through the stages of a pipeline within this many of its kernel's lengths.
const ECHO_REACH: u64 = 8;

/// What a unit shows by itself, with the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    /// It did ordinary work, and so those who waited for it were in no stall either.
    Ordinary,
    /// It is a stall only if others waited for it.
    None,
    Doubtful,
    /// It stopped in the middle of a step, perhaps to wait for another rank's host.
    InStep,
    /// Something of its own held it up.
    Own,
}

/// How long a unit's steps take, and so how long a stall of it must be.
#[derive(Clone, Copy)]
pub struct Scale {
    pub step: u64,
    pub shortest_stall: u64,
    pub is_known: bool,
    /// When the unit's first step was over.
    pub steady_from: Option<u64>,
}

impl Scale {
    fn of(pace: Option<Pace>, steady_from: Option<u64>) -> Self {
        match pace {
            Some(pace) => Self {
                step: pace.whole_step(),
                shortest_stall: pace.shortest_stall(),
                is_known: true,
                steady_from,
            },
            None => Self {
                step: MIN_STALL_WITHOUT_STEPS / 8,
                shortest_stall: MIN_STALL_WITHOUT_STEPS,
                is_known: false,
                steady_from,
            },
        }
    }
}

/// What may have held others up.
pub struct Suspect<'a> {
    pub party: Party<'a>,
    /// None for a process that was absent.
    pub episode: Option<&'a Episode>,
    /// The whole time in which it made no step, and the part of it that the proof is about.
    pub span: Span,
    pub proven: Span,
    pub ending: Ending,
    pub scale: Scale,
    pub cause: Cause<'a>,
    pub proof: Proof,
    pub doubt: Option<Doubt>,
    pub testimony: Option<Testimony>,
}

impl<'a> Suspect<'a> {
    pub fn reach(&self) -> Span {
        match self.ending {
            Ending::Ongoing => Span::unnamed(self.span.start, u64::MAX),
            Ending::Unseen | Ending::Seen => self.span,
        }
    }

    pub fn starvation(&self) -> Option<&'a Starvation> {
        match &self.episode?.state {
            State::Starved(starvation) => Some(starvation),
            State::Detour(detour) => Some(&detour.starvation),
            State::Busy(_) | State::Waiting(_) | State::Working => None,
        }
    }

    /// Whether it is a process that ended before a unit began to serve, as before a restart.
    pub fn has_ended_before(&self, other: Scale) -> bool {
        let has_served_with = other.steady_from.is_some_and(|time| time <= self.span.start);
        matches!(self.cause, Cause::Absent(AbsenceKind::Ended)) && !has_served_with
    }

    fn prove(&mut self, proof: Proof, span: Span, doubt: Option<Doubt>) {
        if span.length() >= self.scale.shortest_stall && proof > self.proof {
            self.proof = proof;
            self.proven = span;
            self.doubt = doubt;
        }
    }
}

/// A unit in a long exchange.
#[derive(Clone, Copy)]
pub struct Waiter<'a> {
    pub party: Party<'a>,
    pub episode: &'a Episode,
    pub wait: &'a Wait,
    pub scale: Scale,
}

#[derive(Default)]
pub struct Lineup<'a> {
    pub suspects: Vec<Suspect<'a>>,
    pub waiters: Vec<Waiter<'a>>,
}

impl<'a> Lineup<'a> {
    pub fn of(job: &'a Job, witness: &dyn Witness) -> Self {
        let mut lineup = Self::default();
        let usual_pace = job.usual_pace();
        for (&id, unit) in &job.units {
            let Some(member) = job.members.get(&id.0) else { continue };
            let has_other_gpus = job.units_of(id.0).count() > 1;
            let party = Party { member, gpu: Some(id.1), has_other_gpus };
            let mut suspects = Vec::new();
            let mut found_detours = Vec::new();
            for episode in unit.episodes.iter().filter(|it| unit.is_steady_at(it.span.end)) {
                // Without steps, a long wait or gap may be a program's usual way. Only a hang is not.
                let scale = Scale::of(episode.pace.or(unit.pace).or(usual_pace), unit.steady_from);
                // A gap after the first step begins a moment before the host's wait ends that step.
                let has_begun =
                    unit.is_steady_at(episode.span.start.saturating_add(scale.step / 8));
                if !has_begun || !(scale.is_known || episode.ending == Ending::Ongoing) {
                    continue;
                }
                let suspect = |cause, proof| Suspect {
                    party,
                    episode: Some(episode),
                    span: episode.span,
                    proven: episode.span,
                    ending: episode.ending,
                    scale,
                    cause,
                    proof,
                    doubt: None,
                    testimony: None,
                };
                match &episode.state {
                    State::Waiting(wait) => {
                        lineup.waiters.push(Waiter { party, episode, wait, scale });
                    }
                    State::Starved(_) if was_absent(job, id, episode) => {}
                    State::Starved(starvation) => {
                        let load = starvation.load.as_deref();
                        let cause = Cause::Host { load, has_calls: starvation.has_calls };
                        let mut starved = suspect(cause, Proof::None);
                        weigh_starvation(&mut starved, starvation, job, witness);
                        suspects.push(starved);
                    }
                    State::Busy(work) => {
                        let mut busy = suspect(Cause::Work(work), Proof::None);
                        (busy.proof, busy.doubt) = weigh_work(job, id, episode, work, scale);
                        if may_wait_for_a_peer(job, member, work, scale) {
                            busy.doubt.get_or_insert(Doubt::MayWaitForPeer);
                        }
                        suspects.push(busy);
                    }
                    State::Detour(_) if was_absent(job, id, episode) => {}
                    State::Detour(detour) => {
                        found_detours.push((suspect(Cause::BesideCopies, Proof::None), detour));
                    }
                    State::Working => {}
                }
            }
            for (suspect, detour) in found_detours {
                detours::add(&mut suspects, suspect, detour, job, witness);
            }
            lineup.suspects.append(&mut suspects);
        }
        for absence in &job.absences {
            lineup.suspects.extend(absent(job, absence, usual_pace, witness));
        }
        lineup
    }
}

fn absence_reach(absence: &Absence) -> Span {
    if absence.is_over { absence.span } else { Span::unnamed(absence.span.start, u64::MAX) }
}

/// Whether a process's absence accounts for its unit's gap.
fn was_absent(job: &Job, (process, _): UnitId, episode: &Episode) -> bool {
    let mut own = job.absences.iter().filter(|absence| absence.process == process);
    own.any(|absence| match absence.kind {
        AbsenceKind::Stopped => absence_reach(absence).overlap(reach(episode)) >= episode.lost / 2,
        AbsenceKind::Ended => episode.ending == Ending::Ongoing,
    })
}

fn absent<'a>(
    job: &'a Job,
    absence: &Absence,
    usual_pace: Option<Pace>,
    witness: &dyn Witness,
) -> Option<Suspect<'a>> {
    let member = job.members.get(&absence.process)?;
    let unit = job.units_of(absence.process).next();
    let mut suspect = Suspect {
        party: Party { member, gpu: unit.map(|(id, _)| id.1), has_other_gpus: false },
        episode: None,
        span: absence.span,
        proven: absence.span,
        ending: if absence.is_over { Ending::Seen } else { Ending::Ongoing },
        scale: Scale::of(unit.and_then(|(_, unit)| unit.pace).or(usual_pace), None),
        cause: Cause::Absent(absence.kind),
        proof: Proof::None,
        doubt: None,
        testimony: None,
    };
    // A process may end at any time, so that is a stall only for those who then wait for it.
    if absence.kind == AbsenceKind::Stopped {
        suspect.prove(Proof::Own, absence.span, None);
        let seen = witness.host(absence.process, None, absence.span);
        suspect.testimony = seen.filter(|seen| seen.reason == Reason::Stopped);
    }
    Some(suspect)
}

fn weigh_starvation<'a>(
    suspect: &mut Suspect<'a>,
    starvation: &'a Starvation,
    job: &Job,
    witness: &dyn Witness,
) {
    if let Some(start_up) = starvation.start_up {
        suspect.proof = match start_up {
            StartUp::WarmUp => Proof::Ordinary,
            // An engine captures its graphs before it serves, so that is a stall only for those who wait.
            StartUp::FirstGraphs => Proof::None,
        };
        return;
    }
    let gap = suspect.span;
    let is_ongoing = suspect.ending == Ending::Ongoing;
    let is_long = suspect.episode.is_some_and(|it| it.lost >= suspect.scale.shortest_stall);
    if !is_long || !suspect.scale.is_known || (is_ongoing && !job.goes_on) {
        return;
    }
    suspect.testimony = witness.host(suspect.party.member.process, starvation.thread, gap);
    let is_idle = suspect.testimony.as_ref().is_some_and(|seen| seen.standing == Standing::Idle)
        || starvation.ranges.iter().any(|family| witness.is_idle_range(family));
    // Calls in the middle of an idle spell have kept no work waiting.
    let delays_work = |run: &&CallRun| {
        let after = gap.end.saturating_sub(run.span.end);
        after <= suspect.scale.step.saturating_mul(2).max(MIN_IDLE_SPELL)
            || (!is_ongoing
                && (run.span.fills(gap) || starvation.position != Position::BetweenSteps))
    };
    if let Some(run) = starvation.calls.as_ref().filter(delays_work) {
        suspect.prove(Proof::Own, run.span, None);
        if suspect.proof == Proof::Own {
            suspect.cause = Cause::Calls(run);
            return;
        }
    }
    if (starvation.is_queued && !is_ongoing) || starvation.is_within_graph {
        suspect.cause = Cause::Queued;
        suspect.testimony = None;
        // Launches whose records were lost leave such a gap too.
        if !suspect.party.member.has_loss {
            suspect.prove(Proof::Doubtful, gap, Some(Doubt::MayWaitItself));
        }
        return;
    }
    match suspect.testimony.as_ref().filter(|_| !is_idle).map(|seen| (seen.standing, seen.span)) {
        Some((Standing::Stalled, span)) => suspect.prove(Proof::Own, span, None),
        Some((Standing::Unfamiliar, span)) => {
            suspect.prove(Proof::Doubtful, span, Some(Doubt::UnfamiliarPlace));
        }
        Some((Standing::Idle | Standing::Untold, _)) | None => {}
    }
    if job.never_idle_for.is_some_and(|limit| gap.length() > limit) {
        suspect.prove(Proof::InStep, gap, None);
    }
    match starvation.position {
        // A graph's capture is launches without work too, so these prove nothing.
        Position::WithinStep if starvation.is_queued => {}
        Position::WithinStep => suspect.prove(Proof::InStep, starvation.in_step, None),
        _ if is_idle => {}
        Position::AtEdge => {
            suspect.prove(Proof::Doubtful, starvation.in_step, Some(Doubt::MayBeIdle));
        }
        Position::BetweenSteps => {}
    }
    if starvation.load.is_some() && !is_idle {
        suspect.prove(Proof::Doubtful, gap, Some(Doubt::MayBeIdle));
    }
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
fn weigh_work(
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
        return match work.sibling {
            Some(sibling) if length / MIN_EXCESS >= sibling && is_excessive == Some(true) => {
                (Proof::Own, None)
            }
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
        State::Starved(_) | State::Waiting(_) | State::Working | State::Detour(_) => false,
    })
}
