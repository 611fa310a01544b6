//! A ring of 64-bit words with one writer and one reader. A record is
//!
//! ```text
//! | label: 54 bits, length in words: 10 bits | fields ... | text, padded with zero bytes ... |
//! ```
//!
//! The thread that has the `Claim` stores `head`, `restart` and the words from `head` up to `tail`; the
//! reader stores `tail`. All three only grow. A full lane refuses the record, and nobody waits or is woken.
//!
//! A writer that is far into a large ring skips back to its start as soon as it finds the lane empty.
//! So the lane takes little more memory, and little more of the program's caches, than its backlog needs.

use super::primitives::atomic::{AtomicUsize, Ordering};
use super::primitives::{Word, plain, prefetch};
use std::ops::Range;

const LENGTH_BITS: u32 = 10;
pub const LABEL_BITS: u32 = 64 - LENGTH_BITS;
pub const MAX_RECORD_WORDS: usize = (1 << LENGTH_BITS) - 1;
const WORDS_IN_LINE: usize = 8;
/// How far ahead of a record the writer fetches two cache lines, which is room for any of HIP's.
const PREFETCH_WORDS: usize = 4 * WORDS_IN_LINE;
/// So far into a ring a writer goes before it looks for a chance to skip: 128 KiB.
const WARM_WORDS: usize = 16 << 10;
const CLAIMED: usize = usize::MAX;

/// Keeps the writer's and the reader's stores off each other's cache lines.
#[repr(align(128))]
struct Padded<T>(T);

pub struct Lane {
    head: Padded<AtomicUsize>,
    tail: Padded<AtomicUsize>,
    /// The position that a writer last skipped to. Relaxed: the next store of `head` publishes it.
    restart: AtomicUsize,
    /// `CLAIMED`, or the position at which the next owner carries on.
    resume: AtomicUsize,
}

/// The right to write to one lane. It cannot be cloned, which makes the writer single.
pub struct Claim {
    head: usize,
    /// Up to this position the writer is spared a look at the reader's cache line.
    free_until: usize,
}

impl Lane {
    pub fn new() -> Self {
        Self {
            head: Padded(AtomicUsize::new(0)),
            tail: Padded(AtomicUsize::new(0)),
            restart: AtomicUsize::new(0),
            resume: AtomicUsize::new(0),
        }
    }

    pub fn claim(&self) -> Option<Claim> {
        // Relaxed: this only saves a write to a lane in use.
        if self.resume.load(Ordering::Relaxed) == CLAIMED {
            return None;
        }
        // Acquire, paired with `release`.
        let head = self.resume.swap(CLAIMED, Ordering::Acquire);
        (head != CLAIMED).then_some(Claim { head, free_until: head })
    }

    pub fn release(&self, claim: Claim) {
        // Release publishes our records to the next owner, whose pushes then vouch for them too.
        self.resume.store(claim.head, Ordering::Release);
    }

    /// Whether so many words are free. If all are, the claim skips to the ring's start.
    #[inline(never)]
    fn find_room(&self, claim: &mut Claim, ring: &[Word], words: usize) -> bool {
        // Acquire, paired with `read_while`: the reader is done with the words before this point.
        let tail = self.tail.0.load(Ordering::Acquire);
        if tail == claim.head {
            claim.head = claim.head.next_multiple_of(ring.len());
            self.restart.store(claim.head, Ordering::Relaxed);
        }
        let end = self.behind_skips(tail) + ring.len();
        let lap_start = claim.head & !(ring.len() - 1);
        claim.free_until = end.min(lap_start + WARM_WORDS);
        claim.head + words <= end
    }

    /// The first position from this one on that no writer has skipped.
    #[inline(always)]
    fn behind_skips(&self, position: usize) -> usize {
        position.max(self.restart.load(Ordering::Relaxed))
    }

    /// Appends a record if `spare` words stay free behind it. `ring.len()` is a power of two.
    #[inline(always)]
    pub fn push(
        &self,
        claim: &mut Claim,
        ring: &[Word],
        spare: usize,
        label: u64,
        fields: &[u64],
        text: &[u8],
    ) -> bool {
        let length = 1 + fields.len() + text.len().div_ceil(8);
        let fits = claim.head + length + spare <= claim.free_until
            || self.find_room(claim, ring, length + spare);
        if !fits || length > MAX_RECORD_WORDS {
            return false;
        }
        let first = label << LENGTH_BITS | length as u64;
        let start = claim.head & (ring.len() - 1);
        match ring[start..].get(..length) {
            Some(room) => write(room.iter(), first, fields, text),
            None => write_round_the_end(ring, start, first, fields, text),
        }
        claim.head += length;
        let ahead = ring.as_ptr().wrapping_add(start + PREFETCH_WORDS);
        prefetch(ahead);
        prefetch(ahead.wrapping_add(WORDS_IN_LINE));
        // Release publishes the record's words to `written`.
        self.head.0.store(claim.head, Ordering::Release);
        true
    }

    /// The position behind the last whole record.
    pub fn written(&self) -> usize {
        // Acquire, paired with `push`: the words before this point are complete.
        self.head.0.load(Ordering::Acquire)
    }

    /// About how many words have been written since the last skip.
    pub fn reach(&self) -> usize {
        self.written().saturating_sub(self.restart.load(Ordering::Relaxed))
    }

    /// The records from where the last reading ended to a result of `written`.
    pub fn records<'a>(&'a self, ring: &'a [Word], unread: Range<usize>) -> Records<'a> {
        // A skip that came after `written` leaves this empty, and rightly: all before it had been read.
        Records { lane: self, ring, unread: self.behind_skips(unread.start)..unread.end }
    }
}

/// Whole records of one lane that have yet to be read.
pub struct Records<'a> {
    lane: &'a Lane,
    ring: &'a [Word],
    unread: Range<usize>,
}

impl Records<'_> {
    #[inline(always)]
    fn word(&self, at: usize) -> u64 {
        // Relaxed: `written` ordered us after the writer.
        self.ring[at & (self.ring.len() - 1)].load(Ordering::Relaxed)
    }

    pub fn next_label(&self) -> Option<u64> {
        (!self.unread.is_empty()).then(|| self.word(self.unread.start) >> LENGTH_BITS)
    }

    /// Offers each record's label and other words, until `take` declines one, which then stays.
    #[inline(always)]
    pub fn read_while(&mut self, mut take: impl FnMut(u64, &[u64]) -> bool) {
        let Self { ring, unread: Range { start: mut tail, end }, .. } = *self;
        while tail < end {
            let start = tail & (ring.len() - 1);
            // Relaxed: as in `word`.
            let first = ring[start].load(Ordering::Relaxed);
            let length = first as usize & MAX_RECORD_WORDS;
            assert!(length > 0, "a lane holds a record that was never written");
            let words = match ring.get(start + 1..start + length) {
                // SAFETY: the writer stays out of these words until `tail` is stored below.
                Some(words) => unsafe { plain(words) },
                None => self.copy_round_the_end(tail + 1..tail + length).into(),
            };
            if !take(first >> LENGTH_BITS, &words) {
                break;
            }
            tail += length;
        }
        self.unread.start = tail;
        // Release hands the words back to the writer: our loads of them come first.
        self.lane.tail.0.store(tail, Ordering::Release);
    }

    #[cold]
    fn copy_round_the_end(&self, words: Range<usize>) -> Vec<u64> {
        words.map(|at| self.word(at)).collect()
    }
}

#[inline(always)]
fn write<'a>(mut room: impl Iterator<Item = &'a Word>, first: u64, fields: &[u64], text: &[u8]) {
    let mut put = |word| {
        if let Some(place) = room.next() {
            // Relaxed: the store of `head` publishes it.
            place.store(word, Ordering::Relaxed);
        }
    };
    put(first);
    for &field in fields {
        put(field);
    }
    let (whole, rest) = text.as_chunks();
    for &bytes in whole {
        put(u64::from_le_bytes(bytes));
    }
    if !rest.is_empty() {
        put(rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
}

#[cold]
fn write_round_the_end(ring: &[Word], start: usize, first: u64, fields: &[u64], text: &[u8]) {
    write(ring[start..].iter().chain(ring), first, fields, text);
}
