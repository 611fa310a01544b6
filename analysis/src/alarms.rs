//! Which triggers fire on what the detector finds.

use crate::detector::update::{Step, UnitUpdate, Update};
use crate::detector::{Live, Narrator, short_name};
use crate::report::Stall;
use crate::spans::{Span, Timed};
use gputrail_model::units::time;
use gputrail_protocol::incident::{Harm, Incident};
use gputrail_protocol::settings::trigger::{HANG, PaceLimit, STEP, Triggers};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

/// Without the `hang` trigger, a stall is announced only when it ends.
pub fn live_for(triggers: &Triggers) -> Live {
    Live::new(triggers.hang.unwrap_or(u64::MAX), triggers.never_idle_for(), Narrator::default())
}

/// None if no trigger fires on this stall.
pub fn incident_for(stall: &Stall, triggers: &Triggers) -> Option<Incident> {
    let (trigger, length) = if stall.ended && triggers.step {
        (STEP, stall.duration_ns)
    } else {
        let limit = triggers.hang.filter(|&limit| stall.duration_ns >= limit || !stall.ended)?;
        (HANG, limit.min(stall.duration_ns))
    };
    let place = stall.cause.as_ref().map(|name| format!(" in {}", short_name(name)));
    let reason = format!(
        "on rank {}, a stall{} {} {}",
        stall.rank,
        place.unwrap_or_default(),
        if stall.ended { "took" } else { "has not ended after" },
        time(stall.duration_ns)
    );
    let cause = FxBuildHasher.hash_one((stall.rank, stall.side, stall.reason, &stall.cause));
    Some(Incident {
        harm: Some(Harm { length, cause }),
        ..Incident::new(stall.start_ns.saturating_add(length), trigger, reason)
    })
}

/// The limits on steps and on idling, for one process.
pub struct PaceLimits {
    limits: Vec<PaceLimit>,
    /// By GPU: the start of the last idle spell that fired. A spell fires once, however long it lasts.
    fired_spells: FxHashMap<u32, u64>,
}

impl PaceLimits {
    pub fn new(triggers: &Triggers) -> Self {
        Self { limits: triggers.pace_limits.clone(), fired_spells: FxHashMap::default() }
    }

    /// Adds an incident for each limit that a GPU has gone over in this update.
    pub fn check(&mut self, update: &Update, found: &mut Vec<Incident>) {
        for unit in &update.units {
            for &limit in &self.limits {
                found.extend(match limit {
                    PaceLimit::StepTime(length) => {
                        slow_step(unit, limit, |step| step.length > length)
                    }
                    PaceLimit::StepFactor(factor) => slow_step(unit, limit, |step| {
                        step.pace.is_whole && step.length as f64 > step.pace.step as f64 * factor
                    }),
                    PaceLimit::Idle(length) => {
                        idle_spell(unit, update.complete, length, &mut self.fired_spells)
                    }
                });
            }
        }
    }
}

fn slow_step(
    unit: &UnitUpdate,
    limit: PaceLimit,
    is_slow: impl Fn(&Step) -> bool,
) -> Option<Incident> {
    let step = unit.steps.iter().filter(|step| is_slow(step)).max_by_key(|step| step.length)?;
    let reason = format!(
        "a step took {}, and the usual one takes {}",
        time(step.length),
        time(step.pace.step)
    );
    Some(Incident::new(step.span.end, limit, reason))
}

fn idle_spell(
    unit: &UnitUpdate,
    now: u64,
    limit: u64,
    fired: &mut FxHashMap<u32, u64>,
) -> Option<Incident> {
    let ended = unit.longest_gap.map(|gap| (gap, "had"));
    let ongoing = unit.idle_since.map(|since| (Span::unnamed(since, now), "has had"));
    let is_new = |gap: Span| gap.length() > limit && fired.get(&unit.gpu) < Some(&gap.start);
    let (gap, verb) = ended.into_iter().chain(ongoing).find(|&(gap, _)| is_new(gap))?;
    fired.insert(unit.gpu, gap.start);
    let reason = format!("GPU {} {verb} no work for {}", unit.gpu, time(gap.length()));
    Some(Incident::new(gap.end, PaceLimit::Idle(limit), reason))
}
