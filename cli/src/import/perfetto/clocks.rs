//! Puts a packet's timestamp on the trace's clock: the `CLOCK_BOOTTIME` of its first machine.
//!
//! Offsets wrap, so that one type serves both directions.

use gputrail_model::fields::{CLOCK_BOOTTIME, CLOCK_REALTIME, clock_sync, clocks, packet};
use gputrail_model::wire::{Message, Write, inner, repeated};

/// The ids of the clocks that a sequence defines for itself. Lower ones are its machine's.
const SEQUENCE_CLOCKS: std::ops::Range<u64> = 64..128;

fn readings(snapshot: &[u8]) -> impl Iterator<Item = Message<'_>> {
    repeated(snapshot, clocks::CLOCKS).flat_map(Message::parse)
}

pub fn reading(snapshot: &[u8], id: u32) -> Option<u64> {
    let found = readings(snapshot).find(|clock| clock.number(clocks::ID) == u64::from(id));
    found.map(|clock| clock.number(clocks::TIMESTAMP))
}

/// Writes a `RemoteClockSync` packet's body: a guest's boot clock and the host's, at one instant.
pub fn write_sync(out: &mut Vec<u8>, guest: u64, host: u64) {
    out.message(packet::CLOCK_SYNC, |out| {
        // Perfetto works an offset out from a pair of rounds.
        for _ in 0..2 {
            out.message(clock_sync::ROUNDS, |out| {
                for (side, time) in [(clock_sync::GUEST, guest), (clock_sync::HOST, host)] {
                    out.message(side, |out| {
                        out.message(clocks::CLOCKS, |out| {
                            out.uint(clocks::ID, CLOCK_BOOTTIME);
                            out.uint(clocks::TIMESTAMP, time);
                        });
                    });
                }
            });
        }
    });
}

#[derive(Clone, Copy)]
struct Clock {
    id: u64,
    unit: u64,
    is_incremental: bool,
    /// What its readings count from, in boot time: its zero, or if it is incremental its last one.
    base: u64,
}

/// The clocks of a machine, or those of a sequence.
#[derive(Default)]
pub(super) struct Clocks(Vec<Clock>);

impl Clocks {
    fn boot_time(&mut self, id: u64, timestamp: u64) -> Option<u64> {
        if id == 0 || id == u64::from(CLOCK_BOOTTIME) {
            return Some(timestamp);
        }
        let clock = self.0.iter_mut().find(|clock| clock.id == id)?;
        let time = clock.base.wrapping_add(timestamp.wrapping_mul(clock.unit));
        if clock.is_incremental {
            clock.base = time;
        }
        Some(time)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

#[derive(Default)]
pub(super) struct MachineClocks {
    builtin: Clocks,
    /// From its boot clock to the trace's.
    offset: Option<u64>,
}

impl MachineClocks {
    pub fn snapshot(&mut self, snapshot: &[u8], sequence: &mut Clocks) {
        let known = |clock: Message| {
            self.builtin.boot_time(clock.number(clocks::ID), clock.number(clocks::TIMESTAMP))
        };
        let boot = reading(snapshot, CLOCK_BOOTTIME).or_else(|| readings(snapshot).find_map(known));
        let Some(boot) = boot else { return };
        for found in readings(snapshot) {
            let id = found.number(clocks::ID);
            let unit = found.number(clocks::UNIT).max(1);
            let is_incremental = found.number(clocks::IS_INCREMENTAL) != 0;
            let elapsed = if is_incremental { 0 } else { found.number(clocks::TIMESTAMP) };
            let base = boot.wrapping_sub(elapsed.wrapping_mul(unit));
            let Clocks(owner) = match id {
                _ if SEQUENCE_CLOCKS.contains(&id) => &mut *sequence,
                _ if id < SEQUENCE_CLOCKS.start => &mut self.builtin,
                _ => continue,
            };
            owner.retain(|clock| clock.id != id);
            owner.push(Clock { id, unit, is_incremental, base });
        }
    }

    /// Takes a `RemoteClockSync`. Only the first counts, so that times never jump.
    pub fn synchronise(&mut self, message: &[u8]) {
        let pair = |round| {
            let time = |side| reading(inner(round, side), CLOCK_BOOTTIME).map(i128::from);
            time(clock_sync::GUEST).zip(time(clock_sync::HOST))
        };
        let mut rounds = repeated(message, clock_sync::ROUNDS).filter_map(pair);
        if let (Some((guest, host)), Some((next_guest, next_host))) = (rounds.next(), rounds.next())
        {
            // The four readings alternate, so each middle one lies between two of the other side's.
            let there = host - (guest + next_guest) / 2;
            let back = (host + next_host) / 2 - next_guest;
            self.offset.get_or_insert(((there + back) / 2) as u64);
        }
    }

    /// What to add to a time on this machine's boot clock to get its wall clock.
    pub fn wall_clock_offset(&mut self) -> Option<u64> {
        let epoch = self.builtin.boot_time(CLOCK_REALTIME.into(), 0)?;
        Some(epoch.wrapping_neg())
    }

    /// None if no snapshot has told of the clock.
    #[inline]
    pub fn trace_time(&mut self, sequence: &mut Clocks, id: u64, timestamp: u64) -> Option<u64> {
        let owner = if SEQUENCE_CLOCKS.contains(&id) { sequence } else { &mut self.builtin };
        Some(owner.boot_time(id, timestamp)?.wrapping_add(self.offset.unwrap_or(0)))
    }
}
