//! The work that is running: of all that is unfinished, the first on each stream.
//!
//! One vendor lists its unfinished work whenever it is asked. The other hands it over only by force,
//! and never tells its end: such work counts as running until the program is seen to have gone on.

use crate::actors::recorder::window::Window;
use crate::pipeline::batch::Batch;
use gputrail_model::kinds::CallKind;
use gputrail_model::loss::{Cause, Kind, Loss};
use gputrail_model::records::{Call, Unfinished, Work};
use gputrail_model::time::MILLISECOND;

/// A vendor's thread may take this long to report work that has ended.
pub const REPORTING_LAG: u64 = 100 * MILLISECOND;
const MAX_STREAMS: usize = 256;

/// Whether two pieces of work run one after the other. With no stream, the hardware's queue tells.
fn same_stream(one: &Work, other: &Work) -> bool {
    let is_same_gpu = one.gpu.platform.api == other.gpu.platform.api && one.gpu.id == other.gpu.id;
    let is_same_lane =
        if one.stream.is_some() { one.stream == other.stream } else { one.queue == other.queue };
    is_same_gpu && is_same_lane
}

fn same_launch(one: &Work, other: &Work) -> bool {
    one.submission == other.submission && one.launch == other.launch
}

/// Work that the vendor says has begun comes first, then the order of submission.
fn order(work: &Work) -> impl Ord + use<> {
    (work.start == 0, work.submission.map(|submission| submission.0), work.graph, work.launch)
}

pub struct Head {
    /// It ends when it was last seen unfinished.
    pub work: Work,
    pub comes_again: bool,
    /// Whether its start has been moved up to when its stream was free.
    pub is_placed: bool,
    /// Whether it was on the list before this one too.
    has_lasted: bool,
    pub is_reported: bool,
}

#[derive(Default)]
pub struct Running {
    heads: Vec<Head>,
    /// Since the last `settle`.
    gathered: Vec<Unfinished>,
    /// When the vendors were forced, until the next `settle`.
    pub forced: Option<u64>,
    /// All records from before this time have come, so the program had not gone on by then.
    pub complete: u64,
}

fn lose(window: &mut Window, work: &Work) {
    window.lose(Loss {
        kind: Kind::of(&work.operation),
        cause: Cause::Untimed,
        count: work.operation.count(),
    });
}

/// Whether the batch shows that the program has got past work whose end will never be told.
fn has_gone_on(batch: &Batch, head: &Work) -> bool {
    let ends_later = |work: &Work| work.end > head.end && same_stream(work, head);
    let waited_later = |call: &Call| call.end > head.end && call.function.kind == CallKind::Wait;
    batch.work.iter().any(ends_later) || batch.calls.iter().any(waited_later)
}

impl Running {
    /// Gives the work whose end will never be told, and that the program has now got past.
    pub fn observe(&mut self, batch: &Batch, window: &mut Window) -> Vec<Head> {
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
        let is_passed = |head: &mut Head| !head.comes_again && has_gone_on(batch, &head.work);
        let passed: Vec<_> = self.heads.extract_if(.., is_passed).collect();
        for head in &passed {
            window.keep_unfinished(head.as_last_known(self.complete));
        }
        passed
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
                has_lasted: false,
                is_reported: false,
            };
            if let Some(known) = listed.iter().find(|known| same_launch(&known.work, &head.work)) {
                head.work.start = known.work.start;
                head.is_placed = known.is_placed;
                head.has_lasted = true;
                head.is_reported = known.is_reported;
            }
            if !comes_again {
                let is_behind = |known: &Head| same_stream(&known.work, &head.work);
                if self.heads.iter().any(is_behind) || self.heads.len() >= MAX_STREAMS {
                    lose(window, &head.work);
                    continue;
                }
                head.place(window);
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

    /// All of it. Placing work costs a search of the window, so that is done only once it has lasted.
    pub fn heads(&mut self, window: &Window) -> &[Head] {
        self.heads.retain_mut(|head| !head.has_lasted || head.place(window));
        &self.heads
    }

    pub fn place_all(&mut self, window: &Window) {
        self.heads.retain_mut(|head| head.place(window));
    }

    /// The window holds none of it.
    pub fn listed(&mut self, window: &Window) -> Vec<Work> {
        self.place_all(window);
        self.heads.iter().map(|head| head.as_last_known(self.complete)).collect()
    }
}

impl Head {
    /// Work that was handed over by force is never seen again, and runs until the program goes on.
    fn as_last_known(&self, complete: u64) -> Work {
        let end = if self.comes_again { self.work.end } else { self.work.end.max(complete) };
        Work { end, ..self.work.clone() }
    }

    /// Work cannot start before its call, or before the work ahead of it ends. False if it turns
    /// out to have finished while it was being listed.
    fn place(&mut self, window: &Window) -> bool {
        if std::mem::replace(&mut self.is_placed, true) {
            return true;
        }
        let head = &self.work;
        let mut start = head.start;
        let mut has_finished = false;
        window.search(head.start, u64::MAX, |batch| {
            let mut has_found_work_ahead = false;
            for work in batch.work.iter().filter(|work| same_stream(work, head)) {
                has_finished |= self.comes_again && same_launch(work, head);
                if work.end <= head.end {
                    start = start.max(work.end);
                    has_found_work_ahead = true;
                }
            }
            if head.submission.is_some()
                && let Some(call) = batch.calls.iter().find(|it| it.submission == head.submission)
            {
                start = start.max(call.start);
            }
            !has_found_work_ahead
        });
        self.work.start = if start == 0 { window.since } else { start }.min(head.end);
        !has_finished
    }
}
