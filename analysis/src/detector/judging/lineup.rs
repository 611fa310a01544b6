//! Sorts a job's episodes into waiters and suspects.

use super::finding::{Cause, Party};
use super::suspect::{Proof, Scale, Suspect, Waiter};
use super::{detours, gpu_side, host_side};
use crate::detector::episode::{Ending, Episode, State};
use crate::detector::job::{Job, UnitId, reach};
use crate::detector::thresholds::Pace;
use crate::events::{Absence, AbsenceKind};
use crate::report::Reason;
use crate::spans::Span;
use crate::witness::Witness;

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
                let suspect = |cause| Suspect {
                    party,
                    episode: Some(episode),
                    span: episode.span,
                    proven: episode.span,
                    ending: episode.ending,
                    scale,
                    cause,
                    proof: Proof::None,
                    doubt: None,
                    testimony: None,
                    is_seen_idle: false,
                    idle_before: 0,
                };
                match &episode.state {
                    State::Waiting(wait) => {
                        lineup.waiters.push(Waiter {
                            party,
                            episode,
                            wait,
                            scale,
                            may_have_driver: false,
                        });
                    }
                    State::Starved(_) if was_absent(job, id, episode) => {}
                    State::Starved(starvation) => {
                        let load = starvation.load.as_deref();
                        let cause = Cause::Host { load, has_calls: starvation.has_calls };
                        let mut starved = suspect(cause);
                        host_side::weigh(&mut starved, starvation, job, witness);
                        suspects.push(starved);
                    }
                    State::Busy(work) => {
                        let mut busy = suspect(Cause::Work(work));
                        gpu_side::weigh(&mut busy, id, episode, work, job);
                        suspects.push(busy);
                    }
                    State::Detour(_) if was_absent(job, id, episode) => {}
                    // Its first steps may be the tensors of its weights, for which others wait.
                    State::Detour(_) if !unit.is_steady_at(episode.span.start) => {}
                    State::Detour(detour) => {
                        let has_calls = detour.starvation.has_calls;
                        found_detours
                            .push((suspect(Cause::Host { load: None, has_calls }), detour));
                    }
                    State::Working | State::WorkingAlone => {}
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
        // A window that ends before its process does shows what went on before that.
        AbsenceKind::Ended => {
            episode.ending == Ending::Ongoing && episode.span.end >= absence.span.start
        }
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
        is_seen_idle: false,
        idle_before: absence.idle_before,
    };
    // A process may end at any time, so that is a stall only for those who then wait for it.
    if absence.kind == AbsenceKind::Stopped {
        suspect.prove(Proof::Own, absence.span, None);
        let seen = witness.host(absence.process, None, absence.span);
        suspect.testimony = seen.filter(|seen| seen.reason == Reason::Stopped);
    }
    Some(suspect)
}
