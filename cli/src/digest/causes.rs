//! Groups stalls by what would have to be mended.

use super::tally::{Counted, as_text};
use gputrail_analysis::host::places::own_position;
use gputrail_analysis::report::{Reason, Side, Stall};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// Its JSON keys are a public interface.
#[derive(Debug, Serialize)]
pub struct Cause {
    pub side: Side,
    pub reason: Reason,
    /// The call, the GPU work or the program's function that the ranks were in.
    pub cause: Option<String>,
    pub count: u64,
    /// How many of them are not marked certain.
    pub uncertain: u64,
    pub time_ns: u64,
    pub longest_ns: u64,
    pub ranks: Vec<u32>,
    pub hosts: Vec<String>,
    /// The costliest first.
    pub places: Vec<Place>,
    /// When the first and the last began, in RFC 3339 and UTC.
    pub first: Option<String>,
    pub last: Option<String>,
    /// That of the longest stall which has one.
    #[serde(serialize_with = "as_text")]
    pub file: Option<PathBuf>,
    /// Of the stall in `file`, or else of the longest.
    pub sentence: String,
}

/// A cause's stalls on one rank of one host.
#[derive(Debug, Serialize)]
pub struct Place {
    pub host: Option<String>,
    pub rank: u32,
    pub count: u64,
    pub time_ns: u64,
}

/// What the rank was in, where that tells one cause from another.
fn culprit(stall: &Stall) -> Option<String> {
    match stall.reason {
        // These strike wherever the program happens to be.
        Reason::Gc | Reason::Stopped | Reason::Ended | Reason::CpuStarved | Reason::PageFaults => {
            None
        }
        Reason::ApiCall | Reason::Kernel | Reason::Copy | Reason::Mismatch | Reason::Unknown => {
            stall.cause.clone()
        }
        Reason::Gil | Reason::Running | Reason::Io | Reason::Lock | Reason::Sleep => {
            let stack = stall.stack.as_deref()?;
            let frame = stack.get(own_position(stack))?;
            let file = frame.file.rsplit('/').next()?;
            Some(format!("{} ({file})", frame.function))
        }
    }
}

/// `stalls` must have the earliest first. Each is told its cause's place in the result.
pub fn group(stalls: &mut [Counted]) -> Vec<Cause> {
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (index, Counted { stall, .. }) in stalls.iter().enumerate() {
        groups.entry((stall.side, stall.reason, culprit(stall))).or_default().push(index);
    }
    let mut causes = Vec::new();
    for ((.., culprit), members) in groups {
        let own: Vec<&Counted> = members.iter().map(|&index| &stalls[index]).collect();
        causes.extend(sum_up(&own, culprit).map(|cause| (cause, members)));
    }
    causes.sort_by_key(|(cause, _)| Reverse(cause.time_ns));
    for (place, (_, members)) in causes.iter().enumerate() {
        for &index in members {
            stalls[index].cause_index = place;
        }
    }
    causes.into_iter().map(|(cause, _)| cause).collect()
}

fn sum_up(stalls: &[&Counted], culprit: Option<String>) -> Option<Cause> {
    let best = stalls.iter().max_by_key(|found| (found.file.is_some(), found.stall.duration_ns))?;
    let lengths = || stalls.iter().map(|found| found.stall.duration_ns);
    let dated = || stalls.iter().filter(|found| found.began.is_some());
    let places = places(stalls);
    let ranks: BTreeSet<u32> = places.iter().map(|place| place.rank).collect();
    let hosts: BTreeSet<&String> = places.iter().filter_map(|place| place.host.as_ref()).collect();
    Some(Cause {
        side: best.stall.side,
        reason: best.stall.reason,
        cause: culprit,
        count: stalls.len() as u64,
        uncertain: stalls.iter().filter(|found| !found.stall.certain).count() as u64,
        time_ns: lengths().fold(0, u64::saturating_add),
        longest_ns: lengths().max()?,
        ranks: ranks.into_iter().collect(),
        hosts: hosts.into_iter().cloned().collect(),
        first: dated().next().and_then(|found| found.stall.time.clone()),
        last: dated().next_back().and_then(|found| found.stall.time.clone()),
        file: best.file.clone(),
        sentence: best.stall.sentence.clone(),
        places,
    })
}

fn places(stalls: &[&Counted]) -> Vec<Place> {
    let mut places = BTreeMap::new();
    for Counted { stall, .. } in stalls {
        let new = || Place { host: stall.host.clone(), rank: stall.rank, count: 0, time_ns: 0 };
        let place = places.entry((&stall.host, stall.rank)).or_insert_with(new);
        place.count += 1;
        place.time_ns = place.time_ns.saturating_add(stall.duration_ns);
    }
    let mut places: Vec<Place> = places.into_values().collect();
    places.sort_by_key(|place| Reverse(place.time_ns));
    places
}
