//! What can be told from the buffers that CUPTI holds back, without taking them.
//!
//! A buffer stays out while one record in it is unfinished, which is always so on a GPU that is never
//! idle. Taking it by force loses those records. The memory is ours, though, and end times that
//! appear in it show that work is finishing. NVIDIA does not promise to write them before it returns
//! the buffer. So until one has been seen, new launches count as progress too, and no time that is
//! read here ever goes into a trace.

use super::loaded::Loaded;
use super::running::{Kept, Running};
use super::walk::Record;
use gputrail_model::time::{MILLISECOND, SECOND};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A buffer is not looked at before it is this old, nor more often.
const LOOK_PERIOD: u64 = 50 * MILLISECOND;
/// Other work goes on if some has finished within this time.
const RECENT: u64 = SECOND;
/// A buffer in which nothing finishes for this long, while other work goes on, is not waited for.
const GIVE_UP_AFTER: u64 = 3 * SECOND;

#[derive(Clone, Copy, Default)]
struct Contents {
    work: usize,
    finished: usize,
    last_finish: u64,
}

/// A device and a stream.
type Stream = (u32, u32);

/// A piece of work in a buffer. The order is that of submission.
type Place = (u64, usize);

/// The latest finished work on a stream, and the first unfinished work after it in each buffer.
#[derive(Default)]
struct StreamState {
    last_finished: Option<Place>,
    unfinished: BTreeMap<u64, (Place, Option<Kept>)>,
}

#[derive(Default)]
pub struct HeldBuffers {
    /// By when each was lent.
    buffers: BTreeMap<u64, Contents>,
    heads: FxHashMap<Stream, Running>,
    has_seen_end_times: bool,
    last_progress: u64,
    last_look: u64,
}

impl HeldBuffers {
    /// Since when no work has been seen to finish, if CUPTI holds any back.
    pub fn stuck_since(&mut self, loaded: &'static Loaded, now: u64) -> Option<u64> {
        let oldest = loaded.buffers.lent_since().filter(|_| loaded.buffers.held_by_cupti() > 0);
        let Some(oldest) = oldest.filter(|&oldest| now >= oldest + LOOK_PERIOD) else {
            self.forget(loaded);
            return None;
        };
        self.last_progress = self.last_progress.max(loaded.last_finish.load(Relaxed));
        if now >= self.last_look + LOOK_PERIOD {
            self.look(loaded, now);
        }
        Some(oldest.max(self.last_progress))
    }

    /// When the oldest buffer was lent that is likely to come back by itself.
    pub fn complete_until(&self, loaded: &Loaded) -> Option<u64> {
        let is_given_up = |lent_at: u64| {
            let contents = self.buffers.get(&lent_at);
            contents
                .is_some_and(|contents| contents.last_finish + GIVE_UP_AFTER < self.last_progress)
        };
        loaded.buffers.lending_times().filter(|&lent_at| !is_given_up(lent_at)).min()
    }

    pub fn forget(&mut self, loaded: &Loaded) {
        self.buffers.clear();
        if !self.heads.is_empty() {
            self.heads.clear();
            loaded.running.store(Arc::default());
        }
    }

    fn look(&mut self, loaded: &'static Loaded, now: u64) {
        self.last_look = now;
        let mut buffers = BTreeMap::<u64, Contents>::new();
        let mut streams = FxHashMap::<Stream, StreamState>::default();
        loaded.peek(|lent_at, record| {
            let contents = buffers.entry(lent_at).or_default();
            let (stream, end) = match record {
                Record::Kernel(work) => ((work.deviceId, work.streamId), work.end),
                Record::Copy(work, _) => ((work.deviceId, work.streamId), work.end),
                Record::PeerCopy(work) => ((work.deviceId, work.streamId), work.end),
                Record::Memset(work) => ((work.deviceId, work.streamId), work.end),
                Record::Graph(work) => ((work.deviceId, work.streamId), work.end),
                Record::Call(..) | Record::Context(_) => return,
            };
            let place = (lent_at, contents.work);
            let stream = streams.entry(stream).or_default();
            contents.work += 1;
            if end == 0 {
                stream.unfinished.entry(lent_at).or_insert_with(|| (place, Kept::of(record)));
            } else {
                contents.finished += 1;
                stream.last_finished = stream.last_finished.max(Some(place));
                // Work with no times that later work has passed is over.
                stream.unfinished.remove(&lent_at);
            }
        });
        self.note_progress(buffers, now);
        self.list_running(loaded, streams, now);
    }

    fn note_progress(&mut self, mut buffers: BTreeMap<u64, Contents>, now: u64) {
        for (&lent_at, contents) in &mut buffers {
            let unseen = Contents { last_finish: lent_at, ..Contents::default() };
            let before = self.buffers.get(&lent_at).copied().unwrap_or(unseen);
            self.has_seen_end_times |= contents.finished > 0;
            let has_launched = contents.work > before.work && !self.has_seen_end_times;
            contents.last_finish = before.last_finish;
            if contents.finished > before.finished || has_launched {
                contents.last_finish = now;
                self.last_progress = now;
            }
        }
        self.buffers = buffers;
    }

    /// Where everything is stuck the buffers are forced instead, which shows the same.
    fn list_running(&mut self, loaded: &Loaded, streams: FxHashMap<Stream, StreamState>, now: u64) {
        let before = std::mem::take(&mut self.heads);
        let mut running = Vec::new();
        for (stream, state) in streams {
            let mut unfinished = state.unfinished.into_values();
            let head = unfinished.find(|&(place, _)| Some(place) > state.last_finished);
            let Some((_, Some(kept))) = head else { continue };
            let mut head = Running { kept, since: now };
            // A record that two looks agree on is not torn.
            if let Some(known) = before.get(&stream).filter(|known| known.kept.is_same_work(&kept))
            {
                head.since = known.since;
                let others_go_on =
                    self.last_progress > head.since && self.last_progress + RECENT > now;
                if self.has_seen_end_times && others_go_on {
                    running.push(head);
                }
            }
            self.heads.insert(stream, head);
        }
        loaded.running.store(Arc::new(running));
    }
}
