//! The processes that a trace holds, found without unpacking its events.

use super::guest::machine_of;
use super::packets::{Frames, Unpacker, boot_time, compressed_part};
use gputrail_model::fields::{packet, process, track};
use gputrail_model::wire::{Message, inner};
use rustc_hash::FxHashMap;
use std::io::Read;

/// The uuid of each process's track, by its pid. The uuid is random, so no other process has it.
#[derive(Default)]
pub struct Residents(FxHashMap<u32, u64>);

impl Residents {
    /// Each process's part of a file begins with a clock snapshot, and describes it before any event.
    pub fn of(trace: impl Read) -> Self {
        let mut found = FxHashMap::default();
        let mut frames = Frames::new(trace);
        let mut unpacker = Unpacker::default();
        let mut is_part_beginning = true;
        while let Ok(frame) = frames.next_packet() {
            is_part_beginning |= boot_time(frame).is_some();
            if compressed_part(frame).is_some() && !std::mem::take(&mut is_part_beginning) {
                continue;
            }
            // What is wrong with a trace is said when it is read whole.
            let _ = unpacker.take(frame, &mut |bytes| {
                let described = Message::parse(inner(bytes, packet::TRACK))?;
                let process = described.bytes(track::PROCESS);
                if !process.is_empty() && machine_of(bytes)? == 0 {
                    let pid = Message::parse(process)?.number(process::PID) as u32;
                    found.insert(pid, described.number(track::UUID));
                }
                Ok(())
            });
        }
        Self(found)
    }

    /// Whether a pid is one process here and another there.
    pub fn clash_with(&self, others: &Self) -> bool {
        self.0.iter().any(|(pid, uuid)| others.0.get(pid).is_some_and(|other| other != uuid))
    }

    pub fn admit(&mut self, others: Self) {
        self.0.extend(others.0);
    }
}
