//! The findings about collectives: a rank that keeps others waiting, and what is left of their time.

use super::{Finder, Unit, amount, is_on, rank_name, share};
use crate::account::ledger::Ledger;
use crate::events::ProcessId;
use crate::report::{Finding, FindingKind, Lateness, MatchedBy, Reason, Side, Stall};
use rustc_hash::FxHashMap;

const MIN_COMMUNICATION_SHARE: f64 = 0.10;
const MIN_LATE_SHARE: f64 = 0.02;
/// A slow rank has been last this often, and has kept the others waiting this many times as long as
/// most ranks have.
const MIN_TIMES_LAST: u64 = 3;
const LATENESS_FACTOR: u64 = 3;

/// A GPU that is late far more than the others are.
struct Slow<'a> {
    lateness: &'a Lateness,
    /// Without its stalls.
    time_ns: u64,
}

impl Slow<'_> {
    fn is(&self, unit: &Unit) -> bool {
        (self.lateness.process, self.lateness.gpu) == (unit.rank.process, unit.gpu)
    }

    fn matters_to(&self, unit: &Unit) -> bool {
        share(self.time_ns, unit.ledger) >= MIN_LATE_SHARE
    }
}

/// Whether a GPU spent a stall of its own process in a collective.
fn has_waited_in(unit: &Unit, stall: &Stall) -> bool {
    let is_wait = stall.side == Side::Gpu
        && stall.cause.is_some()
        && matches!(stall.reason, Reason::Unknown | Reason::Mismatch);
    is_wait || !is_on(stall, unit.gpu)
}

impl Finder<'_> {
    pub(super) fn communication(&self) -> Vec<Finding> {
        let slow = self.slow_gpus();
        let mut findings: Vec<_> = slow.iter().filter_map(|slow| self.slow_rank(slow)).collect();
        findings.extend(self.exposed_communication(&slow));
        findings
    }

    /// Of all ranks, selected or not.
    fn slow_gpus(&self) -> Vec<Slow<'_>> {
        // Collectives that were matched only by their order may not be the same operations.
        let matches = self.report.collectives.iter().filter(|it| it.matched_by == MatchedBy::Time);
        let mut all = Vec::new();
        for lateness in matches.flat_map(|matches| &matches.lateness) {
            let stalled_ns = self.stalled_ns(lateness.process, |stall| is_on(stall, lateness.gpu));
            // One late arrival is no habit.
            let habitual_ns = lateness.time_ns.saturating_sub(stalled_ns.max(lateness.worst_ns));
            let time_ns = lateness.time_ns.saturating_sub(stalled_ns);
            all.push((habitual_ns, Slow { lateness, time_ns }));
        }
        all.sort_by_key(|&(habitual_ns, _)| habitual_ns);
        // Three quarters of the GPUs, and never the latest, are no later than this.
        let usual_ns = all.get(all.len().saturating_sub(1) * 3 / 4).map_or(0, |&(time, _)| time);
        all.retain(|(habitual_ns, slow)| {
            *habitual_ns > usual_ns.saturating_mul(LATENESS_FACTOR)
                && slow.lateness.times_last >= MIN_TIMES_LAST
        });
        all.into_iter().map(|(_, slow)| slow).collect()
    }

    fn slow_rank(&self, slow: &Slow) -> Option<Finding> {
        let unit = self.units.iter().find(|unit| slow.is(unit) && slow.matters_to(unit))?;
        let gpus = self.units.iter().filter(|other| other.rank.process == unit.rank.process);
        let gpu = if gpus.count() > 1 { format!(" (GPU {})", unit.gpu) } else { String::new() };
        let time_ns = slow.time_ns;
        let share = share(time_ns, unit.ledger);
        let sentence = format!(
            "Rank {}{gpu} was last at {} of {} collectives, and kept the others waiting for {}; {}.",
            rank_name(unit.rank),
            slow.lateness.times_last,
            self.report.collectives.as_ref()?.skew.count,
            amount(time_ns, share),
            self.advice_for_slow_rank(unit.ledger, time_ns),
        );
        Some(Finding {
            kind: FindingKind::SlowRank,
            sentence,
            time_ns,
            share,
            rank: unit.rank.rank,
        })
    }

    fn advice_for_slow_rank(&self, ledger: &Ledger, late_ns: u64) -> &'static str {
        let mut idle: Vec<_> =
            self.units.iter().map(|unit| unit.ledger.breakdown().idle_ns).collect();
        idle.sort_unstable();
        let extra_idle_ns = ledger.breakdown().idle_ns.saturating_sub(idle[(idle.len() - 1) / 2]);
        if extra_idle_ns > late_ns / 2 {
            "its GPU idles more than theirs, so try looking at its host: its input, its CPU cores and what else runs there"
        } else {
            "its GPU works longer than theirs, so try balancing the load, and check that GPU's clocks"
        }
    }

    /// For how long each process waited in the stalls of others.
    fn waits_in_stalls(&self) -> FxHashMap<ProcessId, u64> {
        // Ranks on different hosts may have the same number.
        let mut numbered = FxHashMap::<u32, Vec<ProcessId>>::default();
        for rank in &self.report.ranks {
            numbered.entry(rank.rank).or_default().push(rank.process);
        }
        let mut waits = FxHashMap::<ProcessId, u64>::default();
        for stall in &self.report.stalls {
            let numbers = stall.waiting_ranks.chunk_by(u32::eq).map(|same| same[0]);
            let processes = numbers.filter_map(|number| numbered.get(&number)).flatten();
            for &process in processes.filter(|&&process| process != stall.process) {
                let sum = waits.entry(process).or_default();
                *sum = sum.saturating_add(stall.duration_ns);
            }
        }
        waits
    }

    /// For how long a GPU waited in collectives for a slow one, or in stalls of its own process.
    fn waiting_ns(&self, unit: &Unit, slow: &[Slow]) -> u64 {
        let others = slow.iter().filter(|slow| !slow.is(unit) && slow.matters_to(unit));
        let late_ns = others.map(|slow| slow.time_ns).max().unwrap_or(0);
        late_ns
            .saturating_add(self.stalled_ns(unit.rank.process, |stall| has_waited_in(unit, stall)))
    }

    fn exposed_communication(&self, slow: &[Slow]) -> Option<Finding> {
        let waits_in_stalls = self.waits_in_stalls();
        let cost = self.cost(MIN_COMMUNICATION_SHARE, |unit| {
            let for_others_ns = waits_in_stalls.get(&unit.rank.process).copied().unwrap_or(0);
            let exposed_ns = unit.ledger.breakdown().exposed_communication_ns();
            exposed_ns.saturating_sub(for_others_ns).saturating_sub(self.waiting_ns(unit, slow))
        })?;
        let has_waited = cost.time_ns < cost.ledger.breakdown().exposed_communication_ns();
        let fact = format!(
            "{} spent {} in communication that no compute overlapped{}, chiefly in {}",
            cost.gpu,
            cost.amount,
            if has_waited { ", apart from waiting for a late rank" } else { "" },
            self.leader(&cost.ledger.exchanges)?,
        );
        let advice = if self.report.ranks.len() > 1 || self.units.len() > 1 {
            "try overlapping it with compute on another stream, or fewer and larger messages"
        } else {
            "try overlapping it with compute on another stream, and add the other ranks' files to see whether one is late"
        };
        Some(cost.finding(FindingKind::ExposedCommunication, &fact, advice))
    }
}
