//! A fixed set of lanes, smallest first, that threads claim and give back.
//!
//! A thread starts in a small lane and moves to a larger one when that is full, so only busy
//! threads hold much memory. It only ever moves to a higher index. The reader notes how far the
//! lanes are written from the highest down, then reads from the lowest up, so it sees each
//! thread's records in order.

use super::lane::{Claim, Lane, Records};
use super::primitives::atomic::{AtomicUsize, Ordering};
use super::primitives::{Word, make_resident, zeroed_words};
use gputrail_protocol::settings::Tier;
use std::ops::Range;

/// At least so much of a lane is resident before it is needed: 512 KiB, or about 6,000 HIP kernels.
const SPARE_WORDS: usize = 64 << 10;

struct Slot {
    lane: Lane,
    words: Range<usize>,
    tier: usize,
}

/// The lanes of one size.
struct TierLanes {
    indexes: Range<usize>,
    /// The index behind the last lane that was ever claimed. The reader looks at none beyond it.
    claimed: AtomicUsize,
}

pub struct Lanes {
    slots: Box<[Slot]>,
    tiers: Box<[TierLanes]>,
    words: Box<[Word]>,
}

impl Lanes {
    pub fn new(tiers: &[Tier]) -> Self {
        let mut slots = Vec::with_capacity(tiers.iter().map(|tier| tier.count).sum());
        let mut extents = Vec::new();
        let mut used = 0;
        for (tier, &Tier { count, words }) in tiers.iter().enumerate() {
            assert!(words.is_power_of_two());
            let first = slots.len();
            extents.push(TierLanes {
                indexes: first..first + count,
                claimed: AtomicUsize::new(first),
            });
            for _ in 0..count {
                slots.push(Slot { lane: Lane::new(), words: used..used + words, tier });
                used += words;
            }
        }
        Self { slots: slots.into(), tiers: extents.into(), words: zeroed_words(used) }
    }

    #[inline]
    fn lane(&self, index: usize) -> (&Lane, &[Word]) {
        let slot = &self.slots[index];
        (&slot.lane, &self.words[slot.words.clone()])
    }
}

/// One thread's end. It must always be given the same `Lanes`.
#[derive(Default)]
pub struct Writer {
    /// The lane in use, or the last one used.
    index: usize,
    held: Option<Held>,
}

/// A claim, with the lane that it is for.
struct Held {
    claim: Claim,
    lane: &'static Lane,
    ring: &'static [Word],
}

impl Writer {
    pub const fn new() -> Self {
        Self { index: 0, held: None }
    }

    /// Appends a record if some lane has room for it and `spare` more words.
    #[inline(always)]
    pub fn push(
        &mut self,
        lanes: &'static Lanes,
        spare: usize,
        label: u64,
        fields: &[u64],
        text: &[u8],
    ) -> bool {
        if let Some(Held { claim, lane, ring }) = &mut self.held
            && lane.push(claim, ring, spare, label, fields, text)
        {
            return true;
        }
        self.push_elsewhere(lanes, spare, label, fields, text)
    }

    #[cold]
    fn push_elsewhere(
        &mut self,
        lanes: &'static Lanes,
        spare: usize,
        label: u64,
        fields: &[u64],
        text: &[u8],
    ) -> bool {
        let tier_of = |index: usize| &lanes.tiers[lanes.slots[index].tier];
        let first = if self.held.is_some() { tier_of(self.index).indexes.end } else { self.index };
        for index in first..lanes.slots.len() {
            let (lane, ring) = lanes.lane(index);
            let Some(mut claim) = lane.claim() else { continue };
            // Relaxed: whatever publishes a later record of this thread publishes this too.
            tier_of(index).claimed.fetch_max(index + 1, Ordering::Relaxed);
            if lane.push(&mut claim, ring, spare, label, fields, text) {
                self.release();
                *self = Self { index, held: Some(Held { claim, lane, ring }) };
                return true;
            }
            lane.release(claim);
        }
        false
    }

    /// Frees the lane for another thread. Its records stay, and a later `push` claims anew.
    pub fn release(&mut self) {
        if let Some(Held { claim, lane, .. }) = self.held.take() {
            lane.release(claim);
        }
    }
}

/// The reading end of all lanes. There must be only one for a `Lanes`.
pub struct Reader {
    lanes: &'static Lanes,
    unread: Vec<Range<usize>>,
    /// The lanes to drain, the highest first.
    marked: Vec<usize>,
    /// By lane: how many of its words are resident.
    resident: Vec<usize>,
}

impl Reader {
    pub fn new(lanes: &'static Lanes) -> Self {
        let resident = vec![0; lanes.slots.len()];
        Self { lanes, resident, unread: vec![0..0; lanes.slots.len()], marked: Vec::new() }
    }

    /// Fixes what the next `drain` reads: at least all that was pushed before this call.
    pub fn mark(&mut self) {
        self.marked.clear();
        for tier in self.lanes.tiers.iter().rev() {
            // Relaxed: see `push_elsewhere`.
            for index in (tier.indexes.start..tier.claimed.load(Ordering::Relaxed)).rev() {
                self.unread[index].end = self.lanes.slots[index].lane.written();
                self.marked.push(index);
            }
        }
    }

    /// Makes twice as much of each lane resident as has been used, and the start of those that a thread
    /// would take next.
    pub fn keep_ahead(&mut self) {
        let mut is_next = true;
        for tier in &self.lanes.tiers {
            // Relaxed: it guards no memory here.
            let claimed = tier.claimed.load(Ordering::Relaxed);
            for index in tier.indexes.start..tier.indexes.end.min(claimed + usize::from(is_next)) {
                let (lane, ring) = self.lanes.lane(index);
                let wanted = (2 * lane.reach()).max(SPARE_WORDS).min(ring.len());
                let resident = &mut self.resident[index];
                if *resident < wanted {
                    make_resident(&ring[*resident..wanted]);
                    *resident = wanted;
                }
            }
            // Threads move up to the next tier only from one that is in use.
            is_next = claimed > tier.indexes.start;
        }
    }

    /// Gives `read` the next label and a lane's records, again and again until it has taken them all.
    pub fn drain(&mut self, mut read: impl FnMut(u64, &mut Records)) {
        while let Some(index) = self.marked.pop() {
            let (lane, ring) = self.lanes.lane(index);
            let unread = &mut self.unread[index];
            let mut records = lane.records(ring, unread.clone());
            while let Some(label) = records.next_label() {
                read(label, &mut records);
            }
            unread.start = unread.end;
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    const WORDS: usize = 256 << 10;

    /// One large lane. Its records are numbered, and are checked as they are read.
    struct Numbered {
        writer: Writer,
        reader: Reader,
        pushed: u64,
        read: u64,
    }

    impl Numbered {
        fn new() -> Self {
            let lanes = Box::leak(Box::new(Lanes::new(&[Tier { count: 1, words: WORDS }])));
            Self { writer: Writer::new(), reader: Reader::new(lanes), pushed: 0, read: 0 }
        }

        fn push(&mut self, words: usize) -> bool {
            let fields = &[self.pushed; 16][..words - 1];
            let is_taken = self.writer.push(self.reader.lanes, 0, self.pushed, fields, &[]);
            self.pushed += u64::from(is_taken);
            is_taken
        }

        fn poll(&mut self) {
            self.reader.keep_ahead();
            self.reader.mark();
            self.reader.drain(|_, records| {
                records.read_while(|label, fields| {
                    assert!(label == self.read && fields.iter().all(|&field| field == label));
                    self.read += 1;
                    true
                });
            });
            assert_eq!(self.read, self.pushed);
        }
    }

    #[test]
    fn a_lane_that_is_read_in_time_keeps_to_its_start() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut lane = Numbered::new();
        for _ in 0..500 {
            for _ in 0..random.usize(..800) {
                assert!(lane.push(random.usize(1..=16)));
            }
            lane.poll();
        }
        assert_eq!(lane.reader.resident, [SPARE_WORDS]);
        let (_, ring) = lane.reader.lanes.lane(0);
        assert!(ring[SPARE_WORDS..].iter().all(|word| word.load(Ordering::Relaxed) == 0));
    }

    #[test]
    fn a_lane_holds_a_whole_ring_wherever_its_reader_stops() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut lane = Numbered::new();
        for _ in 0..20 {
            for _ in 0..random.usize(..WORDS / 16) {
                assert!(lane.push(random.usize(1..=16)));
            }
            lane.poll();
            while lane.push(4) {}
            assert_eq!(lane.pushed - lane.read, WORDS as u64 / 4);
            lane.poll();
        }
        assert_eq!(lane.reader.resident, [WORDS]);
    }
}
