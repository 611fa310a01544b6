//! Weighs the samples of one thread over a stretch of time.

use super::evidence::{Process, Thread};
use super::learning::IdlePlaces;
use super::places;
use crate::host_facts::{Activity, Frame, MAX_FRAMES, State};
use crate::spans::{Span, Timed};
use crate::witness::Standing;
use gputrail_model::time::MILLISECOND;
use std::sync::Arc;

const MAX_VOTES: usize = 64;
/// A loop that polls for requests spends some of its time elsewhere, so this much is enough.
const IDLE_PERCENT: u64 = 35;
/// On a busy machine all work waits for a CPU a little. That is the cause only from this much on.
const STARVED_PERCENT: u64 = 75;
/// A thread that goes back to sleep in one place this often is polling.
const POLLING_SLEEPS: usize = 3;
/// A cgroup counts a throttled period when it ends, which is at most this much later.
const QUOTA_PERIOD: u64 = 150 * MILLISECOND;

/// What a thread did for most of the time.
#[derive(Clone, Debug)]
pub struct Verdict<'a> {
    pub standing: Standing,
    pub state: State,
    /// From the first sample in that state to the last.
    pub span: Span,
    /// How much of the time it accounts for.
    pub time: u64,
    /// The thread whose stack this is. For the GIL and for a collection, the GIL's holder.
    pub tid: u32,
    /// Cut back to the innermost call that most of the samples share.
    pub stack: &'a [Arc<Frame>],
    pub is_throttled: bool,
}

/// One activity, with the GIL's holder put in the place of a thread that waits for it.
#[derive(Clone, Copy)]
struct Vote<'a> {
    standing: Standing,
    state: State,
    span: Span,
    weight: u64,
    tid: u32,
    stack: &'a [Arc<Frame>],
}

fn weight(votes: &[Vote]) -> u64 {
    votes.iter().fold(0, |sum, vote| sum.saturating_add(vote.weight))
}

fn is_at_least(part: u64, percent: u64, whole: u64) -> bool {
    u128::from(part) * 100 >= u128::from(whole) * u128::from(percent)
}

/// The heaviest set of votes that agree on `key`.
fn heaviest<'a, K: Ord>(mut votes: Vec<Vote<'a>>, key: impl Fn(&Vote<'a>) -> K) -> Vec<Vote<'a>> {
    votes.sort_by_key(&key);
    let sets = votes.chunk_by(|one, other| key(one) == key(other));
    sets.max_by_key(|set| weight(set)).unwrap_or_default().to_vec()
}

/// Follows the calls inwards for as long as most of the votes go the same way.
fn shared_stack<'a>(mut votes: Vec<Vote<'a>>) -> &'a [Arc<Frame>] {
    let at = |vote: &Vote<'a>, depth: usize| -> Option<&'a Frame> {
        vote.stack.iter().rev().nth(depth).map(|frame| &**frame)
    };
    votes.retain(|vote| !vote.stack.is_empty());
    // Stacks that were cut do not begin with the same frame, so only their innermost can be compared.
    if votes.iter().any(|vote| vote.stack.len() >= MAX_FRAMES) {
        let innermost = |vote: &Vote<'a>| (&vote.stack[0].function, &vote.stack[0].file);
        return heaviest(votes, innermost).first().map_or(&[], |vote| vote.stack);
    }
    let whole = weight(&votes);
    let mut depth = 0;
    loop {
        let function =
            |vote: &Vote<'a>| at(vote, depth).map(|frame| (&frame.function, &frame.file));
        let deeper = heaviest(votes.clone(), function);
        let goes_on = deeper.first().is_some_and(|vote| vote.stack.len() > depth);
        if !goes_on || (depth > 0 && weight(&deeper) <= whole / 2) {
            break;
        }
        votes = deeper;
        depth += 1;
    }
    let line = |vote: &Vote<'a>| at(vote, depth.saturating_sub(1)).map(|frame| frame.line);
    heaviest(votes, line).first().map_or(&[], |vote| &vote.stack[vote.stack.len() - depth..])
}

pub struct Inquiry<'a, 'p> {
    pub process: &'a Process,
    pub tid: u32,
    pub thread: &'a Thread,
    pub idle_places: &'p IdlePlaces,
}

impl<'a> Inquiry<'a, '_> {
    /// None if the thread was not sampled in `span`.
    pub fn verdict(&self, span: Span) -> Option<Verdict<'a>> {
        let mut votes = self.votes(span);
        let is_throttled = self.was_throttled(span);
        count_short_sleeps_as_polling(&mut votes);
        if !is_throttled {
            count_short_starving_as_running(&mut votes);
        }
        let whole = weight(&votes);
        let (idle, others): (Vec<_>, Vec<_>) =
            votes.into_iter().partition(|vote| vote.standing == Standing::Idle);
        let most = heaviest(others, |vote| vote.state.name());
        let is_stalled = most.first().is_some_and(|vote| vote.standing == Standing::Stalled)
            && weight(&most) > whole / 2;
        let is_idle = !is_stalled && is_at_least(weight(&idle), IDLE_PERCENT, whole);
        let winners = if is_idle { heaviest(idle, |vote| vote.state.name()) } else { most };

        let start = winners.iter().map(|vote| vote.span.start).min()?;
        let end = winners.iter().map(|vote| vote.span.end).max()?;
        let time = weight(&winners);
        let winners = heaviest(winners, |vote| (vote.tid, vote.standing as u8));
        let Vote { standing, state, tid, .. } = *winners.first()?;
        let (span, stack) = (Span::unnamed(start, end), shared_stack(winners));
        Some(Verdict { standing, state, span, time, tid, stack, is_throttled })
    }

    /// Of very many short activities, every so many stands for the others.
    fn votes(&self, span: Span) -> Vec<Vote<'a>> {
        let sampled = self.thread.sampled_in(span);
        let stride = sampled.clone().count().div_ceil(MAX_VOTES);
        let mut votes = Vec::new();
        for (position, activity) in sampled.enumerate() {
            if activity.share_of(span) > span.length() / MAX_VOTES as u64 {
                votes.push(self.vote(activity, span));
            } else if position.is_multiple_of(stride) {
                let vote = self.vote(activity, span);
                votes.push(Vote { weight: vote.weight.saturating_mul(stride as u64), ..vote });
            }
        }
        votes
    }

    /// The end of `span`, from when the thread was last seen to wait for requests.
    pub fn after_idling(&self, span: Span) -> Span {
        let mut activities = self.thread.sampled_in(span);
        let last_idle = activities.rfind(|activity| self.is_idle_place(activity, span.start));
        Span::unnamed(last_idle.map_or(span.start, |idle| idle.end.min(span.end)), span.end)
    }

    fn was_throttled(&self, span: Span) -> bool {
        let times = &self.process.throttled;
        let next = times.get(times.partition_point(|&time| time < span.start));
        next.is_some_and(|&time| time <= span.end.saturating_add(QUOTA_PERIOD))
    }

    fn is_idle_place(&self, Activity { state, stack, .. }: &Activity, time: u64) -> bool {
        let has_learnt = |is_busy| self.idle_places.has_learnt(stack, is_busy, time);
        let is_learnt = match state {
            // These interrupt whatever the thread was doing.
            State::Gil(_) | State::Starved => has_learnt(true) || has_learnt(false),
            _ => has_learnt(state.is_busy()),
        };
        is_learnt
            || places::is_under(stack, |name| self.idle_places.is_named(name))
            || (places::is_usual_wait(*state, stack) && !places::is_errand(stack))
    }

    fn standing(&self, activity: &Activity, time: u64) -> Standing {
        let Activity { state, stack, start, last_seen, .. } = activity;
        match state {
            State::Collecting | State::Stopped => Standing::Stalled,
            // A thread that polls beside a busy one waits for the GIL often, but never for long.
            State::Gil(_) if last_seen > start => Standing::Stalled,
            _ if self.is_idle_place(activity, time) => Standing::Idle,
            State::Gil(_) | State::Starved | State::Faulting => Standing::Stalled,
            State::File | State::Send | State::Child => Standing::Stalled,
            _ if stack.is_empty() => Standing::Untold,
            _ if *state == State::Driver || places::is_errand(stack) => Standing::Stalled,
            _ => Standing::Unfamiliar,
        }
    }

    fn vote(&self, activity: &'a Activity, span: Span) -> Vote<'a> {
        let own = Vote {
            standing: self.standing(activity, span.start),
            state: activity.state,
            span: Span::unnamed(activity.start, activity.end).within(span),
            weight: activity.share_of(span),
            tid: self.tid,
            stack: &activity.stack,
        };
        let State::Gil(holder) = activity.state else { return own };
        let seen = Span::unnamed(activity.start, activity.last_seen).within(span);
        let held = self.process.threads.get(&holder).into_iter();
        let held = held.flat_map(|thread| thread.sampled_in(seen));
        match held.max_by_key(|held| held.share_of(own.span)) {
            Some(Activity { state: State::Collecting, stack, .. }) => Vote {
                standing: Standing::Stalled,
                state: State::Collecting,
                tid: holder,
                stack,
                ..own
            },
            _ if own.standing == Standing::Idle => own,
            held => Vote { tid: holder, stack: held.map_or(&[], |held| &held.stack), ..own },
        }
    }
}

/// Each sleep is an activity of its own.
fn count_short_sleeps_as_polling(votes: &mut [Vote]) {
    let is_sleep =
        |vote: &Vote| vote.state == State::Sleep && vote.standing == Standing::Unfamiliar;
    let sleeps: Vec<_> = votes.iter().copied().filter(is_sleep).collect();
    let longest = sleeps.iter().map(|vote| vote.span.length()).max().unwrap_or_default();
    let are_short = sleeps.len() >= POLLING_SLEEPS && longest <= weight(&sleeps) / 2;
    if are_short
        && sleeps.iter().filter(|vote| vote.stack == sleeps[1].stack).count() >= POLLING_SLEEPS
    {
        for vote in votes.iter_mut().filter(|vote| vote.stack == sleeps[1].stack) {
            vote.standing = Standing::Idle;
        }
    }
}

fn count_short_starving_as_running(votes: &mut [Vote]) {
    let starved = |votes: &[Vote]| {
        weight(
            &votes.iter().copied().filter(|vote| vote.state == State::Starved).collect::<Vec<_>>(),
        )
    };
    let busy: Vec<_> = votes.iter().copied().filter(|vote| vote.state.is_busy()).collect();
    if is_at_least(starved(votes), STARVED_PERCENT, starved(votes).saturating_add(weight(&busy))) {
        return;
    }
    let Some(&usual) = heaviest(busy, |vote| vote.state.name()).first() else { return };
    for vote in votes.iter_mut().filter(|vote| vote.state == State::Starved) {
        *vote = Vote { standing: usual.standing, state: usual.state, tid: usual.tid, ..*vote };
    }
}
