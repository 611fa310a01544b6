//! Ranges and marks, from NVTX or ROCTx callback to record.

use crate::measuring::{self, Enclosing};
use crate::pipeline::backend::{Decoder, Header, Source};
use crate::pipeline::batch::Batch;
use crate::sync::NameSlots;
use crate::tap::{
    self, DOMAINS, MAX_OPEN_RANGES, Priority, RangeStack, RangeStacks, strings, this_thread,
};
use gputrail_model::interest::Interest;
use gputrail_model::loss::{Cause, Kind};
use gputrail_model::names::Labels;
use gputrail_model::records::{Edge, Label, Level, Mark};
use gputrail_protocol::host::clock;

// The kinds of lane record.
const PUSH: u8 = 0;
const POP: u8 = 1;
const START: u8 = 2;
const END: u8 = 3;
const MARK: u8 = 4;

/// Set in the ids of ROCTx's ranges, to keep them apart from those that we make up for NVTX.
pub const ROCTX_ID: u64 = 1 << 63;

/// A namespace with a range stack of its own on each thread.
#[derive(Clone, Copy, PartialEq)]
pub struct Domain(u8);

/// The name of each domain that a program has made.
static DOMAIN_NAMES: NameSlots<DOMAINS> = NameSlots::empty();

impl Domain {
    pub const DEFAULT: Self = Self(0);
    pub const ROCTX: Self = Self(1);
    /// Shared by the domains for which there is no slot.
    const OTHERS: Self = Self(DOMAINS as u8 - 1);

    pub fn named(name: &[u8]) -> Self {
        let unreserved = Self::ROCTX.handle() + 1..Self::OTHERS.handle();
        match DOMAIN_NAMES.claim(strings::register(name), unreserved) {
            Some(slot) => Self(slot as u8),
            None => Self::OTHERS,
        }
    }

    /// Any number is safe to pass.
    #[inline]
    pub fn from_handle(handle: usize) -> Self {
        Self(handle.min(DOMAINS - 1) as u8)
    }

    fn level(self, depth: u32) -> Option<Level> {
        Some(Level { stack: self.0, depth: depth.try_into().ok()? })
    }

    pub fn handle(self) -> usize {
        self.0.into()
    }

    fn label(self, text: &[u64], labels: &mut Labels) -> Label {
        let domain = match DOMAIN_NAMES.get(self.handle()) {
            None if self == Self::OTHERS => Some(labels.intern(b"(other domains)")),
            None => None,
            Some(name) => Some(labels.intern(strings::text(name))),
        };
        // Perfetto draws a slice with an empty name as one that lost its name.
        let text = Some(tap::text_of(text)).filter(|text| !text.is_empty());
        Label { name: labels.intern(text.unwrap_or(b"(unnamed)")), domain }
    }
}

#[inline(always)]
fn record(kind: u8, domain: Domain, depth: u32, fields: &[u64], text: &[u8]) -> bool {
    let priority = match kind {
        POP => Priority::Pop,
        END => Priority::EndOfRange,
        _ => Priority::Ordinary,
    };
    let detail = (depth as u16) << 8 | u16::from(domain.0);
    let is_pushed = this_thread().push(Source::Ranges, kind, detail, priority, fields, text);
    if !is_pushed && matches!(priority, Priority::Ordinary) {
        tap::lose(Kind::Range, Cause::Overload, 1);
    }
    is_pushed
}

#[inline]
fn enclosing(wanted: Interest) -> Option<&'static Enclosing> {
    if wanted.meets(Interest::ENCLOSING) { Some(&measuring::current()?.enclosing) } else { None }
}

/// Gives a range's name, only if it is needed, to the function it is passed.
pub trait Text: FnOnce(&mut dyn FnMut(&[u8])) {}
impl<F: FnOnce(&mut dyn FnMut(&[u8]))> Text for F {}

/// The sessions for which ranges must be seen.
pub const NEEDED_BY: Interest = Interest::RANGES.with(Interest::ENCLOSING);

/// The thread's stack, if a push or a pop has nothing to do but move it. That needs no call at all.
#[inline(always)]
pub fn dormant_stack(domain: Domain) -> Option<&'static RangeStack> {
    let stack = &tap::seated_range_stacks()?.domains[domain.handle()];
    (!tap::wants(NEEDED_BY) && stack.recorded.get() == 0).then_some(stack)
}

/// Returns the new range's depth, from 0.
#[inline(always)]
pub fn push(domain: Domain, text: impl Text) -> u32 {
    let stacks = tap::range_stacks();
    let depth = stacks.domains[domain.handle()].push();
    if tap::wants(NEEDED_BY) {
        text(&mut |text| record_push(stacks, domain, depth, text));
    }
    depth
}

#[inline(never)]
fn record_push(stacks: &RangeStacks, domain: Domain, depth: u32, text: &[u8]) {
    let wanted = tap::wanted();
    if let Some(open) = enclosing(wanted)
        && let Some(level) = domain.level(depth)
    {
        open.push(this_thread().id(), level, text);
    }
    if !wanted.meets(Interest::RANGES) {
        return;
    }
    if depth >= u64::BITS || stacks.recorded.get() >= MAX_OPEN_RANGES {
        tap::lose(Kind::Range, Cause::Limit, 1);
    } else if record(PUSH, domain, depth, &[clock::now()], text) {
        stacks.domains[domain.handle()].recorded.update(|bits| bits | 1 << depth);
        stacks.recorded.update(|count| count + 1);
    }
}

/// Returns the ended range's depth, or None if there was none.
#[inline(always)]
pub fn pop(domain: Domain) -> Option<u32> {
    let stacks = tap::range_stacks();
    let stack = &stacks.domains[domain.handle()];
    let depth = stack.pop()?;
    if tap::wants(NEEDED_BY) || stack.recorded.get() != 0 {
        record_pop(stacks, domain, depth);
    }
    Some(depth)
}

#[inline(never)]
fn record_pop(stacks: &RangeStacks, domain: Domain, depth: u32) {
    let stack = &stacks.domains[domain.handle()];
    let bit = 1u64.unbounded_shl(depth);
    let was_recorded = stack.recorded.get() & bit != 0;
    if was_recorded {
        stack.recorded.update(|bits| bits & !bit);
        stacks.recorded.update(|count| count - 1);
    }
    let wanted = tap::wanted();
    if let Some(open) = enclosing(wanted)
        && let Some(level) = domain.level(depth)
    {
        open.pop(this_thread().id(), level);
    }
    if was_recorded && wanted.meets(Interest::RANGES) {
        record(POP, domain, depth, &[clock::now()], &[]);
    }
}

/// Empties this thread's stack, for a vendor that has not reported every pop.
pub fn forget(domain: Domain) {
    let stacks = tap::range_stacks();
    let stack = &stacks.domains[domain.handle()];
    stack.depth.set(0);
    stacks.recorded.update(|count| count - stack.recorded.take().count_ones() as u8);
}

/// Begins a range that any thread may end. False if it is not recorded.
#[inline]
pub fn start(domain: Domain, id: u64, text: impl Text) -> bool {
    let mut recorded = false;
    let wanted = tap::wanted();
    if wanted.meets(NEEDED_BY) {
        text(&mut |text| {
            if let Some(open) = enclosing(wanted) {
                open.start(id, text);
                recorded = true;
            }
            if wanted.meets(Interest::RANGES) {
                recorded |= record(START, domain, 0, &[clock::now(), id], text);
            }
        });
    }
    recorded
}

#[inline]
pub fn end(id: u64) {
    if let Some(open) = enclosing(tap::wanted()) {
        open.end(id);
    }
    if tap::wants(Interest::RANGES) {
        record(END, Domain::DEFAULT, 0, &[clock::now(), id], &[]);
    }
}

#[inline]
pub fn mark(domain: Domain, text: impl Text) {
    if tap::wants(Interest::RANGES) {
        text(&mut |text| {
            record(MARK, domain, 0, &[clock::now()], text);
        });
    }
}

pub struct RangeDecoder;

impl Decoder for RangeDecoder {
    fn lane_record(&mut self, header: Header, words: &[u64], labels: &mut Labels, out: &mut Batch) {
        let [stack, depth] = header.detail.to_le_bytes();
        let domain = Domain(stack);
        let level = Level { stack, depth };
        let thread = header.thread;
        let edge = match (header.kind, words) {
            (PUSH, &[time, ref text @ ..]) => {
                Edge::Push { time, thread, level, label: domain.label(text, labels) }
            }
            (POP, &[time]) => Edge::Pop { time, thread, level },
            (START, &[time, id, ref text @ ..]) => {
                Edge::Start { time, id, label: domain.label(text, labels) }
            }
            (END, &[time, id]) => Edge::End { time, id },
            (MARK, &[time, ref text @ ..]) => {
                let label = domain.label(text, labels);
                return out.marks.push(Mark {
                    time,
                    thread,
                    category: Interest::RANGES,
                    label,
                    detail: None,
                });
            }
            _ => unreachable!("a range record that no callback makes"),
        };
        out.edges.push(edge);
    }
}
