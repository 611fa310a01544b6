//! A fixed set of lanes, smallest first, that threads claim and give back.
//!
//! A thread starts in a small lane and moves to a larger one when that is full, so only busy
//! threads hold much memory. It only ever moves to a higher index. The reader notes how far the
//! lanes are written from the highest down, then reads from the lowest up, so it sees each
//! thread's records in order.

use super::Word;
use super::lane::{Claim, Lane};
use std::ops::Range;

/// `count` lanes of `words` words, a power of two.
#[derive(Clone, Copy)]
pub struct Tier {
    pub count: usize,
    pub words: usize,
}

struct Slot {
    lane: Lane,
    words: Range<usize>,
    next_tier: usize,
}

pub struct Lanes {
    slots: Box<[Slot]>,
    words: Box<[Word]>,
}

impl Lanes {
    pub fn new(tiers: &[Tier]) -> Self {
        let (mut slots, mut used) = (Vec::new(), 0);
        for tier in tiers {
            assert!(tier.words.is_power_of_two());
            let next_tier = slots.len() + tier.count;
            for _ in 0..tier.count {
                slots.push(Slot { lane: Lane::new(), words: used..used + tier.words, next_tier });
                used += tier.words;
            }
        }
        Self { slots: slots.into(), words: super::zeroed_words(used) }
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
    claim: Option<Claim>,
}

impl Writer {
    pub const fn new() -> Self {
        Self { index: 0, claim: None }
    }

    /// Appends a record if some lane has room for it and `spare` more words.
    #[inline]
    pub fn push(
        &mut self,
        lanes: &Lanes,
        spare: usize,
        label: u64,
        fields: &[u64],
        text: &[u8],
    ) -> bool {
        if let Some(claim) = &mut self.claim {
            let (lane, ring) = lanes.lane(self.index);
            if lane.push(claim, ring, spare, label, fields, text) {
                return true;
            }
        }
        self.push_elsewhere(lanes, spare, label, fields, text)
    }

    #[cold]
    fn push_elsewhere(
        &mut self,
        lanes: &Lanes,
        spare: usize,
        label: u64,
        fields: &[u64],
        text: &[u8],
    ) -> bool {
        let first =
            if self.claim.is_some() { lanes.slots[self.index].next_tier } else { self.index };
        for index in first..lanes.slots.len() {
            let (lane, ring) = lanes.lane(index);
            let Some(mut claim) = lane.claim() else { continue };
            if lane.push(&mut claim, ring, spare, label, fields, text) {
                self.release(lanes);
                *self = Self { index, claim: Some(claim) };
                return true;
            }
            lane.release(claim);
        }
        false
    }

    /// Frees the lane for another thread. Its records stay, and a later `push` claims anew.
    pub fn release(&mut self, lanes: &Lanes) {
        if let Some(claim) = self.claim.take() {
            lanes.slots[self.index].lane.release(claim);
        }
    }
}

/// The reading end of all lanes. There must be only one for a `Lanes`.
pub struct Reader {
    lanes: &'static Lanes,
    unread: Vec<Range<usize>>,
    scratch: Vec<u64>,
}

impl Reader {
    pub fn new(lanes: &'static Lanes) -> Self {
        Self { lanes, unread: vec![0..0; lanes.slots.len()], scratch: Vec::new() }
    }

    /// Fixes what the next `drain` reads: at least all that was pushed before this call.
    pub fn mark(&mut self) {
        for (unread, slot) in self.unread.iter_mut().zip(&self.lanes.slots).rev() {
            unread.end = slot.lane.written();
        }
    }

    pub fn drain(&mut self, mut take: impl FnMut(u64, &[u64])) {
        for (index, unread) in
            self.unread.iter_mut().enumerate().filter(|(_, unread)| unread.start < unread.end)
        {
            let (lane, ring) = self.lanes.lane(index);
            lane.drain(ring, unread.clone(), &mut self.scratch, &mut take);
            unread.start = unread.end;
        }
    }
}
