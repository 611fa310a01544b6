//! The work that is running: of all that is unfinished, the first on each stream.
//!
//! One vendor lists its unfinished work whenever it is asked. The other hands it over only by force,
//! and never tells its end: such work counts as running until the program is seen to have gone on.

use crate::actors::recorder::window::Window;
use crate::pipeline::batch::Batch;
use gputrail_model::kinds::CallKind;
use gputrail_model::loss::{Cause, Kind, Loss};
use gputrail_model::records::{Queue, Unfinished, Work};
use gputrail_model::time::MILLISECOND;

/// A vendor's thread may take this long to report work that has ended.
pub const REPORTING_LAG: u64 = 100 * MILLISECOND;
const MAX_STREAMS: usize = 256;

/// Where work runs one piece after another.
fn place(work: &Work) -> (u8, u32, Queue, Option<u32>) {
    (work.gpu.platform.api, work.gpu.id, work.queue, work.stream)
}

fn same_stream(one: &Work, other: &Work) -> bool {
    let ((api, gpu, queue, stream), other) = (place(one), place(other));
    (api, gpu) == (other.0, other.1)
        && if stream.is_some() { stream == other.3 } else { queue == other.2 }
}

/// Work that the vendor says has begun comes first, then the order of submission.
fn order(work: &Work) -> impl Ord + use<> {
    (work.start == 0, work.submission.map(|submission| submission.0), work.graph, work.launch)
}

pub struct Head {
    /// It ends when it was last seen unfinished.
    pub work: Work,
    comes_again: bool,
    /// Whether its start has been moved up to when its stream was free.
    is_placed: bool,
    pub is_reported: bool,
}

#[derive(Default)]
pub struct Running {
    heads: Vec<Head>,
    /// Since the last `settle`.
    gathered: Vec<Unfinished>,
    /// When the vendors were forced, until the next `settle`.
    pub forced: Option<u64>,
}

fn lose(window: &mut Window, work: &Work) {
    window.lose(Loss {
        kind: Kind::of(&work.operation),
        cause: Cause::Untimed,
        count: work.operation.count(),
    });
}

impl Running {
    pub fn observe(&mut self, batch: &Batch, window: &mut Window) {
        let mut lost = [0; Kind::ALL.len()];
        for new in &batch.unfinished {
            let is_told = new.comes_again || self.forced.is_some();
            let has_room = self.gathered.len() < MAX_STREAMS;
            let rival = self.gathered.iter_mut().find(|known| same_stream(&known.work, &new.work));
            let loser = match rival {
                Some(rival) if is_told && order(&new.work) < order(&rival.work) => {
                    std::mem::replace(rival, new.clone())
                }
                None if is_told && has_room => {
                    self.gathered.push(new.clone());
                    continue;
                }
                _ => new.clone(),
            };
            if !loser.comes_again {
                lost[Kind::of(&loser.work.operation) as usize] += loser.work.operation.count();
            }
        }
        for (kind, count) in Kind::ALL.into_iter().zip(lost).filter(|&(_, count)| count > 0) {
            window.lose(Loss { kind, cause: Cause::Untimed, count });
        }
        self.heads.retain(|Head { work: head, comes_again, .. }| {
            let waited = || {
                let mut later = batch.calls.iter().filter(|call| call.end > head.end);
                later.any(|call| call.function.kind == CallKind::Wait)
            };
            *comes_again
                || !(batch.work.iter().any(|work| work.end > head.end && same_stream(work, head))
                    || waited())
        });
    }

    /// Takes what the vendors have told since the last call as what ran at the time `as_of`.
    pub fn settle(&mut self, window: &mut Window, as_of: u64) {
        let forced = self.forced.take();
        let listed: Vec<_> = self.heads.extract_if(.., |head| head.comes_again).collect();
        for Unfinished { work, comes_again } in self.gathered.drain(..) {
            let end = forced.filter(|_| !comes_again).unwrap_or(as_of);
            let mut head = Head {
                work: Work { end, ..work },
                comes_again,
                is_placed: false,
                is_reported: false,
            };
            let is_same = |known: &&Head| {
                (known.work.submission, known.work.launch)
                    == (head.work.submission, head.work.launch)
            };
            if let Some(known) = listed.iter().find(is_same) {
                (head.work.start, head.is_placed, head.is_reported) =
                    (known.work.start, known.is_placed, known.is_reported);
            }
            if !comes_again {
                let is_behind = |known: &Head| same_stream(&known.work, &head.work);
                if self.heads.iter().any(is_behind) || self.heads.len() >= MAX_STREAMS {
                    lose(window, &head.work);
                    continue;
                }
                head.place(window);
                window.keep_unfinished(head.work.clone());
            }
            self.heads.push(head);
        }
    }

    /// What is known to have run for longer than `limit`. All records have come up to `complete`.
    pub fn longer_than(
        &mut self,
        limit: u64,
        complete: u64,
        window: &Window,
    ) -> impl Iterator<Item = &mut Head> {
        let is_long = move |head: &Head| {
            // Listed work may have ended a moment before, with its report still to come.
            let lag = if head.comes_again { REPORTING_LAG } else { 0 };
            head.work.start.saturating_add(limit) < head.work.end.saturating_sub(lag).max(complete)
        };
        self.heads.retain_mut(|head| !is_long(head) || head.place(window));
        self.heads.iter_mut().filter(move |head| is_long(head))
    }

    /// The running work that the window does not hold.
    pub fn listed(&mut self, window: &Window) -> Vec<Work> {
        self.heads.retain_mut(|head| head.place(window));
        self.heads.iter().filter(|head| head.comes_again).map(|head| head.work.clone()).collect()
    }
}

impl Head {
    /// Work cannot start before its call, or before the work ahead of it ends. False if it turns
    /// out to have finished while it was being listed.
    fn place(&mut self, window: &Window) -> bool {
        if std::mem::replace(&mut self.is_placed, true) {
            return true;
        }
        let (head, mut start, mut has_finished) = (&self.work, self.work.start, false);
        window.search(head.start, u64::MAX, |batch| {
            let mut ahead = batch.work.iter().filter(|work| same_stream(work, head));
            let ends = ahead.clone().map(|work| work.end).filter(|&end| end <= head.end).max();
            let call = batch
                .calls
                .iter()
                .find(|call| call.submission.is_some() && call.submission == head.submission);
            start = ends.into_iter().chain(call.map(|call| call.start)).fold(start, u64::max);
            has_finished |= self.comes_again
                && ahead
                    .any(|work| (work.submission, work.launch) == (head.submission, head.launch));
            ends.is_none()
        });
        self.work.start = if start == 0 { window.since } else { start }.min(head.end);
        !has_finished
    }
}
