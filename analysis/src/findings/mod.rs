//! Says what costs a run the most time, and what to try.
//!
//! A finding's time is that of one GPU, so that findings compare with each other and with the run's
//! length. Time that a stall accounts for is left to the stall.

mod communication;

use crate::account::gaps::Cause;
use crate::account::ledger::{Leaders, Ledger};
use crate::events::ProcessId;
use crate::names::Names;
use crate::report::{Finding, FindingKind, RankRow, Reason, Report, Side, Stall};
use gputrail_model::names::printable;
use gputrail_model::units::{counted, time};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Less than these shares of a GPU's time is no finding.
const MIN_SHARE: f64 = 0.05;
const MIN_PAGEABLE_SHARE: f64 = 0.02;
/// Fewer gaps make no launch-bound stretch.
const MIN_LAUNCH_GAPS: u64 = 10;
const MAX_NAME_BYTES: usize = 100;

/// One GPU as one rank uses it.
pub struct Unit<'a> {
    pub rank: &'a RankRow,
    pub gpu: u32,
    pub ledger: &'a Ledger,
}

/// The costliest first. The report must still list all its stalls.
pub fn find(report: &Report, units: &[Unit], names: &Names) -> Vec<Finding> {
    let mut stalls = FxHashMap::<_, Vec<_>>::default();
    for stall in &report.stalls {
        stalls.entry(stall.process).or_default().push(stall);
    }
    let finder = Finder { report, units, names, stalls };
    let mut findings = finder.recurring_stalls();
    findings.extend(finder.communication());
    findings.extend(finder.launch_bound());
    findings.extend(finder.drained_queue());
    findings.extend(finder.pageable_copies());
    findings.extend(finder.slow_calls());
    findings.extend(finder.host_bound());
    findings.extend(finder.queued_work());
    findings.sort_by_key(|finding| Reverse(finding.time_ns));
    findings
}

/// What one cause costs the GPU on which it costs the most.
struct Cost<'a> {
    ledger: &'a Ledger,
    rank: u32,
    time_ns: u64,
    share: f64,
    /// As in "The GPU of rank 3".
    gpu: String,
    /// As in "72.1 ms (85%)".
    amount: String,
    /// Says how many other GPUs have the same, if any has.
    others: String,
}

impl Cost<'_> {
    fn finding(&self, kind: FindingKind, fact: &str, advice: &str) -> Finding {
        let sentence = format!("{fact}{}; {advice}.", self.others);
        Finding { kind, sentence, time_ns: self.time_ns, share: self.share, rank: self.rank }
    }
}

fn share(time_ns: u64, ledger: &Ledger) -> f64 {
    (time_ns as f64 / ledger.breakdown().total_ns.max(1) as f64).min(1.0)
}

fn amount(time_ns: u64, share: f64) -> String {
    format!("{} ({:.0}%)", time(time_ns), 100.0 * share)
}

fn rank_name(rank: &RankRow) -> String {
    match &rank.host {
        Some(host) => format!("{} on {host}", rank.rank),
        None => rank.rank.to_string(),
    }
}

/// For a stall of the process that uses this GPU.
fn is_on(stall: &Stall, gpu: u32) -> bool {
    stall.gpu_id.is_none_or(|own| own == gpu)
}

struct Finder<'a> {
    report: &'a Report,
    units: &'a [Unit<'a>],
    names: &'a Names,
    stalls: FxHashMap<ProcessId, Vec<&'a Stall>>,
}

impl<'a> Finder<'a> {
    /// None unless it is `min_share` of some GPU's time.
    fn cost(&self, min_share: f64, time_ns: impl Fn(&Unit) -> u64) -> Option<Cost<'a>> {
        let costs = self.units.iter().map(|unit| (unit, time_ns(unit)));
        let costs: Vec<_> =
            costs.filter(|&(unit, time_ns)| share(time_ns, unit.ledger) >= min_share).collect();
        let &(unit, time_ns) = costs.iter().min_by_key(|&&(_, time_ns)| Reverse(time_ns))?;
        let share = share(time_ns, unit.ledger);
        let gpu = match self.units.len() {
            1 => "The GPU".to_owned(),
            _ => format!("The GPU of rank {}", rank_name(unit.rank)),
        };
        let others = match costs.len() as u64 - 1 {
            0 => String::new(),
            more => format!(
                ", and {} the same trouble",
                counted(more, "more GPU has", "more GPUs have")
            ),
        };
        let amount = amount(time_ns, share);
        Some(Cost {
            ledger: unit.ledger,
            rank: unit.rank.rank,
            time_ns,
            share,
            gpu,
            amount,
            others,
        })
    }

    fn stalled_ns(&self, process: ProcessId, counts: impl Fn(&Stall) -> bool) -> u64 {
        let stalls = self.stalls.get(&process).into_iter().flatten().filter(|stall| counts(stall));
        stalls.map(|stall| stall.duration_ns).fold(0, u64::saturating_add)
    }

    /// The time in gaps of one cause, without the stalls. They are taken from the causes that have the
    /// most time in long gaps.
    fn idle_ns(&self, unit: &Unit, cause: Cause) -> u64 {
        let long_ns = |cause: Cause| unit.ledger.idling(cause).long_ns;
        let mut causes = Cause::ALL;
        causes.sort_by_key(|&cause| Reverse(long_ns(cause)));
        let earlier = causes.into_iter().take_while(|&other| other != cause).map(long_ns);
        // On the GPU side, a stall with no work to name is a gap too.
        let is_gap = |stall: &Stall| stall.side == Side::Host || stall.cause.is_none();
        let stalled_ns =
            earlier.fold(self.stalled_ns(unit.rank.process, is_gap), u64::saturating_sub);
        unit.ledger.idling(cause).gaps.time_ns - stalled_ns.min(long_ns(cause))
    }

    fn leader(&self, leaders: &Leaders) -> Option<String> {
        let (name, _) = leaders.first()?;
        Some(printable(self.names.text(name).as_bytes(), MAX_NAME_BYTES))
    }

    /// Names the range that holds most of a cause's gaps, unless it is only the step.
    fn place(&self, ledger: &Ledger, cause: Cause) -> String {
        let idling = ledger.idling(cause);
        let step = self.report.steps.as_ref().and_then(|steps| steps.range.as_deref());
        let holds_most =
            idling.ranges.first().is_some_and(|(_, time_ns)| time_ns > idling.gaps.time_ns / 2);
        match self.leader(&idling.ranges) {
            Some(range) if holds_most && Some(range.as_str()) != step => {
                format!(", mostly in \"{range}\"")
            }
            _ => String::new(),
        }
    }

    fn launch_bound(&self) -> Option<Finding> {
        let gaps = |ledger: &Ledger| ledger.idling(Cause::Launching).gaps;
        let cost = self.cost(MIN_SHARE, |unit| {
            Some(gaps(unit.ledger))
                .filter(|gaps| gaps.count >= MIN_LAUNCH_GAPS)
                .map_or(0, |gaps| gaps.time_ns)
        })?;
        let count = gaps(cost.ledger).count;
        let kernels = cost.ledger.compute;
        let fact = format!(
            "{} idled for {} because the host could not launch fast enough, in {count} gaps of {} on average between kernels of {}{}",
            cost.gpu,
            cost.amount,
            time(cost.time_ns / count),
            time(kernels.time_ns / kernels.count.max(1)),
            self.place(cost.ledger, Cause::Launching),
        );
        let advice = "try CUDA or HIP graphs, fused kernels (torch.compile) or a larger batch";
        Some(cost.finding(FindingKind::LaunchBound, &fact, advice))
    }

    fn drained_queue(&self) -> Option<Finding> {
        let cost = self.cost(MIN_SHARE, |unit| self.idle_ns(unit, Cause::AfterWait))?;
        let idling = cost.ledger.idling(Cause::AfterWait);
        let fact = format!(
            "{} idled for {} after {} drained its queue, chiefly in {}{}",
            cost.gpu,
            cost.amount,
            counted(idling.gaps.count, "wait", "waits"),
            self.leader(&idling.culprits)?,
            self.place(cost.ledger, Cause::AfterWait)
                .replace(", mostly in", ", with the host then in"),
        );
        let advice = "try launching the next work before waiting, and reading results (.item(), .cpu()) less often";
        Some(cost.finding(FindingKind::DrainedQueue, &fact, advice))
    }

    fn pageable_copies(&self) -> Option<Finding> {
        let cost = self.cost(MIN_PAGEABLE_SHARE, |unit| {
            let stalled_ns = self.stalled_ns(unit.rank.process, |stall| {
                stall.reason == Reason::Copy && is_on(stall, unit.gpu)
            });
            let copying_ns = unit.ledger.pageable_copies.time_ns.saturating_sub(stalled_ns);
            copying_ns.saturating_add(self.idle_ns(unit, Cause::PageableCopy))
        })?;
        let fact = format!(
            "{} spent {} on {} of pageable memory and on idling while the host staged them{}",
            cost.gpu,
            cost.amount,
            counted(cost.ledger.pageable_copies.count, "copy", "copies"),
            self.place(cost.ledger, Cause::PageableCopy),
        );
        let advice =
            "try pinned memory and asynchronous copies (pin_memory=True, non_blocking=True)";
        Some(cost.finding(FindingKind::PageableCopies, &fact, advice))
    }

    fn slow_calls(&self) -> Option<Finding> {
        let cost = self.cost(MIN_SHARE, |unit| self.idle_ns(unit, Cause::InCall))?;
        let fact = format!(
            "{} idled for {} while the host was in slow calls, chiefly {}{}",
            cost.gpu,
            cost.amount,
            self.leader(&cost.ledger.idling(Cause::InCall).culprits)?,
            self.place(cost.ledger, Cause::InCall),
        );
        let advice =
            "try moving them out of the loop, by keeping memory for reuse and warming up first";
        Some(cost.finding(FindingKind::SlowCalls, &fact, advice))
    }

    fn host_bound(&self) -> Option<Finding> {
        let cost = self.cost(MIN_SHARE, |unit| self.idle_ns(unit, Cause::Host))?;
        let place = self.place(cost.ledger, Cause::Host);
        let fact = format!(
            "{} idled for {} while the host launched nothing{place}",
            cost.gpu, cost.amount
        );
        let advice =
            "unless it was waiting for requests, try preparing the next input while the GPU works";
        Some(cost.finding(FindingKind::HostBound, &fact, advice))
    }

    fn queued_work(&self) -> Option<Finding> {
        let cost = self.cost(MIN_SHARE, |unit| self.idle_ns(unit, Cause::Queued))?;
        let fact = format!(
            "{} shows no work for {} although work had been launched",
            cost.gpu, cost.amount
        );
        let advice = "look for another process on it, for streams that wait for events, and for kernels that the recording lacks, such as a graph's";
        Some(cost.finding(FindingKind::QueuedWork, &fact, advice))
    }

    fn recurring_stalls(&self) -> Vec<Finding> {
        let findings = self.report.recurring.iter().map(|group| {
            let advice = match group.side {
                Side::Host => "try taking that out of the loop that feeds the GPU",
                Side::Gpu => "try finding which inputs make it slow, and check the GPU's health",
            };
            Finding {
                kind: FindingKind::RecurringStall,
                sentence: format!("{}; {advice}.", group.sentence.trim_end_matches('.')),
                time_ns: group.time_ns,
                share: group.share,
                rank: group.rank,
            }
        });
        findings.collect()
    }
}
