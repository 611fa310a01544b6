//! Weighs what a gap shows by itself: whether the host stalled, or may only have had no requests.

use super::finding::{Cause, Doubt};
use super::suspect::{Proof, Suspect};
use crate::detector::episode::{CallRun, Ending, Position, StartUp, Starvation};
use crate::detector::job::Job;
use crate::detector::thresholds::MIN_IDLE_SPELL;
use crate::spans::{Span, Timed};
use crate::witness::{Standing, Witness};

pub fn weigh<'a>(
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
    let has_idle_stack =
        suspect.testimony.as_ref().is_some_and(|seen| seen.standing == Standing::Idle);
    let idle_ranges = starvation.ranges.iter().filter(|(family, _)| witness.is_idle_range(family));
    let idle_until = idle_ranges.map(|&(_, end)| end.min(gap.end)).max();
    let is_idle = has_idle_stack || idle_until.is_some();
    suspect.is_seen_idle = is_idle;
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
        Position::WithinStep | Position::WithinRange if starvation.is_queued => {}
        Position::WithinStep | Position::WithinRange => {
            suspect.prove(Proof::InStep, starvation.in_step, None);
        }
        _ if is_idle => {}
        Position::AtEdge => {
            suspect.prove(Proof::Doubtful, starvation.in_step, Some(Doubt::MayBeIdle));
        }
        Position::BetweenSteps => {}
    }
    if starvation.load.is_some() && !has_idle_stack {
        // The request that ends an idle spell may be the one that needs a new kernel.
        let compiling = Span::unnamed(idle_until.unwrap_or(gap.start), gap.end);
        suspect.prove(Proof::Doubtful, compiling, Some(Doubt::MayBeIdle));
    }
}
