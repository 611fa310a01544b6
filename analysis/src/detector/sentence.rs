//! A stall as the report gives it, with one plain sentence.

use super::episode::{CallRun, LongWork};
use super::judging::finding::{Cause, Doubt, Finding, Party};
use crate::events::{AbsenceKind, WorkKind};
use crate::host::places;
use crate::host_state::HostState;
use crate::report::{Reason, Recurring, Side, Stall, utc};
use crate::witness::Witness;
use gputrail_model::names::printable;
use gputrail_model::units::{counted, time};
use gputrail_model::vocabulary::GRAPH_SLICE;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

const NAME_BYTES: usize = 100;

#[derive(Clone, Copy, Default)]
pub struct Narrator {
    /// Of the trace. None for a job that is running.
    pub start: Option<u64>,
    /// What to add to a time to get the nanoseconds since 1970.
    pub wall_clock: Option<u64>,
}

/// The name of a call or of work, as a sentence has it.
pub fn short_name(name: &str) -> String {
    printable(if name == GRAPH_SLICE { "a graph" } else { name }.as_bytes(), NAME_BYTES)
}

/// The ranks of the parties that are other processes than the finding's.
fn other_ranks(finding: &Finding, parties: &[Party]) -> Vec<u32> {
    let members = parties.iter().map(|party| party.member);
    let others = members.filter(|member| member.process != finding.party.member.process);
    let distinct: BTreeSet<_> = others.map(|member| (member.rank, member.process)).collect();
    distinct.into_iter().map(|(rank, _)| rank).collect()
}

/// The parties in words, as in "7 other ranks". None if there are none.
fn others(finding: &Finding, parties: &[Party]) -> Option<String> {
    let gpus: BTreeSet<_> =
        parties.iter().filter(|&&it| it != finding.party).map(|it| it.gpu).collect();
    match other_ranks(finding, parties)[..] {
        [] if gpus.is_empty() => None,
        [] => Some(counted(gpus.len() as u64, "other GPU of its own", "other GPUs of its own")),
        [only] => Some(format!("rank {only}")),
        ref ranks => Some(counted(ranks.len() as u64, "other rank", "other ranks")),
    }
}

/// As the subject of a sentence.
fn subject(finding: &Finding) -> String {
    let Party { member, gpu, has_other_gpus } = finding.party;
    let mut words = format!("Rank {}", member.rank);
    match gpu {
        Some(gpu) if has_other_gpus => words += &format!(" (GPU {gpu})"),
        _ if member.is_labelled => {}
        Some(_) => words += " (named by its GPU)",
        None => words = format!("Process {}", member.pid),
    }
    if let Some(host) = &member.host {
        words += &format!(" on {host}");
    }
    words
}

fn reason(finding: &Finding) -> Reason {
    match finding.cause {
        Cause::Calls(_) => Reason::ApiCall,
        Cause::Host { .. } => {
            finding.testimony.as_ref().map_or(Reason::Unknown, |seen| seen.reason)
        }
        Cause::Work(LongWork { kind: WorkKind::Copy | WorkKind::Memset, .. }) => Reason::Copy,
        Cause::Work(LongWork { kind: WorkKind::Kernel, .. }) => Reason::Kernel,
        Cause::Absent(AbsenceKind::Stopped) => Reason::Stopped,
        Cause::Absent(AbsenceKind::Ended) => Reason::Ended,
        Cause::Mismatch(_) => Reason::Mismatch,
        Cause::Work(_) | Cause::BesideCopies | Cause::Queued | Cause::Wait(_) => Reason::Unknown,
    }
}

fn cause_name<'a>(cause: &Cause<'a>) -> Option<&'a str> {
    match *cause {
        Cause::Calls(run) => Some(&run.name),
        Cause::Work(work) => Some(&work.name),
        Cause::Mismatch(wait) | Cause::Wait(wait) => Some(&wait.name),
        Cause::Host { load, .. } => load,
        Cause::BesideCopies | Cause::Queued | Cause::Absent(_) => None,
    }
}

fn calls_clause(run: &CallRun) -> String {
    let name = short_name(&run.name);
    match (run.count, HostState::in_call(run.kind)) {
        (1, HostState::OtherCall) => format!("it was in {name}"),
        (1, state) => format!("it was in {name} ({})", state.words()),
        (count, _) => format!("it was in many short API calls, above all {count} of {name}"),
    }
}

/// None if it came in one piece.
fn count_of_pieces(finding: &Finding) -> Option<String> {
    match finding.pieces {
        Some(1) => None,
        Some(count) => Some(count.to_string()),
        None => Some("many".to_owned()),
    }
}

fn work_clause(work: &LongWork, finding: &Finding) -> String {
    // A kernel that is always this long has no usual time to set against it.
    let usual = work.usual.filter(|&usual| usual < finding.lost / 2);
    let usual = usual.map(|usual| format!(", which usually takes {}", time(usual)));
    let usual = usual.unwrap_or_default();
    if work.kind == WorkKind::Graph && work.name == GRAPH_SLICE {
        format!("its GPU was in a graph{usual} (only `--graphs nodes` can tell in which kernel)")
    } else if let Some(count) = count_of_pieces(finding) {
        let name = short_name(&work.name);
        let what = if work.kind == WorkKind::Kernel { "slow kernels" } else { "copies" };
        format!("its GPU was in {count} {what}, above all {name}{usual}")
    } else {
        format!("its GPU was in {}{usual}", short_name(&work.name))
    }
}

/// What follows the colon.
fn cause_clause(finding: &Finding) -> String {
    let seen = finding.testimony.as_ref();
    let place = seen.and_then(|seen| places::describe(seen.stack.as_deref()?));
    let at = |link: &str| place.as_ref().map(|place| format!("{link} {place}")).unwrap_or_default();
    match finding.cause {
        Cause::Calls(run) => calls_clause(run) + &at(", from"),
        Cause::Host { load, has_calls } => match (seen, load) {
            (Some(seen), _) => seen.clause.clone(),
            (None, Some(load)) => {
                format!(
                    "it was in no API call and then in {}, as when a kernel is compiled",
                    short_name(load)
                )
            }
            _ if !finding.has_ended => {
                "it gave its GPU no more work (the trace cannot tell what it is doing)".to_owned()
            }
            _ if !has_calls => {
                "it gave its GPU no work (the trace has no API calls to tell why)".to_owned()
            }
            _ => match count_of_pieces(finding) {
                Some(count) => format!("it left its GPU without work {count} times"),
                None => {
                    "it was in no API call (the trace cannot tell what it did instead)".to_owned()
                }
            },
        },
        Cause::BesideCopies => "its GPU ran only copies, on a side stream".to_owned(),
        Cause::Queued => "its GPU did not start work that the host had launched".to_owned(),
        Cause::Work(work) => work_clause(work, finding),
        Cause::Absent(AbsenceKind::Stopped) => format!("its process was stopped{}", at(" in")),
        Cause::Absent(AbsenceKind::Ended) => "its process ended".to_owned(),
        Cause::Mismatch(wait) => {
            format!("it was in another collective, {}", short_name(&wait.name))
        }
        Cause::Wait(wait) => match count_of_pieces(finding) {
            Some(count) => format!("in {count} exchanges, above all {}", short_name(&wait.name)),
            None => format!("in {}", short_name(&wait.name)),
        },
    }
}

fn doubt_clause(finding: &Finding, doubt: Doubt) -> String {
    let alongside = others(finding, &finding.alongside).unwrap_or_default();
    match doubt {
        Doubt::Simultaneous => {
            return format!("{alongside} stalled at the same time, so the trace cannot tell which is the cause");
        }
        Doubt::WholeGraph => {
            return format!("{alongside} had a graph as long, so the trace cannot tell which waited for which");
        }
        Doubt::CopiesOrHost => "the trace cannot tell whether its copies or its host held it up",
        Doubt::MayWaitForPeer => "the trace cannot tell whether it waited there for another rank",
        Doubt::MayBeIdle => "the trace cannot tell this from a wait for requests",
        Doubt::UnfamiliarPlace => "it is not known to idle there, but may have waited for requests (if so, name the function in --idle-in)",
        Doubt::MayBeOrdinaryWork => "the trace cannot tell whether that work is meant to take so long",
        Doubt::MayWaitItself => "the trace cannot tell what held the GPU up",
        Doubt::LooseLink => "the trace cannot tell for sure that this caused the wait",
        Doubt::HiddenWaits => "the trace cannot tell for sure that this was a wait for it",
        Doubt::LostRecords => "records were lost, so the trace cannot tell whether its GPU was really idle",
        Doubt::LaunchesWithoutWork => {
            "its last launches have no GPU work, so the trace cannot tell whether its GPU is really idle"
        }
        Doubt::RecordingEnds => "its trace ends there, so it cannot tell what became of the process",
        Doubt::NoMajority => "the trace cannot tell which of them is in the wrong one",
        Doubt::NoCauseShown => {
            "the trace cannot tell why, as the cause is in the network or on a rank that it does not show"
        }
        Doubt::PeerMayRunOn => "the trace cannot tell why; it may wait for a rank that goes on with other work",
    }
    .to_owned()
}

impl Narrator {
    pub fn stall(&self, finding: &Finding, witness: &dyn Witness) -> Stall {
        let member = finding.party.member;
        let seen = finding.testimony.as_ref();
        Stall {
            rank: member.rank,
            pid: member.pid,
            gpu_id: finding.party.gpu,
            start_ns: finding.span.start,
            time: self.wall_clock.and_then(|offset| utc(finding.span.start.wrapping_add(offset))),
            duration_ns: finding.lost,
            side: finding.cause.side(),
            reason: reason(finding),
            range: finding.range.map(str::to_owned),
            cause: cause_name(&finding.cause).map(str::to_owned),
            stack: seen.and_then(|seen| seen.stack.clone()),
            thread: seen.and_then(|seen| seen.thread.clone()),
            ended: finding.has_ended,
            certain: finding.doubt.is_none(),
            waiting_ranks: other_ranks(finding, &finding.waiting),
            host: member.host.clone(),
            sentence: self.sentence(finding, witness),
            process: member.process,
        }
    }

    fn when(&self, finding: &Finding) -> String {
        let at = self.start.map(|start| time(finding.span.start.saturating_sub(start)));
        let goes_on = match finding.cause {
            Cause::Absent(AbsenceKind::Ended) => "and the wait for it goes on",
            _ => "and this has not ended",
        };
        match (at, finding.has_ended) {
            (Some(at), true) => format!(", {at} into the trace"),
            (Some(at), false) => format!(", from {at} into the trace, {goes_on}"),
            (None, true) => String::new(),
            (None, false) => format!(", {goes_on}"),
        }
    }

    fn sentence(&self, finding: &Finding, witness: &dyn Witness) -> String {
        let who = subject(finding);
        let length = time(finding.lost);
        let when = self.when(finding);
        let cause = cause_clause(finding);
        let waiters = others(finding, &finding.waiting);
        let mut sentence = if let Cause::Wait(_) = finding.cause {
            let with = waiters.map(|waiters| format!(" and {waiters}")).unwrap_or_default();
            format!("{who}{with} waited for {length} on the GPU side, {cause}{when}")
        } else {
            let side = if finding.cause.side() == Side::Host { "host" } else { "GPU" };
            let place = finding
                .waited_in
                .map(|name| format!(" in {}", short_name(name)))
                .unwrap_or_default();
            let meanwhile = waiters.map(|waiters| format!(", while {waiters} waited{place}"));
            let meanwhile = meanwhile.unwrap_or_default();
            format!("{who} stalled for {length} on the {side} side{when}: {cause}{meanwhile}")
        };
        let gpu = finding.party.gpu.filter(|_| finding.cause.side() == Side::Gpu);
        if let Some(health) =
            gpu.and_then(|gpu| witness.gpu(finding.party.member.process, gpu, finding.span))
        {
            sentence += &format!("; {health}");
        }
        if let Some(doubt) = finding.doubt {
            sentence += &format!("; {}", doubt_clause(finding, doubt));
        }
        sentence + "."
    }
}

/// The same verdict, for a stall that has gone on since it was given.
pub fn lengthened(stall: &Stall, duration_ns: u64) -> Stall {
    let [before, after] =
        [stall.duration_ns, duration_ns].map(|it| format!(" for {} on", time(it)));
    Stall { duration_ns, sentence: stall.sentence.replacen(&before, &after, 1), ..stall.clone() }
}

/// The stalls that share a rank and a cause with others, with the costliest first. `duration` is
/// that of the recording.
pub fn recurring(stalls: &[Stall], duration: u64) -> Vec<Recurring> {
    let mut groups = BTreeMap::<_, Vec<&Stall>>::new();
    for stall in stalls {
        let place = own_function(stall);
        let key = (stall.rank, &stall.host, stall.side, stall.reason, &stall.cause, place);
        groups.entry(key).or_default().push(stall);
    }
    let repeated = groups.into_values().filter(|group| group.len() > 1);
    let mut rows: Vec<_> = repeated.map(|group| recurring_row(&group, duration)).collect();
    rows.sort_by_key(|row| Reverse(row.time_ns));
    rows
}

fn own_function(stall: &Stall) -> Option<&str> {
    let stack = stall.stack.as_deref()?;
    Some(&stack.get(places::own_position(stack))?.function)
}

fn recurring_row(group: &[&Stall], duration: u64) -> Recurring {
    let Stall { rank, host, side, reason, cause, .. } = group[0].clone();
    let time_ns = group.iter().fold(0u64, |sum, stall| sum.saturating_add(stall.duration_ns));
    let longest_ns = group.iter().map(|stall| stall.duration_ns).max().unwrap_or(0);
    let share = (time_ns as f64 / duration.max(1) as f64).min(1.0);
    let on_host = host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
    let what = match (&cause, reason) {
        (Some(cause), _) => format!(", in {}", short_name(cause)),
        (None, Reason::Unknown) => String::new(),
        (None, reason) => {
            let place = own_function(group[0]).map(|function| format!(", in {function}"));
            format!("{} (reason: {})", place.unwrap_or_default(), reason.name())
        }
    };
    let sentence = format!(
        "Rank {rank}{on_host} stalled {} times on the {} side{what}, for {} in all and {} at most, which is {:.1}% of the time.",
        group.len(),
        if side == Side::Host { "host" } else { "GPU" },
        time(time_ns),
        time(longest_ns),
        share * 100.0,
    );
    Recurring {
        rank,
        host,
        side,
        reason,
        cause,
        count: group.len() as u64,
        time_ns,
        longest_ns,
        share,
        sentence,
    }
}
