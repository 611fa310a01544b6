//! A stall as the report gives it, with one plain sentence.

use super::calls::Gap;
use super::process::Rank;
use super::stalls::{Cause, Evidence, Finding};
use crate::host_state::HostState;
use crate::names::NameId;
use crate::report::{Reason, Side, Stall, utc};
use crate::spans::{Timed, most_of};
use gputrail_model::names::printable;
use gputrail_model::units::{counted, time};

const NAME_BYTES: usize = 100;

/// As the subject of a sentence.
fn subject(rank: &Rank) -> String {
    let host = rank.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
    if rank.is_labelled {
        format!("Rank {}{host}", rank.number)
    } else {
        format!("Rank {} (named by its GPU){host}", rank.number)
    }
}

fn others(ranks: &[&Rank]) -> String {
    match ranks {
        [only] => format!("rank {}", only.number),
        _ => counted(ranks.len() as u64, "other rank", "other ranks"),
    }
}

pub struct Narrator<'a> {
    pub evidence: &'a Evidence<'a>,
    /// Of the trace.
    pub start: u64,
    pub wall_clock: Option<u64>,
    /// Whether a daemon's buffer dropped events.
    pub has_gaps: bool,
}

impl Narrator<'_> {
    pub fn stall(&self, found: &Finding) -> Stall {
        let names = self.evidence.names;
        let (side, reason, cause) = match found.cause {
            Cause::Work(name) => (Side::Gpu, Reason::Kernel, Some(name)),
            Cause::Wait(name) => (Side::Gpu, Reason::Unknown, Some(name)),
            Cause::Host(gap) => match gap.main_call() {
                Some(call) => (Side::Host, Reason::ApiCall, Some(call.name)),
                None => (Side::Host, Reason::Unknown, None),
            },
        };
        let range = found.rank.stepping.as_ref().and_then(|stepping| {
            most_of(stepping.steps.slowest.items(), found.span).and(stepping.range)
        });
        let doubt = self.doubt(found);
        Stall {
            rank: found.rank.number,
            start_ns: found.span.start,
            duration_ns: found.span.length(),
            side,
            reason,
            pid: found.rank.pid,
            gpu_id: found.rank.lanes.first().map(|lane| lane.gpu),
            time: self.wall_clock.and_then(|offset| utc(found.span.start.wrapping_add(offset))),
            stack: None,
            thread: None,
            range: range.map(|name| names.owned(name)),
            cause: cause.map(|name| names.owned(name)),
            ended: found.has_ended,
            certain: doubt.is_none(),
            waiting_ranks: found.waiting.iter().map(|rank| rank.number).collect(),
            host: found.rank.host.clone(),
            sentence: self.sentence(found, doubt),
            process: found.rank.id,
        }
    }

    fn name(&self, name: NameId) -> String {
        printable(self.evidence.names.text(name).as_bytes(), NAME_BYTES)
    }

    /// Why the rank or the side may be the wrong one.
    fn doubt(&self, found: &Finding) -> Option<String> {
        Some(match found.cause {
            Cause::Wait(_) => "the trace cannot tell why, as the cause is in the network or on a rank that it does not show".to_owned(),
            _ if !found.alongside.is_empty() => format!(
                "{} stalled at the same time, so the trace cannot tell which is the cause",
                others(&found.alongside)
            ),
            Cause::Host(_) if found.rank.has_loss || self.has_gaps => "records were lost, so the trace cannot tell whether its GPU was really idle".to_owned(),
            Cause::Host(_) if !found.has_ended && found.rank.last_launch > found.span.start => "its last launches have no GPU work, so the trace cannot tell whether its GPU is really idle".to_owned(),
_ => return None,
        })
    }

    fn sentence(&self, found: &Finding, doubt: Option<String>) -> String {
        let (who, length) = (subject(found.rank), time(found.span.length()));
        let at = time(found.span.start.saturating_sub(self.start));
        let when = if found.has_ended {
            format!("{at} into the trace")
        } else {
            format!("from {at} into the trace, and this has not ended")
        };
        let waiters =
            Some(&found.waiting).filter(|ranks| !ranks.is_empty()).map(|ranks| others(ranks));
        let meanwhile = waiters.as_ref().zip(found.collective).map(|(waiters, collective)| {
            format!(", while {waiters} waited in {}", self.name(collective))
        });
        let meanwhile = meanwhile.unwrap_or_default();
        let statement = match found.cause {
            Cause::Wait(name) => {
                let with = waiters.map(|waiters| format!(" and {waiters}")).unwrap_or_default();
                format!(
                    "{who}{with} waited for {length} on the GPU side, in {}, {when}",
                    self.name(name)
                )
            }
            Cause::Work(name) => {
                let usual = (self.evidence.usual)(found.span, found.has_ended);
                let usual = usual
                    .map(|usual| format!(", which usually takes {}", time(usual)))
                    .unwrap_or_default();
                format!(
                    "{who} stalled for {length} on the GPU side, {when}: its GPU was in {}{usual}{meanwhile}",
                    self.name(name)
                )
            }
            Cause::Host(gap) => format!(
                "{who} stalled for {length} on the host side, {when}: {}{meanwhile}",
                self.host_part(gap, found.has_ended)
            ),
        };
        doubt.map_or_else(|| format!("{statement}."), |doubt| format!("{statement}; {doubt}."))
    }

    fn host_part(&self, gap: Gap, has_ended: bool) -> String {
        match (gap.main_call(), gap.state) {
            (Some(call), _) => match self.evidence.names.traits(call.name).host_state() {
                HostState::OtherCall => format!("it was in {}", self.name(call.name)),
                state => format!("it was in {} ({})", self.name(call.name), state.words()),
            },
            _ if !has_ended => {
                "it gave its GPU no more work (the trace cannot tell what it is doing)".to_owned()
            }
            (_, HostState::Unknown) => {
                "it gave its GPU no work (the trace has no API calls to tell why)".to_owned()
            }
            (_, HostState::NoCall) => {
                "it was in no API call (the trace cannot tell what it did instead)".to_owned()
            }
            _ => "it was in many short API calls".to_owned(),
        }
    }
}
